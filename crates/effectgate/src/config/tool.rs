//! The keys under a source's `tools`, which are the operator's settings for single tools.

use std::time::Duration;

use effectgate_core::tool::{Dedupe, Effect};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::file::{not_empty, section};
use super::values::{Spanned, TextOr, Wait};

/// Settings for the tools that match an `operationId`, a route, a tool's name or a pattern with `*`. For each
/// setting, an exact name beats a pattern, and a longer pattern beats a shorter one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolEntry {
    /// Whether the tool changes anything. Default: `read` for GET, HEAD, OPTIONS, QUERY and a GraphQL query, and otherwise `write`.
    pub(crate) effect: Option<Effect>,
    /// In place of `effect`: a condition on `args` under which a call is a read. Any other is a write.
    pub(crate) read_when: Option<Spanned<String>>,
    /// The level that a call needs: `safe`, `low`, `medium`, `high`, or an expression that gives one of those.
    /// Default: `safe` for a read, `high` for what deletes or forces, and otherwise `medium`.
    pub(crate) level: Option<Spanned<String>>,
    /// Holds every call, whatever the levels, `allow` rules and grants say. Default: `false`.
    pub(crate) always_ask: Option<bool>,
    /// Whether work that a schedule has started may use the tool. Default: `allowed`.
    pub(crate) unattended: Option<Unattended>,
    /// For how long a write without an idempotency key is taken for a retry of an identical write. Default: by
    /// the HTTP method, a mutation's name or an MCP tool's hints.
    pub(crate) dedupe: Option<Dedupe>,
    /// Arguments that the gate sets, as in `{body.channel: ops}`. The agent does not see them in the schema,
    /// and may not give them. They are not secret: rules, approvers and previews see them.
    #[serde(default, deserialize_with = "section")]
    pub(crate) fixed: IndexMap<Spanned<String>, Value>,
    /// A condition on `result` under which the call certainly had no effect.
    pub(crate) failed_when: Option<Spanned<String>>,
    /// A condition on `result` under which the call's outcome is unknown.
    pub(crate) unknown_when: Option<Spanned<String>>,
    /// Which parts of the reply are passed on, redacted or captured as secrets.
    pub(crate) response: Option<ResponseEntry>,
    /// Arguments that may be references to captured secrets.
    pub(crate) secret_arguments: Option<Vec<Spanned<TextOr<SecretArgumentEntry>>>>,
    /// Calls to suggest after a call to this tool.
    pub(crate) next: Option<Vec<RelationEntry>>,
    /// A read that the gate makes before it holds a call, and whose answer it shows to the approver.
    pub(crate) confirm: Option<ConfirmEntry>,
    /// The argument into which the gate writes the call's id, so that a lookup can find the effect. The argument is hidden from the agent.
    pub(crate) stamp: Option<Spanned<TextOr<StampEntry>>>,
    /// The lookup that settles an unknown outcome, or `off`. Default: derived for a PUT or a DELETE whose path also has a GET.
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
    /// A read of the same source.
    pub(crate) tool: Spanned<String>,
    /// The read's arguments, each an expression over `args`.
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
}

/// Adds the call's id to text that the agent wrote, for an API that has no field for a reference.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StampEntry {
    /// The argument to add to, such as `body.body`.
    pub(crate) append_to: String,
    /// The text to add, in which `{id}` stands for the call's id.
    pub(crate) text: String,
}

/// A read that finds out whether a write happened. Its expressions are CEL over `args`, `call` and the read's `result`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReconcileEntry {
    /// A read of the same source. Policy does not apply to it.
    pub(crate) tool: Spanned<String>,
    /// The read's arguments, each an expression. One that is null, or reads an argument that the write did not have, is left out.
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
    /// A condition under which the reply shows the write's effect.
    pub(crate) happened: Spanned<String>,
    /// A condition under which the reply shows that the write had no effect. Give it only if the read would
    /// certainly show the effect. Default: never.
    pub(crate) absent: Option<Spanned<String>>,
    /// An expression for what the agent gets as the write's body. Default: `null`.
    pub(crate) result: Option<Spanned<String>>,
    /// How to read further pages, up to 20.
    pub(crate) next_page: Option<NextPageEntry>,
    /// How long the service may still act on a request after its time-out. Default: `5m`.
    #[serde(default = "five_minutes")]
    pub(crate) absent_after: Wait,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NextPageEntry {
    /// A condition under which there is a further page.
    pub(crate) when: Spanned<String>,
    /// The arguments to change for the next page, each an expression.
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
}

/// Filters for a reply's JSON body. Paths are JSONPath.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResponseEntry {
    /// The only paths that reach the agent. Everything else is dropped.
    #[serde(default, deserialize_with = "not_empty")]
    pub(crate) forward: Option<Vec<Spanned<String>>>,
    /// Paths that are redacted.
    pub(crate) suppress: Option<Vec<Spanned<String>>>,
    /// Regular expressions that are redacted in strings, text bodies and headers.
    pub(crate) patterns: Option<Vec<Spanned<String>>>,
    /// Paths of secrets that go to the vault. The agent gets a reference in their place.
    pub(crate) capture: Option<Vec<Spanned<TextOr<CaptureEntry>>>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CaptureEntry {
    /// The JSONPath of the secret.
    pub(crate) path: String,
    /// Withholds the body of a successful reply that lacks the secret. Default: `true`.
    pub(crate) required: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretArgumentEntry {
    /// The argument that may be a reference to a captured secret, such as `body.token`.
    pub(crate) argument: String,
    /// The tools, in any source, whose captured secrets the argument takes. Names or patterns.
    pub(crate) from: Vec<String>,
}

/// A call that the gate suggests to the agent after this tool's call. Nothing is sent for it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RelationEntry {
    /// A tool of the same source.
    pub(crate) tool: Spanned<String>,
    /// The suggested call's arguments, each an expression such as `result.body.id`.
    #[serde(default, deserialize_with = "section")]
    pub(crate) arguments: IndexMap<String, Spanned<String>>,
    /// A condition under which the call is suggested. Default: always.
    pub(crate) when: Option<Spanned<String>>,
    /// Tells the agent what the suggested call is for.
    #[serde(default)]
    pub(crate) description: String,
}

fn five_minutes() -> Wait {
    Wait(Duration::from_secs(5 * 60))
}
