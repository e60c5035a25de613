//! `tools`, `describe` and `preview`.

use effectgate::{Decision, Preview, ToolDetail, ToolSummary};
use effectgate_core::text::clip;
use serde_json::Value;

use super::Visit;
use crate::exit::{Exit, Failure};
use crate::http::rest::ToolPage;
use crate::render;

pub(super) async fn list(gate: &Visit) -> Result<Exit, Failure> {
    let mut all =
        ToolPage { tools: Vec::new(), next_cursor: Some(String::new()), skipped: Vec::new() };
    while let Some(cursor) = all.next_cursor {
        let page: ToolPage =
            gate.client.get(&["tools"], &[("limit", "1000".into()), ("cursor", cursor)]).await?;
        all.tools.extend(page.tools);
        (all.next_cursor, all.skipped) = (page.next_cursor, page.skipped);
    }
    gate.print(&all, |ToolPage { tools, skipped, .. }| {
        let mut text =
            if tools.is_empty() { "There are no tools.\n".to_owned() } else { table(tools) };
        if !skipped.is_empty() {
            let rows = skipped
                .iter()
                .map(|it| [format!("{}:{} {}", it.source, it.method, it.path), it.reason.clone()]);
            text += &format!("\nSkipped:\n{}", render::indented(&render::table(rows)));
        }
        text
    });
    Ok(Exit::Succeeded)
}

fn table(tools: &[ToolSummary]) -> String {
    let row = |tool: &ToolSummary| {
        [
            tool.name.clone(),
            tool.effect.to_string(),
            level(tool),
            clip(&tool.summary, 80).into_owned(),
        ]
    };
    render::table(
        [["TOOL", "EFFECT", "LEVEL", "SUMMARY"].map(String::from)]
            .into_iter()
            .chain(tools.iter().map(row)),
    )
}

fn level(tool: &ToolSummary) -> String {
    tool.level.map_or_else(|| "computed".to_owned(), |level| level.to_string())
}

pub(super) async fn describe(gate: &Visit, name: &str) -> Result<Exit, Failure> {
    gate.print(
        &gate.client.get(&["tools", name], &[]).await?,
        |ToolDetail { tool, description, input_schema, .. }| {
            let route = tool
                .method
                .iter()
                .zip(&tool.path)
                .map(|(method, path)| ["route".into(), format!("{method} {path}")]);
            let facts = [
                ("tool", tool.name.clone()),
                ("effect", tool.effect.to_string()),
                ("level", level(tool)),
            ];
            let facts = render::table(
                facts.map(|(name, value)| [name.into(), value]).into_iter().chain(route),
            );
            let about = if description.is_empty() { &tool.summary } else { description.trim_end() };
            format!(
                "{facts}\n{}\nArguments:\n{}",
                render::indented(about),
                render::indented(&render::pretty(input_schema))
            )
        },
    );
    Ok(Exit::Succeeded)
}

pub(super) async fn preview(gate: &Visit, body: &Value) -> Result<Exit, Failure> {
    let preview: Preview = gate.client.post(&["preview"], body).await?;
    gate.print(&preview, |Preview { tool, decision, message, errors, request, .. }| {
        let mut text = match decision {
            Some(Decision::Allow) => format!("allow: {tool} would be sent at once.\n"),
            Some(Decision::Ask) => format!("ask: {tool} would wait for a person.\n"),
            Some(_) => format!(
                "deny: {tool} would be refused. {}\n",
                message.as_deref().unwrap_or_default()
            ),
            None => format!("invalid_arguments: {tool} would be refused.\n"),
        };
        text.extend(errors.iter().map(|fault| format!("  {fault}\n")));
        text.extend(request.iter().map(|request| format!("\n{}", render::request(request))));
        text
    });
    Ok(if matches!(preview.decision, Some(Decision::Allow | Decision::Ask)) {
        Exit::Succeeded
    } else {
        Exit::Failed
    })
}
