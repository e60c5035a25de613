//! Who may approve in a tenant, and which approvers may be one and the same person.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Actor, Directory, Need, Role, Rows, Token, Vote};
use crate::digest::Digest;
use crate::policy::Quorum;

/// How many unconfirmed tokens a report of a shortfall names.
const MAX_NAMED: usize = 3;

/// What the configuration says about who may approve in one tenant. The default names nobody.
#[derive(Clone, Debug, Default)]
pub struct Approvers {
    /// The tenant.
    pub tenant: String,
    /// The configured approvers of every tenant, each with the name of their tenant.
    pub configured: BTreeMap<String, String>,
    /// The revision that has these approvers.
    pub revision: Option<Digest>,
}

impl Approvers {
    /// These approvers together with the holders of the tenant's tokens, as they stand at `now`.
    pub fn roster<'a>(&'a self, directory: &'a Directory, now: Timestamp) -> Roster<'a> {
        Roster { approvers: self, directory, now, is_active: true }
    }

    /// Whether `name` is the operator, or a configured approver of the tenant.
    pub(super) fn has(&self, name: &str) -> bool {
        name == Actor::Operator.name() || self.configured.get(name) == Some(&self.tenant)
    }

    pub(super) fn need(&self) -> Need {
        Need::Tokens(self.tenant.clone())
    }

    /// The roster as a commit sees it. A process whose file is not the active one cannot tell who is
    /// configured, so it leaves that to the claim, which only the active revision can make.
    pub(super) fn roster_in<'a>(&'a self, rows: &'a Rows, now: Timestamp) -> Roster<'a> {
        let is_active = self.revision.is_none_or(|own| rows.settings().revision == Some(own));
        Roster { is_active, ..self.roster(rows.directory(), now) }
    }
}

/// Everyone who may approve in one tenant at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Roster<'a> {
    approvers: &'a Approvers,
    directory: &'a Directory,
    now: Timestamp,
    /// `approvers` are those of the active revision.
    is_active: bool,
}

impl Roster<'_> {
    /// Whether whoever gave each of `votes` could still give it.
    pub fn counts_all(&self, votes: &[Vote]) -> bool {
        votes.iter().all(|vote| self.counts(vote))
    }

    pub(super) fn counts(&self, vote: &Vote) -> bool {
        self.person(vote).is_some()
    }

    /// Why the tenant's approvers cannot meet `quorum`, and what to do about it; none if they can.
    /// `votes` are the approvals so far.
    pub fn shortfall(&self, quorum: &Quorum, votes: &[Vote]) -> Option<String> {
        let (count, tenant) = (quorum.count, &self.approvers.tenant);
        if let Some(names) = &quorum.from {
            let can_approve = |name: &&String| {
                self.approvers.has(name) || self.tokens().any(|token| token.name == **name)
            };
            let (present, absent): (Vec<_>, Vec<_>) = names.iter().partition(can_approve);
            let people = headcount(present.into_iter().map(|name| self.holder(name, None)));
            let absent: String = absent.iter().map(|name| format!(" `{name}` cannot.")).collect();
            return (people < count).then(|| {
                format!(
                    "It needs {count} of {}, and {people} of them can approve in the tenant `{tenant}`.{absent} \
                     Make them approvers of that tenant in the configuration, or change the rule's `approvals`.",
                    names.join(", ")
                )
            });
        }

        // The operator is the usual approver where one will do, but no stand-in for a missing colleague.
        let operator = Actor::Operator.name();
        let has_operator = count == 1 || votes.iter().any(|vote| vote.by == operator);
        let configured = self.approvers.configured.keys().filter(|name| self.approvers.has(name));
        let named = configured.map(String::as_str).chain(has_operator.then_some(operator));
        let holders = self.tokens().map(|token| self.holder(&token.name, Some(token)));
        let people = headcount(named.map(|name| self.holder(name, None)).chain(holders));
        if people >= count {
            return None;
        }
        let mut words = format!("It needs {count} people, and the tenant `{tenant}` has {people}.");
        for token in self.tokens().filter(|it| !it.counts_as.is_empty()).take(MAX_NAMED) {
            let admin = if self.has_lost_its_maker(token) { "" } else { "another admin or " };
            words += &format!(
                " `{}` counts as `{}` until {admin}the operator runs `effectgate token confirm {}`.",
                token.name,
                token.counts_as.join("` and `"),
                token.id
            );
        }
        words += &format!(
            " The operator can add a person with `effectgate token create approver NAME --tenant {tenant}`"
        );
        Some(words + if has_operator { "." } else { ", or give one approval with the local CLI." })
    }

    /// The person behind `vote`, if they may still approve.
    pub(super) fn person(&self, vote: &Vote) -> Option<Person> {
        if let Some(id) = &vote.token {
            let token = &self.directory.tokens.get(id)?.token;
            return self.may_approve(token).then(|| self.holder(&token.name, Some(token)));
        }
        // Format 1 recorded only the name, which any token that no admin has made since may be behind.
        let has_token = || self.tokens().any(|it| it.name == vote.by && it.made_by.is_none());
        (!self.is_active || self.approvers.has(&vote.by) || (vote.via.is_none() && has_token()))
            .then(|| self.holder(&vote.by, None))
    }

    /// Everyone who may be acting as `name`, with `token` if that was issued.
    pub(super) fn holder(&self, name: &str, token: Option<&Token>) -> Person {
        let makers = token.into_iter().flat_map(|token| self.makers(token)).map(String::as_str);
        Person(makers.chain([name]).map(str::to_lowercase).collect())
    }

    /// The admins who may have the secret of `token`. One who has left the configuration may only have
    /// been renamed, and so may be any approver in it.
    pub(super) fn makers<'a>(&'a self, token: &'a Token) -> impl Iterator<Item = &'a String> {
        let suspects = self.has_lost_its_maker(token).then(|| self.approvers.configured.keys());
        token.counts_as.iter().chain(suspects.into_iter().flatten())
    }

    fn has_lost_its_maker(&self, token: &Token) -> bool {
        let maker = self.directory.tokens.get(&token.id).and_then(|it| it.descends_from.as_ref());
        maker.is_some_and(|maker| !self.approvers.configured.contains_key(maker))
    }

    fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.directory.tokens.values().map(|it| &it.token).filter(|it| self.may_approve(it))
    }

    fn may_approve(&self, token: &Token) -> bool {
        // An admin could otherwise take a name today that a rule's `from` lists tomorrow.
        let has_taken_name = || {
            self.is_active
                && token.made_by.is_some()
                && self.approvers.configured.keys().any(|name| is_same_name(name, &token.name))
        };
        token.role != Role::Agent
            && token.tenant == self.approvers.tenant
            && token.is_in_force(self.now)
            && !has_taken_name()
    }
}

/// Whether two names are one person's. Letter case does not tell people apart.
pub fn is_same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

/// The names of everyone who may be behind an approval, in lower case: the approver and, until
/// their token is confirmed, the admins who have seen its secret.
#[derive(Clone, Debug)]
pub(super) struct Person(BTreeSet<String>);

impl Person {
    /// A name that both may go by.
    pub(super) fn shared_name<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        self.0.intersection(&other.0).next()
    }

    pub(super) fn may_be(&self, name: &str) -> bool {
        self.0.contains(&name.to_lowercase())
    }
}

/// How many of `people` are sure to be different ones.
fn headcount(people: impl Iterator<Item = Person>) -> usize {
    let mut people: Vec<_> = people.collect();
    // A token that may be either of two people must not take the place of both.
    people.sort_by_key(|person| person.0.len());
    let (mut seen, mut count) = (BTreeSet::new(), 0);
    for Person(names) in people {
        if names.is_disjoint(&seen) {
            seen.extend(names);
            count += 1;
        }
    }
    count
}
