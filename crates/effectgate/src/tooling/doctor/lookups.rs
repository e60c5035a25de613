//! Writes whose unknown outcome could go unnoticed. Whoever approves a write sees its outcome, so only those
//! that can go out unasked count.

use effectgate_core::policy::{Agent, Decision, LevelRule, ToolPolicy};
use effectgate_core::tool::Effect;

use super::{Check, Finding};
use crate::revision::Revision;

pub(super) fn lacking(revision: &Revision) -> Option<Finding> {
    let writes = revision.catalog.iter().filter(|tool| tool.policy.effect == Effect::Write);
    let message = "these writes can go out unasked, and if the reply to one is lost, the call stays `unknown` \
         until a person resolves it; to have the gate find out, give it `stamp` and `reconcile` under \
         the source's `tools`";
    let items = writes
        .filter(|tool| tool.recovery.is_none() && may_go_unasked(revision, &tool.policy))
        .map(|tool| tool.policy.route.as_ref().unwrap_or(&tool.policy.name).clone());
    Finding::listing(Check::NoLookup, message, items)
}

/// Whether a rule or an agent's level allows the tool. A condition or a computed level may, so it counts.
fn may_go_unasked(revision: &Revision, tool: &ToolPolicy) -> bool {
    let has_level = |agent: &Agent| match tool.level {
        LevelRule::Fixed(level) | LevelRule::ByEffect { write: level, .. } => agent.level >= level,
        LevelRule::Computed(_) => true,
    };
    let mut agents = revision.agents.values().map(|agent| &agent.policy);
    let mut allowing = revision.rules.iter().filter(|rule| rule.decision == Decision::Allow);
    agents.any(|agent| !agent.read_only && has_level(agent))
        || allowing.any(|rule| rule.tools.selects_tool(tool))
}
