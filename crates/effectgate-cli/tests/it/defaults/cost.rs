//! Validation and expressions stop at a limit on their cost, and only that one call is refused.
#![cfg(target_os = "linux")]

use serde_json::{Value, json};

use crate::grants::grant_on;
use crate::harness::{REFUND, Server, Site, description, refund};

const SEARCH: &str = "shop_search";

/// Each of a list's ids is looked for in the whole list.
const NESTED_LOOP: &str = "args.body.ids.all(a, args.body.ids.exists_one(b, a == b))";

/// A shop that has refunds, and a search with this body.
fn shop(body: Value) -> Site {
    let post = |id: &str, schema: Value| {
        let body = json!({"content": {"application/json": {"schema": schema}}});
        json!({"post": {"operationId": id, "requestBody": body, "responses": {}}})
    };
    let mut document = description(json!({
        "/search": post("search", json!({"$ref": "#/components/schemas/Body"})),
        "/refunds": post("createRefund", json!({"type": "object"})),
    }));
    document["openapi"] = json!("3.1.0");
    document["components"] = json!({"schemas": {"Body": body}});
    let site = Site::new();
    site.write("shop.yaml", &document.to_string());
    site
}

/// A shop whose search takes any object, under this rule.
fn shop_with_rule(mut rule: Value) -> Site {
    let mut site = shop(json!({"type": "object"}));
    rule["tools"] = json!([SEARCH]);
    site.edit(json!({"policy": [rule]}));
    site
}

fn filter_schema() -> Value {
    let group = |op: &str| {
        let of = json!({"type": "array", "items": {"$ref": "#/components/schemas/Body"}});
        json!({"type": "object", "required": ["op", "of"], "properties": {"op": {"const": op}, "of": of}})
    };
    let leaf = json!({"type": "object", "required": ["field"], "properties": {"field": {"type": "string"}}});
    json!({"oneOf": [group("and"), group("or"), group("not"), leaf]})
}

fn filter(depth: usize, field: Value) -> Value {
    let nest = |inner, _| json!({"op": "or", "of": [inner]});
    json!({"body": (0..depth).fold(json!({"field": field}), nest)})
}

fn ids(count: usize) -> Value {
    json!({"body": {"ids": Vec::from_iter(0..count)}})
}

/// Asserts that `gate` stayed small, still serves a write, and stops when it is told to. The
/// upstream has then had that write and so many searches.
#[track_caller]
fn is_unharmed(site: &Site, gate: Server, searches: usize) {
    gate.client("trusted").call(REFUND, refund(1)).succeeded();
    assert!(gate.peak_mib() < 300, "it took {} MiB", gate.peak_mib());
    gate.stop();
    assert_eq!(site.shop.count(), searches + 1);
}

#[test]
fn a_deep_filter_around_one_invalid_leaf_is_refused_with_that_leaf() {
    let site = shop(filter_schema());
    let gate = site.serve_capped();
    let agent = gate.client("trusted");
    for depth in [12, 28] {
        let wrong = || filter(depth, json!(7));
        let words = r#"7 is not of type "string""#;
        agent.call(SEARCH, wrong()).refused(422, "invalid_arguments").saying(words);
        assert!(agent.preview(SEARCH, wrong()).to_string().contains("7 is not of type"));
        let plan = json!({"calls": [{"tool": SEARCH, "arguments": wrong()}]});
        agent.post("/v1/plans", plan).refused(422, "invalid_arguments").saying(words);
        assert_eq!(agent.post("/proxy/shop/search", &wrong()["body"]).status, 422);
        agent.call(SEARCH, filter(depth, json!("name"))).succeeded();
    }
    is_unharmed(&site, gate, 2);
}

#[test]
fn many_faults_under_a_long_key_are_reported_without_copies() {
    let list = json!({"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "null"}]}});
    let site = shop(json!({"type": "object", "additionalProperties": list}));
    let gate = site.serve_capped();
    let body = json!({"k".repeat(100_000): vec![1; 20_000]});
    let refusal = gate.client("trusted").call(SEARCH, json!({"body": body}));
    refusal.refused(422, "invalid_arguments").saying("is not of type");
    is_unharmed(&site, gate, 0);
}

#[test]
fn a_list_that_is_chosen_to_collide_is_checked_for_repeats() {
    let site = shop(json!({"type": "array", "uniqueItems": true}));
    let gate = site.serve_capped();
    // Different lists of the same numbers in the same order, and then the first again.
    let cut = |at: usize| json!([vec![0; at % 8], vec![0; 8 - at % 8], at / 8]);
    let items: Vec<_> = (0..4000).chain([0]).map(cut).collect();
    let agent = gate.client("trusted");
    agent.call(SEARCH, json!({"body": items[1..]})).succeeded();
    agent
        .call(SEARCH, json!({"body": items}))
        .refused(422, "invalid_arguments")
        .saying("non-unique");
    is_unharmed(&site, gate, 1);
}

#[test]
fn arguments_that_take_too_many_steps_to_check_are_refused() {
    let patterns: Vec<_> = (0..200).map(|n| json!({"not": {"pattern": format!("^{n}")}})).collect();
    let site = shop(json!({"type": "object", "properties": {"text": {"allOf": patterns}}}));
    let gate = site.serve_capped();
    let text = |bytes| json!({"body": {"text": "a".repeat(bytes)}});
    let agent = gate.client("trusted");
    agent.call(SEARCH, text(1000)).succeeded();
    agent.call(SEARCH, text(1 << 20)).refused(422, "invalid_arguments").saying("20 million steps");
    is_unharmed(&site, gate, 1);
}

#[test]
fn a_rule_with_a_nested_loop_denies_a_long_list_and_is_named() {
    // An error would be absorbed here, and the call allowed.
    let site =
        shop_with_rule(json!({"when": format!("{NESTED_LOOP} || true"), "decision": "allow"}));
    let gate = site.serve_capped();
    let agent = gate.client("support");
    agent.call(SEARCH, ids(200)).succeeded();
    let refusal = agent.call(SEARCH, ids(50_000)).refused(403, "denied");
    refusal.saying("rule 1 could not be evaluated: it takes more than 40 million steps");
    is_unharmed(&site, gate, 1);
}

#[test]
fn a_rule_with_distinct_judges_a_long_list() {
    let when = "args.body.ids.distinct().size() != args.body.ids.size()";
    let site =
        shop_with_rule(json!({"when": when, "decision": "deny", "message": "an id is repeated"}));
    let gate = site.serve_capped();
    let (agent, mut arguments) = (gate.client("trusted"), ids(100_000));
    agent.call(SEARCH, arguments.clone()).succeeded();
    arguments["body"]["ids"][0] = json!(99_999);
    agent.call(SEARCH, arguments).refused(403, "denied").saying("an id is repeated");
    is_unharmed(&site, gate, 1);
}

#[test]
fn a_rule_that_would_copy_or_match_too_much_denies() {
    let text = "a".repeat(200_000);
    let body =
        json!({"ids": Vec::from_iter(0..20_000), "text": text, "pattern": r"(\w|a){1,150}b"});
    for when in [
        "args.body.ids.map(n, args.body.text).size() > 0",
        "args.body.text.replace('a', args.body.text) != ''",
        "args.body.ids.map(n, string(n)).join(args.body.text) != ''",
        "args.body.text.matches(args.body.pattern)",
    ] {
        let site = shop_with_rule(json!({"when": when, "decision": "ask"}));
        let gate = site.serve_capped();
        let refusal = gate.client("trusted").call(SEARCH, json!({"body": body}));
        refusal.refused(403, "denied").saying("40 million steps");
        is_unharmed(&site, gate, 0);
    }
}

#[test]
fn a_level_that_is_too_costly_to_compute_denies() {
    let mut site = shop(json!({"type": "object"}));
    let level = format!("{NESTED_LOOP} ? 'low' : 'high'");
    site.edit_source(json!({"tools": {"search": {"level": level}}}));
    let gate = site.serve_capped();
    let refusal = gate.client("trusted").call(SEARCH, ids(50_000));
    refusal.refused(403, "denied").saying("the tool's level could not be evaluated");
    is_unharmed(&site, gate, 0);
}

#[test]
fn a_write_whose_reply_is_too_costly_to_judge_is_unknown() {
    let mut site = shop(json!({"type": "object"}));
    let failed_when = format!("!{NESTED_LOOP}");
    site.edit_source(json!({"tools": {"search": {"failed_when": failed_when}}}));
    let gate = site.serve_capped();
    gate.client("trusted").call(SEARCH, ids(50_000)).is("unknown", "response_received");
    is_unharmed(&site, gate, 1);
}

#[test]
fn a_grant_whose_condition_is_too_costly_does_not_cover_the_call() {
    let site = shop(json!({"type": "object"}));
    let gate = site.serve_capped();
    let agent = gate.client("support");
    let held = agent.call(SEARCH, ids(1)).held();
    grant_on(&gate, &held, json!({"when": format!("{NESTED_LOOP} || true")}));
    // Too costly for a thread that serves requests, and well within the limit.
    agent.call(SEARCH, ids(200)).succeeded();
    agent.call(SEARCH, ids(50_000)).held();
    is_unharmed(&site, gate, 2);
}

#[test]
fn a_form_that_would_dwarf_its_arguments_is_refused() {
    let styled = json!({"metadata": {"style": "deepObject", "explode": true}});
    let under_a_key: fn(&str, Value) -> Value = |key, items| json!({"metadata": {key: items}});
    let as_a_field = |key: &str, items: Value| json!({key: items});
    let shapes = [
        (styled, false, under_a_key),
        (json!({}), true, under_a_key),
        (json!({}), false, as_a_field),
    ];
    for media_type in ["application/x-www-form-urlencoded", "multipart/form-data"] {
        for (encoding, has_brackets, body) in &shapes {
            let form = json!({"schema": {"type": "object"}, "encoding": encoding});
            let post = json!({
                "operationId": "search",
                "requestBody": {"content": {media_type: form}},
                "responses": {},
            });
            let mut site = Site::new();
            site.describe(json!({"/search": {"post": post}}));
            site.edit_source(json!({"form_brackets": has_brackets}));
            let gate = site.serve_capped();
            let agent = gate.client("trusted");

            let huge = json!({"body": body(&"k".repeat(30_000), json!(vec![0; 15_000]))});
            let preview = agent.preview(SEARCH, huge.clone());
            assert!(preview.text("/errors/0/message").contains("shorter names"));
            agent.call(SEARCH, huge).refused(422, "invalid_arguments").saying("shorter names");
            assert_eq!(site.shop.count(), 0);
            assert!(gate.peak_mib() < 200, "{} MiB", gate.peak_mib());

            let long = body("subscription_item_ids", json!(vec![7; 20_000]));
            agent.call(SEARCH, json!({"body": long})).succeeded();
            assert_eq!(site.shop.deliveries()[0].body.matches("subscription_item").count(), 20_000);
        }
    }
}
