//! The spans and counts of a call. A span holds names, ids and states, and never an agent's or an upstream's text.

use std::time::Instant;

use effectgate_core::call::{Call, CallId};
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::Actor;
use effectgate_core::outcome::Outcome;
use effectgate_core::plan::Plan;
use effectgate_core::policy::Origin;
use futures_util::FutureExt;
use tracing::field::{Empty, display};
use tracing::{Instrument, Span, debug_span};

use crate::node::Node;
use crate::node::metrics::Label;
use crate::source::tool::CatalogTool;

/// Observes a proposal, from its interface to its answer. It combines futures, where an `async fn` would
/// hold two copies of `answering`.
pub(crate) fn call<'a>(
    node: &'a Node,
    by: &Actor,
    origin: Origin,
    answering: impl Future<Output = Result<Box<Call>, Error>> + 'a,
) -> impl Future<Output = Result<Box<Call>, Error>> + 'a {
    let span = debug_span!(
        "call",
        otel.kind = "server",
        otel.status_code = Empty,
        "error.type" = Empty,
        effectgate.origin = %Label(origin),
        effectgate.tenant = by.tenant(),
        effectgate.agent = by.name(),
        effectgate.tool = Empty,
        effectgate.call = Empty,
        effectgate.state = Empty,
        effectgate.delivery = Empty,
        effectgate.replayed = Empty,
    );
    answering.instrument(span.clone()).inspect(move |answer| {
        node.metrics.count_answer(origin, answer.as_deref());
        if let Ok(call) = answer {
            span.record("effectgate.call", display(call.id))
                .record("effectgate.state", display(call.state))
                .record("effectgate.delivery", display(call.delivery))
                .record("effectgate.replayed", call.replayed);
        }
        let error = answer.as_ref().map_or_else(Some, |call| call.error.as_ref());
        mark_failure(&span, error.map(|error| error.code));
    })
}

/// Observes the submission of a plan.
pub(crate) async fn plan(
    node: &Node,
    by: &Actor,
    origin: Origin,
    answering: impl Future<Output = Result<Plan, Error>>,
) -> Result<Plan, Error> {
    let span = debug_span!(
        "plan",
        otel.kind = "server",
        otel.status_code = Empty,
        "error.type" = Empty,
        effectgate.origin = %Label(origin),
        effectgate.tenant = by.tenant(),
        effectgate.agent = by.name(),
        effectgate.plan = Empty,
        effectgate.state = Empty,
    );
    let answer = Box::pin(answering).instrument(span.clone()).await;
    match &answer {
        Ok(plan) => {
            span.record("effectgate.plan", display(plan.id))
                .record("effectgate.state", display(plan.state));
        }
        Err(refusal) => {
            node.metrics.count_refusal(refusal);
            mark_failure(&span, Some(refusal.code));
        }
    }
    answer
}

/// Observes one exchange with an upstream.
pub(super) fn exchange<'a>(
    node: &'a Node,
    tool: &'a CatalogTool,
    id: CallId,
    exchange: impl Future<Output = Outcome> + 'a,
) -> impl Future<Output = Outcome> + 'a {
    let span = debug_span!(
        "send",
        otel.kind = "client",
        otel.status_code = Empty,
        "error.type" = Empty,
        effectgate.tool = tool.policy.name,
        effectgate.call = %id,
        effectgate.delivery = Empty,
        http.response.status_code = Empty,
    );
    let began = Instant::now();
    exchange.instrument(span.clone()).inspect(move |Outcome { ending, result, .. }| {
        node.metrics.time_upstream(tool.policy.effect, began.elapsed());
        let status = result.as_ref().and_then(|result| result.status).map(i64::from);
        span.record("effectgate.delivery", display(ending.delivery))
            .record("http.response.status_code", status);
        mark_failure(&span, ending.error.as_ref().map(|error| error.code));
    })
}

/// Names the tool of the call in hand. Until it is resolved, that name is only the agent's text.
pub(super) fn name_tool(tool: &CatalogTool) {
    Span::current().record("effectgate.tool", &tool.policy.name);
}

fn mark_failure(span: &Span, code: Option<Code>) {
    if let Some(code) = code {
        span.record("otel.status_code", "error").record("error.type", display(code));
    }
}
