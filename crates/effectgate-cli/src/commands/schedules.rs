//! `schedule`.

use effectgate::{Schedule, SchedulePage, ScheduleRequest};
use http::Method;
use serde_json::json;

use super::{Invocation, arguments};
use crate::cli::{ScheduleArgs, ScheduleCommand, ScheduleRef};
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, cells};

/// `agent` narrows a list.
pub(super) async fn run(
    gate: &Invocation,
    command: ScheduleCommand,
    agent: Option<String>,
) -> Outcome {
    match command {
        ScheduleCommand::Create { doer, key, terms } => {
            let mut request = request(terms)?;
            (request.agent, request.idempotency_key) = (Some(doer), key);
            gate.print(&gate.client.post(&["schedules"], &json!(request)).await?, whole);
        }
        ScheduleCommand::List { state, page } => {
            let query = page.query([("state", state.map(|it| it.to_string())), ("agent", agent)]);
            gate.print(&gate.client.get(&["schedules"], &query).await?, list);
        }
        ScheduleCommand::Show(ScheduleRef { id }) => {
            gate.print(&gate.client.get(&["schedules", &id], &[]).await?, whole);
        }
        ScheduleCommand::Update { schedule: ScheduleRef { id }, terms } => {
            let changes = json!(request(terms)?);
            let schedule = gate.client.send(Method::PATCH, &["schedules", &id], &changes).await?;
            gate.print(&schedule, whole);
        }
        ScheduleCommand::Pause(schedule) => steer(gate, "pause", schedule).await?,
        ScheduleCommand::Resume(schedule) => steer(gate, "resume", schedule).await?,
        ScheduleCommand::Cancel(schedule) => steer(gate, "cancel", schedule).await?,
    }
    Ok(Exit::Succeeded)
}

fn request(terms: ScheduleArgs) -> Result<ScheduleRequest, Failure> {
    let ScheduleArgs { at, every, cron, timezone, goal, input, tool, args, ceiling, name } = terms;
    let mut request = ScheduleRequest::default();
    (request.at, request.every, request.cron, request.timezone) = (at, every, cron, timezone);
    (request.goal, request.tool, request.ceiling, request.name) = (goal, tool, ceiling, name);
    request.input = arguments::json_option("--input", input.as_deref())?;
    request.arguments = arguments::json_option("--args", args.as_deref())?;
    Ok(request)
}

async fn steer(
    gate: &Invocation,
    action: &str,
    ScheduleRef { id }: ScheduleRef,
) -> Result<(), Failure> {
    let schedule = gate.client.post(&["schedules", &id, action], &json!({})).await?;
    gate.print(&schedule, |Schedule { id, state, next_at, .. }| {
        let next = next_at.map(|at| format!(" It fires next at {at:.0}."));
        format!("{id} is now {state}.{}", next.unwrap_or_default())
    });
    Ok(())
}

fn timing(Schedule { at, every, cron, timezone, .. }: &Schedule) -> String {
    at.map(|at| format!("at {at:.0}"))
        .or_else(|| every.as_ref().map(|every| format!("every {every}")))
        .or_else(|| cron.as_ref().map(|cron| format!("{cron} ({timezone})")))
        .unwrap_or_default()
}

fn whole(schedule: &Schedule) -> String {
    let mut facts = vec![("schedule", schedule.id.to_string())];
    facts.extend(schedule.name.clone().map(|name| ("name", name)));
    facts.extend([
        ("agent", schedule.agent.clone()),
        ("state", schedule.state.to_string()),
        ("when", timing(schedule)),
    ]);
    facts.extend(schedule.next_at.map(|at| ("next", format!("{at:.0}"))));
    facts.extend(schedule.tool.clone().map(|tool| ("tool", tool)));
    facts.push(("ceiling", schedule.ceiling.to_string()));
    facts.push(("firings", format!("{}, and {} skipped", schedule.fired, schedule.skipped)));
    facts.extend(schedule.last_run.map(|id| ("last run", id.to_string())));
    facts.push(("made", format!("{:.0} by {}", schedule.created_at, schedule.created_by)));
    if schedule.replayed {
        facts.push(("replayed", "this is an earlier schedule; nothing new was made".into()));
    }
    render::facts(facts)
        + &render::section("Goal", schedule.goal.as_deref())
        + &render::json_section("Input", &schedule.input)
        + &render::json_section("Arguments", &schedule.arguments)
}

fn list(SchedulePage { schedules, next_cursor, .. }: &SchedulePage) -> String {
    let row = |schedule @ Schedule { id, state, agent, ceiling, .. }: &Schedule| {
        let next = schedule.next_at.map(|at| format!("{at:.0}")).unwrap_or_default();
        let what = schedule.tool.as_deref().unwrap_or("a run");
        let name = schedule.name.as_deref().unwrap_or_default();
        cells![id, state, agent, timing(schedule), next, ceiling, what, name]
    };
    let head = ["SCHEDULE", "STATE", "AGENT", "WHEN", "NEXT", "CEILING", "WHAT", "NAME"];
    render::page("schedules", head, schedules.iter().map(row), next_cursor.as_deref())
}
