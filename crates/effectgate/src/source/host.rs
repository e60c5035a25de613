//! The one way from a source back into the running gate.

use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{AttemptToken, Owner};
use effectgate_core::question::Question;
use effectgate_core::secret::Scrubber;
use effectgate_store::Store;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::rust::call::ToolCall;
use super::sandbox::pool::Sandboxes;

/// What a source may ask of the gate that runs it.
#[async_trait]
pub(crate) trait Host: Send + Sync {
    fn store(&self) -> &Store;

    /// How long a claim lasts unless it is renewed.
    fn lease(&self) -> Duration;

    /// Cancelled once the gate begins to close.
    fn closing(&self) -> &CancellationToken;

    /// This process's sandboxes, which outlast revisions.
    fn sandboxes(&self) -> &Sandboxes;

    /// The [`binding`](super::Source::binding) that the source with this name has now.
    fn binding_of(&self, source: &str) -> Option<Digest>;

    /// Removes the configuration's secrets and `tenant`'s. It fails unless the loaded revision is active.
    async fn scrubber(&self, tenant: &str) -> Result<Scrubber, Error>;

    /// Takes up the pins that were just stored, and ends the held calls and grants of the `withdrawn` tools.
    async fn pins_changed(&self, tenant: &str, withdrawn: Vec<String>);

    /// Puts a tool's question to a person, and waits for the answer.
    async fn ask(&self, call: &ToolCall, question: Question) -> Result<Value, Error>;

    /// Serves the gate's interfaces on `listener`, as `agent`, until `ended` is cancelled.
    fn serve(
        &self,
        agent: Owner,
        attempt: Option<AttemptToken>,
        listener: TcpListener,
        ended: CancellationToken,
    );
}

/// The error for work that has outlived its gate.
pub(crate) fn gate_closed() -> Error {
    let hint = "Nothing was sent. Try again once a gate is running.";
    with_hint(Code::Unavailable, "the gate has closed", hint)
}
