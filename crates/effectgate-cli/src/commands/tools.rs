//! `tools`, `search`, `describe` and `preview`.

use effectgate::internal::text::clip;
use effectgate::{Decision, Hit, Need, Preview, ToolDetail, ToolSummary};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Invocation;
use crate::exit::{Exit, Outcome};
use crate::http::rest::ToolPage;
use crate::render::{self, cells};

pub(super) async fn list(gate: &Invocation) -> Outcome {
    let mut all =
        ToolPage { tools: Vec::new(), next_cursor: Some(String::new()), skipped: Vec::new() };
    while let Some(cursor) = all.next_cursor {
        let query = [("limit", Some("1000".into())), ("cursor", Some(cursor))];
        let page: ToolPage = gate.client.get(&["tools"], &query).await?;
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
    let row = |it: &ToolSummary| cells![it.name, it.effect, level(it), clip(&it.summary, 80)];
    render::headed(["TOOL", "EFFECT", "LEVEL", "SUMMARY"], tools.iter().map(row))
}

fn level(tool: &ToolSummary) -> String {
    tool.level.map_or_else(|| "computed".to_owned(), |level| level.to_string())
}

pub(super) async fn search(gate: &Invocation, words: &[String], limit: usize) -> Outcome {
    #[derive(Serialize, Deserialize)]
    struct Hits {
        tools: Vec<Hit>,
        next_cursor: Option<String>,
    }
    let query = [("q", Some(words.join(" "))), ("limit", Some(limit.to_string()))];
    gate.print(&gate.client.get(&["tools"], &query).await?, |Hits { tools, .. }| {
        let hit = |Hit { tool, needs, .. }: &Hit| {
            let need = |Need { argument, from, .. }: &Need| {
                format!("{argument} comes from {}\n", from.join(", "))
            };
            let about = format!("{}\n{}", tool.summary, needs.iter().map(need).collect::<String>());
            let (route, about) = (route(tool).unwrap_or_default(), render::indented(&about));
            format!("{}  {route} ({}, {})\n{about}", tool.name, tool.effect, level(tool))
        };
        if tools.is_empty() {
            "Nothing matches. Try other words.".to_owned()
        } else {
            tools.iter().map(hit).collect()
        }
    });
    Ok(Exit::Succeeded)
}

fn route(tool: &ToolSummary) -> Option<String> {
    Some(format!("{} {}", tool.method.as_ref()?, tool.path.as_ref()?))
}

pub(super) async fn describe(gate: &Invocation, name: &str, part: Option<String>) -> Outcome {
    let detail = gate.client.get(&["tools", name], &[("part", part)]).await?;
    gate.print(&detail, |ToolDetail { tool, description, input_schema, example, .. }| {
        let mut facts = vec![("tool", tool.name.clone()), ("effect", tool.effect.to_string())];
        facts.push(("level", level(tool)));
        facts.extend(route(tool).map(|route| ("route", route)));
        let mut text = render::facts(facts);
        let about = if description.is_empty() { &tool.summary } else { description.trim_end() };
        let arguments = render::indented(&render::pretty(input_schema));
        text += &format!("\n{}\nArguments:\n{arguments}", render::indented(about));
        text.extend(example.iter().map(|example| format!("\nExample:\n  {example}\n")));
        text
    });
    Ok(Exit::Succeeded)
}

pub(super) async fn preview(gate: &Invocation, body: &Value) -> Outcome {
    let preview: Preview = gate.client.post(&["preview"], body).await?;
    gate.print(&preview, |Preview { tool, decision, message, errors, request, .. }| {
        let message = message.as_deref().unwrap_or_default();
        let mut text = match decision {
            Some(Decision::Allow) => format!("allow: {tool} would be sent at once.\n"),
            Some(Decision::Ask) => format!("ask: {tool} would wait for a person.\n"),
            Some(_) => format!("deny: {tool} would be refused. {message}\n"),
            None => format!("invalid_arguments: {tool} would be refused.\n"),
        };
        text.extend(errors.iter().map(|fault| format!("  {fault}\n")));
        text.extend(request.iter().map(|request| format!("\n{}", render::request(request))));
        text
    });
    let may_be_sent = matches!(preview.decision, Some(Decision::Allow | Decision::Ask));
    Ok(if may_be_sent { Exit::Succeeded } else { Exit::Failed })
}
