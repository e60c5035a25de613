//! Secrets that cannot be had. Each is fetched as the gate would fetch it, and dropped.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_egress::SecretSource;
use effectgate_store::{DATABASE_FILE, KEY_FILE, OpenError};

use super::{Check, Finding, Severity};
use crate::config::{Config, DEFAULT_TENANT, listener_acceptor};
use crate::revision::Revision;

pub(super) async fn missing(revision: &Revision) -> Vec<Finding> {
    let config = &revision.config;
    let mut problems = Vec::new();
    for (source, entry) in &config.file.sources {
        // A vault's secrets are in the database, and are each tenant's own affair.
        let secrets = config.secrets_of(&source.value.0, entry).into_iter();
        for secret in secrets.filter(|secret| !matches!(secret, SecretSource::Vault { .. })) {
            if let Err(why) = config.lone_secrets().fetch(&secret).await {
                let message = format!(
                    "the credential of `{}` is missing: {why}; supply it wherever the gate runs",
                    source.value.0
                );
                let error = match &entry.auth {
                    Some(auth) => config.error(auth, message),
                    None => config.error(source, message),
                };
                problems.push(error.to_string());
            }
        }
    }
    for secret in config.secrets_for_people() {
        let missing = |why| format!("a secret of `notify` or `oidc` is missing: {why}; supply it");
        problems.extend(config.lone_secrets().fetch(&secret).await.err().map(missing));
    }
    for secret in config.certificates_for_hosts().flat_map(|it| [it.chain, it.key]) {
        let missing = |why| {
            format!("the client certificate for an agent's host is missing: {why}; supply it")
        };
        problems.extend(config.lone_secrets().fetch(&secret).await.err().map(missing));
    }
    problems.extend(revision.tokens().await.problems.iter().map(ToString::to_string));
    if let Some(token) = config.metrics_token() {
        let missing = |why| format!("the token of `metrics` is missing: {why}; supply it");
        problems.extend(config.lone_secrets().fetch(&token).await.err().map(missing));
    }
    problems.extend(certificate(config).await);
    problems.extend(database(config).await);
    problems.extend(master_key(config).await);
    problems.into_iter().map(|problem| Finding::new(Check::MissingSecret, problem)).collect()
}

/// The secrets that the default tenant's own sources name, and that its vault lacks. They are only noted, since
/// a vault is filled after the file is written.
pub(super) async fn unset(config: &Config) -> Option<Finding> {
    let own = config.file.sources.iter().filter(|(_, entry)| entry.tenants.is_none());
    let named = own.flat_map(|(source, entry)| config.secrets_of(&source.value.0, entry));
    let is_stood_in_for = |it: &SecretSource| matches!(it.fallback(), Some(SecretSource::Env(name)) if std::env::var_os(name).is_some());
    let names = named.filter(|it| !is_stood_in_for(it)).filter_map(|secret| match secret {
        SecretSource::Vault { name, .. } => Some(name),
        _ => None,
    });
    let names = Some(names.collect::<BTreeSet<_>>()).filter(|names| !names.is_empty())?;
    let stored = config.stored_secrets(DEFAULT_TENANT).await.ok()?;
    let items = names.into_iter().filter(|name| !stored.contains_key(name));
    let message =
        "the vault has yet to be given these secrets; `effectgate secret set NAME` asks for one";
    let finding = Finding::listing(Check::MissingSecret, message, items)?;
    Some(Finding { severity: Severity::Note, ..finding })
}

async fn certificate(config: &Config) -> Option<String> {
    let why = listener_acceptor(config).await.err()?;
    Some(config.error(config.file.tls.as_ref()?, why).to_string())
}

async fn database(config: &Config) -> Option<String> {
    let url = config.file.database.as_ref()?;
    let why = config.lone_secrets().fetch(&url.value.resolve(&config.folder)).await.err()?;
    Some(config.error(url, format!("the database's URL is missing: {why}; supply it")).to_string())
}

/// What is wrong with the master key, as far as that shows without opening the database.
async fn master_key(config: &Config) -> Option<String> {
    let Some(key) = &config.file.master_key else {
        let [database, key] = [DATABASE_FILE, KEY_FILE].map(|file| config.data().join(file));
        return (database.exists() && !key.exists()).then(|| {
            format!(
                "the master key {} is missing, and the database is sealed with it; \
                 restore the file, or name the key as `master_key`",
                key.display()
            )
        });
    };
    let problem = match config.lone_secrets().fetch(&key.value.resolve(&config.folder)).await {
        Ok(secret) if is_a_key(secret.expose()) => return None,
        Ok(_) => OpenError::MalformedKey.to_string(),
        Err(why) => format!("the master key is missing: {why}; supply it"),
    };
    Some(config.error(key, problem).to_string())
}

fn is_a_key(text: &str) -> bool {
    BASE64_STANDARD.decode(text).is_ok_and(|bytes| bytes.len() == 32)
}
