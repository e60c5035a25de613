//! Grants: asking less.

use effectgate_core::call::{Call, CallId};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::grant::{Grant, GrantId, GrantRequest};
use effectgate_core::ledger::{
    Advance, ApproveAndGrant, Event, GrantRecord, RevokeGrant, for_people_only,
};

use super::Session;
use super::paging::{DEFAULT_PAGE, MAX_PAGE, cut_page, parse_cursor};
use crate::ids;
use crate::pipeline::view;
use crate::request::{GrantFilter, GrantPage, checked_reason};

/// # Grants
impl Session {
    /// [`Session::approve`], which also lets the agent make further such calls with nobody asked. It does
    /// both or neither.
    ///
    /// ```
    /// use effectgate::{CallRequest, GrantRequest, State};
    /// use serde_json::json;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Config, Gate, Recovery, Tool};
    /// # let refund = Tool::write("bank_refund", json!({}), Recovery::by_person(), |call| async move { Ok(call.arguments) });
    /// # let gate = Gate::builder(Config::parse("sources: {}")?).tool(refund).temporary().open().await?;
    /// let agent = gate.agent("local")?;
    /// let refund = |amount| CallRequest::new("bank_refund", json!({"amount": amount}));
    /// let held = agent.call(refund(700)).await?;
    ///
    /// let mut grant = GrantRequest::default();
    /// grant.when = Some("args.amount <= 1000".into());
    /// let digest = held.approval.ok_or("not held")?.digest;
    /// gate.operator().approve_and_grant(held.id, &digest, None, grant).await?;
    ///
    /// assert_eq!(agent.call(refund(800)).await?.state, State::Succeeded);
    /// assert_eq!(agent.call(refund(9000)).await?.state, State::Pending);
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn approve_and_grant(
        &self,
        id: CallId,
        digest: &str,
        reason: Option<&str>,
        request: GrantRequest,
    ) -> Result<Call, Error> {
        let by = self.decider_of(id).await?;
        for_people_only(self.actor())?;
        let node = self.node();
        let hint =
            "Nothing was approved. Write a CEL condition, such as `args.body.amount <= 5000`.";
        let faulty = |why| with_hint(Code::BadRequest, format!("the grant's `when`: {why}"), hint);
        if let Some(when) = &request.when {
            self.pipeline().grant_conditions.compile(when).map_err(faulty)?;
        }
        let event = Event::Approve(digest.to_owned());
        let approval = Advance { id, event, by, reason: checked_reason(reason)? };
        let command = ApproveAndGrant { approval, id: ids::grant(), request };
        view::show(node, node.store.execute(command).await??, self.actor()).await
    }

    /// A page of grants, the newest first.
    pub async fn grants(&self, filter: GrantFilter) -> Result<GrantPage, Error> {
        let mut records = self.grant_records(filter, DEFAULT_PAGE + 1).await?;
        let next_cursor =
            cut_page(&mut records, DEFAULT_PAGE, |record| record.stored().id.to_string());
        let now = self.node().db_snapshot().time;
        Ok(GrantPage { grants: records.iter().map(|record| record.at(now)).collect(), next_cursor })
    }

    /// Revokes a grant. No call that is claimed after this returns can use it.
    pub async fn revoke_grant(&self, id: GrantId) -> Result<Grant, Error> {
        self.check().await?;
        self.store().execute(RevokeGrant { id, by: self.actor().clone() }).await?
    }

    pub(super) async fn revoke_turn(&self, session: &str, turn: &str) -> Result<(), Error> {
        let (mut filter, turn) =
            (GrantFilter::default(), Some((session.to_owned(), turn.to_owned())));
        while let page @ [.., last] = self.grant_records(filter.clone(), MAX_PAGE).await?.as_slice()
        {
            for record in page.iter().filter(|record| record.turn == turn) {
                self.revoke_grant(record.stored().id).await?;
            }
            filter.cursor = Some(last.stored().id.to_string());
        }
        Ok(())
    }

    async fn grant_records(
        &self,
        GrantFilter { all, agent, cursor }: GrantFilter,
        limit: usize,
    ) -> Result<Vec<GrantRecord>, Error> {
        self.check().await?;
        let (node, before) = (self.node(), parse_cursor(cursor)?);
        let Some((tenant, agent)) = self.scope(None, agent) else { return Ok(Vec::new()) };
        let active_at = (!all).then(|| node.db_snapshot().time);
        let filter = effectgate_store::GrantFilter { tenant, agent, active_at, before };
        node.store.grants(filter, limit).await
    }
}
