//! Mistakes in the configuration, and requests that are too big or malformed.

use std::fs;

use serde_json::json;

use crate::harness::{REFUND, Site, refund};

const LIMIT: usize = 8 << 20;

#[test]
fn a_wrong_configuration_names_file_line_and_fix_and_exits_2() {
    let site = Site::new();
    let start = format!(
        "listen: 127.0.0.1:0\nsources:\n  shop:\n    openapi: shop.yaml\n    url: {}\n",
        site.shop.url()
    );
    for (mistake, line, fix) in [
        ("    timeot: 5s", 6, "did you mean `timeout`?"),
        ("    auth: {bearer: hunter2}", 6, "{env: NAME}"),
        ("    tools:\n      createRefnd: {level: low}", 7, "did you mean `createRefund`?"),
        ("policy:\n  - decision: deny\n    when: arg.amount > 5", 8, "`args`"),
        ("  other:\n    openapi: absent.yaml", 7, "absent.yaml"),
    ] {
        site.write("effectgate.yaml", &format!("{start}{mistake}\n"));
        for command in ["serve", "mcp", "tools"] {
            let run = site.cli(command).exits(2);
            let place = format!("{}:{line}: ", site.path("effectgate.yaml").display());
            assert!(run.stderr.contains(&place) && run.stderr.contains(fix), "{run:#?}");
            assert!(run.stdout.is_empty() && !run.stderr.contains("hunter2"), "{run:#?}");
        }
    }
    assert!(!site.path(".effectgate").exists());

    fs::remove_file(site.path("effectgate.yaml")).unwrap();
    assert!(site.cli("tools").exits(2).stderr.contains("effectgate init"));
}

#[test]
fn the_gate_does_not_serve_with_a_missing_or_shared_token() {
    for (variable, cause) in [("UNSET", "is missing"), ("SUPPORT_TOKEN", "is also that of")] {
        let site = Site::with(json!({"approvers": {"ops": {"token": {"env": variable}}}}));
        let run = site.cli("serve").exits(2);
        assert!(run.stderr.contains("effectgate.yaml:") && run.stderr.contains(cause), "{run:#?}");
    }
}

#[test]
fn a_body_over_8_mib_is_refused_without_waiting_for_its_end() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let endless_chunk = format!("{:x}\r\n{}", 2 * LIMIT, " ".repeat(LIMIT + 1));
    for path in ["/v1/calls", "/mcp"] {
        let announced = agent.with("content-length", (LIMIT + 1).to_string());
        let chunked = agent.with("transfer-encoding", "chunked");
        for (client, body) in [(announced, ""), (chunked, &endless_chunk)] {
            let answer = client.begin_unframed("POST", path, body).unwrap().answer().unwrap();
            assert_eq!(answer.status, 413, "{path}: {answer:?}");
        }
    }

    let request = json!({"tool": REFUND, "arguments": refund(7)}).to_string();
    let padded = |size: usize| request.clone() + &" ".repeat(size - request.len());
    agent.post("/v1/calls", padded(LIMIT + 1)).refused(413, "too_large");
    assert_eq!(site.shop.connections(), 0);
    agent.post("/v1/calls", padded(LIMIT)).succeeded();
}

#[test]
fn json_deeper_than_64_is_refused() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    let arguments = |depth: usize| {
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        format!(r#"{{"body": {{"amount": 7, "details": {{"deep": {nested}}}}}}}"#)
    };
    let call = |arguments| format!(r#"{{"tool": "{REFUND}", "arguments": {arguments}}}"#);
    for depth in [65, 100_000] {
        let refusal = agent.post("/v1/calls", call(arguments(depth))).saying("deeper than 64");
        assert!((400..500).contains(&refusal.status), "{refusal:?}");
        let params = format!(r#"{{"name": "{REFUND}", "arguments": {}}}"#, arguments(depth));
        let rpc =
            format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#);
        assert!(agent.post("/mcp", rpc).message.body.contains("deeper than 64"));
    }
    assert_eq!(site.shop.connections(), 0);
    agent.post("/v1/calls", call(arguments(50))).succeeded();
}

#[test]
fn a_malformed_request_is_a_bad_request() {
    let site = Site::new();
    let gate = site.serve();
    let agent = gate.client("trusted");
    for body in [
        "",
        "[]",
        r#"{"tool": "shop_start_till""#,
        r#"{"arguments": {}}"#,
        // Passing over this slip would send the call without its key.
        r#"{"tool": "shop_start_till", "arguments": {}, "idempotencykey": "k1"}"#,
        r#"{"tool": "shop_start_till", "arguments": {}, "wait": -1}"#,
    ] {
        agent.post("/v1/calls", body).refused(400, "bad_request");
    }
    agent.get("/v1/calls?state=asleep").refused(400, "bad_request");
    agent.get("/v1/nothing").refused(404, "not_found");
    assert_eq!(site.shop.connections(), 0);
}
