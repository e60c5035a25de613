//! An agent that the gate starts itself, in a sandbox for each attempt.

use std::io;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use effectgate_core::error::Error;
use effectgate_egress::{AgentHost, Connector};
use effectgate_sandbox::{GATE_ADDRESS, Launch, Process, Sandbox};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::source::host::gate_closed;
use crate::source::sandbox::SandboxSource;

/// What a plain program prints is its run's output, so as much is kept whole as a result may have.
const MAX_OUTPUT: usize = 2 << 20;

pub(crate) struct Program {
    /// For a shell.
    line: String,
    /// Where the program serves the runtime interface, if it does.
    port: u16,
    pub(crate) source: Box<SandboxSource>,
    slots: Arc<Semaphore>,
    /// The configured agent whose command this is.
    agent: String,
}

/// A command that is isolated in its sandbox, and has not run. Dropping it ends the sandbox.
pub(crate) struct IsolatedCommand {
    launch: Launch,
    inner_port: SandboxPort,
    ended: CancellationToken,
    slot: SandboxSlot,
}

/// A command that has been started. Dropping it ends the sandbox.
pub(crate) struct Started {
    /// Connects to the command's port, inside the sandbox.
    pub(crate) host: AgentHost,
    pub(crate) process: Process,
    _slot: SandboxSlot,
}

impl Program {
    pub(crate) fn new(
        arguments: &[String],
        port: u16,
        mut source: SandboxSource,
        agent: &str,
    ) -> Self {
        for name in ["FENCED_MCP_URL", "AGENTOS_MCP_URL"] {
            source.spec.env.insert(name.into(), format!("http://{GATE_ADDRESS}/mcp"));
        }
        let slots = source.max_of_agent.min(source.max_sandboxes).min(Semaphore::MAX_PERMITS);
        let slots = Semaphore::new(slots).into();
        Self { line: line(arguments), port, source: source.into(), slots, agent: agent.to_owned() }
    }

    /// Waits for a free slot, makes a sandbox and isolates the command, short of running it. It gives the
    /// sandbox's listener too, and is cancel-safe.
    pub(crate) async fn prepare(
        &self,
        tenant: &str,
        agent: &str,
    ) -> Result<(IsolatedCommand, TcpListener), Error> {
        let place = Arc::clone(&self.slots).acquire_owned().await;
        let place = place.map_err(|_| gate_closed())?;
        let variables = self.source.vet(tenant, agent, Some(&self.agent)).await?;
        let exports = variables
            .iter()
            .map(|(name, value)| format!("export {name}={}; ", quoted(&value.to_string_lossy())));
        let line = exports.collect::<String>() + &self.line;
        let (sandbox, listener) =
            Sandbox::create(&self.source.spec, self.source.workspace(tenant, agent)).await?;
        let held = Arc::new(sandbox);
        let slot = SandboxSlot(Some((Arc::clone(&held), place)));
        // Declared last, so that it is dropped first and the slot is what frees the sandbox.
        let sandbox = held;
        let launch = sandbox.launch(&line, "").await?.keeping(MAX_OUTPUT);
        let inner_port = SandboxPort { sandbox: Arc::downgrade(&sandbox), port: self.port };
        Ok((IsolatedCommand { launch, inner_port, ended: sandbox.ended(), slot }, listener))
    }
}

impl IsolatedCommand {
    /// Cancelled when the sandbox ends.
    pub(crate) fn ended(&self) -> CancellationToken {
        self.ended.child_token()
    }

    pub(crate) fn start(self, stdin: &str) -> Started {
        let Self { launch, inner_port, slot, .. } = self;
        let port = inner_port.port;
        let host = AgentHost::through(inner_port, port);
        Started { host, process: launch.start(stdin), _slot: slot }
    }
}

/// A sandbox, and the slot that it takes until it is gone.
struct SandboxSlot(Option<(Arc<Sandbox>, OwnedSemaphorePermit)>);

impl Drop for SandboxSlot {
    fn drop(&mut self) {
        let Some((sandbox, place)) = self.0.take() else { return };
        sandbox.end();
        // Freeing its files and its cgroup blocks.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || drop((sandbox, place)));
        }
    }
}

/// A port in a sandbox, which it does not keep alive.
struct SandboxPort {
    sandbox: Weak<Sandbox>,
    port: u16,
}

#[async_trait]
impl Connector for SandboxPort {
    async fn open(&self) -> io::Result<TcpStream> {
        let sandbox =
            self.sandbox.upgrade().ok_or_else(|| io::Error::other("its sandbox has ended"));
        sandbox?.connect(self.port).await
    }
}

/// What makes a shell become the program, with exactly these arguments.
fn line(arguments: &[String]) -> String {
    arguments.iter().fold("exec".to_owned(), |line, word| line + " " + &quoted(word))
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_shell_changes_no_argument() {
        let words = ["", "a b", "it's", "$HOME `id` \\ \"*\"", "one\ntwo", "; true"];
        let command: Vec<_> =
            ["printf", "<%s>"].iter().chain(&words).map(|&it| it.into()).collect();
        let run = std::process::Command::new("sh").args(["-c", &line(&command)]).output().unwrap();
        assert_eq!(run.stdout, words.map(|word| format!("<{word}>")).concat().as_bytes());
    }
}
