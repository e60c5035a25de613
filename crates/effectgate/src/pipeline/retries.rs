//! When the pipeline looks for the earlier call that a request retries. The rules are the ledger's, in
//! [`Recognise`], which the commit that stores a call also applies, under its lock.

use std::time::Duration;

use effectgate_core::action::Action;
use effectgate_core::call::{CallId, State};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{
    Actor, Advance, Event, FindSuperseded, Intent, Recognise, Recognition, Record, Repeat,
};
use effectgate_core::policy::Decision;
use effectgate_core::tool::Effect;
use effectgate_load::{boxed, metered};
use tokio::time::sleep;

use super::NewCall;
use super::check::{Checked, Given, Unfit};
use super::confirm::confirm;
use super::decide::decide;
use super::route::History;
use crate::node::Node;
use crate::request::CallRequest;

/// How long a write that has skipped the look may wait for a credential or a connection before it looks after
/// all. The call that it retries may end meanwhile, and it would then count as new.
const PATIENCE: Duration = Duration::from_millis(10);

/// When a request is compared with the agent's earlier calls.
pub(super) enum Look {
    /// It is a plain read, and no stored call could answer it.
    Never,
    Now,
    /// It goes straight to the commit that claims it, which looks anyway. That saves most writes a query.
    AtCommit,
}

pub(super) fn when_to_look(
    node: &Node,
    NewCall { decided, intent, request, .. }: &NewCall<'_>,
) -> Look {
    let Checked { principal, tool, proposal, .. } = &decided.checked;
    let names_a_call = intent.approval_id.is_some() || intent.attempt_token.is_some();
    if intent.effect == Effect::Read {
        let may_be_step =
            intent.plan.is_some() || node.db_snapshot().has_plan(&principal.agent.policy);
        return if names_a_call || may_be_step || intent.key.is_some() {
            Look::Now
        } else {
            Look::Never
        };
    }
    // Whatever comes before the commit must be harmless to do for a retry, and must not refuse it.
    let only_connects = !matches!(proposal.action(), Action::Local)
        && !tool.confirms_when_held()
        && !tool.traits.needs_confirmation
        && !tool.traits.is_stateful
        && !tool.takes_secrets();
    let is_settled = decided.is_unconditional() && node.setup.hook.is_none();
    let means_earlier = names_a_call || intent.repeat_of.is_some() || request.shape.offset > 0;
    if only_connects && is_settled && !means_earlier { Look::AtCommit } else { Look::Now }
}

/// [`Checked::intent`], with what the tool knows that bears on retries.
pub(super) async fn intent(
    node: &Node,
    checked: &Checked<'_>,
    request: &CallRequest,
) -> Result<Intent, Error> {
    let (Checked { principal, tool, proposal, .. }, mut intent) =
        (checked, checked.intent(request)?);
    let resumed =
        principal.attempt.as_ref().filter(|it| it.attempt().is_some_and(|number| number > 1));
    if let Some(attempt) = resumed.filter(|_| tool.traits.is_stateful)
        && let Some(scratch) = tool.adapter.scratch(&*node.host()?, proposal, attempt.run).await?
    {
        intent.attempt_token = Some(attempt.using(scratch));
    }
    if tool.traits.confirms_with_diff {
        boxed(|| supersede(node, checked, request, &mut intent)).await?;
    }
    Ok(intent)
}

/// Goes on with a request that is no retry. It takes the `key` of a call that it makes up for, which was
/// found not to have happened.
pub(super) async fn take_as_new(
    call: &mut NewCall<'_>,
    repeat: Option<Repeat>,
    key: Option<CallId>,
) -> Result<History, Error> {
    let Checked { principal, tool, proposal, .. } = &mut call.decided.checked;
    if let Some(key) = key {
        let session = call.request.session.as_deref();
        let again = metered(|_| {
            let stored = Given {
                arguments: proposal.arguments().clone(),
                attachment: proposal.attachment().cloned(),
            };
            Checked::again(principal, tool, session, stored, key)
        });
        *proposal = again.await.map_err(Unfit::Arguments)?.proposal;
    }
    if proposal.effect() == Effect::Write && call.request.shape.offset > 0 {
        let hint =
            "Nothing was sent. Get further pages by the earlier call's id: on MCP, with gate_wait.";
        let message = "`offset` asks for a later page, but this would be a new write";
        return Err(with_hint(Code::BadRequest, message, hint));
    }
    Ok(if repeat.is_some_and(Repeat::needs_a_person) {
        History::NeedsPerson
    } else {
        History::Clear
    })
}

/// For [`Look::AtCommit`]: the call that a request retries, once getting ready has taken too long. Any refusal
/// is left to the commit.
pub(super) async fn look_if_slow(node: &Node, intent: &Intent) -> Option<Record> {
    sleep(PATIENCE).await;
    match boxed(|| node.store.query(Recognise(intent.clone()))).await {
        Ok(Ok(Recognition::Known(record))) => Some(*record),
        _ => None,
    }
}

/// For [`Look::AtCommit`]: looks once the commit has failed, since a retry needs no commit to get its call.
pub(super) async fn look_after_failure(
    node: &Node,
    call: &NewCall<'_>,
    failure: Error,
) -> Result<Recognition, Error> {
    let Ok(found) = node.store.query(Recognise(call.intent.clone())).await else {
        return Err(failure);
    };
    match found? {
        // The commit landed after all, and this is no retry.
        Recognition::Known(record) if record.id == call.decided.checked.id => Err(failure),
        Recognition::New { key: None, .. } => Err(failure),
        found => Ok(found),
    }
}

/// For a tool whose confirmation is a diff, a request with an earlier call's arguments is no retry if the diff has
/// changed since. A pending earlier call is then cancelled. A rejected one is repeated, which asks a person again.
async fn supersede(
    node: &Node,
    checked: &Checked<'_>,
    request: &CallRequest,
    intent: &mut Intent,
) -> Result<(), Error> {
    let Checked { principal, tool, proposal, .. } = checked;
    let Some(Record { id, state, .. }) = node.store.query(FindSuperseded(intent.clone())).await?
    else {
        return Ok(());
    };
    let decided = decide(node, Checked { id, ..checked.clone() }).await;
    if decided.ruling.decision == Decision::Deny {
        return Ok(());
    }
    let then = node.store.input(id).await?.and_then(|input| input.confirmation);
    let now =
        confirm(node, &principal.revision, tool, &decided.draft(intent.clone(), request), proposal)
            .await?;
    if then.zip(now).is_none_or(|(then, now)| !tool.adapter.diff_has_changed(then, now)) {
        return Ok(());
    }
    if state == State::Rejected {
        intent.repeat_of = Some(id);
    } else {
        let reason = Some("its files have changed, and are being published anew".to_owned());
        // If a person has decided it meanwhile, the request gets that call.
        let _ = node
            .store
            .execute(Advance { id, event: Event::Cancel, by: Actor::Gate.into(), reason })
            .await?;
    }
    Ok(())
}
