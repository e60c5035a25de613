//! `serve` and `mcp`.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use effectgate::internal::{ASK, Opener, opened_by};
use effectgate::{Builder, Call, Gate, Notifier, Origin, State};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::accepted;
use super::signals::{Stop, reloading_on_hangup};
use crate::cli::Global;
use crate::client::{self, Remote};
use crate::exit::{Exit, Failure, Outcome};
use crate::http::{Tls, with_sandbox_interfaces};
use crate::mcp::Relay;
use crate::mcp::stdio::{self, Server};

/// How long answers that are ready get to reach their callers, when the process is ending.
const GRACE: Duration = Duration::from_secs(2);

/// How often `mcp` looks whether `listen` has become free.
const BIND_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn http(global: &Global, listen: Option<SocketAddr>) -> Outcome {
    let config = accepted::config(global).await?;
    let wanted = listen.unwrap_or(config.listen());
    let fix = "another `serve`, `exec` or `mcp` may have it; change `listen`, or pass --listen";
    let in_use = |why| Failure::usage(format!("cannot listen on {wanted}: {why}; {fix}"));
    let listener = TcpListener::bind(wanted).await.map_err(in_use)?;
    let address = listener.local_addr().map_err(in_use)?;

    let tls = Tls::of(&config).await?;
    #[cfg(target_os = "linux")]
    let socket = crate::http::exec::socket_of(&config);
    let gate = open(Gate::builder(config).address(address).require_tokens(), Opener::Serve).await?;
    let mut stop = Stop::listen()?;
    let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
    // Before the announcement, upon which a script may run `exec` at once.
    #[cfg(target_os = "linux")]
    if let Some(entrance) = crate::http::exec::open_entrance(socket) {
        tasks.spawn(crate::http::exec::serve_execs(gate.clone(), entrance, closing.clone()));
    }
    announce(address, tls.as_ref());
    tasks.spawn(crate::http::serve(gate.clone(), listener, tls, closing.clone()));

    stop.requested().await;
    tracing::info!("stopping, once the calls under way are recorded");
    closing.cancel();
    stop.unless_requested(finish(&gate, &tasks)).await;
    Ok(Exit::Succeeded)
}

pub(super) async fn stdio(global: &Global, listen: Option<SocketAddr>) -> Outcome {
    let requests = TaskTracker::new();
    if let Some(remote) = Remote::named_by(global)? {
        stdio::serve(Server::There(Relay::new(remote)), &requests).await;
        linger(&requests).await;
        return Ok(Exit::Succeeded);
    }

    let config = accepted::load_for_server(global)?;
    let wanted = listen.unwrap_or(config.listen());
    let listener = TcpListener::bind(wanted).await.ok();
    let address =
        listener.as_ref().and_then(|listener| listener.local_addr().ok()).unwrap_or(wanted);
    let tls = Tls::of(&config).await?;
    let (gate, mut stop) =
        (open(Gate::builder(config).address(address), Opener::Mcp).await?, Stop::listen()?);
    let session = client::agent(&gate, global)?.via(Origin::Mcp);

    let closing = CancellationToken::new();
    tokio::spawn(serve_when_free(gate.clone(), listener, address, tls, closing.clone()));
    stop.unless_requested(async {
        stdio::serve(Server::Here(session), &requests).await;
        linger(&requests).await;
    })
    .await;
    closing.cancel();
    stop.unless_requested(finish(&gate, &requests)).await;
    Ok(Exit::Succeeded)
}

async fn open(builder: Builder, opener: Opener) -> Result<Gate, Failure> {
    reloading_on_hangup(with_sandbox_interfaces(opened_by(builder, opener)).notifier(Log)).await
}

/// Several MCP clients each start a gate on one configuration. Whichever has the address serves it.
async fn serve_when_free(
    gate: Gate,
    mut listener: Option<TcpListener>,
    address: SocketAddr,
    tls: Option<Tls>,
    closing: CancellationToken,
) {
    loop {
        if let Some(listener) = listener {
            announce(address, tls.as_ref());
            return crate::http::serve(gate, listener, tls, closing).await;
        }
        sleep(BIND_PAUSE).await;
        listener = TcpListener::bind(address).await.ok();
    }
}

fn announce(address: SocketAddr, tls: Option<&Tls>) {
    tracing::info!("listening on {}://{address}", if tls.is_some() { "https" } else { "http" });
}

async fn finish(gate: &Gate, answers: &TaskTracker) {
    gate.close().await;
    linger(answers).await;
}

async fn linger(answers: &TaskTracker) {
    answers.close();
    let _ = timeout(GRACE, answers.wait()).await;
}

/// Tells whoever reads the log what needs them.
struct Log;

impl Notifier for Log {
    async fn notify(
        &self,
        Call { id, tool, agent, state, plan, .. }: &Call,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        match (state, plan) {
            (State::Pending, Some(place)) => {
                tracing::info!("{agent} submits a plan: effectgate plan approve {}", place.id)
            }
            (State::Pending, None) if tool == ASK => {
                tracing::info!("{agent} has a question: effectgate show {id}")
            }
            (State::Pending, None) => {
                tracing::info!("{agent} asks for {tool}: effectgate approve {id}")
            }
            _ => tracing::warn!(
                "the outcome of {tool} is unknown. Unless a lookup settles it, check, then: effectgate resolve {id} happened|did_not_happen"
            ),
        }
        Ok(())
    }
}
