//! Taking plans in, moving them on, and showing them.

use std::time::{Duration, Instant};

use effectgate_core::error::{Code, Error, error, in_step, invalid_arguments, with_hint};
use effectgate_core::ledger::{
    Actor, PlanRecord, PlannedCall, Proceed, RecognisePlan, Record, SubmitPlan, Terms,
};
use effectgate_core::plan::{self, Plan, PlanId, PlanState};
use effectgate_core::proposal::Proposal;
use effectgate_core::shape::size;
use effectgate_load::{Part, heavy};
use effectgate_store::Filter;

use super::Engine;
use super::caller::Caller;
use super::decide::{draft, intent};
use super::view::MAX_WAIT;
use crate::catalog::Entry;
use crate::ids;
use crate::request::{CallRequest, PlanRequest};

/// The most calls in one plan.
const MAX_STEPS: usize = 1000;

/// The most that the confirmations of one plan come to.
const MAX_CONFIRMED_BYTES: usize = 16 << 20;

/// How often a waiter looks again. Not every change of a plan changes its current step.
const POLL: Duration = Duration::from_secs(1);

impl Engine {
    /// Each call passes the one sequence as far as its decision. Unless one is denied, a person is asked.
    /// The caller has passed [`Engine::admit_rate`].
    pub(crate) async fn submit(
        &self,
        caller: Caller<'_>,
        request: PlanRequest,
    ) -> Result<Plan, Error> {
        match caller.pass {
            Some(pass) => {
                self.between_checkpoints(pass, || Box::pin(self.take_plan(caller, request.clone())))
                    .await
            }
            None => self.take_plan(caller, request).await,
        }
    }

    async fn take_plan(&self, caller: Caller<'_>, request: PlanRequest) -> Result<Plan, Error> {
        let (agent, key) = (&caller.agent.policy, request.key()?);
        let _room = self.make_room(&agent.tenant)?;
        let PlanRequest { calls, run, read_only, budget, repeat_of, .. } = request;
        if calls.len() > MAX_STEPS {
            return Err(with_hint(
                Code::TooLarge,
                format!("a plan has at most {MAX_STEPS} calls"),
                "Split the plan.",
            ));
        }
        if budget.deadline == Some(0) {
            return Err(error(Code::BadRequest, "`deadline` is a number of seconds, from 1"));
        }

        let (mut planned, mut to_confirm) = (Vec::new(), Vec::new());
        for ((tool, arguments), step) in calls.into_iter().zip(1..) {
            let call = CallRequest { read_only, ..CallRequest::new(tool, arguments) };
            let (call, tool, proposal) =
                self.plan_call(caller, call).await.map_err(|error| in_step(error, step))?;
            planned.push(call);
            if tool.confirm().is_some() || tool.adapter.needs_confirmation() {
                to_confirm.push((step, tool, proposal));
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
            terms: Terms { run, read_only, budget },
            calls: planned,
        };
        // A retry reads nothing again: what its steps are about may be gone, by their own doing.
        let earlier = match to_confirm.is_empty() {
            true => None,
            false => self.store.query(RecognisePlan(submit.clone())).await??,
        };
        let (record, replayed) = match earlier {
            Some(record) => (record, true),
            None => {
                self.confirm_steps(caller, &mut submit.calls, to_confirm).await?;
                let _turn = Part::Request.turn_to_store().await;
                self.store.execute(submit).await??
            }
        };
        // The wait for a person holds none of the request.
        Part::Request.note(0);
        // Its agent's reads may now be steps.
        self.refresh().await;
        let viewer = Actor::Agent { tenant: record.tenant.clone(), name: record.agent.clone() };
        let mut plan = self.follow_plan(record.id, &viewer, request.wait).await?;
        plan.replayed = replayed;
        Ok(plan)
    }

    async fn plan_call<'c>(
        &self,
        caller: Caller<'c>,
        mut request: CallRequest,
    ) -> Result<(PlannedCall, &'c Entry, Proposal), Error> {
        let (tool, id) = (caller.resolve(&request)?, ids::call());
        caller.confine(tool, &mut request);
        let proposal = (caller.propose(tool, &mut request, id).await?)
            .map_err(|faults| invalid_arguments(&faults))?;
        self.vault_for(tool, &proposal).await?;
        self.handover(tool, &proposal).await?;
        let ruling = self.decide(caller, tool, proposal.arguments()).await;
        let draft = draft(
            caller,
            tool,
            id,
            intent(tool, &proposal, &request, caller.pass)?,
            &request,
            &ruling,
        );
        if let Err(refusal) = caller.abide_by(&ruling, tool) {
            return Err(self.deny(&draft, &ruling, refusal).await);
        }
        Ok((heavy(|| self.store.plan_call(draft, &proposal, None)).await?, tool, proposal))
    }

    /// Adds their confirmations to the calls with these step numbers.
    async fn confirm_steps(
        &self,
        caller: Caller<'_>,
        calls: &mut [PlannedCall],
        steps: Vec<(usize, &Entry, Proposal)>,
    ) -> Result<(), Error> {
        let mut bytes = 0;
        for (step, tool, proposal) in steps {
            let draft = calls[step - 1].draft.clone();
            let confirmation = self.confirm(caller.revision, tool, &draft, &proposal).await;
            let confirmation = confirmation.map_err(|error| in_step(error, step))?;
            bytes += size(&confirmation);
            if bytes > MAX_CONFIRMED_BYTES {
                let message =
                    format!("the plan's confirmations are over {} MiB", MAX_CONFIRMED_BYTES >> 20);
                return Err(with_hint(Code::TooLarge, message, "Split the plan."));
            }
            let seal = || self.store.plan_call(draft, &proposal, confirmation.as_ref());
            calls[step - 1] = heavy(seal).await?;
        }
        Ok(())
    }

    /// Brings a plan up to date, which may give a step its turn.
    pub(crate) async fn proceed(&self, id: PlanId, by: &Actor) -> Result<PlanRecord, Error> {
        let proceed = |whole| self.store.query(Proceed { id, by: by.clone(), whole });
        let mut plan = proceed(false).await??;
        if plan.is_open() && plan.seen.is_none() {
            plan = proceed(true).await??;
        }
        if plan.state == PlanState::Running {
            self.nudge.notify_one();
        }
        Ok(plan)
    }

    /// The plan as it stands once it is final, the time is up, or the gate closes.
    pub(crate) async fn follow_plan(
        &self,
        id: PlanId,
        viewer: &Actor,
        wait: Duration,
    ) -> Result<Plan, Error> {
        let (deadline, mut plan) =
            (Instant::now() + wait.min(MAX_WAIT), self.proceed(id, viewer).await?);
        if self.setup.short_lived && !wait.is_zero() {
            self.awaited.lock().insert(id.to_string());
        }
        while let Some(step) = plan.current().filter(|_| !plan.state.is_final())
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && !self.closing.is_cancelled()
        {
            let (mut watch, before) = (self.store.watch(step), plan.clone());
            // While the database is away, what we last saw is still the best answer.
            plan = self.proceed(id, viewer).await.unwrap_or(plan);
            if plan == before {
                let _ = tokio::time::timeout(
                    left.min(POLL),
                    self.closing.run_until_cancelled(watch.changed()),
                )
                .await;
                plan = self.proceed(id, viewer).await.unwrap_or(plan);
            }
        }
        self.show_plan(plan, viewer).await
    }

    /// The plan with its calls, and all that `viewer` may see of their requests.
    pub(crate) async fn show_plan(
        &self,
        record: PlanRecord,
        viewer: &Actor,
    ) -> Result<Plan, Error> {
        let steps = self.steps_of(record.id).await?;
        let mut plan = self.outline_plan(record);
        plan.calls = self.show_all(steps, viewer, u32::MAX).await?;
        plan.approval.repeats =
            plan.calls.iter().find_map(|call| call.approval.as_ref()?.repeats.clone());
        Ok(plan)
    }

    /// A plan's calls, in order.
    pub(super) async fn steps_of(&self, id: PlanId) -> Result<Vec<Record>, Error> {
        let filter = Filter { plan: Some(id), ..Filter::default() };
        let mut steps = self.store.list(filter, MAX_STEPS).await?;
        steps.sort_by_key(|call| call.step.as_ref().map(|step| step.place.step));
        Ok(steps)
    }

    pub(crate) fn outline_plan(&self, record: PlanRecord) -> Plan {
        let link = self.plan_link(record.id);
        let mut plan = plan::from_record(record, link);
        if plan.state == PlanState::Pending {
            self.note_shortfall(&plan.tenant, &mut plan.approval);
        }
        plan
    }

    pub(super) fn plan_link(&self, id: PlanId) -> String {
        format!("{}/plans/{id}", self.public_url())
    }
}
