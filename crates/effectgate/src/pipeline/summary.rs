//! What the gate says of a call in plain words. They come from the tool's description and the call's
//! state, and never from anything that the agent gave.

use effectgate_core::call::{self, EarlierCall, Review, State};
use effectgate_core::ledger::Record;
use effectgate_core::policy::{Asker, Rule};
use effectgate_core::question::ASK;
use effectgate_core::text::clip;
use effectgate_core::tool::Effect;

use crate::revision::Revision;
use crate::source::adapter::{ANY_CHANGE, Wording};
use crate::source::tool::CatalogTool;

/// Without a `revision`, it says only what the record does.
pub(super) fn review(
    revision: Option<&Revision>,
    record: &Record,
    earlier: Option<&EarlierCall>,
) -> Review {
    let tool = revision.and_then(|revision| tool_of(revision, record));
    let mut review = call::review(record, title(tool, record), summary_with(tool, record, earlier));
    review.is_diff = tool.is_some_and(|tool| tool.traits.confirms_with_diff);
    review.is_push = tool.is_some_and(|tool| tool.traits.confirms_with_commits);
    let asks = record.hold.as_ref().map_or(&[][..], |hold| &hold.asks);
    let asked = |rule: &Rule| {
        asks.contains(&Asker::Rule(rule.id)) || asks.contains(&Asker::Budget(rule.id))
    };
    review.rule = revision.and_then(|revision| {
        let index = revision.rules.iter().position(asked)?;
        Some(revision.config.plain["policy"][index].clone())
    });
    review
}

/// What the call does and, while it waits for a person, what became of the `earlier` call that it repeats.
pub(crate) fn of_call(
    revision: &Revision,
    record: &Record,
    earlier: Option<&EarlierCall>,
) -> String {
    summary_with(tool_of(revision, record), record, earlier)
}

fn summary_with(
    tool: Option<&CatalogTool>,
    record: &Record,
    earlier: Option<&EarlierCall>,
) -> String {
    let action = action(tool, record);
    match earlier.filter(|_| record.state == State::Pending) {
        Some(earlier) => format!("{action} {}", earlier.summary),
        None => action,
    }
}

/// `repeated` has, for each step of the plan, the call that the step repeats.
pub(crate) fn of_plan(agent: &str, repeated: &[Option<EarlierCall>]) -> String {
    let mut summary = format!("{agent} has submitted a plan of calls.");
    let mut repeats = repeated.iter().zip(1..).filter_map(|(it, step)| Some((step, it.as_ref()?)));
    if let Some((step, earlier)) = repeats.next() {
        summary += &format!(" Step {step} is a repeat. {}", earlier.summary);
    }
    match repeats.count() {
        0 => summary,
        1 => summary + " One more step is a repeat.",
        more => format!("{summary} {more} more steps are repeats."),
    }
}

fn action(tool: Option<&CatalogTool>, record: &Record) -> String {
    let agent = &record.agent;
    if record.is_servers_question() {
        return format!(
            "An MCP server needs an answer before it goes on with a call of {agent}'s."
        );
    }
    if record.tool == ASK {
        return format!(
            "{agent} {} a question.",
            if record.state == State::Pending { "has" } else { "had" }
        );
    }
    if let Some(Wording { action, if_approved }) = tool.and_then(|tool| tool.adapter.wording()) {
        return match record.state {
            State::Pending => {
                format!("{agent} asks to {action}. If it is approved, {if_approved}.")
            }
            _ => format!("{agent} asked to {action}."),
        };
    }
    let host = tool
        .and_then(|tool| tool.adapter.info().server?.host_str())
        .map(|host| format!(" ({host})"));
    let source = record.tool.split('_').next().unwrap_or_default();
    let place = format!("{source}{}", host.unwrap_or_default());
    let does = match record.effect {
        Effect::Read => "read from",
        _ => tool.map_or(ANY_CHANGE, |tool| tool.adapter.change_phrase()),
    };
    let (asks, then) = match (record.state, record.effect) {
        (State::Pending, Effect::Read) => {
            ("asks", " If it is approved, the agent gets the answer.")
        }
        (State::Pending, _) => {
            ("asks", " If it is approved, the gate sends it once, and cannot undo it.")
        }
        (State::Unknown, _) => (
            "asked",
            " It was sent, and whether it had its effect is not known. It is never sent again.",
        ),
        (State::Failed, _) if record.possibly_effective => {
            ("asked", " It failed, but may have had its effect.")
        }
        _ => ("asked", ""),
    };
    format!(
        "{agent} {asks} to {does} {place}: {}.{then}",
        title(tool, record).trim_end_matches('.')
    )
}

fn title(tool: Option<&CatalogTool>, record: &Record) -> String {
    match tool {
        Some(tool) => clip(tool.adapter.info().summary, 200).into_owned(),
        None if record.tool == ASK => "A question".to_owned(),
        None => record.tool.clone(),
    }
}

fn tool_of<'r>(revision: &'r Revision, record: &Record) -> Option<&'r CatalogTool> {
    revision.catalog.get(Some(&record.tenant), &record.tool).map(AsRef::as_ref)
}
