//! The client of the Agent Runtime Interface, version 1, under either of its names.

mod execution;
mod follow;
mod reply;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::{Code, Error};
use effectgate_core::http::HttpRequest;
use effectgate_core::json::long;
use effectgate_core::secret::Secret;
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

pub use self::execution::Execution;
pub use self::follow::{Following, Report};
use self::reply::Document;
pub use self::reply::{HostEvent, HostResult};
use crate::auth::Certificate;
use crate::dial::{Connector, Dialer, Identity, Route, with_fix};
use crate::exchange::{self, Limits, OpenReply, SendError};

/// A result or a checkpoint has up to 2 MiB, and comes in an envelope.
const LIMITS: Limits = Limits { timeout: Duration::from_secs(30), max_body: (2 << 20) + (8 << 10) };

/// A server that runs agents. Its clones share their connections.
#[derive(Clone)]
pub struct AgentHost(Arc<Shared>);

struct Shared {
    /// A scheme, a host and a port.
    base: String,
    dialer: Dialer,
    certificate: Option<Certificate>,
    /// The certificate and key as they last were, so that they are not parsed for every request.
    parsed: Mutex<Option<([Secret; 2], Arc<Identity>)>>,
}

/// Why a host did not do what it was asked. No text here holds an execution's id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostError {
    /// The host has no room just now.
    Busy(String),
    /// The host is out of reach, or failing, which may pass. The request may have arrived.
    Away(String),
    /// The host does not know the execution.
    Lost,
    /// The host has refused, or has broken the protocol. Asking again is no use.
    Refused(String),
}

impl fmt::Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy(why) => write!(f, "the agent's host has no room: {why}"),
            Self::Away(why) => write!(f, "the agent's host is out of reach: {why}"),
            Self::Lost => f.write_str("the agent's host has lost the execution"),
            Self::Refused(why) => write!(f, "the agent's host {why}"),
        }
    }
}

impl std::error::Error for HostError {}

impl AgentHost {
    /// The host at the origin of `endpoint`. Nothing is dialled yet.
    pub fn new(endpoint: &Url, route: Route, certificate: Option<Certificate>) -> Self {
        Self::of(endpoint.origin().ascii_serialization(), Dialer::new(route), certificate)
    }

    /// The host at the far end of `connector`, which knows itself as this port of loopback.
    pub fn through(connector: impl Connector + 'static, port: u16) -> Self {
        Self::of(format!("http://127.0.0.1:{port}"), Dialer::through(connector), None)
    }

    /// The execution with this id, which need not exist yet.
    pub fn execution(&self, id: &str) -> Execution {
        Execution::new(self.clone(), id)
    }

    /// Succeeds if the host is serving.
    pub async fn health(&self) -> Result<(), HostError> {
        let answer = self.ask("health", None, "application/json").await?;
        match Document::read(answer, &self.0.dialer, None).await?.body["status"].as_str() {
            Some("SERVING") => Ok(()),
            _ => Err(HostError::Away("it does not say that it is serving".into())),
        }
    }

    fn of(base: String, dialer: Dialer, certificate: Option<Certificate>) -> Self {
        Self(Arc::new(Shared { base, dialer, certificate, parsed: Mutex::default() }))
    }

    /// Sends one request, which is a POST if it has a body. No failure here quotes the path.
    async fn ask(
        &self,
        path: &str,
        body: Option<&Value>,
        accept: &str,
    ) -> Result<OpenReply, HostError> {
        let content_type = body.map(|_| ("content-type", "application/json"));
        let headers = [("accept", accept)].into_iter().chain(content_type);
        let request = HttpRequest {
            method: if body.is_some() { "POST" } else { "GET" }.into(),
            url: format!("{}/v1/{path}", self.0.base),
            headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
            body: body.map(|body| long::to_string(body).into_bytes()).unwrap_or_default(),
        };
        let identity = self.identity().await.map_err(HostError::Away)?;
        match exchange::ask(&self.0.dialer, identity.as_deref(), &request, LIMITS.timeout).await {
            Ok(answer) => Ok(answer),
            Err(SendError::NotSent(error)) => Err(unsent(error)),
            Err(SendError::NoReply(why)) => Err(HostError::Away(why)),
        }
    }

    async fn identity(&self) -> Result<Option<Arc<Identity>>, String> {
        let Shared { dialer, certificate: Some(certificate), parsed, .. } = &*self.0 else {
            return Ok(None);
        };
        let secrets = &dialer.route.secrets;
        let now =
            [secrets.fetch(&certificate.chain).await?, secrets.fetch(&certificate.key).await?];
        let mut parsed = parsed.lock();
        if parsed.as_ref().is_none_or(|(then, _)| *then != now) {
            let identity = Identity::new(now[0].expose(), now[1].expose())?;
            *parsed = Some((now, Arc::new(identity)));
        }
        Ok(parsed.as_ref().map(|(_, identity)| Arc::clone(identity)))
    }
}

fn unsent(error: Error) -> HostError {
    if error.code != Code::AddressRefused {
        return HostError::Away(error.message);
    }
    HostError::Refused(format!("may not be dialled: {}; check its `endpoint`", with_fix(error)))
}

#[cfg(test)]
mod tests;
