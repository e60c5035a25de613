//! What a session may see and manage.

use std::sync::Arc;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, Owner, Role, no_such_tenant};
use futures_util::future::join_all;

use super::Session;
use crate::config::DEFAULT_TENANT;
use crate::revision::{AgentProfile, Revision, no_such_agent};

impl Session {
    /// See [`Identity::check`](crate::auth::identity::Identity::check).
    pub(super) async fn check(&self) -> Result<Arc<Revision>, Error> {
        self.identity.check(self.node()).await
    }

    /// [`Session::check`], once all of the tenant's MCP servers have listed their tools.
    pub(super) async fn check_for_all(&self) -> Result<Arc<Revision>, Error> {
        let revision = self.check().await?;
        let own = self.actor().tenant();
        let tenants: Vec<_> = own.map_or_else(|| revision.tenants().collect(), |own| vec![own]);
        let discover = |tenant| self.node().discover_tools(&revision, tenant, None);
        join_all(tenants.into_iter().map(discover)).await;
        self.check().await
    }

    pub(super) fn agent(&self, revision: &Revision) -> Result<Arc<AgentProfile>, Error> {
        self.identity.agent(self.node(), revision)
    }

    /// The tenant and agent that a list is narrowed to, where these were asked for; none if it must be empty.
    pub(super) fn scope(
        &self,
        tenant: Option<String>,
        agent: Option<String>,
    ) -> Option<(Option<String>, Option<String>)> {
        let agent = match self.actor() {
            Actor::Agent { name, .. } if agent.as_ref().is_some_and(|it| it != name) => {
                return None;
            }
            Actor::Agent { name, .. } => Some(name.clone()),
            _ => agent,
        };
        match (self.actor().tenant(), tenant) {
            (Some(own), Some(asked)) if own != asked => None,
            (own, asked) => Some((own.map(str::to_owned).or(asked), agent)),
        }
    }

    /// The one tenant that this session manages, or none if it manages them all.
    pub(super) fn manages(&self, revision: &Revision) -> Result<Option<&str>, Error> {
        let configured = revision.approvers.get(self.actor().name());
        let (is_admin, manages_all) = match self.identity.issued() {
            Some(issued) => (issued.token.role == Role::Admin, false),
            None => configured.map_or((false, false), |it| (it.admin, it.manages_tenants)),
        };
        match self.actor() {
            Actor::Operator | Actor::Gate => Ok(None),
            Actor::Approver { .. } if manages_all => Ok(None),
            Actor::Approver { tenant, .. } if is_admin => Ok(Some(tenant)),
            _ => {
                let message = "only an admin manages tenants, tokens and secrets";
                Err(with_hint(Code::Denied, message, "Use an admin's token, or the local CLI."))
            }
        }
    }

    /// Managing tenants shows nobody another tenant's work, so an admin is held to their own.
    pub(super) fn as_admin(&self, revision: &Revision) -> Result<&Actor, Error> {
        self.manages(revision).map(|_| self.actor()).map_err(|mut refusal| {
            refusal.message = "runs and schedules are for admins".to_owned();
            refusal
        })
    }

    /// The configured agent with this name, provided that this session is an admin of its tenant.
    pub(super) fn managed_agent(&self, revision: &Revision, name: &str) -> Result<Owner, Error> {
        let own = self.as_admin(revision)?.tenant();
        let all = revision.agents.values().map(|it| &it.policy);
        let mut agents = all.filter(|it| own.is_none_or(|own| own == it.tenant));
        let names = agents.clone().map(|agent| agent.name.as_str());
        let agent = agents.find(|agent| agent.name == name).ok_or_else(|| {
            let message = no_such_agent(name, names);
            with_hint(Code::NotFound, message, "Name one of the configuration's `agents`.")
        })?;
        Ok(Owner { tenant: agent.tenant.clone(), agent: agent.name.clone(), profile: None })
    }

    pub(crate) async fn managed_tenant(&self, tenant: Option<&str>) -> Result<String, Error> {
        let known = self.tenants().await?;
        let tenant = tenant.or(self.actor().tenant()).unwrap_or(DEFAULT_TENANT);
        known.into_iter().find(|it| it == tenant).ok_or_else(no_such_tenant)
    }
}
