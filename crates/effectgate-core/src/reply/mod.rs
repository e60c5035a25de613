//! What the operator says about a tool's replies: which are failures, and what no agent may see.

mod aliases;
mod false_success;
mod filter;
#[cfg(test)]
pub(crate) mod oracle;
mod policy;

pub use regex::Regex;
use serde_json::{Value, json};
pub use serde_json_path::JsonPath;

pub use self::aliases::Aliases;
pub(crate) use self::filter::NOT_JSON;
pub use self::filter::{Filter, Head};
pub use self::policy::{Capture, Namer, ResponsePolicy, parse_path, parse_pattern};
use crate::call::{CallResult, State};
use crate::expression::{Bindings, Expression, Variable};
use crate::outcome::Outcome;
use crate::tool::Effect;

/// What an expression about a reply may name.
pub const REPLY_VARIABLES: &[Variable] = &[
    Variable { name: "args", fields: &[] },
    Variable { name: "result", fields: &["status", "headers", "body"] },
];

/// What an expression about the arguments alone may name.
pub const ARGUMENT_VARIABLES: &[Variable] = &[REPLY_VARIABLES[0]];

/// The values of [`REPLY_VARIABLES`].
pub fn bindings(arguments: &Value, result: &CallResult) -> Bindings {
    with_result(Bindings::default().with("args", arguments), result)
}

pub(crate) fn with_result(
    bindings: Bindings,
    CallResult { status, headers, body, .. }: &CallResult,
) -> Bindings {
    bindings.with("result", &json!({"status": status, "headers": headers, "body": body}))
}

/// The rules for one tool. The default leaves replies as they are.
#[derive(Clone, Debug, Default)]
pub struct ReplyRules {
    /// Where it holds, the call certainly had no effect. It overrules a status that leaves doubt, such
    /// as a 503, only if it holds because of that status.
    pub failed_when: Option<Expression>,
    /// Where it holds, the call may have had its effect, whatever the status.
    pub unknown_when: Option<Expression>,
    /// What agents get of the body.
    pub response: ResponsePolicy,
    /// What is redacted in any text, JSON or not, for the look of it.
    pub patterns: Vec<Regex>,
}

impl ReplyRules {
    /// Whether these rules may overrule a reply's status.
    pub fn has_conditions(&self) -> bool {
        self.failed_when.is_some() || self.unknown_when.is_some()
    }

    /// The outcome as the operator reads it. The body `is_unread` if some or all of it is missing.
    pub(crate) fn judge(
        &self,
        effect: Effect,
        arguments: &Value,
        mut outcome: Outcome,
        is_unread: bool,
    ) -> Outcome {
        let Outcome { ending, result, .. } = &mut outcome;
        let Some(result) = result.as_mut().filter(|_| self.has_conditions()) else {
            return outcome;
        };
        if is_unread {
            result.add_note(
                "The body could not be read whole, so it was not checked for a failure inside it.",
            );
        }
        let bindings = bindings(arguments, result);
        // A body of another shape says nothing either way, so the status stands.
        let holds = |when: &Expression| when.holds(&bindings) == Ok(true);
        // The operator has said that the status alone does not tell, and the rest is missing, or too
        // costly to look through.
        let is_blind = |when: &Expression| {
            let is_missing = is_unread && when.reads("result", "body");
            effect == Effect::Write && (is_missing || bindings.is_too_costly())
        };
        let is_in_doubt =
            ending.state == State::Unknown || ending.error.as_ref().is_some_and(|it| it.retryable);

        if self.unknown_when.as_ref().is_some_and(|it| holds(it) || (is_blind(it) && !is_in_doubt))
        {
            return outcome.overruled(effect, false);
        }
        let Some(failed_when) = &self.failed_when else { return outcome };
        if is_in_doubt && result.status.is_some() {
            let is_certain = holds(failed_when) && holds_by_status(failed_when, arguments, result);
            return if is_certain { outcome.overruled(effect, true) } else { outcome };
        }
        let has_failed = holds(failed_when);
        match (is_blind(failed_when), ending.state) {
            (true, State::Succeeded) => outcome.overruled(effect, false),
            (false, _) if has_failed => outcome.overruled(effect, true),
            _ => outcome,
        }
    }

    /// The rules as the configuration would give them; null if there are none.
    pub fn describe(&self) -> Value {
        let ResponsePolicy { forward, suppress, capture } = &self.response;
        let texts =
            |paths: &Vec<JsonPath>| paths.iter().map(ToString::to_string).collect::<Value>();
        let captured = capture.iter().map(|it| it.path.clone()).collect();
        let patterns = self.patterns.iter().map(Regex::as_str);
        let set = [
            ("forward", forward.as_ref().map(texts)),
            ("suppress", (!suppress.is_empty()).then(|| texts(suppress))),
            ("capture", (!capture.is_empty()).then(|| texts(&captured))),
            ("patterns", (!self.patterns.is_empty()).then(|| patterns.collect())),
            ("failed_when", self.failed_when.as_ref().map(|when| when.source().into())),
            ("unknown_when", self.unknown_when.as_ref().map(|when| when.source().into())),
        ];
        let set: Vec<_> = set.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        if set.is_empty() { Value::Null } else { set.into_iter().collect() }
    }
}

/// Whether `when` holds because of the reply's status, and would not for a 200.
///
/// An API that reports refusals in the body gives its own crashes the same shape, and those can follow
/// the effect. So a condition on the body alone is not taken to vouch for a 503.
fn holds_by_status(when: &Expression, arguments: &Value, result: &CallResult) -> bool {
    let holds = |status: Option<u16>, body: &Value| {
        let reply = json!({"status": status, "headers": result.headers, "body": body});
        let bindings = Bindings::default().with("args", arguments).with("result", &reply);
        Some(when.holds(&bindings) == Ok(true)).filter(|_| !bindings.is_too_costly())
    };
    // Without the body, the status still shows in `result.status == 503 || !result.body.ok`.
    [&result.body, &Value::Null].into_iter().any(|body| {
        holds(result.status, body) == Some(true) && holds(Some(200), body) == Some(false)
    })
}

#[cfg(test)]
mod tests;
