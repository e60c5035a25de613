//! Publishing files again. It is the one write whose arguments do not say what it does, so the one for
//! which the same arguments may be no retry.

use effectgate_core::call::State;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Actor, Advance, Event, FindForerunner, Intent, Record};
use effectgate_core::policy::Decision;
use effectgate_core::proposal::Proposal;
use effectgate_sandbox::Changes;
use serde::Deserialize;

use crate::catalog::Entry;
use crate::engine::decide::draft;
use crate::engine::{Caller, Engine};
use crate::request::CallRequest;

impl Engine {
    /// Publishing the same paths is no retry once the files have changed. So the call that is pending with
    /// the old contents is cancelled, and one that was rejected is repeated, which asks a person again.
    pub(in crate::engine) async fn supersede(
        &self,
        caller: Caller<'_>,
        tool: &Entry,
        proposal: &Proposal,
        request: &CallRequest,
        intent: &mut Intent,
    ) -> Result<(), Error> {
        let Some(Record { id, state, .. }) =
            self.store.query(FindForerunner(intent.clone())).await?
        else {
            return Ok(());
        };
        let ruling = self.decide(caller, tool, proposal.arguments()).await;
        if ruling.decision == Decision::Deny {
            return Ok(());
        }
        let draft = draft(caller, tool, id, intent.clone(), request, &ruling);
        let then = self.store.input(id).await?.and_then(|input| input.confirmation);
        let now = self.confirm(caller.revision, tool, &draft, proposal).await?;
        let [then, now] = [then, now].map(|diff| Changes::deserialize(diff?).ok());
        if then.zip(now).is_none_or(|(then, now)| then.contents().eq(now.contents())) {
            return Ok(());
        }
        if state == State::Rejected {
            intent.repeat_of = Some(id);
        } else {
            let reason = Some("its files have changed, and are being published anew".to_owned());
            // If a person has decided it meanwhile, the request gets that call.
            let _ = self
                .store
                .execute(Advance { id, event: Event::Cancel, by: Actor::Gate.into(), reason })
                .await?;
        }
        Ok(())
    }
}
