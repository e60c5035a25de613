//! The options of the commands that make, list and decide calls.

use std::time::Duration;

use clap::Args;
use effectgate::State;

use super::{duration, word};

#[derive(Args)]
pub(crate) struct CallArgs {
    /// The tool's name, or its route as in "shop:POST /refunds"
    pub(crate) tool: String,
    /// Arguments, as in `id=7` or `body.amount=5`. The tool's schema decides each value's type; `name:=JSON` gives any JSON
    #[arg(value_name = "NAME=VALUE")]
    pub(crate) pairs: Vec<String>,
    /// Arguments as a JSON object, or `@FILE` for a file that holds one
    #[arg(long, value_name = "JSON")]
    pub(crate) args: Option<String>,
}

/// Which part of a result to show.
#[derive(Args)]
pub(crate) struct ShapeArgs {
    /// Show only these dotted paths of the result, as in `data.id,data.status`
    #[arg(long, value_name = "PATHS")]
    pub(crate) fields: Option<String>,
    /// Skip this many items of the result's list
    #[arg(long)]
    pub(crate) offset: Option<usize>,
    /// Show at most this many items of the result's list
    #[arg(long)]
    pub(crate) limit: Option<usize>,
}

#[derive(Args)]
pub(crate) struct Listing {
    /// Only calls in this state, such as `pending` or `unknown`
    #[arg(long, value_parser = word::<State>)]
    pub(crate) state: Option<State>,
    /// Only calls to this tool
    #[arg(long)]
    pub(crate) tool: Option<String>,
    /// Only calls of this session
    #[arg(long)]
    pub(crate) session: Option<String>,
    /// Only the steps of this plan
    #[arg(long, value_name = "ID")]
    pub(crate) plan: Option<String>,
    #[command(flatten)]
    pub(crate) page: Page,
}

#[derive(Args)]
pub(crate) struct Page {
    /// The most rows to list
    #[arg(long, default_value_t = 100)]
    pub(crate) limit: usize,
    /// Continue from the cursor that an earlier list ended with
    #[arg(long)]
    pub(crate) cursor: Option<String>,
}

impl Page {
    /// The query that asks for this page of a list with these `filters`.
    pub(crate) fn query<const N: usize>(self, filters: [Parameter; N]) -> Vec<Parameter> {
        [&filters[..], &[("cursor", self.cursor), ("limit", Some(self.limit.to_string()))]].concat()
    }
}

/// A parameter of a query. It is left out if it has no value.
type Parameter = (&'static str, Option<String>);

#[derive(Args)]
pub(crate) struct IdAndReason {
    /// The id of the call, plan or run. For a call or a plan, a beginning that no other id has is enough
    pub(crate) id: String,
    /// The reason for the decision. It goes into the audit log, and the agent may read it
    #[arg(long)]
    pub(crate) reason: Option<String>,
}

#[derive(Args)]
pub(crate) struct Approval {
    /// The id, or a beginning that no other id has. Without it, this lists what waits
    pub(crate) id: Option<String>,
    /// The reason for the decision. It goes into the audit log, and the agent may read it
    #[arg(long, requires = "id")]
    pub(crate) reason: Option<String>,
    /// Do not ask for confirmation
    #[arg(long, short, requires = "id")]
    pub(crate) yes: bool,
    /// Approve only if the approval still has this digest
    #[arg(long, requires = "id")]
    pub(crate) digest: Option<String>,
    /// How long to wait for the outcome
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = duration)]
    pub(crate) wait: Duration,
}

#[derive(Args)]
#[group(requires = "id")]
pub(crate) struct GrantArgs {
    /// Also allow further calls by this agent to this tool. Any option below implies it
    #[arg(long)]
    pub(crate) grant: bool,
    /// How many further calls the grant covers, up to 10,000 [default: 100]
    #[arg(long)]
    pub(crate) uses: Option<u32>,
    /// How long the grant lasts, up to 30d [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) ttl: Option<Duration>,
    /// Cover only calls for which this CEL condition over `args` holds
    #[arg(long, value_name = "CONDITION")]
    pub(crate) when: Option<String>,
    /// Cover calls to any tool, by raising the agent to this call's level
    #[arg(long)]
    pub(crate) raise: bool,
}
