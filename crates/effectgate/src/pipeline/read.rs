//! A read that the policy alone allows. Its audit entry joins a later commit.

use effectgate_core::call::Call;
use effectgate_core::error::Error;
use effectgate_core::ledger::{AuditAction, AuditEntry, Draft, Record};
use effectgate_core::outcome::Outcome;
use effectgate_core::shape;
use effectgate_egress::{Context, Listener};
use effectgate_load::{
    heavy, {self as load},
};
use jiff::Timestamp;

use super::check::Checked;
use super::context::{context, job};
use super::continuation::continuation_to_call;
use super::decide::audit_entry;
use super::{Pipeline, observe, view};
use crate::request::CallRequest;

impl Pipeline {
    /// An allowed read costs no commit, unless it has more pages to be stored, or is to be continued.
    pub(super) async fn read(
        &self,
        Checked { principal, tool, proposal, .. }: &Checked<'_>,
        draft: Draft,
        request: &CallRequest,
        listener: Option<Listener>,
    ) -> Result<Call, Error> {
        let (node, shape) = (&*self.node, &request.shape);
        node.store.log_later(AuditEntry {
            call: Some(draft.id),
            ..audit_entry(&draft, AuditAction::Read)
        })?;
        let record = draft.into_record(proposal.digest(), Timestamp::now());
        let outcome = match context(node, &principal.revision, tool, record.id, proposal).await {
            Ok(context) => {
                let reading =
                    tool.adapter.read(proposal, job(node, Context { listener, ..context }));
                observe::exchange(node, tool, record.id, reading).await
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
            ..record
        };

        if let Some(continuation) =
            continuation_to_call(node, tool, proposal, input_request.as_ref())
        {
            let record =
                Box::pin(node.store.keep(record, proposal, None, Some(continuation))).await?;
            node.wake_worker();
            return Box::pin(self.answer(principal, record, false, request, None)).await;
        }
        let max_bytes =
            principal.agent.max_result_bytes(principal.interface, tool.traits.result_kind);
        let cut = || {
            let whole = result.as_ref().filter(|it| !shape::leaves_whole(it, shape, max_bytes))?;
            let mut call = view::with_result(node, record.clone(), Some(whole.clone()));
            view::shape_for(principal, &mut call, shape);
            Some((call, whole))
        };
        let Some((mut call, whole)) = heavy(cut).await else {
            return Ok(view::with_result(node, record, result));
        };
        if let Some(part) = call.result.as_mut().filter(|part| part.truncated && !whole.truncated)
            && Box::pin(node.store.keep(record, proposal, Some(whole), None)).await.is_err()
        {
            part.note = Some("This is a part, and the rest could not be stored. Read again with `offset` or `fields`.".into());
        }
        Ok(call)
    }
}
