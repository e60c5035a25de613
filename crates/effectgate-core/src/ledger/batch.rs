//! What a batch of commands asks the store for, what it gets, and what it hands back.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::audit::AuditEntry;
use super::berth::Berth;
use super::budget::Account;
use super::directory::{Directory, DirectoryEntry};
use super::grant::GrantRecord;
use super::mark::Mark;
use super::outline::Outline;
use super::pin::{Pins, ServerId};
use super::plan::PlanRecord;
use super::record::Record;
use super::run::RunRecord;
use super::schedule::ScheduleRecord;
use super::ticket::Ticket;
use super::vault::{SecretId, SecretRecord};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::grant::GrantId;
use crate::plan::PlanId;
use crate::run::{Moment, RunId};
use crate::schedule::ScheduleId;

/// What a command needs. [`Settings`] are always loaded.
///
/// All rows of one agent are under one lock, which a call or a mark of that agent's takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// This call.
    Call(CallId),
    /// This mark, and the call that it points to.
    Mark(Mark),
    /// The open calls with this fingerprint: all of them or, of very many, the unknown ones first.
    Twins(Digest),
    /// This plan, and so many of its calls from the current one on.
    Plan {
        /// The plan.
        id: PlanId,
        /// How many.
        steps: usize,
    },
    /// The latest plan with this name.
    PlanNamed(Mark),
    /// This run. A call's run is loaded with it anyway.
    Run(RunId),
    /// Its open calls.
    CallsOf(RunId),
    /// The run with this name.
    RunNamed(Mark),
    /// The run whose window has this digest. It takes no lock.
    Window(Digest),
    /// The earliest calls with this [`Record::echo`].
    Echoes(Digest),
    /// This schedule, and its last run.
    Schedule(ScheduleId),
    /// The schedule with this name, and all of its agent's that have not ended.
    Schedules(Mark),
    /// This grant.
    Grant(GrantId),
    /// What has been spent of this budget, which has a lock of its own.
    Account(Account),
    /// This ticket, likewise.
    Ticket(Digest),
    /// This sandbox's lease, likewise.
    Berth(Digest),
    /// This tenant's tokens, to be read. Any lock keeps them as they are.
    Tokens(String),
    /// The right to extend the audit log's chain.
    Chain,
    /// The right to change the settings, which keeps every other command out.
    Settings,
    /// The same, and the active revision's outline.
    Outline,
    /// The same, and this tenant with its tokens.
    Directory(String),
    /// The right to change the settings, and every tenant's tokens.
    AllTokens,
    /// The right to change the settings, and this secret.
    Secret(SecretId),
    /// The same, and this server's pins.
    Pins(ServerId),
}

/// What holds for the database as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The active revision of the configuration.
    pub revision: Option<Digest>,
    /// Every unsent call has been checked against it.
    pub reviewed: bool,
    /// Its [`Outline`] is stored. That of a revision which was activated in format 1 is not.
    #[serde(default)]
    pub has_outline: bool,
    /// It was restored from a backup, and the operator has not released writes yet.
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
    /// Its arguments and request.
    Input,
    /// Its result.
    Result,
}

/// Bytes under the master key, which the rules pass on unread.
pub type Sealed = Arc<[u8]>;

/// What was loaded for a batch.
#[derive(Debug, Default)]
pub struct Stored {
    /// Calls.
    pub calls: BTreeMap<CallId, Record>,
    /// Marks.
    pub marks: BTreeMap<Mark, CallId>,
    /// Plans.
    pub plans: BTreeMap<PlanId, PlanRecord>,
    /// Runs.
    pub runs: BTreeMap<RunId, RunRecord>,
    /// Schedules.
    pub schedules: BTreeMap<ScheduleId, ScheduleRecord>,
    /// Secrets.
    pub secrets: BTreeMap<SecretId, SecretRecord>,
    /// Grants.
    pub grants: BTreeMap<GrantId, GrantRecord>,
    /// What has been spent of budgets, by when it leaves their window.
    pub spends: BTreeMap<Account, BTreeMap<Timestamp, i64>>,
    /// Tickets.
    pub tickets: BTreeMap<Digest, Ticket>,
    /// Leases on sandboxes.
    pub berths: BTreeMap<Digest, Berth>,
    /// Pins.
    pub pins: BTreeMap<ServerId, Pins>,
    /// The settings.
    pub settings: Settings,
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
pub struct Told {
    /// The run.
    pub run: RunId,
    /// Its tenant.
    pub tenant: String,
    /// The moment, without its payload.
    pub moment: Moment,
    /// The name of the artifact that has that.
    pub payload: Option<String>,
}

/// What a batch must save.
#[derive(Debug, Default)]
pub struct Changes {
    /// Calls that are new or changed.
    pub calls: Vec<Record>,
    /// Marks that were set or, with `None`, removed.
    pub marks: BTreeMap<Mark, Option<CallId>>,
    /// Sealed parts that were set, each with its call's tenant, or with `None` removed.
    pub parts: BTreeMap<(CallId, Part), Option<(String, Sealed)>>,
    /// Plans that are new or changed.
    pub plans: BTreeMap<PlanId, PlanRecord>,
    /// Runs that are new or changed.
    pub runs: Vec<RunRecord>,
    /// What is to be added to their timelines.
    pub moments: Vec<Told>,
    /// Schedules that are new or changed.
    pub schedules: BTreeMap<ScheduleId, ScheduleRecord>,
    /// Artifacts by the id of their run or schedule and by name, each with its tenant.
    pub artifacts: BTreeMap<(String, String), (String, Sealed)>,
    /// The runs and schedules whose artifacts are then to be removed.
    pub emptied: Vec<String>,
    /// Secrets that were changed, each with its value if that was, or with `None` removed.
    pub secrets: BTreeMap<SecretId, Option<(SecretRecord, Option<Sealed>)>>,
    /// Secrets whose stored value is first to be kept, each with that value's version and until when.
    pub retired: Vec<(SecretId, u64, Timestamp)>,
    /// The values that were kept until this time, or an earlier one, are to be erased.
    pub retired_lapsed: Option<Timestamp>,
    /// Grants that are new or changed.
    pub grants: BTreeMap<GrantId, GrantRecord>,
    /// What is to be added to budgets. Giving back needs no lock, so these are differences.
    pub spends: BTreeMap<(Account, Timestamp), i64>,
    /// The budgets whose spends up to this time have left the window.
    pub lapsed: BTreeMap<Account, Timestamp>,
    /// What is to be added to the counts of calls.
    pub tallies: BTreeMap<Tally, i64>,
    /// Tickets that were made or, with `None`, spent.
    pub tickets: BTreeMap<Digest, Option<Ticket>>,
    /// Leases on sandboxes that were set or, with `None`, ended.
    pub berths: BTreeMap<Digest, Option<Berth>>,
    /// Pins that are new or changed.
    pub pins: BTreeMap<ServerId, Pins>,
    /// The settings, if they changed.
    pub settings: Option<Settings>,
    /// The active revision's outline, if that changed.
    pub outline: Option<Arc<Outline>>,
    /// Tenants and tokens that are new or changed.
    pub directory: Vec<DirectoryEntry>,
    /// The ids of tokens that were removed.
    pub removed_tokens: Vec<String>,
    /// New audit entries.
    pub audit: Vec<AuditEntry>,
}

impl Changes {
    /// Whether there is nothing to save.
    pub fn is_empty(&self) -> bool {
        // The directory, the outline and pins change the settings too, spends and tallies a call, and moments and artifacts their owner.
        self.calls.is_empty()
            && self.marks.is_empty()
            && self.parts.is_empty()
            && self.plans.is_empty()
            && self.runs.is_empty()
            && self.schedules.is_empty()
            && self.secrets.is_empty()
            && self.retired_lapsed.is_none()
            && self.grants.is_empty()
            && self.tickets.is_empty()
            && self.berths.is_empty()
            && self.audit.is_empty()
            && self.settings.is_none()
    }
}
