//! Calls that have been made: following them, listing them and deciding them.

use std::time::Duration;

use effectgate_core::call::{Call, CallId, Evidence, State, Verdict};
use effectgate_core::error::{Code, Error, no_such_call};
use effectgate_core::ledger::{Advance, Decider, Event, Read, Record};
use effectgate_core::shape::Shape;
use effectgate_load::heavy;
use effectgate_store::Filter;
use serde_json::Value;

use super::Session;
use super::paging::{MAX_PAGE, cut_page, page_size, parse_cursor};
use crate::features::questions;
use crate::pipeline::{view, wait};
use crate::request::{CallFilter, CallPage, checked_reason};
use crate::revision::Revision;

/// How long cancelling waits for a call that is being sent to stop.
const STOP_WAIT: Duration = Duration::from_secs(5);

/// # Following and deciding calls
impl Session {
    /// A call as it stands now.
    pub async fn get(&self, id: CallId) -> Result<Call, Error> {
        self.wait(id, Duration::ZERO).await
    }

    /// A call as it stands once it is final, or after `timeout`, which is ten minutes at most.
    pub async fn wait(&self, id: CallId, timeout: Duration) -> Result<Call, Error> {
        self.fetch(id, timeout, &Shape::default()).await
    }

    /// [`Session::wait`], for one part of the result. It comes from the stored result, so nothing is
    /// sent again.
    pub async fn fetch(&self, id: CallId, timeout: Duration, shape: &Shape) -> Result<Call, Error> {
        let (revision, record) = (self.check().await?, self.record(id).await?);
        let record = wait::for_call(self.node(), record, timeout, State::is_final).await;
        self.show(&revision, record, shape).await
    }

    /// A page of calls, the newest first.
    pub async fn list(&self, filter: CallFilter) -> Result<CallPage, Error> {
        let limit = page_size(filter.limit);
        let mut records = self.records(filter, limit + 1).await?;
        let next_cursor = cut_page(&mut records, limit, |record| record.id.to_string());
        let calls = view::outline_all(self.node(), records, self.actor()).await?;
        Ok(CallPage { calls, next_cursor })
    }

    /// Approves a held call, which is then sent with no further request. `digest` is the one from the
    /// call that the person was shown: see [`Approval::digest`](crate::Approval::digest).
    ///
    /// Where a rule wants several approvers, the call stays pending until it has them all. An approval
    /// counts only for as long as its approver could give it again.
    pub async fn approve(
        &self,
        id: CallId,
        digest: &str,
        reason: Option<&str>,
    ) -> Result<Call, Error> {
        self.advance(id, Event::Approve(digest.to_owned()), reason).await
    }

    /// Rejects a held call. The agent reads the reason.
    pub async fn reject(&self, id: CallId, reason: Option<&str>) -> Result<Call, Error> {
        self.advance(id, Event::Reject, reason).await
    }

    /// Answers a question: with one of its choices, with text, or with an object that fits its schema.
    ///
    /// ```
    /// use effectgate::{CallRequest, Question};
    /// use serde_json::json;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Config, Gate, Recovery, Tool};
    /// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
    /// # let gate = Gate::builder(Config::parse("sources: {}")?).tool(refund).temporary().open().await?;
    /// let agent = gate.agent("local")?;
    /// let question = Question::new("Which account?").choices(["personal", "business"]);
    /// let asked = agent.call(CallRequest::question(&question)).await?;
    ///
    /// gate.operator().respond(asked.id, json!("business")).await?;
    /// let answered = agent.get(asked.id).await?;
    /// assert_eq!(answered.result.ok_or("no answer")?.body["answer"], "business");
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn respond(&self, id: CallId, answer: Value) -> Result<Call, Error> {
        questions::respond(self.node(), id, answer, self.decider_of(id).await?).await
    }

    /// Withdraws a call that has not been sent. An agent may cancel its own.
    ///
    /// A running command, or a call that is being sent to an MCP server, is told to stop, and is given as it stands
    /// after that. The latter's outcome may well be unknown.
    pub async fn cancel(&self, id: CallId, reason: Option<&str>) -> Result<Call, Error> {
        let (revision, record) = (self.check().await?, self.record(id).await?);
        let tool = revision.catalog.get(Some(&record.tenant), &record.tool);
        if record.state != State::Sending || tool.is_none_or(|tool| !tool.traits.is_interruptible) {
            return self.advance(id, Event::Cancel, reason).await;
        }
        self.advance(id, Event::Interrupt, reason).await?;
        let record =
            wait::for_call(self.node(), record, STOP_WAIT, |state| state != State::Sending).await;
        self.show(&revision, record, &Shape::default()).await
    }

    /// Withdraws the unsent calls that were made with this `session` and `turn`, and gives them. The
    /// grants that the turn's approvals have left are revoked.
    pub async fn cancel_turn(&self, session: &str, turn: &str) -> Result<Vec<Call>, Error> {
        let mut cancelled = Vec::new();
        let reason = Some("its turn was cancelled");
        for state in [State::Pending, State::Ready] {
            let mut filter = CallFilter {
                state: Some(state),
                session: Some(session.to_owned()),
                ..CallFilter::default()
            };
            while let page @ [.., last] = self.records(filter.clone(), MAX_PAGE).await?.as_slice() {
                for record in page.iter().filter(|record| record.turn.as_deref() == Some(turn)) {
                    match self.advance(record.id, Event::Cancel, reason).await {
                        Err(error) if error.code == Code::AlreadyDecided => {}
                        call => cancelled.push(call?),
                    }
                }
                filter.cursor = Some(last.id.to_string());
            }
        }
        self.revoke_turn(session, turn).await.map(|()| cancelled)
    }

    /// Records a person's verdict on a call whose outcome is unknown.
    pub async fn resolve(
        &self,
        id: CallId,
        verdict: Verdict,
        reason: Option<&str>,
    ) -> Result<Call, Error> {
        self.advance(id, Event::Resolve(verdict, Evidence::Person), reason).await
    }

    pub(super) async fn record(&self, id: CallId) -> Result<Record, Error> {
        let record = self.store().query(Read { id, by: self.actor().clone() }).await??;
        // Unattended work neither waits for another task's call, nor withdraws it.
        let unattended = self.identity.unattended();
        let is_others = unattended.is_some_and(|attempt| record.run_id() != Some(attempt.run));
        if is_others && matches!(record.state, State::Pending | State::Ready | State::Sending) {
            return Err(no_such_call());
        }
        Ok(record)
    }

    pub(super) async fn show(
        &self,
        revision: &Revision,
        record: Record,
        shape: &Shape,
    ) -> Result<Call, Error> {
        let mut call = view::show(self.node(), record, self.actor()).await?;
        self.identity.check_token(self.node())?;
        let agent = self.agent(revision).ok();
        heavy(|| view::shape(&mut call, shape, agent.as_deref(), self.identity.interface)).await;
        Ok(call)
    }

    /// Who this session is to the ledger, when it acts on the call `id`.
    pub(super) async fn decider_of(&self, id: CallId) -> Result<Decider, Error> {
        let revision = self.check().await?;
        Ok(match self.actor().tenant() {
            Some(own) => self.decider(&revision, own),
            None => self.decider(&revision, &self.record(id).await?.tenant),
        })
    }

    async fn advance(&self, id: CallId, event: Event, reason: Option<&str>) -> Result<Call, Error> {
        let (node, by) = (self.node(), self.decider_of(id).await?);
        let advance = Advance { id, event, by, reason: checked_reason(reason)? };
        view::show(node, node.store.execute(advance).await??, self.actor()).await
    }

    pub(super) async fn records(
        &self,
        filter: CallFilter,
        limit: usize,
    ) -> Result<Vec<Record>, Error> {
        let revision = self.check().await?;
        let CallFilter { state, tenant, agent, tool, session, plan, cursor, .. } = filter;
        let Some((tenant, agent)) = self.scope(tenant, agent) else { return Ok(Vec::new()) };
        let tool = tool.map(|name| {
            let tool = revision.catalog.get(self.actor().tenant(), &name);
            tool.map_or(name, |tool| tool.policy.name.clone())
        });
        let (before, without_held_steps) = (parse_cursor(cursor)?, plan.is_none());
        let filter =
            Filter { tenant, agent, tool, session, state, before, plan, without_held_steps };
        let store = self.store();
        let is_narrow =
            filter.agent.is_some() || filter.tool.is_some() || state.is_some_and(State::is_final);
        if filter.tenant.is_some() || !is_narrow {
            return store.list(filter, limit).await;
        }
        // The indexes for these begin with the tenant.
        let mut records = Vec::new();
        for tenant in store.tenants_with_calls().await? {
            let of_tenant = Filter { tenant: Some(tenant), ..filter.clone() };
            records.extend(store.list(of_tenant, limit).await?);
            records.sort_by_key(|record| std::cmp::Reverse(record.id));
            records.truncate(limit);
        }
        Ok(records)
    }
}
