//! Weighing a decision against budgets and grants. Only the claim's commit has the last word on that.

use jiff::Timestamp;

use super::budget::Spend;
use super::{Approvers, Command, Draft, Need, Rows};
use crate::digest::Digest;
use crate::error::Error;
use crate::grant::GrantId;
use crate::policy::{Asker, Charge, Conditions, Decision};

/// What may let a call through, or stop it.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    /// What the policy says.
    pub conditions: Conditions,
    /// The definition of the call's tool, to which a grant is bound.
    pub definition: Option<Digest>,
    /// The agent's grants for the tool's definition, whose conditions the call's arguments meet.
    pub grants: Vec<GrantId>,
    /// Who may approve, if there are grants: each works only while its maker may.
    pub approvers: Approvers,
    /// The call must not be held, because what a person would need to see has not been read.
    pub is_unconfirmed: bool,
}

/// What a call needs in order to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Weighed {
    /// Nothing.
    Allowed,
    /// A use of this grant.
    Granted(GrantId),
    /// A person.
    Asks {
        /// What asks for a person.
        asks: Vec<Asker>,
        /// Why a person is needed, in words.
        why: String,
    },
}

/// Says what a call would need just now. An error is a budget that refuses it.
#[derive(Clone, Debug)]
pub struct Weigh(pub Draft);

impl Command for Weigh {
    type Reply = Result<Weighed, Error>;

    fn needs(&self) -> Vec<Need> {
        self.0.accounts_and_grants().collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        self.0.weigh(rows, now)
    }
}

impl Draft {
    pub(super) fn accounts_and_grants(&self) -> impl Iterator<Item = Need> {
        let Requirements { conditions, grants, approvers, .. } = &self.requirements;
        let accounts = conditions.charges.iter().map(|charge| charge.account(&self.intent.tenant));
        let accounts = accounts.map(Need::BudgetAccount);
        let makers = (!grants.is_empty()).then(|| approvers.need());
        accounts.chain(grants.iter().copied().map(Need::Grant)).chain(makers)
    }

    pub(super) fn weigh(&self, rows: &Rows, now: Timestamp) -> Result<Weighed, Error> {
        let Requirements { conditions, grants, approvers, .. } = &self.requirements;
        let (mut asks, mut why) = (conditions.asks.clone(), self.grounds.clone());
        for charge in &conditions.charges {
            match charge.check(&self.intent.tenant, rows, now) {
                Err(refusal) if charge.is_a_cap() => return Err(refusal),
                Err(_) if conditions.asks.is_empty() => {
                    asks.push(Asker::Budget(charge.rule_id));
                    why = format!("it is over the budget of rule {}", charge.rule);
                }
                _ => {}
            }
        }
        if asks.is_empty() {
            return Ok(Weighed::Allowed);
        }
        let roster = approvers.roster_in(rows, now);
        let lifts = |id: &&GrantId| {
            rows.tables.grants.get(id).is_some_and(|it| {
                it.lifts(&asks, conditions.level, now) && roster.counts(&it.maker())
            })
        };
        Ok(grants.iter().find(lifts).copied().map_or(Weighed::Asks { asks, why }, Weighed::Granted))
    }

    /// Takes what a call that goes out with nobody asked takes: from its budgets, or from `grant`.
    pub(super) fn pay(
        &self,
        grant: Option<GrantId>,
        rows: &mut Rows,
        now: Timestamp,
    ) -> Vec<Spend> {
        if let Some(grant) = grant.and_then(|id| rows.tables.grants.get(&id)) {
            grant.clone().consume(rows);
        }
        let charges = self.requirements.conditions.charges.iter();
        let due = charges.filter(|it| grant.is_none() || it.is_a_cap());
        due.map(|charge| charge.spend(&self.intent.tenant, rows, now)).collect()
    }
}

impl Charge {
    /// Whether the charge's budget holds even for what a person has approved.
    pub fn is_a_cap(&self) -> bool {
        self.limit.over == Decision::Deny
    }
}
