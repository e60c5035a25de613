//! Continuing a call whose MCP server wants more input.

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{Continuation, ContinuationKind, Record};
use effectgate_core::mcp::InputRequest;
use effectgate_core::proposal::Proposal;
use effectgate_store::Input;
use serde_json::{Value, json};

use crate::ids;
use crate::node::Node;
use crate::source::tool::CatalogTool;

/// What follows a call whose server has made this `input_request`.
pub(super) fn continuation_to_call(
    node: &Node,
    tool: &CatalogTool,
    proposal: &Proposal,
    input_request: Option<&InputRequest>,
) -> Option<Continuation> {
    let input_request = input_request?;
    let continuation = match input_request.question(&tool.policy.name) {
        Some(question) => {
            let is_open_to_agent = tool.traits.agent_answers;
            let input = Input {
                arguments: json!(question),
                input_request: Some(input_request.clone()),
                ..Input::default()
            };
            continuation(node, ContinuationKind::Question { is_open_to_agent }, &input)
        }
        None => {
            let (arguments, request) = (proposal.arguments().clone(), proposal.action().view());
            let extra_params = input_request.extra_params(&Value::Null);
            let input = Input { arguments, request, extra_params, ..Input::default() };
            continuation(node, ContinuationKind::Call, &input)
        }
    };
    continuation.ok()
}

/// The call that a server's `question` is about, and what continues that once it has this `answer`.
pub(crate) async fn continuation_to_question(
    node: &Node,
    question: &Record,
    input_request: Option<InputRequest>,
    answer: &Value,
) -> Result<Option<(CallId, Continuation)>, Error> {
    let Some((call, input_request)) = question.thread.follows.zip(input_request) else {
        return Ok(None);
    };
    let forgotten =
        || error(Code::Expired, "the call that it is about is older than the gate's retention");
    let input = node.store.input(call).await?.ok_or_else(forgotten)?;
    let input = Input { extra_params: input_request.extra_params(answer), ..input };
    Ok(Some((call, continuation(node, ContinuationKind::Call, &input)?)))
}

fn continuation(node: &Node, kind: ContinuationKind, input: &Input) -> Result<Continuation, Error> {
    let (id, ttl) = (ids::call(), node.revision().config.file.approval_ttl.0);
    Ok(Continuation { id, input: node.store.seal_input(id, input)?, kind, ttl })
}
