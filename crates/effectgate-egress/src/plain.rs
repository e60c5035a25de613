//! Requests that are the operator's own and no agent's, such as the CLI's to a running gate.

use std::fmt;

use effectgate_core::error::{Code, Error};
use effectgate_core::http::HttpRequest;
use http::header::USER_AGENT;
use http::{HeaderValue, Response};
use url::Url;

use crate::dial::Dialer;
use crate::exchange::{Exchanged, Limits, Reply, exchange, origin_of, to_wire};
use crate::guard::Guard;
use crate::redirect::next_request;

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
    /// A client that dials what `guard` allows.
    pub fn new(guard: Guard) -> Self {
        Self(Dialer::new(guard))
    }

    /// Sends `request` once, and gives the whole reply.
    pub async fn send(
        &self,
        request: &HttpRequest,
        limits: Limits,
    ) -> Result<Response<Vec<u8>>, PlainError> {
        let reply = self.exchange(request, limits).await?;
        let unusable =
            |why| PlainError { maybe_sent: true, message: format!("the reply is unusable: {why}") };
        let mut response = Response::new(reply.body.map_err(unusable)?);
        (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
        Ok(response)
    }

    /// Gets a document, following redirects through the guard.
    pub async fn download(&self, url: &Url, limits: Limits) -> Result<Vec<u8>, String> {
        let mut request = HttpRequest {
            method: "GET".into(),
            url: url.to_string(),
            headers: Vec::new(),
            body: Vec::new(),
        };
        let mut hops = 0;
        loop {
            let reply = self.exchange(&request, limits).await.map_err(|error| error.message)?;
            match next_request(&request, &reply, hops).map_err(|error| error.message)? {
                Some(next) => (request, hops) = (next, hops + 1),
                None if reply.status.is_success() => return reply.body,
                None => return Err(format!("the server answered {}", reply.status)),
            }
        }
    }

    async fn exchange(&self, request: &HttpRequest, limits: Limits) -> Result<Reply, PlainError> {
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
        let connection =
            self.0.connect(&origin_of(&request.url).map_err(not_sent)?).await.map_err(not_sent)?;
        match exchange(&self.0, connection, wire, limits).await {
            Exchanged::NotSent(error) => Err(not_sent(error)),
            Exchanged::NoReply(message) => Err(PlainError { maybe_sent: true, message }),
            Exchanged::Reply(reply) => Ok(reply),
        }
    }
}
