//! One person's decision on a call or a plan, and adding approvals up to a quorum.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Actor, Approvers, Roster};
use crate::error::{Code, Error, with_hint};
use crate::policy::Quorum;
use crate::tool::display_as_serialized;

/// One approval, rejection or answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Vote {
    /// Who decided.
    pub by: String,
    /// How the decision reached the gate. It is null for an agent's answer, and for a decision stored in format 1.
    pub via: Option<Via>,
    /// The id of the issued token with which the decision came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// How a person's decision reached the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Via {
    /// With a console session.
    Console,
    /// Over HTTP, with a bearer token.
    Rest,
    /// From the CLI at a terminal. A CLI with `--url` states this, and the gate cannot check it.
    Terminal,
    /// From the CLI with no terminal, or with `--yes`. A CLI with `--url` states this too.
    Script,
    /// From a program that embeds the gate.
    Library,
}

display_as_serialized!(Via);

impl Vote {
    /// A vote of which only the name was stored.
    pub(super) fn named(by: String) -> Self {
        Self { by, via: None, token: None }
    }
}

/// Who acts on a call, a plan or a token, and how they came.
#[derive(Clone, Debug)]
pub struct Decider {
    /// Who they are.
    pub actor: Actor,
    /// How they came, if they are a person.
    pub via: Option<Via>,
    /// The id of their token, if it was issued at run time.
    pub token: Option<String>,
    /// Who may approve in the tenant that they act in.
    pub approvers: Approvers,
}

impl Decider {
    pub(super) fn vote(&self) -> Vote {
        Vote { by: self.actor.name().to_owned(), via: self.via, token: self.token.clone() }
    }
}

impl From<Actor> for Decider {
    fn from(actor: Actor) -> Self {
        Self { actor, via: None, token: None, approvers: Approvers::default() }
    }
}

pub(crate) fn names(votes: &[Vote]) -> Vec<String> {
    votes.iter().map(|vote| vote.by.clone()).collect()
}

/// Reads stored votes. Format 1 has each as a bare name.
pub(super) fn read_votes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Vote>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Name(String),
        Whole(Vote),
    }
    let read = |stored| match stored {
        Stored::Name(name) => Vote::named(name),
        Stored::Whole(vote) => vote,
    };
    Ok(Vec::deserialize(from)?.into_iter().map(read).collect())
}

/// Whether `votes` approve: there is one, and they meet each of `quorums`.
pub(super) fn are_enough(votes: &[Vote], quorums: &[Quorum]) -> bool {
    let names = names(votes);
    !names.is_empty() && quorums.iter().all(|quorum| quorum.is_met_by(&names))
}

/// Adds an approval to `votes`, and says whether they are now enough. It keeps any two of them from
/// being one person's, so that quorums can simply count them.
pub(super) fn endorse(
    votes: &mut Vec<Vote>,
    quorums: &[Quorum],
    vote: Vote,
    roster: Roster<'_>,
) -> Result<bool, Error> {
    let name = &vote.by;
    let person = roster.person(&vote).ok_or_else(|| {
        let message = format!(
            "`{name}` may not approve: the token has ended, or a configured approver has its name"
        );
        with_hint(Code::Denied, message, "Nothing was approved. Ask an admin for a new token.")
    })?;
    let so_far = names(votes);
    let unmet: Vec<_> = quorums.iter().filter(|quorum| !quorum.is_met_by(&so_far)).collect();
    let is_named = unmet.iter().any(|quorum| quorum.from.is_some() && quorum.counts(name));

    let mut kept = Vec::new();
    for earlier in &*votes {
        match roster.person(earlier).and_then(|other| other.shared_name(&person).cloned()) {
            None => kept.push(earlier.clone()),
            Some(_) if earlier.by == *name && earlier.token != vote.token => {
                let message = format!("another token of `{name}` has approved it already");
                let hint = "It waits for another person. If that token is not yours, reject the call and tell the operator.";
                return Err(with_hint(Code::AlreadyDecided, message, hint));
            }
            Some(_) if earlier.by == *name => {
                let hint = "It waits for another approver.";
                return Err(with_hint(Code::AlreadyDecided, "you have approved it already", hint));
            }
            // A token that an admin has made must not shut out that admin, whom a rule asks for by name.
            Some(_) if is_named && earlier.token.is_some() => {}
            Some(shared) => return Err(one_person(earlier, name, &shared)),
        }
    }
    if let Some(Quorum { from: Some(names), .. }) = unmet.first()
        && !unmet.iter().any(|quorum| quorum.counts(name))
    {
        let message = format!("the approval of `{name}` does not count here");
        return Err(with_hint(Code::Denied, message, format!("Ask one of: {}.", names.join(", "))));
    }
    kept.push(vote);
    *votes = kept;
    Ok(are_enough(votes, quorums))
}

fn one_person(earlier: &Vote, name: &str, shared: &str) -> Error {
    let by = &earlier.by;
    let message =
        format!("`{by}` has approved it already, and both they and `{name}` count as `{shared}`");
    let hint = "It waits for another person. A token that an admin made counts as that admin until another \
         admin or the operator confirms it: see `effectgate token list`, then `effectgate token confirm ID`.";
    with_hint(Code::AlreadyDecided, message, hint)
}
