//! Many large requests and replies at once.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Client, REFUND, Reply, Server, Site, Unanswered, eventually, refund};

const MB: usize = 1_000_000;

/// How many uploads of 8 MB fit the 128 MiB that one agent can have.
const FITTING_UPLOADS: usize = 16;

fn site() -> Site {
    Site::with(json!({"approvers": {"ops": {"admin": true}}}))
}

fn large_refund(amount: usize, bytes: usize) -> Value {
    json!({"body": {"amount": amount, "note": "x".repeat(bytes)}})
}

fn large_reply() -> Reply {
    Reply::bytes(200, "text/plain", "x".repeat(7 * MB))
}

/// An upload of 8 MB that lacks its last byte.
fn unfinished_upload(client: &Client, path: &str) -> Unanswered {
    let client = client.with("content-length", (8 * MB).to_string());
    client.begin_unframed("POST", path, &" ".repeat(8 * MB - 1)).unwrap()
}

fn metric(gate: &Server, name: &str) -> usize {
    let text = gate.client("ops").get("/metrics").message.body;
    let value = text.lines().find_map(|line| line.strip_prefix("effectgate_")?.strip_prefix(name));
    value.map_or(0, |value| value.trim().parse().unwrap())
}

#[track_caller]
fn await_in_flight(gate: &Server, is_it: impl Fn(usize) -> bool) {
    eventually("the bytes in flight", || is_it(metric(gate, "bytes_in_flight")).then_some(()));
}

#[test]
fn uploads_beyond_an_agents_share_are_refused_and_everyone_else_is_served() {
    let site = site();
    let gate = site.serve_capped();
    let (agent, paths) = (gate.client("support"), ["/v1/calls", "/mcp", "/proxy/shop/refunds"]);
    let mut uploads: Vec<_> = (0..150)
        .map(|upload| (paths[upload % 3], unfinished_upload(&agent, paths[upload % 3])))
        .collect();
    assert!(gate.peak_mib() < 250, "{} MiB", gate.peak_mib());
    for (path, upload) in uploads.drain(FITTING_UPLOADS..) {
        let status = if path.starts_with("/proxy") { 424 } else { 503 };
        let refusal = upload.answer().unwrap().refused(status, "unavailable");
        assert_eq!(
            (&refusal["error"]["retry_after"], refusal.message.header("retry-after")),
            (&json!(1), Some("1"))
        );
    }

    let stranger = Client::anonymous(gate.address);
    let closed_window = stranger.with("x-fenced-execution", "none");
    for (client, path) in
        [(&stranger, "/v1/calls"), (&stranger, paths[2]), (&closed_window, "/mcp")]
    {
        assert_eq!(unfinished_upload(client, path).answer().unwrap().status, 401, "{path}");
    }
    assert_eq!(metric(&gate, "bytes_in_flight"), FITTING_UPLOADS * 8 * MB);

    assert_eq!(stranger.get("/healthz").status, 200);
    agent.call(REFUND, refund(1)).held();
    gate.client("trusted").call(REFUND, large_refund(2, 7 * MB)).succeeded();
    let held = gate.client("rival").call(REFUND, large_refund(3, MB)).held();
    assert_eq!(gate.client("outsider").show(held.id())["arguments"], large_refund(3, MB));

    drop(uploads);
    await_in_flight(&gate, |bytes| bytes == 0);
    agent.call(REFUND, large_refund(4, MB)).held();
}

#[test]
fn replies_count_until_their_clients_have_read_them() {
    let site = site();
    let gate = site.serve_capped();
    site.shop.always(large_reply());
    let read = |id: usize| {
        gate.client("trusted").begin_call("shop_get_order", json!({"id": id.to_string()}))
    };
    let unread: Vec<_> = (0..64).map(|id| read(id).unwrap()).collect();
    eventually("a refusal", || {
        assert!(gate.peak_mib() < 400, "{} MiB", gate.peak_mib());
        (metric(&gate, r#"refusals_total{code="unavailable"}"#) > 0).then_some(())
    });
    assert!(metric(&gate, "bytes_in_flight") >= 18 * 7 * MB);
    gate.client("support").call("shop_get_order", json!({"id": "1"})).succeeded();

    let mut whole = 0;
    for answer in unread.into_iter().map(|it| it.answer().unwrap()) {
        if answer.status == 200 {
            assert_eq!(answer.succeeded().text("/result/body").len(), 7 * MB);
            whole += 1;
        } else {
            assert_eq!(answer.refused(503, "unavailable")["error"]["retry_after"], 1);
        }
    }
    assert!((18..64).contains(&whole), "{whole}");
    assert!(gate.peak_mib() < 400, "{} MiB", gate.peak_mib());
    await_in_flight(&gate, |bytes| bytes == 0);
}

#[test]
fn a_writes_reply_is_kept_though_there_is_no_room_for_longer_than_its_time_out() {
    let mut site = site();
    site.edit_source(json!({"timeout": "8s"}));
    let gate = site.serve_capped();
    let agent = gate.client("trusted");
    site.shop.always(large_reply());
    let uploads: Vec<_> = (0..FITTING_UPLOADS).map(|_| unfinished_upload(&agent, "/mcp")).collect();
    let unread = agent.begin_call("shop_get_order", json!({"id": "1"})).unwrap();
    await_in_flight(&gate, |bytes| bytes >= FITTING_UPLOADS * 8 * MB + 7 * MB);

    let written = agent.call(REFUND, refund(7)).succeeded();
    assert_eq!(
        (&written["result"]["status"], &written["result"]["truncated"]),
        (&json!(200), &json!(true))
    );
    assert!(written.text("/result/note").contains("get the call again"));

    drop((uploads, unread));
    assert_eq!(agent.show(written.id()).succeeded().text("/result/body").len(), 7 * MB);
    assert_eq!(site.shop.count(), 2);
}

#[test]
fn sixteen_large_writes_at_once_all_succeed_beside_another_agents_reads() {
    let mut site = site();
    // Heavy work on the one thread that serves requests would hold claims up until their leases ran out.
    site.set_env("TOKIO_WORKER_THREADS", "1");
    site.edit(json!({"lease": "5s"}));
    let gate = site.serve_capped();
    let (writer, reader) = (gate.client("trusted"), gate.client("support"));
    let begin = |amount| writer.begin_call(REFUND, large_refund(amount, 7 * MB)).unwrap();
    let writes = thread::scope(|scope| {
        let begun: Vec<_> = (0..16).map(|amount| scope.spawn(move || begin(amount))).collect();
        begun.into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>()
    });
    let mut reads = 0;
    for written in 1..=writes.len() {
        eventually("the next write", || {
            reader.call("shop_get_order", json!({"id": "1"})).succeeded();
            reads += 1;
            thread::sleep(Duration::from_millis(200));
            (site.shop.count() >= reads + written).then_some(())
        });
    }
    for write in writes {
        write.answer().unwrap().succeeded();
    }
    let written = site.shop.deliveries().into_iter().filter(|it| it.body.len() > 7 * MB);
    assert_eq!(written.count(), 16);
    assert!(gate.peak_mib() < 500, "{} MiB", gate.peak_mib());
}
