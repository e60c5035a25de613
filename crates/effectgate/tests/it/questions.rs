//! A Rust tool puts a question to a person.

use std::time::Duration;

use effectgate::{
    Call, CallRequest, Code, Finding, Gate, Question, Recovery, State, Tool, ToolError,
};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::support::{Bank, Site, call, outcome, refund, schema, soon, stored};

fn sure() -> Question {
    Question::new("Are you sure?").choices(["yes", "no"])
}

fn asking(bank: &Bank) -> Tool {
    bank.tool_that(|call| async move {
        call.ask(sure()).await.map_err(|_| ToolError::failed("nobody said"))
    })
}

fn begin(gate: &Gate, amount: u64) -> JoinHandle<Call> {
    let gate = gate.clone();
    tokio::spawn(async move { call(&gate, "trusted", refund(amount)).await })
}

/// The newest question, once `count` of them wait.
async fn question(gate: &Gate, count: usize) -> Call {
    soon(async {
        loop {
            let mut pending = stored(gate).await;
            pending.retain(|it| it.state == State::Pending);
            if pending.len() == count {
                return pending.remove(0);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await
}

#[tokio::test]
async fn a_tool_waits_past_its_time_out_for_an_answer_that_fits() {
    let (site, bank) = (Site::new(), Bank::default());
    let tool = asking(&bank).timeout(Duration::from_millis(300));
    let gate = site.gate().tool(tool).open().await.unwrap();
    let (running, asked) = (begin(&gate, 7), question(&gate, 1).await);
    // Only time itself can pass the time-out.
    tokio::time::sleep(Duration::from_millis(400)).await;
    let misfit = gate.operator().respond(asked.id, json!("maybe")).await.unwrap_err();
    assert_eq!(misfit.code, Code::InvalidArguments);
    gate.operator().respond(asked.id, json!("no")).await.unwrap();
    let done = soon(running).await.unwrap();
    assert_eq!((done.result.unwrap().body, bank.runs()), (json!("no"), vec![done.id]));
}

#[tokio::test]
async fn calls_that_ask_in_the_same_words_each_get_their_own_answer() {
    let (site, bank) = (Site::new(), Bank::default());
    let gate = site.gate().tool(asking(&bank)).open().await.unwrap();
    let own = call(&gate, "trusted", CallRequest::question(&sure())).await;
    let (small, first) = (begin(&gate, 1), question(&gate, 2).await);
    let (large, second) = (begin(&gate, 9000), question(&gate, 3).await);
    gate.operator().respond(own.id, json!("yes")).await.unwrap();
    gate.operator().respond(first.id, json!("yes")).await.unwrap();
    gate.operator().reject(second.id, None).await.unwrap();
    assert_eq!(soon(small).await.unwrap().result.unwrap().body, "yes");
    assert_eq!(soon(large).await.unwrap().state, State::Failed);

    // Nor does one call's refusal speak for the next.
    let (next, third) = (begin(&gate, 2), question(&gate, 1).await);
    gate.operator().respond(third.id, json!("no")).await.unwrap();
    assert_eq!(soon(next).await.unwrap().result.unwrap().body, "no");
}

#[tokio::test]
async fn a_question_outlives_its_gate_and_a_lookup_gets_its_answer() {
    let lookup =
        Recovery::by_lookup(|call| async move { call.ask(sure()).await.map(Finding::Happened) });
    let tool =
        Tool::write("bank_refund", schema(), lookup, |call| async move { call.ask(sure()).await });
    let site = Site::new();
    let gate = site.gate().tool(tool.clone()).open().await.unwrap();
    let (running, asked) = (begin(&gate, 7), question(&gate, 1).await);
    soon(gate.close()).await;
    let interrupted = soon(running).await.unwrap();
    assert_eq!(interrupted.state, State::Unknown);

    let gate = site.gate().tool(tool).open().await.unwrap();
    gate.operator().respond(asked.id, json!("yes")).await.unwrap();
    assert_eq!(outcome(&gate, &interrupted).await.result.unwrap().body, "yes");
    assert_eq!(stored(&gate).await.len(), 2);
}
