//! The response policy: what is forwarded, suppressed and captured.

use serde_json::{Value, json};

use crate::harness::{Answer, REFUND, Reply, Server, Site, on_both_databases, refund};
use crate::plans::{refunds, run};

on_both_databases!(a_captured_secret_survives_a_crash_just_after_its_outcomes_commit);

const SECRET: &str = "whsec-shown-only-once";

fn site_with(response: Value) -> Site {
    let tools = json!({"createRefund": {"response": response}, "getOrder": {"response": response}});
    Site::with(json!({"sources": {"shop": {"tools": tools}}}))
}

fn vault(site: &Site) -> Vec<Value> {
    site.cli("--json secret list").exits(0).json()["secrets"].as_array().unwrap().clone()
}

/// What a reference stands for, as the shop sees when the operator makes it a credential.
fn value_of(site: &mut Site, reference: &str) -> String {
    site.edit_source(json!({"auth": {"header": "X-Key", "secret": {"vault": reference}}}));
    site.cli("activate").exits(0);
    site.cli("--agent trusted call shop_start_till").exits(0);
    site.shop.deliveries().pop().unwrap().header("x-key").unwrap().to_owned()
}

#[track_caller]
fn assert_withheld(call: &Answer) {
    assert_eq!(call["result"]["body"], Value::Null, "{call:?}");
    assert!(!format!("{call:?}").contains(SECRET), "{call:?}");
}

#[test]
fn a_captured_or_suppressed_child_never_goes_out_with_its_forwarded_parent() {
    let policy =
        json!({"forward": ["$.app"], "capture": ["$.app.secret"], "suppress": ["$.app.email"]});
    let mut site = site_with(policy);
    let app =
        json!({"id": 1, "secret": SECRET, "email": "a@b.test", "hint": format!("is {SECRET}")});
    site.shop.always(Reply::json(201, json!({"app": app, "other": 2})).header("etag", SECRET));
    let gate = site.serve();
    let call = gate.client("trusted").call(REFUND, refund(7)).succeeded();
    gate.stop();

    let reference = call.text("/result/body/app/secret");
    let app = json!({"id": 1, "secret": reference, "email": "[redacted]", "hint": "is [redacted]"});
    assert_eq!(call["result"]["body"], json!({"app": app}));
    assert_eq!(call["result"]["headers"]["etag"], "[redacted]");
    assert_eq!(reference.strip_prefix("secretref_").map(str::len), Some(32));
    let [kept] = &vault(&site)[..] else { panic!("not one secret") };
    let facts = ["name", "kind", "by", "tool", "call"].map(|key| kept[key].as_str().unwrap());
    assert_eq!(facts, [reference, "captured", "trusted", REFUND, call.id()]);
    assert_eq!(value_of(&mut site, reference), SECRET);
}

#[test]
fn a_body_that_the_policy_cannot_filter_is_withheld_and_can_be_salvaged() {
    let site = site_with(json!({"capture": ["$.secret"]}));
    let gate = site.serve();
    let bodies = [
        ("application/json", format!(r#"{{"renamed": "{SECRET}"}}"#)),
        ("application/json", format!(r#"{{"secret": {{"value": "{SECRET}"}}}}"#)),
        ("application/json", format!(r#"{{"secret": "{SECRET}", "secret": "a-second-one"}}"#)),
        ("text/plain", format!("secret={SECRET}")),
    ];
    for (amount, (media_type, body)) in (1..).zip(bodies) {
        site.shop.always(Reply::bytes(201, media_type, body.clone()).header("location", SECRET));
        let call = gate.client("trusted").call(REFUND, refund(amount)).succeeded();
        assert_withheld(&call);
        assert_withheld(&gate.client("trusted").call(REFUND, refund(amount)).replays(&call));
        let salvage = format!("secret salvage {}", call.id());
        assert_eq!(site.cli(&salvage).exits(0).stdout, body);
        assert!(!gate.cli("ops", &salvage).exits(2).screen().contains(SECRET));
    }
    assert!(!site.data().contains(SECRET));
    assert_eq!(site.shop.count(), 4);
}

#[test]
fn an_error_or_an_optional_capture_may_lack_its_secret_and_is_still_filtered() {
    let optional = json!({"path": "$.spare", "required": false});
    let site = site_with(json!({"capture": ["$.secret", optional], "suppress": ["$.email"]}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    site.shop.always(Reply::json(422, json!({"why": "taken", "email": "a@b.test"})));
    let error = agent.call(REFUND, refund(1)).is("failed", "response_received");
    assert_eq!(error["result"]["body"], json!({"why": "taken", "email": "[redacted]"}));

    site.shop.always(Reply::json(201, json!({"secret": SECRET})));
    let call = agent.call(REFUND, refund(2)).succeeded();
    assert!(call.text("/result/body/secret").starts_with("secretref_"));
    for call in [error, call] {
        let run = site.cli(&format!("secret salvage {}", call.id())).exits(1);
        assert!(run.stderr.contains("no reply is kept"));
    }
}

#[test]
fn suppressing_adds_up_and_the_most_specific_forward_wins() {
    let tools = json!({
        "*": {"response": {"suppress": ["$.a"], "forward": ["$.a"]}},
        "createRefund": {"response": {"suppress": ["$.b[*].x"], "forward": ["$.a", "$.b"]}},
        "stopTill": {"response": {"suppress": []}},
    });
    let site = Site::with(json!({"sources": {"shop": {"tools": tools}}}));
    site.shop.always(Reply::json(200, json!({"a": 1, "b": [{"x": 2, "y": 3}], "c": 4})));
    let gate = site.serve();
    let body =
        |tool, arguments| gate.client("trusted").call(tool, arguments)["result"]["body"].clone();
    let both = json!({"a": "[redacted]", "b": [{"x": "[redacted]", "y": 3}]});
    assert_eq!(body(REFUND, refund(7)), both);
    assert_eq!(body("shop_start_till", json!({})), json!({"a": "[redacted]"}));
    assert_eq!(body("shop_stop_till", json!({})), json!({"a": 1}));
}

#[test]
fn a_read_captures_too_and_reading_again_fills_no_vault() {
    let mut site = site_with(json!({"capture": ["$.secret"]}));
    site.shop.always(Reply::json(200, json!({"secret": SECRET})));
    let gate = site.serve();
    let read = || gate.client("support").call("shop_get_order", json!({"id": "o1"})).succeeded();
    let (first, second) = (read(), read());
    assert_eq!(first["result"]["body"], second["result"]["body"]);
    site.shop.always(Reply::json(200, json!({"renamed": SECRET})));
    assert_withheld(&read());
    gate.kill();

    assert_eq!((site.shop.count(), vault(&site).len()), (3, 1));
    assert_eq!(value_of(&mut site, first.text("/result/body/secret")), SECRET);
}

#[test]
fn a_secret_that_is_captured_from_one_event_is_gone_from_all_of_them() {
    let mut site = site_with(json!({"capture": ["$.secret"]}));
    let events =
        ["before", "secret", "after"].map(|key| format!("data: {}\n\n", json!({key: SECRET})));
    site.shop.always(Reply::bytes(200, "text/event-stream", events.concat()));
    let call = site.serve().client("trusted").call(REFUND, refund(7)).succeeded();
    assert!(!call.to_string().contains(SECRET), "{call:?}");
    assert_eq!(value_of(&mut site, call.text("/result/body/1/data/secret")), SECRET);
}

#[test]
fn a_body_that_is_cut_off_gives_no_part_of_its_secret() {
    let site = site_with(json!({"capture": ["$.secret"]}));
    let reply = Reply::json(201, json!({"secret": SECRET})).header("location", SECRET);
    site.shop.always(reply.cut_off());
    assert_withheld(&site.serve().client("trusted").call(REFUND, refund(7)).succeeded());
}

fn a_captured_secret_survives_a_crash_just_after_its_outcomes_commit(mut site: Site) {
    site.edit_source(json!({"tools": {"createRefund": {"response": {"capture": ["$.secret"]}}}}));
    site.shop.always(Reply::json(201, json!({"secret": SECRET})));
    let mut doomed = site.doomed("serve --listen 127.0.0.1:0", "after committing succeeded");
    let gate = Server::start(&mut doomed);
    assert!(gate.client("trusted").begin_call(REFUND, refund(7)).unwrap().answer().is_err());
    gate.process.finish().aborted();

    let retry = site.serve().client("trusted").call(REFUND, refund(7)).succeeded();
    assert_eq!(site.shop.count(), 1);
    assert_eq!(value_of(&mut site, retry.text("/result/body/secret")), SECRET);
}

#[test]
fn a_pattern_is_redacted_from_json_text_and_headers() {
    let site = site_with(json!({"patterns": [r"whsec-[\w-]+"]}));
    let gate = site.serve();
    let read = || gate.client("trusted").call("shop_get_order", json!({"id": "7"})).succeeded();
    site.shop
        .always(Reply::json(200, json!({"a": [format!("({SECRET})")]})).header("etag", SECRET));
    let result = &read()["result"];
    assert_eq!(result["body"], json!({"a": ["([redacted])"]}));
    assert_eq!(result["headers"]["etag"], "[redacted]");
    site.shop.always(Reply::events(&format!("data: {SECRET}!\n\n")));
    assert_eq!(read()["result"]["body"], json!([{"data": "[redacted]!"}]));
}

#[test]
fn a_reply_beyond_its_plans_budget_still_gives_its_secret_to_the_vault() {
    let site = site_with(json!({"capture": ["$.secret"]}));
    site.shop.always(Reply::json(201, json!({"secret": SECRET})).header("location", SECRET));
    let gate = site.serve();
    let plan = run(&gate, &refunds([1], json!({"budget": {"bytes_in": 5}}))).plan_is("failed");
    assert_withheld(&gate.client("support").show(plan.steps("id")[0]));
    assert_eq!(vault(&site)[0]["kind"], "captured");
}
