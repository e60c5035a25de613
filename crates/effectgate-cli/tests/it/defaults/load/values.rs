//! JSON that is small as text, and huge as a tree.

use serde_json::{Value, json};

use crate::harness::{Process, REFUND, Reply, Site, refund};

const MAX_VALUES: usize = 1 << 20;
const MAX_PEAK_MIB: u64 = 300;
const TOO_MANY: &str = "more than 1048576 values";

fn list(item: &str, items: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(items - 1))
}

/// 8 MB, which as a tree would be 500.
fn bomb() -> String {
    list(r#"{"":0}"#, 1_140_000)
}

fn refund_with(details: &str) -> String {
    format!(r#"{{"amount": 7, "details": {{"rows": {details}}}}}"#)
}

fn call(tool: &str, body: &str) -> String {
    format!(r#"{{"arguments": {{"body": {body}}}, "tool": "{tool}"}}"#)
}

fn rpc(name: &str, arguments: &str) -> String {
    let params = format!(r#"{{"arguments": {arguments}, "name": "{name}"}}"#);
    format!(r#"{{"jsonrpc": "2.0", "params": {params}, "method": "tools/call", "id": 7}}"#)
}

/// The code of the refusal in an MCP reply, wherever its kind has it.
fn mcp_refusal(reply: &Value) -> &Value {
    assert_eq!(reply["id"], 7, "{reply}");
    let in_result = reply.pointer("/result/_meta/dev.effectgate~1error/code");
    in_result.unwrap_or(&reply["error"]["data"]["code"])
}

#[test]
fn no_door_builds_a_tree_for_a_missing_tool_or_of_too_many_values() {
    let site = Site::new();
    let gate = site.serve_capped();
    let (agent, body) = (gate.client("support"), refund_with(&bomb()));
    let arguments = format!(r#"{{"body": {body}}}"#);
    for (tool, status, code) in [("shop_absent", 404, "unknown_tool"), (REFUND, 413, "too_large")] {
        let call = call(tool, &body);
        agent.post("/v1/calls", &call).refused(status, code);
        agent.post("/v1/preview", &call).refused(status, code);
        agent.post("/v1/plans", format!(r#"{{"calls": [{call}]}}"#)).refused(status, code);
        for message in [rpc(tool, &arguments), rpc("gate_call", &call)] {
            assert_eq!(mcp_refusal(&agent.post("/mcp", message)), code);
        }
    }
    agent.post("/proxy/shop/absent", &body).refused(404, "unknown_tool");
    agent.post("/proxy/shop/refunds", &body).refused(422, "invalid_arguments").saying(TOO_MANY);
    let run = format!(r#"{{"agent": "support", "goal": "Refund", "input": {body}}}"#);
    gate.client("ops").post("/v1/runs", run).refused(413, "too_large").saying(TOO_MANY);
    let meta = format!(r#"{{}}, "_meta": {body}"#);
    assert_eq!(mcp_refusal(&agent.post("/mcp", rpc(REFUND, &meta))), "too_large");

    assert!(gate.peak_mib() < MAX_PEAK_MIB / 2, "{} MiB", gate.peak_mib());
    assert_eq!((agent.calls().len(), site.shop.connections()), (0, 0));
}

#[test]
fn stdio_refuses_too_many_values_and_goes_on() {
    let site = Site::new();
    let mut server = Process::spawn(&mut site.command("--agent support mcp --listen 127.0.0.1:0"));
    // Just over the limit, since this process has no cap.
    let arguments = format!(r#"{{"body": {}}}"#, refund_with(&list(r#"{"":0}"#, MAX_VALUES / 6)));
    for (line, (tool, code)) in
        [(REFUND, "too_large"), ("absent", "unknown_tool")].iter().enumerate()
    {
        server.write_line(&rpc(tool, &arguments));
        let reply = server.watch("a reply", |it| it.stdout().lines().nth(line).map(str::to_owned));
        assert_eq!(mcp_refusal(&serde_json::from_str(&reply).unwrap()), code);
    }
    server.finish().exits(0);
}

#[test]
fn values_that_are_spread_over_strings_fields_and_parts_count_together() {
    let site = Site::new();
    let lists = json!({"type": "array", "items": {"type": "array"}});
    let ids = json!({"type": "array", "items": {"type": "string"}});
    let schema = json!({"type": "object", "properties": {"lists": lists, "ids": ids, "deep": {}}});
    let takes = |id: &str, media_type: &str| {
        let media =
            json!({"schema": schema, "encoding": {"ids": {"style": "form", "explode": false}}});
        let body = json!({"content": {media_type: media}});
        json!({"post": {"operationId": id, "requestBody": body, "responses": {"200": {"description": "Done"}}}})
    };
    site.describe(json!({
        "/json": takes("json", "application/json"),
        "/form": takes("form", "application/x-www-form-urlencoded"),
        "/parts": takes("parts", "multipart/form-data"),
    }));
    let gate = site.serve_capped();
    let agent = gate.client("support");

    let piece = list("[[]]", 30_000);
    let in_strings = json!({"body": {"lists": vec![&piece; 50]}});
    agent.call("shop_json", in_strings).refused(422, "invalid_arguments").saying(TOO_MANY);

    let form = agent.with("content-type", "application/x-www-form-urlencoded");
    let nested = (0..9000).map(|field| format!("deep[{field}]{}=1", "[a]".repeat(58)));
    for body in [format!("ids={}", "a,".repeat(4_000_000)), nested.collect::<Vec<_>>().join("&")] {
        form.post("/proxy/shop/form", body).refused(422, "invalid_arguments").saying(TOO_MANY);
    }

    let head = "content-disposition: form-data; name=lists\r\ncontent-type: application/json";
    let parts = format!("--B\r\n{head}\r\n\r\n{piece}\r\n").repeat(50) + "--B--";
    let multipart = agent.with("content-type", "multipart/form-data; boundary=B");
    multipart.post("/proxy/shop/parts", parts).refused(422, "invalid_arguments").saying(TOO_MANY);

    assert!(gate.peak_mib() < MAX_PEAK_MIB, "{} MiB", gate.peak_mib());
}

#[test]
fn the_heaviest_request_under_the_limits_is_held_within_300_mib_and_can_be_sent() {
    let site = Site::new();
    let gate = site.serve_capped();
    // An object of eight members has just grown to room for fourteen, and text fills the rest of the 8 MiB.
    let object = format!(
        "{{{}}}",
        ('a'..='h').map(|key| format!(r#""{key}":"x""#)).collect::<Vec<_>>().join(",")
    );
    let rows = list(&object, MAX_VALUES / 20 - 3);
    let text = "x".repeat((8 << 20) - rows.len() - 200);
    let body = refund_with(&format!(r#"{rows}, "text": "{text}""#));

    let held = gate.client("support").post("/v1/calls", call(REFUND, &body)).held();
    assert!(gate.peak_mib() < MAX_PEAK_MIB, "held, {} MiB", gate.peak_mib());
    gate.client("ops").approve(&held);
    gate.client("support").outcome(held.id()).succeeded();
    assert_eq!(site.shop.only_delivery().json(), serde_json::from_str::<Value>(&body).unwrap());
}

#[test]
fn a_reply_of_too_many_values_comes_as_text_and_a_million_numbers_as_json() {
    let site = Site::new();
    let gate = site.serve_capped();
    let agent = gate.client("trusted");
    site.shop.always(Reply::bytes(201, "application/json", bomb()));
    let written = agent.call(REFUND, refund(7)).succeeded();
    assert!(written["result"]["unparsed"] == true && written["result"]["body"] == bomb());
    assert_eq!(site.shop.count(), 1);

    site.shop.always(Reply::bytes(200, "application/json", list("-0.0125", 1_000_000)));
    let read = agent.call("shop_get_order", json!({"id": "1"})).succeeded();
    assert_eq!(read["result"]["body"].as_array().map(Vec::len), Some(1_000_000));
    assert!(gate.peak_mib() < MAX_PEAK_MIB, "{} MiB", gate.peak_mib());
}
