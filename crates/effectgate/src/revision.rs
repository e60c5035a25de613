//! One immutable revision of the configuration: who there is, what they can call, and the rules.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::expression::Expression;
use effectgate_core::policy::{Agent, Origin, RULE_VARIABLES, Rule, Selector};
use effectgate_core::text::suggest;
use effectgate_egress::Secrets;
use serde_json::Value;
use serde_saphyr::Spanned;
use tokio::sync::OnceCell;

use crate::adapter::rust::Tool;
use crate::catalog::Catalog;
use crate::config::{
    AgentEntry, CatalogMode, Config, DEFAULT_TENANT, Name, Rate, ResultLimit, RuleEntry,
    SetupError, Switch,
};
use crate::tokens::Tokens;

/// The agent that every configuration has, for the local CLI and MCP on stdio. It has no token.
pub(crate) const LOCAL_AGENT: &str = "local";

/// The names under which the local CLI, and the gate itself, decide calls.
pub(crate) const RESERVED_APPROVERS: &[&str] = &["operator", "gate"];

const DEFAULT_RATE: Rate = Rate { calls: 16, period: Duration::from_secs(1) };

/// Under the 60 s after which most MCP clients give up on a call.
const DEFAULT_HOLD: Duration = Duration::from_secs(25);

/// What goes to MCP goes into a model's context.
const DEFAULT_MCP_RESULT_BYTES: usize = 64_000;

pub(crate) struct Revision {
    /// Covers sources, agents, approvers and policy, and nothing that differs between machines.
    pub(crate) digest: Digest,
    pub(crate) config: Config,
    pub(crate) catalog: Catalog,
    pub(crate) agents: HashMap<String, AgentProfile>,
    pub(crate) approvers: HashMap<String, ApproverProfile>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) secrets: Arc<Secrets>,
    /// Only the HTTP doors need them, and the operator's shell may not have them.
    tokens: OnceCell<Tokens>,
}

#[derive(Clone)]
pub(crate) struct AgentProfile {
    /// The configured agent that these settings are taken from, for an agent with an issued token.
    pub(crate) taken_from: Option<String>,
    pub(crate) policy: Agent,
    pub(crate) rate: Option<Rate>,
    pub(crate) hold: Duration,
    pub(crate) catalog: CatalogMode,
    max_result_bytes: Option<Switch<ResultLimit>>,
}

impl AgentProfile {
    /// The largest result that the agent gets by this door.
    pub(crate) fn max_result_bytes(&self, origin: Origin) -> Option<usize> {
        match self.max_result_bytes {
            // An SDK would take a part for the whole.
            _ if origin == Origin::Proxy => None,
            Some(Switch(limit)) => limit.map(|ResultLimit(bytes)| bytes),
            None => (origin == Origin::Mcp).then_some(DEFAULT_MCP_RESULT_BYTES),
        }
    }
}

pub(crate) struct ApproverProfile {
    pub(crate) tenant: String,
    pub(crate) admin: bool,
    pub(crate) manages_tenants: bool,
}

impl Revision {
    /// Loads the sources and compiles the policy. It blocks.
    pub(crate) fn compile(
        config: Config,
        rust_tools: &[Tool],
        gate: SocketAddr,
    ) -> Result<Self, SetupError> {
        let secrets = Arc::new(Secrets::new(config.secrets()));
        let catalog = Catalog::load(&config, rust_tools, gate, &secrets)?;

        let mut agents = HashMap::from([agent(LOCAL_AGENT, &AgentEntry::default())]);
        agents.extend(config.file.agents.iter().map(|(name, entry)| agent(&name.0, entry)));

        let mut approvers = HashMap::new();
        for (name, entry) in &config.file.approvers {
            let Name(text) = &name.value;
            if RESERVED_APPROVERS.contains(&text.as_str()) {
                return Err(config.error(
                    name,
                    format!("the approver name `{text}` is reserved; choose another"),
                ));
            }
            approvers.insert(
                text.clone(),
                ApproverProfile {
                    tenant: tenant(entry.tenant.as_ref()),
                    admin: entry.admin,
                    manages_tenants: entry.manages_tenants,
                },
            );
        }

        let rules = config.file.policy.iter().map(|entry| rule(&config, entry, &agents));
        let rules = rules.collect::<Result<_, _>>()?;
        let digest = digest(&config, &catalog);
        Ok(Self {
            digest,
            config,
            catalog,
            agents,
            approvers,
            rules,
            secrets,
            tokens: OnceCell::new(),
        })
    }

    /// The settings of an agent: its own or, with an issued token, those of the agent `profile`.
    pub(crate) fn agent(
        &self,
        tenant: &str,
        name: &str,
        profile: Option<&str>,
    ) -> Option<Cow<'_, AgentProfile>> {
        let Some(profile) = profile else {
            return self
                .agents
                .get(name)
                .filter(|agent| agent.policy.tenant == tenant)
                .map(Cow::Borrowed);
        };
        let mut agent = self.agents.get(profile)?.clone();
        (agent.policy.tenant, agent.policy.name) = (tenant.to_owned(), name.to_owned());
        agent.taken_from = Some(profile.to_owned());
        Some(Cow::Owned(agent))
    }

    /// The tenants that exist by being named here, some more than once.
    pub(crate) fn tenants(&self) -> impl Iterator<Item = &str> {
        let of_agents = self.agents.values().map(|agent| agent.policy.tenant.as_str());
        of_agents
            .chain(self.approvers.values().map(|approver| approver.tenant.as_str()))
            .chain([DEFAULT_TENANT])
    }

    pub(crate) async fn tokens(&self) -> &Tokens {
        self.tokens.get_or_init(|| Tokens::fetch(&self.config, &self.secrets)).await
    }
}

pub(crate) fn tenant(written: Option<&Name>) -> String {
    written.map_or(DEFAULT_TENANT, |name| &name.0).to_owned()
}

fn agent(name: &str, entry: &AgentEntry) -> (String, AgentProfile) {
    let profile = AgentProfile {
        taken_from: None,
        policy: Agent {
            name: name.to_owned(),
            tenant: tenant(entry.tenant.as_ref()),
            level: entry.level,
            read_only: entry.read_only,
            tools: entry.tools.as_ref().map(Selector::new).unwrap_or_default(),
        },
        rate: entry.rate.map_or(Some(DEFAULT_RATE), |Switch(rate)| rate),
        hold: entry.hold.map_or(DEFAULT_HOLD, |hold| hold.0),
        catalog: entry.catalog,
        max_result_bytes: entry.max_result_bytes,
    };
    (name.to_owned(), profile)
}

fn rule(
    config: &Config,
    entry: &RuleEntry,
    agents: &HashMap<String, AgentProfile>,
) -> Result<Rule, SetupError> {
    for name in entry.agents.iter().flatten() {
        let selector = Selector::new([&name.value]);
        if !name.value.contains('*') && !agents.keys().any(|agent| selector.selects(agent)) {
            let cure = suggest(&name.value, agents.keys().map(String::as_str));
            return Err(config.error(name, format!("there is no agent `{}`; {cure}", name.value)));
        }
    }

    let selector = |names: &Option<Vec<Spanned<String>>>| {
        names
            .as_ref()
            .map(|names| Selector::new(names.iter().map(|name| &name.value)))
            .unwrap_or_default()
    };
    let compile = |when: &Spanned<String>| {
        Expression::compile(&when.value, RULE_VARIABLES).map_err(|why| config.error(when, why))
    };
    Ok(Rule {
        tools: selector(&entry.tools),
        agents: selector(&entry.agents),
        tenants: selector(&entry.tenants),
        when: entry.when.as_ref().map(compile).transpose()?,
        decision: entry.decision,
        message: entry.message.clone(),
    })
}

fn digest(config: &Config, catalog: &Catalog) -> Digest {
    // A description counts by its contents, and nothing by where it lies.
    let mut sources = config.plain["sources"].clone();
    for (name, source) in &catalog.sources {
        if let Some(Value::Object(entry)) = sources.get_mut(name) {
            entry.insert("openapi".into(), source.digest.to_string().into());
            entry.shift_remove("references");
            for (key, path) in [("cassette", "file"), ("tls", "ca")] {
                entry.get_mut(key).and_then(Value::as_object_mut).map(|it| it.shift_remove(path));
            }
        }
    }
    let sections = ["agents", "approvers", "policy"].map(|section| &config.plain[section]);
    sections.into_iter().fold(Hasher::new("revision").json(&sources), Hasher::json).finish()
}
