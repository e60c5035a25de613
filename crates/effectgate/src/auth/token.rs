//! Finding whose a bearer token is: the configuration's, one that was made at run time, or a JWT.

use std::sync::Arc;

use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{Actor, Holder, Role};
use effectgate_load::boxed;

use super::identity::{Basis, Identity};
use crate::node::Node;
use crate::tokens::{self, ISSUED_PREFIX};

impl Identity {
    pub(crate) async fn of_token(node: &Node, token: &str) -> Result<Self, Error> {
        let may_be_new = token.starts_with(ISSUED_PREFIX);
        let mut identity =
            match Self::of_token_digest(node, tokens::digest(token), may_be_new).await {
                Err(unknown) if unknown.code == Code::Unauthenticated => {
                    boxed(|| Self::of_jwt(node, token)).await?.ok_or(unknown)?
                }
                found => found?,
            };
        if identity.actor.is_agent() {
            let revision = node.revision();
            let agent = identity.agent(node, &revision).ok();
            identity.resolved = agent.map(|agent| (Arc::downgrade(&revision), agent));
        }
        Ok(identity)
    }

    /// The holder of the token with this digest. A token that `may_be_new` is looked for in the database too.
    pub(crate) async fn of_token_digest(
        node: &Node,
        digest: Digest,
        may_be_new: bool,
    ) -> Result<Self, Error> {
        let (revision, holder) = (node.current().await?, Holder::Token(digest));
        if let Some(owner) = revision.tokens().await.owner(digest) {
            return Ok(Self::new(owner.clone()).held_by(holder));
        }
        let mut snapshot = node.db_snapshot();
        if may_be_new && snapshot.token(digest).is_none_or(|issued| issued.token.suspended) {
            // Another process may have made or released it just now.
            snapshot = node.refresh().await;
        }
        let issued = snapshot.token(digest);
        if issued.is_some_and(|it| it.token.suspended && it.token.revoked_at.is_none()) {
            let message = "the gate was restored from a backup, and issued tokens are suspended";
            let hint = "The operator releases them with `effectgate restore --release`.";
            return Err(with_hint(Code::Unauthenticated, message, hint));
        }
        let issued =
            issued.filter(|issued| snapshot.is_in_force(&issued.token.id)).ok_or_else(|| {
                error(
                    Code::Unauthenticated,
                    "the token is not known, or has expired or been revoked",
                )
            })?;
        let (tenant, name) = (issued.token.tenant.clone(), issued.token.name.clone());
        let mut identity = Self::new(match issued.token.role {
            Role::Agent => Actor::Agent { tenant, name },
            _ => Actor::Approver { tenant, name },
        });
        identity.basis = Basis::Issued(Arc::new(issued.clone()));
        Ok(identity.held_by(holder))
    }

    /// The agent that a JWT names; none if `token` is no JWT, or the gate takes none.
    async fn of_jwt(node: &Node, token: &str) -> Result<Option<Self>, Error> {
        let revision = &node.revision();
        let Some(issuer) = revision.issuers.of(token)? else { return Ok(None) };
        let has_tenant = |tenant: String| async move {
            revision.tenants().any(|known| known == tenant)
                || node.db_snapshot().directory.tenants.contains(&tenant)
                // Another node may have added the tenant just now.
                || node.refresh().await.directory.tenants.contains(&tenant)
        };
        let agent = issuer.authenticate(token, node.mcp_url(), has_tenant).await?;
        let mut identity = Self::new(agent.actor());
        identity.basis = Basis::Jwt(Arc::new(agent));
        Ok(Some(identity))
    }
}
