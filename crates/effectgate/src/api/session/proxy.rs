//! What the proxy needs to know of a source, and the call that a request to it stands for.

use std::sync::Arc;

use effectgate_core::error::Error;
use effectgate_core::json::weight_of;
use effectgate_load::{Part, turn};
use effectgate_openapi::Incoming;

use super::Session;
use crate::api::gate::Gate;
use crate::request::CallRequest;
use crate::revision::Revision;
use crate::revision::catalog::CatalogSource;
use crate::source::ProxyRoute;
use crate::source::protocol::Proxied;

/// How the source with this name is proxied. For a source that does not exist, that is by the defaults.
pub fn proxy_route(gate: &Gate, source: &str) -> ProxyRoute {
    let revision = gate.node().revision();
    let Some(CatalogSource { source, .. }) = revision.catalog.sources.get(source) else {
        return ProxyRoute::default();
    };
    ProxyRoute {
        protocol: Arc::clone(source).protocol(),
        ..source.proxy_route().unwrap_or_default()
    }
}

/// The call that `request` stands for. Only its tool and arguments are taken from that, and the gate
/// builds its own request from those.
pub async fn translate(session: &Session, request: Proxied) -> Result<CallRequest, Error> {
    Part::Request.hold_parsed(&request.body).await?;
    let translate = move |session: &Session, revision: &Revision| {
        let Proxied { source, method, path, query, headers, body, .. } = &request;
        let (agent, incoming) =
            (session.agent(revision)?, Incoming { method, path, query, headers, body });
        let (tool, arguments) = revision
            .catalog
            .translate(&agent.policy, source, &incoming)
            .inspect_err(|refusal| {
                session.identity.note_refusal(&format!("{method} {path}"), refusal);
            })?;
        let bytes = weight_of(&arguments);
        let request = CallRequest::new(&tool.policy.name, arguments);
        Ok((CallRequest { wait: agent.hold, ..request }, bytes))
    };
    let revision = session.check().await?;
    let _turn = turn().await;
    let (request, bytes) = session.off_thread(revision, translate).await?;
    // A form's weight shows only now.
    Part::Request.grow_now(bytes).map(|()| request)
}
