//! What the operator says about a tool's replies: which are failures, and what no agent may see.

mod filter;
#[cfg(test)]
pub(crate) mod oracle;
mod policy;

pub use regex::Regex;
use serde_json::{Value, json};
pub use serde_json_path::JsonPath;

pub(crate) use self::filter::NOT_JSON;
pub use self::filter::{Filter, Head};
pub use self::policy::{Capture, Namer, ResponsePolicy, parse_path, parse_pattern};
use crate::call::CallResult;
use crate::expression::{Bindings, Expression, Variable};
use crate::outcome::Outcome;
use crate::tool::Effect;

/// What an expression about a reply may name.
pub const REPLY_VARIABLES: &[Variable] = &[
    Variable { name: "args", fields: &[] },
    Variable { name: "result", fields: &["status", "headers", "body"] },
];

/// What one about the arguments alone may name.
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
    /// Where it holds, the call certainly had no effect, whatever the status.
    pub failed_when: Option<Expression>,
    /// Where it holds, the call may have had its effect, whatever the status.
    pub unknown_when: Option<Expression>,
    /// What agents get of the body.
    pub response: ResponsePolicy,
    /// What is redacted in any text, JSON or not, for the look of it.
    pub patterns: Vec<Regex>,
}

impl ReplyRules {
    /// Whether they may overrule a reply's status.
    pub fn has_conditions(&self) -> bool {
        self.failed_when.is_some() || self.unknown_when.is_some()
    }

    /// The outcome as the operator reads it.
    pub(crate) fn judge(
        &self,
        effect: Effect,
        arguments: &Value,
        mut outcome: Outcome,
        is_unread: bool,
    ) -> Outcome {
        let Some(result) = outcome.result.as_mut().filter(|_| self.has_conditions()) else {
            return outcome;
        };
        let bindings = bindings(arguments, result);
        // A body of another shape says nothing either way, so the status stands.
        let holds = |when: &Option<Expression>| {
            when.as_ref().is_some_and(|when| when.holds(&bindings) == Ok(true))
        };
        if is_unread {
            result.add_note(
                "The body could not be read, so it was not checked for a failure inside it.",
            );
        }
        match (holds(&self.unknown_when), holds(&self.failed_when)) {
            (false, false) => outcome,
            (doubt, _) => outcome.overruled(effect, !doubt),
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

#[cfg(test)]
mod tests;
