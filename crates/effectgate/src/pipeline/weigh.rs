//! What budgets and grants make of a call that is not denied.
//!
//! This is only a forecast. The commit that claims the call weighs it again, and has the last word.

use std::cell::LazyCell;
use std::collections::HashMap;

use effectgate_core::error::{Code, Error};
use effectgate_core::expression::{Bindings, Expression};
use effectgate_core::ledger::{Draft, Weigh, Weighed};
use effectgate_core::policy::{Asker, Charge};
use effectgate_core::reply::ARGUMENT_VARIABLES;
use effectgate_load::{boxed, metered};
use effectgate_store::GrantFilter;
use parking_lot::Mutex;

use super::Pipeline;
use super::check::Checked;
use super::decide::{Decided, refuse, unattended};
use super::route::Clearance;
use crate::node::Node;

/// How many of an agent's grants are looked at, the newest first.
pub(crate) const MAX_GRANTS: usize = 1024;

impl Pipeline {
    /// Says whether the call would go just now with nobody asked, and notes in `draft` the grants that cover it.
    /// An error is a budget that refuses it.
    pub(super) async fn weigh(
        &self,
        decided: &Decided<'_>,
        draft: &mut Draft,
    ) -> Result<Clearance, Error> {
        if decided.is_unconditional() {
            return Ok(Clearance::Unconditional);
        }
        let goes = boxed(|| self.would_go(&decided.checked, draft)).await?;
        Ok(if goes { Clearance::Conditional } else { Clearance::NeedsPerson })
    }

    async fn would_go(
        &self,
        Checked { tool, proposal, .. }: &Checked<'_>,
        draft: &mut Draft,
    ) -> Result<bool, Error> {
        let node = &self.node;
        let weigh = async |draft: &Draft| node.store.query(Weigh(draft.clone())).await?;
        let conditions = &draft.requirements.conditions;
        let asks = match conditions.charges.is_empty() {
            true => conditions.asks.clone(),
            false => match weigh(draft).await? {
                Weighed::Asks { asks, .. } => asks,
                Weighed::Allowed | Weighed::Granted(_) => Vec::new(),
            },
        };
        if asks.is_empty() || asks.contains(&Asker::Always) || unattended(draft).is_some() {
            return Ok(asks.is_empty());
        }

        let (tenant, agent) = (Some(draft.intent.tenant.clone()), Some(draft.intent.agent.clone()));
        let filter =
            GrantFilter { tenant, agent, active_at: Some(node.db_snapshot().time), before: None };
        let (grants, identity) = (node.store.grants(filter, MAX_GRANTS).await?, tool.identity());
        let covering = |_is_trial| {
            // Shared, so that once one condition is too costly, those of older grants are not tried.
            let bindings = LazyCell::new(|| Bindings::default().with("args", proposal.arguments()));
            let holds = |when: &String| {
                self.grant_conditions.compile(when).is_ok_and(|it| it.holds(&bindings) == Ok(true))
            };
            let covering = (grants.iter())
                .filter(|it| it.is_for(identity) && it.stored().when.as_ref().is_none_or(holds));
            let mut ids: Vec<_> = covering.map(|it| it.stored().id).collect();
            ids.reverse();
            ids
        };
        draft.requirements.grants = metered(covering).await;
        draft.requirements.approvers = node.revision().approvers_of(&draft.intent.tenant);
        Ok(!draft.requirements.grants.is_empty()
            && !matches!(weigh(draft).await?, Weighed::Asks { .. }))
    }
}

/// The conditions of grants, compiled, by their text.
#[derive(Default)]
pub(crate) struct GrantConditions(Mutex<HashMap<String, Expression>>);

impl GrantConditions {
    pub(crate) fn compile(&self, text: &str) -> Result<Expression, String> {
        if let Some(compiled) = self.0.lock().get(text) {
            return Ok(compiled.clone());
        }
        let compiled = Expression::compile(text, ARGUMENT_VARIABLES)?;
        let mut known = self.0.lock();
        if known.len() >= 4 * MAX_GRANTS {
            known.clear();
        }
        known.insert(text.to_owned(), compiled.clone());
        Ok(compiled)
    }
}

/// What the audit log needs if a budget refuses a call; nothing for a call that no budget can refuse.
pub(super) struct BudgetAudit(Option<Box<Draft>>);

impl BudgetAudit {
    pub(super) fn of(draft: &Draft) -> Self {
        Self(
            draft
                .requirements
                .conditions
                .charges
                .iter()
                .any(Charge::is_a_cap)
                .then(|| draft.clone().into()),
        )
    }

    /// Passes `result` on, and logs it as a denial if it is a budget's refusal.
    pub(super) async fn note<T>(&self, node: &Node, result: Result<T, Error>) -> Result<T, Error> {
        match (result, &self.0) {
            (Err(refusal), Some(draft)) if refusal.code == Code::BudgetExhausted => {
                let caps = draft.requirements.conditions.charges.iter().filter(|it| it.is_a_cap());
                let rules: Vec<_> = caps.map(|charge| charge.rule.to_string()).collect();
                let why = format!("it is over the budget of rule {}", rules.join(" or "));
                Err(boxed(|| refuse(node, draft, why, refusal)).await)
            }
            (result, _) => result,
        }
    }
}
