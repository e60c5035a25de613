//! Reading a reply of server-sent events, one at a time.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use effectgate_core::http::charset::Charset;
use effectgate_core::stream::{Parser, RawEvent};
use effectgate_load::{Part, SMALL};
use http::header::CONTENT_TYPE;
use tokio::time::timeout;

use crate::exchange::{Decoder, OpenReply, too_big};

/// The events of one reply, unfiltered. Dropping it closes the connection.
pub(crate) struct Events {
    answer: OpenReply,
    decoder: Decoder,
    parser: Parser,
    max_event: usize,
    silence: Duration,
    /// What has arrived, and is not decoded yet.
    rest: Bytes,
    ready: VecDeque<RawEvent>,
    /// The bytes that have been decoded since the last event.
    unfinished: usize,
}

impl Events {
    pub(crate) fn of(answer: OpenReply, max_event: usize) -> Result<Self, String> {
        let decoder = Decoder::of(&answer.headers)?;
        let media_type = answer.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let parser =
            Parser::new(max_event).reading(Charset::declared(media_type.unwrap_or_default())?);
        Ok(Self {
            answer,
            decoder,
            parser,
            max_event,
            silence: Duration::MAX,
            rest: Bytes::new(),
            ready: VecDeque::new(),
            unfinished: 0,
        })
    }

    /// Makes the stream fail once nothing has come for this long, not even a comment.
    pub(crate) fn cut_after(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// The next event, or none once the stream has ended or been cut. It is cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Option<RawEvent>, String> {
        while self.ready.is_empty() {
            if self.unfinished > SMALL {
                Part::Reply.hold(self.max_event).await.map_err(|shortage| shortage.message)?;
            }
            if self.rest.is_empty() {
                let frame = timeout(self.silence, self.answer.body.frame()).await;
                let Some(Ok(frame)) = frame.map_err(|_| "it stalled")? else { return Ok(None) };
                self.rest = frame.into_data().unwrap_or_default();
            }
            let piece = self.rest.split_to(self.rest.len().min(Decoder::PIECE));
            let plain = self.decoder.decode(&piece).map_err(|_| "it could not be decompressed")?;
            let mut events = Vec::new();
            self.parser.push(&plain, &mut events).map_err(|_| too_big(self.max_event))?;
            self.unfinished = if events.is_empty() { self.unfinished + plain.len() } else { 0 };
            self.ready.extend(events);
        }
        Ok(self.ready.pop_front())
    }

    /// See [`Parser::retry`].
    pub(crate) fn retry(&self) -> Option<Duration> {
        self.parser.retry()
    }
}
