//! A streamed reply, as progress notifications.

use effectgate_egress::{Listener, Piece};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::message::Request;

/// The notifications of one request. They end when it has been answered.
pub(super) struct Progress {
    token: Value,
    pieces: mpsc::Receiver<Piece>,
    count: u64,
}

impl Progress {
    /// None unless the client has asked for progress.
    pub(super) fn of(request: &Request) -> Option<(Listener, Self)> {
        let token = Some(&request.params["_meta"]["progressToken"])
            .filter(|it| it.is_string() || it.is_number())?;
        let (listener, pieces) = Listener::new();
        Some((listener, Self { token: token.clone(), pieces, count: 0 }))
    }

    pub(super) async fn next(&mut self) -> Option<Value> {
        loop {
            if let Piece::Event(event) = self.pieces.recv().await? {
                self.count += 1;
                let params = json!({"progressToken": self.token, "progress": self.count, "message": event.text()});
                return Some(
                    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}),
                );
            }
        }
    }
}
