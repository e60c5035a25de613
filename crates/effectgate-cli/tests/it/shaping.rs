//! An agent gets the part of a result that it asks for, and the rest without a second request.

use serde_json::{Value, json};

use crate::harness::{Era, Mcp, REFUND, Reply, Site, data, meta, refund, text};

/// About 230 bytes each.
fn items(count: usize) -> Vec<Value> {
    (0..count)
        .map(|id| json!({"id": id, "owner": {"name": "Ann", "bio": "é".repeat(95)}}))
        .collect()
}

fn list(count: usize) -> Reply {
    Reply::json(200, json!({"kind": "list", "data": items(count)}))
}

fn ids(result: &Value) -> Vec<u64> {
    let items = result["body"]["data"].as_array().unwrap_or_else(|| panic!("no list in {result}"));
    items.iter().map(|item| item["id"].as_u64().unwrap()).collect()
}

/// A call of `shop_get_order` with these options.
fn read(mut options: Value) -> Value {
    options["tool"] = "shop_get_order".into();
    options["arguments"] = json!({"id": "o1"});
    options
}

#[test]
fn every_interface_takes_fields_offset_and_limit() {
    let site = Site::new();
    site.shop.always(list(5));
    let gate = site.serve();
    let agent = gate.client("support");
    let request = read(json!({"fields": ["data.id", "data.owner.name"], "offset": 1, "limit": 2}));
    let line =
        "--json call shop_get_order id=o1 --fields data.id,data.owner.name --offset 1 --limit 2";

    let item = |id| json!({"id": id, "owner": {"name": "Ann"}});
    let page = json!({"path": "data", "offset": 1, "count": 2, "total": 5, "next_offset": 3});
    for result in [
        agent.post("/v1/calls", &request).succeeded()["result"].clone(),
        data(&Mcp::http(&agent, Era::Modern).call("gate_read", request.clone())),
        data(&Mcp::http(&agent, Era::Legacy).call("gate_call", request.clone())),
        gate.cli("support", line).exits(0).json()["result"].take(),
    ] {
        assert_eq!(result["body"], json!({"data": [item(1), item(2)]}));
        assert_eq!((&result["page"], &result["truncated"]), (&page, &json!(true)));
    }
    let lines: Vec<_> = site.shop.deliveries().into_iter().map(|it| it.line).collect();
    assert_eq!(lines, ["GET /orders/o1"; 4]);
}

#[test]
fn a_writes_further_pages_come_from_its_stored_result() {
    let site = Site::new();
    site.shop.always(list(7));
    let gate = site.serve();
    let write = json!({"tool": REFUND, "arguments": refund(7), "limit": 2, "fields": "data.id"});
    let first = gate.client("trusted").post("/v1/calls", write).succeeded();
    assert_eq!(ids(&first["result"]), [0, 1]);
    gate.kill();

    let (gate, id) = (site.serve(), first.id());
    let agent = gate.client("trusted");
    assert_eq!(ids(&agent.get(&format!("/v1/calls/{id}?offset=2&limit=2"))["result"]), [2, 3]);
    let page = json!({"call_id": id, "offset": 4, "limit": 2});
    assert_eq!(ids(&data(&Mcp::http(&agent, Era::Modern).call("gate_wait", page))), [4, 5]);
    let last = site.cli(&format!("--json show {id} --offset 6")).exits(0).json();
    assert_eq!(ids(&last["result"]), [6]);
    assert_eq!(last["result"]["page"]["next_offset"], Value::Null);
    assert_eq!(agent.show(id)["result"]["body"]["data"], json!(items(7)));
    assert_eq!(site.shop.delivered_calls(), [id]);
}

#[test]
fn repeating_a_write_for_its_next_page_sends_nothing() {
    let site = Site::new();
    site.describe(
        json!({"/stock": {"put": {"operationId": "put"}, "post": {"operationId": "post"}}}),
    );
    site.shop.always(list(4));
    let gate = site.serve();
    for (sent, tool) in [(1, "shop_put"), (2, "shop_post")] {
        let [first, second] = [0, 2].map(|offset| {
            let request = json!({"tool": tool, "arguments": {}, "offset": offset, "limit": 2});
            gate.client("trusted").post("/v1/calls", request).succeeded()
        });
        assert_eq!(ids(&second.replays(&first)["result"]), [2, 3]);
        assert_eq!(site.shop.count(), sent);
    }
}

#[test]
fn a_big_read_over_mcp_is_cut_at_an_element_and_paged_from_one_request() {
    let site = Site::new();
    site.shop.always(list(1000));
    let mut mcp = site.mcp("support", Era::Legacy);
    let mut reply = mcp.call("shop_get_order", json!({"id": "o1"}));
    let id = meta(&reply)["id"].as_str().unwrap().to_owned();
    let note = data(&reply)["note"].to_string();
    assert!(note.contains("gate_wait") && note.contains(&id), "{note}");

    let mut gathered = Vec::new();
    for _ in 0..10 {
        assert_eq!(reply["isError"], false);
        assert!(text(&reply).len() <= 64_000, "{} bytes", text(&reply).len());
        let result = data(&reply);
        assert_eq!(result["body"]["kind"], "list");
        gathered.extend_from_slice(result["body"]["data"].as_array().unwrap());
        let Some(offset) = result["page"]["next_offset"].as_u64() else { break };
        reply = mcp.call("gate_wait", json!({"call_id": id, "offset": offset}));
    }
    assert!(gathered == items(1000), "{} items", gathered.len());
    assert_eq!(site.shop.count(), 1);
    site.serve().client("trusted").show(&id).refused(404, "not_found");
}

#[test]
fn max_result_bytes_sets_an_agents_limit_on_every_interface() {
    let limit = |bytes: Value| json!({"max_result_bytes": bytes});
    let agents = json!({"support": limit(4000.into()), "trusted": limit("off".into())});
    let site = Site::with(json!({"agents": agents}));
    site.shop.always(list(500));
    let gate = site.serve();
    let results = |name| {
        let agent = gate.client(name);
        let mcp = data(&Mcp::http(&agent, Era::Modern).call("gate_read", read(json!({}))));
        [agent.post("/v1/calls", read(json!({}))).succeeded()["result"].clone(), mcp]
    };

    for result in results("support") {
        assert!(result.to_string().len() <= 4000, "{result}");
        assert_eq!((&result["truncated"], &ids(&result)[..3]), (&json!(true), &[0, 1, 2][..]));
    }
    assert_eq!(results("trusted").map(|result| ids(&result).len()), [500, 500]);
    let [rest, mcp] = results("rival").map(|result| ids(&result).len());
    assert!(rest == 500 && mcp < 500, "by default, {rest} on REST and {mcp} on MCP");
}

#[test]
fn an_error_arrives_with_its_whole_body_and_only_the_allowed_headers() {
    let site = Site::new();
    let body = json!({"errors": ["too fast", "too often"]});
    let allowed = [("link", "</p2>; rel=\"next\""), ("retry-after", "7"), ("x-request-id", "r1")];
    let others = [("set-cookie", "session=1"), ("x-backend", "db-3")];
    let add = |reply: Reply, (name, value): &(&'static str, &str)| reply.header(name, *value);
    site.shop.always(allowed.iter().chain(&others).fold(Reply::json(429, body.clone()), add));
    let gate = site.serve();
    let agent = gate.client("support");
    let request = read(json!({"fields": ["data.id"], "limit": 1}));

    let call = agent.post("/v1/calls", &request).is("failed", "response_received");
    assert_eq!(call["result"]["body"], body);
    let mcp = text(&Mcp::http(&agent, Era::Modern).call("gate_read", request));
    assert!(mcp.contains(&body.to_string()), "{mcp}");
    for (name, value) in allowed {
        assert_eq!(call["result"]["headers"][name], value);
        assert!(mcp.contains(name), "{mcp}");
    }
    for (_, value) in others {
        assert!(!format!("{}{mcp}", *call).contains(value), "{value} arrived");
    }
}

#[test]
fn a_shape_that_does_not_fit_is_a_note_on_a_success() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let cases = [
        (list(2), json!({"fields": ["data.idd"]}), "idd"),
        (Reply::bytes(200, "text/plain", "done"), json!({"fields": ["id"]}), "fields"),
        (Reply::json(200, json!(true)), json!({"limit": 1}), "no list"),
    ];
    for (amount, (reply, mut request, words)) in (1..).zip(cases) {
        site.shop.always(reply);
        (request["tool"], request["arguments"]) = (REFUND.into(), refund(amount));
        let call = agent.post("/v1/calls", request).succeeded();
        assert!(call.text("/result/note").contains(words), "{}", *call);
    }
    assert_eq!(site.shop.count(), 3);
}

#[test]
fn a_malformed_shape_is_refused_before_anything_is_sent() {
    let site = Site::new();
    let gate = site.serve();
    for mut request in [json!({"limit": 0}), json!({"offset": -1}), json!({"fields": 7})] {
        (request["tool"], request["arguments"]) = (REFUND.into(), refund(7));
        gate.client("trusted").post("/v1/calls", request).refused(400, "bad_request");
    }
    assert_eq!(site.shop.connections(), 0);
}
