//! The pipeline's second step: the policy's ruling on a call, which the hook may tighten.

use std::time::Duration;

use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{
    AttemptToken, AuditAction, AuditEntry, Block, Draft, Intent, Log, Requirements,
};
use effectgate_core::policy::{self, Case, Decision, Grounds, Ruling};
use effectgate_load::{boxed, metered};
use effectgate_store::is_sabotaged;
use jiff::Timestamp;

use super::check::Checked;
use super::context::{locate, vault_for};
use crate::node::Node;
use crate::request::CallRequest;

/// A call with the ruling on it.
#[derive(Clone)]
pub(crate) struct Decided<'a> {
    pub(crate) checked: Checked<'a>,
    pub(crate) ruling: Ruling,
}

/// Decides a call by the policy, and then by the hook.
pub(crate) async fn decide<'a>(node: &Node, checked: Checked<'a>) -> Decided<'a> {
    decide_by_policy(checked).await.with_hook(node).await
}

/// The half of [`decide`] that has no side effect, and so may come before a retry is recognised.
pub(super) async fn decide_by_policy(checked: Checked<'_>) -> Decided<'_> {
    let now = Timestamp::now();
    let mut decided = metered(|_| Decided::at(checked.clone(), now)).await;
    if decided.ruling.decision == Decision::Ask && is_sabotaged("approval") {
        (decided.ruling.decision, decided.ruling.conditions) =
            (Decision::Allow, Default::default());
    }
    decided
}

impl<'a> Decided<'a> {
    /// What the policy alone says of a call that is made at `now`.
    pub(crate) fn at(checked: Checked<'a>, now: Timestamp) -> Self {
        let rules = &checked.principal.revision.rules;
        let ruling = policy::decide_together(rules, cases(&checked, now));
        Self { checked, ruling }
    }

    /// Has the embedding program's hook look at a call that the policy has not denied.
    pub(super) async fn with_hook(mut self, node: &Node) -> Self {
        let Some(hook) = &node.setup.hook else { return self };
        for case in cases(&self.checked, Timestamp::now()) {
            if self.ruling.decision != Decision::Deny {
                self.ruling = self.ruling.tightened(boxed(|| hook.review(case)).await);
            }
        }
        self
    }

    /// Whether the call is allowed with no person, grant or budget having a say.
    pub(super) fn is_unconditional(&self) -> bool {
        self.ruling.decision == Decision::Allow && self.ruling.conditions.charges.is_empty()
    }

    /// Refuses a call that the ruling denies, or that is above the ceiling of unattended work.
    pub(crate) fn require_permitted(&self) -> Result<(), Error> {
        let principal = self.checked.principal;
        let ceiling = principal.attempt.as_ref().and_then(|attempt| attempt.ceiling);
        let mut judged = self.checked.judged();
        judged.try_for_each(|(tool, _)| {
            self.ruling.check(&principal.agent.policy, &tool.policy, ceiling)
        })
    }

    /// Refuses, before anyone is asked, a call that is denied or could not be sent. It logs a denial, and
    /// gives what [`locate`] does.
    pub(crate) async fn screen(
        &self,
        node: &Node,
        draft: &Draft,
    ) -> Result<Option<Duration>, Error> {
        let Checked { tool, proposal, .. } = &self.checked;
        if let Err(refusal) = self.require_permitted() {
            if matches!(self.ruling.grounds, Grounds::Unevaluable(..)) {
                tracing::warn!("a call to {} was denied, because {}", draft.tool, draft.grounds);
            }
            let why = if refusal.code == Code::Denied { &draft.grounds } else { &refusal.message }
                .clone();
            return Err(boxed(|| refuse(node, draft, why, refusal)).await);
        }
        if tool.takes_secrets() {
            boxed(|| vault_for(node, tool, proposal)).await?;
        }
        locate(node, tool, proposal).await
    }

    /// The call as its first commit would store it.
    pub(crate) fn draft(&self, intent: Intent, request: &CallRequest) -> Draft {
        let Checked { principal, tool, id, .. } = self.checked;
        let conditions = self.ruling.conditions.clone();
        let may_be_held = !conditions.asks.is_empty() || !conditions.charges.is_empty();
        let definition = (may_be_held && !tool.policy.is_composite).then(|| tool.identity());
        Draft {
            requirements: Requirements { conditions, definition, ..Requirements::default() },
            id,
            intent,
            profile: principal.agent.profile.clone(),
            tool: tool.policy.name.clone(),
            source: tool.overrides.is_some().then(|| tool.policy.source.clone()),
            origin: principal.origin,
            turn: request.turn.clone(),
            inferred_session: principal.session_name().map(str::to_owned),
            revision: principal.revision.digest,
            grounds: self.ruling.grounds.to_string(),
            approval_ttl: principal.revision.config.file.approval_ttl.0,
        }
    }
}

fn cases<'c>(checked: &'c Checked<'_>, now: Timestamp) -> impl Iterator<Item = Case<'c>> {
    let (agent, origin) = (&checked.principal.agent.policy, checked.principal.origin);
    checked.judged().map(move |(tool, arguments)| Case {
        agent,
        tool: &tool.policy,
        arguments,
        origin,
        now,
    })
}

/// Logs a denial. Unattended work is blocked by it, and is not told of it unless that is on record.
pub(super) async fn refuse(node: &Node, draft: &Draft, why: String, refusal: Error) -> Error {
    let entry = AuditEntry { why: Some(why), ..audit_entry(draft, AuditAction::Denied) };
    if let Err(error) = node.store.execute(Log(vec![entry])).await {
        tracing::warn!(%error, "a denial is missing from the audit log");
    }
    match unattended(draft).cloned() {
        Some(attempt_token) => {
            node.store.execute(Block { attempt_token, refusal }).await.unwrap_or_else(|away| away)
        }
        None => refusal,
    }
}

pub(super) fn unattended(draft: &Draft) -> Option<&AttemptToken> {
    draft.intent.attempt_token.as_ref().filter(|attempt_token| attempt_token.ceiling.is_some())
}

pub(super) fn audit_entry(draft: &Draft, action: AuditAction) -> AuditEntry {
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
