//! The gate that serves one `exec`: a running `serve`, or else one in this process.

use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::time::Duration;

use effectgate::internal::confine::Channel;
use effectgate::internal::{Exec, ExecAccount, ExecSession, HostPort, Opener, opened_by};
use effectgate::{Error, Gate};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::commands::signals::Stop;
use crate::exit::Failure;
use crate::http::exec::{Open, Opened, serve_exec, socket_of};
use crate::http::{Tls, with_sandbox_interfaces};

/// How long a gate may take to answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long a `serve` that has stopped gets to come back, and how long a gate that has failed is left alone.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Link<'a> {
    exec: &'a Exec,
    session: &'a ExecSession,
    channel: Channel,
    /// The gate in this process, if there is one, and what stops its console.
    own: Option<(Gate, Option<DropGuard>)>,
    /// Kept for the next gate. Connections wait in their queues meanwhile.
    listeners: (Vec<Option<HostPort>>, Vec<TcpListener>),
}

impl<'a> Link<'a> {
    pub(super) async fn open(
        exec: &'a Exec,
        session: &'a ExecSession,
        has_person: bool,
    ) -> Result<(Self, Opened), Failure> {
        let (channel, opened, own) = match attach(exec, session, has_person).await {
            Some((channel, opened)) => (channel, opened, None),
            None => {
                let (gate, console) = start_with_console(exec).await?;
                let (channel, opened) = attach_own(&gate, session, has_person).await?;
                (channel, opened, Some((gate, Some(console))))
            }
        };
        Ok((Self { exec, session, channel, own, listeners: Default::default() }, opened))
    }

    pub(super) async fn hand_over(
        &mut self,
        hosts: Vec<Option<HostPort>>,
        listeners: Vec<TcpListener>,
    ) -> Result<(), Failure> {
        self.channel.send(&hosts, &listeners).await.map_err(Failure::because(GONE))?;
        self.listeners = (hosts, listeners);
        Ok(())
    }

    /// Awaits `work`. If the gate stops meanwhile, another takes over the session.
    pub(super) async fn while_serving<T>(&mut self, work: impl Future<Output = T>) -> T {
        let serving = async {
            loop {
                // A gate says nothing unasked, so this is the end of the channel.
                self.channel.readable().await;
                sleep(RESTART_PAUSE).await;
                if let Err(failure) = self.reopen().await {
                    tracing::debug!(?failure, "no gate has taken over yet");
                }
            }
        };
        tokio::select! { done = pin!(work) => done, never = serving => never }
    }

    pub(super) async fn account(&mut self) -> Option<ExecAccount> {
        match self.ask_for_account().await {
            None if self.reopen().await.is_ok() => self.ask_for_account().await,
            account => account,
        }
    }

    /// Waits for the calls that this process is sending.
    pub(super) async fn close(self) {
        if let (Some((gate, _console)), Ok(mut stop)) = (self.own, Stop::listen()) {
            stop.unless_requested(gate.close()).await;
        }
    }

    async fn ask_for_account(&mut self) -> Option<ExecAccount> {
        self.channel.send(&(), &[]).await.ok()?;
        let answer = timeout(PATIENCE, self.channel.receive::<Result<_, Error>>()).await;
        answer.ok()?.ok()?.0.ok()
    }

    async fn reopen(&mut self) -> Result<(), Failure> {
        let mut channel = match attach(self.exec, self.session, false).await {
            Some((channel, _)) => channel,
            None => {
                let gate = match &self.own {
                    Some((gate, _)) => gate,
                    // It leaves the address to the `serve` that may come back.
                    None => {
                        &self
                            .own
                            .insert((start(self.exec, self.exec.config().listen()).await?, None))
                            .0
                    }
                };
                attach_own(gate, self.session, false).await?.0
            }
        };
        let (hosts, listeners) = &self.listeners;
        channel.send(hosts, listeners).await.map_err(Failure::because(GONE))?;
        self.channel = channel;
        Ok(())
    }
}

const GONE: &str = "the gate has stopped";

/// Opens the session at a running gate, if there is one that takes it.
async fn attach(exec: &Exec, session: &ExecSession, wants_link: bool) -> Option<(Channel, Opened)> {
    let mut channel = Channel::connect(&socket_of(exec.config()).ok()?).await.ok()?;
    let opened = greet(&mut channel, session, wants_link).await.ok()?;
    Some((channel, opened))
}

async fn attach_own(
    gate: &Gate,
    session: &ExecSession,
    wants_link: bool,
) -> Result<(Channel, Opened), Failure> {
    let (mut ours, theirs) = Channel::pair().map_err(Failure::because("no socket can be made"))?;
    tokio::spawn(serve_exec(gate.clone(), theirs));
    greet(&mut ours, session, wants_link).await.map(|opened| (ours, opened))
}

async fn greet(
    channel: &mut Channel,
    session: &ExecSession,
    wants_link: bool,
) -> Result<Opened, Failure> {
    let open =
        Open { release: env!("CARGO_PKG_VERSION").into(), session: session.clone(), wants_link };
    let greeting = async {
        channel.send(&open, &[]).await?;
        channel.receive::<Result<Opened, Error>>().await
    };
    let answer = timeout(PATIENCE, greeting).await.map_err(Failure::because(GONE))?;
    Ok(answer.map_err(Failure::because(GONE))?.0?)
}

async fn start(exec: &Exec, address: SocketAddr) -> Result<Gate, Failure> {
    let builder = Gate::builder(exec.config().clone()).address(address);
    Ok(with_sandbox_interfaces(opened_by(builder, Opener::Exec)).open().await?)
}

/// Starts a gate that also serves HTTP. If `listen` is taken, as by another project's gate, any free port will do.
async fn start_with_console(exec: &Exec) -> Result<(Gate, DropGuard), Failure> {
    let (wanted, bind) = (exec.config().listen(), tokio::net::TcpListener::bind);
    let listener = match bind(wanted).await {
        Err(_) => bind(SocketAddr::new(std::net::Ipv4Addr::LOCALHOST.into(), 0)).await,
        bound => bound,
    };
    let (address, listener) = (listener
        .and_then(|listener| Ok((listener.local_addr()?, listener))))
    .map_err(Failure::because("the console cannot be served"))?;
    let tls = Tls::of(exec.config()).await?;
    let (gate, closing) = (start(exec, address).await?, CancellationToken::new());
    tokio::spawn(crate::http::serve(gate.clone(), listener, tls, closing.clone()));
    Ok((gate, closing.drop_guard()))
}
