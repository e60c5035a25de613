//! The issuers of agents' JWTs, and who each may say that an agent is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::{Code, Error, error, try_later, with_hint};
use effectgate_core::ledger::Actor;
use effectgate_core::policy::Selector;
use jiff::Timestamp;
use serde_json::Value;

use super::key_cache::{KeyCache, PAUSE};
use super::keys::{Invalid, Keys};
use crate::config::{Config, FromText, HttpUrl, IssuerEntry, SetupError};
use crate::revision::{AgentProfile, no_such_agent};

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_SUBJECT_BYTES: usize = 200;
const DEFAULT_KEYS_TTL: Duration = Duration::from_secs(10 * 60);

/// For how many seconds a session outlives its token. A request that was let in must be answered:
/// refusing it half-way would hide a call that has been made.
const GRACE: f64 = 600.0;

/// Clones share the fetched keys.
#[derive(Clone)]
pub(crate) struct Issuers(Arc<[Issuer]>);

pub(crate) struct Issuer {
    entry: IssuerEntry,
    tenancy: Tenancy,
    keys: Arc<KeyCache>,
}

enum Tenancy {
    Fixed(String),
    Claimed { claim: String, among: Selector },
}

/// An agent that a verified JWT names.
#[derive(Debug)]
pub(crate) struct JwtAgent {
    issuer: String,
    tenant: String,
    name: String,
    /// In seconds since 1970.
    expires_at: f64,
}

impl Issuers {
    /// Whether any of the issuers could vouch for an agent of this name.
    pub(crate) fn may_name(&self, agent: &str) -> bool {
        self.0.iter().any(|issuer| issuer.entry.may_name(agent))
    }

    pub(crate) fn compile(
        config: &Config,
        agents: &HashMap<String, Arc<AgentProfile>>,
    ) -> Result<Self, SetupError> {
        let mut issuers: Vec<Issuer> = Vec::new();
        for entry in config.file.agent_issuers.iter().map(|entry| &entry.value) {
            let Some(agent) = agents.get(&entry.agent.value.0) else {
                let known = agents.keys().map(String::as_str);
                return Err(config.error(&entry.agent, no_such_agent(&entry.agent.value.0, known)));
            };
            let fail = |why: &str| config.error(&entry.issuer, why);
            if issuers.iter().any(|other| other.entry.issuer.value == entry.issuer.value) {
                return Err(fail("this issuer is listed twice; keep one entry"));
            }
            if issuers.iter().any(|other| other.entry.may_name(&entry.prefix())) {
                return Err(fail("two issuers would share their agents; give each its own `name`"));
            }
            issuers.push(Issuer::new(entry, agent).map_err(|why| fail(&why))?);
        }
        Ok(Self(issuers.into()))
    }

    /// The issuer that `token` says it is from. None if it is no JWT, or the gate takes none.
    pub(crate) fn of(&self, token: &str) -> Result<Option<&Issuer>, Error> {
        if self.0.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let Ok(claims) = jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token) else {
            return Ok(None);
        };
        let issuer = self.0.iter().find(|it| claims["iss"] == it.entry.issuer.value);
        let why = "its `iss` is not exactly one of the gate's `agent_issuers`";
        issuer.map(Some).ok_or_else(|| refused(why))
    }
}

impl Issuer {
    fn new(entry: &IssuerEntry, agent: &AgentProfile) -> Result<Self, String> {
        let tenancy = match (&entry.tenant, &entry.claims.tenant, &entry.tenants) {
            (fixed, None, None) => {
                Tenancy::Fixed(fixed.as_ref().map_or(&agent.policy.tenant, |it| &it.0).clone())
            }
            (None, Some(claim), Some(among)) => {
                Tenancy::Claimed { claim: claim.clone(), among: Selector::new(among) }
            }
            _ => return Err(
                "give either `tenant`, or both `claims.tenant` and the `tenants` that it may name"
                    .into(),
            ),
        };
        // They go into a quoted string of a header.
        let is_scope = |scope: &String| {
            !scope.is_empty()
                && scope.chars().all(|it| it.is_ascii_graphic() && !"\"\\".contains(it))
        };
        if !entry.scopes.iter().all(is_scope) {
            return Err("a scope is one word of ASCII; write `scopes: [first, second]`".into());
        }
        let keys = KeyCache::new(
            HttpUrl::from_text(&entry.issuer.value)?.0,
            entry.jwks_url.clone().map(|url| url.0),
            entry.allow_private,
            entry.keys_ttl.map_or(DEFAULT_KEYS_TTL, |ttl| ttl.0),
        )?;
        Ok(Self { entry: entry.clone(), tenancy, keys })
    }

    /// The agent whose token this is. `resource` is the audience, unless the operator has named another.
    pub(crate) async fn authenticate<F: Future<Output = bool>>(
        &self,
        token: &str,
        resource: String,
        has_tenant: impl FnOnce(String) -> F,
    ) -> Result<JwtAgent, Error> {
        let claims = self.verify(token, resource).await?;
        let name = self.name(&claims)?;
        let tenant = self.tenant(&claims)?;
        if !has_tenant(tenant.to_owned()).await {
            return Err(no_such_tenant());
        }
        self.check_scopes(&claims)?;
        Ok(JwtAgent {
            issuer: self.entry.issuer.value.clone(),
            tenant: tenant.to_owned(),
            name,
            expires_at: claims["exp"].as_f64().unwrap_or_default(),
        })
    }

    async fn verify(&self, token: &str, resource: String) -> Result<Value, Error> {
        let audience = self.entry.audience.clone().unwrap_or(resource);
        let verify = |keys: Option<Arc<Keys>>| {
            let message = "the identity provider's keys cannot be fetched; the gate's log says why";
            let keys =
                keys.ok_or_else(|| try_later(Code::Unavailable, message, PAUSE.as_secs()))?;
            Ok::<_, Error>(keys.verify(token, &self.entry.issuer.value, &audience))
        };
        match verify(self.keys.get().await)? {
            // The provider may have a new key.
            Err(Invalid::Signature) => verify(self.keys.refresh().await)?,
            verdict => verdict,
        }
        .map_err(refused)
    }

    fn name(&self, claims: &Value) -> Result<String, Error> {
        let claim = self.entry.claims.agent.as_deref().unwrap_or("sub");
        // Approvers read it, in notices too, so it has no room for markup or look-alikes.
        let subject = claims[claim].as_str().filter(|subject| {
            (1..=MAX_SUBJECT_BYTES).contains(&subject.len())
                && subject.chars().all(|it| it.is_ascii_alphanumeric() || "_-.@:/|+=".contains(it))
        });
        let unfit = || {
            refused(format!(
                "its `{claim}` is not a name of up to {MAX_SUBJECT_BYTES} ASCII letters, digits and `_-.@:/|+=`"
            ))
        };
        Ok(self.entry.prefix() + subject.ok_or_else(unfit)?)
    }

    fn tenant<'a>(&'a self, claims: &'a Value) -> Result<&'a str, Error> {
        match &self.tenancy {
            Tenancy::Fixed(tenant) => Ok(tenant),
            Tenancy::Claimed { claim, among } => {
                let tenant = claims[claim].as_str();
                let tenant = tenant.ok_or_else(|| refused(Invalid::Claim(claim.clone())))?;
                among.selects(tenant).then_some(tenant).ok_or_else(no_such_tenant)
            }
        }
    }

    fn check_scopes(&self, claims: &Value) -> Result<(), Error> {
        // Providers differ in the claim's name, and in whether it is text or a list.
        let lists = [&claims["scope"], &claims["scp"]]
            .map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
        let texts = lists.into_iter().flatten().filter_map(Value::as_str);
        let granted: Vec<_> = texts.flat_map(|it| it.split(' ')).collect();
        let required = &self.entry.scopes;
        if required.iter().all(|scope| granted.contains(&scope.as_str())) {
            return Ok(());
        }
        let message = format!("the token needs the scopes `{}`", required.join(" "));
        Err(error(Code::InsufficientScope, message))
    }
}

impl JwtAgent {
    pub(crate) fn actor(&self) -> Actor {
        Actor::Agent { tenant: self.tenant.clone(), name: self.name.clone() }
    }

    /// The configured agent whose settings it has, for as long as its session lasts and its issuer may speak for it.
    pub(crate) fn profile<'a>(&self, issuers: &'a Issuers) -> Option<&'a str> {
        let Issuer { entry, tenancy, .. } =
            issuers.0.iter().find(|it| it.entry.issuer.value == self.issuer)?;
        let has_tenant = match tenancy {
            Tenancy::Fixed(tenant) => *tenant == self.tenant,
            Tenancy::Claimed { among, .. } => among.selects(&self.tenant),
        };
        let is_in_force = has_tenant
            && entry.may_name(&self.name)
            && Timestamp::now().as_duration().as_secs_f64() < self.expires_at + GRACE;
        is_in_force.then_some(&entry.agent.value.0)
    }
}

/// The refusal is the same whether the tenant does not exist or is another's.
fn no_such_tenant() -> Error {
    refused("its tenant does not exist, or is not one that its issuer may speak for")
}

fn refused(why: impl std::fmt::Display) -> Error {
    let hint = "Get a new token from the identity provider, or ask the operator.";
    with_hint(Code::Unauthenticated, format!("the JWT is refused: {why}"), hint)
}
