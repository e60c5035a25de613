//! `approve` with no id: all that waits for a person.

use std::collections::{BTreeSet, HashMap};

use effectgate::internal::ASK;
use effectgate::internal::text::clip;
use effectgate::{Call, CallPage, Plan, PlanState, State};
use serde::Deserialize;
use serde_json::Value;

use super::{Invocation, calls, ids};
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, cells, counted};

/// How much of one argument a row shows, and of all of them, in characters.
const MAX_VALUE: usize = 60;
const MAX_ABOUT: usize = 100;

#[derive(Deserialize)]
struct Inbox {
    calls: Vec<Call>,
    plans: Vec<Plan>,
    more: bool,
}

pub(super) async fn list(gate: &Invocation) -> Outcome {
    let inbox: Value = gate.client.get(&["inbox"], &[]).await?;
    if gate.json {
        render::print_json(&inbox);
        return Ok(Exit::Succeeded);
    }
    let Inbox { calls, plans, more } =
        serde_json::from_value(inbox).map_err(Failure::because("the answer cannot be read"))?;

    let (mut rows, start) = (Vec::new(), &gate.command);
    for (call, about) in calls.iter().zip(abouts(&calls)) {
        let id = ids::short(gate, call.id).await?;
        let command = match call.state {
            State::Unknown => format!("resolve {id} happened|did_not_happen"),
            _ if call.tool == ASK => format!("respond {id} ANSWER"),
            _ => format!("approve {id}"),
        };
        // The gate's own note comes first, so that no argument can pass for it.
        let about = format!("{} {about}", calls::note(call));
        rows.push(cells![format!("{start} {command}"), call.agent, call.tool, about.trim()]);
    }
    // A paused plan waits for one of the unknown calls above.
    for plan in plans.iter().filter(|plan| plan.state == PlanState::Pending) {
        let command = format!("{start} plan approve {}", ids::short(gate, plan.id).await?);
        let steps: CallPage =
            gate.client.get(&["calls"], &[("plan", Some(plan.id.to_string()))]).await?;
        let tools: BTreeSet<_> = steps.calls.iter().map(|call| call.tool.as_str()).collect();
        let about =
            format!("{}: {}", counted(plan.steps, "call"), Vec::from_iter(tools).join(", "));
        rows.push(cells![command, plan.agent, "(a plan)", clip(&about, MAX_ABOUT)]);
    }

    let rest = format!(
        "\nMore is waiting; `{start} calls --state pending` and `{start} plan list` have it all."
    );
    render::print(&match rows.is_empty() {
        true => "Nothing is waiting.".to_owned(),
        false => {
            let table = render::headed(["TO DECIDE", "AGENT", "TOOL", "ABOUT"], rows.into_iter());
            table + if more { &rest } else { "" }
        }
    });
    Ok(Exit::Succeeded)
}

/// Each call's arguments in short. Those that tell it from the other calls come first.
fn abouts(calls: &[Call]) -> Vec<String> {
    let pair = |(path, value): (String, &Value)| {
        format!("{}={}", clip(&path, MAX_VALUE), clip(&value.to_string(), MAX_VALUE))
    };
    let pairs = |call: &Call| match &call.arguments {
        Some(Value::Object(members)) if members.is_empty() => Vec::new(),
        Some(arguments) => render::leaves(arguments).into_iter().map(pair).collect(),
        None => vec![format!("(too large to list; made at {:.0})", call.created_at)],
    };
    let all: Vec<Vec<String>> = calls.iter().map(pairs).collect();
    let mut uses = HashMap::<&String, usize>::new();
    all.iter().flatten().for_each(|pair| *uses.entry(pair).or_default() += 1);
    let about = |pairs: &Vec<String>| {
        let mut pairs = pairs.clone();
        pairs.sort_by_key(|pair| uses.get(pair).copied());
        clip(&pairs.join(" "), MAX_ABOUT).into_owned()
    };
    all.iter().map(about).collect()
}
