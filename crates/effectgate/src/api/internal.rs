//! All that the `effectgate` binary needs beyond the public API, since it depends on no other crate of the
//! workspace. Anything here may change in any release.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::call::{Call, CallId};
pub use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error};
pub use effectgate_core::error::{error, in_step, invalid_arguments, try_later, with_hint};
pub use effectgate_core::http::{HttpRequest, is_json, is_loopback};
pub use effectgate_core::ledger::{Actor, not_withheld, window_closed};
use effectgate_core::ledger::{Read, SecretId};
pub use effectgate_core::policy::Selector;
pub use effectgate_core::question::ASK;
pub use effectgate_core::reply::{Head, JsonPath, ResponsePolicy, parse_path};
pub use effectgate_core::schema::InputSchema;
pub use effectgate_core::secret::MAX_BYTES as MAX_SECRET_BYTES;
pub use effectgate_core::{json, mcp, resource, stream, text};
pub use effectgate_egress::{
    Acceptor, Authority, Consent, Guard, HostPort, Limits, Listener, PassThrough, Piece,
    PlainClient, Progress,
};
use effectgate_egress::{McpPlace, SecretSource};
pub use effectgate_load as load;
pub use effectgate_openapi::{Description, Incoming, Operation, Scheme};
pub use effectgate_sandbox::GATE_ADDRESS;
#[cfg(target_os = "linux")]
pub use effectgate_sandbox::exec as confine;
pub use effectgate_store::Outcomes;

use effectgate_store::reply_name;

pub use crate::api::activation::{Activation, compare_with_active};
use crate::api::builder::Builder;
pub use crate::api::data_move::DataMove;
pub use crate::api::draft::{
    Compiled, Downloads, Draft, accept, is_unaccepted, read_draft, without_downloads,
};
use crate::api::gate::Gate;
pub use crate::api::instance::SandboxServer;
pub use crate::api::resource::{ProtectedResource, protected_resource};
use crate::api::session::Session;
pub use crate::api::session::exec::{AccountedCall, ExecAccount, ExecSession};
pub use crate::api::session::mcp::{McpAgent, Provider};
pub use crate::api::session::network::{
    ConnectionRoute, Network, RequestRoute, listening_port, proxy_certificate, proxy_variables,
};
pub use crate::api::session::overview::sign_in::{
    ConsoleLogin, Proof, SESSION_TTL, begin_oidc, has_oidc,
};
pub use crate::api::session::overview::{
    AuditPage, Balance, History, Inbox, Me, Overview, Verification,
};
pub use crate::api::session::proxy::{proxy_route, translate};
use crate::auth::identity::Identity;
pub use crate::auth::inferred_session::Refused;
pub use crate::config::{
    Acceptance, ChangedFile, ChangedTool, Changes, acceptance, acceptance_at_a_glance,
    data_setting, listener_acceptor, new_data_folder, new_server_folder, note_exposed,
    schema as config_schema, state_folder,
};
use crate::config::{Config, File, FromText, HttpUrl, McpEntry, SetupError, SourceName};
pub use crate::exec::trust::certificate_files;
pub use crate::exec::{Addresses, Exec};
pub use crate::features::approvals::review::Cancellation;

pub use crate::node::opener::Opener;
use crate::request::CallRequest;
pub use crate::source::ProxyRoute;

use crate::source::documents::Reach;
use crate::source::openapi::documents;
pub use crate::source::protocol::{Answer, Proxied, Reply, ReplyBody, Wording, fault_of, in_full};
pub use crate::tooling::doctor::{
    Check, Finding, Inspected, Protection, Severity, examine, is_write_like_get,
};
pub use crate::tooling::drill::{
    Canary, DrillCase, LABEL, LOOKUP_PREFIX, Omission, Replica, Scope, Script, Settler, TOKEN_PATH,
};
pub use crate::tooling::policy_test::{Changed, Replayed, Tested, replay_policy, test_policy};

/// Reads a description as the source `name` would, before there is a configuration.
pub fn inspect(location: &str, name: &str, url: Option<&str>) -> Result<Description, String> {
    let SourceName(source) = SourceName::from_text(name)?;
    let url = url.map(HttpUrl::from_text).transpose()?.map(|url| url.0);
    let options =
        effectgate_openapi::Options { source, url, find_secrets: true, ..Default::default() };
    let imported = documents::import(location, Path::new("."), Reach::default(), options);
    imported.map(|imported| imported.description).map_err(|why| format!("{location}: {why}"))
}

/// Says why `config` would not load with `mcp` as the server of a new source `name`. It blocks.
pub fn check_server(config: &Config, name: &str, mcp: serde_json::Value) -> Result<(), String> {
    let entry: McpEntry = serde_json::from_value(mcp).map_err(|why| why.to_string())?;
    match entry.resolve(&config.folder)? {
        McpPlace::Command(program) => config.cover_for(name, &entry, &program).map(drop),
        McpPlace::Url(_) => Ok(()),
    }
}

/// Why `exec` would refuse to run in `config`'s folder, and the fix. It blocks.
pub fn obstacle_to_exec(config: &Config) -> Option<String> {
    config.obstacle_to_exec()
}

/// Whether `config`'s database is PostgreSQL, which other nodes may share.
pub fn is_clustered(config: &Config) -> bool {
    config.file.database.is_some()
}

/// The variables from which `config` takes the secrets that a gate on stdio needs.
pub fn secret_variables(config: &Config) -> BTreeSet<String> {
    let File { sources, database, master_key, .. } = &config.file;
    let own = database.iter().chain(master_key).map(|it| it.value.resolve(&config.folder));
    let of_sources = sources.iter().flat_map(|(name, it)| config.secrets_of(&name.value.0, it));
    let variable = |secret| if let SecretSource::Env(name) = secret { Some(name) } else { None };
    of_sources.chain(own).chain(config.secrets_for_people()).filter_map(variable).collect()
}

/// Says which program opens the gate, if not one that embeds it.
pub fn opened_by(builder: Builder, opener: Opener) -> Builder {
    builder.opened_by(opener)
}

/// Has `server` serve the listener inside each sandbox.
pub fn with_sandbox_server(builder: Builder, server: SandboxServer) -> Builder {
    builder.server(server)
}

/// This gate's own place in the folder `kind` of the user's state folder. It makes that folder.
pub fn in_state_folder(config: &Config, kind: &str) -> Result<PathBuf, SetupError> {
    config.in_state_folder(kind)
}

/// The tenant and the name of a session's agent or approver.
pub fn tenant_of(session: &Session) -> (Option<String>, String) {
    (session.actor().tenant().map(str::to_owned), session.actor().name().to_owned())
}

/// The names under which the gate may be reached, besides its `public_url`'s.
pub fn allowed_hosts(gate: &Gate) -> Vec<String> {
    gate.node().revision().config.file.allowed_hosts.clone()
}

/// What this process has counted, in Prometheus's text format, for whoever has shown `token`.
pub async fn metrics(gate: &Gate, token: Option<&str>) -> Result<String, Error> {
    if !gate.node().admits_scraper(token).await {
        let as_admin =
            async { gate.authenticate(token.unwrap_or_default()).await?.tenants().await };
        as_admin.await.map_err(|refusal| match refusal.code {
            Code::Unauthenticated | Code::Denied => with_hint(
                Code::Unauthenticated,
                "the metrics need their own token or an admin's",
                "Send an admin's token, or the one that `metrics.token` names. `metrics: {public: true}` opens them to anyone.",
            ),
            _ => refusal,
        })?;
    }
    Ok(gate.node().report_metrics().await)
}

/// Makes a call, whose reply goes to `listener` as it comes if it is a stream.
pub fn call_live(
    session: &Session,
    request: CallRequest,
    listener: Option<Listener>,
) -> impl Future<Output = Result<Box<Call>, Error>> {
    session.call_live(request, listener)
}

/// The server that issues a source's OAuth 2 tokens, for a person to log in at.
pub async fn authority(
    gate: &Gate,
    source: &str,
    tenant: Option<&str>,
) -> Result<Authority, Error> {
    let (revision, tenant) =
        (gate.node().revision(), gate.operator().managed_tenant(tenant).await?);
    let message = "the tenant has no source of this name with `auth: {oauth2: ...}`";
    let none = || with_hint(Code::NotFound, message, "Check the name, and --tenant.");
    let source = revision.catalog.sources.get(source).filter(|it| it.tenants.selects(&tenant));
    let upstream = source.and_then(|it| it.source.upstream()).ok_or_else(none)?;
    let found = upstream.authority(&gate.node().keyring(&tenant)).await;
    found.map_err(|why| error(Code::CredentialUnavailable, why))?.ok_or_else(none)
}

/// The body that was withheld from a call because a secret could not be captured from it, as it came.
pub async fn salvage(gate: &Gate, id: CallId) -> Result<Vec<u8>, Error> {
    let store = &gate.node().store;
    let tenant = store.query(Read { id, by: Actor::Operator }).await??.tenant;
    let kept = store.secret(SecretId { tenant, name: reply_name(id) }).await?;
    let hint = "`effectgate secret list` shows those that are.";
    let none = || with_hint(Code::NotFound, "no reply is kept for this call", hint);
    kept.and_then(|kept| BASE64_STANDARD.decode(kept.value.expose()).ok()).ok_or_else(none)
}

/// The session of the attempt with this `executionId`.
pub async fn window(gate: &Gate, execution: &str) -> Result<Session, Error> {
    Ok(Session::new(gate.clone(), Identity::of_execution(gate.node(), execution).await?))
}
