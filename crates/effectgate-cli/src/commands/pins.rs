//! `pin`.

use effectgate::internal::not_withheld;
use effectgate::internal::text::visible;
use effectgate::{Difference, ToolChange};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Invocation;
use crate::cli::PinCommand;
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

#[derive(Serialize, Deserialize)]
struct List {
    changes: Vec<ToolChange>,
}

pub(super) async fn run(gate: &Invocation, command: PinCommand) -> Outcome {
    let list: List = gate.client.get(&["pins"], &[]).await?;
    let PinCommand::Accept { tool, tenant, digest, yes } = command else {
        gate.print(&list, |List { changes }| match changes.as_slice() {
            [] => "No tool is withheld.".to_owned(),
            _ => {
                changes.iter().map(shown).collect::<Vec<_>>().join("\n")
                    + "\nNext: effectgate pin accept TOOL"
            }
        });
        return Ok(Exit::Succeeded);
    };
    let is_meant = |it: &&ToolChange| {
        it.tool == tool && tenant.as_ref().is_none_or(|tenant| *tenant == it.tenant)
    };
    let change = match list.changes.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [] => return Err(not_withheld().into()),
        [change] => change,
        _ => {
            return Err(Failure::usage(
                "it is withheld in several tenants; name one with --tenant",
            ));
        }
    };
    if !gate.confirm(&shown(change), "Accept the new definition?", yes).await {
        render::tell("Not accepted. The new definition is not in use.");
        return Ok(Exit::Waiting);
    }
    let body =
        json!({"tenant": change.tenant, "digest": digest.as_ref().unwrap_or(&change.digest)});
    let accepted: Value = gate.client.post(&["pins", &tool, "accept"], &body).await?;
    gate.print(&accepted, |_| format!("The new definition of {tool} is in use."));
    Ok(Exit::Succeeded)
}

/// As JSON, each value keeps to one line, so a server cannot forge another.
fn shown(ToolChange { tenant, tool, digest, since, differences, .. }: &ToolChange) -> String {
    let lines = differences.iter().map(|Difference { path, pinned, offered, .. }| {
        format!("  {}\n    - {pinned}\n    + {offered}\n", visible(path))
    });
    let lines: String = lines.collect();
    format!("{tool}, in the tenant {tenant}, changed at {since:.0}\n  digest {digest}\n{lines}")
}
