//! Saying what would become of a call.

use effectgate_core::call::id_from_bits;
use effectgate_core::error::{Code, Error};
use effectgate_core::policy::Decision;
use effectgate_load::heavy;

use super::Pipeline;
use super::check::{Unfit, check, resolve};
use super::decide::decide;
use super::route::Clearance;
use crate::auth::principal::Principal;
use crate::request::{CallRequest, Preview};

impl Pipeline {
    /// Takes a request as far as its route. It fetches no secret, sends nothing and stores nothing.
    pub(crate) async fn preview(
        &self,
        principal: &Principal,
        mut request: CallRequest,
    ) -> Result<Preview, Error> {
        let mut preview = Preview {
            tool: resolve(principal, &request.tool)?.policy.name.clone(),
            decision: None,
            approval_required: false,
            message: None,
            errors: Vec::new(),
            request: None,
        };
        let checked = match check(principal, &mut request, id_from_bits(0)).await {
            Ok(checked) => checked,
            Err(Unfit::Arguments(errors)) => return Ok(Preview { errors, ..preview }),
            Err(Unfit::Refused(refusal)) => return Err(refusal),
        };
        let intent = checked.intent(&request)?;
        let decided = decide(&self.node, checked).await;
        let (decision, message) = match decided.require_permitted() {
            Err(refusal) if refusal.code == Code::Denied => {
                (Decision::Deny, decided.ruling.message.clone())
            }
            Err(refusal) => (Decision::Deny, Some(refusal.message)),
            Ok(()) => match self.weigh(&decided, &mut decided.draft(intent, &request)).await {
                Ok(Clearance::NeedsPerson) => (Decision::Ask, None),
                Ok(Clearance::Unconditional | Clearance::Conditional) => (Decision::Allow, None),
                Err(refusal) if refusal.code == Code::BudgetExhausted => {
                    (Decision::Deny, Some(refusal.message))
                }
                Err(error) => return Err(error),
            },
        };
        preview.decision = Some(decision);
        preview.approval_required = decision == Decision::Ask;
        preview.message = message;
        preview.request = heavy(|| decided.checked.proposal.action().view()).await;
        Ok(preview)
    }
}
