//! The upstream gets the credential, and nobody else does.

use serde_json::{Value, json};

use crate::harness::{Message, REFUND, Reply, Site, refund, token};

const KEY: &str = "tk/9+Zq=canary77";
const IN_A_QUERY: &str = "tk%2F9%2BZq%3Dcanary77";
/// `Basic` for the user `me`.
const IN_BASIC: &str = "bWU6dGsvOStacT1jYW5hcnk3Nw==";

/// The key as services send it back.
const ECHOES: [&str; 9] = [
    KEY,
    IN_A_QUERY,
    "tk%2f9%2bZq%3dcanary77",
    r"tk\/9\u002BZq=canary77",
    "746b2f392b5a713d63616e6172793737",
    "746B2F392B5A713D63616E6172793737",
    // In base64: alone, after one other byte, and after two.
    "dGsvOStacT1jYW5hcnk3Nw==",
    "IXRrLzkrWnE9Y2FuYXJ5Nzc=",
    "ISF0ay85K1pxPWNhbmFyeTc3",
];

/// `canary` in each of those spellings, less the digits that it shares with its neighbours.
const TRACES: [&str; 6] =
    ["canary", "63616e617279", "63616E617279", "YW5hcn", "Y2FuYXJ5", "NhbmFye"];

#[track_caller]
fn assert_clean(place: &str, text: &str) {
    assert_eq!(TRACES.iter().find(|trace| text.contains(*trace)), None, "in {place}: {text:.2000}");
}

fn site_with(auth: Value) -> Site {
    let mut site = Site::with(json!({"sources": {"shop": {"auth": auth}}}));
    site.set_env("SHOP_KEY", KEY);
    site
}

/// What the upstream gets for a refund, when the caller offers credentials of its own.
fn delivery(site: &Site) -> Message {
    let gate = site.serve();
    gate.client("trusted").with("cookie", "session=mine").call(REFUND, refund(7)).succeeded();
    let request = site.shop.only_delivery();
    assert_eq!(request.header("cookie"), None);
    assert!(!format!("{request:?}").contains(&token("trusted")));
    request
}

#[test]
fn each_kind_of_credential_reaches_its_place_and_the_callers_own_does_not() {
    let secret = json!({"env": "SHOP_KEY"});
    let bearer = delivery(&site_with(json!({"bearer": secret})));
    assert_eq!(bearer.header("authorization").unwrap(), format!("Bearer {KEY}"));

    let header =
        delivery(&site_with(json!({"header": "X-Key", "prefix": "key ", "secret": secret})));
    assert_eq!(header.header("x-key").unwrap(), format!("key {KEY}"));
    assert_eq!(header.header("authorization"), None);

    let query = delivery(&site_with(json!({"query": "api_key", "secret": secret})));
    assert_eq!(query.line, format!("POST /refunds?api_key={IN_A_QUERY}"));
    assert_eq!(query.header("authorization"), None);

    let basic = delivery(&site_with(json!({"basic": {"username": "me", "password": secret}})));
    assert_eq!(basic.header("authorization").unwrap(), format!("Basic {IN_BASIC}"));
}

#[test]
fn a_secret_can_come_from_a_file_or_a_command() {
    for secret in [json!({"file": "key"}), json!({"command": ["cat", "key"]})] {
        let site = site_with(json!({"bearer": secret}));
        site.write("key", &format!("{KEY}\n"));
        assert_eq!(delivery(&site).header("authorization").unwrap(), format!("Bearer {KEY}"));
    }
}

#[test]
fn a_call_is_not_sent_without_its_credential() {
    let failing = json!({"command": ["sh", "-c", "echo $SHOP_KEY; echo $SHOP_KEY >&2; exit 1"]});
    for secret in [json!({"env": "UNSET"}), json!({"file": "absent"}), failing] {
        let site = site_with(json!({"bearer": secret}));
        let run = site.cli("--json --agent trusted call shop_start_till").exits(1);
        let call = run.json();
        assert_eq!(
            [&call["delivery"], &call["error"]["code"]],
            ["not_sent", "credential_unavailable"]
        );
        assert_clean("the CLI's output", &run.screen());
        assert_eq!(site.shop.connections(), 0);
    }
}

#[test]
fn a_retry_does_not_wait_for_a_credential() {
    let fetch = "test -e fetched && sleep 15; echo once >> fetched; echo $SHOP_KEY";
    let site = site_with(json!({"bearer": {"command": ["sh", "-c", fetch]}}));
    let (first, second) = (site.serve(), site.serve());
    let call = first.client("trusted").call(REFUND, refund(7)).succeeded();

    second.client("trusted").call(REFUND, refund(7)).succeeded().replays(&call);
    assert_eq!(site.read("fetched"), "once\n");
    assert_eq!(site.shop.count(), 1);
}

#[test]
fn an_echoed_credential_is_gone_from_replies_logs_and_the_database() {
    let site = site_with(json!({"bearer": {"env": "SHOP_KEY"}}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("trusted"), gate.client("ops"));
    let echoes = ECHOES.join(" ");
    assert!(ECHOES.iter().all(|echo| TRACES.iter().any(|trace| echo.contains(trace))));

    let in_json = format!(r#"{{"kept": "harmless", "echo": "{echoes}", "{KEY}": [1]}}"#);
    let in_text = format!("harmless {echoes}");
    let replies = [
        Reply::bytes(200, "application/json", in_json.clone()),
        Reply::bytes(200, "application/json", in_json.clone()).gzipped(),
        Reply::bytes(401, "application/json", in_json),
        Reply::bytes(500, "text/html", in_text.clone()),
        Reply::bytes(200, "text/plain", in_text.clone()).gzipped().streamed(),
        Reply::json(201, json!({})).header("location", &in_text).header("x-request-id", KEY),
        Reply::json(200, json!("harmless")).header("set-cookie", KEY).header("x-echo", KEY),
    ];
    for (amount, reply) in (1..).zip(replies) {
        site.shop.always(reply);
        let write = agent.call(REFUND, refund(amount));
        let read = agent.call("shop_get_order", json!({"id": "o1"}));
        // The stored result is sealed, so only reading it back shows what is in it.
        for answer in [ops.show(write.id()), write, read] {
            assert!(answer["result"].to_string().contains("harmless"), "{answer:?}");
            assert_clean("a reply", &format!("{answer:?}"));
        }
    }
    assert_clean("the data folder", &site.data());
    assert_clean("the log", &gate.stop().screen());
}

#[test]
fn a_key_in_the_query_is_in_no_error_page_or_log() {
    let site = site_with(json!({"query": "api_key", "secret": {"env": "SHOP_KEY"}}));
    site.shop.always(Reply::hang_up());
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let held = agent.call(REFUND, refund(7)).held();
    ops.approve(&held);
    for answer in [
        ops.await_state(held.id(), "unknown"),
        agent.call("shop_get_order", json!({"id": "o1"})).is("failed", "sent_outcome_unknown"),
        agent.preview(REFUND, refund(7)),
    ] {
        assert_clean("a reply", &format!("{answer:?}"));
    }
    assert!(site.shop.deliveries().iter().all(|request| request.line.ends_with(IN_A_QUERY)));
    assert_clean("the approver's page", &site.cli(&format!("show {}", held.id())).screen());
    assert_clean("the data folder", &site.data());
    assert_clean("the log", &gate.stop().screen());
}

#[test]
fn what_only_looks_like_a_secret_is_left_as_it_is() {
    let site = site_with(json!({"bearer": {"env": "SHOP_KEY"}}));
    let body = json!({
        "id": "7c9e6679-7425-40de-944b-e07fc1f90ae7",
        "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8",
        "text": "Set password=hunter2 in the sample file.",
    });
    site.shop.always(Reply::json(200, body.clone()));
    let read = site.cli("--json --agent support call shop_get_order id=o1").exits(0);
    assert_eq!(read.json()["result"]["body"], body);
}

#[test]
fn arguments_results_and_tokens_are_not_on_disk_in_the_clear() {
    let site = Site::new();
    site.shop.always(Reply::json(201, json!({"card": "private-result"})));
    let gate = site.serve();
    let arguments = json!({"body": {"amount": 7, "note": "private-argument"}});
    let call = gate.client("trusted").call(REFUND, arguments).succeeded();

    let data = site.data();
    assert!(data.contains(call.id()));
    for private in ["private-argument", "private-result", &token("trusted")] {
        assert!(!data.contains(private), "{private}");
    }
}
