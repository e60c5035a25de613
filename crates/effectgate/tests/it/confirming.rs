//! A Rust tool gets what its `confirm` read, and never runs without it.

use std::sync::Arc;

use effectgate::{CallId, Code, Delivery, State, Tool, ToolError};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Bank, Site, approve, call, outcome, refund, stored};

/// It answers with its call's id and confirmation, and notes in `reads` each call that it confirms.
fn confirming(bank: &Bank, reads: &Arc<Mutex<Vec<CallId>>>) -> Tool {
    let reads = Arc::clone(reads);
    bank.tool_that(|call| async move { Ok(json!([call.id, call.confirmation])) }).confirm(
        move |call| {
            reads.lock().push(call.id);
            let read = json!({"read": reads.lock().len(), "of": call.arguments["amount"]});
            async move { Ok(read) }
        },
    )
}

#[tokio::test]
async fn it_is_read_once_and_handed_over_with_the_calls_id_after_a_restart() {
    let (site, bank, reads) = (Site::new(), Bank::default(), Arc::default());
    let gate = site.gate().tool(confirming(&bank, &reads)).open().await.unwrap();
    let held = call(&gate, "support", refund(7)).await;
    assert!(call(&gate, "support", refund(7)).await.replayed);
    gate.close().await;

    let gate = site.gate().tool(confirming(&bank, &reads)).open().await.unwrap();
    let shown = gate.operator().get(held.id).await.unwrap().review.unwrap().confirmation;
    assert_eq!(shown, Some(json!({"read": 1, "of": 7})));
    approve(&gate, &held).await;
    assert_eq!(outcome(&gate, &held).await.result.unwrap().body, json!([held.id, shown]));

    let allowed = call(&gate, "trusted", refund(8)).await;
    assert_eq!(allowed.result.unwrap().body, json!([allowed.id, {"read": 2, "of": 8}]));
    assert_eq!(*reads.lock(), [held.id, allowed.id]);
    assert_eq!(bank.runs(), [held.id, allowed.id]);
}

#[tokio::test]
async fn null_is_a_confirmation_too() {
    let (site, bank) = (Site::new(), Bank::default());
    let tool = bank.tool().confirm(|_| async { Ok(json!(null)) });
    let gate = site.gate().tool(tool).open().await.unwrap();
    let held = call(&gate, "support", refund(7)).await;
    approve(&gate, &held).await;
    assert_eq!(outcome(&gate, &held).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_call_that_cannot_be_confirmed_is_refused() {
    let bank = Bank::default();
    for tool in [
        bank.tool().confirm(|_| async { Err(ToolError::failed("no such order")) }),
        bank.tool().confirm(|_| async { panic!("on purpose") }),
    ] {
        let site = Site::new();
        let gate = site.gate().tool(tool).open().await.unwrap();
        for agent in ["support", "trusted"] {
            let refusal = gate.agent(agent).unwrap().call(refund(7)).await.unwrap_err();
            assert_eq!(refusal.code, Code::NotConfirmed);
        }
        assert_eq!((stored(&gate).await, bank.runs()), (vec![], vec![]));
    }
}

#[tokio::test]
async fn a_call_that_was_held_before_its_tool_had_a_confirm_does_not_run() {
    let (site, bank, reads) = (Site::new(), Bank::default(), Arc::default());
    let gate = site.gate().tool(bank.tool()).open().await.unwrap();
    let held = call(&gate, "support", refund(7)).await;
    gate.close().await;

    let gate = site.gate().tool(confirming(&bank, &reads)).open().await.unwrap();
    approve(&gate, &held).await;
    let ended = outcome(&gate, &held).await;
    assert_eq!((ended.state, ended.delivery), (State::Failed, Delivery::NotSent));
    assert_eq!((ended.error.unwrap().code, bank.runs()), (Code::NotConfirmed, vec![]));
}
