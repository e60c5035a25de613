//! Replies that are server-sent events.

use serde_json::{Value, json};

use crate::harness::{Era, Mcp, REFUND, Reply, Server, Site, data, meta, refund};

const FIRST: &str = "event: delta\ndata: {\"text\":\"Hi\"}\n\n";
const LAST: &str = "data: [DONE]\n\n";
const PATH: &str = "/proxy/shop/refunds";
const BODY: &str = r#"{"amount": 7}"#;

fn both() -> Value {
    json!([{"event": "delta", "data": {"text": "Hi"}}, {"data": "[DONE]"}])
}

/// Reads a write's stream from the proxy, and gives its events and its stored result.
#[track_caller]
fn read_to(end: &str, gate: &Server) -> (Vec<String>, Value) {
    let agent = gate.client("trusted");
    let mut stream = agent.begin("POST", PATH, BODY).unwrap().events();
    let mut events: Vec<_> = stream.by_ref().collect();
    let result =
        agent.show(stream.head.header("effectgate-call").unwrap()).succeeded()["result"].clone();
    assert_eq!((&result["stream"]["end"], stream.is_complete), (&json!(end), end == "complete"));
    if end != "complete" {
        assert!(events.pop().unwrap().starts_with("event: error\n"));
        assert_eq!(result["truncated"], true);
    }
    assert_eq!(result["stream"]["events"], events.len());
    (events, result)
}

#[test]
fn the_proxy_passes_an_event_on_before_the_next_is_sent() {
    let site = Site::with(json!({"agents": {"support": {"hold": "50s"}}}));
    let gate = site.serve();
    for (agent, method, path, body) in [
        ("trusted", "GET", "/proxy/shop/orders/7", ""),
        ("trusted", "POST", PATH, BODY),
        ("support", "POST", PATH, BODY),
    ] {
        let latch = site.shop.stream(&format!(": hello\n\nretry: 5\n\n{FIRST}"), LAST);
        let request = gate.client(agent).begin(method, path, body).unwrap();
        if agent == "support" {
            gate.client("ops").approve(&gate.client("ops").await_held());
        }
        let mut events = request.events();
        assert_eq!(events.head.header("content-type"), Some("text/event-stream"));
        assert_eq!(events.next().unwrap(), FIRST.trim());
        latch.open();
        assert_eq!(events.by_ref().collect::<Vec<_>>(), [LAST.trim()]);
        assert!(events.is_complete);
    }
    assert_eq!(site.shop.count(), 3);
}

#[test]
fn mcp_reports_an_event_as_progress_before_the_next_is_sent() {
    let site = Site::new();
    let gate = site.serve();
    let interfaces = |era| [site.mcp("trusted", era), Mcp::http(&gate.client("trusted"), era)];
    for (amount, mut mcp) in (1..).zip([Era::Legacy, Era::Modern].into_iter().flat_map(interfaces))
    {
        let (latch, mut told) = (site.shop.stream(FIRST, LAST), Vec::new());
        let result = mcp.call_with_progress(REFUND, refund(amount), |progress| {
            told.push(progress.clone());
            latch.open();
        });
        let progress = |n, text| json!({"progressToken": "p", "progress": n, "message": text});
        assert_eq!(told, [progress(1, r#"{"text":"Hi"}"#), progress(2, "[DONE]")]);
        assert_eq!(
            (&meta(&result)["state"], &data(&result)["body"]),
            (&json!("succeeded"), &both())
        );
    }
}

#[test]
fn a_hang_up_does_not_end_a_writes_stream_and_a_replay_gives_all_of_it() {
    let site = Site::new();
    let gate = site.serve();
    let (agent, rest) = (gate.client("trusted"), FIRST.repeat(5000) + LAST);
    let latch = site.shop.stream(FIRST, &rest);
    let id = agent
        .begin("POST", PATH, BODY)
        .unwrap()
        .events()
        .head
        .header("effectgate-call")
        .unwrap()
        .to_owned();
    latch.open();
    assert_eq!(
        agent.outcome(&id).succeeded()["result"]["stream"],
        json!({"events": 5002, "end": "complete"})
    );

    let replay = agent.post(PATH, BODY).message;
    assert_eq!(replay.header("effectgate-replayed"), Some("true"));
    assert_eq!((replay.body, site.shop.count()), (FIRST.to_owned() + &rest, 1));
}

#[test]
fn a_secret_that_is_split_across_events_is_removed() {
    let mut site = Site::with(json!({"sources": {"shop": {"auth": {"bearer": {"env": "KEY"}}}}}));
    site.set_env("KEY", "tk/9+Zq=canary77");
    let pieces = ["it is tk/9+", "Zq=can", "ary77, see"];
    site.shop.always(Reply::events(
        &pieces.map(|it| format!("data: {}\n\n", json!({"text": it}))).concat(),
    ));
    let (events, result) = read_to("complete", &site.serve());
    for seen in [events.concat(), result["body"].to_string()] {
        assert!(["it is ", "[redacted]", ", see"].iter().all(|it| seen.contains(it)), "{seen}");
        assert!(!["tk/9", "Zq=", "ary77"].iter().any(|it| seen.contains(it)), "{seen}");
    }
}

#[test]
fn a_stream_that_is_cut_short_says_so_and_its_call_has_succeeded() {
    let then = |more: &str| Reply::events(&format!("{FIRST}{more}"));
    let large = format!("data: {}\n\n", "x".repeat(2000));
    for (end, source, reply) in [
        ("stalled", json!({"stream": {"idle_timeout": "1s"}}), then("").unfinished()),
        ("timed_out", json!({"stream": {"timeout": "1s"}}), then("").unfinished()),
        ("closed_early", json!({}), then("").cut_off()),
        ("closed_early", json!({}), then("data: {\"te").streamed()),
        ("too_large", json!({"stream": {"max_bytes": 1000}}), then(&large)),
        ("too_large", json!({"max_response_bytes": 1000}), then(&large)),
        (
            "withheld",
            json!({"tools": {"*": {"response": {"suppress": ["$.email"]}}}}),
            then(&large),
        ),
    ] {
        let site = Site::with(json!({"sources": {"shop": source}}));
        site.shop.always(reply);
        let gate = site.serve();
        assert_eq!(read_to(end, &gate).0, [FIRST.trim()], "{end}");
        let replay = gate.client("trusted").post(PATH, BODY).message.body;
        assert!(replay.starts_with(&format!("{FIRST}event: error\n")), "{replay}");
        assert_eq!(site.shop.count(), 1);
    }
}

#[test]
fn a_stream_may_outlast_the_sources_timeout() {
    let source = json!({"timeout": "2s", "stream": {"idle_timeout": "3s"}});
    let site = Site::with(json!({"sources": {"shop": source}}));
    site.shop.always(Reply::events(FIRST).unfinished());
    read_to("stalled", &site.serve());
}

#[test]
fn a_gzipped_stream_is_unpacked() {
    let site = Site::new();
    site.shop.always(Reply::events(&format!("{FIRST}{LAST}")).gzipped());
    assert_eq!(read_to("complete", &site.serve()).1["body"], both());
}

#[test]
fn a_gzip_bomb_is_cut_at_the_limit() {
    let site = Site::with(json!({"sources": {"shop": {"stream": {"max_bytes": 3 << 20}}}}));
    let event = format!("data: {}\n\n", "x".repeat((1 << 16) - 8));
    site.shop.always(Reply::events(&event.repeat(16)).gzipped().repeated(1000));
    let (events, result) = read_to("too_large", &site.serve());
    assert_eq!(events.len(), 48);
    assert!(result["body"].as_array().unwrap().len() <= 32);
}

#[test]
fn a_stream_that_captures_is_given_once_its_secret_is_kept() {
    let tools = json!({"createRefund": {"response": {"capture": ["$.text"]}}});
    let site = Site::with(json!({"sources": {"shop": {"tools": tools}}}));
    site.shop.always(Reply::events("data: {\"text\": \"shown-only-once\"}\n\ndata: [DONE]\n\n"));
    let gate = site.serve();
    let body = gate.client("trusted").post(PATH, BODY).message.body;
    assert!(body.starts_with("data: {\"text\":\"secretref_") && body.ends_with(LAST), "{body}");
}

#[test]
fn a_secret_that_enters_the_vault_during_a_stream_is_gone_from_the_rest() {
    let site = Site::with(json!({"approvers": {"ops": {"admin": true}}}));
    let gate = site.serve();
    let latch = site.shop.stream(FIRST, "data: it is a-late-secret\n\n");
    let mut events = gate.client("trusted").begin("POST", PATH, BODY).unwrap().events();
    assert_eq!(events.next().unwrap(), FIRST.trim());
    assert_eq!(
        gate.client("ops")
            .post("/v1/secrets", json!({"name": "late", "value": "a-late-secret"}))
            .status,
        200
    );
    latch.open();
    assert_eq!(events.next().unwrap(), "data: it is [redacted]");
}
