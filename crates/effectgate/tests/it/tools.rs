//! Tools that are Rust closures.

use std::sync::Arc;
use std::time::Duration;

use effectgate::{Call, CallRequest, Code, Delivery, State, Tool, ToolError};
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::support::{Bank, Site, approve, call, outcome, refund, schema, soon, stored};

/// An allowed call to `tool`, and its retry.
async fn call_twice(tool: Tool) -> [Call; 2] {
    let site = Site::new();
    let gate = site.gate().tool(tool).open().await.unwrap();
    let calls = [call(&gate, "trusted", refund(7)).await, call(&gate, "trusted", refund(7)).await];
    gate.close().await;
    calls
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rust_write_runs_once_however_many_ask_for_it() {
    let (site, bank) = (Site::new(), Bank::default());
    let gate = site.gate().tool(bank.tool()).open().await.unwrap();
    let racing = (0..20).map(|_| {
        let gate = gate.clone();
        async move { call(&gate, "trusted", refund(7)).await }
    });
    let calls = racing.collect::<JoinSet<_>>().join_all().await;
    gate.close().await;

    assert_eq!(calls.iter().filter(|call| !call.replayed).count(), 1);
    for call in calls {
        assert_eq!(bank.runs(), [call.id]);
        assert_eq!(call.result.unwrap().body, json!({"refunded": 7}));
    }
}

#[tokio::test]
async fn a_held_rust_write_runs_on_approval_with_what_was_shown() {
    let (site, bank) = (Site::new(), Bank::default());
    let echo = bank.tool_that(|call| async move { Ok(json!([call.agent, call.arguments])) });
    let gate = site.gate().tool(echo).open().await.unwrap();
    let held =
        call(&gate, "support", CallRequest::new("bank_refund", json!({"amount": "7"}))).await;
    assert_eq!((held.state, bank.runs()), (State::Pending, vec![]));
    let shown = gate.operator().get(held.id).await.unwrap().arguments;
    assert_eq!(shown, Some(json!({"amount": 7})));

    approve(&gate, &held).await;
    assert_eq!(outcome(&gate, &held).await.result.unwrap().body, json!(["support", shown]));
    assert_eq!(bank.runs(), [held.id]);
}

#[tokio::test]
async fn a_certain_failure_may_be_tried_again() {
    let bank = Bank::default();
    let [first, second] =
        call_twice(bank.tool_that(|_| async { Err(ToolError::failed("no funds")) })).await;
    assert_eq!((first.state, first.delivery), (State::Failed, Delivery::ResponseReceived));
    assert_eq!(first.result.unwrap().body, "no funds");
    assert_ne!(first.id, second.id);
    assert_eq!(bank.runs(), [first.id, second.id]);
}

#[tokio::test]
async fn a_write_in_doubt_is_unknown_and_never_runs_again() {
    let bank = Bank::default();
    let doubts = [
        (bank.tool_that(|_| async { Err(ToolError::unknown("lost")) }), Delivery::ResponseReceived),
        (bank.tool_that(|_| async { Ok(json!("x".parse::<u8>()?)) }), Delivery::ResponseReceived),
        (bank.tool_that(|_| async { panic!("on purpose") }), Delivery::SentOutcomeUnknown),
        (
            bank.tool_that(|_| std::future::pending()).timeout(Duration::from_millis(200)),
            Delivery::SentOutcomeUnknown,
        ),
    ];
    let mut expected = Vec::new();
    for (tool, delivery) in doubts {
        let [first, retry] = call_twice(tool).await;
        assert_eq!((first.state, first.delivery), (State::Unknown, delivery));
        assert!(!first.error.unwrap().retryable);
        assert_eq!((retry.id, retry.state, retry.replayed), (first.id, State::Unknown, true));
        expected.push(first.id);
        assert_eq!(bank.runs(), expected);
    }
}

#[tokio::test]
async fn a_read_that_panics_has_failed_and_is_not_stored() {
    let site = Site::new();
    let balance = Tool::read("bank_balance", schema(), |_| async { panic!("on purpose") });
    let gate = site.gate().tool(balance).open().await.unwrap();
    let read = call(&gate, "support", CallRequest::new("bank_balance", json!({"amount": 1}))).await;
    assert_eq!(read.state, State::Failed);
    assert!(read.error.unwrap().retryable);
    assert_eq!(stored(&gate).await, []);
}

#[tokio::test]
async fn wrong_arguments_never_reach_the_closure() {
    let (site, bank) = (Site::new(), Bank::default());
    let gate = site.gate().tool(bank.tool()).open().await.unwrap();
    let request = CallRequest::new("bank_refund", json!({"amount": "seven"}));
    let refusal = gate.agent("trusted").unwrap().call(request).await.unwrap_err();
    assert_eq!((refusal.code, bank.runs()), (Code::InvalidArguments, vec![]));
}

#[tokio::test]
async fn dropping_the_callers_future_does_not_interrupt_a_send() {
    let (site, bank) = (Site::new(), Bank::default());
    let signals = Arc::new([Notify::new(), Notify::new()]);
    let [started, may_finish] = &*signals;
    let slow = bank.tool_that({
        let signals = Arc::clone(&signals);
        move |_| {
            let signals = Arc::clone(&signals);
            async move {
                let [started, may_finish] = &*signals;
                started.notify_one();
                may_finish.notified().await;
                Ok(json!("done"))
            }
        }
    });
    let gate = site.gate().tool(slow).open().await.unwrap();

    tokio::select! {
        early = call(&gate, "trusted", refund(7)) => panic!("it ended before its tool: {early:?}"),
        () = soon(started.notified()) => {}
    }
    may_finish.notify_one();

    let sent = outcome(&gate, &stored(&gate).await[0]).await;
    assert_eq!((sent.state, bank.runs()), (State::Succeeded, vec![sent.id]));
    assert_eq!(sent.result.unwrap().body, "done");
}
