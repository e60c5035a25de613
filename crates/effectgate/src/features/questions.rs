//! Putting questions to people, and taking their answers.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::action::Action;
use effectgate_core::call::{Call, CallId, State};
use effectgate_core::digest::Hasher;
use effectgate_core::error::{Code, Error, error, try_later};
use effectgate_core::ledger::{
    Actor, AttemptToken, Decider, Draft, InitialState, Intent, Read, Record, Requirements, RunRef,
    for_people_only,
};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{self, Agent, LevelRule, Origin, Selector, ToolPolicy};
use effectgate_core::proposal::{Proposal, ProposalParts};
use effectgate_core::question::{self, ASK, Question};
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_store::Admission;
use serde_json::{Value, json};

use crate::auth::principal::Principal;
use crate::ids;
use crate::node::Node;
use crate::pipeline::continuation::continuation_to_question;
use crate::pipeline::internal_read::bare_agent;
use crate::pipeline::wait::{self, MAX_WAIT};
use crate::pipeline::{Pipeline, view};
use crate::request::CallRequest;
use crate::revision::Revision;
use crate::source::rust::call::ToolCall;

/// Who puts a question.
struct Questioner<'a> {
    agent: &'a Agent,
    origin: Origin,
    attempt: Option<AttemptToken>,
    inferred_session: Option<&'a str>,
    /// The call whose tool asks; none if the agent itself does.
    call: Option<&'a ToolCall>,
}

/// An agent's question. It sends nothing, so no policy is asked.
pub(super) async fn ask(
    pipeline: &Pipeline,
    principal: &Principal,
    request: CallRequest,
) -> Result<Box<Call>, Error> {
    let questioner = Questioner {
        agent: &principal.agent.policy,
        origin: principal.origin,
        attempt: principal.attempt.clone(),
        inferred_session: principal.session_name(),
        call: None,
    };
    let (record, replayed) = put(pipeline, &principal.revision, questioner, &request).await?;
    pipeline.answer(principal, record, replayed, &request, None).await
}

/// A Rust tool's question, and its answer.
pub(crate) async fn ask_for_tool(
    pipeline: &Pipeline,
    call: &ToolCall,
    question: Question,
) -> Result<Value, Error> {
    let node = &*pipeline.node;
    let mut request = CallRequest::new(ASK, json!(question));
    request.idempotency_key =
        Some(format!("{} {}", call.key, Hasher::new("question").json(&request.arguments).finish()));
    let agent = bare_agent(&call.tenant, &call.agent);
    let stored = node.store.query(Read { id: call.id, by: Actor::Gate }).await?.ok();
    let attempt = stored.and_then(|call| call.run).map(RunRef::attempt_token);
    let questioner = Questioner {
        agent: &agent,
        origin: Origin::Library,
        attempt,
        inferred_session: None,
        call: Some(call),
    };
    let (mut record, _) = put(pipeline, &*node.current().await?, questioner, &request).await?;
    while !record.state.is_final() {
        if node.closing.is_cancelled() {
            let message = "the gate closed before the question was answered";
            return Err(try_later(Code::Unavailable, message, 1));
        }
        record = wait::watch_call(node, record, MAX_WAIT, State::is_final).await;
    }
    match view::show(node, record, &Actor::Gate).await? {
        Call { error: Some(error), .. } => Err(error),
        Call { result, .. } => {
            Ok(result.map(|mut result| result.body["answer"].take()).unwrap_or_default())
        }
    }
}

/// Takes the answer to a pending question.
pub(crate) async fn respond(
    node: &Node,
    id: CallId,
    answer: Value,
    decider: Decider,
) -> Result<Call, Error> {
    let by = &decider.actor;
    let record = node.store.query(Read { id, by: by.clone() }).await?;
    if !record.as_ref().is_ok_and(|question| question.thread.is_open_to_agent) {
        for_people_only(by)?;
    }
    let record = record?;
    let is_open_question = record.tool == ASK && record.state == State::Pending;
    let input = node.store.input(id).await?.filter(|_| is_open_question);
    let not_one = || {
        error(
            Code::AlreadyDecided,
            format!("the call is {}; only a pending question can be answered", record.state),
        )
    };
    let input = input.ok_or_else(not_one)?;
    let answered = question::accept(&question::read(&input.arguments)?, answer)?;
    let continuation =
        continuation_to_question(node, &record, input.input_request, &answered["answer"]).await?;
    let result = Outcome::value(answered).result.ok_or_else(not_one)?;
    view::show(node, node.store.respond(id, decider.clone(), &result, continuation).await?, by)
        .await
}

/// Stores a question, unless it is a retry, and says whether it was.
async fn put(
    pipeline: &Pipeline,
    revision: &Revision,
    Questioner { agent, origin, attempt: attempt_token, inferred_session, call }: Questioner<'_>,
    request: &CallRequest,
) -> Result<(Record, bool), Error> {
    let (_permit, question) =
        (pipeline.permit(&agent.tenant)?, question::read(&request.arguments)?);
    let tool = ToolPolicy {
        name: ASK.to_owned(),
        route: None,
        source: policy::GATE.to_owned(),
        tenants: Selector::default(),
        effect: Effect::Read,
        read_when: None,
        level: LevelRule::Fixed(Level::Safe),
        always_ask: true,
        asks_when: Vec::new(),
        is_composite: false,
        needs_attendance: false,
        is_withheld: false,
    };
    let (id, definition) = (ids::call(), Hasher::new("question").finish());
    // The same words from another call or conversation are another question, with its own answer.
    let given = json!([question, call.map(|call| call.key), request.session]);
    let contents = ProposalParts {
        definition,
        key: id,
        given: Some(&given),
        arguments: json!(question),
        action: Action::Local,
    };
    let proposal = Arc::new(Proposal::new(agent, &tool, contents));
    let mut requirements = Requirements::default();
    requirements.conditions.asks.push(policy::Asker::Always);
    let own_ttl = question.ttl.map_or(Duration::MAX, Duration::from_secs);
    let draft = Draft {
        id,
        intent: Intent {
            tenant: agent.tenant.clone(),
            agent: agent.name.clone(),
            session: request.session.clone(),
            fingerprint: proposal.fingerprint(),
            // An earlier "yes" does not answer a later question.
            dedupe: Dedupe::InFlight,
            key: request.key()?,
            repeat_of: request.repeat_of,
            approval_id: request.approval_id,
            plan: None,
            effect: Effect::Read,
            attempt_token,
        },
        profile: None,
        tool: tool.name,
        source: None,
        origin,
        turn: request.turn.clone(),
        inferred_session: inferred_session.map(str::to_owned),
        revision: revision.digest,
        grounds: call.map_or("the agent asks".into(), |it| format!("the tool of {} asks", it.id)),
        requirements,
        approval_ttl: revision.config.file.approval_ttl.0.min(own_ttl),
    };
    Ok(match pipeline.node.store.admit(draft, proposal, InitialState::Held).await? {
        Admission::Known(record) => (record, true),
        Admission::Stored(record) | Admission::Claimed(record, ..) => (record, false),
    })
}
