//! How a source's service is reached, from the source's entry.

use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_egress::{
    Auth, Guard, Limits, OpenCassette, Roots, Route, StreamLimits, USER_AGENT, Upstream,
    UpstreamSettings,
};
use effectgate_openapi::Scheme;
use http::{HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;

use super::{Loader, ProxyRoute};
use crate::config::{
    CassetteEntry, CassetteMode, Config, Header, SetupError, SourceEntry, Spanned, StreamEntry,
    Switch, UserAgent,
};

/// The settings of a source's HTTP client. `own` is one more URL that the operator has written for the source.
pub(super) fn settings(
    Loader { config, name, entry, gate, secrets }: Loader<'_>,
    own: Option<Url>,
) -> Result<UpstreamSettings, SetupError> {
    let folder = &config.folder;
    let auth = resolved(config, &entry.auth, |auth| auth.resolve(name, entry.mcp_url(), folder))?;
    let credential_origins: Vec<_> =
        entry.credential_origins.iter().map(|url| url.0.clone()).collect();

    let mut written = credential_origins.clone();
    written.extend(entry.url.clone().map(|url| url.0));
    written.extend(own);
    if let Some(Auth::OAuth2(oauth2)) = &auth {
        written.extend(oauth2.endpoints());
    }
    let roots =
        resolved(config, &entry.tls.as_ref().and_then(|tls| tls.value.ca.clone()), |path| {
            config
                .authorities(path)
                .and_then(|file| Roots::with_private(&file))
                .map_err(|why| format!("{}: {why}", path.display()))
        })?;
    let route = Route {
        guard: Guard { written, allow_private: entry.allow_private, gate: Some(gate) },
        roots: roots.unwrap_or_default(),
        proxy: resolved(config, &entry.outbound_proxy, |proxy| proxy.resolve(folder))?,
        secrets: Arc::clone(secrets),
    };

    let cassette = resolved(config, &entry.cassette, |CassetteEntry { file, mode }| {
        let open = match mode {
            CassetteMode::Replay => OpenCassette::replay,
            CassetteMode::Record => OpenCassette::record,
        };
        open(&folder.join(file)).map_err(|why| format!("{}: {why}", file.display()))
    })?;
    let StreamEntry { max_bytes, idle_timeout, timeout } = entry.stream;
    let user_agent = entry.user_agent.clone().map(|UserAgent(value)| value);
    Ok(UpstreamSettings {
        route,
        auth,
        certificate: resolved(config, &entry.tls, |tls| tls.certificate(folder))?.flatten(),
        credential_origins,
        idempotency_header: match entry.idempotency_header.clone() {
            Some(Switch(header)) => header.map(|Header(name)| name),
            None => Some(HeaderName::from_static("idempotency-key")),
        },
        user_agent: user_agent.unwrap_or(HeaderValue::from_static(USER_AGENT)),
        follow_redirects: entry.follow_redirects,
        limits: Limits { timeout: entry.timeout(), max_body: entry.max_response_bytes },
        stream_limits: StreamLimits { max_bytes, idle_timeout: idle_timeout.0, timeout: timeout.0 },
        cassette,
    })
}

/// What an approval is bound to besides the request. One that was given for a replay is not one to send for real.
pub(super) fn binding(written: &Value, settings: &UpstreamSettings) -> Digest {
    let is_replay = matches!(settings.cassette, Some(OpenCassette::Replaying(_)));
    let of_keys = ["auth", "credential_origins", "idempotency_header"].map(|key| &written[key]);
    let parts = of_keys.into_iter().chain([&written["tls"]["certificate"]]);
    parts.fold(Hasher::new("service").json(&is_replay.into()), Hasher::json).finish()
}

/// How the proxy serves an API at `base`, whose own clients put their key where the gate does.
pub(super) fn proxy_route(upstream: &Upstream, base: Option<Url>) -> ProxyRoute {
    let settings = upstream.settings();
    let own = match &settings.auth {
        Some(Auth::Header { name, .. }) => Some(Scheme::Header(name.to_string())),
        Some(Auth::Query { name, .. }) => Some(Scheme::Query(name.clone())),
        _ => None,
    };
    let idempotency_header = settings.idempotency_header.as_ref().map(ToString::to_string);
    ProxyRoute { schemes: own.into_iter().collect(), idempotency_header, base, protocol: None }
}

/// The source's `forward_headers`, none of which may be one that the gate `sets`.
pub(super) fn forwarded_headers(
    config: &Config,
    entry: &SourceEntry,
    sets: &[String],
) -> Result<Vec<String>, SetupError> {
    let check = |header: &Spanned<Header>| match header.value.0.to_string() {
        name if sets.contains(&name) || effectgate_openapi::is_transport_header(&name) => {
            let message =
                format!("`{name}` is the gate's own to set; remove it from `forward_headers`");
            Err(config.error(header, message))
        }
        name => Ok(name),
    };
    entry.forward_headers.iter().map(check).collect()
}

fn resolved<T, U, E: Into<String>>(
    config: &Config,
    entry: &Option<Spanned<T>>,
    resolve: impl FnOnce(&T) -> Result<U, E>,
) -> Result<Option<U>, SetupError> {
    let Some(entry) = entry else { return Ok(None) };
    resolve(&entry.value).map(Some).map_err(|why| config.error(entry, why))
}
