//! Naming a call or a plan by the beginning of its id.

use effectgate::internal::text::clip;
use serde::Deserialize;

use super::Invocation;
use crate::exit::Failure;
use crate::render::{self, cells};

/// The hexadecimal digits of an id.
const DIGITS: usize = 32;

/// The first digits are the millisecond of an id's making, so no later id begins with them all.
const TIME_DIGITS: usize = 12;

/// The most candidates that are listed for an ambiguous beginning.
const MAX_CANDIDATES: usize = 10;

/// The most ids of one millisecond that are compared to find a short form.
const MAX_NEIGHBOURS: usize = 100;

#[derive(Deserialize)]
struct Page {
    /// The listing of calls and that of plans each name their rows after their kind.
    #[serde(alias = "calls", alias = "plans")]
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    id: String,
    state: String,
    agent: String,
    #[serde(default)]
    tool: String,
}

pub(super) async fn of_call(gate: &Invocation, given: &str) -> Result<String, Failure> {
    complete(gate, "call", given).await
}

pub(super) async fn of_plan(gate: &Invocation, given: &str) -> Result<String, Failure> {
    complete(gate, "plan", given).await
}

/// A beginning of `id` that no other id has, or will have.
pub(super) async fn short(gate: &Invocation, id: impl ToString) -> Result<String, Failure> {
    let id = id.to_string();
    let Some((kind, digits)) = id.split_once('_') else { return Ok(id) };
    let time = digits.get(..TIME_DIGITS).unwrap_or(digits);
    let neighbours = beginning_with(gate, kind, time, MAX_NEIGHBOURS).await?;
    if neighbours.len() == MAX_NEIGHBOURS {
        return Ok(digits.to_owned());
    }
    let shared = |other: &Row| other.id.bytes().zip(id.bytes()).take_while(|(a, b)| a == b).count();
    let needed = neighbours.iter().filter(|it| it.id != id).map(|it| shared(it) - kind.len()).max();
    Ok(digits.chars().take(needed.unwrap_or(TIME_DIGITS)).collect())
}

/// The whole id. Text that names nothing is left for the gate to refuse.
///
/// Ended calls count too. Otherwise an agent could withdraw the call that a person has just read, and have the
/// same beginning stand for a new one.
async fn complete(gate: &Invocation, kind: &str, given: &str) -> Result<String, Failure> {
    let (text, label) = (given.trim().to_ascii_lowercase(), format!("{kind}_"));
    // In a request's path, these would lead to another route.
    if matches!(text.as_str(), "" | "." | "..") {
        let list = format!("{} approve", gate.command);
        return Err(Failure::usage(format!("that is no {kind}'s id; `{list}` lists what waits")));
    }
    let digits = text.strip_prefix(&label).unwrap_or(&text);
    if !(1..=DIGITS).contains(&digits.len()) || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
        return Ok(given.to_owned());
    }
    if digits.len() == DIGITS {
        return Ok(label + digits);
    }
    match beginning_with(gate, kind, digits, MAX_CANDIDATES + 1).await?.as_slice() {
        [] => Ok(given.to_owned()),
        [only] => Ok(only.id.clone()),
        several => {
            let row = |Row { id, state, agent, tool }: &Row| cells![id, state, agent, tool];
            let table = render::table(several.iter().take(MAX_CANDIDATES).map(row));
            let more = if several.len() > MAX_CANDIDATES { "  and older ones" } else { "" };
            Err(Failure::usage(format!(
                "several {kind}s begin with `{}`, so nothing was done; give more of the id:\n{}{more}",
                clip(given, 60),
                render::indented(&table)
            )))
        }
    }
}

/// Lists go from the newest id down, so one that starts just above the last possible match has the matches first.
async fn beginning_with(
    gate: &Invocation,
    kind: &str,
    digits: &str,
    limit: usize,
) -> Result<Vec<Row>, Failure> {
    let last = u128::from_str_radix(&format!("{digits:f<DIGITS$}"), 16).ok();
    let cursor = last.and_then(|it| it.checked_add(1)).map(|above| format!("{kind}_{above:032x}"));
    let query = [("cursor", cursor), ("limit", Some(limit.to_string()))];
    let Page { mut rows } = gate.client.get(&[&format!("{kind}s")], &query).await?;
    let beginning = format!("{kind}_{digits}");
    rows.retain(|row| row.id.starts_with(&beginning));
    Ok(rows)
}
