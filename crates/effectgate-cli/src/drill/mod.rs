//! `drill`: the gate's promises, checked on the user's own configuration.
//!
//! A `child` gate runs on a replica of that configuration, in front of a `mock`. The `stages` give each
//! write one `trial` for each fault, in which an `agent` retries whatever happens. What was sent is
//! counted at the mock, and never taken from the gate.

mod agent;
mod canaries;
mod child;
mod mock;
mod report;
mod stages;
mod summary;
mod trial;

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use effectgate::internal::{Replica, Scope};
use effectgate::{Config, SetupError};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;

use self::child::Child;
use self::mock::Mock;
use self::report::Report;
use crate::cli::{Drill, Global};
use crate::commands::accepted;
use crate::commands::signals::Stop;
use crate::exit::{Exit, Failure};
use crate::render::{self, counted};

pub(crate) async fn run(global: &Global, asked: Drill) -> Result<Exit, Failure> {
    let config = accepted::load(global)?;
    let descriptions = asked.description.into_iter().collect();
    let agent = global.agent.clone();
    let scope = Scope { tools: asked.tools, agent, calls: asked.calls, descriptions };
    // From here on there is something to clear away, so no signal may just end the process.
    let mut stop = Stop::listen()?.or_hangup()?;
    let folder =
        tempfile::Builder::new().prefix("effectgate-drill-").tempdir().map_err(unusable_folder)?;
    let mut child = Child::new(folder.path());
    let outcome = tokio::select! {
        report = drill(config, scope, folder.path(), &mut child) => report,
        () = stop.requested() => Err(Failure::usage("the drill was interrupted, and shows nothing")),
    };
    child.end().await;
    drop(folder);

    let report = outcome?;
    if global.json {
        render::print_json(&report);
    } else {
        render::print(&summary::report(&report));
    }
    match (report.passed, report.broken.is_empty()) {
        (true, _) => Ok(Exit::Succeeded),
        (false, false) => Ok(Exit::Failed),
        (false, true) if report.not_drilled.is_empty() => Err(Failure::usage(
            "no source has a write to drill; `effectgate tools` shows each tool's effect",
        )),
        (false, true) => Err(Failure::usage("no write could be drilled; the report says why")),
    }
}

async fn drill(
    config: Config,
    scope: Scope,
    folder: &Path,
    child: &mut Child,
) -> Result<Report, Failure> {
    let started = Instant::now();
    let no_port = |why| Failure::usage(format!("the drill needs a loopback port: {why}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_port)?;
    let address = listener.local_addr().map_err(no_port)?;

    render::tell("Reading the descriptions");
    let (mut replica, scope) =
        aside(move || Ok((Replica::of(&config, &scope, address)?, scope))).await?;
    // On this thread, since another could go on writing after an interruption had removed the folder.
    let path = replica.write(folder).map_err(unusable_folder)?;
    child.configure(&path, replica.environment.clone());
    let script = aside(move || Ok((replica.script(&path, &scope)?, replica)));
    // What is wrong with a replica is better said by the script than by the child's log.
    let (script, is_up) = tokio::join!(script, child.start());
    let (script, replica) = script?;
    is_up?;

    let calls = counted(script.cases.len(), "call");
    render::tell(&format!("Drilling {calls} in four ways, on a child gate in front of a mock"));
    let mock = Arc::new(Mock::new(replica, script)?);
    tokio::spawn(Arc::clone(&mock).serve(listener));
    let outcome = stages::run(&mock, child).await;
    let report = Report::of(&mock, child.kills(), started.elapsed());
    match outcome {
        Err(failure) if report.broken.is_empty() => return Err(failure),
        // A promise that is broken is so whether or not the drill got to its end.
        Err(failure) => _ = failure.report(false),
        Ok(()) => {}
    }
    Ok(report)
}

/// Does work that blocks and writes nothing, where an interruption need not wait for it.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SetupError> + Send + 'static,
) -> Result<T, Failure> {
    Ok(spawn_blocking(work).await.map_err(Failure::usage)??)
}

fn unusable_folder(why: std::io::Error) -> Failure {
    Failure::usage(format!(
        "the drill cannot use its temporary folder: {why}; set TMPDIR to another"
    ))
}
