//! What a batch of commands asks the store for, and the small values that pass between the two.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BudgetAccount, DedupeKey, Directory, Outline, Record, SecretId, ServerId};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::grant::GrantId;
use crate::plan::PlanId;
use crate::run::{Moment, RunId};
use crate::schedule::ScheduleId;

/// What a command needs. [`DbSettings`] are always loaded. All rows of one agent are under one lock, which any need for
/// a call or a dedupe key of that agent takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// This call.
    Call(CallId),
    /// This dedupe key, and the call that it points to.
    DedupeKey(DedupeKey),
    /// The open calls with this fingerprint: all of them or, of very many, the unknown ones first.
    Identical(Digest),
    /// This plan, and so many of its calls from the current one on.
    Plan {
        /// The plan.
        id: PlanId,
        /// How many of the plan's calls to load.
        steps: usize,
    },
    /// The latest plan with this name.
    PlanNamed(DedupeKey),
    /// This run. A call's run is loaded with it anyway.
    Run(RunId),
    /// This run's open calls.
    CallsOf(RunId),
    /// The run with this name.
    RunNamed(DedupeKey),
    /// The run whose window has this digest. It takes no lock.
    Window(Digest),
    /// The earliest calls with this [`Record::replay_key`].
    Replays(Digest),
    /// This schedule, and its last run.
    Schedule(ScheduleId),
    /// The schedule with this name, and all of its agent's that have not ended.
    Schedules(DedupeKey),
    /// This grant.
    Grant(GrantId),
    /// What has been spent of this budget, which has a lock of its own.
    BudgetAccount(BudgetAccount),
    /// This ticket. All tickets share a lock of their own.
    Ticket(Digest),
    /// This sandbox's lease. All such leases share a lock of their own.
    SandboxLease(Digest),
    /// This tenant's tokens, to be read. Any lock keeps them as they are.
    Tokens(String),
    /// The right to extend the audit log's chain.
    Chain,
    /// The right to change the settings, which keeps every other command out.
    DbSettings,
    /// The right to change the settings, and the active revision's outline.
    Outline,
    /// The right to change the settings, and this tenant with its tokens.
    Directory(String),
    /// The right to change the settings, and every tenant's tokens.
    AllTokens,
    /// The right to change the settings, and this secret.
    Secret(SecretId),
    /// The right to change the settings, and this server's pins.
    Pins(ServerId),
}

/// What holds for the database as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DbSettings {
    /// The active revision of the configuration.
    pub revision: Option<Digest>,
    /// Every unsent call has been checked against the active revision.
    pub reviewed: bool,
    /// The active revision's [`Outline`] is stored. Format 1 stored no outlines.
    #[serde(default)]
    pub has_outline: bool,
    /// The database was restored from a backup, and the operator has not released writes yet.
    pub writes_held: bool,
    /// Rises with every change of a tenant or token.
    pub directory_version: u64,
    /// Rises with every change of a secret's value.
    pub vault_version: u64,
    /// Rises with every change of a pin.
    pub pins_version: u64,
    /// Tells the master key that everything is sealed with from any other.
    pub key_id: Option<u64>,
}

/// The sealed parts of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The call's arguments and request.
    Input,
    /// The call's result.
    Result,
    /// The call's attachment, from when it is held until it ends.
    Attachment,
}

/// Bytes under the master key, which the rules pass on unread.
pub type Sealed = Arc<[u8]>;

/// What was loaded for a batch and is not kept in a [`Table`](super::Table), because it is not saved row by row.
#[derive(Debug, Default)]
pub struct Stored {
    /// What has been spent of budgets, by when it leaves their window.
    pub spends: BTreeMap<BudgetAccount, BTreeMap<Timestamp, i64>>,
    /// The settings.
    pub settings: DbSettings,
    /// The active revision's outline.
    pub outline: Option<Arc<Outline>>,
    /// Tenants and tokens.
    pub directory: Directory,
}

/// The calls of one agent that were made within one hour, and have one outcome.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tally {
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// When the hour began.
    pub hour: Timestamp,
    /// The outcome.
    pub state: String,
}

impl Tally {
    pub(super) fn of(call: &Record) -> Option<Self> {
        let hour = Timestamp::from_second(call.created_at.as_second() / 3600 * 3600).ok()?;
        (call.state.is_final() || call.state == State::Unknown).then(|| Self {
            tenant: call.tenant.clone(),
            agent: call.agent.clone(),
            hour,
            state: call.state.to_string(),
        })
    }
}

/// A new moment of a run's timeline.
#[derive(Debug)]
pub struct NewMoment {
    /// The run.
    pub run: RunId,
    /// The run's tenant.
    pub tenant: String,
    /// The moment, without its payload.
    pub moment: Moment,
    /// The name of the artifact that holds the moment's payload.
    pub payload: Option<String>,
}
