//! The gate's side of `exec`: serving the listeners that lie in a confined command's network.
//!
//! `exec` sends an [`ExecSession`], and gets [`Opened`]. It then sends its listeners, each with the host that it
//! stands for. Its last message asks for the session's account.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use effectgate::internal::confine::{Channel, Entrance};
use effectgate::internal::{ExecSession, HostPort, Network, Overview, in_state_folder};
use effectgate::{Config, Error, Gate};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::dispatch::{Caller, Dispatcher};
use super::forward::Way;
use super::{sandbox, server};

/// The most open connections of one command, besides its tunnels; more wait in their listen queues.
const MAX_CONNECTIONS: usize = 1024;

/// How long the account waits for the connections of a command that has ended, since each may have a refusal to add.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The first message. A gate of another release may not understand the rest, and so `exec` then starts its own.
#[derive(Serialize, Deserialize)]
pub(crate) struct Open {
    pub(crate) release: String,
    pub(crate) session: ExecSession,
    /// A person is there to use a link into the console.
    pub(crate) wants_link: bool,
}

/// What the gate answers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Opened {
    /// Where the agent's sources are.
    pub(crate) sources: Vec<HostPort>,
    pub(crate) link: Option<String>,
}

/// Where the gate that `config` describes waits for `exec`, if it is running.
pub(crate) fn socket_of(config: &Config) -> io::Result<PathBuf> {
    in_state_folder(config, "sockets").map_err(io::Error::other)
}

/// Opens the socket at which each `exec` finds this gate. Without it, each starts a gate of its own.
pub(crate) fn open_entrance(socket: io::Result<PathBuf>) -> Option<Entrance> {
    let opened = socket.and_then(|path| Entrance::open(&path));
    opened.inspect_err(|error| tracing::debug!(%error, "cannot listen for `exec`")).ok()
}

/// Serves each `exec` that comes to `entrance`, until `stop`.
pub(crate) async fn serve_execs(gate: Gate, entrance: Entrance, stop: CancellationToken) {
    while let Some(Ok(channel)) = stop.run_until_cancelled(entrance.accept()).await {
        tokio::spawn(stop.clone().run_until_cancelled_owned(serve_exec(gate.clone(), channel)));
    }
}

/// Serves one `exec`, for as long as this future lasts.
pub(crate) async fn serve_exec(gate: Gate, mut channel: Channel) -> io::Result<()> {
    let (Open { release, session, wants_link }, _) = channel.receive().await?;
    if release != env!("CARGO_PKG_VERSION") {
        return Ok(());
    }
    let (network, sources) = match session.open(&gate).await {
        Ok(opened) => opened,
        Err(refusal) => return channel.send(&Err::<Opened, _>(refusal), &[]).await,
    };
    let link = match Overview::new(gate.operator()) {
        Ok(operator) if wants_link => operator.link().await.ok(),
        _ => None,
    };
    channel.send(&Ok::<_, Error>(Opened { sources, link }), &[]).await?;

    let stop = CancellationToken::new();
    let listening = stop.clone().drop_guard();
    let (hosts, listeners): (Vec<_>, _) = channel.receive().await?;
    let listeners =
        listeners.into_iter().map(TcpListener::from_std).collect::<io::Result<Vec<_>>>()?;
    let closed = listen(gate, network.clone(), listeners.into_iter().zip(hosts), stop);

    channel.receive::<()>().await?;
    drop(listening);
    let _ = timeout(CLOSING_TIME, closed).await;
    channel.send(&session.account(&network).await, &[]).await
}

/// Serves `listeners` until `stop`. The future that it gives ends once their last connection has.
fn listen(
    gate: Gate,
    network: Network,
    listeners: impl Iterator<Item = (TcpListener, Option<HostPort>)>,
    stop: CancellationToken,
) -> impl Future<Output = ()> {
    let routes = sandbox::routes(&gate, network.session(), super::guarded_rest(&gate));
    let dispatcher = Dispatcher::new(gate, Caller::Exec(network.clone()), routes, stop.clone());
    let (way, room) = (Way { dispatcher, network }, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let tasks = TaskTracker::new();
    for (listener, host) in listeners {
        let (way, room) = (way.clone(), Arc::clone(&room));
        match host {
            None => tasks.spawn(server::serve_interfaces(way.dispatcher, listener, None, room)),
            Some(to) => {
                tasks.spawn(server::accept(listener, room, stop.clone(), move |stream, _| {
                    way.clone().serve_directly(to.clone(), Box::new(stream))
                }))
            }
        };
    }
    tasks.close();
    async move {
        tasks.wait().await;
        way.dispatcher.tunnels_closed().await;
    }
}
