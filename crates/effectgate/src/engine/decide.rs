//! Deciding a call: by the policy and the hook, and then by budgets and grants.

use std::cell::LazyCell;
use std::collections::HashMap;

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error};
use effectgate_core::expression::{Bindings, Expression};
use effectgate_core::ledger::{
    Action, AuditEntry, Block, Draft, Intent, Log, Pass, Standing, Weigh, Weighed,
};
use effectgate_core::policy::{self, Asker, Case, Decision, Grounds, Ruling};
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::ARGUMENT_VARIABLES;
use effectgate_core::tool::{Dedupe, Effect};
use effectgate_load::metered;
use effectgate_store::{GrantFilter, is_sabotaged};
use jiff::Timestamp;
use serde_json::Value;

use super::Engine;
use super::caller::{Caller, check_effect};
use crate::catalog::Entry;
use crate::request::CallRequest;

/// How many of an agent's grants are looked at, the newest first.
pub(super) const MAX_GRANTS: usize = 1024;

/// The conditions of grants, compiled.
#[derive(Default)]
pub(super) struct Compiled(HashMap<String, Expression>);

impl Engine {
    pub(super) async fn decide(
        &self,
        caller @ Caller { revision, agent, .. }: Caller<'_>,
        tool: &Entry,
        arguments: &Value,
    ) -> Ruling {
        let case = Case {
            agent: &agent.policy,
            tool: &tool.policy,
            arguments,
            origin: caller.origin_for_rules(),
            now: Timestamp::now(),
        };
        let ruling = metered(|_| policy::decide(&revision.rules, case)).await;
        if ruling.decision == Decision::Ask && is_sabotaged("approval") {
            return Ruling { decision: Decision::Allow, conditions: Default::default(), ..ruling };
        }
        match &self.setup.hook {
            Some(hook) if ruling.decision != Decision::Deny => {
                ruling.tightened(hook.review(case).await)
            }
            _ => ruling,
        }
    }

    pub(super) async fn deny(&self, draft: &Draft, ruling: &Ruling, refusal: Error) -> Error {
        if matches!(ruling.grounds, Grounds::Unevaluable(..)) {
            tracing::warn!("a call to {} was denied, because {}", draft.tool, ruling.grounds);
        }
        let why = Some(if refusal.code == Code::Denied {
            draft.grounds.clone()
        } else {
            refusal.message.clone()
        });
        self.refuse(draft, why, refusal).await
    }

    /// Says whether a call that is not denied would go just now, with nobody asked. It notes in `draft` the
    /// grants that cover it. An error is a budget that refuses it.
    pub(super) async fn weigh(
        &self,
        draft: &mut Draft,
        tool: &Entry,
        arguments: &Value,
    ) -> Result<bool, Error> {
        let weigh = async |draft: &Draft| self.store.query(Weigh(draft.clone())).await?;
        let conditions = &draft.standing.conditions;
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
            GrantFilter { tenant, agent, active_at: Some(self.contact().time), before: None };
        let (grants, identity) = (self.store.grants(filter, MAX_GRANTS).await?, tool.identity());
        let covering = |_is_trial| {
            // Shared, so that once one condition is too costly, those of older grants are not tried.
            let bindings = LazyCell::new(|| Bindings::default().with("args", arguments));
            let holds = |when: &String| {
                self.condition(when).is_ok_and(|it| it.holds(&bindings) == Ok(true))
            };
            let covering = (grants.iter())
                .filter(|it| it.is_for(identity) && it.stored().when.as_ref().is_none_or(holds));
            let mut ids: Vec<_> = covering.map(|it| it.stored().id).collect();
            ids.reverse();
            ids
        };
        draft.standing.grants = metered(covering).await;
        draft.standing.approvers = self.revision().approvers_of(&draft.intent.tenant);
        Ok(!draft.standing.grants.is_empty()
            && !matches!(weigh(draft).await?, Weighed::Asks { .. }))
    }

    /// A grant's condition, compiled.
    pub(crate) fn condition(&self, text: &str) -> Result<Expression, String> {
        if let Some(compiled) = self.compiled.lock().0.get(text) {
            return Ok(compiled.clone());
        }
        let compiled = Expression::compile(text, ARGUMENT_VARIABLES)?;
        let Compiled(known) = &mut *self.compiled.lock();
        if known.len() >= 4 * MAX_GRANTS {
            known.clear();
        }
        known.insert(text.to_owned(), compiled.clone());
        Ok(compiled)
    }

    /// Passes `result` on, and logs it as a denial if a budget has refused the call.
    pub(super) async fn audited<T>(
        &self,
        draft: &Draft,
        result: Result<T, Error>,
    ) -> Result<T, Error> {
        let caps = || draft.standing.conditions.charges.iter().filter(|charge| charge.is_a_cap());
        match result {
            Err(refusal) if refusal.code == Code::BudgetExhausted && caps().next().is_some() => {
                let rules: Vec<_> = caps().map(|charge| charge.rule.to_string()).collect();
                let why = Some(format!("it is over the budget of rule {}", rules.join(" or ")));
                Err(Box::pin(self.refuse(draft, why, refusal)).await)
            }
            result => result,
        }
    }

    /// Logs a denial. Unattended work is blocked by it, and is not told of it unless that is on record.
    async fn refuse(&self, draft: &Draft, why: Option<String>, refusal: Error) -> Error {
        let entry = AuditEntry { why, ..audit_entry(draft, Action::Denied) };
        if let Err(error) = self.store.execute(Log(vec![entry])).await {
            tracing::warn!(%error, "a denial is missing from the audit log");
        }
        match unattended(draft).cloned() {
            Some(pass) => {
                self.store.execute(Block { pass, refusal }).await.unwrap_or_else(|away| away)
            }
            None => refusal,
        }
    }
}

fn unattended(draft: &Draft) -> Option<&Pass> {
    draft.intent.pass.as_ref().filter(|pass| pass.ceiling.is_some())
}

pub(super) fn draft(
    caller: Caller<'_>,
    tool: &Entry,
    id: CallId,
    intent: Intent,
    request: &CallRequest,
    ruling: &Ruling,
) -> Draft {
    let conditions = ruling.conditions.clone();
    let may_be_held = !conditions.asks.is_empty() || !conditions.charges.is_empty();
    Draft {
        standing: Standing {
            conditions,
            definition: may_be_held.then(|| tool.identity()),
            ..Standing::default()
        },
        id,
        intent,
        profile: caller.agent.profile.clone(),
        tool: tool.policy.name.clone(),
        source: tool.tuning.is_some().then(|| tool.policy.source.clone()),
        origin: caller.origin_for_rules(),
        turn: request.turn.clone(),
        revision: caller.revision.digest,
        grounds: ruling.grounds.to_string(),
        approval_ttl: caller.revision.config.file.approval_ttl.0,
    }
}

pub(super) fn intent(
    tool: &Entry,
    proposal: &Proposal,
    request: &CallRequest,
    pass: Option<&Pass>,
) -> Result<Intent, Error> {
    check_effect(request, proposal.effect())?;
    Ok(Intent {
        tenant: proposal.tenant().to_owned(),
        agent: proposal.agent().to_owned(),
        session: request.session.clone(),
        fingerprint: proposal.fingerprint(),
        effect: proposal.effect(),
        dedupe: match proposal.effect() {
            Effect::Read => tool.dedupe_of_read(),
            // Whoever asks for a later page means the write that gave the first.
            _ if request.shape.offset > 0 => Dedupe::Window,
            _ => tool.dedupe,
        },
        key: request.key()?,
        repeat_of: request.repeat_of,
        approval_id: request.approval_id,
        plan: request.plan,
        pass: pass.cloned(),
    })
}

pub(super) fn audit_entry(draft: &Draft, action: Action) -> AuditEntry {
    AuditEntry {
        at: Timestamp::now(),
        action,
        tenant: draft.intent.tenant.clone(),
        agent: Some(draft.intent.agent.clone()),
        tool: Some(draft.tool.clone()),
        call: None,
        via: None,
        token: None,
        by: Some(draft.intent.agent.clone()),
        why: Some(draft.grounds.clone()),
        revision: Some(draft.revision),
    }
}
