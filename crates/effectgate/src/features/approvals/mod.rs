//! Calls that wait to be sent: sending the approved ones, and keeping the rest in step with the configuration.

pub(crate) mod recount;
pub(crate) mod review;

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::call::State;
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{Actor, Advance, Event, Record, RevokeGrant};
use effectgate_load::{Account, within};
use effectgate_store::{Filter, GrantFilter};

use self::recount::recount_call;
use self::review::{Purpose, review, review_unsent};
use crate::node::Node;
use crate::pipeline::{MAX_GRANTS, Pipeline, wait};

/// An approved call that cannot be sent is tried at these growing intervals, so that the approval is
/// not wasted, and then given up.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const GIVE_UP: Duration = Duration::from_secs(15 * 60);

/// Keeps at one approved call until it has left `ready`.
pub(super) async fn deliver(pipeline: Arc<Pipeline>, mut record: Record) {
    let (node, started, mut pause) = (&pipeline.node, Instant::now(), FIRST_PAUSE);
    let agent = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
    while let Err(cause) = within(Account::new(&agent), try_to_send(&pipeline, &record)).await {
        let event = match cause.code {
            // Nothing is wrong with the call itself.
            Code::Unavailable | Code::AlreadyDecided => None,
            _ if !cause.retryable || started.elapsed() >= GIVE_UP => Some(Event::GiveUp(cause)),
            _ => record
                .error
                .as_ref()
                .is_none_or(|told| told.message != cause.message)
                .then_some(Event::Obstruct(cause)),
        };
        if let Some(event) = event {
            let _ = node
                .store
                .execute(Advance { id: record.id, event, by: Actor::Gate.into(), reason: None })
                .await;
        }
        record = wait::watch_call(node, record, pause, |state| state != State::Ready).await;
        if record.state != State::Ready || node.closing.is_cancelled() {
            break;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    node.wake_worker();
}

/// An approved call is checked and decided again just before it is claimed. An error is what kept it from being sent.
async fn try_to_send(pipeline: &Pipeline, call: &Record) -> Result<(), Error> {
    let (node, _permit) = (&pipeline.node, pipeline.permit(&call.tenant)?);
    let revision = node.current().await?;
    if recount_call(node, &revision, call).await? {
        return Ok(());
    }
    match review(node, &revision, call, Purpose::Sending).await? {
        Some(dispatch) => pipeline.send_approved(*dispatch, call).await,
        None => Ok(()),
    }
}

/// Ends the held calls and the grants of tools that their server has changed or dropped. Whatever is missed
/// here no longer matches its tool's digest, and so cannot be used either.
pub(crate) async fn withdraw_tools(node: Arc<Node>, tenant: String, tools: Vec<String>) {
    let (revision, tenant) = (node.revision(), Some(tenant));
    for tool in &tools {
        let filter =
            Filter { tenant: tenant.clone(), tool: Some(tool.clone()), ..Filter::default() };
        review_unsent(&node, &revision, filter).await;
    }
    let filter =
        GrantFilter { tenant, agent: None, active_at: Some(node.db_snapshot().time), before: None };
    for grant in node.store.grants(filter, MAX_GRANTS).await.unwrap_or_default() {
        if grant.stored().tool.as_ref().is_some_and(|tool| tools.contains(tool)) {
            let _ =
                node.store.execute(RevokeGrant { id: grant.stored().id, by: Actor::Gate }).await;
        }
    }
}
