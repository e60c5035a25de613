//! Allow, ask or deny.

mod conditions;
mod scope;
mod unattended;

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

pub use self::conditions::{Amount, Asker, BudgetRule, Charge, Conditions, Limit, Quorum};
use self::scope::Scope;
pub(crate) use self::unattended::{level_exceeded, needs_interaction};
use crate::digest::Digest;
use crate::error::{Code, Error, error};
use crate::expression::{Bindings, Expression, Variable};
use crate::tool::{Effect, Level, display_as_serialized};

/// The source of the gate's own tools, which every agent has.
pub const GATE: &str = "gate";

/// What a rule's `when` may name.
pub const RULE_VARIABLES: &[Variable] = &[
    Variable { name: "args", fields: &[] },
    Variable { name: "tool", fields: &["name", "source", "effect", "level"] },
    Variable { name: "agent", fields: &["name", "tenant", "level"] },
    Variable { name: "origin", fields: &[] },
    Variable { name: "now", fields: &[] },
];

/// What a computed `level` may name: all of [`RULE_VARIABLES`] but the tool's level.
pub const LEVEL_VARIABLES: &[Variable] = &[
    RULE_VARIABLES[0],
    Variable { name: "tool", fields: &["name", "source", "effect"] },
    RULE_VARIABLES[2],
    RULE_VARIABLES[3],
    RULE_VARIABLES[4],
];

/// What becomes of a proposed call. `ask` is stricter than `allow`, and `deny` is stricter than both.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// The call is sent.
    Allow,
    /// The call is held for a person.
    Ask,
    /// The call is refused.
    Deny,
}

/// The interface through which a call came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// Rust code.
    Library,
    /// The REST API, which the CLI also uses to reach a running gate.
    Rest,
    /// The CLI, working on the gate's own files.
    Cli,
    /// MCP, on either transport.
    Mcp,
    /// The proxy.
    Proxy,
    /// A hosted agent, through any interface, in a run that a person started.
    Run,
    /// Unattended work that a schedule started, through any interface.
    Schedule,
}

display_as_serialized!(Decision, Origin);

/// A set of names, given by patterns with `*` and `?`.
#[derive(Clone, Debug, Default)]
pub struct Selector(Option<Vec<WildMatch>>);

impl Selector {
    /// Selects what matches any of `patterns`, in any letter case. The default selects everything.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let patterns = patterns.into_iter().map(|it| WildMatch::new_case_insensitive(it.as_ref()));
        Self(Some(patterns.collect()))
    }

    /// Whether `name` is in the set.
    pub fn selects(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(name)))
    }

    /// Whether `tool` is in the set, by its name or by its route.
    pub fn selects_tool(&self, tool: &ToolPolicy) -> bool {
        self.selects(&tool.name) || tool.route.as_deref().is_some_and(|route| self.selects(route))
    }
}

/// An agent, as policy sees it.
#[derive(Clone, Debug, Default)]
pub struct Agent {
    /// The agent's name.
    pub name: String,
    /// The agent's tenant.
    pub tenant: String,
    /// The level that the agent holds.
    pub level: Level,
    /// The agent may not write at all.
    pub read_only: bool,
    /// The tools that exist for the agent, among its tenant's.
    pub tools: Selector,
}

impl Agent {
    /// Whether `tool` exists for this agent, in calls and lists alike.
    pub fn sees(&self, tool: &ToolPolicy) -> bool {
        tool.tenants.selects(&self.tenant)
            && (self.tools.selects_tool(tool) || tool.source == GATE || tool.is_composite)
    }
}

/// A tool, as policy sees it.
#[derive(Clone, Debug)]
pub struct ToolPolicy {
    /// The tool's name.
    pub name: String,
    /// The tool's other name, as in `shop:POST /refunds`.
    pub route: Option<String>,
    /// The tool's source.
    pub source: String,
    /// The tenants that have the tool.
    pub tenants: Selector,
    /// Whether a call to the tool may change anything.
    pub effect: Effect,
    /// A condition on the arguments under which a call to this write is only a read.
    pub read_when: Option<Expression>,
    /// The level that the tool needs.
    pub level: LevelRule,
    /// The tool asks a person whatever the levels and `allow` rules say.
    pub always_ask: bool,
    /// Conditions on the arguments under which a call asks as with `always_ask`, each with the reason.
    pub asks_when: Vec<(Expression, &'static str)>,
    /// A call to the tool is several calls to others in one request. Those are judged in its place.
    pub is_composite: bool,
    /// Unattended work may not use the tool.
    pub needs_attendance: bool,
    /// The tool's server has changed it, and the operator has not accepted that.
    pub is_withheld: bool,
}

impl ToolPolicy {
    /// The effect of a call with these normalised arguments. A condition that cannot be evaluated
    /// vouches for nothing.
    pub fn effect_of(&self, arguments: &Value) -> Effect {
        let holds = |when: &Expression| {
            when.holds(&Bindings::default().with("args", arguments)) == Ok(true)
        };
        if self.read_when.as_ref().is_some_and(holds) { Effect::Read } else { self.effect }
    }

    /// Why a call with these arguments asks a person whatever the levels and `allow` rules say, if it does.
    fn insists(&self, arguments: &Value) -> Option<Grounds> {
        if self.always_ask {
            return Some(Grounds::AlwaysAsk);
        }
        let may_hold = |when: &Expression| {
            when.holds(&Bindings::default().with("args", arguments)) != Ok(false)
        };
        self.asks_when.iter().find(|(when, _)| may_hold(when)).map(|(_, why)| Grounds::Doubt(why))
    }
}

/// The level that a tool needs.
#[derive(Clone, Debug)]
pub enum LevelRule {
    /// Every call needs this level.
    Fixed(Level),
    /// One level for the calls that are reads, and one for the calls that are writes.
    ByEffect {
        /// What a read needs.
        read: Level,
        /// What a write needs.
        write: Level,
    },
    /// A call needs the level that this expression names.
    Computed(Expression),
}

/// One entry of the operator's policy.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Covers what the rule is about, wherever it stands in the list.
    pub id: Digest,
    /// The tools that the rule is about.
    pub tools: Selector,
    /// The agents that the rule is about.
    pub agents: Selector,
    /// The tenants that the rule is about.
    pub tenants: Selector,
    /// A further condition.
    pub when: Option<Expression>,
    /// What the rule asks for.
    pub decision: Decision,
    /// The only explanation of a denial that an agent gets.
    pub message: Option<String>,
    /// Who must approve the calls that the rule holds.
    pub approvals: Option<Quorum>,
    /// How much the calls that the rule matches may add up to.
    pub budget: Option<BudgetRule>,
}

/// A call that is to be decided.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    /// The agent that proposes the call.
    pub agent: &'a Agent,
    /// The tool that would be called.
    pub tool: &'a ToolPolicy,
    /// The call's normalised arguments.
    pub arguments: &'a Value,
    /// The interface through which the call came in.
    pub origin: Origin,
    /// The time of the decision.
    pub now: Timestamp,
}

/// A decision, with its grounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    /// The decision.
    pub decision: Decision,
    /// Why, for the audit log and never for the agent.
    pub grounds: Grounds,
    /// What the operator wrote for an agent that is denied.
    pub message: Option<String>,
    /// What is left for the ledger to weigh.
    pub conditions: Conditions,
}

impl Ruling {
    /// Refuses a call that this ruling denies or, under a `ceiling`, that may not be made unattended.
    pub fn check(
        &self,
        agent: &Agent,
        tool: &ToolPolicy,
        ceiling: Option<Level>,
    ) -> Result<(), Error> {
        match ceiling {
            Some(ceiling) => unattended::check(self, agent, tool, ceiling),
            None if self.decision == Decision::Deny => Err(self.denial()),
            None => Ok(()),
        }
    }

    fn and(self, other: Self) -> Self {
        let (mut stricter, milder) =
            if other.decision > self.decision { (other, self) } else { (self, other) };
        if stricter.decision != Decision::Deny {
            stricter.conditions.add(milder.conditions);
        }
        stricter
    }

    fn denial(&self) -> Error {
        error(Code::Denied, self.message.as_deref().unwrap_or("this call is not allowed"))
    }

    /// This ruling, made stricter if the embedding program's hook has come to a stricter `decision`.
    #[must_use]
    pub fn tightened(mut self, decision: Decision) -> Self {
        if decision == Decision::Ask {
            self.conditions.asks.push(Asker::Always);
        }
        if decision > self.decision {
            Self { decision, grounds: Grounds::Hook, ..self }
        } else {
            self
        }
    }
}

/// Why a decision was made. Rules count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grounds {
    /// This rule matched.
    Rule(usize),
    /// This rule, or with `None` the tool's level, could not be evaluated.
    Unevaluable(Option<usize>, String),
    /// The agent is read-only.
    ReadOnly,
    /// The tool is withheld.
    Withheld,
    /// The tool always asks.
    AlwaysAsk,
    /// The tool asks about such a call, for this reason.
    Doubt(&'static str),
    /// No rule matched, and the tool needs this level.
    Level(Level),
    /// The embedding program's hook was stricter than the policy.
    Hook,
}

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(number) => write!(f, "rule {number}"),
            Self::Unevaluable(Some(number), why) => {
                write!(f, "rule {number} could not be evaluated: {why}")
            }
            Self::Unevaluable(None, why) => {
                write!(f, "the tool's level could not be evaluated: {why}")
            }
            Self::ReadOnly => f.write_str("the agent is read-only"),
            Self::Withheld => f.write_str("the tool has changed since it was pinned"),
            Self::AlwaysAsk => f.write_str("the tool always asks"),
            Self::Doubt(why) => f.write_str(why),
            Self::Level(level) => write!(f, "the tool needs level {level}"),
            Self::Hook => f.write_str("the policy hook"),
        }
    }
}

/// Decides a call. The order of `rules` does not matter: the strictest that matches wins.
pub fn decide(rules: &[Rule], case: Case<'_>) -> Ruling {
    let Case { agent, tool, .. } = case;
    if tool.is_withheld {
        let message =
            "this tool's server has changed it, and it is withheld until the operator accepts that";
        return denial(Grounds::Withheld, Some(message.into()));
    }
    // The agent can mend this cause alone, so it is told of no other.
    let unevaluable = |grounds: Grounds, scope: &Scope<'_>| {
        let advice = "send shorter lists and texts, or split the work over several calls";
        let message = scope.is_too_costly().then(|| format!("{grounds}; {advice}"));
        denial(grounds, message)
    };
    let effect = tool.effect_of(case.arguments);
    let mut scope = Scope::new(case, effect, None);
    let level = match tool.level.of(effect, &mut scope) {
        Ok(level) => level,
        Err(why) => return unevaluable(Grounds::Unevaluable(None, why), &scope),
    };

    scope = Scope::new(case, effect, Some(level));
    let mut conditions = Conditions { level, ..Conditions::default() };
    let (mut strictest, mut broken) = (None::<(Decision, usize)>, None);
    for (rule, number) in rules.iter().zip(1..).filter(|(rule, _)| rule.is_about(agent, tool)) {
        let holds = rule.when.as_ref().map_or(Ok(true), |when| when.holds(scope.of(when)));
        let matched = holds.and_then(|holds| {
            let budget = rule.budget.as_ref().filter(|_| holds);
            Ok((holds, budget.map(|budget| budget.amount(&mut scope)).transpose()?))
        });
        match matched {
            Ok((false, _)) => {}
            Ok(_) if rule.decision == Decision::Deny => {
                return denial(Grounds::Rule(number), rule.message.clone());
            }
            Ok((true, amount)) => {
                rule.add_to(&mut conditions, number, amount);
                strictest = strictest
                    .filter(|(so_far, _)| *so_far >= rule.decision)
                    .or(Some((rule.decision, number)));
            }
            Err(why) if scope.is_too_costly() => {
                return unevaluable(Grounds::Unevaluable(Some(number), why), &scope);
            }
            // Skipping it would turn a broken `deny` into a permission.
            Err(why) => broken = broken.or(Some(Grounds::Unevaluable(Some(number), why))),
        }
    }

    let (decision, grounds) = match (broken, strictest) {
        (Some(grounds), _) => return denial(grounds, None),
        _ if agent.read_only && effect == Effect::Write => {
            return denial(Grounds::ReadOnly, None);
        }
        _ if let Some(grounds) = tool.insists(case.arguments) => {
            conditions.asks.push(Asker::Always);
            (Decision::Ask, grounds)
        }
        (None, Some((decision, number))) => (decision, Grounds::Rule(number)),
        (None, None) if level <= agent.level => (Decision::Allow, Grounds::Level(level)),
        (None, None) => {
            conditions.asks.push(Asker::Level);
            (Decision::Ask, Grounds::Level(level))
        }
    };
    Ruling { decision, grounds, message: None, conditions }
}

/// Decides calls that are sent as one. The strictest ruling decides, and the conditions of all apply.
pub fn decide_together<'a>(rules: &[Rule], cases: impl Iterator<Item = Case<'a>>) -> Ruling {
    let nothing = || denial(Grounds::Doubt("the request has no call"), None);
    cases.map(|case| decide(rules, case)).reduce(Ruling::and).unwrap_or_else(nothing)
}

fn denial(grounds: Grounds, message: Option<String>) -> Ruling {
    Ruling { decision: Decision::Deny, grounds, message, conditions: Conditions::default() }
}

impl Rule {
    fn is_about(&self, agent: &Agent, tool: &ToolPolicy) -> bool {
        self.tools.selects_tool(tool)
            && self.agents.selects(&agent.name)
            && self.tenants.selects(&agent.tenant)
    }

    /// Adds what this rule requires to `conditions`. `amount` is what the call would take from the rule's budget.
    fn add_to(&self, conditions: &mut Conditions, rule: usize, amount: Option<Amount>) {
        if self.decision == Decision::Ask {
            conditions.asks.push(Asker::Rule(self.id));
            let needs_several = self.approvals.as_ref().is_some_and(|quorum| quorum.count > 1);
            conditions.asks.extend(needs_several.then_some(Asker::Always));
            conditions.quorums.extend(self.approvals.clone());
        }
        let charge = |(budget, amount): (&BudgetRule, _)| Charge {
            limit: budget.limit,
            amount,
            rule,
            rule_id: self.id,
            message: self.message.clone(),
        };
        conditions.charges.extend(self.budget.as_ref().zip(amount).map(charge));
    }
}

impl LevelRule {
    fn of(&self, effect: Effect, scope: &mut Scope<'_>) -> Result<Level, String> {
        match self {
            Self::Fixed(level) => Ok(*level),
            Self::ByEffect { read, .. } if effect == Effect::Read => Ok(*read),
            Self::ByEffect { write, .. } => Ok(*write),
            Self::Computed(expression) => {
                let name = expression.text(scope.of(expression))?;
                Level::deserialize(json!(name))
                    .map_err(|_| "it gave none of `safe`, `low`, `medium` and `high`".to_owned())
            }
        }
    }
}

#[cfg(test)]
mod tests;
