//! The names in a revision, from the same sections that its digest covers.

use std::collections::BTreeMap;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::ledger::{EntryKind, Outline, OutlineEntry};
use effectgate_core::policy::LevelRule;
use serde_json::{Value, json};

use crate::revision::{Revision, Sections};
use crate::source::tool::CatalogTool;

pub(crate) fn outline(Revision { config, catalog, .. }: &Revision) -> Outline {
    // A server's tools come from its pins, and Rust tools from a program. Neither is part of a revision.
    let mut tools: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for tool in catalog.iter().filter(|tool| tool.overrides.is_some() && tool.tenant.is_none()) {
        let of_source = tools.entry(tool.policy.source.as_str()).or_default();
        of_source.insert(tool.policy.name.clone(), digest_of(tool));
    }

    let Sections { sources, agents, approvers, policy, issuers } = Sections::of(config, catalog);
    let mut all: Vec<_> = entries(EntryKind::Source, &sources).collect();
    for source in &mut all {
        source.tools = tools.remove(source.name.as_str()).unwrap_or_default();
    }
    all.extend(entries(EntryKind::Agent, &agents));
    all.extend(entries(EntryKind::Approver, approvers));
    all.extend(entries(EntryKind::Issuer, issuers.unwrap_or(&Value::Null)));
    all.extend(entries(EntryKind::Rule, policy));
    Outline(all)
}

/// The entries of a section, which is a map by name or a list.
fn entries(kind: EntryKind, section: &Value) -> impl Iterator<Item = OutlineEntry> {
    let mapped = section.as_object().into_iter().flatten();
    let mapped = mapped.map(|(name, settings)| (Some(name.as_str()), settings));
    let listed = section.as_array().into_iter().flatten();
    let listed = listed.map(|settings| (settings["name"].as_str(), settings));
    mapped.chain(listed).zip(1_usize..).map(move |((name, settings), number)| OutlineEntry {
        kind,
        name: name.map_or_else(|| number.to_string(), str::to_owned),
        is_numbered: name.is_none(),
        keys: (settings.as_object().into_iter().flatten())
            .map(|(key, value)| (key.clone(), Hasher::new("setting").json(value).finish()))
            .collect(),
        tools: BTreeMap::new(),
    })
}

/// Leaves out the schema, which takes too long to assemble for each of thousands of tools. A change there
/// shows in the source's `openapi`.
fn digest_of(CatalogTool { policy, adapter, .. }: &CatalogTool) -> Digest {
    let level = match &policy.level {
        LevelRule::Fixed(level) => json!(level),
        LevelRule::ByEffect { read, write } => json!([read, write]),
        LevelRule::Computed(expression) => json!(expression.source()),
    };
    let arguments = adapter.search_terms().arguments;
    let effect = policy.read_when.as_ref().map_or(json!(policy.effect), |it| json!(it.source()));
    let facts = json!([policy.route, effect, level, policy.always_ask, arguments]);
    Hasher::new("tool outline").json(&facts).finish()
}
