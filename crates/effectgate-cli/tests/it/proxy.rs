//! A source's own API, as an SDK meets it at `/proxy/SOURCE`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::harness::{Answer, Client, Reply, Site, Upstream, token};

const KEY: &str = "the-shops-own-key";

fn site() -> Site {
    let parameter = |name, place| json!({"name": name, "in": place, "schema": {"type": "string"}});
    let body = |media_type: &str, schema| json!({"content": {media_type: {"schema": schema}}});
    let fields = json!({"type": "object", "additionalProperties": false, "properties": {
        "amount": {"type": "integer"}, "channel": {"type": "string"},
    }});
    let mut site = Site::new();
    site.describe(json!({
        "/refunds": {"post": {"operationId": "createRefund", "requestBody": body("application/json", fields.clone())}},
        "/charges": {"post": {"operationId": "charge", "requestBody": body("application/x-www-form-urlencoded", fields)}},
        "/files": {"post": {
            "operationId": "upload",
            "requestBody": body("application/octet-stream", json!({"type": "string", "format": "binary"})),
        }},
        "/orders/secret": {"get": {"operationId": "getSecret"}},
        "/orders/{id}": {"get": {"operationId": "getOrder", "parameters": [
            parameter("id", "path"), parameter("expand", "query"), parameter("X-Region", "header"),
        ]}},
    }));
    site.set_env("SHOP_KEY", KEY);
    site.edit_source(json!({"auth": {"bearer": {"env": "SHOP_KEY"}}}));
    site
}

fn refund(client: &Client, amount: u64) -> Answer {
    client.post("/proxy/shop/refunds", json!({"amount": amount}))
}

#[track_caller]
fn call_id(answer: &Answer) -> &str {
    answer.message.header("effectgate-call").unwrap()
}

/// Asserts that the gate answered for itself, and told the SDK not to retry.
#[track_caller]
fn stopped(answer: Answer, status: u16, code: &str) -> Answer {
    for name in ["x-should-retry", "stripe-should-retry"] {
        assert_eq!(answer.message.header(name), Some("false"), "{answer:?}");
    }
    answer.refused(status, code)
}

#[test]
fn path_query_body_and_described_headers_become_arguments() {
    let site = site();
    let gate = site.serve();
    let agent = gate.client("trusted");
    assert_eq!(
        agent.with("x-region", "eu").get("/proxy/shop/orders/a%20b?expand=items").status,
        200
    );
    let sent = site.shop.only_delivery();
    assert_eq!(
        (&*sent.line, sent.header("x-region")),
        ("GET /orders/a%20b?expand=items", Some("eu"))
    );

    let form = agent.with("content-type", "application/x-www-form-urlencoded");
    let charged = form.post("/proxy/shop/charges", "amount=7");
    assert_eq!(
        gate.client("ops").show(call_id(&charged))["arguments"],
        json!({"body": {"amount": 7}})
    );
    assert_eq!(site.shop.deliveries()[1].body, "amount=7");
}

#[test]
fn what_the_description_lacks_is_refused_and_never_dropped() {
    let site = site();
    let gate = site.serve();
    let agent = gate.client("trusted");
    stopped(agent.get("/proxy/shop/orders/7?dry_run=1"), 422, "invalid_arguments")
        .saying("dry_run");
    stopped(agent.post("/proxy/shop/refunds", json!({"amout": 7})), 422, "invalid_arguments")
        .saying("amout");
    stopped(refund(&agent.with("content-encoding", "gzip"), 7), 422, "invalid_arguments");
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn the_callers_credentials_and_unlisted_headers_never_arrive() {
    let site = site();
    let gate = site.serve();
    let own =
        [("cookie", "session=mine"), ("x-http-method-override", "mine"), ("user-agent", "mine")];
    refund(
        &own.into_iter().fold(gate.client("trusted"), |it, (name, value)| it.with(name, value)),
        7,
    );
    let sent = site.shop.only_delivery();
    assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert!(!["mine", "test-token"].iter().any(|it| format!("{sent:?}").contains(it)), "{sent:?}");
}

#[test]
fn the_token_may_come_wherever_an_sdk_puts_its_key() {
    let (mut site, token) = (site(), token("trusted"));
    let keyed = |auth| json!({"openapi": "shop.yaml", "url": site.shop.url(), "auth": auth});
    site.edit(json!({"sources": {
        "header": keyed(json!({"header": "X-Key", "secret": {"env": "SHOP_KEY"}})),
        "query": keyed(json!({"query": "key", "secret": {"env": "SHOP_KEY"}})),
    }}));
    let gate = site.serve();
    let nobody = Client::anonymous(gate.address);
    let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
    for value in [
        format!("token {token}"),
        basic(format!("{token}:")),
        basic(format!("api:{token}")),
        format!("AWS4-HMAC-SHA256 Credential={token}/20260101/eu/s3/aws4_request, Signature=0"),
    ] {
        assert_eq!(
            nobody.with("authorization", &value).get("/proxy/shop/orders/7").status,
            200,
            "{value}"
        );
    }
    assert_eq!(nobody.with("x-key", &token).get("/proxy/header/orders/7")["delivery"], 5);
    assert_eq!(nobody.get(&format!("/proxy/query/orders/7?key={token}"))["delivery"], 6);
    stopped(nobody.get("/proxy/shop/orders/7"), 401, "unauthenticated");
    stopped(gate.client("ops").get("/proxy/shop/orders/7"), 403, "denied");
    assert!(!format!("{:?}", site.shop.deliveries()).contains(&token));
}

#[test]
fn a_forwarded_header_arrives_and_is_part_of_what_is_approved() {
    let mut site = site();
    site.edit_source(json!({"forward_headers": ["Shop-Account"]}));
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let [a, b] =
        ["a", "b"].map(|it| ops.show(call_id(&refund(&agent.with("shop-account", it), 7))).held());
    assert_ne!(a["approval"]["digest"], b["approval"]["digest"]);
    let swapped = agent.with("shop-account", "b").with("effectgate-call", a.id());
    stopped(refund(&swapped, 7), 409, "invalid_approval");

    ops.approve(&a);
    ops.outcome(a.id()).succeeded();
    assert_eq!(site.shop.only_delivery().header("shop-account"), Some("a"));
}

#[test]
fn the_sdks_key_gives_one_delivery_and_the_service_gets_the_calls_id() {
    for header in ["idempotency-key", "shop-request-id"] {
        let mut site = site();
        site.edit_source(json!({"idempotency_header": header}));
        let gate = site.serve();
        let keyed = |key| gate.client("trusted").with(header, key);
        let [first, retry] = [(); 2].map(|()| refund(&keyed("one"), 7));
        assert_eq!((&*retry, call_id(&retry)), (&*first, call_id(&first)));
        assert_eq!(
            [&first, &retry].map(|it| it.message.header("effectgate-replayed")),
            [None, Some("true")]
        );
        stopped(refund(&keyed("one"), 8), 409, "idempotency_conflict");
        assert_eq!(site.shop.only_delivery().header(header), Some(call_id(&first)));
        assert_eq!(refund(&keyed("two"), 7)["delivery"], 2);
    }
}

#[test]
fn without_a_key_a_write_is_repeated_only_on_purpose() {
    let site = site();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let first = refund(&agent, 7);
    assert_eq!(refund(&agent, 7)["delivery"], 1);
    assert_eq!(refund(&agent.with("effectgate-repeat-of", call_id(&first)), 7)["delivery"], 2);
}

#[test]
fn a_fixed_parameter_is_the_operators_and_a_fixed_field_must_agree() {
    let mut site = site();
    site.edit_source(json!({"tools": {"*": {"fixed": {"expand": "none", "body.channel": "ops"}}}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let by = |channel| agent.post("/proxy/shop/refunds", json!({"channel": channel}));
    stopped(by("web"), 422, "invalid_arguments");
    agent.get("/proxy/shop/orders/7?expand=all");
    assert_eq!(site.shop.only_delivery().line, "GET /orders/7?expand=none");
    assert_eq!(by("ops").status, 200);
    assert_eq!(site.shop.deliveries()[1].json(), json!({"channel": "ops"}));
}

#[test]
fn a_hidden_tools_path_is_as_unknown_as_one_that_is_not_described() {
    let mut site = site();
    site.edit(json!({"agents": {"trusted": {"tools": ["shop_get_order"]}}}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    let hidden = stopped(refund(&agent, 7), 404, "unknown_tool");
    for path in ["shop/orders/secret", "shop/orders/%73ecret", "shop/nothing", "nowhere/orders/7"] {
        assert_eq!(*stopped(agent.get(&format!("/proxy/{path}")), 404, "unknown_tool"), *hidden);
    }
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn the_services_reply_is_passed_on_filtered_whatever_its_status() {
    let site = site();
    let gate = site.serve();
    for status in [201, 402, 429] {
        let reply = Reply::json(status, json!({"echo": KEY}));
        site.shop.always(reply.header("retry-after", "3").header("set-cookie", "a=b"));
        let answer = refund(&gate.client("trusted"), status.into());
        assert_eq!((answer.status, &*answer), (status, &json!({"echo": "[redacted]"})));
        let headers = ["retry-after", "set-cookie", "x-should-retry"];
        assert_eq!(headers.map(|it| answer.message.header(it)), [Some("3"), None, None]);
    }
}

#[test]
fn bodies_that_are_not_json_pass_unchanged_both_ways() {
    let site = site();
    let gate = site.serve();
    let agent = gate.client("trusted").with("content-type", "application/octet-stream");
    for (media_type, bytes) in [
        ("application/octet-stream", (0..=255).collect()),
        ("text/csv; charset=iso-8859-1", b"caf\xe9,1\r\n".to_vec()),
        ("text/csv", "\u{feff}café,1\r\n".into()),
        ("application/json", b"{not json".to_vec()),
        ("application/json", b"null".to_vec()),
    ] {
        site.shop.always(Reply::bytes(200, media_type, bytes.clone()));
        let upload = agent.with("content-length", bytes.len().to_string());
        let answer = upload
            .begin_unframed("POST", "/proxy/shop/files", "")
            .unwrap()
            .and(&bytes)
            .answer()
            .unwrap();
        assert_eq!(
            (answer.message.header("content-type"), &answer.message.bytes),
            (Some(media_type), &bytes)
        );
        assert_eq!(site.shop.deliveries().pop().unwrap().bytes, bytes);
    }
}

#[test]
fn link_and_location_lead_back_through_the_proxy() {
    let mut site = site();
    let base = format!("{}/v1", site.shop.url());
    site.edit_source(json!({"url": base}));
    let gate = site.serve();
    let own = format!("http://{}/proxy/shop", gate.address);
    let link =
        |base: &str| format!("<{base}/orders/8>; rel=\"next\", <{base}/orders/9>; rel=\"last\"");
    let reply =
        Reply::json(200, json!({"url": format!("{base}/orders/7")})).header("link", link(&base));
    for location in [format!("{base}/orders/7"), "/v1/orders/7".into()] {
        site.shop.always(reply.clone().header("location", location));
        for path in ["/proxy/shop/orders/7", "/proxy/shop/v1/orders/7"] {
            let answer = gate.client("trusted").get(path);
            assert_eq!(answer.message.header("link"), Some(&*link(&own)));
            assert_eq!(answer.message.header("location"), Some(&*format!("{own}/orders/7")));
            assert_eq!(answer["url"], format!("{base}/orders/7"));
        }
    }
    assert!(site.shop.deliveries().iter().all(|it| it.line == "GET /v1/orders/7"));
}

#[test]
fn a_held_call_is_428_until_a_repeat_fetches_its_reply() {
    let site = site();
    let gate = site.serve();
    let (agent, ops) = (gate.client("support"), gate.client("ops"));
    let keyed = agent.with("idempotency-key", "one");
    let held = ops.show(call_id(&refund(&keyed, 7)));
    stopped(refund(&keyed, 7), 428, "pending").saying(held.text("/approval/url"));

    // Once approved, it is still behind another call.
    let (latch, ahead) = (site.shop.stall(), ops.show(call_id(&refund(&agent, 8))));
    ops.approve(&ahead);
    ops.approve(&held);
    let by_id = agent.with("effectgate-call", held.id()).with("idempotency-key", "fresh");
    assert_eq!(stopped(refund(&by_id, 7), 428, "pending")["call"]["state"], "ready");
    latch.open();
    ops.outcome(held.id()).succeeded();
    assert_eq!([keyed, by_id].map(|it| refund(&it, 7)["late"].clone()), [true, true]);
    assert_eq!(site.shop.delivered_calls(), [ahead.id(), held.id()]);
}

#[test]
fn a_rejected_cancelled_or_expired_call_is_403() {
    let mut site = site();
    let gate = site.serve();
    for (amount, command, state) in [(1, "reject", "rejected"), (2, "cancel", "cancelled")] {
        let agent = gate.client("support").with("idempotency-key", command);
        gate.client("ops").act(
            command,
            call_id(&refund(&agent, amount)),
            json!({"reason": "Not now"}),
        );
        stopped(refund(&agent, amount), 403, state).saying("Not now");
    }
    gate.stop();
    site.edit(json!({"approval_ttl": "100ms", "agents": {"support": {"hold": "30s"}}}));
    let gate = site.serve();
    stopped(refund(&gate.client("support"), 3), 403, "expired");
    assert_eq!(site.shop.connections(), 0);
}

#[test]
fn an_unknown_outcome_is_424_even_once_it_is_known_to_have_happened() {
    let site = site();
    let gate = site.serve();
    let agent = gate.client("trusted");
    for (amount, reply) in [(1, Reply::hang_up()), (2, Reply::json(500, json!({})))] {
        site.shop.always(reply);
        let [lost, _] = [(); 2].map(|()| stopped(refund(&agent, amount), 424, "outcome_unknown"));
        gate.client("ops").act("resolve", call_id(&lost), json!({"outcome": "happened"}));
        assert_eq!(
            stopped(refund(&agent, amount), 424, "result_missing")["call"]["state"],
            "succeeded"
        );
    }
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn what_is_not_sent_says_why_and_is_never_a_5xx() {
    let mut site = Site::before(Upstream::down());
    site.edit(json!({"policy": [{"when": "origin == 'proxy' && args.body.amount > 100", "decision": "deny"}]}));
    let gate = site.serve();
    let agent = gate.client("trusted");
    assert_eq!(stopped(refund(&agent, 7), 424, "unreachable")["call"]["delivery"], "not_sent");
    stopped(refund(&agent, 700), 403, "denied");

    let database = site.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    stopped(refund(&gate.client("support"), 7), 424, "unavailable");
}

#[test]
fn a_body_that_cannot_be_passed_on_keeps_its_status() {
    let site = site();
    let gate = site.serve();
    site.shop.always(Reply::json(201, json!({"id": "re_1"})).cut_off());
    let answer = refund(&gate.client("trusted"), 7);
    assert_eq!((answer.status, answer.message.header("effectgate-body")), (201, Some("withheld")));
    assert_eq!(
        [answer.text("/effectgate/id"), answer.text("/effectgate/state")],
        [call_id(&answer), "succeeded"]
    );
}
