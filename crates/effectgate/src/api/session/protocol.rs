//! Handing a request to a source that reads its clients' protocol itself.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::call::Call;
use effectgate_core::error::{Code, Error};
use effectgate_core::secret::Scrubber;
use effectgate_egress::{Keyring, Listener};
use serde_json::Value;

use super::Session;
use crate::auth::principal::Principal;
use crate::pipeline::check::resolve;
use crate::pipeline::internal_read::internal_access;
use crate::request::CallRequest;
use crate::revision::catalog::unknown_tool;
use crate::source::ProxyRoute;
use crate::source::protocol::{Answer, Caller, Proxied, Wording};
use crate::source::tool::CatalogTool;

/// One command of `git` or `gh` makes several requests, and fails if one is refused. So a request waits this often, and
/// this long each time, for room in its agent's rate.
const RATE_WAITS: usize = 20;
const RATE_PAUSE: Duration = Duration::from_millis(100);

impl ProxyRoute {
    /// The most bytes that `request` may have in its body, if the source has a protocol of its own.
    pub fn max_body(&self, request: &Proxied) -> Option<usize> {
        Some(self.protocol.as_ref()?.max_body(request))
    }

    /// `error` in the source's own protocol, if it has one.
    pub fn word(&self, request: &Proxied, error: &Error) -> Option<Wording> {
        Some(self.protocol.as_ref()?.word(request, error))
    }

    /// Answers a request in the source's own protocol. `intent` has what its headers say of it as a call.
    pub async fn answer(
        &self,
        session: Session,
        mut request: Proxied,
        intent: CallRequest,
    ) -> Result<Answer, Error> {
        let mut principal = session.identity.principal(session.node(), &[]).await?;
        if principal.revision.catalog.discovered(None).any(|(name, _)| name == request.source) {
            // Naming a tool of the source waits for a schema that is still being fetched.
            let any_tool = format!("{}_", request.source);
            principal = session.identity.principal(session.node(), &[&any_tool]).await?;
        }
        let source = principal.revision.catalog.sources.get(&request.source);
        let source = source.filter(|it| it.tenants.selects(principal.tenant()));
        let protocol =
            source.and_then(|it| Arc::clone(&it.source).protocol()).ok_or_else(unknown_tool)?;
        admit_patiently(&session, &principal).await?;

        if let Some(base) = self.base.as_ref().filter(|_| request.is_at_own_url) {
            let rest = request.path.strip_prefix(base.path().trim_end_matches('/'));
            request.path = rest.ok_or_else(unknown_tool)?.to_owned();
        }
        protocol.answer(Arc::new(Client { session, principal, intent }), request).await
    }
}

async fn admit_patiently(session: &Session, principal: &Principal) -> Result<(), Error> {
    for _ in 0..RATE_WAITS {
        match session.pipeline().admit_rate(principal) {
            Err(Error { code: Code::RateLimited, retry_after: Some(..=1), .. }) => {}
            verdict => return verdict,
        }
        tokio::time::sleep(RATE_PAUSE).await;
    }
    session.pipeline().admit_rate(principal)
}

struct Client {
    session: Session,
    principal: Principal,
    intent: CallRequest,
}

#[async_trait]
impl Caller for Client {
    fn tenant(&self) -> &str {
        self.principal.tenant()
    }

    fn tool(&self, name: &str) -> Result<&Arc<CatalogTool>, Error> {
        resolve(&self.principal, name).inspect_err(|it| self.principal.note_refusal(name, it))
    }

    fn request(&self, tool: &str, arguments: Value) -> CallRequest {
        let (tool, wait) = (tool.to_owned(), self.principal.agent.hold);
        CallRequest { tool, arguments, wait, ..self.intent.clone() }
    }

    async fn call(
        &self,
        request: CallRequest,
        listener: Option<Listener>,
    ) -> Result<Box<Call>, Error> {
        self.session.call_live(CallRequest { is_translated: true, ..request }, listener).await
    }

    async fn access(&self, tool: &CatalogTool, why: &str) -> Result<(Keyring, Scrubber), Error> {
        internal_access(self.session.node(), &self.principal, tool, why).await
    }
}
