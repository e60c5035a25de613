//! A read that the policy alone allows. Its audit entry joins a later commit.

use effectgate_core::call::{Call, CallResult};
use effectgate_core::error::Error;
use effectgate_core::ledger::{AuditAction, AuditEntry, Draft, Record};
use effectgate_core::outcome::Outcome;
use effectgate_core::shape::{self, Shape};
use effectgate_egress::{Context, Listener};
use effectgate_load::{self as load, boxed, heavy};

use super::check::Checked;
use super::context::{context, job};
use super::continuation::continuation_to_call;
use super::decide::audit_entry;
use super::{Pipeline, observe, view};
use crate::node::Node;
use crate::request::CallRequest;

impl Pipeline {
    /// An allowed read costs no commit, unless it has more pages to be stored, or is to be continued.
    pub(super) async fn read(
        &self,
        checked @ Checked { principal, tool, proposal, .. }: &Checked<'_>,
        draft: Draft,
        request: &CallRequest,
        listener: Option<Listener>,
    ) -> Result<Box<Call>, Error> {
        let node = &*self.node;
        let entry = AuditEntry { call: Some(draft.id), ..audit_entry(&draft, AuditAction::Read) };
        let began = entry.at;
        node.store.log_later(entry)?;
        let outcome = match context(node, &principal.revision, tool, draft.id, proposal).await {
            Ok(context) => {
                let reading =
                    tool.adapter.read(proposal, job(node, Context { listener, ..context }));
                observe::exchange(node, tool, draft.id, reading).await
            }
            Err(error) => Outcome::not_sent(error),
        };
        if load::was_short() {
            return Err(load::shortage());
        }
        let finish =
            || principal.revision.catalog.finish(tool, &principal.agent.policy, proposal, outcome);
        let Outcome { ending, result, input_request, .. } = heavy(finish).await;
        let record = Record {
            state: ending.state,
            delivery: ending.delivery,
            error: ending.error,
            ..draft.into_record(proposal.digest(), began)
        };

        if let Some(next) = continuation_to_call(node, tool, proposal, input_request.as_ref()) {
            return boxed(|| async {
                let record = node.store.keep(record, proposal, None, Some(next)).await?;
                node.wake_worker();
                self.answer(principal, record, false, request, None).await
            })
            .await;
        }
        let max_bytes =
            principal.agent.max_result_bytes(principal.interface, tool.traits.result_kind);
        let is_cut = |result: &CallResult| !shape::leaves_whole(result, &request.shape, max_bytes);
        match (heavy(|| result.as_ref().is_some_and(is_cut)).await, result) {
            (true, Some(whole)) => {
                Ok(boxed(|| first_page(node, checked, record, whole, &request.shape)).await)
            }
            (_, result) => Ok(view::with_result(node, record, result).into()),
        }
    }
}

/// The call with the part of its result that was asked for. If there is more, the whole is stored.
async fn first_page(
    node: &Node,
    checked: &Checked<'_>,
    record: Record,
    whole: CallResult,
    shape: &Shape,
) -> Box<Call> {
    let cut = || {
        let mut call = view::with_result(node, record.clone(), Some(whole.clone()));
        view::shape_for(checked.principal, &mut call, shape);
        call
    };
    let mut call = heavy(cut).await;
    if let Some(part) = call.result.as_mut().filter(|part| part.truncated && !whole.truncated)
        && node.store.keep(record, &checked.proposal, Some(&whole), None).await.is_err()
    {
        part.note = Some("This is a part, and the rest could not be stored. Read again with `offset` or `fields`.".into());
    }
    call.into()
}
