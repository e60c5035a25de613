//! Reading a reply that is a stream, within its limits, and passing it on as it comes.

use std::time::Duration;

use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::stream::{StreamEnd, StreamEvent, StreamFilter};
use effectgate_load::{Part, SMALL, heavy};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tokio::time::{sleep, timeout};

use crate::auth::Credential;
use crate::context::{Context, Listener, Piece};
use crate::exchange::{Decoder, OpenBody};

/// How long a listener gets for the last events, once the stream has ended.
const FAREWELL: Duration = Duration::from_secs(5);

/// The bounds of one stream.
#[derive(Clone, Copy, Debug)]
pub struct StreamLimits {
    /// The most bytes in all, before and after they are decompressed.
    pub max_bytes: u64,
    /// The longest silence.
    pub idle_timeout: Duration,
    /// The longest that a stream may take in all.
    pub timeout: Duration,
}

pub(crate) fn is_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
    media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("text/event-stream"))
}

/// One stream that is being read.
pub(crate) struct StreamReader<'c> {
    pub(crate) body: OpenBody,
    pub(crate) decoder: Decoder,
    pub(crate) filter: StreamFilter,
    pub(crate) limits: StreamLimits,
    pub(crate) context: &'c Context,
    pub(crate) credential: Option<&'c Credential>,
}

impl StreamReader<'_> {
    pub(crate) async fn run(mut self, proposal: &Proposal) -> Outcome {
        let (context, head) = (self.context, self.filter.live_head());
        let listener = context.listener.as_ref().filter(|_| head.is_some());
        if let Some((listener, head)) = listener.zip(head) {
            listener.send(Piece::Head(context.id, head)).await;
        }
        let abort = listener.map(|listener| listener.abort.clone()).unwrap_or_default();
        let max_bytes = self.limits.max_bytes.min(context.allowance.unwrap_or(u64::MAX));
        let mut ready = Vec::new();
        let end = tokio::select! {
            biased;
            () = abort.cancelled() => StreamEnd::Aborted,
            () = context.cutoff.cancelled() => StreamEnd::Aborted,
            () = sleep(self.limits.timeout) => StreamEnd::TimedOut,
            read = self.read(max_bytes, listener, &mut ready) => read.err().unwrap_or(StreamEnd::Complete),
        };
        let outcome = self.filter.finish(proposal.effect(), proposal.arguments(), end, &mut ready);
        let _ = timeout(FAREWELL, deliver(listener, &mut ready)).await;
        outcome
    }

    async fn read(
        &mut self,
        max_bytes: u64,
        listener: Option<&Listener>,
        ready: &mut Vec<StreamEvent>,
    ) -> Result<(), StreamEnd> {
        let (mut received, mut decoded, mut vault) = (0, 0, self.context.vault.clone());
        // The bytes since an event was last ready, and the most that those have been.
        let (mut unfinished, mut largest) = (0_usize, 0_usize);
        let idle = self.limits.idle_timeout;
        let stalled = |_| StreamEnd::Stalled;
        while let Some(frame) = timeout(idle, self.body.frame()).await.map_err(stalled)? {
            let Ok(bytes) = frame.map_err(|_| StreamEnd::ClosedEarly)?.into_data() else {
                continue;
            };
            if let Some(newer) = self.context.newer_scrubber(self.credential, &mut vault).await {
                self.filter.learn(newer);
            }
            for piece in bytes.chunks(Decoder::PIECE) {
                let plain = self.decoder.decode(piece).map_err(|_| StreamEnd::Withheld)?;
                let bytes_left = usize::try_from(max_bytes - decoded).unwrap_or(usize::MAX);
                unfinished += plain.len();
                largest = largest.max(unfinished);
                if largest > SMALL {
                    // A stream that has begun cannot be refused, so it only keeps further calls out.
                    Part::Reply.note(unfinished + largest * listener.map_or(0, Listener::waiting));
                }
                let mut push = || self.filter.push(&plain[..plain.len().min(bytes_left)], ready);
                // An event is parsed and filtered when its last line ends.
                if unfinished > SMALL && plain.iter().any(|byte| matches!(byte, b'\n' | b'\r')) {
                    heavy(push).await?;
                } else {
                    push()?;
                }
                unfinished = if ready.is_empty() { unfinished } else { 0 };
                (received, decoded) = (received + piece.len() as u64, decoded + plain.len() as u64);
                if received.max(decoded) > max_bytes {
                    return Err(StreamEnd::TooLarge);
                }
                deliver(listener, ready).await;
            }
        }
        self.decoder.finish().map_err(|_| StreamEnd::ClosedEarly)
    }
}

/// A slow listener slows the upstream, and so nothing piles up.
async fn deliver(listener: Option<&Listener>, ready: &mut Vec<StreamEvent>) {
    for event in ready.drain(..) {
        if let Some(listener) = listener {
            // One that has hung up does not interrupt the call.
            listener.send(Piece::Event(event)).await;
        }
    }
}
