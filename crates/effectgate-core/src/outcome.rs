//! What may truthfully be said of a call, given what its connection did.

use serde_json::{Map, Value};

use crate::call::{CallResult, Delivery, ResultKind, State};
use crate::error::{Code, Error, error, with_hint};
use crate::json;
use crate::mcp::InputRequest;
use crate::secret::Secret;
use crate::shape::size;
use crate::tool::Effect;

/// How one try at a call ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The part that is stored in the clear.
    pub ending: Ending,
    /// The part that is sealed.
    pub result: Option<CallResult>,
    /// What goes to the vault, each with its reference.
    pub captured: Vec<(String, Secret)>,
    /// The body as it came, in base64, if a secret could not be captured from it.
    pub original: Option<Secret>,
    /// What an MCP server wants before it goes on.
    pub input_request: Option<InputRequest>,
}

/// A state that follows `sending`, with its delivery. Only an [`Outcome`] makes one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ending {
    /// `succeeded`, `failed` or `unknown`.
    pub state: State,
    /// How far the request got.
    pub delivery: Delivery,
    /// Why the call did not succeed.
    pub error: Option<Error>,
    /// The size of the reply's body.
    pub bytes_in: u64,
    /// A reply came, and its body could not be passed on whole.
    pub lacks_body: bool,
    /// The call has failed with an error that does not show that it had no effect.
    pub possibly_effective: bool,
    /// The request that made the call will not get this ending.
    pub is_unheard: bool,
    /// Before this PUT or DELETE was sent, a read showed its resource in another state than it would leave.
    pub has_baseline: bool,
}

impl Outcome {
    /// Leaves out a body that is larger than its plan still allows. It has been judged all the same, and
    /// its secrets captured.
    #[must_use]
    pub fn within(mut self, allowance: Option<u64>) -> Self {
        if let Some(result) = &mut self.result
            && allowance.is_some_and(|most| self.ending.bytes_in > most)
        {
            result.withhold("it is beyond the plan's budget of bytes in");
            self.ending.lacks_body = true;
        }
        self
    }

    /// Adds a `note` from the gate to the result, if there is a result.
    #[must_use]
    pub fn with_note(mut self, note: &str) -> Self {
        if let Some(result) = self.result.as_mut().filter(|_| !note.is_empty()) {
            result.add_note(note);
        }
        self
    }

    /// Makes this a failure that provably had no effect, and keeps its result, which says more.
    #[must_use]
    pub fn failed_with(mut self, error: Error) -> Self {
        (self.ending.state, self.ending.error) = (State::Failed, Some(error));
        self
    }

    /// Makes this a failure that may have had a part of its effect, and keeps its result, which says more.
    #[must_use]
    pub fn partly_failed_with(self, error: Error) -> Self {
        let mut outcome = self.failed_with(error);
        outcome.ending.possibly_effective = true;
        outcome
    }

    /// Makes this a write whose reply does not show what became of it, and keeps its result.
    #[must_use]
    pub fn doubted_for(mut self, cause: Error) -> Self {
        let Ending { state, error, .. } =
            Self::in_doubt(Effect::Write, self.ending.delivery, cause, None).ending;
        (self.ending.state, self.ending.error) = (state, error);
        self
    }

    /// Provably, no byte of the request left.
    pub fn not_sent(error: Error) -> Self {
        Self::new(State::Failed, Delivery::NotSent, Some(error), None)
    }

    /// The request may have arrived, and no reply did.
    pub fn no_reply(effect: Effect, why: &str) -> Self {
        Self::in_doubt(effect, Delivery::SentOutcomeUnknown, error(Code::NoReply, why), None)
    }

    /// An HTTP reply. `body` is the reason why there is none, if it could not be passed on.
    ///
    /// The status alone decides here. Calling a write failed because of its body would invite a duplicate.
    pub fn http(
        effect: Effect,
        status: u16,
        headers: Map<String, Value>,
        body: Result<Value, String>,
    ) -> Self {
        let result =
            Some(CallResult { status: Some(status), headers, ..result_of(ResultKind::Http, body) });
        let fault = || error(Code::UpstreamError, format!("the service answered {status}"));
        let delivery = Delivery::ResponseReceived;
        match (status, effect) {
            (200..=299 | 303, _) => Self::new(State::Succeeded, delivery, None, result),
            (408, _) | (429, Effect::Read) => Self::in_doubt(effect, delivery, fault(), result),
            (400..=499, _) | (300..=399, Effect::Read) => {
                Self::new(State::Failed, delivery, Some(fault()), result)
            }
            // A server error can follow the commit, and a redirect can follow the effect.
            _ => Self::in_doubt(effect, delivery, fault(), result),
        }
    }

    /// A Rust tool returned `body`.
    pub fn value(body: Value) -> Self {
        let checked = json::check(&body).map_err(|why| why.to_string());
        let bytes_in = checked.as_ref().map_or(0, |()| size(&body) as u64);
        let result = result_of(ResultKind::Value, checked.map(|()| body));
        let mut outcome =
            Self::new(State::Succeeded, Delivery::ResponseReceived, None, Some(result));
        outcome.ending.bytes_in = bytes_in;
        outcome
    }

    /// A Rust tool returned an error. It is `certain` if the tool vouches that nothing happened.
    pub fn tool_error(effect: Effect, message: &str, certain: bool) -> Self {
        // The message may quote the arguments, so it goes where they do: under seal.
        let result = Some(result_of(ResultKind::Value, Ok(message.into())));
        let fault = error(Code::UpstreamError, "the tool reported an error");
        Self::answered_with(effect, fault, result, certain)
    }

    /// An MCP tool answered with `isError`. That settles the call, but the SDKs turn any exception into it,
    /// so a write may have done its work first.
    pub(crate) fn tool_failure(effect: Effect, result: Option<CallResult>) -> Self {
        let mut fault = error(Code::UpstreamError, "the tool reported an error");
        let possibly_effective = effect == Effect::Write;
        if possibly_effective {
            fault.hint = "Read the tool's error. It may have done some or all of the work before it failed, \
                          so check before you repeat it."
                .to_owned();
        }
        let mut outcome = Self::new(State::Failed, Delivery::ResponseReceived, Some(fault), result);
        outcome.ending.possibly_effective = possibly_effective;
        outcome
    }

    /// The outcome of a read that was redirected, and could not follow the redirects to their end.
    pub fn stranded(error: Error) -> Self {
        Self::new(State::Failed, Delivery::ResponseReceived, Some(error), None)
    }

    /// This reply is no success, whatever its status. It is `certain` if the operator vouches that
    /// nothing happened.
    pub(crate) fn overruled(self, effect: Effect, certain: bool) -> Self {
        let what = if certain { "reports an error" } else { "does not show a success" };
        let fault = error(Code::UpstreamError, format!("the service's reply {what}"));
        let mut outcome = Self::answered_with(effect, fault, self.result, certain);
        outcome.ending.bytes_in = self.ending.bytes_in;
        outcome
    }

    pub(crate) fn answered_with(
        effect: Effect,
        fault: Error,
        result: Option<CallResult>,
        certain: bool,
    ) -> Self {
        if certain {
            Self::new(State::Failed, Delivery::ResponseReceived, Some(fault), result)
        } else {
            Self::in_doubt(effect, Delivery::ResponseReceived, fault, result)
        }
    }

    /// Silence does not mean that the tool did nothing, and a retry could pay an invoice twice. Only
    /// a read has no effect to doubt.
    fn in_doubt(
        effect: Effect,
        delivery: Delivery,
        cause: Error,
        result: Option<CallResult>,
    ) -> Self {
        if effect == Effect::Read {
            let fault = Error { retryable: true, ..cause };
            return Self::new(State::Failed, delivery, Some(fault), result);
        }
        let hint = "It may or may not have happened. Do not repeat it. Wait for the call: the gate \
                    looks it up where it can, and otherwise a person must check and resolve it.";
        let fault = with_hint(cause.code, cause.message, hint);
        Self::new(State::Unknown, delivery, Some(fault), result)
    }

    pub(crate) fn new(
        state: State,
        delivery: Delivery,
        error: Option<Error>,
        result: Option<CallResult>,
    ) -> Self {
        let lacks_body = result.as_ref().is_some_and(|result| result.truncated);
        let ending = Ending {
            state,
            delivery,
            error,
            bytes_in: 0,
            lacks_body,
            possibly_effective: false,
            is_unheard: false,
            has_baseline: false,
        };
        Self { ending, result, captured: Vec::new(), original: None, input_request: None }
    }
}

/// The result of a call whose reply was lost, from what a lookup found.
pub fn found_result(kind: ResultKind, body: Value) -> CallResult {
    let result = result_of(kind, json::check(&body).map(|()| body).map_err(|why| why.to_string()));
    let note = "The call's own reply was lost or was an error. A later lookup showed that it had its effect.";
    CallResult { note: result.note.or_else(|| Some(note.to_owned())), ..result }
}

/// What stands for a result that is no longer kept.
pub fn forgotten_result(kind: ResultKind) -> CallResult {
    result_of(kind, Err("it is older than the gate's retention".to_owned()))
}

/// What stands for a stored result that the gate has no room to give just now.
pub fn postponed_result(kind: ResultKind) -> CallResult {
    let why = "too many large replies are under way. It is stored, so get the call again by its id";
    result_of(kind, Err(why.to_owned()))
}

pub(crate) fn result_of(kind: ResultKind, body: Result<Value, String>) -> CallResult {
    let (body, note) = match body {
        Ok(body) => (body, None),
        Err(why) => (Value::Null, Some(format!("The body is missing: {why}."))),
    };
    CallResult {
        kind,
        status: None,
        headers: Map::new(),
        body,
        truncated: note.is_some(),
        page: None,
        note,
        unparsed: false,
        stream: None,
        next_calls: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(effect: Effect, status: u16) -> Ending {
        Outcome::http(effect, status, Map::new(), Ok(Value::Null)).ending
    }

    #[test]
    fn a_writes_status_decides_its_state() {
        for (state, statuses) in [
            (State::Succeeded, &[200, 201, 204, 303][..]),
            (State::Failed, &[400, 401, 409, 422, 429]),
            (State::Unknown, &[101, 301, 302, 307, 408, 500, 503, 999]),
        ] {
            for &status in statuses {
                let ending = ending(Effect::Write, status);
                assert_eq!(
                    (ending.state, ending.delivery),
                    (state, Delivery::ResponseReceived),
                    "{status}"
                );
                assert!(!ending.error.is_some_and(|error| error.retryable), "{status}");
            }
        }
    }

    #[test]
    fn a_read_never_ends_as_unknown() {
        assert!((100..1000).all(|status| ending(Effect::Read, status).state.is_final()));
        let silence = Outcome::no_reply(Effect::Read, "reset").ending;
        assert!(silence.state == State::Failed && silence.error.unwrap().retryable);
    }

    #[test]
    fn a_lost_body_leaves_a_success_a_success() {
        let outcome = Outcome::http(Effect::Write, 200, Map::new(), Err("it was cut off".into()));
        assert_eq!((outcome.ending.state, outcome.ending.error), (State::Succeeded, None));
        assert!(outcome.result.unwrap().truncated);
    }
}
