//! Tenants and tokens, for those who manage them.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{
    AddTenant, ConfirmToken, EndToken, IssueToken, Role, Token, is_same_name, no_such_tenant,
    no_such_token,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::config::{DEFAULT_TENANT, FromText, Name};
use crate::features::approvals::recount::recount;
use crate::revision::{LOCAL_AGENT, RESERVED_APPROVERS};
use crate::tokens;

/// A token to be made. Start from [`TokenRequest::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRequest {
    /// What the token's holder may do.
    pub role: Role,
    /// The holder's name. An agent has the settings of the configured agent of this name, if there is
    /// one, and otherwise those of `local`.
    pub name: String,
    /// The holder's tenant. The default is the session's own, and for the operator `default`.
    pub tenant: Option<String>,
    /// For how long the token works. The default is until it is revoked.
    pub ttl: Option<Duration>,
}

impl TokenRequest {
    /// A token for `name`.
    pub fn new(role: Role, name: impl Into<String>) -> Self {
        Self { role, name: name.into(), tenant: None, ttl: None }
    }
}

/// A token that has just been made. The gate keeps only a digest, so its secret is never shown again.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NewToken {
    /// What lists show.
    #[serde(flatten)]
    pub about: Token,
    /// The bearer token itself.
    pub token: String,
}

impl fmt::Debug for NewToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewToken").field("about", &self.about).finish_non_exhaustive()
    }
}

/// # Tenants and tokens
///
/// These are for admins and the operator.
impl Session {
    /// The tenants that this session manages, in order of name.
    pub async fn tenants(&self) -> Result<Vec<String>, Error> {
        let revision = self.check().await?;
        if let Some(own) = self.manages(&revision)? {
            return Ok(vec![own.to_owned()]);
        }
        let added = self.store().directory().await?.tenants;
        let all: BTreeSet<_> = revision.tenants().map(str::to_owned).chain(added).collect();
        Ok(all.into_iter().collect())
    }

    /// Adds a tenant, which then has every source whose `tenants` match its name.
    pub async fn add_tenant(&self, name: &str) -> Result<(), Error> {
        if self.manages(&*self.check().await?)?.is_some() {
            let hint = "Ask the operator, or an approver with `manages_tenants`.";
            return Err(with_hint(Code::Denied, "an admin manages only their own tenant", hint));
        }
        let by = self.actor().name().to_owned();
        let add = AddTenant { name: valid_name(name)?.to_lowercase(), by };
        if add.name != name {
            // Patterns match in any letter case, so `Acme` would have the sources of `acme`.
            return Err(error(Code::BadRequest, "a tenant's name is in lower case"));
        }
        self.store().execute(add).await?
    }

    /// The tokens that were made at run time, for the tenants that this session manages.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let only = self.manages(&*self.check().await?)?;
        let all = self.store().directory().await?.tokens.into_values().map(|issued| issued.token);
        let mut tokens: Vec<_> =
            all.filter(|token| only.is_none_or(|own| own == token.tenant)).collect();
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    }

    /// Makes a token, which works on every node at once. Where a rule wants several approvers, a token
    /// that an admin makes counts as that admin until [`Session::confirm_token`].
    ///
    /// ```
    /// use effectgate::{Role, TokenRequest};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use effectgate::{Config, Gate};
    /// # let gate = Gate::builder(Config::parse("sources: {}")?).temporary().open().await?;
    /// let operator = gate.operator();
    /// let new = operator.create_token(TokenRequest::new(Role::Agent, "nightly")).await?;
    /// assert!(gate.authenticate(&new.token).await.is_ok());
    ///
    /// operator.revoke_token(&new.about.id).await?;
    /// assert!(gate.authenticate(&new.token).await.is_err());
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn create_token(&self, request: TokenRequest) -> Result<NewToken, Error> {
        let (revision, TokenRequest { role, name, tenant, ttl }) = (self.check().await?, request);
        let only = self.manages(&revision)?;
        let tenant =
            tenant.unwrap_or_else(|| self.actor().tenant().unwrap_or(DEFAULT_TENANT).to_owned());
        if only.is_some_and(|own| own != tenant) || valid_name(&tenant).is_err() {
            return Err(no_such_tenant());
        }
        let name = valid_name(&name)?;
        if RESERVED_APPROVERS.iter().any(|reserved| is_same_name(reserved, &name)) {
            let message = format!("the name `{name}` is reserved; choose another");
            return Err(error(Code::BadRequest, message));
        }
        if role != Role::Agent && revision.approvers.keys().any(|taken| is_same_name(taken, &name))
        {
            // It would count as them wherever a rule wants several approvers.
            let message =
                format!("the configuration has an approver `{name}`; choose another name");
            return Err(error(Code::BadRequest, message));
        }
        let profile = if revision.agents.contains_key(&name) { &name } else { LOCAL_AGENT };
        let (id, token) = tokens::generate()?;
        let issue = IssueToken {
            id,
            digest: tokens::digest(&token),
            is_configured: revision.tenants().any(|known| known == tenant),
            by: self.decider(&revision, &tenant),
            tenant,
            role,
            profile: (role == Role::Agent).then(|| profile.to_owned()),
            name,
            ttl,
        };
        Ok(NewToken { about: self.store().execute(issue).await??, token })
    }

    /// Vouches that the holder of a token which an admin made is another person than that admin, so that
    /// the two count as two approvers. Nobody can confirm a token that counts as them.
    pub async fn confirm_token(&self, id: &str) -> Result<Token, Error> {
        let (tenant, node) = (self.tenant_of_token(id).await?, self.node());
        let by = self.decider(&node.revision(), &tenant);
        let token = node.store.execute(ConfirmToken { id: id.to_owned(), tenant, by }).await??;
        node.refresh().await;
        Ok(token)
    }

    /// Has a token stop working after `grace`, unless it would sooner.
    pub async fn expire_token(&self, id: &str, grace: Duration) -> Result<Token, Error> {
        self.end_token(id, Some(grace)).await
    }

    /// Revokes a token: on this node at once, and on every other within a second. Its approvals stop
    /// counting for calls that have not been sent, and the grants that they left end, on every node at once.
    pub async fn revoke_token(&self, id: &str) -> Result<Token, Error> {
        self.end_token(id, None).await
    }

    async fn end_token(&self, id: &str, after: Option<Duration>) -> Result<Token, Error> {
        let (tenant, node) = (self.tenant_of_token(id).await?, self.node());
        let by = self.actor().name().to_owned();
        let end = EndToken { id: id.to_owned(), after, tenant, by };
        let token = node.store.execute(end).await??;
        node.refresh().await;
        if token.role != Role::Agent {
            // The token has ended even if this fails. A running gate tries again, and no claim rests on it.
            let _ = recount(node, Some(&token.tenant)).await;
        }
        Ok(token)
    }

    /// The tenant of the token `id`, provided that this session manages it.
    async fn tenant_of_token(&self, id: &str) -> Result<String, Error> {
        let only = self.manages(&*self.check().await?)?;
        let snapshot = self.node().refresh().await;
        let tenant = snapshot.directory.tokens.get(id).map(|issued| issued.token.tenant.clone());
        tenant.filter(|tenant| only.is_none_or(|own| own == tenant)).ok_or_else(no_such_token)
    }
}

pub(super) fn valid_name(name: &str) -> Result<String, Error> {
    Name::from_text(name).map(|Name(name)| name).map_err(|why| error(Code::BadRequest, why))
}
