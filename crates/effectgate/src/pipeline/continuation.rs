//! Continuing a call whose MCP server wants more input.

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_core::ledger::{Record, Sequel, SequelKind};
use effectgate_core::mcp::Demand;
use effectgate_core::proposal::Proposal;
use effectgate_store::Input;
use serde_json::{Value, json};

use crate::ids;
use crate::node::Node;
use crate::source::tool::CatalogTool;

/// What follows a call whose server has made this `demand`.
pub(super) fn sequel_to_call(
    node: &Node,
    tool: &CatalogTool,
    proposal: &Proposal,
    demand: Option<&Demand>,
) -> Option<Sequel> {
    let demand = demand?;
    let sequel = match demand.question(&tool.policy.name) {
        Some(question) => {
            let is_open_to_agent = tool.traits.agent_answers;
            let input = Input {
                arguments: json!(question),
                demand: Some(demand.clone()),
                ..Input::default()
            };
            sequel(node, SequelKind::Question { is_open_to_agent }, &input)
        }
        None => {
            let (arguments, request) =
                (proposal.arguments().clone(), proposal.request().map(HttpRequest::view));
            let continuation = demand.continuation(&Value::Null);
            sequel(
                node,
                SequelKind::Call,
                &Input { arguments, request, continuation, ..Input::default() },
            )
        }
    };
    sequel.ok()
}

/// The call that a server's `question` is about, and what continues that once it has this `answer`.
pub(crate) async fn sequel_to_question(
    node: &Node,
    question: &Record,
    demand: Option<Demand>,
    answer: &Value,
) -> Result<Option<(CallId, Sequel)>, Error> {
    let Some((call, demand)) = question.thread.follows.zip(demand) else { return Ok(None) };
    let forgotten =
        || error(Code::Expired, "the call that it is about is older than the gate's retention");
    let input = node.store.input(call).await?.ok_or_else(forgotten)?;
    let input = Input { continuation: demand.continuation(answer), ..input };
    Ok(Some((call, sequel(node, SequelKind::Call, &input)?)))
}

fn sequel(node: &Node, kind: SequelKind, input: &Input) -> Result<Sequel, Error> {
    let (id, ttl) = (ids::call(), node.revision().config.file.approval_ttl.0);
    Ok(Sequel { id, input: node.store.seal_input(id, input)?, kind, ttl })
}
