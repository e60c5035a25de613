//! What a call does outside the gate, as its source describes it.

use serde_json::{Map, Value};

use crate::digest::Hasher;
use crate::http::{HttpRequest, RequestView, body_value, is_json};
use crate::json;

/// All that a call sends, short of its credential. The call's digest covers it, and its approver sees it.
#[derive(Clone, Debug)]
pub enum Action {
    /// Nothing is sent: the gate's own process acts on the arguments.
    Local,
    /// An HTTP request.
    Http(HttpRequest),
    /// A message in another protocol.
    Message {
        /// The protocol or the operation, in capitals, such as `STDIO`. People see it in place of a method.
        kind: &'static str,
        /// Where it goes. People see it in place of a URL.
        target: String,
        /// The bytes that are sent.
        payload: Vec<u8>,
    },
}

impl Action {
    /// The request, if the action is one.
    pub fn http(&self) -> Option<&HttpRequest> {
        if let Self::Http(request) = self { Some(request) } else { None }
    }

    /// The body of the request, or the message.
    pub fn payload(&self) -> Option<&[u8]> {
        match self {
            Self::Local => None,
            Self::Http(HttpRequest { body: payload, .. }) | Self::Message { payload, .. } => {
                Some(payload)
            }
        }
    }

    /// How many bytes it sends, with its address; none if it is local.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Local => None,
            Self::Http(request) => Some(request.size()),
            Self::Message { target, payload, .. } => Some(target.len() + payload.len()),
        }
    }

    /// The action as previews and approvers show it.
    pub fn view(&self) -> Option<RequestView> {
        let body = body_value(self.media_type(), self.payload()?);
        Some(RequestView { body, ..self.view_of_head()? })
    }

    /// [`Action::view`], with null for the body.
    pub fn view_of_head(&self) -> Option<RequestView> {
        match self {
            Self::Local => None,
            Self::Http(request) => Some(request.view_of_head()),
            Self::Message { kind, target, .. } => Some(RequestView {
                method: (*kind).to_owned(),
                url: target.clone(),
                headers: Map::new(),
                body: Value::Null,
            }),
        }
    }

    /// The text of its payload, if [`Action::view`] shows that as JSON.
    pub fn json_payload(&self) -> Option<&[u8]> {
        json::checked(self.payload().filter(|_| self.media_type().is_none_or(is_json))?)
    }

    fn media_type(&self) -> Option<&str> {
        self.http()?.header("content-type")
    }

    /// Adds every byte of the action to a digest. Digests are stored, so this is part of the format.
    pub(crate) fn hash(&self, digest: Hasher) -> Hasher {
        match self {
            Self::Local => digest,
            Self::Http(HttpRequest { method, url, headers, body }) => {
                let digest = digest.text(method).text(url).bytes(body);
                headers.iter().fold(digest, |digest, (name, value)| digest.text(name).text(value))
            }
            Self::Message { kind, target, payload } => {
                digest.text(kind).text(target).bytes(payload)
            }
        }
    }
}
