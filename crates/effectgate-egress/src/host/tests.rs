use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::dial::Guard;

const ID: &str = "0198c0de-aaaa-4bbb-8ccc-123456789abc";
const FENCED: &str = "Fenced-Runtime-Interface: fenced.runtime.interface/v1\r\n";
const AGENTOS: &str = "AgentOS-Runtime-Interface: agentos.runtime.interface/v1\r\n";
const PATIENCE: Duration = Duration::from_secs(60);

/// A host that expects requests in this order, each by the end of its path, and then goes away.
struct Script {
    execution: Execution,
    server: AbortOnDropHandle<()>,
}

impl Script {
    async fn of(steps: Vec<(&'static str, String)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let server = tokio::spawn(async move {
            for (expected, reply) in steps {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
                }
                assert!(head.split(' ').nth(1).unwrap().ends_with(expected), "{expected}: {head}");
                let length = head.lines().find_map(|it| it.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
                stream.read_exact(&mut body).await.unwrap();
                // A reply that is over a limit is not read to its end.
                let _ = stream.write_all(reply.as_bytes()).await;
            }
        });
        let route = Guard { written: vec![url.clone()], ..Guard::default() }.into();
        let execution = AgentHost::new(&url, route, None).execution(ID);
        Self { execution, server: AbortOnDropHandle::new(server) }
    }

    /// The events' sequences, and how it ended.
    async fn follow(self, patience: Duration) -> (Vec<u64>, Result<HostResult, HostError>) {
        let (mut following, mut seen) = (self.execution.follow(patience), Vec::new());
        let end = loop {
            match following.next().await {
                Ok(Report::Events(events)) => {
                    assert!((1..=256).contains(&events.len()));
                    seen.extend(events.iter().map(|event| event.sequence));
                }
                Ok(Report::Ended(result)) => break Ok(result),
                Err(error) => break Err(error),
            }
        };
        tokio::time::timeout(PATIENCE, self.server).await.unwrap().unwrap();
        (seen, end)
    }
}

fn reply_as(header: &str, status: u16, body: &Value) -> String {
    let length = body.to_string().len();
    format!("HTTP/1.0 {status} X\r\n{header}Content-Length: {length}\r\n\r\n{body}")
}

fn reply(status: u16, body: Value) -> String {
    reply_as(AGENTOS, status, &body)
}

fn event(sequence: u64) -> Value {
    json!({"sequence": sequence, "type": "step", "payload": {}, "unheard_of": true})
}

fn page(sequences: impl IntoIterator<Item = u64>) -> String {
    reply(200, json!({"events": sequences.into_iter().map(event).collect::<Vec<_>>()}))
}

fn success(output: &str) -> Value {
    json!({"executionId": ID, "status": "SUCCEEDED", "output": output})
}

fn stream(sequences: impl IntoIterator<Item = u64>, result: Option<Value>) -> String {
    let events = sequences.into_iter().map(|it| ("event", event(it)));
    let frames = events.chain(result.map(|it| ("result", it)));
    let frames: String = frames
        .map(|(name, data)| format!(": keepalive\n\nevent: {name}\ndata: {data}\n\n"))
        .collect();
    format!("HTTP/1.0 200 OK\r\n{FENCED}Content-Type: text/event-stream\r\n\r\n{frames}")
}

fn no_stream() -> (&'static str, String) {
    ("/stream?after=0", reply(404, json!({"code": "ROUTE_NOT_FOUND"})))
}

fn succeeded(output: &str) -> Result<HostResult, HostError> {
    Ok(HostResult::Succeeded(output.into()))
}

#[tokio::test]
async fn a_stream_that_drops_is_resumed_with_no_event_lost_or_repeated() {
    let script = Script::of(vec![
        ("/stream?after=0", stream(1..=600, None) + "event: event\ndata: {\"sequ"),
        ("/stream?after=600", stream(599..=601, Some(success("done")))),
    ]);
    assert_eq!(script.await.follow(PATIENCE).await, ((1..=601).collect(), succeeded("done")));
}

#[tokio::test]
async fn a_stream_that_keeps_dropping_gives_way_to_polling_which_drains_the_tail() {
    let script = Script::of(vec![
        ("/stream?after=0", stream([1], None)),
        ("/stream?after=1", reply_as("", 502, &Value::Null)),
        ("/stream?after=1", String::new()),
        ("/stream?after=1", stream([], None)),
        ("/events?after=1", page([2])),
        ("/result", reply(200, success("done"))),
        ("/events?after=2", page([3])),
        ("/events?after=3", page([])),
    ]);
    assert_eq!(script.await.follow(PATIENCE).await, (vec![1, 2, 3], succeeded("done")));
}

#[tokio::test]
async fn a_result_that_is_too_long_for_the_stream_comes_by_polling() {
    let output = "x".repeat(3 << 19);
    let script = Script::of(vec![
        ("/stream?after=0", stream([1], Some(success(&output)))),
        ("/events?after=1", page([])),
        ("/result", reply(200, success(&output))),
        ("/events?after=1", page([])),
    ]);
    assert!(script.await.follow(PATIENCE).await == (vec![1], succeeded(&output)));
}

#[tokio::test]
async fn a_gap_is_a_breach_and_the_events_before_it_are_kept() {
    let script = Script::of(vec![no_stream(), ("/events?after=0", page([1, 3]))]);
    let (seen, end) = script.await.follow(PATIENCE).await;
    assert_eq!((seen, end), (vec![1], Err(reply::breach("its events have a gap"))));
}

#[tokio::test]
async fn a_lost_execution_is_told_from_a_missing_stream() {
    let lost = reply(404, json!({"code": "EXECUTION_NOT_FOUND"}));
    let script = Script::of(vec![("/stream?after=0", lost)]);
    assert_eq!(script.await.follow(PATIENCE).await.1, Err(HostError::Lost));
}

#[tokio::test]
async fn a_host_is_away_only_once_the_patience_has_run_out() {
    let (patience, began) = (Duration::from_millis(600), std::time::Instant::now());
    let failing = ("/events?after=0", reply(503, json!({})));
    let (_, end) = Script::of(vec![no_stream(), failing]).await.follow(patience).await;
    assert!(matches!(end, Err(HostError::Away(_))) && began.elapsed() >= patience, "{end:?}");
}

#[tokio::test]
async fn a_refusal_is_sorted_by_its_status_and_never_quotes_the_id() {
    let said = json!({"code": "NO", "detail": format!("{}{ID}", "x".repeat(460))});
    let alpha = "Fenced-Runtime-Interface: fenced.runtime.interface/v1alpha1\r\n";
    for (header, status, expected) in [
        (FENCED, 429, "Busy"),
        (FENCED, 422, "Refused"),
        (FENCED, 307, "Refused"),
        (AGENTOS, 504, "Away"),
        ("", 502, "Away"),
        ("", 202, "Refused"),
        (alpha, 202, "Refused"),
    ] {
        let script = Script::of(vec![("executions:start", reply_as(header, status, &said))]).await;
        let error = format!("{:?}", script.execution.start(&json!({})).await.unwrap_err());
        assert!(error.starts_with(expected) && !error.contains(&ID[..8]), "{status}: {error}");
    }
}

#[tokio::test]
async fn a_checkpoint_has_its_three_keys_and_is_of_this_execution() {
    let whole =
        json!({"schemaVersion": "a/v1", "state": null, "createdAt": "2026-01-01T00:00:00Z"});
    let mut more = whole.clone();
    more["extra"] = true.into();
    let replies = [
        json!({"executionId": ID, "checkpoint": more}),
        json!({"executionId": "another", "checkpoint": whole}),
        json!({"executionId": ID, "checkpoint": {"schemaVersion": "a/v1", "createdAt": "now"}}),
    ];
    let script = Script::of(replies.map(|it| (":checkpoint", reply(200, it))).into()).await;
    assert_eq!(script.execution.checkpoint().await, Ok(whole));
    for _ in 0..2 {
        assert!(matches!(script.execution.checkpoint().await, Err(HostError::Refused(_))));
    }
}
