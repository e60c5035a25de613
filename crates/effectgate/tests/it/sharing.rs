//! Several gates on one database.

use std::time::Duration;

use effectgate::{Code, State, Tool};
use serde_json::json;

use crate::support::{Bank, Site, approve, call, outcome, refund, schema};

#[tokio::test]
async fn a_gate_without_the_rust_tool_leaves_its_held_call_alone() {
    let (site, bank) = (Site::new(), Bank::default());
    let owner = site.gate().tool(bank.tool()).open().await.unwrap();
    let held = call(&owner, "support", refund(7)).await;
    owner.close().await;

    // A Rust tool of its own makes it review every held call as it opens.
    let other_tool = Tool::read("crm_find", schema(), |_| async { Ok(json!(null)) });
    let stranger = site.gate().tool(other_tool).open().await.unwrap();
    approve(&stranger, &held).await;
    let waiting = stranger.operator().wait(held.id, Duration::from_millis(500)).await.unwrap();
    assert_eq!((waiting.state, waiting.error), (State::Ready, None));

    let _owner = site.gate().tool(bank.tool()).open().await.unwrap();
    assert_eq!(outcome(&stranger, &held).await.state, State::Succeeded);
    assert_eq!(bank.runs(), [held.id]);
}

#[tokio::test]
async fn a_rust_tool_with_a_new_schema_does_not_get_the_old_ones_call() {
    let (site, bank) = (Site::new(), Bank::default());
    let before = site.gate().tool(bank.tool()).open().await.unwrap();
    let held = call(&before, "support", refund(7)).await;
    before.close().await;

    let in_euros = json!({"properties": {"amount": {"type": "number"}}});
    let changed =
        Tool::write("bank_refund", in_euros, effectgate::Recovery::by_person(), |_| async {
            Ok(json!(null))
        });
    let after = site.gate().tool(changed).open().await.unwrap();
    let call = after.operator().get(held.id).await.unwrap();
    assert_eq!((call.state, call.error.unwrap().code), (State::Cancelled, Code::Cancelled));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_gates_run_each_approved_call_once() {
    let (site, bank) = (Site::new(), Bank::default());
    let open = async || site.gate().tool(bank.tool()).open().await.unwrap();
    let gates = [open().await, open().await];

    let mut held = Vec::new();
    for (amount, gate) in (0..20).zip(gates.iter().cycle()) {
        let call = call(gate, "support", refund(amount)).await;
        approve(gate, &call).await;
        held.push(call);
    }
    for call in &held {
        assert_eq!(outcome(&gates[0], call).await.state, State::Succeeded);
    }
    for gate in &gates {
        gate.close().await;
    }
    assert_eq!(bank.runs(), held.iter().map(|call| call.id).collect::<Vec<_>>());
}
