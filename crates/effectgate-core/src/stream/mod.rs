//! Replies that are server-sent events, filtered one event at a time.

#[cfg(test)]
mod oracle;
mod splice;
mod sse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::splice::Splicer;
pub use self::sse::{Parser, RawEvent, TooLarge, write};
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
    /// Its type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// Its id.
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
    /// Why there were no more.
    pub end: StreamEnd,
}

/// How a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StreamEnd {
    /// The upstream ended it.
    Complete,
    /// The connection closed before its end.
    ClosedEarly,
    /// Nothing came within the idle time-out.
    Stalled,
    /// It went on for longer than it may.
    TimedOut,
    /// It, or one event, was over its limit.
    TooLarge,
    /// The caller, or a gate that was closing, ended it.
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
    parser: Parser,
    splicer: Splicer,
    kept: Vec<Value>,
    kept_bytes: usize,
    events: u64,
    bytes_in: u64,
    /// The first bytes as they came, if there is a secret to capture.
    original: Vec<u8>,
    /// Why an event could not be filtered.
    fault: Option<String>,
}

impl StreamFilter {
    /// `max_event` is the size of the largest event.
    pub fn new(filter: Filter, head: Head, max_event: usize) -> Self {
        Self {
            filter,
            head,
            parser: Parser::new(max_event),
            splicer: Splicer::default(),
            kept: Vec::new(),
            kept_bytes: 0,
            events: 0,
            bytes_in: 0,
            original: Vec::new(),
            fault: None,
        }
    }

    /// The head for a live listener. There is none where secrets are captured: no
    /// reference is shown before its secret is committed.
    pub fn live_head(&self) -> Option<Head> {
        let Head { status, headers } = self.head.clone();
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
        let fits = self.parser.push(bytes, &mut parsed);
        for event in parsed {
            let event = self.filtered(event).map_err(|why| {
                self.fault = Some(why);
                StreamEnd::Withheld
            })?;
            let released = self.splicer.push(event, &self.filter.scrubber);
            self.release(released, ready);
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
        if end == StreamEnd::Complete && self.parser.is_within_event() {
            end = StreamEnd::ClosedEarly;
        }
        let is_complete = end == StreamEnd::Complete;
        let last = std::mem::take(&mut self.splicer).finish(is_complete);
        self.release(last, ready);

        let Self { mut filter, head: Head { status, headers }, mut kept, events, .. } = self;
        let stored = kept.len();
        // An early event may repeat what a later one gave to be captured.
        kept.iter_mut().for_each(|event| filter.scrub(event));
        let mut outcome = Outcome::http(effect, status, headers, Ok(kept.into()));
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
            Some(why) if !filter.rules.response.capture.is_empty() => Err(why),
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
            Some(mut value) => self.filter.json(&mut value).map(|()| value)?,
            None if self.filter.rules.response.is_empty() || data == DONE || data.is_empty() => {
                self.filter.text(&data).into()
            }
            None => return Err(NOT_JSON.to_owned()),
        };
        let [event, id] = [event, id].map(|text| text.map(|it| self.filter.text(&it)));
        Ok(StreamEvent { event, id, data })
    }

    fn release(&mut self, events: Vec<StreamEvent>, ready: &mut Vec<StreamEvent>) {
        for event in events {
            self.events += 1;
            if self.kept_bytes <= MAX_KEPT {
                self.kept_bytes += size(&event);
                self.kept.extend((self.kept_bytes <= MAX_KEPT).then(|| json!(event)));
            }
            ready.push(event);
        }
    }
}

#[cfg(test)]
mod tests;
