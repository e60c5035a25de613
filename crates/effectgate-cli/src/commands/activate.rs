//! `activate`: showing what the file changes, and making it the active configuration.

use std::io::{self, IsTerminal};

use effectgate::Gate;
use effectgate::internal::text::visible;
use effectgate::internal::{Activation, Cancellation, Opener, opened_by};
use serde_json::json;

use super::maintenance;
use crate::cli::Global;
use crate::exit::{Exit, Outcome};
use crate::render::{self, counted};

pub(super) async fn run(global: &Global, yes: bool) -> Outcome {
    // Until the answer is yes, this only looks.
    let gate = opened_by(Gate::builder(maintenance::config(global)?), Opener::Look).open().await?;
    let outcome = activate(global, &gate, yes).await;
    gate.close().await;
    outcome
}

async fn activate(global: &Global, gate: &Gate, yes: bool) -> Outcome {
    let mut activation = Activation::preview(gate).await?;
    loop {
        let has_effect = activation.comparison.is_some() || !activation.cancellations.is_empty();
        // A script goes on even if calls are cancelled, or any agent could block a stricter policy by
        // leaving a call held.
        let asks = has_effect && !yes && io::stdin().is_terminal();
        // It goes where the question does, so that no redirection can hide it.
        let show = if asks || global.json { render::tell } else { render::print };
        if has_effect {
            show(&words(&activation));
        }
        if asks && !render::confirm("Activate it?").await {
            render::tell("Not activated. Nothing has changed.");
            return Ok(Exit::Waiting);
        }
        if asks && let Some(latest) = activation.outdated_by().await? {
            activation = latest;
        } else if activation.commit().await? {
            return report(global, &activation);
        } else {
            activation = activation.again().await?;
        }
        render::tell("\nThe active configuration or the held calls have just changed.\n");
    }
}

fn words(Activation { comparison, cancellations, .. }: &Activation) -> String {
    let mut text = String::new();
    if let Some(comparison) = comparison {
        // A name stays on its own line, and so cannot forge another.
        let lines: Vec<_> = comparison.lines().iter().map(|it| visible(it).into_owned()).collect();
        text += &format!("What changes:\n{}\n", render::indented(&lines.join("\n")));
    }
    if cancellations.is_empty() {
        return text + "No held call is cancelled.";
    }
    let row = |Cancellation { id, tenant, agent, tool, plan, reason }: &Cancellation| {
        let step = plan.map(|plan| format!("; it is a step of {plan}")).unwrap_or_default();
        [id.to_string(), tenant.clone(), agent.clone(), tool.clone(), format!("{reason}{step}")]
    };
    let table =
        render::headed(["CALL", "TENANT", "AGENT", "TOOL", "WHY"], cancellations.iter().map(row));
    let count = counted(cancellations.len(), "held call");
    format!("{text}It cancels {count}, for good:\n{}", render::indented(&table))
}

fn report(global: &Global, activation: &Activation) -> Outcome {
    let Activation { comparison, cancellations, .. } = activation;
    let value = json!({
        "active": true,
        "changed": comparison.is_some(),
        "changes": comparison.as_ref().map_or(&[][..], |it| &it.edits),
        "cancelled": cancellations,
    });
    let words = match comparison {
        Some(_) => {
            "This configuration is active. Each running gate refuses calls until its own file matches, and then takes it up."
        }
        None => "This configuration was the active one already.",
    };
    maintenance::report(global, &value, words)
}
