//! Checking the calls that have not been sent against a revision.

use std::sync::Arc;

use effectgate_core::call::State;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Hold, PlanQuorums, Record, Tie, Void};
use effectgate_core::policy::{self, Agent, Case, Charge};
use effectgate_load::metered;
use effectgate_store::{Filter, Input};
use jiff::Timestamp;
use serde_json::Value;

use super::Engine;
use super::send::Errand;
use crate::activation::Cancellation;
use crate::revision::Revision;

/// How many unsent calls are loaded at a time for review.
const REVIEW_PAGE: usize = 256;

/// How an unsent call stands under a revision.
pub(super) enum Validity {
    /// It would be sent exactly as it was shown, and is not denied.
    Valid(Box<Errand>),
    /// It would not, and so has been cancelled.
    Cancelled,
    /// Its tool is a Rust closure in some other program.
    Foreign,
}

impl Engine {
    /// Checks an unsent call against `revision`, and cancels it if it no longer stands.
    pub(super) async fn review(
        &self,
        revision: &Arc<Revision>,
        record: &Record,
    ) -> Result<Validity, Error> {
        let reason = match self.rebuild_stored(revision, record).await? {
            None => return Ok(Validity::Foreign),
            Some(Ok(errand)) => return Ok(Validity::Valid(errand)),
            Some(Err(reason)) => reason,
        };
        let cancel = Void {
            id: record.id,
            revision: revision.digest,
            pins_version: revision.catalog.pins_version,
            reason,
        };
        self.store.execute(cancel).await??;
        Ok(Validity::Cancelled)
    }

    /// Says whether every unsent call that `filter` finds could be reviewed. One that could not must not
    /// stop the gate, and is reviewed anyway before it is sent.
    pub(super) async fn review_unsent(&self, revision: &Arc<Revision>, filter: Filter) -> bool {
        let (mut unsent, mut complete) = (Unsent::new(filter), true);
        while let Ok(page) = unsent.next_page(self).await {
            if page.is_empty() {
                return complete;
            }
            for record in &page {
                if let Err(error) = self.review(revision, record).await {
                    tracing::warn!(call = %record.id, %error, "cannot check a held call against the configuration");
                    complete = false;
                }
            }
        }
        false
    }

    /// The unsent calls that a review against `revision` would cancel.
    pub(crate) async fn cancellations(
        &self,
        revision: &Arc<Revision>,
    ) -> Result<Vec<Cancellation>, Error> {
        let (mut unsent, mut found) = (Unsent::new(Filter::default()), Vec::new());
        loop {
            let page = unsent.next_page(self).await?;
            if page.is_empty() {
                return Ok(found);
            }
            let contact = self.refresh().await;
            for record in page {
                let approvers = revision.approvers_of(&record.tenant);
                let record = record.recounted(approvers.roster(&contact.directory, contact.time));
                // As in a review, a call that cannot be read must not stand in the way of a new policy.
                match self.rebuild_stored(revision, &record).await {
                    Ok(Some(Err(reason))) => {
                        let Record { id, tenant, agent, tool, step, .. } = record;
                        let plan = step.map(|step| step.place.id);
                        found.push(Cancellation { id, tenant, agent, tool, plan, reason });
                    }
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!(call = %record.id, %error, "cannot tell whether a held call would be cancelled");
                    }
                }
            }
        }
    }

    /// What would be sent for `record` under `revision`, or why nothing would; none if its tool is foreign.
    async fn rebuild_stored(
        &self,
        revision: &Arc<Revision>,
        record: &Record,
    ) -> Result<Option<Result<Box<Errand>, &'static str>>, Error> {
        if record.source.is_none() && revision.catalog.get(None, &record.tool).is_none() {
            return Ok(None);
        }
        let Input { mut arguments, confirmation, continuation, .. } =
            self.store.input(record.id).await?.unwrap_or_default();
        let whole = |errand| Box::new(Errand { confirmation, continuation, ..errand });
        let rebuilt = metered(|is_trial| {
            rebuild(revision, record, if is_trial { arguments.clone() } else { arguments.take() })
        });
        Ok(Some(rebuilt.await.map(whole)))
    }
}

/// Pages through the pending calls that a filter finds, and then through the approved ones. A step of a
/// plan comes with the plan's quorums.
struct Unsent(Filter);

impl Unsent {
    fn new(filter: Filter) -> Self {
        Self(Filter { state: Some(State::Pending), ..filter })
    }

    /// The page after the last call is empty.
    async fn next_page(&mut self, engine: &Engine) -> Result<Vec<Record>, Error> {
        let Self(filter) = self;
        let mut page = engine.store.list(filter.clone(), REVIEW_PAGE).await?;
        if page.is_empty() && filter.state == Some(State::Pending) {
            (filter.state, filter.before) = (Some(State::Ready), None);
            page = engine.store.list(filter.clone(), REVIEW_PAGE).await?;
        }
        filter.before = page.last().map(|last| last.id).or(filter.before);
        for record in &mut page {
            if let (Some(step), Some(hold)) = (&record.step, &mut record.hold) {
                hold.quorums = engine.store.query(PlanQuorums(step.place.id)).await?;
            }
        }
        Ok(page)
    }
}

/// The proposal that `record` was made from, if `revision` makes the very same one and does not deny it.
fn rebuild(
    revision: &Arc<Revision>,
    record: &Record,
    arguments: Value,
) -> Result<Errand, &'static str> {
    let agent = revision.agent(&record.tenant, &record.agent, record.profile.as_deref());
    let agent: &Agent = &agent.as_ref().ok_or("the agent no longer exists")?.policy;
    let tool = revision
        .catalog
        .get(Some(&record.tenant), &record.tool)
        .filter(|tool| agent.sees(&tool.policy));
    let tool = tool.ok_or("the tool no longer exists")?;
    if tool.policy.is_withheld {
        return Err("its server has changed the tool since the call was held");
    }
    let proposal = tool
        .propose_again(agent, record.session.as_deref(), arguments, record.key)
        .ok()
        .filter(|proposal| proposal.digest() == record.digest);
    let proposal = proposal
        .ok_or("the tool's schema, URL or credential is no longer what the call was held with")?;

    let case = Case {
        agent,
        tool: &tool.policy,
        arguments: proposal.arguments(),
        origin: record.origin,
        now: Timestamp::now(),
    };
    let ruling = policy::decide(&revision.rules, case);
    if ruling.check(agent, &tool.policy, record.run.and_then(|tie| tie.ceiling)).is_err() {
        return Err("the call is now denied");
    }
    let quorums = &ruling.conditions.quorums;
    let has_approvers = |hold: &Hold| match record.state {
        State::Ready => hold.meets(quorums),
        _ => hold.can_meet(quorums, &revision.rules, &revision.approvers_of(&record.tenant)),
    };
    if !record.hold.as_ref().is_none_or(has_approvers) {
        return Err("the call now needs other approvers than it was held for");
    }
    // One that was handed over has paid already, and one that continues another has been paid for by that.
    let charges = ruling
        .conditions
        .charges
        .into_iter()
        .filter(|_| record.thread.follows.is_none() && !record.is_handed_over);
    let caps = charges.filter(Charge::is_a_cap).collect();
    Ok(Errand {
        caps,
        profile: record.profile.clone(),
        pass: record.run.map(Tie::pass),
        ..Errand::new(revision, agent, tool, Arc::new(proposal))
    })
}
