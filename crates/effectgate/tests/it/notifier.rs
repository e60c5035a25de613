//! Telling people of the calls that need them.

use std::error::Error;

use effectgate::{Call, Gate, Notifier, State, ToolError};
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::support::{Bank, Site, approve, call, outcome, refund, soon};

type Told = Result<(), Box<dyn Error + Send + Sync>>;

/// Passes on each notice, with the state in which another gate then finds the call.
struct Witness(Gate, UnboundedSender<(Call, Option<State>)>);

impl Notifier for Witness {
    async fn notify(&self, call: &Call) -> Told {
        let found = self.0.operator().get(call.id).await.ok();
        Ok(self.1.send((call.clone(), found.map(|call| call.state)))?)
    }
}

/// Panics over an amount of 1, and fails over any other.
struct Broken(UnboundedSender<Call>);

impl Notifier for Broken {
    async fn notify(&self, call: &Call) -> Told {
        self.0.send(call.clone())?;
        assert_ne!(call.arguments, Some(json!({"amount": 1})), "on purpose");
        Err("the pager is down".into())
    }
}

#[tokio::test]
async fn the_notifier_is_told_once_of_what_is_committed_and_needs_a_person() {
    let (site, bank) = (Site::new(), Bank::default());
    let (tell, mut told) = mpsc::unbounded_channel();
    let witness = Witness(site.gate().open().await.unwrap(), tell);
    let tool = bank.tool_that(|call| async move {
        if call.arguments["amount"] == 3 { Err(ToolError::unknown("lost")) } else { Ok(json!({})) }
    });
    let gate = site.gate().tool(tool).notifier(witness).open().await.unwrap();

    call(&gate, "trusted", refund(1)).await;
    let held = call(&gate, "support", refund(2)).await;
    call(&gate, "support", refund(2)).await;
    let lost = call(&gate, "trusted", refund(3)).await;
    gate.close().await;

    for (id, state, amount) in [(held.id, State::Pending, 2), (lost.id, State::Unknown, 3)] {
        let (notice, found) = told.try_recv().unwrap();
        assert_eq!((notice.id, notice.state, found), (id, state, Some(state)));
        assert_eq!(notice.arguments, Some(json!({"amount": amount})));
    }
    assert!(told.is_empty());
}

#[tokio::test]
async fn a_notifiers_failure_changes_nothing() {
    let (site, bank) = (Site::new(), Bank::default());
    let (tell, mut told) = mpsc::unbounded_channel();
    let gate = site.gate().tool(bank.tool()).notifier(Broken(tell)).open().await.unwrap();

    let mut held = Vec::new();
    for amount in [1, 2, 3] {
        let call = call(&gate, "support", refund(amount)).await;
        assert_eq!(soon(told.recv()).await.unwrap().id, call.id);
        held.push(call);
    }
    assert_eq!(bank.runs(), []);
    for call in &held {
        approve(&gate, call).await;
        assert_eq!(outcome(&gate, call).await.state, State::Succeeded);
    }
    assert_eq!(bank.runs().len(), 3);
}
