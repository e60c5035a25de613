//! Rust tools that find out for themselves what became of a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use effectgate::{Call, CallId, Finding, Recovery, State, Tool, ToolError};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Site, approve, call, outcome, refund, schema, soon};

type Keys = Arc<Mutex<Vec<CallId>>>;

/// A write that never learns its outcome, and the key of each of its runs.
fn doubtful(recovery: Recovery) -> (Tool, Keys) {
    let keys = Keys::default();
    let runs = Arc::clone(&keys);
    let tool = Tool::write("bank_refund", schema(), recovery, move |call| {
        runs.lock().push(call.key);
        async { Err(ToolError::unknown("the line went dead")) }
    });
    (tool, keys)
}

fn evidence(call: &Call) -> Value {
    json!(call.resolution)["evidence"].clone()
}

#[tokio::test]
async fn a_lookup_that_finds_the_effect_gives_the_result_and_the_tool_runs_once() {
    let (tool, runs) = doubtful(Recovery::by_lookup(|call| async move {
        Ok(Finding::Happened(json!([call.key, call.arguments])))
    }));
    let site = Site::new();
    let gate = site.gate().tool(tool).open().await.unwrap();
    let found = outcome(&gate, &call(&gate, "trusted", refund(7)).await).await;
    assert_eq!((found.state, evidence(&found)), (State::Succeeded, json!("lookup")));
    assert_eq!(found.result.unwrap().body, json!([found.id, {"amount": 7}]));
    assert_eq!(call(&gate, "trusted", refund(7)).await.id, found.id);
    gate.close().await;
    assert_eq!(*runs.lock(), [found.id]);
}

#[tokio::test]
async fn a_lookup_that_errs_or_panics_settles_nothing_and_is_asked_again() {
    let asked = AtomicUsize::new(0);
    let (tool, runs) = doubtful(Recovery::by_lookup(move |_| {
        let turn = asked.fetch_add(1, Ordering::SeqCst);
        async move {
            match turn {
                0 => Err(ToolError::failed("the bank is closed")),
                1 => panic!("a faulty lookup"),
                _ => Ok(Finding::Happened(json!(turn))),
            }
        }
    }));
    let site = Site::new();
    let gate = site.gate().tool(tool).open().await.unwrap();
    let found = outcome(&gate, &call(&gate, "trusted", refund(7)).await).await;
    gate.close().await;
    assert_eq!((found.state, found.result.unwrap().body), (State::Succeeded, json!(2)));
    assert_eq!(*runs.lock(), [found.id]);
}

#[tokio::test]
async fn absence_counts_only_late_and_the_next_try_asks_and_has_the_same_key() {
    let wait = Duration::from_secs(1);
    let absent = Recovery::by_lookup(|_| async { Ok(Finding::Absent) }).absent_after(wait);
    let (tool, runs) = doubtful(absent);
    let site = Site::new();
    let gate = site.gate().tool(tool.timeout(wait)).open().await.unwrap();
    let start = Instant::now();
    let lost = call(&gate, "trusted", refund(7)).await;
    let lost = gate.operator().wait(lost.id, Duration::from_secs(90)).await.unwrap();
    assert_eq!((lost.state, evidence(&lost)), (State::Failed, json!("absence")));
    assert!(start.elapsed() >= wait * 2);

    let next = call(&gate, "trusted", refund(7)).await;
    assert_eq!((next.state, runs.lock().len()), (State::Pending, 1));
    approve(&gate, &next).await;
    soon(async {
        while runs.lock().len() < 2 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    gate.close().await;
    assert_eq!(*runs.lock(), [lost.id, lost.id]);
}
