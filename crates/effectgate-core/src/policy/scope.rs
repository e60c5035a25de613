//! The variables of a call's expressions. Each is bound only once one of them names it.

use serde_json::json;

use super::{Case, RULE_VARIABLES};
use crate::expression::{Bindings, Expression, Variable};
use crate::tool::{Effect, Level};

pub(super) struct Scope<'a> {
    case: Case<'a>,
    effect: Effect,
    /// The call's level; none while the level itself is being computed.
    level: Option<Level>,
    bindings: Option<Bindings>,
    is_bound: [bool; RULE_VARIABLES.len()],
}

impl<'a> Scope<'a> {
    pub(super) fn new(case: Case<'a>, effect: Effect, level: Option<Level>) -> Self {
        Self { case, effect, level, bindings: None, is_bound: Default::default() }
    }

    /// Whether an expression has passed its limit on cost.
    pub(super) fn is_too_costly(&self) -> bool {
        self.bindings.as_ref().is_some_and(Bindings::is_too_costly)
    }

    /// All that `expression` can need.
    pub(super) fn of(&mut self, expression: &Expression) -> &Bindings {
        let Case { agent, tool, arguments, origin, now } = self.case;
        let mut bindings = self.bindings.take().unwrap_or_default();
        for (Variable { name, .. }, is_bound) in RULE_VARIABLES.iter().zip(&mut self.is_bound) {
            if *is_bound || !expression.source().contains(name) {
                continue;
            }
            *is_bound = true;
            bindings = match *name {
                "args" => bindings.with(name, arguments),
                "tool" => bindings.with(name, &json!({"name": tool.name, "source": tool.source, "effect": self.effect, "level": self.level})),
                "agent" => bindings.with(name, &json!({"name": agent.name, "tenant": agent.tenant, "level": agent.level})),
                "origin" => bindings.with(name, &json!(origin)),
                "now" => bindings.with_time(name, now),
                _ => bindings,
            };
        }
        self.bindings.insert(bindings)
    }
}
