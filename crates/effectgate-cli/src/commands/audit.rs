//! `audit`.

use std::io;

use effectgate::internal::text::visible;
use effectgate::internal::{AuditPage, Verification};
use serde_json::Value;

use super::Invocation;
use crate::cli::{AuditCommand, Format};
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

const COLUMNS: [&str; 13] = [
    "position", "at", "action", "tenant", "agent", "tool", "call", "by", "why", "revision", "hash",
    "via", "token",
];

pub(super) async fn run(gate: &Invocation, command: AuditCommand) -> Outcome {
    match command {
        AuditCommand::Export { format, after } => {
            export(gate, format, after.map(|it| it.to_string())).await
        }
        AuditCommand::Verify { head } => {
            let found: Verification =
                gate.client.get(&["audit", "verify"], &[("head", head)]).await?;
            gate.print(&found, verdict);
            Ok(if found.fault.is_none() { Exit::Succeeded } else { Exit::Failed })
        }
    }
}

fn verdict(Verification { head, fault, keyed_after, keyed_at }: &Verification) -> String {
    let sound = head.position;
    if let Some(fault) = fault {
        return format!("BROKEN: {fault}. The first {sound} entries are sound.");
    }
    let upgrade = match keyed_after {
        0 => String::new(),
        _ => format!(" The first {keyed_after} had no key until the upgrade at {keyed_at:.0}."),
    };
    format!(
        "All {sound} entries are sound.{upgrade} Keep this head elsewhere, to give as --head next time:\n{head}"
    )
}

async fn export(gate: &Invocation, format: Format, mut cursor: Option<String>) -> Outcome {
    let line = |entry: &Value| format!("{}\n", visible(&entry.to_string())).into_bytes();
    let mut is_first = true;
    loop {
        let AuditPage { entries, next_cursor } =
            gate.client.get(&["audit"], &[("cursor", cursor)]).await?;
        let page = match format {
            Format::Jsonl => Ok(entries.iter().flat_map(line).collect()),
            Format::Csv => rows(&entries, std::mem::take(&mut is_first)),
        };
        render::print_exactly(&page.map_err(Failure::because("the entries do not fit a table"))?);
        if next_cursor.is_none() || render::unwritten().is_some() {
            return Ok(Exit::Succeeded);
        }
        cursor = next_cursor;
    }
}

fn rows(entries: &[Value], with_head: bool) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if with_head {
        writer.write_record(COLUMNS)?;
    }
    for entry in entries {
        writer.write_record(COLUMNS.map(|column| cell(&entry[column])))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// A reason may be an agent's, and a spreadsheet must not take it for a formula.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", visible(text))
        }
        Value::String(text) => visible(text).into_owned(),
        other => other.to_string(),
    }
}
