//! What the operator says about a tool's replies: which are failures, and what no agent may see.

use serde_json::{Value, json};
pub use serde_json_path::JsonPath;

use crate::call::CallResult;
use crate::expression::{Bindings, Expression, Variable};
use crate::http::is_json;
use crate::outcome::Outcome;
use crate::secret::REDACTED;
use crate::tool::Effect;

/// What an expression about a reply may name.
pub const REPLY_VARIABLES: &[Variable] = &[
    Variable { name: "args", fields: &[] },
    Variable { name: "result", fields: &["status", "headers", "body"] },
];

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
    /// The parts of the body that are secret.
    pub suppress: Vec<JsonPath>,
}

impl ReplyRules {
    /// The outcome as the operator reads it, with its secret parts gone.
    pub fn apply(&self, effect: Effect, arguments: &Value, mut outcome: Outcome) -> Outcome {
        let Some(result) = &mut outcome.result else { return outcome };
        let bindings = (self.failed_when.is_some() || self.unknown_when.is_some())
            .then(|| bindings(arguments, result));
        // A body of another shape says nothing either way, so the status stands.
        let holds = |when: &Option<Expression>| {
            when.as_ref()
                .zip(bindings.as_ref())
                .is_some_and(|(when, it)| when.holds(it) == Ok(true))
        };
        let is_unread = result.truncated
            || (result.body.is_string()
                && result.headers.get("content-type").and_then(Value::as_str).is_some_and(is_json));
        self.suppress(result);
        if is_unread && bindings.is_some() {
            let warning =
                "The body could not be read, so it was not checked for a failure inside it.";
            result.note = Some(
                result
                    .note
                    .take()
                    .into_iter()
                    .chain([warning.to_owned()])
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        }

        match (holds(&self.unknown_when), holds(&self.failed_when)) {
            (false, false) => outcome,
            (doubt, _) => outcome.overruled(effect, !doubt),
        }
    }

    /// Removes the secret parts of a result.
    pub fn suppress(&self, result: &mut CallResult) {
        if self.suppress.is_empty() || result.body.is_null() {
            return;
        }
        // Text and bytes could hold the secret anywhere, as could JSON that was too odd to parse.
        if result.body.is_string()
            || result.body.as_object().is_some_and(|it| it.keys().eq(["base64", "media_type"]))
        {
            (result.body, result.truncated) = (Value::Null, true);
            result.note = Some(
                "The body is withheld: it may hold a secret, and is not JSON in which to find it."
                    .into(),
            );
            return;
        }
        for path in &self.suppress {
            let found: Vec<String> = path
                .query_located(&result.body)
                .locations()
                .map(|at| at.to_json_pointer())
                .collect();
            for pointer in found {
                if let Some(secret) =
                    result.body.pointer_mut(&pointer).filter(|value| !value.is_null())
                {
                    *secret = REDACTED.into();
                }
            }
        }
    }
}

/// Parses one entry of `suppress`.
pub fn parse_path(text: &str) -> Result<JsonPath, String> {
    JsonPath::parse(text).map_err(|why| {
        format!("not a JSONPath ({why}); write one such as `$.secret` or `$..token`")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Map;

    use super::*;
    use crate::call::State;

    fn rules() -> ReplyRules {
        let compile = |source| Expression::compile(source, REPLY_VARIABLES).ok();
        ReplyRules {
            failed_when: compile("result.status == 503 || has(result.body.ok) && !result.body.ok"),
            unknown_when: compile("result.body.error == 'timeout'"),
            suppress: vec![parse_path("$..token").unwrap()],
        }
    }

    fn judged(effect: Effect, status: u16, body: Value) -> Outcome {
        rules().apply(effect, &json!({}), Outcome::http(effect, status, Map::new(), Ok(body)))
    }

    #[test]
    fn the_operators_conditions_overrule_the_status_and_doubt_wins() {
        for (status, body, state) in [
            (200, json!({"ok": true}), State::Succeeded),
            (200, json!({"ok": false}), State::Failed),
            (200, json!({"ok": false, "error": "timeout"}), State::Unknown),
            (503, json!(null), State::Failed),
            (200, json!([1]), State::Succeeded),
            (500, json!("oops"), State::Unknown),
        ] {
            assert_eq!(
                judged(Effect::Write, status, body.clone()).ending.state,
                state,
                "{status} {body}"
            );
        }
        assert_eq!(
            judged(Effect::Read, 200, json!({"error": "timeout"})).ending.state,
            State::Failed
        );
    }

    #[test]
    fn secret_fields_are_redacted_in_any_reply() {
        let result =
            judged(Effect::Write, 400, json!({"a/b": [{"token": "t", "id": 1}], "token": null}))
                .result
                .unwrap();
        assert_eq!(result.body, json!({"a/b": [{"token": "[redacted]", "id": 1}], "token": null}));
    }

    #[test]
    fn a_body_in_which_they_cannot_be_found_is_withheld_and_the_call_still_succeeds() {
        let outcome = judged(Effect::Write, 201, json!(r#"{"token": "a", "token": "b"}"#));
        assert_eq!(
            (outcome.ending.state, outcome.result.unwrap().body),
            (State::Succeeded, Value::Null)
        );
    }
}
