//! The embedding program's say in a decision.

use effectgate::{Code, Decision, Effect, Origin, State};
use serde_json::json;
use tokio::sync::mpsc;

use crate::support::{Bank, Site, call, refund, soon, stored};

#[tokio::test]
async fn a_hook_can_only_tighten() {
    // What the policy alone allows, holds and denies.
    let proposals = [("trusted", 7), ("support", 7), ("trusted", 9001)];
    let (sent, held, denied) = (Ok(State::Succeeded), Ok(State::Pending), Err(Code::Denied));
    for (opinion, expected, runs) in [
        (Decision::Allow, [sent, held, denied], 1),
        (Decision::Ask, [held, held, denied], 0),
        (Decision::Deny, [denied, denied, denied], 0),
    ] {
        let (site, bank) = (Site::new(), Bank::default());
        let gate = site.gate().tool(bank.tool()).hook(move |_| async move { opinion });
        let gate = gate.open().await.unwrap();
        for ((agent, amount), expected) in proposals.into_iter().zip(expected) {
            let answer = gate.agent(agent).unwrap().call(refund(amount)).await;
            let answer = answer.map(|call| call.state).map_err(|refusal| refusal.code);
            assert_eq!(answer, expected, "{opinion:?} on {amount} from {agent}");
        }
        assert_eq!(bank.runs().len(), runs, "{opinion:?}");
    }
}

#[tokio::test]
async fn a_hook_that_panics_denies() {
    let (site, bank) = (Site::new(), Bank::default());
    let gate = site.gate().tool(bank.tool()).hook(|proposed| {
        assert_ne!(proposed.arguments["amount"], 1, "on purpose, before its future");
        async move {
            assert_ne!(proposed.arguments["amount"], 2, "on purpose, in its future");
            Decision::Allow
        }
    });
    let gate = gate.open().await.unwrap();
    for amount in [1, 2] {
        let refusal = gate.agent("trusted").unwrap().call(refund(amount)).await.unwrap_err();
        assert_eq!(refusal.code, Code::Denied);
    }
    assert_eq!((bank.runs(), stored(&gate).await), (vec![], vec![]));
    assert_eq!(call(&gate, "trusted", refund(3)).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_hook_sees_the_normalised_call_and_counts_in_a_preview() {
    let (site, bank) = (Site::new(), Bank::default());
    let (tell, mut told) = mpsc::unbounded_channel();
    let gate = site.gate().tool(bank.tool()).hook(move |proposed| {
        tell.send(proposed).unwrap();
        async { Decision::Ask }
    });
    let gate = gate.open().await.unwrap();
    let mut request = refund(7);
    request.arguments["amount"] = "7".into();

    assert!(gate.agent("trusted").unwrap().preview(request).await.unwrap().approval_required);
    let seen = soon(told.recv()).await.unwrap();
    assert_eq!([seen.tenant, seen.agent, seen.tool], ["default", "trusted", "bank_refund"]);
    assert_eq!((seen.effect, seen.origin), (Effect::Write, Origin::Library));
    assert_eq!(seen.arguments, json!({"amount": 7}));
}
