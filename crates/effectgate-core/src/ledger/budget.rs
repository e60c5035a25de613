//! Budgets over a rolling window.
//!
//! What is spent is added up by when it leaves the window, rounded up. So a budget has a bounded number
//! of rows however many calls it counts, and errs only on the side of caution.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::after;
use super::{Command, Need, Record, Rows};
use crate::call::Delivery;
use crate::call::State;
use crate::digest::Digest;
use crate::error::{Code, Error, error};
use crate::policy::{Amount, Charge};
use crate::tool::Effect;

/// Into how many parts a window is divided.
const SLICES: u128 = 200;

/// One tenant's count for one budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BudgetAccount {
    /// The tenant.
    pub tenant: String,
    /// The budget.
    pub budget: Digest,
}

/// What a call has taken from one budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spend {
    budget: Digest,
    until: Timestamp,
    amount: Amount,
    is_given_back: bool,
}

impl Charge {
    pub(super) fn account(&self, tenant: &str) -> BudgetAccount {
        BudgetAccount { tenant: tenant.to_owned(), budget: self.limit.id }
    }

    /// Fails if the budget does not cover this charge, and says when it would.
    pub(super) fn check(&self, tenant: &str, rows: &Rows, now: Timestamp) -> Result<(), Error> {
        let spent = rows.spent(&self.account(tenant), now);
        let room = self.limit.max.0 - self.amount.0;
        let mut total = total_of(&spent);
        if total <= room {
            return Ok(());
        }
        let fits_at = spent.iter().find(|(_, amount)| {
            total -= amount;
            total <= room
        });
        let retry_after = fits_at.map(|(until, _)| until.as_second().abs_diff(now.as_second()) + 1);
        let message =
            self.message.clone().unwrap_or_else(|| "a budget does not cover this call".into());
        let refusal = error(Code::BudgetExhausted, message);
        Err(Error { retryable: retry_after.is_some(), retry_after, ..refusal })
    }

    pub(super) fn spend(&self, tenant: &str, rows: &mut Rows, now: Timestamp) -> Spend {
        let slice = (self.limit.per.as_micros() / SLICES).max(1) as i64;
        let end = after(now, self.limit.per);
        let until =
            Timestamp::from_microsecond((end.as_microsecond() / slice + 1) * slice).unwrap_or(end);
        rows.spend(self.account(tenant), until, self.amount.0, now);
        Spend { budget: self.limit.id, until, amount: self.amount, is_given_back: false }
    }
}

impl Record {
    /// Gives back what it has spent if it provably had no effect, and takes that again if a late report
    /// says otherwise. A tool's error is no proof, nor is a lookup that found no trace, and a read costs by
    /// being sent. It gives the amounts that must be added to the budgets.
    pub(super) fn adjust_spends(&mut self) -> Vec<(BudgetAccount, Timestamp, i64)> {
        let is_sent_read = self.effect == Effect::Read && self.delivery != Delivery::NotSent;
        let may_yet_count = self.possibly_effective
            || self.is_presumed_absent()
            || self.thread.followed_by.is_some();
        let had_no_effect = self.state == State::Failed && !may_yet_count && !is_sent_read;
        let wrong = self.spends.iter_mut().filter(|spend| spend.is_given_back != had_no_effect);
        let correct = |spend: &mut Spend| {
            spend.is_given_back = had_no_effect;
            let account = BudgetAccount { tenant: self.tenant.clone(), budget: spend.budget };
            (account, spend.until, if had_no_effect { -spend.amount.0 } else { spend.amount.0 })
        };
        wrong.map(correct).collect()
    }
}

/// Says how much of each of these budgets is used.
#[derive(Clone, Debug)]
pub struct Balances(pub Vec<BudgetAccount>);

impl Command for Balances {
    type Reply = Vec<Amount>;

    fn needs(&self) -> Vec<Need> {
        self.0.iter().cloned().map(Need::BudgetAccount).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.iter().map(|account| Amount(total_of(&rows.spent(account, now)))).collect()
    }
}

fn total_of(spent: &[(Timestamp, i64)]) -> i64 {
    spent.iter().fold(0, |total, (_, amount)| total.saturating_add(*amount))
}
