//! The keys of the file, and their defaults. Editors show their comments, by way of the schema.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use effectgate_core::policy::{Decision, Quorum, Selector};
use effectgate_core::tool::{Dedupe, Effect, Level};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::DEFAULT_TENANT;
use super::auth::{AuthEntry, ProxyEntry, TlsEntry};
use super::issuer::IssuerEntry;
use super::listener::{ListenerTlsEntry, MetricsEntry};
use super::mcp::McpEntry;
use super::people::{NotifyEntry, OidcEntry};
use super::runtime::{RuntimeEntry, RuntimesEntry};
use super::sandbox::SandboxEntry;
use super::secret::SecretEntry;
use super::values::{
    Header, HttpUrl, Listen, Name, Rate, ResultLimit, SourceName, Span, Spanned, Switch, TextOr,
    UserAgent, Wait,
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Effectgate configuration")]
pub(crate) struct File {
    /// The format of this file: 1.
    pub(super) version: Option<Spanned<u32>>,
    /// Where REST, MCP over HTTP, the proxy and the console are served. Default: `127.0.0.1:7710`.
    pub(super) listen: Option<Listen>,
    /// Serves those over TLS.
    pub(crate) tls: Option<Spanned<ListenerTlsEntry>>,
    /// Who may read `/metrics` besides admins.
    #[serde(default, deserialize_with = "not_empty")]
    pub(super) metrics: Option<MetricsEntry>,
    /// Where people reach the gate: the start of every link. Default: from `listen`.
    pub(crate) public_url: Option<HttpUrl>,
    /// Further names under which MCP is reached.
    #[serde(default, deserialize_with = "section")]
    pub(crate) allowed_hosts: Vec<String>,
    /// The folder of the database, the master key and workspaces. Default: `.effectgate`.
    pub(super) data: Option<PathBuf>,
    /// The URL of a PostgreSQL database, in place of SQLite.
    pub(crate) database: Option<Spanned<SecretEntry>>,
    /// 32 bytes in base64, which seal arguments, results and the vault. PostgreSQL requires it.
    pub(crate) master_key: Option<Spanned<SecretEntry>>,
    /// How long after a crash a call that was being sent becomes `unknown`. Default: `10s`.
    #[serde(default = "seconds::<10>")]
    pub(crate) lease: Span,
    /// How long a held call has to be approved and sent. Default: `24h`.
    #[serde(default = "seconds::<86_400>")]
    pub(crate) approval_ttl: Span,
    /// How long after a call has ended its arguments and result are kept. Default: `30d`.
    #[serde(default = "seconds::<{ 30 * 86_400 }>")]
    pub(crate) retention: Span,
    /// The most distinct agents that may call one process within a second.
    #[serde(default = "number::<256>")]
    pub(crate) max_active_agents: usize,
    /// Where tools come from, by the name that begins each tool's.
    #[serde(deserialize_with = "section")]
    pub(crate) sources: IndexMap<Spanned<SourceName>, SourceEntry>,
    /// Who proposes calls.
    #[serde(default, deserialize_with = "agents")]
    pub(crate) agents: IndexMap<Name, AgentEntry>,
    /// Who decides on held calls.
    #[serde(default, deserialize_with = "section")]
    pub(crate) approvers: IndexMap<Spanned<Name>, ApproverEntry>,
    /// Rules. Of those that match a call, the strictest holds.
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
    /// Where this node finds hosted agents.
    #[serde(default, deserialize_with = "section")]
    pub(crate) runtimes: RuntimesEntry,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceEntry {
    /// The file or URL of an OpenAPI description.
    pub(crate) openapi: Option<Spanned<String>>,
    /// An MCP server, in place of `openapi`.
    pub(crate) mcp: Option<Spanned<McpEntry>>,
    /// A sandbox for commands, in place of `openapi`.
    pub(crate) sandbox: Option<Spanned<SandboxEntry>>,
    /// Replaces every server of the description, base path included.
    pub(crate) url: Option<HttpUrl>,
    /// The credential that the gate adds.
    pub(crate) auth: Option<Spanned<AuthEntry>>,
    /// A private authority to trust, and a client certificate.
    pub(crate) tls: Option<Spanned<TlsEntry>>,
    /// The HTTP proxy through which it is reached.
    pub(crate) outbound_proxy: Option<Spanned<TextOr<ProxyEntry>>>,
    /// Headers that every tool takes as optional arguments.
    #[serde(default, deserialize_with = "section")]
    pub(crate) forward_headers: Vec<Spanned<Header>>,
    /// The limits of a reply that is a stream.
    #[serde(default, deserialize_with = "section")]
    pub(crate) stream: StreamEntry,
    /// Records its replies, or replays them.
    pub(crate) cassette: Option<Spanned<CassetteEntry>>,
    /// The tenants that have its tools, or `["*"]`. Default: `[default]`.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tenants: Option<Vec<String>>,
    /// From the first byte of a request to the last of its reply. Default: `30s`.
    #[serde(default = "seconds::<30>")]
    pub(crate) timeout: Span,
    /// A larger body is left out of the result.
    #[serde(default = "number::<{ 8 << 20 }>")]
    pub(crate) max_response_bytes: usize,
    /// Carries the call's id on writes; or `off`. Default: `Idempotency-Key`.
    pub(crate) idempotency_header: Option<Switch<Header>>,
    /// The `User-Agent` header.
    pub(crate) user_agent: Option<UserAgent>,
    /// Allows private addresses that come from a description or from DNS.
    #[serde(default)]
    pub(crate) allow_private: bool,
    /// Reads follow up to five redirects.
    #[serde(default)]
    pub(crate) follow_redirects: bool,
    /// Sends a form's objects as `a[b]` and its lists as `a[]`.
    #[serde(default)]
    pub(crate) form_brackets: bool,
    /// Further origins that get the credential.
    #[serde(default, deserialize_with = "section")]
    pub(crate) credential_origins: Vec<HttpUrl>,
    /// Values for the variables of the description's servers.
    #[serde(default, deserialize_with = "section")]
    pub(crate) server_variables: BTreeMap<String, String>,
    /// Where the description's `$ref`s may lead.
    #[serde(default, deserialize_with = "section")]
    pub(crate) references: ReferencesEntry,
    /// Settings of single tools, by `operationId`, route, name or pattern.
    #[serde(default, deserialize_with = "section")]
    pub(crate) tools: IndexMap<Spanned<String>, ToolEntry>,
}

impl SourceEntry {
    /// Where its server is, if that speaks MCP over HTTP.
    pub(crate) fn mcp_url(&self) -> Option<&url::Url> {
        Some(&self.mcp.as_ref()?.value.url.as_ref()?.0)
    }

    pub(crate) fn tenants(&self) -> Selector {
        self.tenants.as_ref().map_or_else(|| Selector::new([DEFAULT_TENANT]), Selector::new)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StreamEntry {
    pub(crate) max_bytes: u64,
    pub(crate) idle_timeout: Span,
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
    pub(crate) file: PathBuf,
    pub(crate) mode: CassetteMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CassetteMode {
    Record,
    Replay,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolEntry {
    /// Default: `read` for GET, HEAD, OPTIONS and QUERY.
    pub(crate) effect: Option<Effect>,
    /// In place of `effect`: a condition on `args` under which a call is a read. Any other is a write.
    pub(crate) read_when: Option<Spanned<String>>,
    /// `safe`, `low`, `medium` or `high`, or an expression that gives one.
    pub(crate) level: Option<Spanned<String>>,
    /// Holds every call, whatever the levels, `allow` rules and grants say.
    pub(crate) always_ask: Option<bool>,
    pub(crate) unattended: Option<Unattended>,
    pub(crate) dedupe: Option<Dedupe>,
    /// Arguments that the gate sets, and hides from the agent.
    #[serde(default, deserialize_with = "section")]
    pub(crate) fixed: IndexMap<Spanned<String>, Value>,
    /// A condition on `result` under which the call certainly had no effect.
    pub(crate) failed_when: Option<Spanned<String>>,
    /// One under which its outcome is unknown.
    pub(crate) unknown_when: Option<Spanned<String>>,
    /// What of the reply the agent gets.
    pub(crate) response: Option<ResponseEntry>,
    /// Arguments that may be references to captured secrets.
    pub(crate) secret_arguments: Option<Vec<Spanned<TextOr<SecretArgumentEntry>>>>,
    /// Calls to suggest after this one.
    pub(crate) next: Option<Vec<RelationEntry>>,
    /// A read whose answer is shown to the approver.
    pub(crate) confirm: Option<ConfirmEntry>,
    /// The argument into which the gate writes the call's id.
    pub(crate) stamp: Option<Spanned<TextOr<StampEntry>>>,
    /// The read that settles an unknown outcome.
    pub(crate) reconcile: Option<Spanned<TextOr<ReconcileEntry>>>,
}

/// Whether a schedule's work may use a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unattended {
    Allowed,
    Forbidden,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfirmEntry {
    pub(crate) tool: Spanned<String>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StampEntry {
    pub(crate) append_to: String,
    pub(crate) text: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReconcileEntry {
    pub(crate) tool: Spanned<String>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
    pub(crate) happened: Spanned<String>,
    pub(crate) absent: Option<Spanned<String>>,
    pub(crate) result: Option<Spanned<String>>,
    pub(crate) next_page: Option<NextPageEntry>,
    #[serde(default = "five_minutes")]
    pub(crate) absent_after: Wait,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NextPageEntry {
    pub(crate) when: Spanned<String>,
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReferencesEntry {
    pub(crate) root: Option<PathBuf>,
    #[serde(default)]
    pub(crate) remote: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResponseEntry {
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) forward: Option<Vec<Spanned<String>>>,
    pub(crate) suppress: Option<Vec<Spanned<String>>>,
    pub(crate) patterns: Option<Vec<Spanned<String>>>,
    pub(crate) capture: Option<Vec<Spanned<TextOr<CaptureEntry>>>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CaptureEntry {
    pub(crate) path: String,
    pub(crate) required: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretArgumentEntry {
    pub(crate) argument: String,
    pub(crate) from: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RelationEntry {
    pub(crate) tool: Spanned<String>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
    pub(crate) when: Option<Spanned<String>>,
    #[serde(default)]
    pub(crate) description: String,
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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentEntry {
    /// For REST, MCP over HTTP and the proxy.
    pub(crate) token: Option<Spanned<SecretEntry>>,
    pub(crate) tenant: Option<Name>,
    /// The level that it holds. A call that needs more waits for a person.
    #[serde(default)]
    pub(crate) level: Level,
    /// Denies every write.
    #[serde(default)]
    pub(crate) read_only: bool,
    /// Names, routes or patterns. Any other tool does not exist for it.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tools: Option<Vec<String>>,
    /// `N/s`, `N/m`, `N/h` or `off`, in each process. Default: `16/s`.
    pub(crate) rate: Option<Switch<Rate>>,
    /// How long MCP and the proxy wait for a person before they answer "pending". Default: `25s`.
    pub(crate) hold: Option<Wait>,
    /// The person at its MCP client is offered the link to a held call.
    #[serde(default)]
    pub(crate) user_approves: bool,
    #[serde(default)]
    pub(crate) catalog: CatalogMode,
    /// A larger result is cut into pages; or `off`. Default: 64000 on MCP.
    pub(crate) max_result_bytes: Option<Switch<ResultLimit>>,
    /// Makes it a hosted agent, which has runs and no `token`.
    pub(crate) runtime: Option<Spanned<RuntimeEntry>>,
    /// It may make its own schedules.
    #[serde(default)]
    pub(crate) schedules: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApproverEntry {
    pub(crate) token: Option<Spanned<SecretEntry>>,
    /// The address by which they sign in with OIDC.
    pub(crate) email: Option<String>,
    pub(crate) tenant: Option<Name>,
    /// Manages the tenant's tokens and vault, and reads its audit log.
    #[serde(default)]
    pub(crate) admin: bool,
    /// Adds tenants, and manages all of them.
    #[serde(default)]
    pub(crate) manages_tenants: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleEntry {
    pub(crate) name: Option<String>,
    /// Names, routes or patterns. Default: all.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tools: Option<Vec<Spanned<String>>>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) agents: Option<Vec<Spanned<String>>>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tenants: Option<Vec<Spanned<String>>>,
    /// A CEL condition over `args`, `tool`, `agent`, `origin` and `now`.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) when: Option<Spanned<String>>,
    pub(crate) decision: Decision,
    /// The only explanation that an agent gets.
    pub(crate) message: Option<String>,
    /// Who must approve, for `ask`.
    pub(crate) approvals: Option<Spanned<Quorum>>,
    /// How much the rule covers in a period, across its agents.
    pub(crate) budget: Option<Spanned<BudgetEntry>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BudgetEntry {
    pub(crate) count: Option<u64>,
    pub(crate) sum: Option<Spanned<String>>,
    pub(crate) max: Option<Value>,
    pub(crate) per: Span,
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
fn not_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

pub(super) fn seconds<const N: u64>() -> Span {
    Span(Duration::from_secs(N))
}

fn five_minutes() -> Wait {
    Wait(Duration::from_secs(5 * 60))
}

fn number<const N: usize>() -> usize {
    N
}
