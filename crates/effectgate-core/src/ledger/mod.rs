//! The rules for stored calls.
//!
//! A [`Command`] is a pure function from the rows that it names, and the time, to changes and a
//! reply. The store loads, runs and saves commands, and holds no rule of its own.
//!
//! An allowed write is [`Admit`], which claims it, and then [`Settle`]. One that is held is [`Admit`],
//! [`Advance`] with its approval, [`Take`], which claims it, and [`Settle`].
//!
//! Whatever derives `Serialize` here is stored as it is written, so a change of a field or a variant is
//! a new format: see `docs/reference/compatibility.md`.

mod activation;
mod actor;
mod admit;
mod approval;
mod audit;
mod batch;
mod berth;
mod budget;
mod call;
mod chain;
mod claim;
mod clock;
mod directory;
mod doubt;
mod grant;
mod guard;
mod mark;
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
pub use self::admit::{Admit, Admitted, Draft, Entrance};
pub use self::approval::{ApproveAndGrant, Hold, Respond};
pub use self::audit::{Action, AuditEntry};
pub use self::batch::{Need, Part, Sealed, Settings, Stored, Tally, Told};
pub use self::berth::{
    Berth, DateSandbox, Locate, LostFiles, Occupy, Removed, Vacate, Whereabouts,
};
pub use self::budget::{Account, Balances};
pub use self::call::{Advance, Keep, Read, Void};
pub use self::chain::{Chain, ChainKey, ChainKeys, Epoch, Head, Link, Tip, Verifier};
pub use self::claim::{Settle, Take};
pub use self::clock::{MAX_CLOCK_LEAD, RestartTimers};
pub use self::directory::{
    AddTenant, ConfirmToken, Directory, DirectoryEntry, EndToken, IssueToken, Issued, Role, Token,
    no_such_tenant, no_such_token,
};
pub use self::doubt::{BeginLookup, Conclude, Doubt, Found};
pub use self::grant::{GrantRecord, RevokeGrant};
pub use self::guard::for_people_only;
pub use self::mark::Mark;
pub use self::notice::{BeginNotice, EndNotice, Notice, Owed, Subject};
pub use self::outline::{Edit, EditKind, EntryKind, Outline, OutlineEntry};
pub use self::people::{Approvers, Roster, is_same_name};
pub use self::pin::{AcceptChange, Change, Pin, Pins, ServerId, Survey, not_withheld};
pub use self::plan::{
    DecidePlan, PlanDecision, PlanQuorums, PlanRecord, PlannedCall, Proceed, RecognisePlan, Step,
    SubmitPlan, Terms,
};
pub use self::record::{Event, Fence, Record};
pub use self::recount::{Approved, Recount};
pub use self::repeat::{FindRepeated, WasRepeated};
pub use self::restore::{DoubtCalls, Release, Restored};
pub use self::retry::{Consent, FindForerunner, Intent, Recognise, Recognition, Repeat};
pub use self::rows::Rows;
pub use self::run::{
    Attempt, BeginAttempt, Begun, Block, CHECKPOINT, CancelRun, Checkpoint, DEFAULT_DEADLINE,
    FindWindow, ForgetRuns, Heard, LOG, NewRun, News, NoteExport, Opening, Owner, Pass, RESULT,
    ReadRun, Report, Reported, RunRecord, RunTerms, Scratch, ShowPass, StartRun, TASK, Tie,
    checkpointing, event_artifact, window_closed,
};
pub use self::schedule::{
    ChangeSchedule, CreateSchedule, Fire, Petitioner, ScheduleChange, ScheduleRecord, ScheduleTerms,
};
pub use self::tables::{Table, Tables};
pub use self::thread::{Amend, Sequel, SequelKind, Thread};
pub use self::ticket::{Holder, IssueTicket, ShowTicket, Ticket};
pub use self::upkeep::{Forget, Lapse, Log};
pub use self::vault::{
    BeginRenewal, EraseRetired, FailRenewal, PutSecret, RemoveSecret, Renewal, SecretId,
    SecretInfo, SecretKind, SecretRecord, no_such_secret,
};
pub(crate) use self::vote::names;
pub use self::vote::{Decider, Via, Vote};
pub use self::weigh::{Standing, Weigh, Weighed};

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
