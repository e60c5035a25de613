//! What a clock that is set back would stall.
//!
//! A lease that ends ten seconds after noon would last an hour if the clock went back to eleven. No lease or
//! pause is ever set further off than its own length, so one that is has seen such a step, and is begun again.
//! Expiries, deadlines and schedules are times of day that people were told, and stay as they are.

use std::time::Duration;

use jiff::Timestamp;

use super::time::{LONGEST_PAUSE, after, is_too_far_off};
use super::{Command, Need, Notice, Record, Rows};
use crate::call::{CallId, State};
use crate::digest::Digest;
use crate::run::RunId;

/// How far ahead of one command's time another's can be, with no step of the clock.
pub const MAX_CLOCK_LEAD: Duration = Duration::from_secs(1);

/// Restarts the leases and pauses that a step back of the clock has made too long. It leaves all others alone.
#[derive(Clone, Debug, Default)]
pub struct RestartTimers {
    /// The calls. Those that are queued are in the order of their places.
    pub calls: Vec<CallId>,
    /// The runs.
    pub runs: Vec<RunId>,
    /// The sandboxes.
    pub sandbox_leases: Vec<Digest>,
    /// The length of a lease.
    pub lease: Duration,
}

impl Command for RestartTimers {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        let calls = self.calls.iter().copied().map(Need::Call);
        let runs = self.runs.iter().copied().map(Need::Run);
        let leases = self.sandbox_leases.iter().copied().map(Need::SandboxLease);
        calls.chain(runs).chain(leases).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        let lease_end = after(now, self.lease);
        for (id, behind) in self.calls.iter().zip((1..=self.calls.len() as u64).rev()) {
            let Some(before) = rows.call(*id, now) else { continue };
            let mut call = before.clone();
            self.restart_call(&mut call, now);
            // A call that is approved from now on must not go ahead of it.
            if call.place().is_some_and(|place| is_ahead(place, now))
                && let Some(hold) = &mut call.hold
            {
                hold.approved_at = now.checked_sub(Duration::from_micros(behind)).ok();
            }
            if call != before {
                rows.put(call);
            }
        }
        for id in &self.runs {
            let Some(before) = rows.run(*id) else { continue };
            let mut run = before.clone();
            // One that waits until its deadline has no lease: its calls wake it.
            if run.due().is_some()
                && run.until != run.deadline
                && is_too_far_off(run.until, self.lease, now)
            {
                run.until = lease_end;
            }
            restart_notice(&mut run.notice, now);
            if run != *before {
                rows.tables.runs.put(run.id, run);
            }
        }
        for key in &self.sandbox_leases {
            if let Some(mut sandbox_lease) = rows.tables.sandbox_leases.find(key)
                && is_too_far_off(sandbox_lease.until, self.lease, now)
            {
                sandbox_lease.until = lease_end;
                rows.tables.sandbox_leases.put(*key, Some(sandbox_lease));
            }
        }
    }
}

impl RestartTimers {
    fn restart_call(&self, call: &mut Record, now: Timestamp) {
        let (began_ahead, lease_end) = (is_ahead(call.since, now), after(now, self.lease));
        match (call.state, call.due) {
            (State::Sending, Some(due)) if began_ahead || is_too_far_off(due, self.lease, now) => {
                (call.since, call.due) = (call.since.min(now), Some(lease_end));
            }
            (State::Ready, Some(due)) if began_ahead => {
                if call.is_handed_over {
                    call.due = Some(after(now, due.duration_since(call.since).unsigned_abs()));
                }
                call.since = now;
            }
            _ => {}
        }
        if let Some(doubt) = &mut call.doubt
            && let Some(next) = &mut doubt.next_lookup
            && (began_ahead || is_too_far_off(*next, LONGEST_PAUSE, now))
        {
            (*next, doubt.lease_end) = (now, doubt.lease_end.min(lease_end));
        }
        restart_notice(&mut call.notice, now);
    }
}

fn restart_notice(notice: &mut Option<Notice>, now: Timestamp) {
    if let Some(notice) = notice.as_mut().filter(|it| is_too_far_off(it.due, LONGEST_PAUSE, now)) {
        notice.due = now;
    }
}

/// Whether something that has happened already has a time that is still to come.
fn is_ahead(event: Timestamp, now: Timestamp) -> bool {
    event > after(now, MAX_CLOCK_LEAD)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::{HOUR, LEASE, Ledger, intent};
    use crate::ledger::{BeginRenewal, Renewal, SecretId};

    #[test]
    fn a_lease_that_another_node_makes_a_little_longer_is_left_alone() {
        let mut ledger = Ledger::new();
        let claimed = ledger.claim(intent("a"));
        let shorter = Duration::from_secs(1);
        ledger.run(RestartTimers { calls: vec![claimed.id], lease: shorter, ..Default::default() });
        ledger.wait(LEASE / 2);
        assert_eq!(ledger.state(&claimed), State::Sending);
    }

    #[test]
    fn a_token_that_was_being_renewed_can_be_renewed_one_lease_after_the_step() {
        let id = SecretId { tenant: "default".into(), name: "token".into() };
        let (rows, begin) = (&mut Rows::default(), BeginRenewal { id, version: 0, lease: LEASE });
        let now = Timestamp::UNIX_EPOCH;
        assert_eq!(begin.decide(rows, now + HOUR), Renewal::Ours);
        assert_eq!(begin.decide(rows, now), Renewal::Theirs);
        assert_eq!(begin.decide(rows, now + LEASE), Renewal::Ours);
    }
}
