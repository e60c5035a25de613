//! `grant`.

use std::time::Duration;

use effectgate::{Grant, GrantPage};
use serde_json::{Value, json};

use super::Invocation;
use crate::cli::GrantCommand;
use crate::exit::{Exit, Outcome};
use crate::render::{self, cells};

pub(super) async fn run(gate: &Invocation, command: GrantCommand) -> Outcome {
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
        let tool = grant.tool.clone().unwrap_or(format!("any up to {}", grant.level));
        let left = format!("{} of {}", grant.uses_left, grant.uses);
        let until = format!("{:.0}", grant.expires_at);
        let when = grant.when.as_deref().unwrap_or_default();
        cells![grant.id, grant.state, grant.agent, tool, left, until, when]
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
        let name = text("name", &budget["rule"].to_string());
        let left = format!("{} of {}", budget["left"], budget["max"]);
        let per = humantime::format_duration(per);
        cells![name, text("tenant", ""), text("sum", "calls"), left, per, text("over", "")]
    };
    render::headed(["RULE", "TENANT", "OF", "LEFT", "PER", "OVER"], budgets.iter().map(row))
}
