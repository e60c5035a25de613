//! What clients ask for, and what each revision of the configuration makes of it.

use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::{AttemptToken, Draft, Intent, Requirements};
use effectgate_core::policy::{Conditions, Origin};
use effectgate_core::run::RunId;
use effectgate_core::tool::{Dedupe, Effect};

use crate::terms::Terms;

pub(crate) const TENANT: &str = "default";
pub(crate) const REVISIONS: usize = 3;

/// Policy holds this tool's calls for a person, and allows the others.
pub(crate) const HELD_TOOL: &str = "pay";

const APPROVAL_TTL: Duration = Duration::from_secs(30);

/// Requests are often identical, since there are few tools and arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    /// Names the one effect that the agent wants, which its retries share. In a run it is the step's
    /// number. The gate never sees it.
    pub(crate) purpose: u128,
    pub(crate) agent: &'static str,
    pub(crate) session: Option<&'static str>,
    /// The run that it is made in.
    pub(crate) run: Option<RunId>,
    pub(crate) tool: &'static str,
    /// The request's one argument.
    pub(crate) subject: Option<RunId>,
    pub(crate) key: Option<CallId>,
    pub(crate) repeat_of: Option<CallId>,
}

impl Request {
    /// The part of an agent's work within which a call is the request's own.
    pub(crate) fn scope(&self) -> (&str, Option<RunId>, Option<&str>) {
        (self.agent, self.run, self.session)
    }

    pub(crate) fn fingerprint(&self) -> Digest {
        let arguments = self.subject.map(String::from).unwrap_or_default();
        Hasher::new(self.agent).text(self.tool).text(&arguments).finish()
    }

    pub(crate) fn intent(&self, dedupe: Dedupe, attempt_token: Option<AttemptToken>) -> Intent {
        Intent {
            tenant: TENANT.into(),
            agent: self.agent.into(),
            session: self.session.map(str::to_owned),
            fingerprint: self.fingerprint(),
            effect: Effect::Write,
            dedupe,
            key: self.key.map(|key| key.to_string()),
            repeat_of: self.repeat_of,
            approval_id: None,
            plan: None,
            attempt_token,
        }
    }

    pub(crate) fn draft(
        &self,
        id: CallId,
        intent: Intent,
        revision: usize,
        terms: &Terms,
    ) -> Draft {
        let conditions = Conditions { charges: terms.charges().collect(), ..Conditions::default() };
        Draft {
            id,
            intent,
            profile: None,
            tool: self.tool.into(),
            source: None,
            origin: Origin::Rest,
            inferred_session: None,
            turn: None,
            revision: revision_digest(revision),
            grounds: String::new(),
            requirements: Requirements { conditions, ..Requirements::default() },
            approval_ttl: APPROVAL_TTL,
        }
    }
}

pub(crate) fn revision_digest(revision: usize) -> Digest {
    Hasher::new("revision").bytes(&revision.to_be_bytes()).finish()
}

/// The digest of what would be sent. Only the last revision changes the tools' definitions.
pub(crate) fn call_digest(fingerprint: Digest, key: CallId, revision: usize) -> Digest {
    let definition = if revision == REVISIONS - 1 { "changed" } else { "original" };
    Hasher::new(definition).digest(fingerprint).text(&key.to_string()).finish()
}
