//! The rules for single calls, and the ledger in memory on which all rules are tested.

mod authority;
mod doubt;
mod retries;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::*;
use crate::call::{CallId, Delivery, Evidence, State, Verdict, id_from_bits};
use crate::digest::{Digest, Hasher};
use crate::error::{Code, Error, error};
use crate::outcome::Outcome;
use crate::policy::Origin;
use crate::tool::{Dedupe, Effect};

pub(super) const LEASE: Duration = Duration::from_secs(10);
const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn digest(of: &str) -> Digest {
    Hasher::new("test").text(of).finish()
}

pub(super) fn intent(what: &str) -> Intent {
    Intent {
        tenant: "default".into(),
        agent: "support".into(),
        session: None,
        fingerprint: digest(what),
        dedupe: Dedupe::Window,
        key: None,
        repeat_of: None,
        approval_id: None,
        plan: None,
        effect: Effect::Write,
        attempt_token: None,
    }
}

pub(super) fn draft(id: CallId, intent: Intent) -> Draft {
    Draft {
        id,
        profile: None,
        intent,
        tool: "shop_refund".into(),
        source: Some("shop".into()),
        origin: Origin::Rest,
        inferred_session: None,
        turn: None,
        revision: digest("revision"),
        grounds: "rule 1".into(),
        requirements: Default::default(),
        approval_ttl: HOUR,
    }
}

pub(super) fn keyed(what: &str, key: &str) -> Intent {
    Intent { key: Some(key.into()), ..intent(what) }
}

fn repeat(what: &str, of: &Record) -> Intent {
    Intent { repeat_of: Some(of.id), ..intent(what) }
}

/// The rules over rows that are all in memory, with a clock of their own.
pub(super) struct Ledger {
    rows: Rows,
    now: Timestamp,
    ids: u128,
}

impl Ledger {
    pub(super) fn new() -> Self {
        let mut ledger = Self { rows: Rows::default(), now: Timestamp::UNIX_EPOCH, ids: 0 };
        ledger.run(Activate::new(digest("revision")));
        ledger.rows.tables.audit.clear();
        ledger
    }

    pub(super) fn run<C: Command>(&mut self, command: C) -> C::Reply {
        self.wait(Duration::from_micros(1));
        command.decide(&mut self.rows, self.now)
    }

    pub(super) fn wait(&mut self, time: Duration) {
        self.now = time::after(self.now, time);
    }

    pub(super) fn admit(
        &mut self,
        intent: Intent,
        initial_state: InitialState,
    ) -> Result<Admitted, Error> {
        self.ids += 1;
        let (id, digest_of_call) = (id_from_bits(self.ids), intent.fingerprint);
        let key = match self.run(Recognise(intent.clone())) {
            Ok(Recognition::New { key: Some(key), .. }) => key,
            _ => id,
        };
        let draft = draft(id, intent);
        self.run(Admit::new(draft, digest_of_call, key, Arc::new([]), initial_state))
    }

    pub(super) fn begin(&mut self, intent: Intent, initial_state: InitialState) -> Record {
        match self.admit(intent, initial_state) {
            Ok(Admitted::New(record)) => Arc::unwrap_or_clone(record),
            other => panic!("expected a new call, got {other:?}"),
        }
    }

    pub(super) fn claim(&mut self, intent: Intent) -> Record {
        self.begin(intent, InitialState::Claimed(LEASE))
    }

    /// Sends an allowed call, which the upstream answers with `status`.
    pub(super) fn send(&mut self, intent: Intent, status: u16) -> Record {
        let claimed = self.claim(intent);
        self.settle(&claimed, status).unwrap()
    }

    pub(super) fn settle(&mut self, claimed: &Record, status: u16) -> Result<Record, Error> {
        self.end(claimed, Outcome::http(Effect::Write, status, Map::new(), Ok(Value::Null)))
    }

    fn end(&mut self, claimed: &Record, Outcome { ending, .. }: Outcome) -> Result<Record, Error> {
        self.run(Settle {
            secrets: Vec::new(),
            continuation: None,
            id: claimed.id,
            latest_write: DedupeKey::latest_write(&claimed.tenant, &claimed.agent),
            fence: claimed.fence.unwrap(),
            ending,
            result: None,
        })
        .map(Arc::unwrap_or_clone)
    }

    pub(super) fn advance(&mut self, id: CallId, event: Event) -> Result<Record, Error> {
        self.run(Advance { id, event, by: Actor::Operator.into(), reason: None })
    }

    pub(super) fn approved(&mut self, intent: Intent) -> Record {
        let held = self.begin(intent, InitialState::Held);
        self.advance(held.id, Event::Approve(held.digest.to_string())).unwrap()
    }

    pub(super) fn take(&mut self, call: &Record) -> Result<Record, Error> {
        self.run(ClaimApproved {
            charges: Vec::new(),
            id: call.id,
            key: call.key,
            tenant: call.tenant.clone(),
            agent: call.agent.clone(),
            digest: call.digest,
            revision: digest("revision"),
            approvers: Approvers::default(),
            node: digest("node"),
            lease: LEASE,
        })
    }

    pub(super) fn state(&mut self, call: &Record) -> State {
        self.run(Read { id: call.id, by: Actor::Operator }).unwrap().state
    }

    /// The call that `intent` is taken to be a retry of.
    pub(super) fn retry(&mut self, intent: Intent) -> Result<Option<CallId>, Code> {
        match self.run(Recognise(intent)).map_err(|error| error.code)? {
            Recognition::Known(call) => Ok(Some(call.id)),
            Recognition::New { .. } => Ok(None),
        }
    }
}
