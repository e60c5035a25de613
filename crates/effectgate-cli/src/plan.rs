//! A new plan, as REST and MCP both take it.

use effectgate::{Error, PlanBudget, PlanRequest, Runner};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::rest::Seconds;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewPlan {
    calls: Vec<Step>,
    #[serde(default)]
    run: Runner,
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    budget: PlanBudget,
    idempotency_key: Option<String>,
    repeat_of: Option<String>,
    wait: Option<Seconds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Step {
    tool: String,
    arguments: Option<Value>,
}

impl NewPlan {
    pub(crate) fn into_request(self) -> Result<PlanRequest, Error> {
        let calls =
            self.calls.into_iter().map(|it| (it.tool, it.arguments.unwrap_or_else(|| json!({}))));
        let mut request = PlanRequest::new(calls);
        (request.run, request.read_only, request.budget) = (self.run, self.read_only, self.budget);
        request.idempotency_key = self.idempotency_key;
        request.repeat_of = self.repeat_of.map(|id| id.parse()).transpose()?;
        request.wait = self.wait.unwrap_or_default().0;
        Ok(request)
    }
}
