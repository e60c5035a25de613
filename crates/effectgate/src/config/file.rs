//! The keys of the file, and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use effectgate_core::policy::{Decision, Quorum, Selector};
use effectgate_core::tool::{Dedupe, Effect, Level};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::DEFAULT_TENANT;
use super::auth::{AuthEntry, ProxyEntry, TlsEntry};
use super::issuer::IssuerEntry;
use super::mcp::McpEntry;
use super::people::{NotifyEntry, OidcEntry};
use super::runtime::{RuntimeEntry, RuntimesEntry};
use super::sandbox::SandboxEntry;
use super::secret::SecretEntry;
use super::values::{
    Header, HttpUrl, Listen, Name, Rate, ResultLimit, SourceName, Span, Switch, TextOr, UserAgent,
    Wait,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub(super) version: Option<Spanned<u32>>,
    pub(super) listen: Option<Listen>,
    pub(crate) public_url: Option<HttpUrl>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) allowed_hosts: Vec<String>,
    pub(super) data: Option<PathBuf>,
    pub(crate) database: Option<Spanned<SecretEntry>>,
    pub(crate) master_key: Option<Spanned<SecretEntry>>,
    #[serde(default = "seconds::<10>")]
    pub(crate) lease: Span,
    #[serde(default = "seconds::<86_400>")]
    pub(crate) approval_ttl: Span,
    #[serde(default = "seconds::<{ 30 * 86_400 }>")]
    pub(crate) retention: Span,
    #[serde(default = "number::<256>")]
    pub(crate) max_active_agents: usize,
    #[serde(deserialize_with = "section")]
    pub(crate) sources: IndexMap<Spanned<SourceName>, SourceEntry>,
    #[serde(default, deserialize_with = "agents")]
    pub(crate) agents: IndexMap<Name, AgentEntry>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) approvers: IndexMap<Spanned<Name>, ApproverEntry>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) policy: Vec<RuleEntry>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) notify: Vec<Spanned<NotifyEntry>>,
    pub(crate) oidc: Option<OidcEntry>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) agent_issuers: Vec<Spanned<IssuerEntry>>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) runtimes: RuntimesEntry,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceEntry {
    pub(crate) openapi: Option<Spanned<String>>,
    pub(crate) mcp: Option<Spanned<McpEntry>>,
    pub(crate) sandbox: Option<Spanned<SandboxEntry>>,
    pub(crate) url: Option<HttpUrl>,
    pub(crate) auth: Option<Spanned<AuthEntry>>,
    pub(crate) tls: Option<Spanned<TlsEntry>>,
    pub(crate) outbound_proxy: Option<Spanned<TextOr<ProxyEntry>>>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) forward_headers: Vec<Spanned<Header>>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) stream: StreamEntry,
    pub(crate) cassette: Option<Spanned<CassetteEntry>>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tenants: Option<Vec<String>>,
    #[serde(default = "seconds::<30>")]
    pub(crate) timeout: Span,
    #[serde(default = "number::<{ 8 << 20 }>")]
    pub(crate) max_response_bytes: usize,
    pub(crate) idempotency_header: Option<Switch<Header>>,
    pub(crate) user_agent: Option<UserAgent>,
    #[serde(default)]
    pub(crate) allow_private: bool,
    #[serde(default)]
    pub(crate) follow_redirects: bool,
    #[serde(default)]
    pub(crate) form_brackets: bool,
    #[serde(default, deserialize_with = "section")]
    pub(crate) credential_origins: Vec<HttpUrl>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) server_variables: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) references: ReferencesEntry,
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

#[derive(Clone, Debug, Deserialize)]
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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CassetteEntry {
    pub(crate) file: PathBuf,
    pub(crate) mode: CassetteMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CassetteMode {
    Record,
    Replay,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolEntry {
    pub(crate) effect: Option<Effect>,
    pub(crate) level: Option<Spanned<String>>,
    pub(crate) always_ask: Option<bool>,
    pub(crate) unattended: Option<Unattended>,
    pub(crate) dedupe: Option<Dedupe>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) fixed: IndexMap<Spanned<String>, Value>,
    pub(crate) failed_when: Option<Spanned<String>>,
    pub(crate) unknown_when: Option<Spanned<String>>,
    pub(crate) response: Option<ResponseEntry>,
    pub(crate) secret_arguments: Option<Vec<Spanned<TextOr<SecretArgumentEntry>>>>,
    pub(crate) next: Option<Vec<RelationEntry>>,
    pub(crate) confirm: Option<ConfirmEntry>,
    pub(crate) stamp: Option<Spanned<TextOr<StampEntry>>>,
    pub(crate) reconcile: Option<Spanned<TextOr<ReconcileEntry>>>,
}

/// Whether a schedule's work may use a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unattended {
    Allowed,
    Forbidden,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfirmEntry {
    pub(crate) tool: Spanned<String>,
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StampEntry {
    pub(crate) append_to: String,
    pub(crate) text: String,
}

#[derive(Clone, Debug, Deserialize)]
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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NextPageEntry {
    pub(crate) when: Spanned<String>,
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReferencesEntry {
    pub(crate) root: Option<PathBuf>,
    #[serde(default)]
    pub(crate) remote: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResponseEntry {
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) forward: Option<Vec<Spanned<String>>>,
    pub(crate) suppress: Option<Vec<Spanned<String>>>,
    pub(crate) patterns: Option<Vec<Spanned<String>>>,
    pub(crate) capture: Option<Vec<Spanned<TextOr<CaptureEntry>>>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CaptureEntry {
    pub(crate) path: String,
    pub(crate) required: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretArgumentEntry {
    pub(crate) argument: String,
    pub(crate) from: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CatalogMode {
    #[default]
    Auto,
    Direct,
    Search,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentEntry {
    pub(crate) token: Option<Spanned<SecretEntry>>,
    pub(crate) tenant: Option<Name>,
    #[serde(default)]
    pub(crate) level: Level,
    #[serde(default)]
    pub(crate) read_only: bool,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tools: Option<Vec<String>>,
    pub(crate) rate: Option<Switch<Rate>>,
    pub(crate) hold: Option<Wait>,
    #[serde(default)]
    pub(crate) user_approves: bool,
    #[serde(default)]
    pub(crate) catalog: CatalogMode,
    pub(crate) max_result_bytes: Option<Switch<ResultLimit>>,
    pub(crate) runtime: Option<Spanned<RuntimeEntry>>,
    #[serde(default)]
    pub(crate) schedules: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApproverEntry {
    pub(crate) token: Option<Spanned<SecretEntry>>,
    pub(crate) email: Option<String>,
    pub(crate) tenant: Option<Name>,
    #[serde(default)]
    pub(crate) admin: bool,
    #[serde(default)]
    pub(crate) manages_tenants: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleEntry {
    pub(crate) name: Option<String>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tools: Option<Vec<Spanned<String>>>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) agents: Option<Vec<Spanned<String>>>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) tenants: Option<Vec<Spanned<String>>>,
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) when: Option<Spanned<String>>,
    pub(crate) decision: Decision,
    pub(crate) message: Option<String>,
    pub(crate) approvals: Option<Spanned<Quorum>>,
    pub(crate) budget: Option<Spanned<BudgetEntry>>,
}

#[derive(Clone, Debug, Deserialize)]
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
