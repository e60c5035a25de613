//! An agent passes on a captured secret without ever seeing it.

use serde_json::{Value, json};

use crate::harness::{Answer, Client, REFUND, Reply, Site, on_postgres};

on_postgres!(a_reference_is_filled_in_as_it_is_sent_on_any_node);

const SECRET: &str = "whsec/\"captured\"&1";

/// `startTill` and `stopTill` capture, in the sources `shop` and `bank`. The shop's refunds take
/// its own secrets in `note`, and those of `bank_start_till` in `details.key`. Replies echo requests.
fn with_references(mut site: Site) -> Site {
    let captures = json!({"response": {"capture": ["$.secret"]}});
    let tools = json!({"startTill": captures, "stopTill": captures});
    site.add_source("bank", json!({"tools": tools}));
    site.edit_source(json!({"tools": tools}));
    let marked = json!(["body.note", {"argument": "body.details.key", "from": ["bank_start_*"]}]);
    site.edit_source(json!({"tools": {"createRefund": {"secret_arguments": marked}}}));
    site.shop.script(|request| match request.line.contains("/till/") {
        true => Reply::json(200, json!({"secret": SECRET})),
        false => Reply::json(201, request.json()),
    });
    site
}

/// `approver` approves it if it is held.
fn capture(agent: &Client, approver: &Client, tool: &str) -> String {
    let call = agent.call(tool, json!({}));
    if call["state"] == "pending" {
        approver.approve(&call);
    }
    agent.outcome(call.id()).succeeded().text("/result/body/secret").to_owned()
}

fn in_note(text: &str) -> Value {
    json!({"body": {"amount": 7, "note": text}})
}

fn in_details(key: &str, text: &str) -> Value {
    json!({"body": {"amount": 7, "details": {key: text}}})
}

fn refunds(site: &Site) -> Vec<Value> {
    let deliveries = site.shop.deliveries();
    let refunds = deliveries.iter().filter(|it| !it.line.contains("/till/"));
    refunds.map(|it| json!({"body": it.json()})).collect()
}

#[track_caller]
fn refused(answer: Answer) -> Value {
    assert_eq!((answer.text("/error/code"), answer.get("id")), ("invalid_arguments", None));
    answer["error"].clone()
}

fn a_reference_is_filled_in_as_it_is_sent_on_any_node() {
    let (site, _database) = Site::on_postgres();
    let site = with_references(site);
    let (here, there) = (site.serve(), site.serve());
    let reference = capture(&here.client("trusted"), &here.client("ops"), "shop_start_till");
    let call = there.client("trusted").call(REFUND, in_note(&reference)).succeeded();
    assert_eq!(refunds(&site), [in_note(SECRET)]);
    assert_eq!(call["result"]["body"]["note"], "[redacted]");
}

#[test]
fn an_approver_sees_the_reference_and_the_service_gets_the_secret() {
    let site = with_references(Site::new());
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let reference = capture(&agent, &ops, "shop_start_till");
    let preview = agent.preview(REFUND, in_note(&reference));
    let held = agent.call(REFUND, in_note(&reference)).held();
    let page = site.cli(&format!("show {}", held.id())).exits(0).screen();
    for shown in [preview.to_string(), ops.show(held.id()).to_string(), page] {
        assert!(shown.contains(&reference) && !shown.contains("whsec"), "{shown}");
    }
    gate.kill();

    let gate = site.serve();
    gate.client("ops").approve(&held);
    gate.client("support").outcome(held.id()).succeeded();
    assert_eq!(refunds(&site), [in_note(SECRET)]);
}

#[test]
fn a_held_call_whose_secret_is_removed_is_never_sent() {
    let site = with_references(Site::new());
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let reference = capture(&agent, &ops, "shop_start_till");
    let held = agent.call(REFUND, in_note(&reference)).held();
    site.cli(&format!("secret remove {reference}")).exits(0);
    ops.approve(&held);
    let call = agent.outcome(held.id());
    assert_eq!((call.status, call.text("/delivery")), (200, "not_sent"), "{call:?}");
    assert_eq!(refunds(&site), [Value::Null; 0]);
}

#[test]
fn a_reference_in_an_unmarked_argument_is_refused() {
    let site = with_references(Site::new());
    let gate = site.serve();
    let agent = gate.client("trusted");
    let reference = capture(&agent, &gate.client("ops"), "shop_start_till");
    refused(agent.call(REFUND, in_details("other", &reference)));
    refused(agent.call("bank_create_refund", in_note(&reference)));
    refused(agent.call("shop_get_order", json!({"id": reference})));
    assert_eq!(site.shop.count(), 1);

    // Only a whole value is a reference.
    agent.call(REFUND, in_note(&format!("see {reference}")));
    assert!(!format!("{:?}", refunds(&site)).contains("whsec"));
}

#[test]
fn another_agents_or_tenants_reference_reads_like_a_missing_one() {
    let site = with_references(Site::new());
    let gate = site.serve();
    let reference = capture(&gate.client("trusted"), &gate.client("ops"), "shop_start_till");
    let missing = format!("secretref_{}", "0".repeat(32));
    for agent in ["support", "rival"].map(|name| gate.client(name)) {
        let refusal = |reference| refused(agent.call(REFUND, in_note(reference)));
        assert_eq!(refusal(&reference), refusal(&missing));
    }
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn a_secret_leaves_its_source_only_for_an_argument_that_names_its_tool() {
    let site = with_references(Site::new());
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let [own, named, unnamed] = ["shop_start_till", "bank_start_till", "bank_stop_till"]
        .map(|it| capture(&agent, &ops, it));
    refused(agent.call(REFUND, in_note(&named)));
    refused(agent.call(REFUND, in_details("key", &unnamed)));
    refused(agent.call(REFUND, in_details("key", &own)));
    agent.call(REFUND, in_details("key", &named)).succeeded();
    assert_eq!(refunds(&site), [in_details("key", SECRET)]);
}

#[test]
fn a_reference_amid_other_text_is_refused_and_not_sent_as_the_secret() {
    let site = with_references(Site::new());
    let gate = site.serve();
    let agent = gate.client("trusted");
    let reference = capture(&agent, &gate.client("ops"), "shop_start_till");
    refused(agent.call(REFUND, in_note(&format!("Bearer {reference}"))));
    assert!(refunds(&site).is_empty());
}
