//! `Session::stream`.

use std::fs;
use std::future::ready;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::ops::ControlFlow;
use std::sync::mpsc::{self, Sender};
use std::thread;

use effectgate::{CallRequest, Config, Gate, State};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::soon;

/// A gate whose service answers one request: with an event, and with a second once it is told to.
async fn chat() -> (Gate, Sender<()>, TempDir) {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
    let paths = json!({"/chat": {"post": {"operationId": "chat"}}});
    let description =
        json!({"openapi": "3.0.3", "info": {"title": "AI", "version": "1"}, "paths": paths});
    let source =
        json!({"openapi": "ai.json", "url": format!("http://{}", listener.local_addr().unwrap())});
    let config = json!({"sources": {"ai": source}, "agents": {"trusted": {"level": "high"}}});
    let path = folder.path().join("effectgate.yaml");
    fs::write(folder.path().join("ai.json"), description.to_string()).unwrap();
    fs::write(&path, config.to_string()).unwrap();

    let (go_on, told) = mpsc::channel();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: one\n\n")
            .unwrap();
        if told.recv().is_ok() {
            write!(stream, "data: two\n\n").unwrap();
        }
    });
    (Gate::open(Config::load(path).unwrap()).await.unwrap(), go_on, folder)
}

/// The events that the closure got, and the result's `stream`.
async fn listen(gate: &Gate, answer: impl Fn() -> ControlFlow<()>) -> (Vec<Value>, Value) {
    let (agent, mut heard) = (gate.agent("trusted").unwrap(), Vec::new());
    let call = agent.stream(CallRequest::new("ai_chat", json!({})), |event| {
        heard.push(json!(event)["data"].take());
        ready(answer())
    });
    let call = soon(call).await.unwrap();
    assert_eq!(call.state, State::Succeeded);
    (heard, json!(call.result.unwrap().stream))
}

#[tokio::test]
async fn an_event_comes_before_the_next_is_sent_and_a_replay_gives_both() {
    let (gate, go_on, _folder) = chat().await;
    let expected = (vec![json!("one"), json!("two")], json!({"events": 2, "end": "complete"}));
    let live = listen(&gate, || {
        let _ = go_on.send(());
        ControlFlow::Continue(())
    });
    assert_eq!(live.await, expected);
    assert_eq!(listen(&gate, || ControlFlow::Continue(())).await, expected);
}

#[tokio::test]
async fn aborting_ends_the_stream_and_the_call_has_succeeded() {
    let (gate, _never, _folder) = chat().await;
    let expected = (vec![json!("one")], json!({"events": 1, "end": "aborted"}));
    assert_eq!(listen(&gate, || ControlFlow::Break(())).await, expected);
}
