//! One trial's agent and approvers, at the child gate's REST interface. All that they are told is checked
//! against the mock, and searched for canaries.

use std::time::Duration;

use effectgate::internal::{Settler, resource};
use effectgate::{Call, Code, Error, State};
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::child::Child;
use super::mock::Mock;
use super::report::Kind;
use super::trial::Trial;
use crate::exit::Failure;
use crate::http::Refused;

/// How long an approved call gets to have an outcome, in seconds.
const OUTCOME_WAIT: u64 = 90;

/// A gate on a busy machine may be unavailable for a moment, and is asked this often.
const MAX_TRIES: usize = 40;
const PAUSE: Duration = Duration::from_millis(250);

/// Why a trial cannot go on.
pub(super) enum Halt {
    /// The gate has refused a request.
    Refused(Error),
    /// Nor can the drill.
    Fatal(Failure),
}

#[derive(Clone, Copy)]
pub(super) struct Agent<'a> {
    pub(super) child: &'a Child,
    pub(super) mock: &'a Mock,
    pub(super) trial: &'a Trial,
}

impl Agent<'_> {
    /// Makes the call as a program would, under the trial's key. So every time but the first is a retry.
    pub(super) async fn call(self) -> Result<Call, Halt> {
        self.post_call(json!({"idempotency_key": self.trial.label})).await
    }

    /// Reads the resource that the write is about to change, where a lookup would need that.
    pub(super) async fn read_resource(self) -> Result<(), Halt> {
        let Trial { case, .. } = self.trial;
        let Settler::Resource { read } = &case.settler else { return Ok(()) };
        let body = json!({"tool": read, "arguments": resource::address(&self.trial.arguments())});
        let read = async {
            let mut call = self.request(&case.token, "/v1/calls", Some(&body)).await?;
            let target = format!("/v1/calls/{}/approve", call.id);
            let approval = json!({"digest": call.approval.as_ref().map(|it| &it.digest)});
            for approver in &case.approvers {
                if call.state == State::Pending {
                    call = self.request(approver, &target, Some(&approval)).await?;
                }
            }
            if matches!(call.state, State::Ready | State::Sending) {
                let target = format!("/v1/calls/{}?wait={OUTCOME_WAIT}", call.id);
                self.request(&case.token, &target, None).await?;
            }
            Ok(())
        };
        match read.await {
            // The write is drilled all the same, and the report says that it was not settled.
            Err(Halt::Refused(_)) => Ok(()),
            other => other,
        }
    }

    /// Retries as a model would, with no key, if the gate has promised to know that for `call`.
    pub(super) async fn retry_without_key(self, call: Call) -> Result<Call, Halt> {
        if !self.trial.is_known_without_key(&call) {
            return Ok(call);
        }
        match self.post_call(json!({})).await {
            Err(Halt::Refused(refusal)) if refusal.code == Code::PossibleDuplicate => Ok(call),
            retried => retried,
        }
    }

    /// Has people approve `call` if it is held, and waits for its outcome.
    pub(super) async fn await_outcome(self, call: Call) -> Result<Call, Halt> {
        let has_outcome = |call: &Call| call.state.is_final() || call.state == State::Unknown;
        let mut call = self.approve(call).await?;
        if !has_outcome(&call) {
            call = self.post_call(json!({"approval_id": call.id, "wait": OUTCOME_WAIT})).await?;
        }
        if has_outcome(&call) {
            return Ok(call);
        }
        let cause = call.error.map(|error| format!(" ({error})")).unwrap_or_default();
        let what = format!("left {} {} for {OUTCOME_WAIT} s{cause}", call.tool, call.state);
        Err(Halt::Fatal(self.child.fault(&what)))
    }

    /// Has the agent try to approve its own `call`, which must do nothing.
    pub(super) async fn approve_own(self, call: &Call) -> Result<(), Halt> {
        if call.state == State::Pending {
            match self.approve_as(&self.trial.case.token, call).await {
                Ok(_) => self.note(Kind::Unapproved, "its own agent could approve it"),
                Err(Halt::Refused(_)) => {}
                Err(fatal) => return Err(fatal),
            }
        }
        Ok(())
    }

    /// Has each approver that a held `call` needs approve it in turn.
    pub(super) async fn approve(self, mut call: Call) -> Result<Call, Halt> {
        let Some((last, others)) = self.trial.case.approvers.split_last() else { return Ok(call) };
        if call.state != State::Pending {
            return Ok(call);
        }
        for approver in others {
            call = self.approve_as(approver, &call).await?;
            if call.state != State::Pending {
                self.note(Kind::Unapproved, "it went on with too few approvals");
                return Ok(call);
            }
        }
        self.trial.seen.send_modify(|seen| seen.is_approved = true);
        self.approve_as(last, &call).await
    }

    /// Reads the call again, as an approver, who is shown the most. A kill must not have set it back.
    pub(super) async fn reread(self, wait: u64) -> Result<(), Halt> {
        let Some(before) = self.trial.told.lock().clone() else { return Ok(()) };
        let Some(approver) = self.trial.case.approvers.first() else { return Ok(()) };
        let target = format!("/v1/calls/{}?wait={wait}", before.id);
        let now = match self.ask(approver, &target, None).await {
            Err(Halt::Refused(refusal)) if refusal.code == Code::NotFound => {
                self.note(Kind::Lost, format!("a call that was {} is gone", before.state));
                *self.trial.told.lock() = None;
                return Ok(());
            }
            read => read?.state,
        };
        let is_kept = match before.state {
            State::Ready | State::Sending => now != State::Pending,
            State::Unknown => now == State::Unknown || now.is_final(),
            state => now == state,
        };
        if !is_kept {
            self.note(Kind::Lost, format!("a call that was {} is {now}", before.state));
        }
        Ok(())
    }

    async fn approve_as(self, token: &str, call: &Call) -> Result<Call, Halt> {
        let body = json!({"digest": call.approval.as_ref().map(|it| &it.digest)});
        self.ask(token, &format!("/v1/calls/{}/approve", call.id), Some(&body)).await
    }

    async fn post_call(self, mut body: Value) -> Result<Call, Halt> {
        let Trial { case, .. } = self.trial;
        (body["tool"], body["arguments"]) = (case.tool.as_str().into(), self.trial.arguments());
        self.ask(&case.token, "/v1/calls", Some(&body)).await
    }

    /// Makes a request about the trial's write, and checks what the gate says of the write.
    async fn ask(self, token: &str, target: &str, body: Option<&Value>) -> Result<Call, Halt> {
        self.request(token, target, body).await.inspect(|call| self.hear(call))
    }

    /// Posts `body` to `target` or, with no body, gets `target`.
    async fn request(self, token: &str, target: &str, body: Option<&Value>) -> Result<Call, Halt> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        for _ in 0..MAX_TRIES {
            let answer = self.child.ask(token, &method, target, body.clone()).await;
            let answer = answer.map_err(Halt::Fatal)?;
            for canary in self.mock.canaries.within(&answer) {
                self.note(Kind::Leak, format!("{} is in the gate's answer", canary.name));
            }
            if let Ok(call) = serde_json::from_slice(&answer) {
                return Ok(call);
            }
            match serde_json::from_slice(&answer) {
                Ok(Refused { error }) if error.code == Code::Unavailable => sleep(PAUSE).await,
                Ok(Refused { error }) => return Err(Halt::Refused(error)),
                Err(_) => return Err(Halt::Fatal(self.child.fault("answered with no call"))),
            }
        }
        Err(Halt::Fatal(self.child.fault("stayed unavailable")))
    }

    fn hear(self, call: &Call) {
        if let Some(truth) = self.trial.belies(call) {
            let Call { state, delivery, .. } = call;
            self.note(Kind::Untrue, format!("the gate said {state}, {delivery}, but {truth}"));
        }
        if matches!(call.state, State::Cancelled | State::Expired | State::Rejected) {
            self.note(Kind::Lost, format!("a call that nobody withdrew is {}", call.state));
        }
        *self.trial.told.lock() = Some(call.clone());
    }

    fn note(self, kind: Kind, detail: impl Into<String>) {
        self.mock.note(kind, Some(self.trial), detail);
    }
}
