//! The wire format of server-sent events.

use std::fmt::Write;
use std::time::Duration;

use super::StreamEvent;
use crate::http::charset::{Charset, Transcoder};

/// The room that is kept between lines. A stream may wait for hours after one long event.
const KEPT_BYTES: usize = 4 << 10;

/// An event as it came.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawEvent {
    /// The event's type.
    pub event: Option<String>,
    /// The event's id.
    pub id: Option<String>,
    /// The event's lines of data, joined by line feeds.
    pub data: String,
}

/// One event is over the limit.
#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

/// Reads events from bytes, however they are cut. Comments are dropped.
pub struct Parser {
    max_event: usize,
    transcoder: Option<Transcoder>,
    /// The charset of a line that is not UTF-8.
    charset: Option<Charset>,
    line: Vec<u8>,
    event: RawEvent,
    has_data: bool,
    /// The last byte was a carriage return, to which a line feed would still belong.
    after_return: bool,
    is_first_line: bool,
    retry: Option<Duration>,
}

impl Parser {
    /// `max_event` bounds an event's data together with the line that is being read.
    pub fn new(max_event: usize) -> Self {
        Self {
            max_event,
            transcoder: None,
            charset: None,
            line: Vec::new(),
            event: RawEvent::default(),
            has_data: false,
            after_return: false,
            is_first_line: true,
            retry: None,
        }
    }

    /// Has it read a stream that declares `charset`. The default is UTF-8.
    #[must_use]
    pub fn reading(self, charset: Option<Charset>) -> Self {
        let transcoder = charset.and_then(Charset::transcoder);
        Self { charset: charset.filter(|_| transcoder.is_none()), transcoder, ..self }
    }

    /// Adds to `events` each that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8], events: &mut Vec<RawEvent>) -> Result<(), TooLarge> {
        let text = self.transcoder.as_mut().map(|transcoder| transcoder.push(bytes));
        let bytes = text.as_deref().map_or(bytes, str::as_bytes);
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            if std::mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            let (text, ends_line) = match piece {
                [text @ .., b'\r' | b'\n'] => (text, true),
                text => (text, false),
            };
            if self.event.data.len() + self.line.len() + text.len() > self.max_event {
                return Err(TooLarge);
            }
            self.line.extend_from_slice(text);
            if ends_line {
                events.extend(self.end_line());
                self.line.clear();
                self.line.shrink_to(KEPT_BYTES);
            }
        }
        Ok(())
    }

    /// Whether an event has begun, and not ended.
    pub fn is_within_event(&self) -> bool {
        self.has_data || !self.line.is_empty()
    }

    /// How long the server has asked its client to wait before it connects again.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    fn end_line(&mut self) -> Option<RawEvent> {
        let transcoded = self.charset.and_then(|charset| charset.transcode(&self.line));
        let mut line = &*transcoded.unwrap_or_else(|| String::from_utf8_lossy(&self.line));
        if std::mem::take(&mut self.is_first_line) {
            line = line.strip_prefix('\u{feff}').unwrap_or(line);
        }
        if line.is_empty() {
            let event = std::mem::take(&mut self.event);
            return std::mem::take(&mut self.has_data).then_some(event);
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => self.event.event = Some(value.to_owned()),
            "id" => self.event.id = Some(value.to_owned()),
            "retry" => self.retry = value.parse().ok().map(Duration::from_millis).or(self.retry),
            "data" if std::mem::replace(&mut self.has_data, true) => {
                self.event.data.extend(["\n", value])
            }
            "data" => self.event.data.push_str(value),
            _ => {}
        }
        None
    }
}

/// An event as it goes on the wire. Nothing in it can begin another field or event.
pub fn write(event: &StreamEvent) -> String {
    let mut text = String::new();
    for (field, value) in [("event", &event.event), ("id", &event.id)] {
        if let Some(value) = value {
            let _ = writeln!(text, "{field}: {}", value.replace(['\r', '\n'], " "));
        }
    }
    for line in event.text().split(['\r', '\n']) {
        let _ = writeln!(text, "data: {line}");
    }
    text + "\n"
}
