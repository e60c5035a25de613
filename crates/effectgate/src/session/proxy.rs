//! What the proxy door needs to know of a source, and the call that a request to it stands for.

use effectgate_core::error::Error;
use effectgate_core::json::weight_of;
use effectgate_egress::Auth;
use effectgate_load::{Part, turn};
use effectgate_openapi::{Incoming, Scheme};
use url::Url;

use super::Session;
use crate::catalog::{Service, Source};
use crate::gate::Gate;
use crate::request::CallRequest;
use crate::revision::Revision;

/// A request to a source's own API, as a client wrote it.
pub struct Proxied {
    /// The source.
    pub source: String,
    /// The method.
    pub method: String,
    /// The path under the source, still escaped.
    pub path: String,
    /// The query, likewise.
    pub query: String,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
}

/// The customs of a source's API. Those of one that does not exist are the defaults.
#[derive(Default)]
pub struct Customs {
    /// Where its clients put their key, besides `Authorization`.
    pub schemes: Vec<Scheme>,
    /// Where they put an idempotency key, besides `Idempotency-Key`.
    pub idempotency_header: Option<String>,
    /// The URL that its paths are under.
    pub base: Option<Url>,
}

/// The customs of the source with this name.
pub fn customs(gate: &Gate, source: &str) -> Customs {
    let revision = gate.engine.revision();
    let Some(Source { service: Service::Api(upstream, api), .. }) =
        revision.catalog.sources.get(source)
    else {
        return Customs::default();
    };
    let settings = upstream.settings();
    let own = match &settings.auth {
        Some(Auth::Header { name, .. }) => Some(Scheme::Header(name.to_string())),
        Some(Auth::Query { name, .. }) => Some(Scheme::Query(name.clone())),
        _ => None,
    };
    Customs {
        schemes: own.into_iter().chain(api.schemes.clone()).collect(),
        idempotency_header: settings.idempotency_header.as_ref().map(ToString::to_string),
        base: api.base.clone(),
    }
}

/// The call that `request` stands for. Only its tool and arguments are taken from that, and the gate
/// builds its own request from those.
pub async fn translate(session: &Session, request: Proxied) -> Result<CallRequest, Error> {
    Part::Request.hold_parsed(&request.body).await?;
    let translate = move |session: &Session, revision: &Revision| {
        let Proxied { source, method, path, query, headers, body } = &request;
        let (agent, incoming) =
            (session.agent(revision)?, Incoming { method, path, query, headers, body });
        let (tool, arguments) = revision.catalog.translate(&agent.policy, source, &incoming)?;
        let bytes = weight_of(&arguments);
        Ok((
            CallRequest { wait: agent.hold, ..CallRequest::new(&tool.policy.name, arguments) },
            bytes,
        ))
    };
    let revision = session.check().await?;
    let _turn = turn().await;
    let (request, bytes) = session.study(revision, translate).await?;
    // A form's weight shows only now.
    Part::Request.grow_now(bytes).map(|()| request)
}
