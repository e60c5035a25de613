//! One immutable revision of the configuration: who there is, what they can call, and the rules.

pub(crate) mod catalog;
pub(crate) mod describe;
pub(crate) mod issuers;
mod rules;
pub(crate) mod runtime;
mod search;
mod tokens;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::call::ResultKind;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::{Approvers, DEFAULT_DEADLINE, Owner};
use effectgate_core::policy::{Agent, Origin, Rule, Selector};
use effectgate_core::run::RunBudget;
use effectgate_core::text::{clip, suggest};
use effectgate_egress::{Channel, Secrets};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use self::catalog::{AllPins, Catalog, CatalogSource};
use self::issuers::Issuers;
use self::runtime::Runtime;
use self::runtime::hosts::Hosts;
use self::tokens::Tokens;
use crate::config::{
    AgentEntry, ApproverEntry, CatalogMode, Config, DEFAULT_TENANT, ExecEntry, Name, Rate,
    ResultLimit, SetupError, Switch,
};
use crate::source::rust::Tool;

/// The agent that every configuration has, for the local CLI and MCP on stdio. It has no token.
pub(crate) const LOCAL_AGENT: &str = "local";

/// The names under which the local CLI, and the gate itself, decide calls.
pub(crate) const RESERVED_APPROVERS: &[&str] = &["operator", "gate"];

const DEFAULT_RATE: Rate = Rate { calls: 16, period: Duration::from_secs(1) };

/// Under the 60 s after which most MCP clients give up on a call.
const DEFAULT_HOLD: Duration = Duration::from_secs(25);

/// What goes to MCP goes into a model's context.
const DEFAULT_MCP_RESULT_BYTES: usize = 64_000;

#[derive(Clone)]
pub(crate) struct Revision {
    /// Covers sources, agents, approvers and policy, and nothing that differs between machines.
    pub(crate) digest: Digest,
    pub(crate) config: Config,
    pub(crate) catalog: Catalog,
    pub(crate) agents: HashMap<String, Arc<AgentProfile>>,
    pub(crate) approvers: HashMap<String, ApproverProfile>,
    pub(crate) issuers: Issuers,
    pub(crate) rules: Vec<Rule>,
    pub(crate) channels: Vec<NoticeChannel>,
    pub(crate) secrets: Arc<Secrets>,
    /// Only the HTTP interfaces need them, and the operator's shell may not have them.
    tokens: Arc<OnceCell<Tokens>>,
    /// The identity provider's description of itself, and when it was fetched.
    pub(crate) discovered: Arc<Mutex<Option<(Instant, Value)>>>,
}

#[derive(Clone)]
pub(crate) struct AgentProfile {
    /// The configured agent that these settings are taken from, for one with an issued token or a JWT.
    pub(crate) profile: Option<String>,
    pub(crate) policy: Agent,
    pub(crate) rate: Option<Rate>,
    pub(crate) hold: Duration,
    /// The person at the agent's MCP client may approve, and so is offered the link.
    pub(crate) user_approves: bool,
    pub(crate) catalog: CatalogMode,
    max_result_bytes: Option<Switch<ResultLimit>>,
    /// Where the gate runs the agent, if it is hosted.
    pub(crate) runtime: Option<Arc<Runtime>>,
    /// The agent is offered the tools for schedules.
    pub(crate) may_schedule: bool,
    pub(crate) exec: Arc<ExecEntry>,
}

impl AgentProfile {
    pub(crate) fn owner(&self) -> Owner {
        Owner {
            tenant: self.policy.tenant.clone(),
            agent: self.policy.name.clone(),
            profile: self.profile.clone(),
        }
    }

    /// The largest result that the agent gets through this interface.
    pub(crate) fn max_result_bytes(&self, origin: Origin, kind: ResultKind) -> Option<usize> {
        match self.max_result_bytes {
            // An SDK would take a part for the whole.
            _ if origin == Origin::Proxy => None,
            Some(Switch(limit)) => limit.map(|ResultLimit(bytes)| bytes),
            // An MCP server has made its result for a model already, and a cut image is none.
            None => (origin == Origin::Mcp && kind != ResultKind::Mcp)
                .then_some(DEFAULT_MCP_RESULT_BYTES),
        }
    }
}

/// One entry of `notify`.
#[derive(Clone)]
pub(crate) struct NoticeChannel {
    pub(crate) id: Digest,
    pub(crate) tenants: Selector,
    pub(crate) channel: Channel,
}

#[derive(Clone)]
pub(crate) struct ApproverProfile {
    /// In lower case.
    pub(crate) email: Option<String>,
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
        let secrets = Arc::new(config.unfetched_secrets());
        let catalog = Catalog::load(&config, rust_tools, gate, &secrets)?;

        let mut agents = HashMap::from([agent(LOCAL_AGENT, &AgentEntry::default(), None)]);
        let hosts = Hosts::load(&config, gate, &secrets)?;
        for (Name(name), entry) in &config.file.agents {
            agents.extend([agent(name, entry, hosts.runtime(name, entry)?)]);
        }

        let mut approvers = HashMap::new();
        for (name, entry) in &config.file.approvers {
            let Name(text) = &name.value;
            if RESERVED_APPROVERS.contains(&text.as_str()) {
                let message = format!("the approver name `{text}` is reserved; choose another");
                return Err(config.error(name, message));
            }
            let email = entry.email.as_ref().map(|email| email.to_ascii_lowercase());
            if email.is_none() && entry.token.is_none() {
                return Err(
                    config.error(name, "`token` is missing; add it, or an `email` to sign in with")
                );
            }
            let is_same = |other: &ApproverProfile| other.email == email;
            if email.is_some() && approvers.values().any(is_same) {
                let message = "another approver has the same `email`; give each their own";
                return Err(config.error(name, message));
            }
            let ApproverEntry { admin, manages_tenants, .. } = *entry;
            let tenant = tenant(entry.tenant.as_ref());
            let profile = ApproverProfile { email, tenant, admin, manages_tenants };
            approvers.insert(text.clone(), profile);
        }

        let issuers = Issuers::compile(&config, &agents)?;
        let rules =
            rules::compile(&config, &agents.keys().map(String::as_str).collect::<Vec<_>>())?;
        let channels = config.file.notify.iter().enumerate().map(|(index, entry)| {
            let channel = entry.value.resolve(&config.folder);
            Ok(NoticeChannel {
                id: Hasher::new("channel").json(&config.plain["notify"][index]).finish(),
                tenants: entry.value.tenants.as_ref().map(Selector::new).unwrap_or_default(),
                channel: channel.map_err(|why| config.error(entry, why))?,
            })
        });
        let channels = channels.collect::<Result<_, SetupError>>()?;
        let digest = Sections::of(&config, &catalog).digest();
        Ok(Self {
            digest,
            config,
            catalog,
            agents,
            approvers,
            issuers,
            rules,
            channels,
            secrets,
            tokens: Arc::default(),
            discovered: Arc::default(),
        })
    }

    /// This revision, with the tools that MCP servers have been seen to offer. They are no part of its digest.
    pub(crate) fn with_pins(&self, pins: &AllPins, version: u64) -> Self {
        Self { catalog: self.catalog.with_pins(&self.config, pins, version), ..self.clone() }
    }

    /// The settings of an agent: its own or, with an issued token, those of the agent `profile`.
    pub(crate) fn agent(
        &self,
        tenant: &str,
        name: &str,
        profile: Option<&str>,
    ) -> Option<Arc<AgentProfile>> {
        let Some(profile) = profile else {
            return self.agents.get(name).filter(|agent| agent.policy.tenant == tenant).cloned();
        };
        let mut agent = AgentProfile::clone(self.agents.get(profile)?);
        (agent.policy.tenant, agent.policy.name) = (tenant.to_owned(), name.to_owned());
        agent.profile = Some(profile.to_owned());
        Some(Arc::new(agent))
    }

    pub(crate) fn runtime(&self, owner: &Owner) -> Option<Arc<Runtime>> {
        self.agent(&owner.tenant, &owner.agent, owner.profile.as_deref())?.runtime.clone()
    }

    /// How long a run of this agent's may take, and what it may use, where it does not say.
    pub(crate) fn run_limits(&self, owner: &Owner) -> (Duration, RunBudget) {
        let (runtime, mut budget) = (self.runtime(owner), RunBudget::default());
        let Some(runtime) = runtime else { return (DEFAULT_DEADLINE, budget) };
        (budget.calls, budget.writes) = (Some(runtime.max_calls), runtime.max_writes);
        (runtime.deadline, budget)
    }

    /// What this revision says about who may approve in `tenant`.
    pub(crate) fn approvers_of(&self, tenant: &str) -> Approvers {
        let configured = self.approvers.iter().map(|(name, it)| (name.clone(), it.tenant.clone()));
        Approvers {
            tenant: tenant.to_owned(),
            configured: configured.collect(),
            revision: Some(self.digest),
        }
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

/// The only configured agent or, if there are none or several, `local`.
pub(crate) fn default_agent(config: &Config) -> &str {
    let agents = &config.file.agents;
    agents.keys().next().filter(|_| agents.len() == 1).map_or(LOCAL_AGENT, |only| &only.0)
}

/// Says that `name` is none of the `known` agents, and which may be meant.
pub(crate) fn no_such_agent<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    format!("there is no agent `{}`; {}", clip(name, 70), suggest(name, known))
}

pub(crate) fn tenant(written: Option<&Name>) -> String {
    written.map_or(DEFAULT_TENANT, |name| &name.0).to_owned()
}

fn agent(name: &str, entry: &AgentEntry, runtime: Option<Runtime>) -> (String, Arc<AgentProfile>) {
    let profile = AgentProfile {
        profile: None,
        policy: Agent {
            name: name.to_owned(),
            tenant: tenant(entry.tenant.as_ref()),
            level: entry.level,
            read_only: entry.read_only,
            tools: entry.tools.as_ref().map(Selector::new).unwrap_or_default(),
        },
        rate: entry.rate.map_or(Some(DEFAULT_RATE), |Switch(rate)| rate),
        hold: entry.hold.map_or(DEFAULT_HOLD, |hold| hold.0),
        user_approves: entry.user_approves,
        catalog: entry.catalog,
        max_result_bytes: entry.max_result_bytes,
        runtime: runtime.map(Arc::new),
        may_schedule: entry.schedules,
        exec: Arc::new(entry.exec.clone()),
    };
    (name.to_owned(), Arc::new(profile))
}

/// The parts of a configuration that make up its revision, without what differs between machines.
pub(crate) struct Sections<'c> {
    pub(crate) sources: Value,
    pub(crate) agents: Value,
    pub(crate) approvers: &'c Value,
    pub(crate) policy: &'c Value,
    pub(crate) issuers: Option<&'c Value>,
}

impl<'c> Sections<'c> {
    pub(crate) fn of(config: &'c Config, catalog: &Catalog) -> Self {
        // A description counts by its contents, and nothing by where it lies.
        let mut sources = config.plain["sources"].clone();
        for (name, CatalogSource { source, .. }) in &catalog.sources {
            if let Some(Value::Object(entry)) = sources.get_mut(name) {
                if let Some((key, contents)) = source.description() {
                    entry.insert(key.into(), contents.to_string().into());
                }
                entry.shift_remove("references");
                remove_key(entry.get_mut("cassette"), "file");
                remove_key(entry.get_mut("tls"), "ca");
            }
        }
        let mut agents = config.plain["agents"].clone();
        for agent in agents.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
            remove_key(agent.pointer_mut("/runtime/tls"), "ca");
        }
        Self {
            sources,
            agents,
            approvers: &config.plain["approvers"],
            policy: &config.plain["policy"],
            issuers: config.plain.get("agent_issuers"),
        }
    }

    fn digest(&self) -> Digest {
        let sections = [&self.sources, &self.agents, self.approvers, self.policy];
        let sections = sections.into_iter().chain(self.issuers);
        sections.fold(Hasher::new("revision"), Hasher::json).finish()
    }
}

fn remove_key(section: Option<&mut Value>, key: &str) {
    section.and_then(Value::as_object_mut).map(|members| members.shift_remove(key));
}
