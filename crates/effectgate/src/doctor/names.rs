//! Names and patterns that match no tool.
//!
//! None is an error: the tool may be one that only an embedding program has, or a later description.

use effectgate_core::policy::Selector;
use effectgate_core::text::suggest;

use super::{Check, Finding, applies, tools_of};
use crate::catalog::{Catalog, Entry};
use crate::config::Config;
use crate::revision::tenant;

pub(crate) fn in_rules(config: &Config, catalog: &Catalog) -> impl Iterator<Item = Finding> {
    let names = config.file.policy.iter().flat_map(|rule| rule.tools.iter().flatten());
    names
        .filter(|name| {
            catalog.get(None, &name.value).is_none() && !is_a_servers(catalog, &name.value)
        })
        .filter_map(|name| {
            let cure = cure_unless_matched(&name.value, || catalog.iter())?;
            let message = format!("`{}` matches no tool; {cure}", name.value);
            Some(Finding::new(Check::NoSuchTool, config.error(name, message)))
        })
}

pub(super) fn in_agents(config: &Config, catalog: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (agent, entry) in &config.file.agents {
        let tenant = tenant(entry.tenant.as_ref());
        let tools = || catalog.iter().filter(|tool| tool.policy.tenants.selects(&tenant));
        for name in entry.tools.iter().flatten().filter(|name| !is_a_servers(catalog, name)) {
            let Some(cure) = cure_unless_matched(name, tools) else { continue };
            let message = format!(
                "`{name}`, given to the agent `{}`, matches no tool of the tenant `{tenant}`; {cure}",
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
    for (source, entry) in config.file.sources.iter().filter(|(_, entry)| entry.mcp.is_none()) {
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

/// Whether an MCP server could have it, which only a running gate finds out.
fn is_a_servers(catalog: &Catalog, name: &str) -> bool {
    let source = Selector::new(name.split(['_', ':']).next());
    catalog.mounts(None).any(|mount| source.selects(&mount.source))
}

fn cure_unless_matched<'a, I>(name: &str, tools: impl Fn() -> I) -> Option<String>
where
    I: Iterator<Item = &'a Entry>,
{
    let selector = Selector::new([name]);
    let matched = tools().any(|tool| selector.selects_tool(&tool.policy));
    (!matched).then(|| suggest(name, tools().map(|tool| tool.policy.name.as_str())))
}
