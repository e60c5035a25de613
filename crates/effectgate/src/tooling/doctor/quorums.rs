//! Rules that want more approvers than a tenant has.

use std::collections::BTreeSet;

use effectgate_core::ledger::{Directory, Role};
use effectgate_core::policy::Rule;
use jiff::Timestamp;

use super::{Check, Finding};
use crate::config::{Config, SetupError, blocking};
use crate::revision::{LOCAL_AGENT, Revision};

pub(super) async fn unmet(revision: &Revision) -> Vec<Finding> {
    let config = &revision.config;
    if revision.rules.iter().all(|rule| rule.approvals.is_none()) {
        return Vec::new();
    }
    let (directory, caveat) = match directory(config).await {
        Ok(directory) => (directory, String::new()),
        Err(why) => (Directory::default(), format!(" (issued tokens are not counted: {why})")),
    };
    let (now, mut findings) = (Timestamp::now(), Vec::new());
    for (rule, entry) in revision.rules.iter().zip(&config.file.policy) {
        let Some(written) = &entry.approvals else { continue };
        let shortfalls = tenants_of(rule, revision, &directory, now).into_iter().filter_map(|it| {
            revision.approvers_of(it).roster(&directory, now).shortfall(&written.value, &[])
        });
        findings.extend(shortfalls.map(|shortfall| {
            let message = format!("this rule has too few approvers{caveat}. {shortfall}");
            Finding::new(Check::UnmetQuorum, config.error(written, message))
        }));
    }
    findings
}

async fn directory(config: &Config) -> Result<Directory, SetupError> {
    let place = config.place().await?;
    blocking(move || effectgate_store::peek_at_directory(&place)).await
}

/// The tenants in which some agent's call could meet `rule`.
fn tenants_of<'a>(
    rule: &Rule,
    revision: &'a Revision,
    directory: &'a Directory,
    now: Timestamp,
) -> BTreeSet<&'a str> {
    let file = &revision.config.file;
    // `local` always exists, but is seldom used once there are others.
    let is_used = |name: &str| {
        name != LOCAL_AGENT || file.agents.is_empty() || file.agents.keys().any(|it| it.0 == name)
    };
    let configured = revision.agents.values().map(|it| (&it.policy.tenant, &it.policy.name));
    let tokens = directory.tokens.values().map(|it| &it.token);
    let issued = tokens.filter(|it| it.role == Role::Agent && it.is_in_force(now));
    let agents =
        configured.filter(|(_, name)| is_used(name)).chain(issued.map(|it| (&it.tenant, &it.name)));
    let mut tenants: BTreeSet<_> =
        agents.filter(|(_, name)| rule.agents.selects(name)).map(|it| it.0.as_str()).collect();
    // An identity provider's agents are not known until they call.
    if !file.agent_issuers.is_empty() {
        tenants.extend(revision.tenants().chain(directory.tenants.iter().map(String::as_str)));
    }
    tenants.retain(|tenant| rule.tenants.selects(tenant));
    tenants
}
