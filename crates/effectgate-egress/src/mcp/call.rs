//! Sending one call to an MCP server, once.

use std::pin::pin;
use std::sync::Arc;

use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::json::weight_of;
use effectgate_core::mcp::jsonrpc::Message;
use effectgate_core::mcp::{Answer, Feature, meta};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::tool::Effect;
use effectgate_load::{self as load, Part, heavy};
use effectgate_store::Claim;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::list::List;
use super::message::Outgoing;
use super::peer::{GRACE, McpPeer};
use super::transport::{OnProgress, Opening, Transport, silence};
use crate::context::{Context, Piece, Progress};
use crate::upstream::{unclaimed_write, unprepared};

/// A call that lacks only its claim.
pub struct McpPrepared {
    peer: Arc<McpPeer>,
    opening: Opening,
    context: Context,
    extra_params: Map<String, Value>,
    /// Read before the claim, since a large one waits for its turn. It is none if the request is no message.
    body: Option<Body>,
    /// The digest of the proposal that `context` is for.
    digest: Digest,
}

/// The body of a proposal's request: the JSON-RPC message, short of what each hop adds.
#[derive(Deserialize)]
struct Body {
    method: String,
    params: Map<String, Value>,
}

impl McpPeer {
    /// Connects for one call, whose parameters gain `continuation`. An error means `not_sent`.
    pub async fn prepare(
        self: Arc<Self>,
        proposal: &Proposal,
        mut context: Context,
        extra_params: Map<String, Value>,
    ) -> Result<McpPrepared, Error> {
        let action = context.filled.as_ref().unwrap_or(proposal.action());
        let body = heavy(|| serde_json::from_slice(action.payload()?).ok()).await;
        let opening = self.transport.open().await?;
        context.scrubber = context.scrubber.and(&self.transport.scrubber());
        let digest = proposal.digest();
        Ok(McpPrepared { peer: self, opening, context, extra_params, body, digest })
    }
}

impl McpPrepared {
    /// Sends the request that `claim` holds, once.
    pub async fn send(self, claim: Claim) -> Outcome {
        let send = async { self.run(&*claim.spend()?).await };
        send.await.unwrap_or_else(Outcome::not_sent)
    }

    /// Sends a read, which needs no claim. A write is refused.
    pub async fn read(self, proposal: &Proposal) -> Outcome {
        match proposal.effect() {
            Effect::Read => self.run(proposal).await.unwrap_or_else(Outcome::not_sent),
            _ => unclaimed_write(),
        }
    }

    /// An error means that nothing was written.
    async fn run(self, proposal: &Proposal) -> Result<Outcome, Error> {
        let Self { peer, opening, context, extra_params, body, digest } = self;
        let Body { method, mut params } =
            body.filter(|_| proposal.digest() == digest).ok_or_else(unprepared)?;

        let answer = if let Some(member) = Feature::of(&method).and_then(Feature::items) {
            match peer.list(&method, member).await {
                List { items, fault: Some(fault) } if items.is_empty() => fault,
                List { items, fault } => {
                    let why = fault.and_then(|fault| fault.into_result().err());
                    let cut = why.map(|why| ("incomplete", why.into()));
                    Answer::Result([(member, Value::from(items))].into_iter().chain(cut).collect())
                }
            }
        } else {
            let mut about = json!({meta::CALL_ID: proposal.key()});
            if proposal.effect() == Effect::Write {
                // A server that honours keys must not take a continuation for a repeat.
                about[meta::IDEMPOTENCY_KEY] =
                    json!(if extra_params.is_empty() { proposal.key() } else { context.id });
            }
            params.extend(extra_params.into_iter().chain([("_meta".to_owned(), about)]));
            let mut message = peer.request(&method, params.into());
            let request = context.filled.as_ref().unwrap_or(proposal.action()).http();
            let given = request.iter().flat_map(|it| &it.headers);
            let mirrors = given.filter(|(name, _)| name.starts_with("mcp-param-"));
            message.headers.extend(mirrors.cloned());
            peer.note(exchange(&peer, opening, message, proposal, &context).await)
        };

        // A child's replies share one pipe, which cannot wait for one caller's room.
        if let Answer::Result(result) = &answer {
            let bytes = weight_of(result);
            Part::Reply.grow_now(bytes).unwrap_or_else(|_| Part::Reply.note(bytes));
        }
        let mut filter = context.filter(proposal, None);
        if let Some(newer) = context.newer_scrubber(None, &mut context.vault.clone()).await {
            filter.learn(newer);
        }
        let judge = || filter.mcp(proposal.effect(), proposal.arguments(), answer);
        Ok(heavy(judge).await.within(context.allowance))
    }
}

async fn exchange(
    peer: &McpPeer,
    opening: Opening,
    mut message: Outgoing,
    proposal: &Proposal,
    context: &Context,
) -> Answer {
    let on_progress = on_progress(proposal, context);
    if let (Some(_), Message::Request(id, _, params)) = (&on_progress, &mut message.body) {
        params["_meta"]["progressToken"] = id.clone();
    }
    let mut outstanding = Outstanding { peer, id: message.id };
    let mut answer = pin!(peer.transport.send(opening, message, on_progress));
    tokio::select! {
        biased;
        answer = &mut answer => {
            outstanding.id.take_if(|_| !matches!(answer, Answer::Silence(_)));
            answer
        }
        () = load::sleep(peer.timeout()) => silence(peer.timeout()),
        () = context.cutoff.cancelled() => {
            drop(outstanding);
            let stopped = |_| Answer::Silence("the server was asked to stop it, and gave no reply".into());
            timeout(GRACE, answer).await.unwrap_or_else(stopped)
        }
    }
}

fn on_progress(proposal: &Proposal, context: &Context) -> Option<OnProgress> {
    let (listener, filter) =
        (context.listener.clone()?, Mutex::new(context.filter(proposal, None)));
    Some(Arc::new(move |params: Value| {
        let params = effectgate_core::json::long::rounded(&params);
        let Some(progress) = params["progress"].as_f64() else { return };
        let message =
            params["message"].as_str().and_then(|message| filter.lock().progress(message));
        let total = params["total"].as_f64();
        listener.offer(Piece::Progress(Progress { progress, total, message }));
    }))
}

/// Tells the server to stop a request that nobody waits for any more, however that came about.
struct Outstanding<'p> {
    peer: &'p McpPeer,
    id: Option<u64>,
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        let McpPeer { transport, handshake, .. } = self.peer;
        // There, closing the request's stream says it.
        let is_said = handshake.is_modern() && matches!(**transport, Transport::Http(_));
        if let Some(id) = self.id.filter(|_| !is_said)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (version, params) = (Some(handshake.version), json!({"requestId": id}));
            let notice = Outgoing::new(version, None, "notifications/cancelled", params);
            let transport = Arc::clone(transport);
            runtime.spawn(async move { transport.ask(notice, GRACE).await });
        }
    }
}
