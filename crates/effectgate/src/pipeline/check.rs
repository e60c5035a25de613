//! The pipeline's first step: finding the tool, and making a proposal of the agent's arguments.

use std::sync::Arc;

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::json::weight_of;
use effectgate_core::ledger::{AttemptToken, Intent};
use effectgate_core::proposal::{Attachment, Proposal};
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect};
use effectgate_load::{Part, metered};
use serde_json::Value;

use super::observe;
use crate::auth::principal::Principal;
use crate::request::CallRequest;
use crate::revision::catalog::unknown_tool;
use crate::source::adapter::Subcall;
use crate::source::tool::CatalogTool;

/// A call whose tool exists for its agent, and whose arguments are normalised and valid.
#[derive(Clone)]
pub(crate) struct Checked<'a> {
    pub(crate) principal: &'a Principal,
    pub(crate) tool: &'a Arc<CatalogTool>,
    /// The id that the call will have, if it is a new one.
    pub(crate) id: CallId,
    pub(crate) proposal: Arc<Proposal>,
    /// The calls that it stands for, if its tool is a composite.
    pub(crate) subcalls: Vec<Subcall>,
}

/// What an agent has given for a call.
pub(crate) struct Given {
    pub(crate) arguments: Value,
    pub(crate) attachment: Option<Attachment>,
}

impl From<Value> for Given {
    fn from(arguments: Value) -> Self {
        Self { arguments, attachment: None }
    }
}

/// Why a request gets no further than [`check`].
pub(crate) enum Unfit {
    Arguments(Vec<Fault>),
    Refused(Error),
}

/// Checks a request for the call `id`, and takes its arguments out of it.
pub(crate) async fn check<'a>(
    principal: &'a Principal,
    request: &mut CallRequest,
    id: CallId,
) -> Result<Checked<'a>, Unfit> {
    let tool = resolve(principal, &request.tool)?;
    if let Some(hint) = tool.traits.needs_protocol.filter(|_| !request.is_translated) {
        return Err(with_hint(Code::BadRequest, "this tool cannot be called directly", hint).into());
    }
    // Where the arguments decide the effect, that is checked with the call's intent.
    if tool.policy.read_when.is_none() {
        require_effect(request, tool.policy.effect)?;
    }
    observe::name_tool(tool);
    // A run has state of its own, such as sandboxes, whose calls are then that run's too.
    if let Some(attempt) = principal.attempt.as_ref().filter(|_| tool.traits.is_stateful) {
        let own = request.session.take().map(|name| format!("/{name}"));
        request.session = Some(format!("{}{}", attempt.run, own.unwrap_or_default()));
    }
    metered(|is_trial| {
        let arguments = if is_trial { request.arguments.clone() } else { request.arguments.take() };
        let given = Given { arguments, attachment: request.attachment.clone() };
        let checked = Checked::new(principal, tool, request.session.as_deref(), given, id);
        let checked = checked.map_err(Unfit::Arguments)?;
        // JSON text in a string has become a tree just now.
        Part::Request.grow_now(weight_of(checked.proposal.arguments()))?;
        Ok(checked)
    })
    .await
}

/// The tool with this name or route, if it exists for the agent.
pub(crate) fn resolve<'a>(
    principal: &'a Principal,
    name: &str,
) -> Result<&'a Arc<CatalogTool>, Error> {
    let tool = principal.revision.catalog.get(Some(principal.tenant()), name);
    tool.filter(|tool| principal.agent.policy.sees(&tool.policy)).ok_or_else(unknown_tool)
}

impl<'a> Checked<'a> {
    /// Normalises and validates the arguments that an agent gives to `tool`.
    pub(crate) fn new(
        principal: &'a Principal,
        tool: &'a Arc<CatalogTool>,
        session: Option<&str>,
        given: impl Into<Given>,
        id: CallId,
    ) -> Result<Self, Vec<Fault>> {
        let Given { arguments, attachment } = given.into();
        let proposal = tool.propose(&principal.agent.policy, session, arguments, id)?;
        Self::of(principal, tool, proposal.attaching(attachment))
    }

    /// [`Checked::new`], for arguments that were accepted before, and so hold what the gate has added.
    pub(crate) fn again(
        principal: &'a Principal,
        tool: &'a Arc<CatalogTool>,
        session: Option<&str>,
        stored: impl Into<Given>,
        key: CallId,
    ) -> Result<Self, Vec<Fault>> {
        let Given { arguments, attachment } = stored.into();
        let proposal = tool.propose_again(&principal.agent.policy, session, arguments, key)?;
        Self::of(principal, tool, proposal.attaching(attachment))
    }

    fn of(
        principal: &'a Principal,
        tool: &'a Arc<CatalogTool>,
        proposal: Proposal,
    ) -> Result<Self, Vec<Fault>> {
        let subcalls = tool.adapter.subcalls(proposal.arguments())?;
        if !subcalls.iter().all(|it| principal.agent.policy.sees(&it.tool.policy)) {
            return Err(vec![Fault::new("", unknown_tool().message)]);
        }
        Ok(Self { principal, tool, id: proposal.key(), proposal: Arc::new(proposal), subcalls })
    }

    /// What the policy judges, each as a tool with its arguments: the call itself, or else its subcalls.
    pub(super) fn judged(&self) -> impl Iterator<Item = (&CatalogTool, &Value)> {
        let own = self.subcalls.is_empty().then(|| (&**self.tool, self.proposal.arguments()));
        own.into_iter().chain(self.subcalls.iter().map(|it| (&*it.tool, &*it.arguments)))
    }

    /// What tells this call from a retry.
    pub(crate) fn intent(&self, request: &CallRequest) -> Result<Intent, Error> {
        intent(self.tool, &self.proposal, request, self.principal.attempt.as_ref())
    }
}

impl From<Error> for Unfit {
    fn from(refusal: Error) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Unfit> for Error {
    fn from(unfit: Unfit) -> Self {
        match unfit {
            Unfit::Arguments(faults) => invalid_arguments(&faults),
            Unfit::Refused(refusal) => refusal,
        }
    }
}

pub(super) fn intent(
    tool: &CatalogTool,
    proposal: &Proposal,
    request: &CallRequest,
    attempt: Option<&AttemptToken>,
) -> Result<Intent, Error> {
    require_effect(request, proposal.effect())?;
    Ok(Intent {
        tenant: proposal.tenant().to_owned(),
        agent: proposal.agent().to_owned(),
        session: request.session.clone(),
        fingerprint: proposal.fingerprint(),
        effect: proposal.effect(),
        dedupe: match proposal.effect() {
            Effect::Read => tool.dedupe_of_read(),
            // Whoever asks for a later page means the write that gave the first.
            _ if request.shape.offset > 0 => Dedupe::Window,
            _ => tool.dedupe,
        },
        key: request.key()?,
        repeat_of: request.repeat_of,
        approval_id: request.approval_id,
        plan: request.plan,
        attempt_token: attempt.cloned(),
    })
}

/// Refuses a write where only a read was asked for.
fn require_effect(request: &CallRequest, effect: Effect) -> Result<(), Error> {
    if !request.read_only || effect == Effect::Read {
        return Ok(());
    }
    let hint = "Nothing was sent. Make it an ordinary call: on MCP, with gate_call.";
    Err(with_hint(Code::Denied, "this tool is a write, and only a read was asked for", hint))
}
