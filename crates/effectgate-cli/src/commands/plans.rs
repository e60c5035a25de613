//! `plan`.

use std::time::{Duration, Instant};

use effectgate::{Plan, PlanPage, PlanState, Runner};
use serde_json::{Value, json};

use super::calls::{OUTCOME_CHANGED, SLICE};
use super::{Invocation, arguments, ids, waiting};
use crate::cli::{Approval, IdAndReason, PlanCommand};
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

pub(super) async fn run(gate: &Invocation, command: PlanCommand) -> Outcome {
    match command {
        PlanCommand::Submit { file, wait } => {
            let body = match arguments::json_file(&file)? {
                calls @ Value::Array(_) => json!({"calls": calls}),
                body => body,
            };
            let plan = gate.client.post(&["plans"], &body).await?;
            Ok(report(gate, &follow(gate, plan, wait).await?))
        }
        PlanCommand::List { state, page } => {
            let query = page.query([("state", state.map(|state| state.to_string()))]);
            gate.print(&gate.client.get(&["plans"], &query).await?, list);
            Ok(Exit::Succeeded)
        }
        PlanCommand::Show { id } => {
            report(gate, &fetch(gate, &ids::of_plan(gate, &id).await?, Duration::ZERO).await?);
            Ok(Exit::Succeeded)
        }
        PlanCommand::Wait { id, timeout } => {
            let plan = fetch(gate, &ids::of_plan(gate, &id).await?, Duration::ZERO).await?;
            Ok(report(gate, &follow(gate, plan, timeout).await?))
        }
        PlanCommand::Approve(approval) => approve(gate, approval).await,
        PlanCommand::Reject(plan) => end(gate, "reject", plan).await,
        PlanCommand::Cancel(plan) => end(gate, "cancel", plan).await,
    }
}

async fn approve(gate: &Invocation, approval: Approval) -> Outcome {
    let Approval { id, reason, yes, digest, wait } = approval;
    let Some(id) = id else { return waiting::list(gate).await };
    let id = ids::of_plan(gate, &id).await?;
    let mut plan = fetch(gate, &id, Duration::ZERO).await?;
    let question =
        format!("Approve, and send each of these {} calls once?", plan.steps - plan.done);
    while plan.state == PlanState::Pending {
        if !gate.confirm(&(render::plan(&plan) + "\n"), &question, yes).await {
            render::tell("Not approved. The plan is still pending.");
            return Ok(Exit::Waiting);
        }
        // The digest does not cover an earlier call's outcome, which may have changed during the question.
        let latest = fetch(gate, &id, Duration::ZERO).await?;
        let repeated = latest.calls.iter().map(render::repeated);
        if latest.state != PlanState::Pending
            || repeated.eq(plan.calls.iter().map(render::repeated))
        {
            break;
        }
        render::tell(OUTCOME_CHANGED);
        plan = latest;
    }
    // The digest of what was just shown.
    let body = json!({"digest": digest.unwrap_or(plan.approval.digest), "reason": reason});
    let plan: Plan = gate.client.decide(&["plans", &id, "approve"], &body, yes).await?;
    let is_the_agents = plan.run == Runner::Agent;
    let is_being_sent = !is_the_agents && plan.state != PlanState::Pending;
    let mut plan = if is_being_sent { follow(gate, plan, wait).await? } else { plan };
    if !gate.json {
        plan.calls.iter_mut().for_each(|call| call.arguments = None);
    }
    let exit = report(gate, &plan);
    Ok(if is_the_agents && plan.state == PlanState::Running { Exit::Succeeded } else { exit })
}

async fn end(gate: &Invocation, action: &str, IdAndReason { id, reason }: IdAndReason) -> Outcome {
    let id = ids::of_plan(gate, &id).await?;
    let plan =
        gate.client.decide(&["plans", &id, action], &json!({"reason": reason}), false).await?;
    gate.print(&plan, |Plan { id, state, .. }| format!("{id} is now {state}."));
    Ok(Exit::Succeeded)
}

async fn fetch(gate: &Invocation, id: &str, wait: Duration) -> Result<Plan, Failure> {
    gate.client.get(&["plans", id], &[("wait", Some(wait.as_secs_f64().to_string()))]).await
}

/// Waits until the plan has ended, or is paused.
async fn follow(gate: &Invocation, mut plan: Plan, timeout: Duration) -> Result<Plan, Failure> {
    let (started, replayed) = (Instant::now(), plan.replayed);
    while Exit::from(plan.state) == Exit::Waiting && started.elapsed() < timeout {
        let wait = timeout.saturating_sub(started.elapsed()).min(SLICE);
        plan = fetch(gate, &plan.id.to_string(), wait).await?;
    }
    plan.replayed = replayed;
    Ok(plan)
}

fn report(gate: &Invocation, plan: &Plan) -> Exit {
    gate.print(plan, |plan| {
        let id = plan.id;
        let next = match (plan.state, plan.run, plan.calls.get(plan.done)) {
            (PlanState::Pending, ..) => format!("\nNext: effectgate plan approve {id}"),
            (PlanState::Running, Runner::Agent, _) => {
                "\nIts agent may now make its calls, in order.".to_owned()
            }
            (PlanState::Running, ..) => {
                format!("\nA running gate goes on with it, and so does: effectgate plan wait {id}")
            }
            (PlanState::Paused, _, Some(call)) => format!(
                "\nCheck the service, then: effectgate resolve {} happened|did_not_happen",
                call.id
            ),
            _ => String::new(),
        };
        render::plan(plan) + &next
    });
    plan.state.into()
}

fn list(PlanPage { plans, next_cursor, .. }: &PlanPage) -> String {
    let row = |plan: &Plan| {
        let (steps, made) =
            (format!("{} of {}", plan.done, plan.steps), format!("{:.0}", plan.created_at));
        [plan.id.to_string(), plan.state.to_string(), plan.agent.clone(), steps, made]
    };
    let head = ["PLAN", "STATE", "AGENT", "DONE", "MADE"];
    render::page("plans", head, plans.iter().map(row), next_cursor.as_deref())
}
