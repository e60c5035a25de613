//! Requests that are the operator's own and no agent's, such as the CLI's to a running gate.

use std::fmt;

use effectgate_core::error::{Code, Error};
use effectgate_core::http::HttpRequest;
use http::header::USER_AGENT;
use http::{HeaderValue, Response};
use tokio::time::timeout;
use url::Url;

use crate::dial::{Dialer, Identity, Route};
use crate::events::Events;
use crate::exchange::{Answer, Limits, Unanswered, exchange, origin_of, to_wire};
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

    /// The same, except that a reply which is a stream goes to `on_event` as it comes, and leaves no body.
    /// The time-out is then for each event.
    pub async fn stream<F: Future<Output = ()>>(
        &self,
        request: &HttpRequest,
        limits: Limits,
        mut on_event: impl FnMut(String) -> F,
    ) -> Result<Response<Vec<u8>>, PlainError> {
        let answer = ask(&self.0, None, request, limits).await?;
        if !is_stream(&answer.headers) {
            return whole(&self.0, answer, limits).await;
        }
        let mut events = Events::of(answer, limits.max_body).map_err(unusable)?;
        let stalled = || Err("it stalled".to_owned());
        while let Some(event) = timeout(limits.timeout, events.next())
            .await
            .unwrap_or_else(|_| stalled())
            .map_err(unusable)?
        {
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
    let mut request = HttpRequest {
        method: "GET".into(),
        url: url.to_string(),
        headers: Vec::new(),
        body: Vec::new(),
    };
    let mut hops = 0;
    loop {
        let reply = ask(dialer, identity, &request, limits).await.map_err(|error| error.message)?;
        match next_request(&request, &reply, hops).map_err(|error| error.message)? {
            Some(next) => (request, hops) = (next, hops + 1),
            None if reply.status.is_success() => return reply.whole(dialer, limits).await.body,
            None => return Err(format!("the server answered {}", reply.status)),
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
    whole(dialer, ask(dialer, identity, request, limits).await?, limits).await
}

fn unusable(why: String) -> PlainError {
    PlainError { maybe_sent: true, message: format!("the reply is unusable: {why}") }
}

async fn whole(
    dialer: &Dialer,
    answer: Answer,
    limits: Limits,
) -> Result<Response<Vec<u8>>, PlainError> {
    let reply = answer.whole(dialer, limits).await;
    let mut response = Response::new(reply.body.map_err(unusable)?);
    (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
    Ok(response)
}

async fn ask(
    dialer: &Dialer,
    identity: Option<&Identity>,
    request: &HttpRequest,
    limits: Limits,
) -> Result<Answer, PlainError> {
    let not_sent = |Error { code, message, .. }| {
        let cure = if code == Code::AddressRefused {
            " (a private one needs `allow_private: true`)"
        } else {
            ""
        };
        PlainError { maybe_sent: false, message: message + cure }
    };
    let mut wire = to_wire(request, None).map_err(not_sent)?;
    wire.headers_mut().insert(USER_AGENT, HeaderValue::from_static(crate::USER_AGENT));
    let connection = dialer
        .connect(&origin_of(&request.url).map_err(not_sent)?, identity)
        .await
        .map_err(not_sent)?;
    exchange(connection, wire, limits.timeout).await.map_err(|unanswered| match unanswered {
        Unanswered::NotSent(error) => not_sent(error),
        Unanswered::NoReply(message) => PlainError { maybe_sent: true, message },
    })
}
