//! What the console, and the CLI, show a person who oversees calls.

mod audit;
mod oidc;
pub(crate) mod sign_in;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{Call, CallId, State};
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::ledger::{AuditEntry, Balances, BudgetAccount, Read, Role};
use effectgate_core::plan::{Plan, PlanState};
use effectgate_core::policy::{Amount, Decision};
use effectgate_store::{Filter, Outcomes};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub use self::audit::{AuditPage, Verification};
use super::Session;
use super::paging::DEFAULT_PAGE;
use crate::auth::principal::Principal;
use crate::pipeline::view;
use crate::request::{CallFilter, CallRequest, PlanFilter, Preview};
use crate::revision::{LOCAL_AGENT, Revision};

/// The largest input of a call that a list shows: about 4 kB of arguments, and their request.
const MAX_LISTED_INPUT: u32 = 9000;

/// How many other calls a call is shown with.
const SIMILAR: usize = 10;

/// The longest span of a chart.
const MAX_HOURS: u32 = 90 * 24;

/// A person's session.
#[derive(Clone, Debug)]
pub struct Overview(Session);

/// An approver, and the tenants and agents that the approver oversees.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Me {
    /// The approver's name.
    name: String,
    /// The approver's tenant, or null for the operator.
    tenant: Option<String>,
    /// Whether the approver is an admin.
    admin: bool,
    /// The tenants that the approver oversees.
    tenants: BTreeSet<String>,
    /// The agents that the approver oversees.
    agents: Vec<Agent>,
}

/// An agent.
#[derive(Debug, Serialize, JsonSchema)]
struct Agent {
    /// The agent's name.
    name: String,
    /// The agent's tenant.
    tenant: String,
}

/// One rule's budget in one tenant.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Balance {
    /// The rule's place in the policy, from 1.
    rule: usize,
    /// The rule's name, or null.
    name: Value,
    /// The tenant.
    tenant: String,
    /// The rule's `tools`, as configured.
    tools: Value,
    /// The rule's `agents`, as configured.
    agents: Value,
    /// The expression that is added up, or null if calls are counted.
    sum: Value,
    /// The budget's limit.
    max: Value,
    /// How much is used in the current period.
    used: Value,
    /// How much is left.
    left: Value,
    /// The length of the period, in seconds.
    per: f64,
    /// What becomes of a call that does not fit.
    over: Decision,
}

/// All that waits for a person.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Inbox {
    /// The newest 100 each of pending and unknown calls. A call has `arguments` and `review.confirmation` only
    /// if those and its request take under 9 kB.
    calls: Vec<Call>,
    /// The newest 100 each of pending and paused plans.
    plans: Vec<Plan>,
    /// There are further calls or plans.
    more: bool,
}

/// A call's audit entries, and similar calls.
#[derive(Debug, Serialize, JsonSchema)]
pub struct History {
    /// Up to 1,000 audit entries about the call.
    timeline: Vec<AuditEntry>,
    /// Up to 10 other calls to the same tool.
    similar: Vec<Call>,
}

impl Overview {
    /// Refuses an agent.
    pub fn new(session: Session) -> Result<Self, Error> {
        if session.actor().is_agent() {
            let hint = "Use an approver's token.";
            return Err(with_hint(Code::Denied, "this is for approvers", hint));
        }
        Ok(Self(session))
    }

    /// Who the approver is, and whom they oversee.
    pub async fn me(&self) -> Result<Me, Error> {
        let (Self(session), revision) = (self, self.0.check().await?);
        let snapshot = session.node().db_snapshot();
        let configured = revision.agents.values().map(|it| (&it.policy.tenant, &it.policy.name));
        let tokens = snapshot.directory.tokens.values().map(|it| &it.token);
        let issued = tokens.filter(|it| it.role == Role::Agent);
        let all: BTreeSet<_> = configured.chain(issued.map(|it| (&it.tenant, &it.name))).collect();
        let only = session.actor().tenant();
        let own = all.into_iter().filter(|(tenant, _)| only.is_none_or(|own| own == *tenant));
        let agents = own.map(|(tenant, name)| Agent { name: name.clone(), tenant: tenant.clone() });
        Ok(Me {
            name: session.actor().name().to_owned(),
            tenant: only.map(str::to_owned),
            admin: session.manages(&revision).is_ok(),
            tenants: self.tenants(&revision),
            agents: agents.collect(),
        })
    }

    /// The newest hundred of each kind.
    pub async fn inbox(&self) -> Result<Inbox, Error> {
        let Self(session) = self;
        let mut inbox = Inbox { calls: Vec::new(), plans: Vec::new(), more: false };
        let mut records = Vec::new();
        let waiting = [(State::Pending, PlanState::Pending), (State::Unknown, PlanState::Paused)];
        for (state, plan_state) in waiting {
            let filter = CallFilter { state: Some(state), ..CallFilter::default() };
            let calls = session.records(filter, DEFAULT_PAGE + 1).await?;
            let filter = PlanFilter { state: Some(plan_state), ..PlanFilter::default() };
            let plans = session.plans(filter).await?;
            inbox.more |= calls.len() > DEFAULT_PAGE || plans.next_cursor.is_some();
            records.extend(calls.into_iter().take(DEFAULT_PAGE));
            inbox.plans.extend(plans.plans);
        }
        inbox.calls =
            view::show_all(session.node(), records, session.actor(), MAX_LISTED_INPUT).await?;
        Ok(inbox)
    }

    /// What has happened to a call, and the tenant's latest other calls to its tool.
    pub async fn history(session: &Session, id: CallId) -> Result<History, Error> {
        session.check().await?;
        let node = session.node();
        let record = node.store.query(Read { id, by: session.actor().clone() }).await??;
        Self::new(session.clone())?;
        let filter = Filter {
            tenant: Some(record.tenant),
            tool: Some(record.tool),
            without_held_steps: true,
            ..Filter::default()
        };
        let latest = node.store.list(filter, SIMILAR + 1).await?;
        let others = latest.into_iter().filter(|other| other.id != id).take(SIMILAR).collect();
        let similar = view::show_all(node, others, session.actor(), MAX_LISTED_INPUT).await?;
        Ok(History { timeline: node.store.timeline(id).await?, similar })
    }

    /// How the calls of the last so many `hours` have ended.
    pub async fn outcomes(
        &self,
        hours: u32,
        tenant: Option<String>,
        agent: Option<String>,
    ) -> Result<Vec<Outcomes>, Error> {
        let Self(session) = self;
        session.check().await?;
        if !(1..=MAX_HOURS).contains(&hours) {
            return Err(error(Code::BadRequest, format!("`hours` is from 1 to {MAX_HOURS}")));
        }
        let Some((tenant, agent)) = session.scope(tenant, agent) else { return Ok(Vec::new()) };
        let span = Duration::from_hours(hours.into());
        let since = Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN);
        session.store().outcomes(tenant, agent, since).await
    }

    /// Each budget of each of their tenants, with what is left of it.
    pub async fn budgets(&self) -> Result<Vec<Balance>, Error> {
        let revision = self.0.check().await?;
        let (tenants, mut budgets) = (self.tenants(&revision), Vec::new());
        for (index, rule) in revision.rules.iter().enumerate() {
            let Some(budget) = &rule.budget else { continue };
            let (limit, written) = (budget.limit, &revision.config.plain["policy"][index]);
            let own = tenants.iter().filter(|tenant| rule.tenants.selects(tenant));
            let account =
                |tenant: &String| BudgetAccount { tenant: tenant.clone(), budget: limit.id };
            let accounts: Vec<_> = own.map(account).collect();
            let balances = self.0.store().query(Balances(accounts.clone())).await?;
            budgets.extend(accounts.iter().zip(balances).map(|(account, used)| Balance {
                rule: index + 1,
                name: written["name"].clone(),
                tenant: account.tenant.clone(),
                tools: written["tools"].clone(),
                agents: written["agents"].clone(),
                sum: written["budget"]["sum"].clone(),
                max: limit.max.to_json(),
                used: used.to_json(),
                left: Amount((limit.max.0 - used.0).max(0)).to_json(),
                per: limit.per.as_secs_f64(),
                over: limit.over,
            }));
        }
        Ok(budgets)
    }

    /// What would become of a call by one of their agents.
    pub async fn preview(
        &self,
        tenant: Option<String>,
        name: &str,
        request: CallRequest,
    ) -> Result<Preview, Error> {
        let (Self(session), revision) = (self, &self.0.check().await?);
        let snapshot = session.node().db_snapshot();
        let no_such =
            || with_hint(Code::NotFound, "there is no such agent", "Check its name and tenant.");
        let (tenant, _) = session.scope(tenant, None).ok_or_else(no_such)?;
        let configured = || Some(revision.agents.get(name)?.policy.tenant.clone());
        let tenant = tenant.or_else(configured).ok_or_else(no_such)?;
        let issued = || {
            let mut tokens = snapshot.directory.tokens.values();
            let issued = tokens.find(|it| {
                (it.token.role, &*it.token.tenant, &*it.token.name) == (Role::Agent, &tenant, name)
            })?;
            revision.agent(&tenant, name, issued.profile.as_deref().or(Some(LOCAL_AGENT)))
        };
        let agent = revision.agent(&tenant, name, None).or_else(issued).ok_or_else(no_such)?;
        let principal =
            Principal::new(Arc::clone(revision), agent, session.identity.interface, None);
        session.pipeline().preview(&principal, request).await
    }

    fn tenants(&self, revision: &Revision) -> BTreeSet<String> {
        if let Some(own) = self.0.actor().tenant() {
            return [own.to_owned()].into();
        }
        let added = self.0.node().db_snapshot().directory.tenants.clone();
        revision.tenants().map(str::to_owned).chain(added).collect()
    }
}
