//! One call to the sandbox: all that can be done without an effect, and then the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_egress::{Context, Piece, Progress};
use effectgate_sandbox::{
    Changes, Cursor, Launch, Output, Process, Stage, Status, Workspace, blocking,
};
use effectgate_store::Claim;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::journal::JournalGuard;
use super::operation::{Arguments, DEFAULT_TIMEOUT, Operation};
use super::pool::SandboxGuard;
use super::tool::SandboxTool;
use crate::source::adapter::{Job, Prepared};
use crate::source::host::gate_closed;

const TEMPORARY: &str = "Files in the sandbox are temporary until you publish them.";
const IS_NEW: &str = "This is a new sandbox, with a fresh copy of the workspace.";
const REPLACES: &str = "The one before it has gone, with whatever it had not published.";
const SKIPS_AFTER_LOSS: &str = "An earlier sandbox has gone with whatever it had not published. The `skipped` files have none of those changes.";

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Task<'t> {
    tool: &'t SandboxTool,
    context: Context,
    step: Step,
}

enum Step {
    /// A read, with what it has seen.
    Seen(Value),
    Exec(SandboxGuard, JournalGuard, Launch, Arguments),
    Start(SandboxGuard, JournalGuard, Launch, Arguments),
    Stop(JournalGuard, Process),
    Publish(SandboxGuard, JournalGuard, Changes),
}

impl<'t> Task<'t> {
    pub(super) async fn prepare(
        tool: &'t SandboxTool,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Self, Error> {
        let Job { context, confirmation, profile, attempt, host, .. } = job;
        let host = host.upgrade().ok_or_else(gate_closed)?;
        let given = Arguments::deserialize(proposal.arguments())
            .map_err(|why| invalid_arguments(&[why]))?;
        let (source, operation) = (&tool.source, tool.operation);
        source.vet(proposal.tenant(), proposal.agent(), None).await?;
        source.probe().await?;
        if !operation.needs_sandbox() {
            let workspace = source.workspace(proposal.tenant(), proposal.agent());
            let seen = blocking(move || look(&workspace, operation, &given)).await?;
            return Ok(Self { tool, context, step: Step::Seen(seen) });
        }

        let sandboxes = host.sandboxes();
        let may_create = matches!(operation, Operation::Exec | Operation::StartProcess);
        let guard =
            sandboxes.acquire(&*host, source, proposal, profile, attempt, may_create).await?;
        let (sandbox, note) =
            (Arc::clone(guard.sandbox()), async || sandboxes.note(context.id).await);
        let step = match operation {
            Operation::Exec | Operation::StartProcess => {
                let launch = sandbox.launch(&given.command, &given.cwd).await?;
                let step = if operation == Operation::Exec { Step::Exec } else { Step::Start };
                step(guard, note().await?, launch, given)
            }
            Operation::StopProcess => {
                let process = sandbox.process(&given.id)?;
                Step::Stop(note().await?, process)
            }
            Operation::PublishFiles => {
                let approved = confirmation.map(Changes::deserialize).transpose();
                let approved = approved.map_err(|_| {
                    let hint = "Nothing was published. Make a new call.";
                    with_hint(Code::NotConfirmed, "what its approver was shown is not a diff", hint)
                })?;
                let changes = blocking(move || match approved {
                    Some(approved) => sandbox.verify(&approved).map(|()| approved.outline()),
                    None => sandbox.changes(&given.paths, false),
                });
                let changes = changes.await?;
                if changes.contents().next().is_some() {
                    sandboxes.note_publishing(&guard).await?;
                }
                Step::Publish(guard, note().await?, changes)
            }
            Operation::DiffFiles => {
                Step::Seen(json!(blocking(move || sandbox.changes(&given.paths, true)).await?))
            }
            _ => Step::Seen(logs(&sandbox.process(&given.id)?, &given.cursor)?),
        };
        Ok(Self { tool, context, step })
    }

    /// Executes the call. An error means that the call has had no effect.
    pub(super) async fn run(self, proposal: &Proposal) -> Result<Outcome, Error> {
        let Self { tool, context, step } = self;
        let (body, notes) = match step {
            Step::Seen(body) => (body, Vec::new()),
            Step::Exec(guard, journal, launch, given) => {
                let asked = given.timeout_ms.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
                let limit = asked.min(tool.source.max_timeout);
                journal.advance(Stage::Started).await?;
                let process = launch.start(&given.stdin);
                let cause = supervise(&process, limit, &context).await;
                let (status, output, _) = process.output(Cursor::default());
                let _ = journal.advance(Stage::Ended(output.exit_code)).await;
                let stopped_by = output.stopped_by.or((status == Status::Stopped).then_some(cause));
                let overrun = (stopped_by == Some("timeout")).then(|| {
                    format!(
                        "It was ended at its limit of {limit:?}. Start a longer one as a process."
                    )
                });
                let notes = [
                    overrun,
                    guard.sandbox().limit_met(&output),
                    first_use_note(&guard),
                    Some(TEMPORARY.into()),
                ];
                (executed(output, stopped_by), notes.into_iter().flatten().collect())
            }
            Step::Start(guard, journal, launch, given) => {
                journal.advance(Stage::Started).await?;
                guard.sandbox().remember(process_id(context.id), launch.start(&given.stdin));
                let notes = first_use_note(&guard).into_iter().chain([TEMPORARY.to_owned()]);
                (started(context.id, &given.command, Status::Running), notes.collect())
            }
            Step::Stop(journal, process) => {
                journal.advance(Stage::Started).await?;
                (json!({"stopped": process.stop().await}), Vec::new())
            }
            Step::Publish(guard, journal, changes) => {
                journal.advance(Stage::Publishing(changes.clone())).await?;
                return publish(&guard, changes, proposal, &context).await;
            }
        };
        Ok(context.outcome(proposal, body).with_note(&notes.join(" ")))
    }
}

#[async_trait]
impl Prepared for Task<'_> {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        let run = async { self.run(&*claim.spend()?).await };
        run.await.unwrap_or_else(Outcome::not_sent)
    }
}

async fn publish(
    guard: &SandboxGuard,
    changes: Changes,
    proposal: &Proposal,
    context: &Context,
) -> Result<Outcome, Error> {
    let sandbox = Arc::clone(guard.sandbox());
    let note = if sandbox.follows_a_loss() && changes.skips_any() { SKIPS_AFTER_LOSS } else { "" };
    let Ok(published) = tokio::task::spawn_blocking(move || sandbox.publish(changes)).await else {
        return Ok(Outcome::no_reply(proposal.effect(), "the publishing was interrupted"));
    };
    let published = published?;
    let outcome = context.outcome(proposal, json!(published)).with_note(note);
    if !published.is_failure() {
        return Ok(outcome);
    }
    let hint = "The result's `failed` has the cause for each path.";
    Ok(outcome.failed_with(with_hint(Code::UpstreamError, "no file could be published", hint)))
}

/// What the first command in a sandbox is told of it.
fn first_use_note(guard: &SandboxGuard) -> Option<String> {
    let follows_a_loss = guard.sandbox().follows_a_loss();
    guard
        .is_first()
        .then(|| if follows_a_loss { format!("{IS_NEW} {REPLACES}") } else { IS_NEW.into() })
}

/// Stays with a command until its whole tree has ended, and says what would have stopped it.
async fn supervise(process: &Process, limit: Duration, context: &Context) -> &'static str {
    let began = Instant::now();
    let reporting = async {
        while timeout(PROGRESS_PERIOD, process.ended()).await.is_err() {
            let seconds = began.elapsed().as_secs();
            let bytes = process.written();
            let message = Some(format!("Running for {seconds} s, with {bytes} bytes of output"));
            let progress = Progress { progress: seconds as f64, total: None, message };
            context.listener.as_ref().inspect(|listener| listener.offer(Piece::Progress(progress)));
        }
    };
    let cause = tokio::select! {
        () = reporting => "crash",
        () = sleep(limit) => "timeout",
        () = context.cutoff.cancelled() => "cancel",
    };
    process.stop().await;
    cause
}

fn look(workspace: &Workspace, operation: Operation, given: &Arguments) -> Result<Value, Error> {
    match operation {
        Operation::ReadFile => workspace.read(&given.path, given.offset),
        Operation::SearchFiles => workspace.search(&given.pattern, &given.path),
        _ => workspace.list(&given.path),
    }
}

fn logs(process: &Process, cursor: &str) -> Result<Value, Error> {
    let cursor = if cursor.is_empty() { Ok(Cursor::default()) } else { cursor.parse() };
    let cursor = cursor.map_err(|()| {
        invalid_arguments(&[Fault::new("cursor", "give the one from the last read, or none")])
    })?;
    let (status, output, next) = process.output(cursor);
    let mut body = json!(output);
    (body["status"], body["cursor"]) = (json!(status), next.to_string().into());
    Ok(body)
}

/// The result of `exec`.
pub(super) fn executed(output: Output, stopped_by: Option<&str>) -> Value {
    let mut body = json!({"success": output.exit_code == Some(0)});
    for (name, value) in json!(output).as_object_mut().into_iter().flatten() {
        body[name] = value.take();
    }
    stopped_by.inspect(|cause| body["stopped_by"] = (*cause).into());
    body
}

/// The result of `start_process`.
pub(super) fn started(call: CallId, command: &str, status: Status) -> Value {
    json!({"id": process_id(call), "command": command, "status": status})
}

fn process_id(call: CallId) -> String {
    call.to_string().replacen("call", "proc", 1)
}
