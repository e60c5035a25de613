use std::fs;
use std::sync::Arc;
use std::time::Duration;

use effectgate::{
    Builder, Call, CallFilter, CallId, CallRequest, Config, Gate, Tool, ToolCall, ToolError,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Only a broken gate takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// The writes of `support` are held, and those of `trusted` allowed.
const CONFIG: &str = "
sources: {}
agents:
  support: {rate: off}
  trusted: {rate: off, level: high}
policy:
  - {when: 'args.amount > 9000', decision: deny, message: Too much.}
";

/// A configuration and its data, on which any number of gates can open.
pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("effectgate.yaml"), CONFIG).unwrap();
        Self(folder)
    }

    pub(crate) fn gate(&self) -> Builder {
        Gate::builder(Config::load(self.0.path().join("effectgate.yaml")).unwrap())
    }
}

/// Makes the tool `bank_refund`, and counts its runs from the inside.
#[derive(Clone, Default)]
pub(crate) struct Bank(Arc<Mutex<Vec<CallId>>>);

impl Bank {
    pub(crate) fn tool(&self) -> Tool {
        self.tool_that(|call| async move { Ok(json!({"refunded": call.arguments["amount"]})) })
    }

    pub(crate) fn tool_that<F>(&self, run: impl Fn(ToolCall) -> F + Send + Sync + 'static) -> Tool
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let runs = Arc::clone(&self.0);
        Tool::write("bank_refund", schema(), effectgate::Recovery::by_person(), move |call| {
            runs.lock().push(call.id);
            run(call)
        })
    }

    pub(crate) fn runs(&self) -> Vec<CallId> {
        self.0.lock().clone()
    }
}

pub(crate) fn schema() -> Value {
    json!({"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]})
}

pub(crate) fn refund(amount: u64) -> CallRequest {
    CallRequest::new("bank_refund", json!({"amount": amount}))
}

pub(crate) async fn call(gate: &Gate, agent: &str, request: CallRequest) -> Call {
    gate.agent(agent).unwrap().call(request).await.unwrap()
}

pub(crate) async fn approve(gate: &Gate, held: &Call) {
    gate.operator().approve(held.id, &held.approval.as_ref().unwrap().digest, None).await.unwrap();
}

pub(crate) async fn outcome(gate: &Gate, call: &Call) -> Call {
    gate.operator().wait(call.id, PATIENCE).await.unwrap()
}

pub(crate) async fn stored(gate: &Gate) -> Vec<Call> {
    gate.operator().list(CallFilter::default()).await.unwrap().calls
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap()
}
