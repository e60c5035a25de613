//! The outbox. A call that needs a person, or a run that is blocked, owes a notice, from the commit that makes it so.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::{GIVE_UP_AFTER, after, next_try};
use super::{Command, Need, Record, Rows, RunRecord};
use crate::digest::Digest;

/// For how long one process has a notice to itself. It is above what any channel may take.
const NOTICE_LEASE: Duration = Duration::from_secs(45);

/// A notice that has yet to reach some channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// Since when the notice is owed. That tells it from a later notice about the same thing.
    pub since: Timestamp,
    /// When the notice is next to be tried.
    pub due: Timestamp,
    /// How many tries have failed.
    pub failures: u32,
    /// The channels that the notice has reached.
    pub reached: Vec<Digest>,
}

impl Notice {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { since: now, due: now, failures: 0, reached: Vec::new() }
    }
}

/// What owes a notice.
#[derive(Clone, Debug)]
pub enum OwedNotice {
    /// A call.
    Call(Box<Record>),
    /// A run.
    Run(Box<RunRecord>),
}

impl OwedNotice {
    /// The notice's tenant.
    pub fn tenant(&self) -> &str {
        match self {
            Self::Call(call) => &call.tenant,
            Self::Run(run) => &run.terms.owner.tenant,
        }
    }

    /// What names its notice.
    pub fn subject(&self) -> Option<Subject> {
        let (of, notice) = match self {
            Self::Call(call) => (Need::Call(call.id), &call.notice),
            Self::Run(run) => (Need::Run(run.id), &run.notice),
        };
        Some(Subject { of, since: notice.as_ref()?.since })
    }
}

/// Names one notice.
#[derive(Clone, Debug)]
pub struct Subject {
    of: Need,
    /// See [`Notice::since`].
    pub since: Timestamp,
}

impl Subject {
    /// Puts what `change` makes of the notice in its place, if that is still owed.
    fn change(
        &self,
        rows: &mut Rows,
        now: Timestamp,
        change: impl FnOnce(Notice) -> Option<Notice>,
    ) {
        let apply = |slot: &mut Option<Notice>| {
            if let Some(notice) = slot.take_if(|notice| notice.since == self.since) {
                *slot = change(notice);
            }
        };
        match self.of {
            Need::Run(id) => drop(rows.change_run(id, |run| apply(&mut run.notice))),
            Need::Call(id) if let Some(mut call) = rows.call(id, now) => {
                apply(&mut call.notice);
                rows.put(call);
            }
            _ => {}
        }
    }
}

/// Takes the turn to send a notice, if that is due, and replies with it.
#[derive(Clone, Debug)]
pub struct BeginNotice(pub Subject);

impl Command for BeginNotice {
    type Reply = Option<Notice>;

    fn needs(&self) -> Vec<Need> {
        vec![self.0.of.clone()]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let mut taken = None;
        self.0.change(rows, now, |notice| {
            taken = (notice.due <= now)
                .then(|| Notice { due: after(now, NOTICE_LEASE), ..notice.clone() });
            taken.clone().or(Some(notice))
        });
        taken
    }
}

/// Records how far a notice has got.
#[derive(Clone, Debug)]
pub struct EndNotice {
    /// The notice.
    pub subject: Subject,
    /// The channels that it has reached in this try.
    pub reached: Vec<Digest>,
    /// The notice has no channel left to reach.
    pub is_done: bool,
}

impl Command for EndNotice {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![self.subject.of.clone()]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        self.subject.change(rows, now, |mut notice| {
            notice.due = next_try(now, notice.failures);
            notice.failures += 1;
            notice.reached.extend(&self.reached);
            (!self.is_done && now < after(notice.since, GIVE_UP_AFTER)).then_some(notice)
        });
    }
}
