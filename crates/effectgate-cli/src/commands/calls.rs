//! The commands that make, show and decide calls.

use std::time::{Duration, Instant};

use effectgate::internal::ASK;
use effectgate::{Call, CallPage, State, Verdict};
use serde_json::{Value, json};

use super::{Invocation, ids, waiting};
use crate::cli::{Approval, GrantArgs, IdAndReason, Listing, ShapeArgs};
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, cells};

/// The API waits until a call is final, and the CLI also stops at `unknown`, so it asks in slices.
pub(super) const SLICE: Duration = Duration::from_secs(1);

/// Why an approver is asked a second time.
pub(super) const OUTCOME_CHANGED: &str = "\nThe outcome of an identical call has just changed.\n";

/// How long `respond` waits for the call that carries the answer to an MCP server.
const CONTINUATION_WAIT: Duration = Duration::from_secs(60);

pub(super) async fn call(gate: &Invocation, body: &Value) -> Outcome {
    Ok(report(gate, &gate.client.post(&["calls"], body).await?))
}

pub(super) async fn list(gate: &Invocation, listing: Listing) -> Outcome {
    let Listing { state, tool, session, plan, page } = listing;
    let state = state.map(|state| state.to_string());
    let query =
        page.query([("state", state), ("tool", tool), ("session", session), ("plan", plan)]);

    let page = gate.client.get(&["calls"], &query).await?;
    gate.print(&page, |CallPage { calls, next_cursor, .. }| {
        let row = |call @ Call { id, state, agent, tool, created_at, .. }: &Call| {
            cells![id, state, agent, tool, format!("{created_at:.0}"), note(call)]
        };
        let head = ["CALL", "STATE", "AGENT", "TOOL", "MADE", "NOTE"];
        render::page("calls", head, calls.iter().map(row), next_cursor.as_deref())
    });
    Ok(Exit::Succeeded)
}

/// What a row's state leaves unsaid. It has the last column, so that each of the others is one word.
pub(super) fn note(call: &Call) -> String {
    let doubt = call.possibly_effective.then(|| format!("It {}.", render::state(call)));
    let repeat = render::repeated(call).map(|earlier| earlier.summary.clone());
    let is_short = call.approval.as_ref().is_some_and(|approval| approval.shortfall.is_some());
    let short = is_short.then(|| "It has too few approvers; `show` says what to do.".to_owned());
    doubt.into_iter().chain(repeat).chain(short).collect::<Vec<_>>().join(" ")
}

pub(super) async fn show(
    gate: &Invocation,
    id: &str,
    ShapeArgs { fields, offset, limit }: ShapeArgs,
) -> Outcome {
    let id = &ids::of_call(gate, id).await?;
    let [offset, limit] = [offset, limit].map(|number| number.map(|number| number.to_string()));
    let query = [("fields", fields), ("offset", offset), ("limit", limit)];
    report(gate, &gate.client.get(&["calls", id], &query).await?);
    Ok(Exit::Succeeded)
}

pub(super) async fn wait(gate: &Invocation, id: &str, timeout: Duration) -> Outcome {
    let call = fetch(gate, &ids::of_call(gate, id).await?, Duration::ZERO).await?;
    Ok(report(gate, &follow(gate, call, timeout, |_| false).await?))
}

pub(super) async fn approve(gate: &Invocation, approval: Approval, grant: GrantArgs) -> Outcome {
    let Approval { id, reason, yes, digest, wait } = approval;
    let Some(id) = id else { return waiting::list(gate).await };
    let id = ids::of_call(gate, &id).await?;
    let mut call = fetch(gate, &id, Duration::ZERO).await?;
    while call.state == State::Pending && call.plan.is_none() && call.tool != ASK {
        let question = match render::repeated(&call) {
            Some(_) => "Approve this repeat, and send it once?",
            None => "Approve, and send it once?",
        };
        if !gate.confirm(&(render::call(&call) + "\n"), question, yes).await {
            render::tell("Not approved. The call is still pending.");
            return Ok(Exit::Waiting);
        }
        // The digest does not cover an earlier call's outcome, which may have changed during the question.
        let latest = fetch(gate, &id, Duration::ZERO).await?;
        if latest.state != State::Pending || render::repeated(&latest) == render::repeated(&call) {
            break;
        }
        render::tell(OUTCOME_CHANGED);
        call = latest;
    }
    // The digest of what was just shown.
    let digest = digest.or(call.approval.map(|approval| approval.digest)).unwrap_or_default();
    let GrantArgs { grant, uses, ttl, when, raise } = grant;
    let is_wanted = grant || raise || uses.is_some() || ttl.is_some() || when.is_some();
    let grant = is_wanted.then(|| json!({"uses": uses, "ttl": ttl.map(|it| it.as_secs_f64()), "when": when, "raise": raise}));
    let body = json!({"digest": digest, "reason": reason, "grant": grant});
    let call = gate.client.decide(&["calls", &id, "approve"], &body, yes).await?;

    // One that is still pending needs another approver.
    let is_obstructed = |call: &Call| {
        call.state == State::Pending || (call.state == State::Ready && call.error.is_some())
    };
    let mut call = follow(gate, call, wait, is_obstructed).await?;
    if !gate.json {
        (call.arguments, call.request, call.review) = (None, None, None);
    }
    Ok(report(gate, &call))
}

/// The question's own schema gives `answer` its type.
pub(super) async fn respond(gate: &Invocation, id: &str, answer: String) -> Outcome {
    let id = &ids::of_call(gate, id).await?;
    let call: Call =
        gate.client.decide(&["calls", id, "respond"], &json!({"answer": answer}), false).await?;
    if let Some(next) = call.followed_by.filter(|_| !gate.json) {
        // No other gate may be running to send the answer on.
        render::print(&format!("{id} is answered."));
        return wait(gate, &next.to_string(), CONTINUATION_WAIT).await;
    }
    gate.print(&call, |Call { id, .. }| format!("{id} is answered."));
    Ok(Exit::Succeeded)
}

/// `reject`, `cancel` and `resolve`, each of which has done its job when the call ends as it says.
pub(super) async fn end(
    gate: &Invocation,
    action: &str,
    call: IdAndReason,
    outcome: Option<Verdict>,
) -> Outcome {
    let mut body = json!({"reason": call.reason});
    if let Some(outcome) = outcome {
        body["outcome"] = json!(outcome);
    }
    let id = ids::of_call(gate, &call.id).await?;
    let call = gate.client.decide(&["calls", &id, action], &body, false).await?;
    gate.print(&call, |call: &Call| format!("{} is now {}.", call.id, render::state(call)));
    Ok(Exit::Succeeded)
}

async fn fetch(gate: &Invocation, id: &str, wait: Duration) -> Result<Call, Failure> {
    gate.client.get(&["calls", id], &[("wait", Some(wait.as_secs_f64().to_string()))]).await
}

/// Waits until the call has an outcome, even an unknown one, or is `enough`.
async fn follow(
    gate: &Invocation,
    mut call: Call,
    timeout: Duration,
    enough: fn(&Call) -> bool,
) -> Result<Call, Failure> {
    let started = Instant::now();
    while Exit::from(call.state) == Exit::Waiting && !enough(&call) && started.elapsed() < timeout {
        let wait = timeout.saturating_sub(started.elapsed()).min(SLICE);
        call = fetch(gate, &call.id.to_string(), wait).await?;
    }
    Ok(call)
}

fn report(gate: &Invocation, call: &Call) -> Exit {
    gate.print(call, |call| {
        let id = call.id;
        let next = match call.state {
            _ if let Some(next) = call.followed_by => format!("\nNext: effectgate show {next}"),
            State::Pending => match call.plan {
                Some(place) => format!("\nNext: effectgate plan approve {}", place.id),
                None if call.tool == ASK => format!("\nNext: effectgate respond {id} ANSWER"),
                None => format!("\nNext: effectgate approve {id}"),
            },
            State::Ready => format!(
                "\nA running gate sends it as soon as it can, and so does: effectgate wait {id}"
            ),
            State::Unknown => format!(
                "\nCheck the service, then: effectgate resolve {id} happened|did_not_happen"
            ),
            _ => String::new(),
        };
        render::call(call) + &next
    });
    call.state.into()
}
