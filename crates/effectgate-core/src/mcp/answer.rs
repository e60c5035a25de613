//! From what an MCP server answered to the outcome that is stored and shown.

use serde_json::{Value, json};

use super::InputRequest;
use super::code::*;
use crate::call::{Delivery, ResultKind, State};
use crate::error::{Code, Error, error};
use crate::json::{self, JsonError};
use crate::outcome::{Outcome, result_of};
use crate::reply::Filter;
use crate::shape::size;
use crate::tool::Effect;

const REFUSALS: [i64; 7] = [
    PARSE_ERROR,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    INVALID_PARAMS,
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
];

/// Stands for a text block that repeats `structuredContent`, while that is being filtered.
/// It is too short to be taken for a secret, or to hold one.
const MIRROR: &str = "\0=";

/// What became of one request.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The server's result.
    Result(Value),
    /// A result that cannot be passed on.
    Unreadable {
        /// The result has `isError`.
        is_error: bool,
        /// What is wrong with it.
        why: String,
    },
    /// A JSON-RPC error.
    Error(Value),
    /// An HTTP reply with neither.
    Status(u16, String),
    /// The request may have arrived, and no reply did.
    Silence(String),
    /// Provably, none of it left.
    NotSent(Error),
}

impl Answer {
    /// Whether a JSON-RPC error is one with which a server turns a request away before it acts on it.
    pub fn is_refusal(error: &Value) -> bool {
        REFUSALS.iter().any(|code| error["code"] == *code)
    }

    /// The result or else, in the server's own words, why there is none.
    pub fn into_result(self) -> Result<Value, String> {
        match self {
            Self::Result(result) => Ok(result),
            Self::Error(error) => {
                let message = error["message"].as_str().unwrap_or_default();
                Err(format!("it answered with the error {}: {message}", error["code"]))
            }
            Self::Unreadable { why, .. } | Self::Status(_, why) | Self::Silence(why) => Err(why),
            Self::NotSent(error) => Err(error.message),
        }
    }
}

/// What an answer that has a body says of the call.
enum Report {
    Success,
    ToolError,
    ServerError { fault: Error, is_refusal: bool },
}

impl Report {
    fn of_result(is_error: bool) -> Self {
        if is_error { Self::ToolError } else { Self::Success }
    }
}

impl Filter {
    /// Judges an MCP server's answer, and filters it.
    pub fn mcp(mut self, effect: Effect, arguments: &Value, answer: Answer) -> Outcome {
        let fault = |message: String| error(Code::UpstreamError, message);
        let (body, report) = match answer {
            Answer::NotSent(error) => return Outcome::not_sent(error),
            Answer::Silence(why) => return Outcome::no_reply(effect, &self.text(&why)),
            Answer::Status(status, why) => {
                let is_refusal = matches!(status, 400..=499) && status != 408;
                return Outcome::answered_with(effect, fault(self.text(&why)), None, is_refusal);
            }
            Answer::Unreadable { is_error, why } => {
                (Err(self.text(&why)), Report::of_result(is_error))
            }
            Answer::Error(error) => {
                let code = error["code"].as_i64().unwrap_or(INTERNAL_ERROR);
                let is_refusal =
                    Answer::is_refusal(&error) || code == NO_RESOURCE && effect == Effect::Read;
                let fault = fault(format!("the server answered with the error {code}"));
                (Ok(json!({"error": error})), Report::ServerError { fault, is_refusal })
            }
            Answer::Result(result) => match result["resultType"].as_str() {
                Some("input_required") => return self.input_request(result),
                None | Some("complete") if result.is_object() => {
                    let report = Report::of_result(result["isError"] == true);
                    (Ok(result), report)
                }
                _ => {
                    let fault =
                        fault("the server's result is of a kind that was not asked for".into());
                    return Outcome::answered_with(effect, fault, None, false);
                }
            },
        };

        let (is_whole, bytes_in) = (body.is_ok(), body.as_ref().map_or(0, size));
        let original = body.as_ref().ok().filter(|_| !self.rules.response.capture.is_empty());
        let original = original.map(Value::to_string).unwrap_or_default();
        let result = Some(result_of(ResultKind::Mcp, body));
        let mut outcome = match report {
            Report::Success => {
                Outcome::new(State::Succeeded, Delivery::ResponseReceived, None, result)
            }
            Report::ToolError => Outcome::tool_failure(effect, result),
            Report::ServerError { fault, is_refusal } => {
                Outcome::answered_with(effect, fault, result, is_refusal)
            }
        };
        outcome.ending.bytes_in = bytes_in as u64;
        outcome = self.rules.judge(effect, arguments, outcome, !is_whole);

        let filtered = match &mut outcome.result {
            Some(result) if is_whole => self.mcp_result(&mut result.body),
            _ => Ok(()),
        };
        let outcome = self.finish(outcome, filtered.map(|()| is_whole));
        self.keep_original(outcome, effect, original.as_bytes())
    }

    /// What may be passed on of a message about progress. The operator's paths cannot be applied to one.
    pub fn progress(&mut self, message: &str) -> Option<String> {
        let message = self.rules.response.is_empty().then(|| self.text(message))?;
        let splicer = self.progress.get_or_insert_default();
        splicer.pass(message.into(), &self.scrubber).ok()?.as_str().map(str::to_owned)
    }

    fn input_request(&self, mut result: Value) -> Outcome {
        self.scrub(&mut result["inputRequests"]);
        let read = InputRequest::read(json::long::rounded(&result).into_owned());
        let message = match &read {
            Ok(_) => "the server needs more input".to_owned(),
            Err(why) => format!("the server needs input that the gate cannot get: {why}"),
        };
        let fault = Some(error(Code::InputRequired, message));
        let outcome = Outcome::new(State::Failed, Delivery::ResponseReceived, fault, None);
        Outcome { input_request: read.ok(), ..outcome }
    }

    /// Servers put JSON in text blocks, and the operator's paths must not miss it there.
    fn mcp_result(&mut self, result: &mut Value) -> Result<(), String> {
        if self.rules.response.is_empty() {
            return self.tool_result(result);
        }
        let mut values = 0;
        for text in texts(result) {
            *text = match text.as_str().map(|it| json::parse_reply(it.as_bytes())) {
                Some(Ok(parsed @ (Value::Object(_) | Value::Array(_)))) => parsed,
                Some(Err(why @ (JsonError::Ambiguous { .. } | JsonError::TooMany(_)))) => {
                    return Err(why.to_string());
                }
                _ => continue,
            };
            values += json::count_in(text);
            if values > json::MAX_REPLY_VALUES {
                return Err(JsonError::TooMany(json::MAX_REPLY_VALUES).to_string());
            }
        }
        if let Some(structured) = result.get("structuredContent").cloned()
            && texts(result).any(|text| *text == structured && !text.is_string())
        {
            // A path may name a value by its place in the text.
            self.hide_as_in(result.clone())?;
            texts(result).filter(|text| **text == structured).for_each(|it| *it = MIRROR.into());
        }
        self.tool_result(result)?;
        let structured = json::long::to_string(&result["structuredContent"]);
        for text in texts(result) {
            match text {
                Value::String(own) if own == MIRROR => own.clone_from(&structured),
                Value::String(_) => {}
                parsed => *parsed = json::long::to_string(parsed).into(),
            }
        }
        Ok(())
    }
}

/// The texts of a tool's result, or of a resource.
fn texts(result: &mut Value) -> impl Iterator<Item = &mut Value> {
    let members = result.as_object_mut().into_iter().flatten();
    let lists = members.filter(|(name, _)| matches!(name.as_str(), "content" | "contents"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter_map(|block| {
        match block.get("resource") {
            Some(_) => block.pointer_mut("/resource/text"),
            None => block.get_mut("text"),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::reply::{ReplyRules, ResponsePolicy, parse_path};
    use crate::secret::Scrubber;

    fn outcome(suppress: &[&str], answer: Answer) -> Outcome {
        let suppress = suppress.iter().map(|path| parse_path(path).unwrap()).collect();
        let response = ResponsePolicy { suppress, ..ResponsePolicy::default() };
        let rules = Arc::new(ReplyRules { response, ..ReplyRules::default() });
        Filter::new(rules, Scrubber::default(), None).mcp(Effect::Write, &json!({}), answer)
    }

    #[test]
    fn a_write_has_failed_only_where_the_server_says_that_it_did_nothing() {
        for (answer, state) in [
            (Answer::Result(json!({"content": []})), State::Succeeded),
            (Answer::Unreadable { is_error: false, why: String::new() }, State::Succeeded),
            (Answer::Result(json!({"isError": true})), State::Failed),
            (Answer::Error(json!({"code": INVALID_PARAMS})), State::Failed),
            (Answer::Status(404, String::new()), State::Failed),
            (Answer::Error(json!({"code": INTERNAL_ERROR})), State::Unknown),
            (Answer::Result(json!({"resultType": "task"})), State::Unknown),
            (Answer::Result(json!(7)), State::Unknown),
            (Answer::Status(202, String::new()), State::Unknown),
            (Answer::Status(502, String::new()), State::Unknown),
        ] {
            assert_eq!(outcome(&[], answer.clone()).ending.state, state, "{answer:?}");
        }
    }

    #[test]
    fn what_is_suppressed_does_not_survive_in_a_text_block() {
        let text = |text: &str| json!({"type": "text", "text": text});
        let result = json!({
            "content": [text(r#"{ "email": "a@b.c", "n": 1 }"#), text(r#"[{"pin": "4711"}]"#), text("prose")],
            "structuredContent": {"email": "a@b.c", "n": 1},
        });
        let paths = ["$.structuredContent.email", "$..pin"];
        let body = outcome(&paths, Answer::Result(result)).result.unwrap().body;
        let text = body.to_string();
        assert!(!text.contains("a@b.c") && !text.contains("4711"), "{text}");
        assert_eq!(body["content"][0]["text"], body["structuredContent"].to_string());
        assert_eq!(body["content"][2]["text"], "prose");
    }
}
