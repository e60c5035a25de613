//! Letting a hosted agent in by its attempt's id.

use std::net::SocketAddr;

use axum::extract::Request;
use effectgate::{Code, Error, Gate, Session, unstable};
use effectgate_core::error::with_hint;

/// The interface has two names.
const HEADERS: [&str; 2] = ["x-fenced-execution", "x-agentos-execution"];

/// What a request shows a window.
pub(super) struct Knock {
    /// The attempt that its header names.
    pub(super) execution: Option<String>,
    is_local: bool,
    is_forwarded_tls: bool,
}

impl Knock {
    pub(super) fn of(request: &Request) -> Self {
        let header =
            |name| request.headers().get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
        let peer = request.extensions().get::<SocketAddr>();
        Self {
            execution: HEADERS.into_iter().find_map(header).map(|id| id.trim().to_owned()),
            is_local: peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback()),
            is_forwarded_tls: header("x-forwarded-proto")
                .is_some_and(|it| it.eq_ignore_ascii_case("https")),
        }
    }

    /// The session of the attempt with this id.
    pub(super) async fn enter(&self, gate: &Gate, execution: &str) -> Result<Session, Error> {
        let session = unstable::window(gate, execution).await?;
        self.require_privacy(&gate.public_url()).map(|()| session)
    }

    fn require_privacy(&self, public_url: &str) -> Result<(), Error> {
        if self.is_local || (self.is_forwarded_tls && public_url.starts_with("https://")) {
            return Ok(());
        }
        let hint = "Use the gate's `public_url`, which must be `https`, through a proxy that sends `X-Forwarded-Proto`.";
        Err(with_hint(
            Code::Denied,
            "from another host, an attempt's id is taken only over TLS",
            hint,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_taken(peer: &str, forwarded: &str, public_url: &str) -> bool {
        let request = Request::builder()
            .header("x-forwarded-proto", forwarded)
            .extension(peer.parse::<SocketAddr>().unwrap());
        Knock::of(&request.body(().into()).unwrap()).require_privacy(public_url).is_ok()
    }

    #[test]
    fn another_host_is_let_in_only_over_tls() {
        assert!(is_taken("127.0.0.1:1", "http", "http://127.0.0.1:7710"));
        assert!(is_taken("[::ffff:127.0.0.1]:1", "http", "http://127.0.0.1:7710"));
        assert!(is_taken("192.0.2.1:1", "https", "https://gate.example"));
        assert!(!is_taken("192.0.2.1:1", "http", "https://gate.example"));
        assert!(!is_taken("192.0.2.1:1", "https", "http://gate.example"));
    }
}
