//! What one schedule's configuration says about its tools, whichever revision is active.

use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::policy::{Amount, Charge, Decision, Limit};
use effectgate_core::tool::Dedupe;
use fastrand::Rng;

use crate::world::Load;

/// Shorter than many schedules, so that room comes back.
const BUDGET_WINDOW: Duration = Duration::from_secs(3 * 60);

#[derive(Debug)]
pub(crate) struct Terms {
    pub(crate) dedupe: Dedupe,
    /// The tools are an MCP server's, and may report an error whether or not they have acted.
    pub(crate) tools_throw: bool,
    /// How many writes all agents may make together.
    pub(crate) budget: Option<Limit>,
}

impl Terms {
    pub(crate) fn any(load: Load, rng: &mut Rng) -> Self {
        let budget = Limit {
            id: Hasher::new("budget").finish(),
            max: Amount(rng.i64(1..=3)),
            per: BUDGET_WINDOW,
            over: if rng.bool() { Decision::Ask } else { Decision::Deny },
        };
        Self {
            dedupe: [Dedupe::Window, Dedupe::UntilAnswered, Dedupe::InFlight][rng.usize(..3)],
            tools_throw: rng.f64() < 0.3,
            budget: (load == Load::Calls && rng.f64() < 0.3).then_some(budget),
        }
    }

    /// What each write takes from the budget.
    pub(crate) fn charges(&self) -> impl Iterator<Item = Charge> {
        self.budget.iter().map(|limit| Charge {
            limit: *limit,
            amount: Amount(1),
            rule: 1,
            rule_id: limit.id,
            message: None,
        })
    }
}
