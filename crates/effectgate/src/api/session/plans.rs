//! Plans: many calls, and one decision.

use std::time::Duration;

use effectgate_core::error::Error;
use effectgate_core::ledger::{DecidePlan, PlanDecision};
use effectgate_core::plan::{Plan, PlanId, no_such_plan};

use super::Session;
use super::paging::{cut_page, page_size, parse_cursor};
use crate::features::plans;
use crate::pipeline::{observe, wait};
use crate::request::{PlanFilter, PlanPage, PlanRequest, checked_reason};

/// # Plans
impl Session {
    /// Submits a plan, which always waits for a person. If any of its calls would be refused, all are.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use effectgate::{PlanRequest, PlanState};
    /// use serde_json::json;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Config, Gate, Recovery, Tool};
    /// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
    /// # let gate = Gate::builder(Config::parse("sources: {}")?).tool(refund).temporary().open().await?;
    /// let agent = gate.agent("local")?;
    /// let steps = [100, 200].map(|amount| ("bank_refund", json!({"amount": amount})));
    /// let plan = agent.submit_plan(PlanRequest::new(steps)).await?;
    ///
    /// gate.operator().approve_plan(plan.id, &plan.approval.digest, None).await?;
    /// let plan = agent.plan(plan.id, Duration::from_secs(30)).await?;
    /// assert_eq!((plan.state, plan.done), (PlanState::Succeeded, 2));
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn submit_plan(&self, request: PlanRequest) -> Result<Plan, Error> {
        let submitting = plans::submit(self.pipeline(), &self.identity, request);
        observe::plan(self.node(), self.actor(), self.identity.interface, submitting).await
    }

    /// A plan as it stands once it is final, or after `timeout`, which is ten minutes at most.
    pub async fn plan(&self, id: PlanId, timeout: Duration) -> Result<Plan, Error> {
        self.check_for_plans().await?;
        let plan = plans::wait_for(self.node(), id, self.actor(), timeout).await?;
        self.identity.check_token(self.node()).map(|()| plan)
    }

    /// A page of plans, the newest first.
    pub async fn plans(&self, filter: PlanFilter) -> Result<PlanPage, Error> {
        self.check().await?;
        let (node, PlanFilter { state, agent, cursor, limit }) = (self.node(), filter);
        let (limit, before) = (page_size(limit), parse_cursor(cursor)?);
        let Some((tenant, agent)) = self.scope(None, agent) else {
            return Ok(PlanPage { plans: Vec::new(), next_cursor: None });
        };
        let filter = effectgate_store::PlanFilter { tenant, agent, state, before };
        let mut records = node.store.plans(filter, limit + 1).await?;
        let next_cursor = cut_page(&mut records, limit, |record| record.id.to_string());
        let plans = records.into_iter().map(|it| plans::outline(node, it)).collect();
        Ok(PlanPage { plans, next_cursor })
    }

    /// Approves a plan. `digest` is the one from the plan that the person was shown.
    pub async fn approve_plan(
        &self,
        id: PlanId,
        digest: &str,
        reason: Option<&str>,
    ) -> Result<Plan, Error> {
        self.decide_plan(id, PlanDecision::Approve(digest.to_owned()), reason).await
    }

    /// Rejects a plan. The agent reads the reason.
    pub async fn reject_plan(&self, id: PlanId, reason: Option<&str>) -> Result<Plan, Error> {
        self.decide_plan(id, PlanDecision::Reject, reason).await
    }

    /// Withdraws a plan's unsent calls. An agent may cancel its own.
    pub async fn cancel_plan(&self, id: PlanId, reason: Option<&str>) -> Result<Plan, Error> {
        self.decide_plan(id, PlanDecision::Cancel, reason).await
    }

    /// Unattended work can have no plan, and those of its agent's other tasks are not for it.
    async fn check_for_plans(&self) -> Result<(), Error> {
        self.check().await?;
        self.identity.unattended().map_or(Ok(()), |_| Err(no_such_plan()))
    }

    async fn decide_plan(
        &self,
        id: PlanId,
        decision: PlanDecision,
        reason: Option<&str>,
    ) -> Result<Plan, Error> {
        self.check_for_plans().await?;
        let node = self.node();
        let by = match self.actor().tenant() {
            Some(own) => self.decider(&node.revision(), own),
            None => {
                let plan = wait::advance_plan(node, id, self.actor()).await?;
                self.decider(&node.revision(), &plan.tenant)
            }
        };
        let decide = DecidePlan { id, decision, by, reason: checked_reason(reason)? };
        plans::show(node, node.store.execute(decide).await??, self.actor()).await
    }
}
