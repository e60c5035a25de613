//! The variables in which programs look for a source's key.

use std::collections::BTreeSet;

use effectgate_egress::{HostPort, SecretSource};

use super::preset::Presets;
use crate::config::Config;

/// What a program is given in place of a key. The gate ignores it, and adds the real one.
pub(crate) const PLACEHOLDER: &str = "effectgate-adds-the-credential";

/// The variables that get a [`PLACEHOLDER`], when the sources are at `sources`.
pub(crate) fn key_variables(
    config: &Config,
    presets: &Presets,
    sources: &[HostPort],
) -> BTreeSet<String> {
    let apis = config
        .file
        .sources
        .iter()
        .filter(|(_, entry)| entry.openapi.is_some() || entry.graphql.is_some());
    let by_source = apis.flat_map(|(name, entry)| {
        let (name, prefix) = (&name.value.0, name.value.0.to_uppercase());
        let usual = ["TOKEN", "API_KEY"].map(|ending| format!("{prefix}_{ending}"));
        in_variables(config.secrets_of(name, entry)).into_iter().chain(usual)
    });
    let by_host = sources.iter().filter_map(|it| presets.placeholders.get(&it.host.to_string()));
    by_source.chain(by_host.flatten().cloned()).collect()
}

/// The variables that these secrets are read from.
pub(super) fn in_variables(secrets: Vec<SecretSource>) -> BTreeSet<String> {
    let variable = |secret: &SecretSource| match secret.fallback().unwrap_or(secret) {
        SecretSource::Env(name) => Some(name.clone()),
        _ => None,
    };
    secrets.iter().filter_map(variable).collect()
}
