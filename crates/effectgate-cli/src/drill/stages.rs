//! The order of a drill. The trials of each stage run side by side.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use effectgate::State;
use effectgate::internal::Settler;
use futures_util::future::select_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::agent::{Agent, Halt};
use super::child::Child;
use super::mock::Mock;
use super::report::Kind;
use super::trial::{InjectedFault, Trial};
use super::unusable_folder;
use crate::exit::Failure;
use crate::render;

/// How many trials are under way at once.
const AT_ONCE: usize = 32;

/// The most writes that one kill is to cut off. Each holds a connection open until then.
const MAX_PER_KILL: usize = 900;

/// How long the gate gets to send a write or a lookup that is due.
const PATIENCE: Duration = Duration::from_secs(60);

/// How long the gate gets to judge a lookup that the mock has answered, in seconds.
const VERDICT_WAIT: u64 = 10;

pub(super) async fn run(mock: &Mock, child: &mut Child) -> Result<(), Failure> {
    let of = |fault| mock.trials.iter().filter(|it| it.fault == fault).collect::<Vec<_>>();
    let [echoed, failed, dropped, killed] = InjectedFault::ALL.map(of);

    each("Echoing the canary in successes", mock, child, &echoed, async |agent| {
        agent.approve_own(&agent.call().await?).await?;
        call_and_retry(agent).await
    })
    .await?;
    each("Echoing the canary in errors", mock, child, &failed, call_and_retry).await?;
    each("Dropping replies", mock, child, &dropped, async |agent| {
        agent.read_resource().await?;
        let outcome = call_and_retry(agent).await;
        agent.trial.seen.send_modify(|seen| seen.may_settle = true);
        outcome
    })
    .await?;
    let deadline = Instant::now() + PATIENCE;
    let settle = async |agent: Agent<'_>| await_lookup(agent, deadline).await;
    each("Waiting for lookups", mock, child, &dropped, settle).await?;

    for trials in killed.chunks(MAX_PER_KILL) {
        kill(mock, child, trials).await?;
    }
    let all: Vec<_> = mock.trials.iter().collect();
    each("Reading every call again", mock, child, &all, async |agent| agent.reread(0).await)
        .await?;

    // It gets no chance to tidy up, so its write-ahead log is searched too.
    child.end().await;
    render::tell("Searching the gate's log and data");
    for (file, name) in mock.canaries.under(child.folder()).map_err(unusable_folder)? {
        let file = file.strip_prefix(child.folder()).unwrap_or(&file).display();
        mock.note(Kind::Leak, None, format!("{name} is in the gate's file {file}"));
    }
    Ok(())
}

/// Makes the call, and retries it in both ways. Whatever is held, a person approves, as one would who
/// did not know that it had been sent before.
async fn call_and_retry(agent: Agent<'_>) -> Result<(), Halt> {
    agent.await_outcome(agent.call().await?).await?;
    let call = agent.await_outcome(agent.call().await?).await?;
    agent.await_outcome(agent.retry_without_key(call).await?).await.map(drop)
}

async fn await_lookup(agent: Agent<'_>, deadline: Instant) -> Result<(), Halt> {
    let trial = agent.trial;
    if trial.state() != Some(State::Unknown) || matches!(trial.case.settler, Settler::Person(_)) {
        return Ok(());
    }
    let is_looked_up = timeout_at(deadline, trial.until(|seen| seen.is_looked_up)).await.is_ok();
    // The mock cannot know what the operator's own lookup wants to hear.
    let is_due = is_looked_up && matches!(trial.case.settler, Settler::Resource { .. });
    agent.reread(if is_due { VERDICT_WAIT } else { 0 }).await
}

/// Kills the gate while the mock has the allowed writes and the others are held, and again once those
/// are approved.
async fn kill(mock: &Mock, child: &mut Child, trials: &[&Trial]) -> Result<(), Failure> {
    mock.stalls.store(true, Ordering::SeqCst);
    each("Making calls for a kill", mock, child, trials, async |agent| {
        tokio::select! {
            call = agent.call() => call.map(drop),
            () = agent.trial.until(|seen| seen.deliveries > 0) => Ok(()),
        }
    })
    .await?;
    render::tell("Killing the gate, with writes in flight or held");
    child.kill().await?;

    let is_held = |trial: &&Trial| trial.state() == Some(State::Pending);
    let held: Vec<_> = trials.iter().copied().filter(is_held).collect();
    if !held.is_empty() {
        child.start().await?;
        each("Approving the held calls", mock, child, &held, async |agent| {
            agent.reread(0).await?;
            let call = agent.retry_without_key(agent.call().await?).await?;
            agent.approve(call).await.map(drop)
        })
        .await?;
        if timeout(PATIENCE, await_heads(&held)).await.is_err() {
            return Err(child.fault("did not send an approved call"));
        }
        render::tell("Killing the gate, with approved writes in flight or queued");
        child.kill().await?;
    }
    mock.stalls.store(false, Ordering::SeqCst);
    child.start().await?;

    each("Retrying after the kill", mock, child, trials, async |agent| {
        agent.reread(0).await?;
        call_and_retry(agent).await
    })
    .await
}

/// One agent's approved calls to one source go out in turn, so only the first of each can be in flight.
async fn await_heads(held: &[&Trial]) {
    let mut queues = HashMap::<_, Vec<_>>::new();
    for trial in held.iter().filter(|it| it.seen.borrow().is_approved) {
        let arrival = Box::pin(trial.until(|seen| seen.deliveries > 0));
        queues.entry((&trial.case.agent, &trial.case.source)).or_default().push(arrival);
    }
    for arrivals in queues.into_values() {
        select_all(arrivals).await;
    }
}

/// Takes `step` in each trial that has met no obstacle yet, and shows how far that has got.
async fn each(
    stage: &str,
    mock: &Mock,
    child: &Child,
    trials: &[&Trial],
    step: impl AsyncFn(Agent<'_>) -> Result<(), Halt>,
) -> Result<(), Failure> {
    if trials.is_empty() {
        return Ok(());
    }
    let done = Cell::new(0);
    let progress = || format!("{stage}: {} of {}", done.get(), trials.len());
    let take = async |trial: &Trial| {
        if trial.obstacle.lock().is_none() {
            match step(Agent { child, mock, trial }).await {
                Ok(()) => {}
                Err(Halt::Fatal(failure)) => return Err(failure),
                Err(Halt::Refused(error)) if trial.state().is_some() => {
                    let tool = &trial.case.tool;
                    return Err(child.fault(&format!(
                        "took a call to {tool}, and then refused to go on with it ({error})"
                    )));
                }
                Err(Halt::Refused(error)) => {
                    *trial.obstacle.lock() = Some(format!("the gate refused it: {error}"));
                }
            }
        }
        done.set(done.get() + 1);
        render::tell_in_passing(&progress());
        Ok(())
    };
    stream::iter(trials).map(Ok).try_for_each_concurrent(AT_ONCE, |trial| take(trial)).await?;
    render::tell(&progress());
    Ok(())
}
