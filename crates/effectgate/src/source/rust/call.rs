//! What a Rust tool's closures are given, and how they fail.

use std::sync::Weak;

use effectgate_core::call::CallId;
use effectgate_core::proposal::Proposal;
use effectgate_core::question::Question;
use serde_json::Value;
use tokio::sync::watch;

use crate::source::host::Host;

/// What a [`Tool`](crate::Tool)'s closure is given.
#[derive(Debug)]
#[non_exhaustive]
pub struct ToolCall {
    /// The call's id.
    pub id: CallId,
    /// What to store with the effect, and to pass on as an idempotency key. It is the call's id or, for
    /// a call that makes up for one that was found absent, that one's.
    pub key: CallId,
    /// The agent's tenant.
    pub tenant: String,
    /// The agent.
    pub agent: String,
    /// The arguments, normalised and valid.
    pub arguments: Value,
    /// What the tool's [`confirm`](crate::Tool::confirm) read when the call was made.
    pub confirmation: Option<Value>,
    host: Weak<dyn Host>,
    /// How many of the call's questions wait for an answer.
    asking: watch::Sender<usize>,
}

impl ToolCall {
    /// Puts a question to a person, and waits for the answer. The tool's time-out does not run meanwhile.
    ///
    /// The question is durable, and is asked once for each call: asking it again, as a lookup may after a
    /// crash, gives the same answer. It is an error if it is declined, is cancelled or expires. That error
    /// leaves a write `unknown`, so return [`ToolError::failed`] in its place if nothing has been done yet.
    pub async fn ask(&self, question: Question) -> Result<Value, ToolError> {
        struct Waiting<'a>(&'a watch::Sender<usize>);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.send_modify(|count| *count -= 1);
            }
        }
        let host = self.host.upgrade().ok_or_else(|| ToolError::unknown("the gate has closed"))?;
        self.asking.send_modify(|count| *count += 1);
        let _waiting = Waiting(&self.asking);
        Ok(host.ask(self, question).await?)
    }

    pub(super) fn new(
        id: CallId,
        key: CallId,
        (tenant, agent): (&str, &str),
        arguments: Value,
        host: Weak<dyn Host>,
    ) -> Self {
        let (tenant, agent) = (tenant.to_owned(), agent.to_owned());
        let asking = watch::Sender::new(0);
        Self { id, key, tenant, agent, arguments, confirmation: None, host, asking }
    }

    pub(super) fn of(id: CallId, proposal: &Proposal, host: Weak<dyn Host>) -> Self {
        let caller = (proposal.tenant(), proposal.agent());
        Self::new(id, proposal.key(), caller, proposal.arguments().clone(), host)
    }

    pub(super) fn asking(&self) -> watch::Receiver<usize> {
        self.asking.subscribe()
    }
}

/// A [`Tool`](crate::Tool) did not succeed. The agent reads the message.
///
/// Any error converts into one with `?`, and then leaves a write's outcome unknown: the gate cannot
/// know how far the tool had got.
#[derive(Debug)]
pub struct ToolError {
    pub(super) message: String,
    pub(super) certain: bool,
}

impl ToolError {
    /// The tool certainly had no effect. The call is `failed`, and the agent may make it again.
    pub fn failed(message: impl Into<String>) -> Self {
        Self { message: message.into(), certain: true }
    }

    /// The tool may have had its effect. A write is `unknown`, and is never run again.
    pub fn unknown(message: impl Into<String>) -> Self {
        Self { message: message.into(), certain: false }
    }
}

impl<E: std::error::Error> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::unknown(error.to_string())
    }
}
