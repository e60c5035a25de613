//! Schedules, which are for admins and for the agents that are allowed them.

use std::sync::Arc;

use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{
    Block, ChangeSchedule, CreateSchedule, Owner, Requester, ScheduleChange, ScheduleRecord,
    ScheduleTerms, Sealed, TASK,
};
use effectgate_core::schedule::{self, Schedule, ScheduleId};
use effectgate_core::timing::{Timing, Written};
use effectgate_core::tool::Level;
use effectgate_store::Task;
use serde_json::json;

use super::Session;
use super::paging::{cut_page, page_size, parse_cursor};
use super::runs::check_task;
use crate::auth::principal::Principal;
use crate::features::schedules::{check_call, within_reach};
use crate::ids;
use crate::request::{CallRequest, ScheduleFilter, SchedulePage, ScheduleRequest, check_label};
use crate::revision::Revision;

/// A session that may use schedules.
struct Scheduler<'s> {
    session: &'s Session,
    revision: Arc<Revision>,
    /// For an agent: itself, and the highest level at which it may schedule.
    own: Option<(Owner, Level)>,
}

/// # Schedules
///
/// These are for admins, the operator, and agents with `schedules: true`.
impl Session {
    /// Makes a schedule. One that is identical to an active or paused one is taken for a retry, unless it has a new key.
    pub async fn create_schedule(&self, mut request: ScheduleRequest) -> Result<Schedule, Error> {
        let (scheduler, key) = (self.scheduler().await?, request.idempotency_key.take());
        check_label("idempotency_key", key.as_deref())?;
        let owner = match (&scheduler.own, &request.agent) {
            (Some((own, _)), Some(other)) if *other != own.agent => {
                let hint = "Leave `agent` out.";
                return Err(with_hint(Code::Denied, "an agent schedules only itself", hint));
            }
            (Some((own, _)), _) => own.clone(),
            (None, Some(name)) => self.managed_agent(&scheduler.revision, name)?,
            (None, None) => {
                let message = "`agent` is missing; say as whom the work is done";
                return Err(error(Code::BadRequest, message));
            }
        };
        let id = ids::schedule();
        let (terms, task) = self.blocking(scheduler.terms(id, &owner, request, None).await).await?;
        let create = CreateSchedule { id, owner, terms, task, key, from: self.requester() };
        let (record, replayed) = self.store().execute(create).await??;
        let mut schedule = self.show_schedule(record).await?;
        schedule.replayed = replayed;
        Ok(schedule)
    }

    /// Changes the fields that are set in `request`.
    pub async fn update_schedule(
        &self,
        id: ScheduleId,
        request: ScheduleRequest,
    ) -> Result<Schedule, Error> {
        let (scheduler, earlier) = (self.scheduler().await?, self.change_schedule(id, None).await?);
        if request.agent.as_ref().is_some_and(|agent| *agent != earlier.owner.agent) {
            let message = "a schedule's `agent` cannot be changed";
            return Err(with_hint(Code::BadRequest, message, "Create a new one."));
        }
        earlier.require_open()?;
        let terms = scheduler.terms(id, &earlier.owner, request, Some(&earlier.terms)).await;
        let (terms, task) = self.blocking(terms).await?;
        let update = ScheduleChange::Update { version: earlier.version, terms, task };
        self.show_schedule(self.change_schedule(id, Some(update)).await?).await
    }

    /// Stops a schedule from firing. A run that has begun goes on.
    pub async fn pause_schedule(&self, id: ScheduleId) -> Result<Schedule, Error> {
        self.scheduler().await?.apply(id, Some(ScheduleChange::Pause)).await
    }

    /// Has a paused schedule fire again, from now on.
    pub async fn resume_schedule(&self, id: ScheduleId) -> Result<Schedule, Error> {
        let scheduler = self.scheduler().await?;
        let ceiling = self.change_schedule(id, None).await?.terms.ceiling;
        self.blocking(scheduler.check_ceiling(ceiling)).await?;
        scheduler.apply(id, Some(ScheduleChange::Resume)).await
    }

    /// Ends a schedule for good. A run that has begun goes on.
    pub async fn cancel_schedule(&self, id: ScheduleId) -> Result<Schedule, Error> {
        self.scheduler().await?.apply(id, Some(ScheduleChange::Cancel)).await
    }

    /// A schedule as it stands now.
    pub async fn schedule(&self, id: ScheduleId) -> Result<Schedule, Error> {
        self.scheduler().await?.apply(id, None).await
    }

    /// A page of schedules, the newest first.
    pub async fn schedules(&self, filter: ScheduleFilter) -> Result<SchedulePage, Error> {
        let only_own = self.scheduler().await?.own.is_some();
        let ScheduleFilter { state, agent, cursor, limit } = filter;
        let (limit, before) = (page_size(limit), parse_cursor(cursor)?);
        let Some((tenant, agent)) = self.scope(None, agent) else {
            return Ok(SchedulePage { schedules: Vec::new(), next_cursor: None });
        };
        let filter = effectgate_store::ScheduleFilter { tenant, agent, only_own, state, before };
        let mut records = self.store().schedules(filter, limit + 1).await?;
        let next_cursor = cut_page(&mut records, limit, |record| record.id.to_string());
        let schedules = records.into_iter().map(schedule::from_record).collect();
        Ok(SchedulePage { schedules, next_cursor })
    }

    async fn scheduler(&self) -> Result<Scheduler<'_>, Error> {
        let revision = self.check().await?;
        if !self.actor().is_agent() {
            self.as_admin(&revision)?;
            return Ok(Scheduler { session: self, revision, own: None });
        }
        let agent = self.agent(&revision)?;
        if !agent.may_schedule {
            let hint = "Tell the user. The operator can give the agent `schedules: true`.";
            let denial = with_hint(Code::Denied, "this agent may not use schedules", hint);
            return self.blocking(Err(denial)).await;
        }
        let interface = self.identity.interface;
        let principal = Principal::new(Arc::clone(&revision), Arc::clone(&agent), interface, None);
        self.pipeline().admit_rate(&principal)?;
        let run = self.identity.check_window(self.node(), &revision).await?;
        let ceiling = run.and_then(|run| run.terms.ceiling);
        let own = Some((agent.owner(), ceiling.unwrap_or(Level::High).min(agent.policy.level)));
        Ok(Scheduler { session: self, revision: Arc::clone(&revision), own })
    }

    /// Passes `result` on. A denial blocks unattended work, as that of any tool does.
    async fn blocking<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match (result, self.identity.unattended().cloned()) {
            (Err(refusal), Some(attempt_token)) if refusal.code == Code::Denied => {
                Err(self.store().execute(Block { attempt_token, refusal }).await?)
            }
            (result, _) => result,
        }
    }

    fn requester(&self) -> Requester {
        Requester { by: self.actor().clone(), attempt_token: self.identity.attempt.clone() }
    }

    async fn change_schedule(
        &self,
        id: ScheduleId,
        change: Option<ScheduleChange>,
    ) -> Result<ScheduleRecord, Error> {
        self.store().query(ChangeSchedule { id, change, from: self.requester() }).await?
    }

    async fn show_schedule(&self, record: ScheduleRecord) -> Result<Schedule, Error> {
        let Task { goal, input } = self.store().task(record.id).await?.unwrap_or_default();
        let mut schedule = schedule::from_record(record);
        match goal {
            Some(_) => (schedule.goal, schedule.input) = (goal, input),
            None => schedule.arguments = input,
        }
        Ok(schedule)
    }
}

impl Scheduler<'_> {
    async fn apply(
        &self,
        id: ScheduleId,
        change: Option<ScheduleChange>,
    ) -> Result<Schedule, Error> {
        self.session.show_schedule(self.session.change_schedule(id, change).await?).await
    }

    fn check_ceiling(&self, ceiling: Level) -> Result<(), Error> {
        self.own.as_ref().map_or(Ok(()), |(_, reach)| within_reach("the ceiling", ceiling, *reach))
    }

    /// What `request` asks for and its sealed task, with whatever it leaves out as it was `earlier`.
    async fn terms(
        &self,
        id: ScheduleId,
        owner: &Owner,
        request: ScheduleRequest,
        earlier: Option<&ScheduleTerms>,
    ) -> Result<(ScheduleTerms, Sealed), Error> {
        self.session.identity.keep_id_out(&request)?;
        let ScheduleRequest { name, goal, input, tool, arguments, ceiling, .. } = request;
        let store = self.session.store();
        let written = Written {
            at: request.at.as_deref(),
            every: request.every.as_deref(),
            cron: request.cron.as_deref(),
            timezone: request.timezone.as_deref(),
        };
        let timing = Timing::read(written, earlier.map(|it| &it.timing))
            .map_err(|why| error(Code::BadRequest, why))?;
        let name = name.or_else(|| earlier?.name.clone()).filter(|name| !name.is_empty());
        check_label("name", name.as_deref())?;
        let ceiling = ceiling.or(earlier.map(|it| it.ceiling)).unwrap_or_default();
        self.check_ceiling(ceiling)?;

        let old = if earlier.is_some() { store.task(id).await? } else { None };
        let (old_goal, old_input) = old.map_or((None, None), |task| (task.goal, Some(task.input)));
        let old_tool = earlier.and_then(|it| it.tool.clone());
        let (was_a_run, was_a_call) = (old_goal.is_some(), old_tool.is_some());
        let (goal, tool) =
            if goal.is_some() || tool.is_some() { (goal, tool) } else { (old_goal, old_tool) };
        let input = match (&goal, input, &tool, arguments) {
            (Some(_), input, None, None) => input.or(old_input.filter(|_| was_a_run)),
            (None, None, Some(_), arguments) => arguments.or(old_input.filter(|_| was_a_call)),
            _ => {
                let message =
                    "give either `goal`, with any `input`, or `tool`, with any `arguments`";
                return Err(error(Code::BadRequest, message));
            }
        };
        let task = Task { goal, input: input.unwrap_or_else(|| json!({})) };
        check_task(&self.revision, owner, &task)?;
        let tool = match tool {
            Some(tool) => {
                let request = CallRequest::new(tool, task.input.clone());
                let reach = self.own.as_ref().map(|(_, reach)| *reach);
                Some(check_call(self.session.node(), owner, request, reach).await?)
            }
            None => None,
        };
        let fingerprint =
            Hasher::new("schedule").json(&json!([name, timing, tool, ceiling, task])).finish();
        let terms = ScheduleTerms { name, timing, tool, ceiling, fingerprint };
        Ok((terms, store.seal_artifact(id, TASK, &task)?.1))
    }
}
