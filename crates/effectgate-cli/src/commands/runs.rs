//! `run`.

use std::time::{Duration, Instant};

use effectgate::internal::json::long;
use effectgate::internal::text::{clip, visible};
use effectgate::internal::with_hint;
use effectgate::{Code, Moment, Run, RunPage, RunState, Timeline};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Invocation, arguments};
use crate::cli::{IdAndReason, NewRun, RunCommand};
use crate::exit::{Exit, Failure, Outcome, not_a_gate};
use crate::render::{self, cells};

/// How long one request waits for the next moment.
const POLL: Duration = Duration::from_secs(10);

/// The pause after a request that has brought nothing, as one to a gate that is stopping does at once.
const PAUSE: Duration = Duration::from_millis(250);

/// For how long a gate may be out of reach while a run is followed.
const OUTAGE: Duration = Duration::from_secs(5 * 60);

/// How much of an event's payload goes on its line. `--json` has all of it.
const PAYLOAD_WIDTH: usize = 200;

/// `agent` narrows a list.
pub(super) async fn run(gate: &Invocation, command: RunCommand, agent: Option<String>) -> Outcome {
    match command {
        RunCommand::Start(new) => start(gate, new).await,
        RunCommand::List { state, schedule, page } => {
            let state = state.map(|state| state.to_string());
            let query = page.query([("state", state), ("agent", agent), ("schedule", schedule)]);
            gate.print(&gate.client.get(&["runs"], &query).await?, list);
            Ok(Exit::Succeeded)
        }
        RunCommand::Show { id, artifact: None } => Ok(report(gate, &fetch(gate, &id).await?)),
        RunCommand::Show { id, artifact: Some(name) } => {
            let bytes = gate.client.download(&["runs", &id, "artifacts", &name]).await?;
            render::print_exactly(&bytes);
            Ok(Exit::Succeeded)
        }
        RunCommand::Follow { id } => follow(gate, &fetch(gate, &id).await?).await,
        RunCommand::Cancel(IdAndReason { id, reason }) => {
            let body = json!({"reason": reason});
            let run = gate.client.post(&["runs", &id, "cancel"], &body).await?;
            gate.print(&run, |Run { id, state, .. }| format!("{id} is now {state}."));
            Ok(Exit::Succeeded)
        }
    }
}

async fn start(gate: &Invocation, new: NewRun) -> Outcome {
    let body = json!({
        "agent": new.doer,
        "goal": new.goal,
        "input": arguments::json_option("--input", new.input.as_deref())?,
        "idempotency_key": new.key,
        "deadline": new.deadline.map(|deadline| deadline.as_secs_f64()),
        "budget": {"calls": new.max_calls, "writes": new.max_writes},
    });
    let run: Run = gate.client.post(&["runs"], &body).await?;
    if !new.follow {
        return Ok(report(gate, &run));
    }
    render::tell(&format!("{} is {}.", run.id, run.state));
    follow(gate, &run).await
}

async fn fetch(gate: &Invocation, id: &str) -> Result<Run, Failure> {
    gate.client.get(&["runs", id], &[]).await
}

/// Prints each moment once, from the first to the run's end. Its deadline bounds the wait.
async fn follow(gate: &Invocation, run: &Run) -> Outcome {
    let (id, mut after) = (run.id.to_string(), 0);
    loop {
        let query =
            [("after", Some(after.to_string())), ("wait", Some(POLL.as_secs().to_string()))];
        let Timeline { moments, state, has_more, .. } =
            get_patiently(gate, &["runs", &id, "timeline"], &query).await?;
        for moment in &moments {
            render::print(&if gate.json { long::to_string(&json!(moment)) } else { line(moment) });
            after = moment.number;
        }
        if state.is_final() && !has_more {
            if !gate.json {
                let ended = get_patiently(gate, &["runs", &id], &[]).await?;
                render::print(&format!("\n{}", whole(&ended)));
            }
            return Ok(state.into());
        }
        if moments.is_empty() {
            if after == 0 && state == RunState::Queued {
                render::tell("No gate has taken it yet. Is `effectgate serve` running?");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// Outlasts a restart of a gate that has answered before.
async fn get_patiently<T: DeserializeOwned>(
    gate: &Invocation,
    path: &[&str],
    query: &[(&str, Option<String>)],
) -> Result<T, Failure> {
    let mut lost_at = None;
    loop {
        let why = match gate.client.get(path, query).await {
            Err(Failure::Refused(error)) if error.code == Code::Unavailable => error.message,
            // A load balancer's own page, while there is nothing behind it.
            Err(Failure::NotAGate(status)) => not_a_gate(status),
            outcome => return outcome,
        };
        let since = lost_at.get_or_insert_with(|| {
            render::tell("The gate is out of reach. Waiting for it.");
            Instant::now()
        });
        if since.elapsed() > OUTAGE {
            let hint = "The run is not affected. Follow it again once the gate is back.";
            return Err(Failure::NoAnswer(with_hint(Code::Unavailable, why, hint)));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// A moment as one line. Most of a moment is the agent's text, which gets no lines of its own to forge.
fn line(moment: &Moment) -> String {
    let Moment { at, kind, attempt, name, detail, call, payload, .. } = moment;
    let detail = detail.as_ref().map(|detail| match moment.possibly_effective {
        true => format!("{detail}, {}", render::POSSIBLY_EFFECTIVE),
        false => detail.clone(),
    });
    let call = call.map(|id| id.to_string());
    let payload =
        (!payload.is_null()).then(|| clip(&long::to_string(payload), PAYLOAD_WIDTH).to_string());
    let rest: Vec<_> =
        [name, &detail, &call, &payload].into_iter().filter_map(Option::as_deref).collect();
    let line = format!("{at:.0}  #{attempt}  {:<15}  {}", kind.to_string(), rest.join("  "));
    visible(line.trim_end()).into_owned()
}

fn report(gate: &Invocation, run: &Run) -> Exit {
    gate.print(run, |run| {
        let next = match run.state {
            RunState::Queued => "\nA running gate starts it. Next: effectgate run follow",
            RunState::Waiting => "\nIt waits for a person. Next: effectgate run follow",
            RunState::Running => "\nNext: effectgate run follow",
            _ => return whole(run),
        };
        format!("{}{next} {}", whole(run), run.id)
    });
    run.state.into()
}

fn whole(run: &Run) -> String {
    let mut facts = vec![("run", run.id.to_string()), ("agent", run.agent.clone())];
    facts.push(("state", run.state.to_string()));
    facts.extend(run.tool.clone().map(|tool| ("tool", tool)));
    facts.extend(run.schedule.map(|id| ("schedule", id.to_string())));
    facts.extend(run.ceiling.map(|level| ("ceiling", level.to_string())));
    facts.extend([
        ("made", format!("{:.0}", run.created_at)),
        ("deadline", format!("{:.0}", run.deadline)),
        ("attempts", run.attempts.to_string()),
        ("calls", render::used(run.used.calls, run.budget.calls)),
        ("writes", render::used(run.used.writes, run.budget.writes)),
    ]);
    let left_open = run.left_open.iter();
    facts
        .extend(left_open.map(|it| ("left open", format!("{}, {}, {}", it.id, it.tool, it.state))));
    facts.extend(run.artifacts.iter().map(|it| {
        ("artifact", format!("{}, {} bytes, sha256 {}", it.name, it.size_bytes, it.sha256))
    }));
    if run.replayed {
        facts.push(("replayed", "this is an earlier run; nothing new was started".into()));
    }
    let refusal = run.refusal.as_ref().filter(|refusal| run.error.as_ref() != Some(refusal));
    facts.extend(render::error_facts("blocked by", refusal));
    facts.extend(render::error_facts("error", run.error.as_ref()));
    render::facts(facts)
        + &render::section("Goal", run.goal.as_deref())
        + &render::json_section(if run.tool.is_some() { "Arguments" } else { "Input" }, &run.input)
        + &render::json_section("Output", &run.output)
}

fn list(RunPage { runs, next_cursor, .. }: &RunPage) -> String {
    let row = |run: &Run| {
        let made = format!("{:.0}", run.created_at);
        let error = run.error.as_ref().map(|error| error.code.to_string()).unwrap_or_default();
        cells![run.id, run.state, run.agent, run.attempts, run.used.calls, made, error]
    };
    let head = ["RUN", "STATE", "AGENT", "ATTEMPTS", "CALLS", "MADE", "ERROR"];
    render::page("runs", head, runs.iter().map(row), next_cursor.as_deref())
}
