//! Waiting for a stored call to change.

use std::pin::pin;
use std::time::{Duration, Instant};

use effectgate_core::call::State;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, PlanRecord, Proceed, Read, Record};
use effectgate_core::plan::{PlanId, PlanState};

use crate::node::Node;

/// The longest that one request waits on a call.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(600);

const SENDING_POLL: Duration = Duration::from_millis(100);

/// [`watch_call`], on behalf of a caller, for whom even a short-lived process then sends the call.
pub(crate) async fn for_call(
    node: &Node,
    record: Record,
    wait: Duration,
    enough: fn(State) -> bool,
) -> Record {
    if wait.is_zero() || enough(record.state) {
        return record;
    }
    node.note_awaited(|| record.queue());
    Box::pin(watch_call(node, record, wait, enough)).await
}

/// The call as it stands once its state is `enough`, the time is up, or the gate closes.
pub(crate) async fn watch_call(
    node: &Node,
    mut record: Record,
    wait: Duration,
    enough: fn(State) -> bool,
) -> Record {
    let mut watch = node.store.watch(record.id);
    let following = async {
        loop {
            // While the database is away, what we last saw is still the best answer.
            if let Ok(Ok(latest)) = node.store.query(Read { id: record.id, by: Actor::Gate }).await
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
    let _ =
        tokio::time::timeout(wait.min(MAX_WAIT), node.closing.run_until_cancelled(pin!(following)))
            .await;
    record
}

/// [`for_call`], for a call and whatever continues it.
///
/// It never ends at a server's question, whose success could be taken for the call's. It gives the
/// call that the question is about instead.
pub(crate) async fn for_thread(
    node: &Node,
    mut record: Record,
    wait: Duration,
    enough: fn(State) -> bool,
) -> Result<Record, Error> {
    let (started, read) =
        (Instant::now(), async |id| node.store.query(Read { id, by: Actor::Gate }).await?);
    loop {
        // The agent cannot answer while it is kept waiting.
        if !record.thread.is_open_to_agent {
            record = for_call(node, record, wait.saturating_sub(started.elapsed()), enough).await;
        }
        match (record.thread.followed_by, record.thread.follows) {
            (Some(next), _) => record = read(next).await?,
            (None, Some(call)) if record.is_servers_question() => return read(call).await,
            (None, _) => return Ok(record),
        }
    }
}

/// Brings a plan up to date, which may give a step its turn.
pub(crate) async fn advance_plan(node: &Node, id: PlanId, by: &Actor) -> Result<PlanRecord, Error> {
    let proceed = |whole| node.store.query(Proceed { id, by: by.clone(), whole });
    let mut plan = proceed(false).await??;
    if plan.is_open() && plan.seen.is_none() {
        plan = proceed(true).await??;
    }
    if plan.state == PlanState::Running {
        node.wake_worker();
    }
    Ok(plan)
}
