//! A budget is never overdrawn, by the upstream's count of its effects.

use effectgate_core::policy::{Decision, Limit};

use super::{Oracle, Promise};
use crate::node::LEASE;
use crate::upstream::LONGEST_DELAY;

impl Oracle {
    pub(super) fn check_budget(&mut self, budget: &Limit) {
        let is_approved = |id| self.approvals.iter().any(|(call, _)| *call == id);
        let counted =
            self.sends.iter().filter(|it| budget.over == Decision::Deny || !is_approved(it.call));
        let mut effects: Vec<_> = counted.filter_map(|it| Some((it.effect_at?, it.call))).collect();
        effects.sort();

        // A budget counts claims, and an effect can follow its claim by this much.
        let window = budget.per - (LEASE + LONGEST_DELAY);
        for too_many in effects.windows(budget.max.0 as usize + 1) {
            let ((first, _), (last, call)) = (too_many[0], too_many[too_many.len() - 1]);
            self.require(last - first >= window, Promise::Budget, call, "it overdrew the budget");
        }
    }
}
