//! Waiting for an execution: by its stream while that holds, and otherwise by polling.

use std::mem;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::reply::{self, HostEvent, HostResult, breach};
use super::{Execution, HostError};
use crate::events::Events;

/// The most events of one execution.
const MAX_EVENTS: u64 = 4096;

/// The most events of one report, and the bytes after which a stream adds no more to it.
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;

/// For how long a stream may send nothing, not even a keepalive.
const SILENCE: Duration = Duration::from_secs(30);

/// How often a stream is opened again before polling takes over.
const RECONNECTS: u32 = 3;

/// A stream that has lasted this long was not dropping, whatever ends it.
const STEADY: Duration = Duration::from_secs(30);

/// For how long polling stands in for a stream that has failed.
const STREAM_REST: Duration = Duration::from_secs(5 * 60);

/// The pause doubles from the one to the other while nothing new comes.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// What has become known of an execution.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// From 1 to 256 events, which follow those before them with no gap.
    Events(Vec<HostEvent>),
    /// The execution has ended, and all its events have been reported.
    Ended(HostResult),
}

/// Follows one execution, across any number of connections.
pub struct Following<'a> {
    execution: &'a Execution,
    patience: Duration,
    mode: Mode,
    /// The sequence of the last event that was taken.
    cursor: u64,
    unreported: Vec<HostEvent>,
    /// What is left to report once the queued events have been reported.
    end: Option<Result<HostResult, HostError>>,
    /// Streams that have failed in a row.
    drops: u32,
    away_since: Option<Instant>,
    /// The wait before the next step, and the length of the next such wait.
    pause: Duration,
    backoff: Duration,
}

enum Mode {
    Connecting,
    Streaming {
        events: Box<Events>,
        since: Instant,
    },
    Polling {
        until: Option<Instant>,
    },
    /// The result is known, and events may have come just before it.
    Draining(HostResult),
}

impl<'a> Following<'a> {
    pub(super) fn new(execution: &'a Execution, patience: Duration) -> Self {
        Self {
            execution,
            patience,
            mode: Mode::Connecting,
            cursor: 0,
            unreported: Vec::new(),
            end: None,
            drops: 0,
            away_since: None,
            pause: Duration::ZERO,
            backoff: MIN_PAUSE,
        }
    }

    /// Waits for news. It gives [`HostError::Away`] only once the host has been so for all of the
    /// patience, and never [`HostError::Busy`].
    pub async fn next(&mut self) -> Result<Report, HostError> {
        loop {
            if !self.unreported.is_empty() {
                let rest = self.unreported.split_off(self.unreported.len().min(MAX_BATCH));
                return Ok(Report::Events(mem::replace(&mut self.unreported, rest)));
            }
            if let Some(end) = self.end.take() {
                return end.map(Report::Ended);
            }
            if !self.pause.is_zero() {
                sleep(mem::take(&mut self.pause)).await;
            }
            let began = Instant::now();
            match self.step().await {
                Ok(()) => self.away_since = None,
                Err(HostError::Away(why) | HostError::Busy(why)) => self.bear(began, why),
                Err(error) => self.end = Some(Err(error)),
            }
        }
    }

    async fn step(&mut self) -> Result<(), HostError> {
        match &self.mode {
            Mode::Connecting => self.connect().await,
            Mode::Streaming { .. } => {
                self.listen().await;
                Ok(())
            }
            Mode::Polling { until: Some(until) } if *until <= Instant::now() => {
                self.connect().await
            }
            // Boxed, so that an execution which streams keeps no room for it.
            Mode::Polling { .. } | Mode::Draining(_) => Box::pin(self.poll()).await,
        }
    }

    fn bear(&mut self, began: Instant, why: String) {
        let left = self.patience.saturating_sub(self.away_since.get_or_insert(began).elapsed());
        if left.is_zero() {
            self.end = Some(Err(HostError::Away(why)));
        }
        self.back_off();
        self.pause = self.pause.min(left);
    }

    fn back_off(&mut self) {
        self.pause = self.backoff;
        self.backoff = MAX_PAUSE.min(self.backoff * 2);
    }

    async fn connect(&mut self) -> Result<(), HostError> {
        let stream = Box::pin(self.execution.stream(self.cursor)).await;
        self.mode = match stream.inspect_err(|_| self.count_drop())? {
            Some(events) => Mode::Streaming {
                events: Box::new(events.cut_after(SILENCE)),
                since: Instant::now(),
            },
            None => Mode::Polling { until: None },
        };
        Ok(())
    }

    fn count_drop(&mut self) {
        self.drops += 1;
        self.mode = if self.drops > RECONNECTS { Mode::resting() } else { Mode::Connecting };
    }

    /// Waits for one frame, and takes those that have come with it.
    async fn listen(&mut self) {
        let mut bytes = 0;
        while self.end.is_none() && self.unreported.len() < MAX_BATCH && bytes < MAX_BATCH_BYTES {
            let Mode::Streaming { events, since } = &mut self.mode else { return };
            let frame = if self.unreported.is_empty() {
                events.next().await
            } else {
                let Ok(at_hand) = timeout(Duration::ZERO, events.next()).await else { return };
                at_hand
            };
            match frame {
                Ok(Some(frame)) => {
                    bytes += frame.data.len();
                    if self.take_frame(frame.event.as_deref(), &frame.data).is_err() {
                        // Polling reads the same again, and tells a breach from a faulty stream.
                        self.mode = Mode::resting();
                    }
                }
                Ok(None) => {
                    if since.elapsed() >= STEADY {
                        (self.drops, self.backoff) = (0, MIN_PAUSE);
                    }
                    self.count_drop();
                    self.back_off();
                }
                // A proxy that buffers, or a frame that is too long, would do the same to a new one.
                Err(_) => self.mode = Mode::resting(),
            }
        }
    }

    fn take_frame(&mut self, name: Option<&str>, data: &str) -> Result<(), HostError> {
        let document = || reply::parse(data.as_bytes(), true);
        match name {
            Some("event") => self.take_event(document()?)?,
            Some("result") => self.end = Some(Ok(HostResult::of(document()?, &self.execution.id)?)),
            _ => {}
        }
        Ok(())
    }

    async fn poll(&mut self) -> Result<(), HostError> {
        let before = self.cursor;
        let page = self.execution.page(before).await?;
        page.events.into_iter().try_for_each(|event| self.take_event(event))?;
        let has_news = self.cursor > before;
        if has_news {
            self.backoff = MIN_PAUSE;
        }
        match &self.mode {
            Mode::Draining(result) => self.end = (!has_news).then(|| Ok(result.clone())),
            _ if has_news && page.has_more => {}
            _ => match self.execution.result().await? {
                Some(result) => self.mode = Mode::Draining(result),
                None => self.back_off(),
            },
        }
        Ok(())
    }

    fn take_event(&mut self, event: Value) -> Result<(), HostError> {
        let event = HostEvent::of(event)?;
        match event.sequence {
            seen if seen <= self.cursor => {}
            later if later > self.cursor + 1 => return Err(breach("its events have a gap")),
            next if next > MAX_EVENTS => return Err(breach("there are over 4,096 events")),
            next => {
                self.cursor = next;
                self.unreported.push(event);
            }
        }
        Ok(())
    }
}

impl Mode {
    fn resting() -> Self {
        Self::Polling { until: Some(Instant::now() + STREAM_REST) }
    }
}
