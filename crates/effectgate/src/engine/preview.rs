//! Saying what would become of a call.

use effectgate_core::call::id_from_bits;
use effectgate_core::error::{Code, Error};
use effectgate_core::http::HttpRequest;
use effectgate_core::policy::Decision;
use effectgate_load::heavy;

use super::decide::{draft, intent};
use super::{Caller, Engine};
use crate::request::{CallRequest, Preview};

impl Engine {
    /// Goes as far as the decision. It fetches no secret, sends nothing and stores nothing.
    pub(crate) async fn preview(
        &self,
        caller: Caller<'_>,
        mut request: CallRequest,
    ) -> Result<Preview, Error> {
        let tool = caller.resolve(&request)?;
        let mut preview = Preview {
            tool: tool.policy.name.clone(),
            decision: None,
            approval_required: false,
            message: None,
            errors: Vec::new(),
            request: None,
        };
        match caller.propose(tool, &mut request, id_from_bits(0)).await? {
            Ok(proposal) => {
                let ruling = self.decide(caller, tool, proposal.arguments()).await;
                let intent = intent(tool, &proposal, &request, caller.pass)?;
                let mut draft = draft(caller, tool, proposal.key(), intent, &request, &ruling);
                let (decision, message) = match caller.abide_by(&ruling, tool) {
                    Err(refusal) if refusal.code == Code::Denied => {
                        (Decision::Deny, ruling.message)
                    }
                    Err(refusal) => (Decision::Deny, Some(refusal.message)),
                    Ok(()) => match self.weigh(&mut draft, tool, proposal.arguments()).await {
                        Ok(goes) => (if goes { Decision::Allow } else { Decision::Ask }, None),
                        Err(error) if error.code == Code::BudgetExhausted => {
                            (Decision::Deny, Some(error.message))
                        }
                        Err(error) => return Err(error),
                    },
                };
                (preview.decision, preview.approval_required) =
                    (Some(decision), decision == Decision::Ask);
                (preview.message, preview.request) =
                    (message, heavy(|| proposal.request().map(HttpRequest::view)).await);
            }
            Err(faults) => preview.errors = faults,
        }
        Ok(preview)
    }
}
