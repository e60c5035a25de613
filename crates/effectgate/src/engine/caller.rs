//! Who makes a call, and what follows from that alone.

use std::sync::Arc;

use effectgate_core::call::{Call, CallId};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::json::weight_of;
use effectgate_core::ledger::Pass;
use effectgate_core::policy::{Origin, Ruling};
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::shape::Shape;
use effectgate_core::tool::Effect;
use effectgate_load::{Part, metered};
use serde_json::Value;

use super::view;
use crate::catalog::{Entry, unknown_tool};
use crate::request::CallRequest;
use crate::revision::{AgentProfile, Revision};

/// An authenticated agent, under the revision that will decide its call.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) revision: &'a Arc<Revision>,
    pub(crate) agent: &'a AgentProfile,
    pub(crate) origin: Origin,
    /// Its place in a run.
    pub(crate) pass: Option<&'a Pass>,
}

impl<'a> Caller<'a> {
    pub(super) fn resolve(&self, request: &CallRequest) -> Result<&'a Arc<Entry>, Error> {
        let tool = self
            .revision
            .catalog
            .get(Some(&self.agent.policy.tenant), &request.tool)
            .filter(|tool| self.agent.policy.sees(&tool.policy));
        let tool = tool.ok_or_else(unknown_tool)?;
        // Where the arguments decide the effect, this check comes with the call's intent.
        if tool.policy.read_when.is_none() {
            check_effect(request, tool.policy.effect)?;
        }
        Ok(tool)
    }

    /// [`Caller::resolve`] alone, for a door that has not parsed the arguments yet.
    pub(crate) fn require_tool(&self, name: &str) -> Result<(), Error> {
        self.resolve(&CallRequest::new(name, Value::Null)).map(drop)
    }

    /// Takes the arguments out of `request`, and makes the proposal of the call `id`, or finds their faults.
    /// The outer error means that there is no room for them.
    pub(super) async fn propose(
        &self,
        tool: &Entry,
        request: &mut CallRequest,
        id: CallId,
    ) -> Result<Result<Proposal, Vec<Fault>>, Error> {
        metered(|is_trial| {
            let arguments =
                if is_trial { request.arguments.clone() } else { request.arguments.take() };
            let proposal =
                tool.propose(&self.agent.policy, request.session.as_deref(), arguments, id);
            // JSON text in a string has become a tree just now.
            Part::Request.grow_now(proposal.as_ref().map_or(0, |it| weight_of(it.arguments())))?;
            Ok(proposal)
        })
        .await
    }

    /// The `origin` that rules see. A run's is the same by every door.
    pub(super) fn origin_for_rules(&self) -> Origin {
        match self.pass {
            Some(Pass { ceiling: Some(_), .. }) => Origin::Schedule,
            Some(_) => Origin::Run,
            None => self.origin,
        }
    }

    /// Refuses what `ruling` denies, and what is beyond unattended work.
    pub(super) fn abide_by(&self, ruling: &Ruling, tool: &Entry) -> Result<(), Error> {
        ruling.check(&self.agent.policy, &tool.policy, self.pass.and_then(|pass| pass.ceiling))
    }

    /// Gives a run sandboxes of its own, whose calls are then that run's too.
    pub(super) fn confine(&self, tool: &Entry, request: &mut CallRequest) {
        if let Some(pass) = self.pass.filter(|_| tool.adapter.sandbox().is_some()) {
            let own = request.session.take().map(|name| format!("/{name}"));
            request.session = Some(format!("{}{}", pass.run, own.unwrap_or_default()));
        }
    }

    pub(super) fn shape(&self, call: &mut Call, shape: &Shape) {
        view::shape(call, shape, Some(self.agent), self.origin);
    }
}

/// Refuses a write where only a read was asked for.
pub(super) fn check_effect(request: &CallRequest, effect: Effect) -> Result<(), Error> {
    if !request.read_only || effect == Effect::Read {
        return Ok(());
    }
    let hint = "Nothing was sent. Make it an ordinary call: on MCP, with gate_call.";
    Err(with_hint(Code::Denied, "this tool is a write, and only a read was asked for", hint))
}
