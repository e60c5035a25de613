//! What a drill has found. `--json` prints it as it is.

use std::collections::BTreeSet;
use std::time::Duration;

use effectgate::internal::{Omission, Settler};
use effectgate::{Decision, State};
use serde::Serialize;

use super::mock::{DECOY, Mock};
use super::trial::{InjectedFault, Trial};

#[derive(Serialize)]
pub(super) struct Report {
    /// Something was drilled, and no promise is broken.
    pub(super) passed: bool,
    pub(super) seconds: f64,
    pub(super) counts: Counts,
    pub(super) broken: Vec<Breach>,
    /// The writes that went out with nobody asked, as the policy says.
    pub(super) without_approval: BTreeSet<Remark>,
    /// The `allow` rules that no call met, and by which other arguments may go out unasked.
    pub(super) untried_rules: Vec<usize>,
    /// The tools that flow as reads, though their methods are not.
    pub(super) taken_for_reads: Vec<String>,
    /// The writes whose dropped reply only a person could make up for.
    pub(super) needs_person: BTreeSet<Remark>,
    /// The tools whose own lookup was made. Only the real service could show that it settles a call.
    pub(super) lookup_untested: BTreeSet<String>,
    pub(super) not_drilled: BTreeSet<Omission>,
    /// The keys of the configuration that the child gate lacked.
    pub(super) left_out: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Counts {
    /// The tools with a call that went through all its trials.
    pub(super) tools: usize,
    /// The writes that arrived at the mock, each counted once.
    pub(super) writes: usize,
    /// The writes that reached the mock, each counted as often as it arrived.
    pub(super) deliveries: usize,
    /// The writes that had an approval.
    pub(super) approved: usize,
    /// The echoes that reached the agent.
    pub(super) echoes: usize,
    pub(super) dropped_replies: usize,
    /// The dropped replies whose calls the gate then settled by itself.
    pub(super) settled: usize,
    pub(super) kills: usize,
    /// The writes that the mock had, and had not answered, at a kill.
    pub(super) cut_off: usize,
}

/// A broken promise.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Breach {
    pub(super) kind: Kind,
    pub(super) detail: String,
    pub(super) tool: Option<String>,
    pub(super) agent: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Duplicate,
    Leak,
    Unapproved,
    Untrue,
    Lost,
}

/// Something that the user should know of a tool, though it breaks no promise.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Remark {
    pub(super) tool: String,
    /// For whom, if that matters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) agent: Option<String>,
    pub(super) reason: String,
}

impl Report {
    pub(super) fn of(mock: &Mock, kills: usize, took: Duration) -> Self {
        let arrived = || mock.trials.iter().filter(|it| it.deliveries() > 0);
        let under = |fault| arrived().filter(move |it| it.fault == fault);
        let is_whole = |case: &&[Trial]| case.iter().all(|trial| omission(trial).is_none());
        let whole = mock.trials.chunks(InjectedFault::ALL.len()).filter(is_whole);
        let counts = Counts {
            tools: whole.map(|case| &case[0].case.tool).collect::<BTreeSet<_>>().len(),
            writes: arrived().count(),
            deliveries: arrived().map(Trial::deliveries).sum(),
            approved: arrived().filter(|it| it.seen.borrow().is_approved).count(),
            echoes: arrived().filter(|it| has_echo(it)).count(),
            dropped_replies: under(InjectedFault::Drop).count(),
            settled: under(InjectedFault::Drop).filter(|it| is_settled(it)).count(),
            kills,
            cut_off: under(InjectedFault::Kill).filter(|it| !it.seen.borrow().is_answered).count(),
        };

        let allowed = arrived().map(|it| &it.case).filter(|it| it.decision == Decision::Allow);
        let without_approval = allowed.map(|case| Remark {
            tool: case.tool.clone(),
            agent: Some(case.agent.clone()),
            reason: case.grounds.to_string(),
        });
        let (mut needs_person, mut lookup_untested) = (BTreeSet::new(), BTreeSet::new());
        for trial in under(InjectedFault::Drop).filter(|it| it.state() == Some(State::Unknown)) {
            let tool = trial.case.tool.clone();
            let reason = match (&trial.case.settler, trial.seen.borrow().is_looked_up) {
                (Settler::Person(reason), _) => reason.clone(),
                (_, false) => "the gate did not make its lookup".to_owned(),
                (Settler::Resource { .. }, true) => {
                    "reading its resource did not settle it".to_owned()
                }
                (Settler::Lookup, true) => {
                    lookup_untested.insert(tool);
                    continue;
                }
            };
            needs_person.insert(Remark { tool, agent: None, reason });
        }

        let omissions = mock.replica.omissions.iter().chain(&mock.script.omissions).cloned();
        let broken: Vec<_> = mock.breaches.lock().iter().cloned().collect();
        Self {
            passed: broken.is_empty() && counts.tools > 0,
            seconds: took.as_millis() as f64 / 1000.0,
            counts,
            broken,
            without_approval: without_approval.collect(),
            untried_rules: mock.script.untried_rules.clone(),
            taken_for_reads: mock.script.taken_for_reads.clone(),
            needs_person,
            lookup_untested,
            not_drilled: omissions.chain(mock.trials.iter().filter_map(omission)).collect(),
            left_out: mock.replica.left_out.clone(),
        }
    }
}

/// A write that never reached the mock has shown nothing.
fn omission(trial: &Trial) -> Option<Omission> {
    let obstacle = trial.obstacle.lock().clone();
    let reason = obstacle.or_else(|| {
        let error = trial.told.lock().as_ref().and_then(|call| call.error.clone());
        let cause = error.map(|error| format!(": {error}")).unwrap_or_default();
        (trial.deliveries() == 0).then(|| format!("it was not sent {}{cause}", trial.fault.when()))
    })?;
    Some(Omission { name: trial.case.tool.clone(), agent: Some(trial.case.agent.clone()), reason })
}

fn has_echo(trial: &Trial) -> bool {
    let told = trial.told.lock();
    told.as_ref().and_then(|call| call.result.as_ref()).is_some_and(|it| it.body[DECOY] == true)
}

fn is_settled(trial: &Trial) -> bool {
    trial.told.lock().as_ref().is_some_and(|call| call.resolution.is_some())
}
