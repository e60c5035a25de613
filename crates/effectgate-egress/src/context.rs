//! All that sending one call takes, besides its proposal. None of it comes from the agent.

use std::sync::Arc;

use bytes::Bytes;
use effectgate_core::action::Action;
use effectgate_core::call::CallId;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::{Filter, Head, Namer, ReplyRules};
use effectgate_core::secret::{Scrubber, reference};
use effectgate_core::stream::StreamEvent;
use effectgate_store::{Vault, is_sabotaged};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::auth::{Credential, Keyring};

/// How many events may wait for a listener before the upstream has to.
const MAX_WAITING: usize = 16;

/// One call's circumstances.
#[derive(Clone)]
pub struct Context {
    /// The call.
    pub id: CallId,
    /// The tool's name.
    pub tool: String,
    /// The way to its tenant's secrets.
    pub keyring: Keyring,
    /// The tenant's secrets, as they were when the call began.
    pub vault: Arc<Vault>,
    /// Removes every secret that was known when the call began.
    pub scrubber: Scrubber,
    /// What the operator says of the tool's replies.
    pub rules: Arc<ReplyRules>,
    /// Random bits from which references are made; none if the outcome will not be stored.
    pub entropy: Option<u128>,
    /// The call's request with secrets in the place of its references, if it has any.
    pub filled: Option<Action>,
    /// How large its reply may be, by its plan's budget.
    pub allowance: Option<u64>,
    /// Reads the reply, if the service speaks a protocol of its own over HTTP.
    pub reader: Option<Arc<dyn ReplyReader>>,
    /// Who gets a streamed reply as it comes.
    pub listener: Option<Listener>,
    /// Ends a stream or a long call, because the gate is closing or the call has been cancelled.
    pub cutoff: CancellationToken,
}

/// Makes an outcome of a whole reply whose status does not tell, since the protocol has its verdict in the body.
pub trait ReplyReader: Send + Sync {
    /// All that the outcome has of the reply must have passed `filter`. `body` is the reason why there is none, if so.
    fn outcome(
        &self,
        filter: Filter,
        proposal: &Proposal,
        head: Head,
        body: Result<Vec<u8>, String>,
    ) -> Outcome;
}

/// Takes a streamed reply as it comes. One that goes away does not end the stream; `abort` does.
#[derive(Clone)]
pub struct Listener {
    pieces: mpsc::Sender<Piece>,
    /// Ends the stream.
    pub abort: CancellationToken,
}

/// A part of a streamed reply, filtered.
#[derive(Debug)]
pub enum Piece {
    /// The reply's head. It comes first, and only for a success.
    Head(CallId, Head),
    /// An event.
    Event(StreamEvent),
    /// A part of a reply in the source's own protocol.
    Bytes(Bytes),
    /// Word from a tool that is still at work.
    Progress(Progress),
}

/// How far a tool has got.
#[derive(Debug)]
pub struct Progress {
    /// The work done so far, which only rises.
    pub progress: f64,
    /// The work to be done in all, if that is known.
    pub total: Option<f64>,
    /// The tool's own words about its progress.
    pub message: Option<String>,
}

impl Listener {
    /// A listener, and where its pieces come out. They end when the last clone is dropped.
    pub fn new() -> (Self, mpsc::Receiver<Piece>) {
        let (pieces, receiver) = mpsc::channel(MAX_WAITING);
        (Self { pieces, abort: CancellationToken::new() }, receiver)
    }

    /// How many pieces it has not taken yet.
    pub(crate) fn waiting(&self) -> usize {
        MAX_WAITING - self.pieces.capacity()
    }

    /// Hands it a piece, once it has room. It says whether the listener is still there.
    pub async fn send(&self, piece: Piece) -> bool {
        self.pieces.send(piece).await.is_ok()
    }

    /// Hands it a piece that a later one makes up for, unless it is behind.
    pub fn offer(&self, piece: Piece) {
        let _ = self.pieces.try_send(piece);
    }
}

impl Context {
    /// The outcome of a call that went to no service, and has given `body`.
    pub fn outcome(&self, proposal: &Proposal, body: Value) -> Outcome {
        self.filter(proposal, None)
            .value(proposal.effect(), proposal.arguments(), body)
            .within(self.allowance)
    }

    /// Removes every secret that was known, and the credential that the request had.
    pub(crate) fn scrubber(&self, credential: Option<&Credential>) -> Scrubber {
        if is_sabotaged("scrubber") {
            return Scrubber::default();
        }
        credential.iter().fold(self.scrubber.clone(), |all, own| all.and(&own.scrubber))
    }

    /// [`Self::scrubber`] with the vault's newest secrets, if the vault has changed since it was `seen`.
    pub(crate) async fn newer_scrubber(
        &self,
        credential: Option<&Credential>,
        seen: &mut Arc<Vault>,
    ) -> Option<Scrubber> {
        let Keyring { store, tenant } = &self.keyring;
        *seen = store.vault(tenant).await.ok().filter(|vault| !Arc::ptr_eq(vault, seen))?;
        Some(self.scrubber(credential).and(&seen.scrubber()))
    }

    pub(crate) fn filter(&self, proposal: &Proposal, credential: Option<&Credential>) -> Filter {
        let namer = self.entropy.is_some().then(|| self.namer(proposal));
        Filter::new(Arc::clone(&self.rules), self.scrubber(credential), namer)
            .answering(proposal.action().http())
    }

    /// A secret that is captured again keeps its reference, so that reading it often fills no vault.
    pub(crate) fn namer(&self, proposal: &Proposal) -> Namer {
        let (vault, agent, tool) =
            (Arc::clone(&self.vault), proposal.agent().to_owned(), self.tool.clone());
        let mut bits = self.entropy.unwrap_or_default();
        Box::new(move |secret| {
            bits = bits.wrapping_add(1);
            vault.reference_of(&agent, &tool, secret).map_or_else(|| reference(bits), str::to_owned)
        })
    }
}
