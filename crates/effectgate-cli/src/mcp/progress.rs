//! Progress notifications: a tool's own, a streamed reply's events, and signs of life while a call waits.

use std::time::Duration;

use effectgate::internal::load::boxed;
use effectgate::internal::{Listener, Piece, Progress};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Exchange;
use super::message::{Request, notification};

/// Some clients wait for longer as long as they hear something.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);

/// The token under which `request` asks to hear of progress.
pub(super) fn token(request: &Request) -> Option<&Value> {
    Some(&request.params["_meta"]["progressToken"]).filter(|it| it.is_string() || it.is_number())
}

impl Exchange {
    /// Runs `work`, which gets a listener if the client has asked for progress.
    pub(super) async fn reporting<T: Send, F: Future<Output = T> + Send>(
        &self,
        work: impl FnOnce(Option<Listener>) -> F + Send,
    ) -> T {
        match self.outbox.as_ref().and_then(|_| token(&self.request)) {
            Some(token) => boxed(|| self.with_progress(token, work)).await,
            None => work(None).await,
        }
    }

    async fn with_progress<T, F: Future<Output = T>>(
        &self,
        token: &Value,
        work: impl FnOnce(Option<Listener>) -> F,
    ) -> T {
        let ((listener, mut pieces), mut meter) = (Listener::new(), Meter::default());
        let mut work = std::pin::pin!(work(Some(listener)));
        let mut report = async |piece| {
            if let Some(mut params) = meter.read(piece) {
                params["progressToken"] = token.clone();
                self.send(notification("notifications/progress", params)).await;
            }
        };
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut work => break outcome,
                Some(piece) = pieces.recv() => report(Some(piece)).await,
                () = sleep(SIGN_OF_LIFE) => report(None).await,
            }
        };
        while let Ok(piece) = pieces.try_recv() {
            report(Some(piece)).await;
        }
        outcome
    }
}

/// Makes one rising number of a call's progress reports.
#[derive(Default)]
struct Meter {
    last: Option<f64>,
    /// What is added to the tool's own numbers, once the tool has reported progress.
    offset: Option<f64>,
}

impl Meter {
    /// The notification's parameters for a piece or, with none, for a sign of life.
    fn read(&mut self, piece: Option<Piece>) -> Option<Value> {
        let next = self.last.unwrap_or_default() + 1.0;
        let (progress, total, message) = match piece {
            Some(Piece::Progress(Progress { progress, total, message })) => {
                let offset = *self.offset.get_or_insert(self.last.map_or(0.0, |_| next));
                (progress + offset, total.map(|total| total + offset), message)
            }
            Some(Piece::Event(event)) => (next, None, Some(event.text())),
            None if self.offset.is_none() => (next, None, Some("Still waiting".to_owned())),
            Some(Piece::Head(..) | Piece::Bytes(_)) | None => return None,
        };
        self.last.is_none_or(|last| progress > last).then_some(())?;
        self.last = Some(progress);
        let number = |it: f64| {
            if it.fract() == 0.0 && it.abs() < 1e15 { json!(it as i64) } else { json!(it) }
        };
        let (progress, total) = (Some(number(progress)), total.map(number));
        let known =
            [("progress", progress), ("total", total), ("message", message.map(Value::from))];
        Some(known.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}
