//! `doctor`: what is wrong, or unwise, in the configuration.

use effectgate::internal::text::{clip, visible};
use effectgate::internal::{Finding, Severity, examine};
use serde_json::json;

use super::{accepted, init};
use crate::cli::Global;
use crate::exit::{Exit, Outcome};
use crate::render::{self, counted};

/// The most items that a finding shows on a terminal, and their length in characters.
const MAX_ITEMS: usize = 10;
const MAX_ITEM_LENGTH: usize = 240;

pub(super) async fn run(global: &Global) -> Outcome {
    let findings = examine(accepted::draft(global).await?, init::review).await?;
    let [errors, warnings] = [Severity::Error, Severity::Warning]
        .map(|severity| findings.iter().filter(|it| it.severity == severity).count());
    if global.json {
        render::print_json(&json!({"findings": findings}));
    } else {
        let text = findings.iter().map(words);
        let total = format!("{}, {}.", counted(errors, "error"), counted(warnings, "warning"));
        render::print(&text.chain([total]).collect::<Vec<_>>().join("\n"));
    }
    Ok(if errors == 0 { Exit::Succeeded } else { Exit::Failed })
}

/// Whatever came from a description stays on its own line, and so cannot forge a finding.
fn words(Finding { severity, message, items, lines, .. }: &Finding) -> String {
    let label = match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "note",
    };
    let mut text = format!("{label}: {}\n", visible(message));
    let (shown, rest) = items.split_at(items.len().min(MAX_ITEMS));
    for item in shown {
        text += &format!("  {}\n", visible(&clip(item, MAX_ITEM_LENGTH)));
    }
    if !rest.is_empty() {
        text += &format!("  and {} more, which --json lists\n", rest.len());
    }
    if !lines.is_empty() {
        text += "\n";
        text.extend(lines.lines().map(|line| format!("      {}\n", visible(line))));
    }
    text
}
