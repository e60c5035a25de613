//! Letting a hosted agent in by its attempt's id.

use effectgate::internal::with_hint;
use effectgate::{Code, Error, Gate, Session, internal};
use http::HeaderMap;

use super::server::Peer;

/// The Agent Runtime Interface has two names, and so does its header.
const HEADERS: [&str; 2] = ["x-fenced-execution", "x-agentos-execution"];

/// The header that names a hosted agent's attempt, and how privately the request has come.
pub(super) struct ExecutionHeader {
    /// The id of the attempt, if the request has the header.
    pub(super) id: Option<String>,
    /// The request comes from this host, or over the listener's own TLS.
    is_private: bool,
    is_forwarded_tls: bool,
}

impl ExecutionHeader {
    pub(super) fn of(headers: &HeaderMap, peer: Option<&Peer>) -> Self {
        let header = |name| headers.get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
        Self {
            id: HEADERS.into_iter().find_map(header).map(|id| id.trim().to_owned()),
            is_private: peer
                .is_some_and(|peer| peer.has_tls || peer.ip.to_canonical().is_loopback()),
            is_forwarded_tls: header("x-forwarded-proto")
                .is_some_and(|it| it.eq_ignore_ascii_case("https")),
        }
    }

    /// The session of the attempt with this id.
    pub(super) async fn enter(&self, gate: &Gate, id: &str) -> Result<Session, Error> {
        let session = internal::window(gate, id).await?;
        self.require_privacy(&gate.public_url()).map(|()| session)
    }

    fn require_privacy(&self, public_url: &str) -> Result<(), Error> {
        if self.is_private || (self.is_forwarded_tls && public_url.starts_with("https://")) {
            return Ok(());
        }
        let hint = "Give the gate `tls`, or an `https` `public_url` and a proxy that sends `X-Forwarded-Proto`.";
        let message = "from another host, an attempt's id is taken only over TLS";
        Err(with_hint(Code::Denied, message, hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_taken(ip: &str, has_tls: bool, forwarded: &str, public_url: &str) -> bool {
        let header = ("x-forwarded-proto".parse().unwrap(), forwarded.parse().unwrap());
        let peer = Peer { ip: ip.parse().unwrap(), has_tls };
        ExecutionHeader::of(&HeaderMap::from_iter([header]), Some(&peer))
            .require_privacy(public_url)
            .is_ok()
    }

    #[test]
    fn another_host_is_let_in_only_over_tls() {
        assert!(is_taken("127.0.0.1", false, "http", "http://127.0.0.1:7710"));
        assert!(is_taken("::ffff:127.0.0.1", false, "http", "http://127.0.0.1:7710"));
        assert!(is_taken("192.0.2.1", false, "https", "https://gate.example"));
        assert!(is_taken("192.0.2.1", true, "http", "https://gate.example"));
        assert!(!is_taken("192.0.2.1", false, "http", "https://gate.example"));
        assert!(!is_taken("192.0.2.1", false, "https", "http://gate.example"));
    }
}
