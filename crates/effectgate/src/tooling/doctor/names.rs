//! Names and patterns that match no tool.
//!
//! None is an error: the tool may be one that only an embedding program has, or a later description.

use effectgate_core::policy::Selector;

use super::{Check, Finding, applies, tools_of};
use crate::config::Config;
use crate::revision::catalog::Catalog;
use crate::revision::tenant;
use crate::source::tool::CatalogTool;

pub(super) fn in_agents(config: &Config, catalog: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (agent, entry) in &config.file.agents {
        let tenant = tenant(entry.tenant.as_ref());
        for name in entry.tools.iter().flatten() {
            let is_theirs = |tool: &CatalogTool| tool.policy.tenants.selects(&tenant);
            let Some(fix) = catalog.fix_unless_matched(name, is_theirs) else { continue };
            let message = format!(
                "`{name}`, given to the agent `{}`, matches no tool of the tenant `{tenant}`; {fix}",
                agent.0
            );
            findings.push(Finding::new(Check::NoSuchTool, message));
        }
    }
    findings
}

/// An exact key that gets this far names a skipped operation, which is reported as such.
pub(super) fn in_sources(config: &Config, catalog: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (source, entry) in config.file.sources.iter().filter(|(_, entry)| !entry.is_discovered()) {
        for key in entry.tools.keys().filter(|key| key.value.contains('*')) {
            let selector = Selector::new([&key.value]);
            if !tools_of(catalog, &source.value.0).any(|tool| applies(&selector, tool)) {
                let message = format!(
                    "`{}` matches no tool of `{}`, so its settings do nothing; \
                     write a pattern over operationIds, or over routes as in `POST /orders/*`",
                    key.value, source.value.0
                );
                findings.push(Finding::new(Check::NoSuchTool, config.error(key, message)));
            }
        }
    }
    findings
}
