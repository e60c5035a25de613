//! What clients ask for, and what each revision of the configuration makes of it.

use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::{Draft, Intent, Pass};
use effectgate_core::policy::Origin;
use effectgate_core::run::RunId;
use effectgate_core::tool::{Dedupe, Effect};

pub(crate) const TENANT: &str = "default";
pub(crate) const REVISIONS: usize = 3;

/// Policy holds this tool's calls for a person, and allows the others.
pub(crate) const HELD_TOOL: &str = "pay";

const APPROVAL_TTL: Duration = Duration::from_secs(30);

/// A tool takes no arguments, so that requests are often identical.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) agent: &'static str,
    pub(crate) tool: &'static str,
    pub(crate) key: Option<CallId>,
    pub(crate) repeat_of: Option<CallId>,
    pub(crate) dedupe: Dedupe,
    /// The run that it is made in, which stands for its arguments too.
    pub(crate) run: Option<RunId>,
}

impl Request {
    pub(crate) fn intent(&self, pass: Option<Pass>) -> Intent {
        let arguments = self.run.map(String::from).unwrap_or_default();
        Intent {
            tenant: TENANT.into(),
            agent: self.agent.into(),
            session: None,
            fingerprint: Hasher::new(self.agent).text(self.tool).text(&arguments).finish(),
            effect: Effect::Write,
            dedupe: self.dedupe,
            key: self.key.map(|key| key.to_string()),
            repeat_of: self.repeat_of,
            approval_id: None,
            plan: None,
            pass,
        }
    }

    pub(crate) fn draft(&self, id: CallId, intent: Intent, revision: usize) -> Draft {
        Draft {
            id,
            intent,
            profile: None,
            tool: self.tool.into(),
            source: None,
            origin: Origin::Rest,
            turn: None,
            revision: revision_digest(revision),
            grounds: String::new(),
            standing: Default::default(),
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
