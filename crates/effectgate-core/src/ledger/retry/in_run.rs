//! What else answers a request that is made in a run.

use jiff::Timestamp;

use super::{Intent, had_no_effect, window_of};
use crate::call::State;
use crate::error::{Code, Error, error};
use crate::ledger::time::after;
use crate::ledger::{Record, Rows, Tie};
use crate::tool::{Dedupe, Effect};

impl Intent {
    /// The call whose outcome the agent is still owed: one that it has been asking after, or one that an
    /// earlier attempt made. For the latter its key may well be new, as an SDK's are.
    pub(super) fn as_owed(
        &self,
        tie: Option<Tie>,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<Option<Record>, Error> {
        let (Some(pass), Some(tie)) = (&self.pass, tie) else { return Ok(None) };
        let Some(mut owed) = pass.owed(self.fingerprint, rows, now) else {
            // Under a new key nothing else would notice. It may be meant, so it is not replayed either.
            let doubtful = pass.doubtful(self.fingerprint, rows, now).filter(|call| {
                self.key.is_some()
                    && self.dedupe == Dedupe::Window
                    && call.state == State::Succeeded
            });
            return match doubtful {
                Some(call) => Err(made_before(&call, "just before the checkpoint")),
                None => Ok(self.asked_after(rows, now)),
            };
        };
        if let Some(retried) = self.retried_before(&owed, rows, now) {
            return Ok(Some(retried));
        }
        // A tool of this kind sets a state, which the attempt may have changed since. It is told, once.
        if self.dedupe == Dedupe::InFlight
            && owed.state == State::Succeeded
            && rows.run(tie.id).is_some_and(|run| run.has_diverged(&owed.tool))
        {
            owed.run = Some(tie);
            rows.put(owed.clone());
            return Err(made_before(&owed, "and others have followed it"));
        }
        Ok(Some(owed))
    }

    /// The interface's agents wait for a held call by repeating it, whatever its tool's `dedupe`.
    fn asked_after(&self, rows: &mut Rows, now: Timestamp) -> Option<Record> {
        let last = rows.marked(&self.open_mark()?, now)?;
        (self.key.is_none()
            && last.is_unheard
            && last.run_id() == self.run()
            && last.thread.followed_by.is_none())
        .then_some(last)
    }

    /// If this same request would not have made `owed`, that was repeated on purpose, and a retry of the
    /// call before must not use it up.
    fn retried_before(&self, owed: &Record, rows: &mut Rows, now: Timestamp) -> Option<Record> {
        let latest = rows.latest_write(&self.tenant, &self.agent, self.run());
        // Not the last to succeed, which `owed` itself may have become meanwhile.
        rows.marked(&self.open_mark()?, now).filter(|success| {
            success.state == State::Succeeded
                && self.key.is_none()
                && self.dedupe == Dedupe::Window
                && latest == Some(success.id)
                && owed.created_at < after(success.since, window_of(success))
        })
    }

    /// Has an attempt take a call that it is answered with as one that it has just made. Its retries then
    /// find that call, even if an earlier attempt has gone further, or another run made it.
    pub(super) fn adopt(
        &self,
        call: &mut Record,
        tie: Tie,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Result<(), Error> {
        let is_own = call.run_id() == Some(tie.id);
        if is_own {
            call.hear(rows, now);
        } else if call.state == State::Pending {
            tie.may_wait(&call.tool, rows, now)?;
        }
        if call.run == Some(tie) {
            return Ok(());
        }
        rows.change_run(tie.id, |run| run.go_on_to(call));
        let succeeded = self.last(State::Succeeded);
        if is_own || rows.marked(&succeeded, now).is_none_or(|marked| marked.id != call.id) {
            rows.tell_of_call(tie.id, call, "replayed", now);
        }
        if is_own {
            call.run = Some(tie);
            rows.put(call.clone());
            self.open_mark().into_iter().for_each(|mark| rows.set_mark(mark, Some(call.id)));
        }
        if !had_no_effect(call) {
            rows.set_mark(succeeded, Some(call.id));
            if call.effect == Effect::Write {
                rows.set_latest_write(call, Some(tie.id), Some(call.id));
            }
        }
        Ok(())
    }
}

fn made_before(Record { id, .. }: &Record, when: &str) -> Error {
    let message = format!("an earlier attempt made the same write, as {id}, {when}");
    Error { call_id: Some(*id), ..error(Code::PossibleDuplicate, message) }
}
