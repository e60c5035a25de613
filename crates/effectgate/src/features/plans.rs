//! Taking plans in, moving them on, and showing them.

use std::time::{Duration, Instant};

use effectgate_core::error::{Code, Error, error, in_step, with_hint};
use effectgate_core::ledger::{
    Actor, PlanRecord, PlanTerms, PlannedCall, RecognisePlan, Record, SubmitPlan,
};
use effectgate_core::plan::{self, Plan, PlanId, PlanState};
use effectgate_core::shape::size;
use effectgate_load::{Part, heavy};
use effectgate_store::Filter;

use super::runs;
use crate::auth::identity::Identity;
use crate::auth::principal::Principal;
use crate::ids;
use crate::node::Node;
use crate::pipeline::check::{Checked, check};
use crate::pipeline::confirm::confirm;
use crate::pipeline::decide::decide;
use crate::pipeline::wait::{self, MAX_WAIT};
use crate::pipeline::{Pipeline, view};
use crate::request::{CallRequest, PlanRequest};

/// The most calls in one plan.
const MAX_STEPS: usize = 1000;

/// The most that the confirmations of one plan come to.
const MAX_CONFIRMED_BYTES: usize = 16 << 20;

/// How often a waiter looks again. Not every change of a plan changes its current step.
const POLL: Duration = Duration::from_secs(1);

/// Checks and decides each call of a plan. Unless one is refused, a person is asked.
pub(crate) async fn submit(
    pipeline: &Pipeline,
    identity: &Identity,
    request: PlanRequest,
) -> Result<Plan, Error> {
    let node = &*pipeline.node;
    let tools: Vec<_> = request.calls.iter().map(|(tool, _)| tool.as_str()).collect();
    let principal = &identity.principal(node, &tools).await?;
    identity.keep_id_out(&request.calls)?;
    pipeline.admit_rate(principal)?;
    let plan = match &principal.attempt {
        Some(attempt) => {
            runs::between_checkpoints(node, attempt, || {
                Box::pin(store_plan(pipeline, principal, request.clone()))
            })
            .await?
        }
        None => store_plan(pipeline, principal, request).await?,
    };
    identity.check_token(node).map(|()| plan)
}

async fn store_plan(
    pipeline: &Pipeline,
    principal: &Principal,
    request: PlanRequest,
) -> Result<Plan, Error> {
    let (node, agent, key) = (&*pipeline.node, &principal.agent.policy, request.key()?);
    let _permit = pipeline.permit(&agent.tenant)?;
    let PlanRequest { calls, run, read_only, budget, repeat_of, .. } = request;
    if calls.len() > MAX_STEPS {
        let message = format!("a plan has at most {MAX_STEPS} calls");
        return Err(with_hint(Code::TooLarge, message, "Split the plan."));
    }
    if budget.deadline == Some(0) {
        return Err(error(Code::BadRequest, "`deadline` is a number of seconds, from 1"));
    }

    let (mut planned, mut to_confirm) = (Vec::new(), Vec::new());
    for ((tool, arguments), step) in calls.into_iter().zip(1..) {
        let call = CallRequest { read_only, ..CallRequest::new(tool, arguments) };
        let (call, checked) =
            plan_call(node, principal, call).await.map_err(|error| in_step(error, step))?;
        planned.push(call);
        if checked.tool.confirm().is_some() || checked.tool.traits.needs_confirmation {
            to_confirm.push((step, checked));
        }
        // A thousand validations must not keep the thread from everyone else.
        tokio::task::yield_now().await;
    }
    let mut submit = SubmitPlan {
        id: ids::plan(),
        tenant: agent.tenant.clone(),
        agent: agent.name.clone(),
        key,
        repeat_of,
        terms: PlanTerms { run, read_only, budget },
        calls: planned,
    };
    // A retry reads nothing again: what its steps are about may be gone, by their own doing.
    let earlier = match to_confirm.is_empty() {
        true => None,
        false => node.store.query(RecognisePlan(submit.clone())).await??,
    };
    let (record, replayed) = match earlier {
        Some(record) => (record, true),
        None => {
            confirm_steps(node, &mut submit.calls, to_confirm).await?;
            let _turn = Part::Request.turn_to_store().await;
            node.store.execute(submit).await??
        }
    };
    // The wait for a person holds none of the request.
    Part::Request.note(0);
    // Its agent's reads may now be steps.
    node.refresh().await;
    let viewer = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
    let mut plan = wait_for(node, record.id, &viewer, request.wait).await?;
    plan.replayed = replayed;
    Ok(plan)
}

async fn plan_call<'a>(
    node: &Node,
    principal: &'a Principal,
    mut request: CallRequest,
) -> Result<(PlannedCall, Checked<'a>), Error> {
    let checked = check(principal, &mut request, ids::call()).await?;
    let intent = checked.intent(&request)?;
    let decided = decide(node, checked).await;
    let draft = decided.draft(intent, &request);
    decided.screen(node, &draft).await?;
    let planned = heavy(|| node.store.plan_call(draft, &decided.checked.proposal, None)).await?;
    Ok((planned, decided.checked))
}

/// Adds their confirmations to the calls with these step numbers.
async fn confirm_steps(
    node: &Node,
    calls: &mut [PlannedCall],
    steps: Vec<(usize, Checked<'_>)>,
) -> Result<(), Error> {
    let mut bytes = 0;
    for (step, Checked { principal, tool, proposal, .. }) in steps {
        let draft = calls[step - 1].draft.clone();
        let confirmation = confirm(node, &principal.revision, tool, &draft, &proposal).await;
        let confirmation = confirmation.map_err(|error| in_step(error, step))?;
        bytes += size(&confirmation);
        if bytes > MAX_CONFIRMED_BYTES {
            let message =
                format!("the plan's confirmations are over {} MiB", MAX_CONFIRMED_BYTES >> 20);
            return Err(with_hint(Code::TooLarge, message, "Split the plan."));
        }
        let seal = || node.store.plan_call(draft, &proposal, confirmation.as_ref());
        calls[step - 1] = heavy(seal).await?;
    }
    Ok(())
}

/// The plan as it stands once it is final, the time is up, or the gate closes.
pub(crate) async fn wait_for(
    node: &Node,
    id: PlanId,
    viewer: &Actor,
    wait: Duration,
) -> Result<Plan, Error> {
    let (deadline, mut plan) =
        (Instant::now() + wait.min(MAX_WAIT), wait::advance_plan(node, id, viewer).await?);
    if !wait.is_zero() {
        node.note_awaited(|| id.to_string());
    }
    while let Some(step) = plan.current().filter(|_| !plan.state.is_final())
        && let Some(left) = deadline.checked_duration_since(Instant::now())
        && !node.closing.is_cancelled()
    {
        let (mut watch, before) = (node.store.watch(step), plan.clone());
        // While the database is away, what we last saw is still the best answer.
        plan = wait::advance_plan(node, id, viewer).await.unwrap_or(plan);
        if plan == before {
            let _ = tokio::time::timeout(
                left.min(POLL),
                node.closing.run_until_cancelled(watch.changed()),
            )
            .await;
            plan = wait::advance_plan(node, id, viewer).await.unwrap_or(plan);
        }
    }
    show(node, plan, viewer).await
}

/// The plan with its calls, and all that `viewer` may see of their requests.
pub(crate) async fn show(node: &Node, record: PlanRecord, viewer: &Actor) -> Result<Plan, Error> {
    let steps = steps_of(node, record.id).await?;
    let mut plan = outline(node, record);
    plan.calls = view::show_all(node, steps, viewer, u32::MAX).await?;
    plan.approval.repeats =
        plan.calls.iter().find_map(|call| call.approval.as_ref()?.repeats.clone());
    Ok(plan)
}

/// A plan's calls, in order.
pub(super) async fn steps_of(node: &Node, id: PlanId) -> Result<Vec<Record>, Error> {
    let filter = Filter { plan: Some(id), ..Filter::default() };
    let mut steps = node.store.list(filter, MAX_STEPS).await?;
    steps.sort_by_key(|call| call.step.as_ref().map(|step| step.place.step));
    Ok(steps)
}

pub(crate) fn outline(node: &Node, record: PlanRecord) -> Plan {
    let link = view::plan_link(node, record.id);
    let mut plan = plan::from_record(record, link);
    if plan.state == PlanState::Pending {
        view::note_shortfall(node, &plan.tenant, &mut plan.approval);
    }
    plan
}
