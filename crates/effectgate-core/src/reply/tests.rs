use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Map;

use super::*;
use crate::call::State;
use crate::secret::Scrubber;

fn paths(texts: &[&str]) -> Vec<JsonPath> {
    texts.iter().map(|text| parse_path(text).unwrap()).collect()
}

fn filtered(rules: ReplyRules, effect: Effect, status: u16, body: impl ToString) -> Outcome {
    let namer: Namer = Box::new(|secret| format!("ref{}", secret.expose().len()));
    let (head, body) = (Head { status, headers: Map::new() }, body.to_string().into_bytes());
    let filter = Filter::new(Arc::new(rules), Scrubber::default(), Some(namer));
    filter.reply(effect, &json!({}), head, Ok(body))
}

fn judged(effect: Effect, status: u16, body: impl ToString) -> Outcome {
    let compile = |source| Expression::compile(source, REPLY_VARIABLES).ok();
    let rules = ReplyRules {
        failed_when: compile("result.status == 503 || has(result.body.ok) && !result.body.ok"),
        unknown_when: compile("result.body.error == 'timeout'"),
        response: ResponsePolicy { suppress: paths(&["$..token"]), ..ResponsePolicy::default() },
        ..ReplyRules::default()
    };
    filtered(rules, effect, status, body)
}

fn captured(forward: Option<&[&str]>, status: u16, body: impl ToString) -> Outcome {
    let capture = vec![Capture { path: parse_path("$.app.secret").unwrap(), required: true }];
    let response = ResponsePolicy { forward: forward.map(paths), suppress: Vec::new(), capture };
    filtered(ReplyRules { response, ..ReplyRules::default() }, Effect::Write, status, body)
}

#[test]
fn the_operators_conditions_overrule_the_status_and_doubt_wins() {
    for (status, body, state) in [
        (200, json!({"ok": true}), State::Succeeded),
        (200, json!({"ok": false}), State::Failed),
        (200, json!({"ok": false, "error": "timeout"}), State::Unknown),
        (503, json!(null), State::Failed),
        (503, json!({"ok": false}), State::Failed),
        (502, json!({"ok": false}), State::Unknown),
        (200, json!([1]), State::Succeeded),
        (500, json!("oops"), State::Unknown),
    ] {
        assert_eq!(judged(Effect::Write, status, &body).ending.state, state, "{status} {body}");
    }
    assert_eq!(judged(Effect::Read, 200, json!({"error": "timeout"})).ending.state, State::Failed);
}

#[test]
fn secret_fields_are_redacted_in_any_reply() {
    let outcome =
        judged(Effect::Write, 400, json!({"a/b": [{"token": "t", "id": 1}], "token": null}));
    let expected = json!({"a/b": [{"token": "[redacted]", "id": 1}], "token": null});
    assert_eq!(outcome.result.unwrap().body, expected);
}

#[test]
fn a_body_in_which_they_cannot_be_found_is_withheld_and_the_call_still_succeeds() {
    let outcome = judged(Effect::Write, 201, r#"{"token": "a", "token": "b"}"#);
    assert_eq!(outcome.ending.state, State::Succeeded);
    assert_eq!(outcome.result.unwrap().body, Value::Null);
}

#[test]
fn a_child_is_captured_before_its_parent_is_forwarded() {
    let body = json!({"app": {"secret": "s3cr3t-value", "url": "/?s=s3cr3t-value"}, "owner": 1});
    let outcome = captured(Some(&["$.app"]), 201, body);
    let expected = json!({"app": {"secret": "ref12", "url": "/?s=[redacted]"}});
    assert_eq!(outcome.result.unwrap().body, expected);
    assert_eq!(outcome.captured[0].1.expose(), "s3cr3t-value");
}

#[test]
fn forwarding_keeps_the_way_to_each_place_and_to_each_reference() {
    let body = json!({"app": {"secret": "abcd", "id": 1}, "list": [{"id": 2, "x": 0}, {"x": 0}]});
    let body = captured(Some(&["$.list[*].id"]), 200, body).result.unwrap().body;
    assert_eq!(body, json!({"app": {"secret": "ref4"}, "list": [{"id": 2}]}));
}

#[test]
fn a_success_whose_secret_cannot_be_captured_is_kept_whole_and_not_forwarded() {
    for body in [r#"{"key": "x"}"#, r#"{"app": {"secret": 7}}"#, r#"{"app": 1, "app": 2}"#, "x"] {
        let Outcome { ending, result, original, .. } = captured(None, 201, body);
        assert_eq!((ending.state, ending.lacks_body), (State::Succeeded, true));
        assert_eq!(result.unwrap().body, Value::Null);
        assert_eq!(original.unwrap().expose(), BASE64_STANDARD.encode(body));
    }
}

#[test]
fn an_error_need_not_have_the_secret() {
    assert_eq!(captured(None, 422, json!({"why": "taken"})).result.unwrap().body["why"], "taken");
}

crate::secret::properties!(
    only_what_the_policy_allows_is_passed_on,
    what_is_not_json_is_withheld_and_keeps_its_state,
    json_is_read_as_serde_reads_it_or_refused,
    a_suppressed_string_is_gone_from_the_whole_reply,
    a_secret_is_gone_in_any_declared_charset,
);

#[test]
fn a_reply_with_too_much_to_capture_is_withheld() {
    let is_withheld = |count: usize| {
        let capture = vec![Capture { path: parse_path("$[*]").unwrap(), required: true }];
        let response = ResponsePolicy { capture, ..ResponsePolicy::default() };
        let secrets: Value = (0..count).map(|n| format!("{n:x<1024}")).collect();
        let rules = ReplyRules { response, ..ReplyRules::default() };
        filtered(rules, Effect::Write, 200, secrets).ending.lacks_body
    };
    assert_eq!([256, 257].map(is_withheld), [false, true]);
}

fn suppressed(body: &Value) -> CallResult {
    let response = ResponsePolicy { suppress: paths(&["$.hide"]), ..ResponsePolicy::default() };
    filtered(ReplyRules { response, ..ReplyRules::default() }, Effect::Read, 200, body)
        .result
        .unwrap()
}

#[test]
fn short_and_common_values_do_not_wreck_the_reply() {
    let hide = json!(["true", "US", "card", "4711", "customer", " function", 2027]);
    let rest = json!({"live": "true", "in": "US", "card": "discard card_error", "amount": 4711,
        "customer": "/customers/47110", "at": "2027-01-01", "said": "a function"});
    let body =
        suppressed(&json!({"hide": hide, "rest": rest, "url": "/?pin=4711&q=%22card%22"})).body;
    let url = "/?pin=[redacted]&q=%22[redacted]%22";
    assert_eq!(body, json!({"hide": "[redacted]", "rest": rest, "url": url}));
}

#[test]
fn a_long_suppressed_text_is_removed_even_where_it_is_cut_short() {
    let text = "a".repeat(100_000) + "b";
    let body = suppressed(
        &json!({"hide": text, "start": format!("<{}…", &text[..300]), "more": "a".repeat(300_000)}),
    );
    assert_eq!([&body.body["start"], &body.body["more"]], ["<[redacted]", "[redacted]"]);
}

#[test]
fn a_reply_with_too_much_to_suppress_is_withheld() {
    let copy_among = |count: usize| {
        let hide: Value = (0..count).map(|number| format!("p{number:05}")).collect();
        suppressed(&json!({"hide": hide, "copy": "is p99999"})).body["copy"].take()
    };
    assert_eq!([100_000, 100_001].map(copy_among), [json!("is [redacted]"), Value::Null]);
}

#[test]
fn what_a_pattern_matches_is_removed_from_keys_and_escaped_copies() {
    let rules =
        ReplyRules { patterns: vec![parse_pattern(r"key/\w+").unwrap()], ..ReplyRules::default() };
    let body = json!({"a": "key/abcd", "key/abcd": "?k=key%2Fabcd"});
    let body = filtered(rules, Effect::Read, 200, body).result.unwrap().body;
    assert_eq!(body, json!({"a": "[redacted]", "[redacted]": "?k=[redacted]"}));
}
