//! Firing schedules, and checking what is to be scheduled.

use std::sync::Arc;

use effectgate_core::call::id_from_bits;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{
    Actor, ChangeSchedule, Fire, NewRun, Owner, Requester, RunTerms, ScheduleChange,
    ScheduleRecord, TASK,
};
use effectgate_core::policy::Origin;
use effectgate_core::tool::Level;

use crate::auth::identity::Identity;
use crate::ids;
use crate::node::Node;
use crate::pipeline::check::check;
use crate::pipeline::decide::decide;
use crate::request::CallRequest;

/// Starts the run of a schedule that is due, unless another node has.
pub(super) async fn fire(node: Arc<Node>, schedule: ScheduleRecord) -> Result<(), Error> {
    let revision = node.current().await?;
    let owner = Identity::of_owner(schedule.owner.clone(), None);
    if schedule.is_the_agents && !owner.may_schedule(&node) {
        tracing::warn!(schedule = %schedule.id, "it is paused, since its agent may no longer use schedules");
        let from = Requester { by: Actor::Gate, attempt_token: None };
        let pause = ChangeSchedule { id: schedule.id, change: Some(ScheduleChange::Pause), from };
        return node.store.execute(pause).await?.map(drop);
    }
    let Some(task) = node.store.task(schedule.id).await? else { return Ok(()) };
    let id = ids::run();
    let (time, budget) = revision.run_limits(&schedule.owner);
    let terms = RunTerms {
        owner: schedule.owner,
        tool: schedule.terms.tool,
        schedule: Some(schedule.id),
        ceiling: Some(schedule.terms.ceiling),
        budget,
    };
    let run = NewRun { id, terms, task: node.store.seal_artifact(id, TASK, &task)?.1, time };
    node.store.execute(Fire { id: schedule.id, version: schedule.version, run }).await
}

/// The name of the tool for a call that is to be scheduled, provided that the arguments fit it. An agent,
/// which has a `reach`, can schedule nothing above that level.
pub(crate) async fn check_call(
    node: &Node,
    owner: &Owner,
    mut request: CallRequest,
    reach: Option<Level>,
) -> Result<String, Error> {
    let mut identity = Identity::of_owner(owner.clone(), None);
    identity.interface = Origin::Schedule;
    let principal = identity.principal(node, &[&request.tool]).await?;
    let checked = check(&principal, &mut request, id_from_bits(0)).await?;
    let name = checked.tool.policy.name.clone();
    if let Some(reach) = reach {
        let decided = decide(node, checked).await;
        decided.require_permitted()?;
        within_reach("the call", decided.ruling.conditions.level, reach)?;
    }
    Ok(name)
}

/// Refuses an agent that would schedule work above the level that it holds.
pub(crate) fn within_reach(what: &str, level: Level, reach: Level) -> Result<(), Error> {
    if level > reach {
        let message = format!("{what} is at the level {level}, and the agent holds {reach}");
        let hint = "Nothing was scheduled. An admin can schedule it.";
        return Err(with_hint(Code::Denied, message, hint));
    }
    Ok(())
}
