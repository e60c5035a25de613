//! The keys of the file, and their defaults. Editors show their comments, by way of the schema.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use effectgate_core::policy::{Decision, Quorum, Selector};
use effectgate_core::tool::Level;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::auth::{AuthEntry, ProxyEntry, TlsEntry};
use super::exec::ExecEntry;
use super::issuer::IssuerEntry;
use super::listener::{ListenerTlsEntry, MetricsEntry};
use super::mcp::McpEntry;
use super::people::{NotifyEntry, OidcEntry};
use super::runtime::{RuntimeEntry, RuntimesEntry};
use super::sandbox::SandboxEntry;
use super::secret::SecretEntry;
use super::tool::ToolEntry;
use super::values::{
    Header, HttpUrl, Listen, Name, Rate, ResultLimit, SourceName, Span, Spanned, Switch, TextOr,
    UserAgent, Wait,
};
use super::{DEFAULT_TENANT, as_url};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Effectgate configuration")]
pub(crate) struct File {
    /// The format of this file. Default: `1`.
    pub(super) version: Option<Spanned<u32>>,
    /// Where REST, MCP over HTTP, the proxy and the console are served. Default: `127.0.0.1:7710`.
    pub(super) listen: Option<Listen>,
    /// A certificate and its key, with which the listener serves TLS.
    pub(crate) tls: Option<Spanned<ListenerTlsEntry>>,
    /// Who may read `/metrics` besides admins. Default: only admins.
    #[serde(default, deserialize_with = "not_empty")]
    pub(super) metrics: Option<MetricsEntry>,
    /// The address at which people reach the console. Every link starts with it, and so does the redirect URI
    /// for OpenID Connect. Default: from `listen`.
    pub(crate) public_url: Option<HttpUrl>,
    /// Further host names under which MCP clients reach the gate, such as a container's name.
    #[serde(default, deserialize_with = "section")]
    pub(crate) allowed_hosts: Vec<String>,
    /// The folder for the SQLite database, the master key and sandboxes' workspaces. The gate creates it with
    /// mode 0700. It may start with `~/`. `init` writes a folder in the user's state folder. Default: `.effectgate`.
    pub(super) data: Option<PathBuf>,
    /// The URL of a PostgreSQL database. Default: SQLite in `data`.
    pub(crate) database: Option<Spanned<SecretEntry>>,
    /// The key that encrypts arguments, results and the vault: 32 bytes in base64. PostgreSQL requires it.
    /// Default: the file `master.key` in `data`.
    pub(crate) master_key: Option<Spanned<SecretEntry>>,
    /// How long after a crash a call that was being sent becomes `unknown`. Default: `10s`.
    #[serde(default = "seconds::<10>")]
    pub(crate) lease: Span,
    /// How long a held call has to be approved and sent, and a question to be answered. Default: `24h`.
    #[serde(default = "seconds::<86_400>")]
    pub(crate) approval_ttl: Span,
    /// How long after a call has ended its arguments and result are kept. Default: `30d`.
    #[serde(default = "seconds::<{ 30 * 86_400 }>")]
    pub(crate) retention: Span,
    /// The most distinct agents that may call one process within a second.
    #[serde(default = "number::<256>")]
    pub(crate) max_active_agents: usize,
    /// The services whose operations become tools. A source's name begins the name of each of its tools. It has
    /// up to 24 lower-case letters and digits, starts with a letter, and is not `gate`.
    #[serde(deserialize_with = "section")]
    pub(crate) sources: IndexMap<Spanned<SourceName>, SourceEntry>,
    /// The agents that may propose calls, by name. The agent `local` always exists.
    #[serde(default, deserialize_with = "agents")]
    pub(crate) agents: IndexMap<Name, AgentEntry>,
    /// The people who decide held calls, by name. The local CLI is the approver `operator`, and needs no entry.
    #[serde(default, deserialize_with = "section")]
    pub(crate) approvers: IndexMap<Spanned<Name>, ApproverEntry>,
    /// Rules that allow, hold or deny calls. If several rules match a call, the strictest decides.
    #[serde(default, deserialize_with = "section")]
    pub(crate) policy: Vec<RuleEntry>,
    /// The channels that are told when a call needs a person.
    #[serde(default, deserialize_with = "section")]
    pub(crate) notify: Vec<Spanned<NotifyEntry>>,
    /// The OpenID Connect provider with which approvers sign in.
    pub(crate) oidc: Option<OidcEntry>,
    /// Identity providers whose JWTs agents may present.
    #[serde(default, deserialize_with = "section")]
    pub(crate) agent_issuers: Vec<Spanned<IssuerEntry>>,
    /// Where this node finds hosted agents. It may differ between nodes.
    #[serde(default, deserialize_with = "section")]
    pub(crate) runtimes: RuntimesEntry,
}

/// A service whose operations become tools. It has one of `openapi`, `graphql`, `git`, `mcp` and `sandbox`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceEntry {
    /// The file or URL of an OpenAPI description. The gate keeps the last copy from a URL in `data`, and uses
    /// it while the URL is out of reach.
    pub(crate) openapi: Option<Spanned<String>>,
    /// A GraphQL schema, in place of `openapi`: the file or URL of its SDL or of an introspection result, or `introspect`
    /// to ask the server. It needs `url`.
    pub(crate) graphql: Option<Spanned<String>>,
    /// The URL under which a git server has its repositories, in place of `openapi`.
    pub(crate) git: Option<Spanned<HttpUrl>>,
    /// An MCP server, in place of `openapi`.
    pub(crate) mcp: Option<Spanned<McpEntry>>,
    /// A sandbox for commands, in place of `openapi`.
    pub(crate) sandbox: Option<Spanned<SandboxEntry>>,
    /// The API's base URL. It replaces every server of the description, base path included. Default: the description's servers.
    /// For `graphql`, it is the endpoint.
    pub(crate) url: Option<HttpUrl>,
    /// The credential that the gate adds to each request.
    pub(crate) auth: Option<Spanned<AuthEntry>>,
    /// A private certificate authority to trust, and a client certificate to present.
    pub(crate) tls: Option<Spanned<TlsEntry>>,
    /// The HTTP proxy through which the gate reaches the service. No proxy is taken from the environment.
    pub(crate) outbound_proxy: Option<Spanned<TextOr<ProxyEntry>>>,
    /// Headers that every tool takes as optional arguments though the description lacks them, such as `Stripe-Version`.
    #[serde(default, deserialize_with = "section")]
    pub(crate) forward_headers: Vec<Spanned<Header>>,
    /// The limits of a streamed reply.
    #[serde(default, deserialize_with = "section")]
    pub(crate) stream: StreamEntry,
    /// Records the service's replies in a file, or replays them from it.
    pub(crate) cassette: Option<Spanned<CassetteEntry>>,
    /// The tenants that have this source's tools, or `["*"]` for all. Default: `[default]`.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tenants: Option<Vec<String>>,
    /// The time allowed from the first byte of a request to the last byte of its reply. A git fetch may take longer,
    /// but may not be silent for longer. Default: `30s`, and `10m` for `git`.
    #[serde(default, deserialize_with = "not_empty")]
    timeout: Option<Span>,
    /// A reply's body over this size is left out of the result. That does not change the call's state.
    #[serde(default = "number::<{ 8 << 20 }>")]
    pub(crate) max_response_bytes: usize,
    /// The header in which a write carries the call's id, or `off`. Default: `Idempotency-Key`.
    pub(crate) idempotency_header: Option<Switch<Header>>,
    /// The `User-Agent` header. Default: `effectgate/VERSION`.
    pub(crate) user_agent: Option<UserAgent>,
    /// Allows private addresses that come from a description or from DNS.
    #[serde(default)]
    pub(crate) allow_private: bool,
    /// Lets reads follow up to five redirects. Each hop must pass the address guard, and the credential never leaves its origin.
    #[serde(default)]
    pub(crate) follow_redirects: bool,
    /// Where the description gives a form's field no encoding, sends an object as `a[b]` and a list as `a[]`.
    /// Otherwise an object goes as JSON, and a list by repeating `a`.
    #[serde(default)]
    pub(crate) form_brackets: bool,
    /// Further origins that get the credential, such as an API's upload host.
    #[serde(default, deserialize_with = "section")]
    pub(crate) credential_origins: Vec<HttpUrl>,
    /// Values for the variables of the description's servers. Default: the description's own defaults.
    #[serde(default, deserialize_with = "section")]
    pub(crate) server_variables: BTreeMap<String, String>,
    /// Where the description's `$ref`s may lead. Default: the description's own folder.
    #[serde(default, deserialize_with = "section")]
    pub(crate) references: ReferencesEntry,
    /// Settings of single tools, by `operationId`, route, name or pattern.
    #[serde(default, deserialize_with = "section")]
    pub(crate) tools: IndexMap<Spanned<String>, ToolEntry>,
}

impl SourceEntry {
    /// Where the source's server is, if it speaks MCP over HTTP.
    pub(crate) fn mcp_url(&self) -> Option<&url::Url> {
        Some(&self.mcp.as_ref()?.value.url.as_ref()?.0)
    }

    /// The URL from which the source's description or schema is fetched, if it is not a file.
    pub(crate) fn description_url(&self) -> Option<url::Url> {
        as_url(&self.openapi.as_ref().or(self.graphql.as_ref())?.value)
    }

    /// Whether the source's schema comes from its server.
    pub(crate) fn is_introspected(&self) -> bool {
        self.graphql.as_ref().is_some_and(|it| it.value == "introspect")
    }

    /// Whether the source's tools are known only once its server has answered.
    pub(crate) fn is_discovered(&self) -> bool {
        self.mcp.is_some() || self.is_introspected()
    }

    /// A push is sent whole, and its server may run checks before it answers.
    pub(crate) fn timeout(&self) -> Duration {
        let usual = if self.git.is_some() { seconds::<600>() } else { seconds::<30>() };
        self.timeout.unwrap_or(usual).0
    }

    pub(crate) fn tenants(&self) -> Selector {
        self.tenants.as_ref().map_or_else(|| Selector::new([DEFAULT_TENANT]), Selector::new)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StreamEntry {
    /// The most bytes that one stream may have.
    pub(crate) max_bytes: u64,
    /// How long a stream may be silent. Default: `2m`.
    pub(crate) idle_timeout: Span,
    /// How long a stream may last. Default: `10m`.
    pub(crate) timeout: Span,
}

impl Default for StreamEntry {
    fn default() -> Self {
        Self { max_bytes: 256 << 20, idle_timeout: seconds::<120>(), timeout: seconds::<600>() }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CassetteEntry {
    /// The cassette's file.
    pub(crate) file: PathBuf,
    /// `record` sends calls and stores their replies. `replay` answers from the file, and sends nothing.
    pub(crate) mode: CassetteMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CassetteMode {
    Record,
    Replay,
}

/// Where a description's `$ref`s may lead. They may never lead to the gate's own configuration, data or secrets.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReferencesEntry {
    /// The folder within which `$ref`s may name files. Default: the description's own folder.
    pub(crate) root: Option<PathBuf>,
    /// Allows `$ref`s to URLs, which must pass the address guard.
    #[serde(default)]
    pub(crate) remote: bool,
}

/// How an agent's tools are offered over MCP.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CatalogMode {
    #[default]
    Auto,
    Direct,
    Search,
}

/// Someone who proposes calls.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentEntry {
    /// The bearer token for REST, MCP over HTTP and the proxy. An agent on stdio, a hosted agent, and an entry
    /// that only lends its settings to JWTs need none.
    pub(crate) token: Option<Spanned<SecretEntry>>,
    /// The agent's tenant. Default: `default`.
    pub(crate) tenant: Option<Name>,
    /// The level that the agent holds. A call that needs a higher level waits for a person.
    #[serde(default)]
    pub(crate) level: Level,
    /// Denies every write.
    #[serde(default)]
    pub(crate) read_only: bool,
    /// The tools that the agent has, as names, routes or patterns. Any other tool does not exist for the agent.
    /// Default: all of its tenant's.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tools: Option<Vec<String>>,
    /// The most calls and previews, counted in each process: `N/s`, `N/m`, `N/h` or `off`. Default: `16/s`.
    pub(crate) rate: Option<Switch<Rate>>,
    /// How long MCP and the proxy wait for a person before they answer "pending". Default: `25s`.
    pub(crate) hold: Option<Wait>,
    /// The person at the agent's MCP client is also an approver, and is offered the link to a held call.
    #[serde(default)]
    pub(crate) user_approves: bool,
    /// How MCP offers the agent's tools. `direct` lists every tool, and `search` lists only the gate's own.
    /// `auto` is `direct` for up to 40 tools. Default: `auto`.
    #[serde(default)]
    pub(crate) catalog: CatalogMode,
    /// A result over this size is cut into pages, except on the proxy. It may be `off`. Default: `64000` on MCP, and otherwise `off`.
    pub(crate) max_result_bytes: Option<Switch<ResultLimit>>,
    /// Makes the agent a hosted agent, which the gate starts for each run. A hosted agent has no `token`.
    pub(crate) runtime: Option<Spanned<RuntimeEntry>>,
    /// Lets the agent make its own schedules.
    #[serde(default)]
    pub(crate) schedules: bool,
    /// What the agent has under `effectgate exec`, besides the current folder and the gate.
    #[serde(default, deserialize_with = "section")]
    pub(crate) exec: ExecEntry,
}

/// A person who decides held calls. An approver needs a `token`, an `email` or both.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApproverEntry {
    /// The approver's bearer token. No two agents or approvers may have the same token.
    pub(crate) token: Option<Spanned<SecretEntry>>,
    /// The address with which the approver signs in by OpenID Connect. No two approvers may have the same address.
    pub(crate) email: Option<String>,
    /// The tenant whose calls the approver sees and decides. Default: `default`.
    pub(crate) tenant: Option<Name>,
    /// Lets the approver manage the tenant's tokens, vault, pins, runs and schedules, and read its audit log.
    #[serde(default)]
    pub(crate) admin: bool,
    /// Makes the approver an admin who also adds tenants, and manages the tokens, vaults and pins of all tenants.
    #[serde(default)]
    pub(crate) manages_tenants: bool,
}

/// A rule of the policy. It applies to a call that matches all of `tools`, `agents`, `tenants` and `when`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleEntry {
    /// A name for the rule. The count of a named rule's budget outlasts edits of the rule.
    pub(crate) name: Option<String>,
    /// The tools that the rule applies to, as names, routes or patterns. Default: all.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tools: Option<Vec<Spanned<String>>>,
    /// The agents that the rule applies to, as names or patterns. Default: all.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) agents: Option<Vec<Spanned<String>>>,
    /// The tenants that the rule applies to, as names or patterns. Default: all.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tenants: Option<Vec<Spanned<String>>>,
    /// A CEL condition over `args`, `tool`, `agent`, `origin` and `now`. Default: always.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) when: Option<Spanned<String>>,
    pub(crate) decision: Decision,
    /// All that an agent is told when the rule or its budget refuses a call. Default: "this call is not allowed".
    pub(crate) message: Option<String>,
    /// For `ask`: how many people must approve, and who. Default: any one approver.
    pub(crate) approvals: Option<Spanned<Quorum>>,
    /// For `allow` and `ask`: how much the rule covers in a period, across all of its agents in a tenant.
    pub(crate) budget: Option<Spanned<BudgetEntry>>,
}

/// A limit on a rule's calls in a rolling period. It has either `count`, or `sum` and `max`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BudgetEntry {
    /// The most calls.
    pub(crate) count: Option<u64>,
    /// An expression that gives each call's amount, such as `args.body.amount`.
    pub(crate) sum: Option<Spanned<String>>,
    /// The most that the amounts may add up to. It is at most 9,000,000,000,000, and exact to six decimals.
    pub(crate) max: Option<Value>,
    /// The length of the rolling period.
    pub(crate) per: Span,
    /// What becomes of a call that does not fit: `ask` or `deny`. Default: `ask` on an `allow` rule, and always `deny` on an `ask` rule.
    pub(crate) over: Option<Decision>,
}

/// A section with all its entries commented out is an empty one.
pub(super) fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// An agent may be a name alone.
fn agents<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<IndexMap<Name, AgentEntry>, D::Error> {
    let agents: IndexMap<Name, Option<AgentEntry>> = section(deserializer)?;
    Ok(agents.into_iter().map(|(name, entry)| (name, entry.unwrap_or_default())).collect())
}

/// For a key whose absence means "all". Commenting out its last item must not come to mean the same.
pub(super) use effectgate_core::json::even_null as not_empty;

pub(super) fn seconds<const N: u64>() -> Span {
    Span(Duration::from_secs(N))
}

fn number<const N: usize>() -> usize {
    N
}
