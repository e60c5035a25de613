//! Replies that are server-sent events, filtered one event at a time.

mod cuts;
mod held;
#[cfg(test)]
mod oracle;
mod splice;
mod sse;
mod substream;
mod tails;
mod whole;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::splice::Splicer;
pub use self::sse::{Parser, RawEvent, TooLarge, write};
pub(crate) use self::whole::cuts_in;
use crate::http::charset::{Charset, relabel};
use crate::json;
use crate::outcome::Outcome;
use crate::reply::{Filter, Head, NOT_JSON};
use crate::secret::Scrubber;
use crate::shape::size;
use crate::tool::Effect;

/// How many bytes of events a result keeps. The rest are only delivered live.
const MAX_KEPT: usize = 2 << 20;

/// How many APIs end a stream. It has nothing to filter.
const DONE: &str = "[DONE]";

/// One server-sent event, filtered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamEvent {
    /// The event's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// The event's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// A JSON object or array as itself, and anything else as a string.
    pub data: Value,
}

impl StreamEvent {
    /// The data as it goes on the wire.
    pub fn text(&self) -> String {
        self.data.as_str().map_or_else(|| json::long::to_string(&self.data), str::to_owned)
    }
}

/// What became of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StreamSummary {
    /// How many events passed the filter.
    pub events: u64,
    /// Why the stream ended.
    pub end: StreamEnd,
}

/// How a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StreamEnd {
    /// The upstream ended the stream.
    Complete,
    /// The connection closed before the end of the stream.
    ClosedEarly,
    /// Nothing came within the idle time-out.
    Stalled,
    /// The stream went on for longer than it may.
    TimedOut,
    /// The stream, or one event, was over its limit.
    TooLarge,
    /// The caller, or a gate that was closing, ended the stream.
    Aborted,
    /// The next event could not be filtered.
    Withheld,
}

impl StreamEnd {
    fn note(self) -> Option<&'static str> {
        Some(match self {
            Self::Complete => return None,
            Self::ClosedEarly => "The stream closed early.",
            Self::Stalled => "The stream was ended because it had stalled.",
            Self::TimedOut => "The stream was ended because it went on for too long.",
            Self::TooLarge => "The stream was ended because it was over a size limit.",
            Self::Aborted => "The stream was aborted.",
            Self::Withheld => "The stream was ended at an event that could not be filtered.",
        })
    }
}

/// Turns the bytes of a stream into events that an agent may see, in bounded memory.
pub struct StreamFilter {
    filter: Filter,
    head: Head,
    /// None if the stream is in a charset that cannot be read.
    parser: Option<Parser>,
    splicer: Splicer,
    kept: Vec<StreamEvent>,
    kept_bytes: usize,
    events: u64,
    bytes_in: u64,
    /// The first bytes as they came, if there is a secret to capture.
    original: Vec<u8>,
    /// Why an event could not be filtered.
    fault: Option<String>,
}

impl StreamFilter {
    /// `max_event` is the size of the largest event, and of all that are held back.
    pub fn new(filter: Filter, mut head: Head, max_event: usize) -> Self {
        let media_type = head.headers.get("content-type").and_then(Value::as_str);
        let charset = Charset::declared(media_type.unwrap_or_default());
        relabel(&mut head.headers, "content-type");
        Self {
            filter,
            head,
            fault: charset.as_ref().err().cloned(),
            parser: charset.ok().map(|charset| Parser::new(max_event).reading(charset)),
            splicer: Splicer::holding(max_event),
            kept: Vec::new(),
            kept_bytes: 0,
            events: 0,
            bytes_in: 0,
            original: Vec::new(),
        }
    }

    /// The head for a live listener. There is none where secrets are captured: no
    /// reference is shown before its secret is committed.
    pub fn live_head(&self) -> Option<Head> {
        let Head { status, mut headers } = self.head.clone();
        self.filter.drop_unchecked(&mut headers);
        (!self.captures()).then(|| Head { status, headers: self.filter.headers(headers) })
    }

    /// See [`Filter::learn`].
    pub fn learn(&mut self, scrubber: Scrubber) {
        self.filter.learn(scrubber);
    }

    /// Takes more bytes, and adds to `ready` the events that may now be delivered. An error ends the stream.
    pub fn push(&mut self, bytes: &[u8], ready: &mut Vec<StreamEvent>) -> Result<(), StreamEnd> {
        self.bytes_in += bytes.len() as u64;
        if self.captures() && self.original.len() < MAX_KEPT {
            self.original.extend_from_slice(bytes);
        }
        let mut parsed = Vec::new();
        let fits = self.parser.as_mut().ok_or(StreamEnd::Withheld)?.push(bytes, &mut parsed);
        for event in parsed {
            let event = self.filtered(event).map_err(|why| {
                self.fault = Some(why);
                StreamEnd::Withheld
            })?;
            let released = self.splicer.push(event, &self.filter.scrubber);
            self.release(released.map_err(|_| StreamEnd::TooLarge)?, ready);
        }
        fits.map_err(|TooLarge| StreamEnd::TooLarge)
    }

    /// Adds the last events to `ready`, and gives the outcome. The status alone decides that, unless the
    /// operator's conditions, which see the list of events, say otherwise.
    pub fn finish(
        mut self,
        effect: Effect,
        arguments: &Value,
        mut end: StreamEnd,
        ready: &mut Vec<StreamEvent>,
    ) -> Outcome {
        if end == StreamEnd::Complete && self.parser.as_ref().is_some_and(Parser::is_within_event) {
            end = StreamEnd::ClosedEarly;
        }
        let is_complete = end == StreamEnd::Complete;
        let last = self.splicer.flush(is_complete);
        self.release(last, ready);

        let Self { mut filter, head: Head { status, headers }, mut kept, events, .. } = self;
        // An early event may repeat what a later one gave to be captured or suppressed.
        kept.iter_mut().for_each(|event| scrub(&filter, event));
        if filter.has_learned() {
            let mut splicer = Splicer::default();
            let passed = kept.into_iter().map_while(|it| splicer.push(it, &filter.scrubber).ok());
            kept = passed.flatten().collect();
            kept.extend(splicer.flush(is_complete));
        }
        let stored = kept.len();
        let mut outcome = Outcome::http(effect, status, headers, Ok(json!(kept)));
        let is_partial = !is_complete || events > stored as u64;
        outcome = filter.rules.judge(effect, arguments, outcome, is_partial);
        (outcome.ending.bytes_in, outcome.ending.lacks_body) = (self.bytes_in, !is_complete);
        if let Some(result) = &mut outcome.result {
            result.stream = Some(StreamSummary { events, end });
            result.truncated = is_partial;
            end.note().into_iter().for_each(|note| result.add_note(note));
            if events > stored as u64 {
                result.add_note(&format!("Of its {events} events, the first {stored} are kept."));
            }
        }
        let filtered = match self.fault {
            Some(why) if self.parser.is_none() || !filter.rules.response.capture.is_empty() => {
                Err(why)
            }
            _ => Ok(is_complete),
        };
        let outcome = filter.finish(outcome, filtered);
        filter.keep_original(outcome, effect, &self.original)
    }

    fn captures(&self) -> bool {
        !self.filter.rules.response.capture.is_empty()
    }

    fn filtered(&mut self, RawEvent { event, id, data }: RawEvent) -> Result<StreamEvent, String> {
        let is_structured = data.trim_start().starts_with(['{', '[']);
        let data = match is_structured.then(|| json::parse_reply(data.as_bytes()).ok()).flatten() {
            Some(mut value) => self.filter.event(&mut value).map(|()| value)?,
            None if self.filter.rules.response.is_empty() || data == DONE || data.is_empty() => {
                self.filter.text(&data).into()
            }
            None => return Err(NOT_JSON.to_owned()),
        };
        let [event, id] = [event, id].map(|text| text.map(|it| self.filter.text(&it)));
        Ok(StreamEvent { event, id, data })
    }

    fn release(&mut self, events: Vec<StreamEvent>, ready: &mut Vec<StreamEvent>) {
        // Those that were held back may repeat what the last one has shown to be secret.
        let is_stale = events.len() > 1 && self.filter.has_learned();
        for mut event in events {
            if is_stale {
                scrub(&self.filter, &mut event);
            }
            self.events += 1;
            if self.kept_bytes <= MAX_KEPT {
                self.kept_bytes += size(&event);
                self.kept.extend((self.kept_bytes <= MAX_KEPT).then(|| event.clone()));
            }
            ready.push(event);
        }
    }
}

fn scrub(filter: &Filter, StreamEvent { event, id, data }: &mut StreamEvent) {
    filter.scrub(data);
    [event, id].into_iter().flatten().for_each(|text| *text = filter.text(text));
}

#[cfg(test)]
mod tests;
