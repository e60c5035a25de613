//! An agent's request for a call, from whichever interface it came.

use effectgate_core::call::Call;
use effectgate_core::error::Error;
use effectgate_core::question::ASK;
use effectgate_egress::Listener;
use effectgate_load::{boxed, heavy, within_callers_task};

use super::{questions, runs};
use crate::auth::identity::Identity;
use crate::auth::principal::Principal;
use crate::pipeline::{Pipeline, observe};
use crate::request::CallRequest;

/// Authenticates the request, counts it against the agent's rate, and hands it to the pipeline.
pub(crate) async fn call(
    pipeline: &Pipeline,
    identity: &Identity,
    request: CallRequest,
    listener: Option<Listener>,
) -> Result<Box<Call>, Error> {
    let (node, actor) = (&*pipeline.node, &identity.actor);
    let noted = identity.inferred_session.as_ref().map(|session| (session, request.tool.clone()));
    let answering = async {
        let principal = &identity.principal(node, &[&request.tool]).await?;
        // The request that it was made of has been counted.
        if !request.is_translated {
            pipeline.admit_rate(principal)?;
        }
        if identity.is_attempt() {
            heavy(|| identity.keep_id_out(&request.arguments)).await?;
        }
        let call = call_as(pipeline, principal, request, listener).await?;
        identity.check_token(node).map(|()| call)
    };
    let answering = observe::call(node, actor, identity.interface, answering);
    let answer = within_callers_task(actor, answering).await;
    answer.inspect_err(|refusal| noted.iter().for_each(|(it, tool)| it.note_refusal(tool, refusal)))
}

/// Makes a call, or asks a question, for a principal that has passed [`Pipeline::admit_rate`].
pub(crate) async fn call_as(
    pipeline: &Pipeline,
    principal: &Principal,
    request: CallRequest,
    listener: Option<Listener>,
) -> Result<Box<Call>, Error> {
    // These futures are large, and would be copied whole at each level above.
    let once = |request: CallRequest, listener| match request.tool == ASK {
        true => boxed(|| questions::ask(pipeline, principal, request)),
        false => boxed(|| pipeline.call(principal, request, listener)),
    };
    let Some(attempt) = &principal.attempt else { return once(request, listener).await };
    boxed(|| {
        runs::between_checkpoints(&pipeline.node, attempt, || {
            once(request.clone(), listener.clone())
        })
    })
    .await
}
