//! Requests that are the operator's own and no agent's, such as the CLI's to a running gate.

use std::fmt;

use effectgate_core::http::HttpRequest;
use http::Response;
use url::Url;

use crate::dial::{Dialer, Identity, Route, with_fix};
use crate::events::Events;
use crate::exchange::{Limits, OpenReply, SendError, ask};
use crate::redirect::next_request;
use crate::stream::is_stream;

/// A guarded client with no credential of its own. No tool is ever sent through one.
pub struct PlainClient(Dialer);

/// A [`PlainClient`]'s request got no whole reply.
#[derive(Debug)]
pub struct PlainError {
    /// The request may have arrived all the same.
    pub maybe_sent: bool,
    /// The cause.
    pub message: String,
}

impl fmt::Display for PlainError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<SendError> for PlainError {
    fn from(unanswered: SendError) -> Self {
        match unanswered {
            SendError::NotSent(error) => Self { maybe_sent: false, message: with_fix(error) },
            SendError::NoReply(message) => Self { maybe_sent: true, message },
        }
    }
}

impl PlainClient {
    /// A client that goes by `route`.
    pub fn new(route: impl Into<Route>) -> Self {
        Self(Dialer::new(route))
    }

    /// Sends `request` once, and gives the whole reply.
    pub async fn send(
        &self,
        request: &HttpRequest,
        limits: Limits,
    ) -> Result<Response<Vec<u8>>, PlainError> {
        fetch(&self.0, None, request, limits).await
    }

    /// Like [`Self::send`], but a reply that is a stream goes to `on_event` as it comes, and leaves no body.
    /// The time-out is then its longest silence, which a keep-alive ends too.
    pub async fn stream<F: Future<Output = ()>>(
        &self,
        request: &HttpRequest,
        limits: Limits,
        mut on_event: impl FnMut(String) -> F,
    ) -> Result<Response<Vec<u8>>, PlainError> {
        let answer = ask(&self.0, None, request, limits.timeout).await?;
        if !is_stream(&answer.headers) {
            return whole(&self.0, answer, limits).await;
        }
        let events = Events::of(answer, limits.max_body).map_err(unusable)?;
        let mut events = events.cut_after(limits.timeout);
        while let Some(event) = events.next().await.map_err(unusable)? {
            on_event(event.data).await;
        }
        Ok(Response::default())
    }

    /// Gets a document, following redirects through the guard.
    pub async fn download(&self, url: &Url, limits: Limits) -> Result<Vec<u8>, String> {
        download(&self.0, None, url, limits).await
    }
}

/// Gets a document, following redirects through the guard.
pub(crate) async fn download(
    dialer: &Dialer,
    identity: Option<&Identity>,
    url: &Url,
    limits: Limits,
) -> Result<Vec<u8>, String> {
    let (mut request, mut hops) = (get(url.to_string()), 0);
    loop {
        let answer = ask(dialer, identity, &request, limits.timeout).await;
        let answer = answer.map_err(|why| PlainError::from(why).message)?;
        match next_request(&request, &answer, hops).map_err(|error| error.message)? {
            Some(next) => (request, hops) = (next, hops + 1),
            None if answer.status.is_success() => return answer.whole(dialer, limits).await.body,
            None => return Err(format!("the server answered {}", answer.status)),
        }
    }
}

/// Sends `request` once, as it is, and gives the whole reply.
pub(crate) async fn fetch(
    dialer: &Dialer,
    identity: Option<&Identity>,
    request: &HttpRequest,
    limits: Limits,
) -> Result<Response<Vec<u8>>, PlainError> {
    whole(dialer, ask(dialer, identity, request, limits.timeout).await?, limits).await
}

fn get(url: String) -> HttpRequest {
    HttpRequest { method: "GET".into(), url, headers: Vec::new(), body: Vec::new() }
}

fn unusable(why: String) -> PlainError {
    PlainError { maybe_sent: true, message: format!("the reply is unusable: {why}") }
}

async fn whole(
    dialer: &Dialer,
    answer: OpenReply,
    limits: Limits,
) -> Result<Response<Vec<u8>>, PlainError> {
    let reply = answer.whole(dialer, limits).await;
    let mut response = Response::new(reply.body.map_err(unusable)?);
    (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
    Ok(response)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::dial::Guard;

    const LIMITS: Limits = Limits { timeout: Duration::from_secs(1), max_body: 1024 };

    async fn listener() -> (TcpListener, HttpRequest) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        (listener, get(url))
    }

    #[tokio::test]
    async fn allow_private_is_advised_only_where_it_would_help() {
        let (listener, request) = listener().await;
        let refusal = async |guard: Guard| {
            PlainClient::new(guard).send(&request, LIMITS).await.unwrap_err().message
        };
        let private = refusal(Guard::default()).await;
        assert!(private.contains("`allow_private: true`"), "{private}");
        let gate = listener.local_addr().ok();
        let own = refusal(Guard { allow_private: true, gate, ..Guard::default() }).await;
        assert_eq!(own, "the address is the gate's own");
    }

    #[tokio::test]
    async fn a_stream_lasts_while_it_is_kept_alive_and_stalls_once_it_is_not() {
        let (listener, request) = listener().await;
        let serve = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
            }
            let head = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n";
            stream.write_all(head).await.unwrap();
            for _ in 0..30 {
                stream.write_all(b":\n\n").await.unwrap();
                tokio::time::sleep(LIMITS.timeout / 20).await;
            }
            stream.write_all(b"data: late\n\n").await.unwrap();
            stream
        };
        let client = PlainClient::new(Guard { allow_private: true, ..Guard::default() });
        let mut events = Vec::new();
        let listen = client.stream(&request, LIMITS, |data| {
            events.push(data);
            async {}
        });
        let (_still_open, end) = tokio::join!(serve, listen);
        assert_eq!(events, ["late"]);
        assert_eq!(end.unwrap_err().message, "the reply is unusable: it stalled");
    }
}
