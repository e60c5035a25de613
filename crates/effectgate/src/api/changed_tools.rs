//! What a draft's descriptions let agents send, where that is not what was accepted.

use std::collections::BTreeMap;

use effectgate_core::policy::{LevelRule, ToolPolicy};
use effectgate_core::tool::Effect;

use crate::config::{ChangedTool, Config};
use crate::revision::Revision;
use crate::source::tool::CatalogTool;

/// The tools of `draft` that the configuration `before` lacks, or has in another form. It blocks.
pub(super) fn changed_tools(before: Option<&Config>, draft: &Revision) -> Vec<ChangedTool> {
    let before = before.and_then(|it| Revision::compile(it.clone(), &[], it.listen()).ok());
    let before: BTreeMap<_, _> =
        before.iter().flat_map(|it| it.catalog.iter()).map(|it| (&it.policy.name, it)).collect();
    let changed = |tool: &CatalogTool| {
        let now = described(tool)?;
        let Some(was) = before.get(&tool.policy.name) else { return Some(now) };
        let is_same = described(was).as_ref() == Some(&now)
            && was.adapter.search_terms().arguments == tool.adapter.search_terms().arguments;
        (!is_same).then_some(ChangedTool { change: "changed", ..now })
    };
    draft.catalog.iter().filter_map(changed).collect()
}

/// `tool` as an added one; none if it is not from a description.
fn described(CatalogTool { policy, adapter, .. }: &CatalogTool) -> Option<ChangedTool> {
    let ToolPolicy { name, effect, read_when, level, .. } = policy;
    let info = adapter.info();
    let server = info.server.map_or("", |it| it.as_str().trim_end_matches('/'));
    Some(ChangedTool {
        name: name.clone(),
        change: "added",
        method: info.method?.to_owned(),
        url: format!("{server}{}", info.path?),
        effect: match read_when {
            Some(condition) => format!("{effect}, or read when {}", condition.source()),
            None => effect.to_string(),
        },
        level: match level {
            LevelRule::Fixed(level) => level.to_string(),
            LevelRule::ByEffect { read, .. } if *effect == Effect::Read => read.to_string(),
            LevelRule::ByEffect { write, .. } if read_when.is_none() => write.to_string(),
            LevelRule::ByEffect { read, write } => format!("{write}, or {read} for a read"),
            LevelRule::Computed(expression) => expression.source().to_owned(),
        },
    })
}
