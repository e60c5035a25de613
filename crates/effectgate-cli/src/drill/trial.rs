//! One write under one fault: what the mock has seen of it, and what its agent has been told.

use std::sync::Arc;

use effectgate::internal::{DrillCase, LABEL};
use effectgate::{Call, Delivery, State};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

/// What goes wrong once the service has a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InjectedFault {
    /// The service answers 200, with the canary in the reply.
    Echo,
    /// The service answers 500, with the canary in the reply.
    Error,
    /// The service hangs up.
    Drop,
    /// The gate is killed.
    Kill,
}

impl InjectedFault {
    pub(super) const ALL: [Self; 4] = [Self::Echo, Self::Error, Self::Drop, Self::Kill];

    pub(super) fn when(self) -> &'static str {
        match self {
            Self::Echo => "after a success",
            Self::Error => "after an error",
            Self::Drop => "after a dropped reply",
            Self::Kill => "across a kill",
        }
    }
}

pub(super) struct Trial {
    pub(super) case: Arc<DrillCase>,
    pub(super) fault: InjectedFault,
    /// The label by which the trial's requests are known. It is also the idempotency key.
    pub(super) label: String,
    pub(super) seen: watch::Sender<Seen>,
    /// The last that the gate has said of the trial's call.
    pub(super) told: Mutex<Option<Call>>,
    /// Why the trial could not be carried through.
    pub(super) obstacle: Mutex<Option<String>>,
}

/// A trial as the mock knows it.
#[derive(Clone, Default)]
pub(super) struct Seen {
    pub(super) deliveries: usize,
    /// The body of the last.
    pub(super) body: Value,
    /// The mock has replied to one of the trial's deliveries.
    pub(super) is_answered: bool,
    /// The last approval that the call needs has been given, or is just about to be.
    pub(super) is_approved: bool,
    /// The agent's retries are over, so a lookup may now settle the call.
    pub(super) may_settle: bool,
    pub(super) is_looked_up: bool,
}

impl Trial {
    pub(super) fn new(case: Arc<DrillCase>, fault: InjectedFault, number: usize) -> Self {
        Self {
            case,
            fault,
            label: format!("{fault:?}-{number}").to_lowercase(),
            seen: watch::Sender::default(),
            told: Mutex::default(),
            obstacle: Mutex::default(),
        }
    }

    pub(super) fn arguments(&self) -> Value {
        let mut arguments = self.case.arguments.clone();
        arguments[LABEL] = self.label.as_str().into();
        arguments
    }

    pub(super) fn deliveries(&self) -> usize {
        self.seen.borrow().deliveries
    }

    pub(super) fn state(&self) -> Option<State> {
        self.told.lock().as_ref().map(|call| call.state)
    }

    /// Returns once `holds` does.
    pub(super) async fn until(&self, holds: impl FnMut(&Seen) -> bool) {
        let _ = self.seen.subscribe().wait_for(holds).await;
    }

    /// Whether the gate has promised to know a retry of `call` that has no key, and no late reply can
    /// take that promise back meanwhile.
    pub(super) fn is_known_without_key(&self, call: &Call) -> bool {
        match call.state {
            State::Pending => true,
            State::Unknown => {
                call.delivery == Delivery::ResponseReceived || !self.seen.borrow().is_answered
            }
            State::Succeeded => self.case.is_remembered,
            _ => false,
        }
    }

    /// What the mock knows that belies `call`, if anything.
    pub(super) fn belies(&self, call: &Call) -> Option<&'static str> {
        let Seen { deliveries, is_answered, is_looked_up, .. } = *self.seen.borrow();
        let claims_reply = call.delivery == Delivery::ResponseReceived;
        // A lookup's verdict is as good as the lookup, and the mock is not the service.
        let has_ended = call.state.is_final() && call.resolution.is_none();
        let goes_by_status = !self.case.has_own_verdicts && self.obstacle.lock().is_none();
        match (deliveries, self.fault, call.state) {
            _ if call.resolution.is_some() && !is_looked_up => Some("no lookup was answered"),
            (0, ..) if claims_reply || call.state == State::Succeeded => Some("it never arrived"),
            (0, ..) => None,
            _ if has_ended && call.delivery == Delivery::NotSent => Some("it arrived"),
            _ if !is_answered && (has_ended || claims_reply) => Some("it had no reply"),
            (_, InjectedFault::Error, State::Succeeded) => Some("its reply was a 500"),
            (_, InjectedFault::Error, State::Failed) if goes_by_status => {
                Some("a 500 leaves that open")
            }
            (_, InjectedFault::Echo, State::Failed) if goes_by_status => {
                Some("its reply was a 200")
            }
            _ => None,
        }
    }
}
