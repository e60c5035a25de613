//! Showing stored calls, and waiting for them to change.

use std::pin::pin;
use std::slice;
use std::time::Duration;

use effectgate_core::call::{
    self, Call, CallId, CallResult, Delivery, EarlierCall, ResultKind, State,
};
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, FindRepeated, Heard, Read, Record};
use effectgate_core::outcome::forgotten_result;
use effectgate_core::policy::Origin;
use effectgate_core::shape::{self, Shape};
use effectgate_egress::Listener;
use effectgate_store::Input;

use super::Engine;
use super::words;
use crate::revision::AgentProfile;

/// The longest that one request waits on a call.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(600);

const SENDING_POLL: Duration = Duration::from_millis(100);

impl Engine {
    /// The call with all that `viewer` may see of it.
    pub(crate) async fn show(&self, record: Record, viewer: &Actor) -> Result<Call, Error> {
        if let Some(step) = record.step.as_ref().filter(|_| record.state.is_final()) {
            // Whoever learns that a step has ended must find that the next has its turn.
            Box::pin(self.proceed(step.place.id, &Actor::Gate)).await?;
        }
        if record.is_unheard && viewer.is_agent() {
            let noted = self.store.execute(Heard(record.id)).await;
            // A run's checkpoints rest on that note. Elsewhere a full disk must not hide a result.
            if record.run.is_some() {
                noted?;
            }
        }
        let kind = || {
            let revision = self.revision.load();
            let tool = revision.catalog.get(Some(&record.tenant), &record.tool);
            tool.map_or(ResultKind::Value, |tool| tool.adapter.result_kind())
        };
        let result =
            match record.delivery == Delivery::ResponseReceived || record.resolution.is_some() {
                false => None,
                true if record.forgotten => Some(forgotten_result(kind())),
                true => self.store.result(record.id).await?,
            };
        let input = if viewer.is_agent() { None } else { self.store.input(record.id).await? };
        let earlier = self.repeated_by(slice::from_ref(&record), viewer).await?.pop().flatten();
        let mut call = self.show_to(viewer, record, input, earlier);
        call.result = result;
        Ok(call)
    }

    /// These calls without their results. One whose input takes over `max_bytes` is shown without that too.
    pub(crate) async fn show_all(
        &self,
        records: Vec<Record>,
        viewer: &Actor,
        max_bytes: u32,
    ) -> Result<Vec<Call>, Error> {
        let ids = records.iter().map(|record| record.id).filter(|_| !viewer.is_agent()).collect();
        let mut inputs = self.store.inputs(ids, max_bytes).await?.into_iter();
        let earlier = self.repeated_by(&records, viewer).await?;
        let shown =
            |(record, earlier)| self.show_to(viewer, record, inputs.next().flatten(), earlier);
        Ok(records.into_iter().zip(earlier).map(shown).collect())
    }

    /// These calls as a list has them, with no review, arguments or result.
    pub(crate) async fn outline_all(
        &self,
        records: Vec<Record>,
        viewer: &Actor,
    ) -> Result<Vec<Call>, Error> {
        let earlier = self.repeated_by(&records, viewer).await?;
        Ok(records.into_iter().zip(earlier).map(|(call, it)| self.outline(call, it)).collect())
    }

    /// For each of these calls, the identical call that it repeats, as that stands now.
    pub(super) async fn repeated_by(
        &self,
        records: &[Record],
        viewer: &Actor,
    ) -> Result<Vec<Option<EarlierCall>>, Error> {
        // An agent decides nothing, so its ordinary held calls are spared the read.
        let may_repeat = |call: &Record| {
            call.repeats().is_some() || (call.is_pending_write() && !viewer.is_agent())
        };
        if !records.iter().any(may_repeat) {
            return Ok(vec![None; records.len()]);
        }
        Box::pin(self.store.query(FindRepeated(records.to_vec()))).await
    }

    fn outline(&self, record: Record, earlier: Option<EarlierCall>) -> Call {
        let mut call = self.show_with(record, None);
        if let Some(approval) = &mut call.approval {
            approval.repeats = earlier;
        }
        call
    }

    fn show_to(
        &self,
        viewer: &Actor,
        record: Record,
        input: Option<Input>,
        earlier: Option<EarlierCall>,
    ) -> Call {
        let review = (!viewer.is_agent()).then(|| {
            // A draft may give the tool another host or title than the call has.
            let revision = self.contact().was_active.then(|| self.revision());
            words::review(revision.as_deref(), &record, earlier.as_ref())
        });
        let mut call = self.outline(record, earlier);
        call.review = review;
        if let Some((Input { arguments, request, confirmation, .. }, review)) =
            input.zip(call.review.as_mut())
        {
            (call.arguments, call.request, review.confirmation) =
                (Some(arguments), request, confirmation);
        }
        call
    }

    /// The call with this result, and without reading anything more.
    pub(crate) fn show_with(&self, record: Record, result: Option<CallResult>) -> Call {
        let mut call = call::from_record(record, |record| self.link(record));
        call.result = result;
        if let Some(approval) = call.approval.as_mut().filter(|_| call.state == State::Pending) {
            self.note_shortfall(&call.tenant, approval);
        }
        call
    }

    /// [`Engine::watch_for`], on behalf of a caller.
    pub(crate) async fn follow(
        &self,
        record: Record,
        wait: Duration,
        enough: fn(State) -> bool,
    ) -> Record {
        if wait.is_zero() || enough(record.state) {
            return record;
        }
        if self.setup.short_lived {
            self.awaited.lock().insert(record.lane());
        }
        Box::pin(self.watch_for(record, wait, enough)).await
    }

    /// The call as it stands once its state is `enough`, the time is up, or the gate closes.
    pub(super) async fn watch_for(
        &self,
        mut record: Record,
        wait: Duration,
        enough: fn(State) -> bool,
    ) -> Record {
        let mut watch = self.store.watch(record.id);
        let following = async {
            loop {
                // While the database is away, what we last saw is still the best answer.
                if let Ok(Ok(latest)) =
                    self.store.query(Read { id: record.id, by: Actor::Gate }).await
                {
                    record = latest;
                }
                if enough(record.state) {
                    return;
                }
                // Other nodes do not announce the calls that they simply allow.
                let look_again = if record.state == State::Sending { SENDING_POLL } else { wait };
                let _ = tokio::time::timeout(look_again, watch.changed()).await;
            }
        };
        let _ = tokio::time::timeout(
            wait.min(MAX_WAIT),
            self.closing.run_until_cancelled(pin!(following)),
        )
        .await;
        record
    }

    /// Where people reach the gate, with no slash at the end.
    pub(crate) fn public_url(&self) -> String {
        let mut address = self.setup.address;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let written = &self.revision.load().config.file.public_url;
        written.as_ref().map_or_else(
            || format!("{}://{address}", if self.setup.has_tls { "https" } else { "http" }),
            |url| url.0.as_str().trim_end_matches('/').to_owned(),
        )
    }

    fn link(&self, record: &Record) -> String {
        match &record.step {
            Some(step) => self.plan_link(step.place.id),
            None => format!("{}/calls/{}", self.public_url(), record.id),
        }
    }

    /// Has `listener` get the stream of an approved call, if this process sends it meanwhile.
    pub(super) fn listen_to(&self, id: CallId, listener: Listener) -> Listening<'_> {
        self.listeners.lock().insert(id, listener);
        Listening { engine: self, id }
    }
}

pub(super) struct Listening<'a> {
    engine: &'a Engine,
    id: CallId,
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.engine.listeners.lock().remove(&self.id);
    }
}

/// Cuts a call's result to what was asked for, and to what its reader can take.
pub(crate) fn shape(call: &mut Call, shape: &Shape, agent: Option<&AgentProfile>, origin: Origin) {
    let Call { id, state, result: Some(result), .. } = call else { return };
    let max_bytes = agent.and_then(|agent| agent.max_result_bytes(origin, result.kind));
    // Fields and pages are meant for a success, and would only hide why this was none.
    let shape = if *state == State::Succeeded { shape } else { &Shape::default() };
    shape::apply(result, shape, max_bytes, || match origin {
        Origin::Mcp => format!(r#"call gate_wait for "call_id":"{id}""#),
        Origin::Rest | Origin::Proxy => format!("GET /v1/calls/{id}"),
        Origin::Cli => format!("run `effectgate show {id}`"),
        _ => format!("fetch {id}"),
    });
}
