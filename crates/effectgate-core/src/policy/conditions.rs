//! What a decision depends on that only the ledger knows: approvers, budgets and grants.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Decision, Scope};
use crate::digest::Digest;
use crate::expression::Expression;
use crate::tool::Level;

/// Amounts are counted in millionths, so that sums of prices such as 19.99 are exact.
const SCALE: i64 = 1_000_000;

/// What the policy says of a call that it does not deny.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// The level that the call needs.
    pub level: Level,
    /// All that asks for a person; nothing if the call is allowed.
    pub asks: Vec<Asker>,
    /// Who must approve the call, if it is held.
    pub quorums: Vec<Quorum>,
    /// What the call would take from budgets.
    pub charges: Vec<Charge>,
}

impl Conditions {
    /// Adds the conditions of another call that is sent with this one.
    pub(super) fn add(&mut self, other: Self) {
        self.level = self.level.max(other.level);
        add_new(&mut self.asks, other.asks);
        // A grant is given for one tool and its arguments, and says nothing of the others.
        if !self.asks.is_empty() {
            add_new(&mut self.asks, [Asker::Always]);
        }
        add_new(&mut self.quorums, other.quorums);
        // Each charge is checked alone, so two on one budget must be one.
        for charge in other.charges {
            match self.charges.iter_mut().find(|it| it.limit == charge.limit) {
                Some(same) => same.amount.0 = same.amount.0.saturating_add(charge.amount.0),
                None => self.charges.push(charge),
            }
        }
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// Something that asks for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Asker {
    /// The tool's level is above the agent's.
    Level,
    /// The rule with this id.
    Rule(Digest),
    /// The budget of the rule with this id is used up.
    Budget(Digest),
    /// What no grant lifts: `always_ask`, several approvals, the hook, or a doubtful repeat.
    Always,
}

/// How many distinct people must approve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Quorum {
    /// How many different people must approve.
    #[serde(default = "one")]
    pub count: usize,
    /// The approvers whose approvals count. Without it, any approver of the tenant counts, and so does `operator`.
    pub from: Option<Vec<String>>,
}

impl Quorum {
    pub(crate) fn counts(&self, approver: &str) -> bool {
        self.from.as_ref().is_none_or(|names| names.iter().any(|name| name == approver))
    }

    /// How many of its approvals can come from the approvers that `includes` selects.
    pub(crate) fn most_among(&self, includes: impl Fn(&str) -> bool) -> usize {
        let named = self.from.as_ref().map(|names| names.iter().filter(|it| includes(it)).count());
        named.map_or(self.count, |named| named.min(self.count))
    }

    pub(crate) fn is_met_by(&self, approvers: &[String]) -> bool {
        approvers.iter().filter(|name| self.counts(name)).count() >= self.count
    }
}

fn one() -> usize {
    1
}

/// A rule's budget.
#[derive(Clone, Debug)]
pub struct BudgetRule {
    /// What is added up; none if calls are counted.
    pub sum: Option<Expression>,
    /// The budget's limit and period.
    pub limit: Limit,
}

/// How much may be spent within any period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// Names what is counted, for each tenant.
    pub id: Digest,
    /// The most that may be spent within one period.
    pub max: Amount,
    /// The period.
    pub per: Duration,
    /// `ask` limits what goes out with nobody asked. `deny` limits all that does.
    pub over: Decision,
}

/// What one call would take from one budget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The budget.
    pub limit: Limit,
    /// How much the call takes.
    pub amount: Amount,
    /// The number of the budget's rule.
    pub rule: usize,
    /// The id of the budget's rule, to which a grant is bound.
    pub rule_id: Digest,
    /// What the operator wrote for an agent that is refused.
    pub message: Option<String>,
}

/// A count or a sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amount(pub i64);

impl Amount {
    /// The largest budget. Anything that saturates is above it.
    pub const MAX: Self = Self(9_000_000_000_000 * SCALE);

    /// None for what is no number, or is below zero: that would fill a budget up.
    pub fn of(value: &serde_json::Value) -> Option<Self> {
        if let Some(whole) = value.as_i64() {
            return (whole >= 0).then(|| Self(whole.saturating_mul(SCALE)));
        }
        let amount = value.as_f64().filter(|it| *it >= 0.0)?;
        // Apart, since the product of a large amount has more digits than a double holds.
        let text = crate::json::plain(value.as_number()?);
        let fraction = text.find('.').filter(|_| !text.contains('e')).map(|at| &text[at..]);
        let fraction: f64 = fraction.and_then(|it| it.parse().ok()).unwrap_or_default();
        let whole = (amount as i64).saturating_mul(SCALE);
        let millionths = whole.saturating_add((fraction * SCALE as f64).round() as i64);
        // However small, it is not free.
        Some(Self(millionths.max((amount > 0.0).into())))
    }

    /// As a JSON number.
    pub fn to_json(self) -> serde_json::Value {
        if self.0 % SCALE == 0 {
            (self.0 / SCALE).into()
        } else {
            (self.0 as f64 / SCALE as f64).into()
        }
    }
}

impl BudgetRule {
    pub(super) fn amount(&self, scope: &mut Scope<'_>) -> Result<Amount, String> {
        let Some(sum) = &self.sum else { return Ok(Amount(SCALE)) };
        let value = sum.json(scope.of(sum))?.unwrap_or_default();
        Amount::of(&value).ok_or_else(|| "its budget's `sum` is not a number from 0 up".to_owned())
    }
}
