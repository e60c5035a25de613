//! Arguments as models write them.

use serde_json::json;

use crate::harness::{Message, Process, REFUND, Site, refund};

#[test]
fn json_text_is_parsed_once_and_only_where_the_schema_forbids_a_string() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let body = json!({"amount": 7, "note": r#"{"amount": 9}"#});
    agent.call(REFUND, json!({"body": body.to_string()})).succeeded();

    let twice_over = json!(body.to_string()).to_string();
    agent.call(REFUND, json!({"body": twice_over})).refused(422, "invalid_arguments");
    assert_eq!(site.shop.only_delivery().json(), body);
}

#[test]
fn quoted_numbers_and_booleans_are_typed_before_policy_and_digest() {
    let rule = json!({"when": "args.body.amount == 700 && args.body.urgent", "decision": "ask"});
    let site = Site::with(json!({"policy": [rule]}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let typed = json!({"amount": 700, "urgent": true});

    let first = agent.call(REFUND, json!({"body": {"amount": "700", "urgent": "true"}})).held();
    agent.act("cancel", first.id(), json!({})).is("cancelled", "not_sent");
    let second = agent.call(REFUND, json!({"body": typed})).held();
    assert_ne!(first.id(), second.id());
    assert_eq!(first.text("/approval/digest"), second.text("/approval/digest"));

    agent.call(REFUND, json!({"body": {"amount": "700", "urgent": "false"}})).succeeded();
    assert_eq!(site.shop.only_delivery().json(), json!({"amount": 700, "urgent": false}));
}

#[test]
fn large_ids_keep_their_digits_in_policy_page_digest_and_request() {
    let (odd, even) = (9_007_199_254_740_993_u64, 9_007_199_254_740_992);
    let rule = json!({"when": format!("args.body.customer == {odd}"), "decision": "ask"});
    let site = Site::with(json!({"policy": [rule]}));
    let gate = site.serve();
    let for_customer = |id| json!({"body": {"amount": 7, "customer": id}});

    let trusted = gate.client("trusted");
    assert_eq!(trusted.preview(REFUND, for_customer(odd))["decision"], "ask");
    assert_eq!(trusted.preview(REFUND, for_customer(even))["decision"], "allow");

    let held = [odd, even].map(|id| gate.client("support").call(REFUND, for_customer(id)).held());
    assert_ne!(held[0].text("/approval/digest"), held[1].text("/approval/digest"));
    let page = site.cli(&format!("approve {} --yes", held[0].id())).exits(0).screen();
    assert!(page.contains(&odd.to_string()) && !page.contains(&even.to_string()), "{page}");
    assert!(site.shop.only_delivery().body.contains(&format!(r#""customer":{odd}"#)));
}

#[test]
fn a_wrong_argument_is_named_by_its_path_and_nothing_is_sent() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    for (arguments, words) in [
        (r#"{"body": {"amount": 7, "noet": "x"}}"#, &["body.noet", "`note`"][..]),
        (r#"{"body": {"amount": 7}, "bdy": {}}"#, &["bdy", "`body`"]),
        (r#"{"body": {"note": "x"}}"#, &["body.amount", "missing"]),
        (r#"{"body": {"amount": "seven"}}"#, &["body.amount", "integer"]),
        (r#"{"body": {"amount": 7, "amount": 7000}}"#, &["body.amount"]),
        (r#"{"body": "{\"amount\": 7, \"amount\": 7000}"}"#, &["body", "amount"]),
    ] {
        let request = format!(r#"{{"tool": "{REFUND}", "arguments": {arguments}}}"#);
        let refusal = agent.post("/v1/calls", request).refused(422, "invalid_arguments");
        words.iter().fold(refusal, |refusal, word| refusal.saying(word));

        let mut cli = site.command("--json --agent trusted call shop_create_refund --args");
        let run = Process::run(cli.arg(arguments)).exits(1);
        assert_eq!(run.json()["error"]["code"], "invalid_arguments", "{arguments}");
    }
    assert_eq!((agent.calls().len(), site.shop.connections()), (0, 0));
}

#[test]
fn null_is_sent_as_null_and_absent_stays_absent() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    agent.call(REFUND, json!({"body": {"amount": 7, "tier": null}})).succeeded();
    agent.call(REFUND, refund(7)).succeeded();
    let bronze = json!({"body": {"amount": 7, "tier": "bronze"}});
    agent.call(REFUND, bronze).refused(422, "invalid_arguments").saying("body.tier");

    let bodies: Vec<_> = site.shop.deliveries().iter().map(Message::json).collect();
    assert_eq!(bodies, [json!({"amount": 7, "tier": null}), json!({"amount": 7})]);
}

#[test]
fn the_clis_words_take_the_types_that_the_schema_gives_them() {
    let site = Site::new();
    let words = "body.amount=700 body.note=007 body.urgent=true body.customer=9007199254740993";
    site.cli(&format!("--agent trusted call {REFUND} {words}")).exits(0);
    assert_eq!(
        site.shop.only_delivery().json(),
        json!({"amount": 700, "note": "007", "urgent": true, "customer": 9_007_199_254_740_993_u64})
    );
}
