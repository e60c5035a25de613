//! Serving a client that speaks a protocol of its own, such as git or GraphQL.
//!
//! An API's request is one call, and its reply is that call's result. In a protocol, the source must work out which call a
//! request stands for, and must word the answer as its client expects. It does both through the pipeline, like any caller.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use effectgate_core::call::{Call, State};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::reply::Head;
use effectgate_core::secret::Scrubber;
use effectgate_egress::{Keyring, Listener};
use effectgate_openapi::Incoming;
use futures_util::stream::BoxStream;
use serde_json::{Map, Value};

use super::tool::CatalogTool;
use crate::request::CallRequest;

/// The part of a source that the proxy hands its clients' requests to.
#[async_trait]
pub(crate) trait Protocol: Send + Sync {
    /// Whether a request to the source's own URL is in this protocol. Its body has not been read.
    fn fits(&self, request: &Incoming<'_>) -> bool;

    /// The most bytes that the body of a request with this head may have.
    fn max_body(&self, request: &Proxied) -> usize;

    /// Makes the call that `request` stands for. Its path is the part under the source's URL.
    async fn answer(
        self: Arc<Self>,
        caller: Arc<dyn Caller>,
        request: Proxied,
    ) -> Result<Answer, Error>;

    /// `error`, as the client of a request with this head would show it.
    fn word(&self, request: &Proxied, error: &Error) -> Wording;
}

/// The agent whose request a [`Protocol`] serves. The request has been counted against its rate.
#[async_trait]
pub(crate) trait Caller: Send + Sync {
    fn tenant(&self) -> &str;

    /// The tool with this name, if it exists for the agent.
    fn tool(&self, name: &str) -> Result<&Arc<CatalogTool>, Error>;

    /// A call with all that the request's headers and the agent's `hold` say of it.
    fn request(&self, tool: &str, arguments: Value) -> CallRequest;

    async fn call(
        &self,
        request: CallRequest,
        listener: Option<Listener>,
    ) -> Result<Box<Call>, Error>;

    /// What the gate needs to read from `tool`'s service for itself, before there is a call. The audit log gets `why`.
    async fn access(&self, tool: &CatalogTool, why: &str) -> Result<(Keyring, Scrubber), Error>;
}

/// A request to a source, as a client wrote it.
#[derive(Clone)]
pub struct Proxied {
    /// The source.
    pub source: String,
    /// The request was sent to the source's own URL, so its path begins with that URL's.
    pub is_at_own_url: bool,
    /// The method.
    pub method: String,
    /// The path, still escaped.
    pub path: String,
    /// The query, still escaped.
    pub query: String,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
}

/// What a request in a source's own protocol gets.
pub enum Answer {
    /// The call's result or, if it has none, the reason.
    Call(Box<Call>),
    /// A reply that the source has made.
    Reply(Reply),
}

/// A reply in a source's own protocol.
pub struct Reply {
    /// The status and the headers.
    pub head: Head,
    /// The call that the reply is about, as it stands when the reply begins.
    pub call: Option<Box<Call>>,
    /// The body.
    pub body: ReplyBody,
}

/// The body of a [`Reply`].
pub enum ReplyBody {
    /// All of the body.
    Whole(Vec<u8>),
    /// The body as it comes. An error breaks the connection.
    Stream(BoxStream<'static, io::Result<Bytes>>),
}

/// An error in a source's own protocol.
pub struct Wording {
    /// The status, if the error's usual one would hide the body from the client's user.
    pub status: Option<u16>,
    /// Headers to set, `content-type` among them.
    pub headers: Vec<(&'static str, &'static str)>,
    /// The body.
    pub body: Vec<u8>,
}

impl Proxied {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

impl Reply {
    pub(crate) fn streaming(media_type: &str, body: BoxStream<'static, io::Result<Bytes>>) -> Self {
        Self::new(media_type, ReplyBody::Stream(body))
    }

    pub(crate) fn whole(media_type: &str, body: Vec<u8>) -> Self {
        Self::new(media_type, ReplyBody::Whole(body))
    }

    fn new(media_type: &str, body: ReplyBody) -> Self {
        let headers = Map::from_iter([("content-type".to_owned(), media_type.into())]);
        Self { head: Head { status: 200, headers }, call: None, body }
    }
}

/// What a client is told of a call that has no reply of the service's to pass on.
pub fn fault_of(call: &Call) -> Error {
    let id = call.id;
    let mut fault = match (call.state, &call.approval, call.error.clone()) {
        (State::Pending, Some(approval), _) => {
            error(Code::Pending, format!("{id} waits for a person's approval at {} ", approval.url))
        }
        (State::Ready | State::Sending, ..) => {
            error(Code::Pending, format!("{id} is allowed, and has no outcome yet"))
        }
        (State::Unknown, _, Some(cause)) => {
            error(Code::OutcomeUnknown, format!("{id} may or may not have had its effect: {cause}"))
        }
        (_, _, Some(fault)) => fault,
        _ => error(
            Code::ResultMissing,
            format!("{id} succeeded, but the service's own reply was lost or is no longer kept"),
        ),
    };
    fault.call_id.get_or_insert(id);
    fault
}

/// `error` with its hint in its message too, since clients show only the message.
pub fn in_full(mut error: Error) -> Error {
    let stop = if error.message.ends_with([' ', '.', '?']) { "" } else { "." };
    error.message = format!("{}{stop} {}", error.message.trim_end(), error.hint);
    error
}
