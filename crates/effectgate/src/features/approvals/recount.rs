//! Finding the calls, plans and grants that rest on approvers who have gone.
//!
//! This only keeps what people see up to date, and tells them. The commit that claims a call checks for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::State;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Approved, Record, Recount, Role, Vote};
use effectgate_core::plan::PlanState;
use effectgate_store::{Filter, GrantFilter, PlanFilter};
use tokio::time::sleep;

use crate::node::Node;
use crate::revision::Revision;

/// How often a gate looks whether a token has ended or the approvers have changed.
const CHECK: Duration = Duration::from_millis(500);

/// How many calls, plans or grants are loaded at a time.
const PAGE: usize = 256;

/// Recounts a tenant whenever one of its approvers' tokens ends, and all tenants under each new revision.
pub(crate) async fn keep_recounting(node: Arc<Node>) {
    let (mut counted_under, mut known) = (None, BTreeMap::new());
    loop {
        sleep(CHECK).await;
        // Only the active revision can void a configured approver's approvals.
        let revision = (node.revision().digest, node.db_snapshot().settings.revision);
        let ended = ended_tokens(&node);
        let newly_ended = ended.iter().filter(|(id, _)| !known.contains_key(*id));
        let tenants: BTreeSet<_> = match counted_under == Some(revision) {
            true => newly_ended.map(|(_, tenant)| Some(tenant.as_str())).collect(),
            false => [None].into(),
        };
        let mut is_done = true;
        for tenant in tenants {
            is_done &= recount(&node, tenant).await.is_ok();
        }
        if is_done {
            (counted_under, known) = (Some(revision), ended);
        }
    }
}

/// The approvers' tokens that do not work, by id, each with its tenant.
fn ended_tokens(node: &Node) -> BTreeMap<String, String> {
    let snapshot = node.db_snapshot();
    let tokens = snapshot.directory.tokens.values().map(|issued| &issued.token);
    let ended = tokens.filter(|it| it.role != Role::Agent && !it.is_in_force(snapshot.time));
    ended.map(|token| (token.id.clone(), token.tenant.clone())).collect()
}

/// Voids the approvals that no longer count, in one tenant or in all.
pub(crate) async fn recount(node: &Node, tenant: Option<&str>) -> Result<(), Error> {
    let (revision, tenant) = (node.revision(), tenant.map(str::to_owned));
    for state in [State::Ready, State::Pending] {
        let mut filter = Filter { tenant: tenant.clone(), state: Some(state), ..Filter::default() };
        while let page @ [.., last] = node.store.list(filter.clone(), PAGE).await?.as_slice() {
            for call in page.iter().filter(|call| call.step.is_none()) {
                recount_call(node, &revision, call).await?;
            }
            filter.before = Some(last.id);
        }
    }
    for state in [PlanState::Running, PlanState::Paused, PlanState::Pending] {
        let mut filter =
            PlanFilter { tenant: tenant.clone(), state: Some(state), ..PlanFilter::default() };
        while let page @ [.., last] = node.store.plans(filter.clone(), PAGE).await?.as_slice() {
            for plan in page {
                let of = Approved::Plan(plan.id);
                recount_if_void(node, &revision, of, &plan.tenant, &plan.decided_by).await?;
            }
            filter.before = Some(last.id);
        }
    }
    let mut filter =
        GrantFilter { tenant, agent: None, active_at: Some(node.db_snapshot().time), before: None };
    while let page @ [.., last] = node.store.grants(filter.clone(), PAGE).await?.as_slice() {
        for record in page {
            let (grant, maker) = (record.stored(), [record.maker()]);
            recount_if_void(node, &revision, Approved::Grant(grant.id), &grant.tenant, &maker)
                .await?;
        }
        filter.before = Some(last.stored().id);
    }
    Ok(())
}

/// Recounts an unsent call if one of its approvers seems to have gone, and says whether one did.
pub(super) async fn recount_call(
    node: &Node,
    revision: &Revision,
    call: &Record,
) -> Result<bool, Error> {
    let plan = call.step.as_ref().map(|step| Approved::Plan(step.place.id));
    let of = plan.unwrap_or(Approved::Call(call.id));
    recount_if_void(node, revision, of, &call.tenant, call.votes()).await
}

async fn recount_if_void(
    node: &Node,
    revision: &Revision,
    of: Approved,
    tenant: &str,
    votes: &[Vote],
) -> Result<bool, Error> {
    let (approvers, snapshot) = (revision.approvers_of(tenant), node.db_snapshot());
    if approvers.roster(&snapshot.directory, snapshot.time).counts_all(votes) {
        return Ok(false);
    }
    node.store.query(Recount { of, approvers }).await?.map(|()| true)
}
