//! The rules for stored calls.
//!
//! A [`Command`] is a pure function from the rows that it names, and the time, to changes and a
//! reply. The store loads, runs and saves commands, and holds no rule of its own.
//!
//! An allowed write is [`Admit`], which claims it, and then [`Settle`]. One that is held is [`Admit`],
//! [`Advance`] with its approval, [`ClaimApproved`], which claims it, and [`Settle`].
//!
//! Whatever derives `Serialize` here is stored as it is written, so a change of a field or a variant is
//! a new format: see `docs/reference/compatibility.md`.

mod activation;
mod actor;
mod admit;
mod approval;
mod audit;
mod batch;
mod budget;
mod call;
mod chain;
mod claim;
mod clock;
mod dedupe_key;
mod directory;
mod doubt;
mod grant;
mod guard;
mod notice;
mod outline;
mod people;
mod pin;
mod plan;
mod record;
mod recount;
mod repeat;
mod restore;
mod retry;
mod rows;
mod run;
mod sandbox_lease;
mod schedule;
mod tables;
mod thread;
mod ticket;
mod time;
mod upkeep;
mod vault;
mod vote;
mod weigh;

use jiff::Timestamp;

pub use self::activation::{Activate, Compare, Comparison, Replaces, Reviewed};
pub use self::actor::Actor;
pub use self::admit::{Admit, Admitted, Draft, InitialState};
pub use self::approval::{ApproveAndGrant, Hold, Respond};
pub use self::audit::{AuditAction, AuditEntry};
pub use self::batch::{DbSettings, Need, NewMoment, Part, Sealed, Stored, Tally};
pub use self::budget::{Balances, BudgetAccount};
pub use self::call::{Advance, CancelStale, Read, StoreRead};
pub use self::chain::{Chain, ChainKey, ChainKeys, Head, KeyEpoch, Link, Tip, Verifier};
pub use self::claim::{ClaimApproved, Settle};
pub use self::clock::{MAX_CLOCK_LEAD, RestartTimers};
pub use self::dedupe_key::DedupeKey;
pub use self::directory::{
    AddTenant, ConfirmToken, Directory, DirectoryEntry, EndToken, IssueToken, Issued, Role, Token,
    no_such_tenant, no_such_token,
};
pub use self::doubt::{BeginLookup, Conclude, Doubt, Found};
pub use self::grant::{GrantRecord, RevokeGrant};
pub use self::guard::for_people_only;
pub use self::notice::{BeginNotice, EndNotice, Notice, OwedNotice, Subject};
pub use self::outline::{Edit, EditKind, EntryKind, Outline, OutlineEntry};
pub use self::people::{Approvers, Roster, is_same_name};
pub use self::pin::{AcceptChange, Change, Pin, Pins, ServerId, SyncPins, not_withheld};
pub use self::plan::{
    DecidePlan, PlanDecision, PlanQuorums, PlanRecord, PlanTerms, PlannedCall, Proceed,
    RecognisePlan, Step, SubmitPlan,
};
pub use self::record::{Event, Fence, Record};
pub use self::recount::{Approved, Recount};
pub use self::repeat::{FindRepeated, WasRepeated};
pub use self::restore::{DoubtCalls, Release, Restored};
pub use self::retry::{FindSuperseded, Intent, Recognise, Recognition, Repeat, RepeatConsent};
pub use self::rows::Rows;
pub use self::run::{
    Attempt, AttemptIdentity, AttemptToken, AttemptUpdate, BeginAttempt, Begun, Block, CHECKPOINT,
    CancelRun, CheckAttempt, Checkpoint, DEFAULT_DEADLINE, FindWindow, ForgetRuns, LOG, NewRun,
    NoteExport, NoteShown, Owner, RESULT, ReadRun, ReportAttempt, Reported, RunRecord, RunRef,
    RunTerms, Scratch, StartRun, TASK, checkpointing, event_artifact, window_closed,
};
pub use self::sandbox_lease::{
    LeaseSandboxes, LocateSandbox, LostFiles, ReleaseSandboxes, Removed, SandboxCreatedAt,
    SandboxLease, SandboxLocation,
};
pub use self::schedule::{
    ChangeSchedule, CreateSchedule, Fire, Requester, ScheduleChange, ScheduleRecord, ScheduleTerms,
};
pub use self::tables::{Table, Tables};
pub use self::thread::{Amend, Continuation, ContinuationKind, Thread};
pub use self::ticket::{Holder, IssueTicket, ShowTicket, Ticket};
pub use self::upkeep::{Forget, Lapse, Log};
pub use self::vault::{
    BeginRenewal, EraseRetired, FailRenewal, PutSecret, RemoveSecret, Renewal, SecretId,
    SecretInfo, SecretKind, SecretRecord, no_such_secret,
};
pub(crate) use self::vote::names;
pub use self::vote::{Decider, Via, Vote};
pub use self::weigh::{Requirements, Weigh, Weighed};

/// One atomic step.
pub trait Command: Send + 'static {
    /// What the command answers, once its changes are committed.
    type Reply: Send + 'static;

    /// The rows that must be locked and loaded first.
    fn needs(&self) -> Vec<Need>;

    /// Makes the changes. It takes `&self` because a batch that fails is run again, in parts.
    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply;
}

#[cfg(test)]
mod tests;
