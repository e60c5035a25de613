//! `grant`.

use std::time::Duration;

use effectgate::{Grant, GrantPage};
use serde_json::{Value, json};

use super::Invocation;
use crate::cli::GrantCommand;
use crate::exit::{Exit, Failure};
use crate::render;

pub(super) async fn run(gate: &Invocation, command: GrantCommand) -> Result<Exit, Failure> {
    match command {
        GrantCommand::List { all, cursor } => {
            let query = [("state", all.then(|| "all".to_owned())), ("cursor", cursor)];
            gate.print(&gate.client.get(&["grants"], &query).await?, grants);
        }
        GrantCommand::Revoke { id } => {
            let grant = gate.client.post(&["grants", &id, "revoke"], &json!({})).await?;
            gate.print(&grant, |Grant { id, state, .. }| format!("{id} is now {state}."));
        }
        GrantCommand::Budgets => gate.print(&gate.client.get(&["budgets"], &[]).await?, budgets),
    }
    Ok(Exit::Succeeded)
}

fn grants(GrantPage { grants, next_cursor, .. }: &GrantPage) -> String {
    let row = |grant: &Grant| {
        [
            grant.id.to_string(),
            grant.state.to_string(),
            grant.agent.clone(),
            grant.tool.clone().unwrap_or(format!("any up to {}", grant.level)),
            format!("{} of {}", grant.uses_left, grant.uses),
            format!("{:.0}", grant.expires_at),
            grant.when.clone().unwrap_or_default(),
        ]
    };
    let head = ["GRANT", "STATE", "AGENT", "TOOL", "LEFT", "UNTIL", "WHEN"];
    render::page("grants", head, grants.iter().map(row), next_cursor.as_deref())
}

fn budgets(list: &Value) -> String {
    let Some(budgets) = list["budgets"].as_array().filter(|all| !all.is_empty()) else {
        return "No rule has a budget.".to_owned();
    };
    let row = |budget: &Value| {
        let text = |name: &str, or: &str| budget[name].as_str().unwrap_or(or).to_owned();
        let per = Duration::try_from_secs_f64(budget["per"].as_f64().unwrap_or_default())
            .unwrap_or_default();
        [
            text("name", &budget["rule"].to_string()),
            text("tenant", ""),
            text("sum", "calls"),
            format!("{} of {}", budget["left"], budget["max"]),
            humantime::format_duration(per).to_string(),
            text("over", ""),
        ]
    };
    render::headed(["RULE", "TENANT", "OF", "LEFT", "PER", "OVER"], budgets.iter().map(row))
}
