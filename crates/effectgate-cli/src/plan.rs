//! A new plan, as REST and MCP both take it.

use effectgate::{Error, PlanBudget, PlanRequest, Runner};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::rest::Seconds;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewPlan {
    /// The calls, in the order in which they are to be made.
    calls: Vec<Step>,
    #[serde(default)]
    run: Runner,
    /// Refuses the plan if it has a write.
    #[serde(default)]
    read_only: bool,
    #[serde(default)]
    budget: PlanBudget,
    /// Makes retries safe: the same key and calls always give the same plan.
    idempotency_key: Option<String>,
    /// The id of an earlier plan that this one repeats on purpose.
    repeat_of: Option<String>,
    /// How many seconds to wait for the plan to end.
    wait: Option<Seconds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Step {
    /// The tool's name or route.
    tool: String,
    /// The tool's arguments.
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
