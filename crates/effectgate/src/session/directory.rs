//! Tenants and tokens, for those who manage them.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{
    Actor, AddTenant, EndToken, IssueToken, Role, Token, no_such_tenant, no_such_token,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::config::{DEFAULT_TENANT, FromText, Name};
use crate::revision::{LOCAL_AGENT, RESERVED_APPROVERS, Revision};
use crate::tokens;

/// A token to be made. Start from [`TokenRequest::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRequest {
    /// What its holder may do.
    pub role: Role,
    /// Its holder's name. An agent has the settings of the configured agent of this name, if there is
    /// one, and otherwise those of `local`.
    pub name: String,
    /// Its holder's tenant. The default is the session's own, and for the operator `default`.
    pub tenant: Option<String>,
    /// For how long it works. The default is until it is revoked.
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

impl Session {
    /// The tenants that this session manages, in order of name.
    pub async fn tenants(&self) -> Result<Vec<String>, Error> {
        let revision = self.check().await?;
        if let Some(own) = self.manages(&revision)? {
            return Ok(vec![own.to_owned()]);
        }
        let added = self.gate.engine.store.directory().await?.tenants;
        Ok(revision
            .tenants()
            .map(str::to_owned)
            .chain(added)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect())
    }

    /// Adds a tenant, which then has every source whose `tenants` match its name.
    pub async fn add_tenant(&self, name: &str) -> Result<(), Error> {
        if self.manages(&*self.check().await?)?.is_some() {
            let hint = "Ask the operator, or an approver with `manages_tenants`.";
            return Err(with_hint(Code::Denied, "an admin manages only their own tenant", hint));
        }
        let add =
            AddTenant { name: valid_name(name)?.to_lowercase(), by: self.actor.name().to_owned() };
        if add.name != name {
            // Patterns match in any letter case, so `Acme` would have the sources of `acme`.
            return Err(error(Code::BadRequest, "a tenant's name is in lower case"));
        }
        self.gate.engine.store.execute(add).await?
    }

    /// The tokens that were made at run time, for the tenants that this session manages.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let only = self.manages(&*self.check().await?)?;
        let all = self
            .gate
            .engine
            .store
            .directory()
            .await?
            .tokens
            .into_values()
            .map(|issued| issued.token);
        let mut tokens: Vec<_> =
            all.filter(|token| only.is_none_or(|own| own == token.tenant)).collect();
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    }

    /// Makes a token, which works on every node at once.
    pub async fn create_token(&self, request: TokenRequest) -> Result<NewToken, Error> {
        let (revision, TokenRequest { role, name, tenant, ttl }) = (self.check().await?, request);
        let only = self.manages(&revision)?;
        let tenant =
            tenant.unwrap_or_else(|| self.actor.tenant().unwrap_or(DEFAULT_TENANT).to_owned());
        if only.is_some_and(|own| own != tenant) || valid_name(&tenant).is_err() {
            return Err(no_such_tenant());
        }
        let name = valid_name(&name)?;
        if RESERVED_APPROVERS.contains(&name.as_str()) {
            return Err(error(Code::BadRequest, format!("the name `{name}` is reserved")));
        }
        if role != Role::Agent && revision.approvers.contains_key(&name) {
            // It would count as them wherever a rule wants several approvers.
            return Err(error(
                Code::BadRequest,
                format!("the configuration has an approver `{name}`; choose another name"),
            ));
        }
        let profile = if revision.agents.contains_key(&name) { &name } else { LOCAL_AGENT };
        let (id, token) = tokens::generate()?;
        let issue = IssueToken {
            id,
            digest: tokens::digest(&token),
            is_configured: revision.tenants().any(|known| known == tenant),
            tenant,
            role,
            profile: (role == Role::Agent).then(|| profile.to_owned()),
            name,
            ttl,
            by: self.actor.name().to_owned(),
        };
        Ok(NewToken { about: self.gate.engine.store.execute(issue).await??, token })
    }

    /// Has a token stop working after `grace`, unless it would sooner.
    pub async fn expire_token(&self, id: &str, grace: Duration) -> Result<Token, Error> {
        self.end_token(id, Some(grace)).await
    }

    /// Revokes a token: on this node at once, and on every other within a second.
    pub async fn revoke_token(&self, id: &str) -> Result<Token, Error> {
        self.end_token(id, None).await
    }

    async fn end_token(&self, id: &str, after: Option<Duration>) -> Result<Token, Error> {
        let (only, engine) = (self.manages(&*self.check().await?)?, &self.gate.engine);
        let tenant = engine
            .refresh()
            .await
            .directory
            .tokens
            .get(id)
            .map(|issued| issued.token.tenant.clone());
        let tenant = tenant
            .filter(|tenant| only.is_none_or(|own| own == tenant))
            .ok_or_else(no_such_token)?;
        let end = EndToken { id: id.to_owned(), after, tenant, by: self.actor.name().to_owned() };
        let token = engine.store.execute(end).await??;
        engine.refresh().await;
        Ok(token)
    }

    /// The one tenant that this session manages, or none if it manages them all.
    pub(super) fn manages(&self, revision: &Revision) -> Result<Option<&str>, Error> {
        let configured = revision.approvers.get(self.actor.name());
        match (&self.actor, &self.issued) {
            (Actor::Operator | Actor::Gate, _) => Ok(None),
            (Actor::Approver { .. }, None) if configured.is_some_and(|it| it.manages_tenants) => {
                Ok(None)
            }
            (Actor::Approver { tenant, .. }, None) if configured.is_some_and(|it| it.admin) => {
                Ok(Some(tenant))
            }
            (Actor::Approver { tenant, .. }, Some(issued)) if issued.token.role == Role::Admin => {
                Ok(Some(tenant))
            }
            _ => Err(with_hint(
                Code::Denied,
                "only an admin manages tenants, tokens and secrets",
                "Use an admin's token, or the local CLI.",
            )),
        }
    }
}

pub(super) fn valid_name(name: &str) -> Result<String, Error> {
    Name::from_text(name).map(|Name(name)| name).map_err(|why| error(Code::BadRequest, why))
}
