//! Firing schedules, and checking what is to be scheduled.

use std::sync::Arc;

use effectgate_core::call::id_from_bits;
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::ledger::{
    Actor, ChangeSchedule, Fire, NewRun, Petitioner, RunTerms, ScheduleChange, ScheduleRecord, TASK,
};
use effectgate_core::tool::Level;
use serde_json::Value;

use super::{Caller, Engine};
use crate::gate::Gate;
use crate::ids;
use crate::request::CallRequest;
use crate::session::Session;

impl Engine {
    /// Starts the run of a schedule that is due, unless another node has.
    pub(super) async fn fire(self: Arc<Self>, schedule: ScheduleRecord) -> Result<(), Error> {
        let revision = self.current().await?;
        let owner =
            Session::of_owner(Gate::within(Arc::clone(&self)), schedule.owner.clone(), None);
        if schedule.is_the_agents && !owner.may_schedule() {
            tracing::warn!(schedule = %schedule.id, "it is paused, since its agent may no longer use schedules");
            let from = Petitioner { by: Actor::Gate, pass: None };
            let pause =
                ChangeSchedule { id: schedule.id, change: Some(ScheduleChange::Pause), from };
            return self.store.execute(pause).await?.map(drop);
        }
        let Some(task) = self.store.task(schedule.id).await? else { return Ok(()) };
        let id = ids::run();
        let (time, budget) = revision.run_limits(&schedule.owner);
        let terms = RunTerms {
            owner: schedule.owner,
            tool: schedule.terms.tool,
            schedule: Some(schedule.id),
            ceiling: Some(schedule.terms.ceiling),
            budget,
        };
        let run = NewRun { id, terms, task: self.store.seal_artifact(id, TASK, &task)?.1, time };
        self.store.execute(Fire { id: schedule.id, version: schedule.version, run }).await
    }

    /// The name of the tool for a call that is to be scheduled, provided that the arguments fit it. An agent,
    /// which has a `reach`, can schedule nothing beyond that.
    pub(crate) async fn vet(
        &self,
        caller: Caller<'_>,
        tool: &str,
        arguments: &Value,
        reach: Option<Level>,
    ) -> Result<String, Error> {
        let tool = caller.resolve(&CallRequest::new(tool, Value::Null))?;
        let proposal = tool.propose(&caller.agent.policy, None, arguments.clone(), id_from_bits(0));
        let proposal = proposal.map_err(|faults| invalid_arguments(&faults))?;
        if let Some(reach) = reach {
            let ruling = self.decide(caller, tool, proposal.arguments()).await;
            caller.abide_by(&ruling, tool)?;
            within_reach("the call", ruling.conditions.level, reach)?;
        }
        Ok(tool.policy.name.clone())
    }
}

/// Refuses an agent that would schedule work above the level that it holds.
pub(crate) fn within_reach(what: &str, level: Level, reach: Level) -> Result<(), Error> {
    if level > reach {
        let message = format!("{what} is at the level {level}, and the agent holds {reach}");
        return Err(with_hint(
            Code::Denied,
            message,
            "Nothing was scheduled. An admin can schedule it.",
        ));
    }
    Ok(())
}
