//! A node's answer to a request, step for step as the engine gives it: recognise, admit, and show.

use std::sync::Arc;

use effectgate_core::call::State;
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::{
    Admit, Admitted, InitialState, Intent, NoteShown, Recognise, Recognition, Record, Repeat,
};
use effectgate_core::tool::Dedupe;

use crate::node::LEASE;
use crate::request::{HELD_TOOL, Request, call_digest};
use crate::runs::{Caller, Watched};
use crate::world::{Flaw, Seen, World};
use crate::writer::Committed;

impl World {
    /// Answers a client with its call or a refusal, or with `None` if a commit may or may not have landed.
    pub(crate) async fn invoke(
        &self,
        node: usize,
        request: Request,
        caller: Option<&Caller>,
    ) -> Option<Result<Record, Error>> {
        let (id, intent) = (self.new_id(), self.intent_of(&request, caller));
        let revision = self.nodes[node].revision.get();
        self.note(Seen::Request, format_args!("{request:?} at node {node}, as {id}"));
        self.oracle.borrow_mut().asked(id, request, self.now());
        let (repeat, key) = match self.query(node, Recognise(intent.clone())).await? {
            Err(refusal) => return Some(Err(self.refused(&request, refusal))),
            Ok(Recognition::Known(call)) => {
                self.note(Seen::RecognisedRetry, format_args!("{id} is {}", call.id));
                return Some(Ok(*call));
            }
            Ok(Recognition::New { repeat, key }) => (repeat, key.unwrap_or(id)),
        };
        let initial_state =
            if request.tool == HELD_TOOL || repeat.is_some_and(Repeat::needs_a_person) {
                InitialState::Held
            } else {
                self.connect()
                    .await
                    .map_or_else(InitialState::Failed, |()| InitialState::Claimed(LEASE))
            };

        let digest = call_digest(intent.fingerprint, key, revision);
        let draft = request.draft(id, intent, revision, &self.terms);
        let admit = Admit::new(draft, digest, key, Arc::new([]), initial_state);
        let Committed { reply, began } = self.submit(node, Watched::new(admit, caller)).await?;
        match self.judge(reply) {
            Err(refusal) => Some(Err(self.refused(&request, refusal))),
            Ok(Admitted::Known(call)) => {
                self.note(Seen::RetryUnderLock, format_args!("{id} is {}", call.id));
                Some(Ok(Arc::unwrap_or_clone(call)))
            }
            Ok(Admitted::New(call)) if call.state == State::Sending => {
                self.carry_out(node, &call, digest, began).await.map(Ok)
            }
            Ok(Admitted::New(call)) => Some(Ok(Arc::unwrap_or_clone(call))),
        }
    }

    /// Records that an agent is about to be shown how `call` has ended. `None` does not say whether it was.
    pub(crate) async fn note_heard(&self, node: usize, call: &Record) -> Option<()> {
        if call.is_unheard && self.flaw != Some(Flaw::AnswersAreNotNoted) {
            self.execute(node, NoteShown(call.id)).await?;
        }
        Some(())
    }

    fn intent_of(&self, request: &Request, caller: Option<&Caller>) -> Intent {
        let intent = request.intent(self.terms.dedupe, caller.map(|it| it.attempt_token.clone()));
        match self.flaw {
            Some(Flaw::SessionsAreIgnored) => Intent { session: None, ..intent },
            Some(Flaw::EveryToolIsWindowed) => Intent { dedupe: Dedupe::Window, ..intent },
            _ => intent,
        }
    }

    /// Counts a refusal, and gives it back.
    fn refused(&self, request: &Request, refusal: Error) -> Error {
        let other = refusal.call_id.map(|id| self.oracle.borrow().request_of(id));
        let seen = match (refusal.code, other) {
            (Code::BudgetExhausted, _) => Seen::OverBudget,
            (_, Some(other)) if other.run != request.run => Seen::DuplicateOfOtherRun,
            (_, Some(other)) if other.session != request.session => Seen::DuplicateOfOtherSession,
            (_, Some(_)) => Seen::PossibleDuplicate,
            _ => return refusal,
        };
        self.note(seen, format_args!("{refusal}"));
        refusal
    }
}
