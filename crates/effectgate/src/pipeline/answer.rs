//! Answering a request whose call is stored, after whatever wait it has asked for.

use std::time::Duration;

use effectgate_core::call::{Call, CallId, ResultKind, State};
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, Record};
use effectgate_core::outcome::postponed_result;
use effectgate_core::plan::Runner;
use effectgate_egress::Listener;
use effectgate_load::{self as load, Part, heavy};

use super::wait::{self, MAX_WAIT};
use super::{Pipeline, view};
use crate::auth::principal::Principal;
use crate::request::CallRequest;

/// How long the request for a plan's step waits for it to be sent, at the least.
const STEP_WAIT: Duration = Duration::from_secs(30);

impl Pipeline {
    /// A held call is answered once a person has had `wait` to decide, and an allowed one once it has
    /// left `sending`.
    pub(crate) async fn answer(
        &self,
        principal: &Principal,
        record: Record,
        replayed: bool,
        request: &CallRequest,
        listener: Option<Listener>,
    ) -> Result<Box<Call>, Error> {
        // The arguments are in the store by now, and whoever sends the call needs their room.
        Part::Request.note(0);
        let agent = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
        let node = &*self.node;
        let listening = listener.map(|listener| {
            self.listeners.lock().insert(record.id, listener);
            Listening { pipeline: self, id: record.id }
        });
        let is_asked_for = record.state == State::Ready
            && record.step.as_ref().is_some_and(|step| step.run == Runner::Agent);
        let has_outcome = |state: State| state.is_final() || state == State::Unknown;
        let wait = if is_asked_for {
            node.wake_worker();
            request.wait.max(STEP_WAIT)
        } else {
            request.wait
        };
        let record = if record.hold.is_none() {
            wait::for_call(node, record, MAX_WAIT, has_outcome).await
        } else {
            record
        };
        let mut record = wait::for_thread(node, record, wait, has_outcome).await?;
        if record.state == State::Sending && record.hold.is_some() && listening.is_some() {
            record = wait::for_call(node, record, MAX_WAIT, |state| state != State::Sending).await;
        }
        let mut call = match view::show(node, record.clone(), &agent).await {
            // A refusal would hide that the call was sent.
            Err(_) if load::was_short() => {
                let tool = principal.revision.catalog.get(Some(&record.tenant), &record.tool);
                let kind = tool.map_or(ResultKind::Value, |tool| tool.traits.result_kind);
                view::with_result(node, record, Some(postponed_result(kind)))
            }
            shown => shown?,
        };
        call.replayed = replayed && !is_asked_for;
        heavy(|| view::shape_for(principal, &mut call, &request.shape)).await;
        Ok(call.into())
    }
}

/// Has a caller get the stream of an approved call, if this process sends it meanwhile.
struct Listening<'a> {
    pipeline: &'a Pipeline,
    id: CallId,
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.pipeline.listeners.lock().remove(&self.id);
    }
}
