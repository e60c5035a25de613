//! One agent's temporary environment.

use std::collections::VecDeque;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::SystemTime;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::LostFiles;
use parking_lot::Mutex;
use rustix::fs;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;
use crate::copy::copy_in;
use crate::folder::Folder;
use crate::isolation::Isolation;
use crate::process::{Launch, Output, Process, Status};
use crate::publish::{Baseline, Changes, Published, Publisher, SandboxStart};
use crate::spec::{Limits, Spec};
use crate::workspace::Workspace;
use crate::{blocking, unavailable};

/// The most commands that run at once.
const MAX_COMMANDS: usize = 32;

/// The most started processes that are remembered.
const MAX_REMEMBERED: usize = 64;

/// Less free space than this is a full disk.
const NO_SPACE: u64 = 64 << 10;

/// A sandbox. Dropping it ends its commands, and its files go with them.
pub struct Sandbox {
    isolation: Isolation,
    limits: Limits,
    /// Its copy of the workspace.
    copy: Folder,
    workspace: Workspace,
    /// Held by whoever is comparing or publishing.
    baseline: Mutex<Baseline>,
    origin: SandboxStart,
    room: Arc<Semaphore>,
    started: Mutex<VecDeque<(String, Process)>>,
    ended: CancellationToken,
}

impl Sandbox {
    /// Makes a sandbox with a copy of `workspace`, and gives the listener at its [`GATE_ADDRESS`](crate::GATE_ADDRESS).
    pub async fn create(spec: &Spec, workspace: Workspace) -> Result<(Self, TcpListener), Error> {
        let ((isolation, listener), limits) = (Isolation::new(spec).await?, spec.limits);
        let populate = move || {
            let copy = isolation.workspace().map_err(unavailable)?;
            let baseline = isolation.as_owner(|owner| copy_in(&workspace, &copy, owner))?.into();
            let room = Arc::new(Semaphore::new(MAX_COMMANDS));
            let (started, ended) = (Mutex::default(), CancellationToken::new());
            let origin = SandboxStart { copied_at: SystemTime::now(), lost: None };
            Ok(Self { isolation, limits, copy, workspace, baseline, origin, room, started, ended })
        };
        Ok((blocking(populate).await?, listener))
    }

    /// Notes what the sandbox before this one had not published, so that publishing does not skip that in silence.
    pub fn replace(&mut self, lost: LostFiles) {
        self.origin.lost = Some(lost);
    }

    /// Whether the sandbox before this one may have gone with unpublished files.
    pub fn follows_a_loss(&self) -> bool {
        self.origin.lost.is_some()
    }

    /// What would be lost with the sandbox; none if the workspace has all its files. It blocks.
    pub fn unpublished(&self) -> Option<LostFiles> {
        self.publishing(|publisher| publisher.unpublished())
    }

    /// Runs nothing in a sandbox of its own, and says which limits were in force for that.
    pub async fn probe(spec: &Spec) -> Result<Vec<String>, Error> {
        let (isolation, _) = Isolation::new(spec).await?;
        isolation.prepare("true", "").await?;
        Ok(isolation.protections())
    }

    /// Cancelled when the sandbox ends.
    pub fn ended(&self) -> CancellationToken {
        self.ended.child_token()
    }

    /// Ends the sandbox's commands now, whoever still holds it.
    pub fn end(&self) {
        self.ended.cancel();
    }

    /// Isolates a command, short of running it.
    pub async fn launch(&self, command: &str, cwd: &str) -> Result<Launch, Error> {
        let place = Arc::clone(&self.room).try_acquire_owned().map_err(|_| {
            let message = format!("the sandbox has its limit of {MAX_COMMANDS} commands running");
            let hint = "Nothing was run. Stop a process first.";
            with_hint(Code::SandboxLimit, message, hint)
        })?;
        let waiting = self.isolation.prepare(command, cwd).await?;
        Ok(Launch { waiting, stop: self.ended(), place, output: Capture::default() })
    }

    /// Connects to a command that listens on this port of the sandbox's own loopback.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let socket = self.isolation.socket().await?;
        socket.set_nodelay(true)?;
        socket.connect((Ipv4Addr::LOCALHOST, port).into()).await
    }

    /// Keeps a process under `id`, in place of the oldest that has ended if there are too many.
    pub fn remember(&self, id: String, process: Process) {
        let mut started = self.started.lock();
        let ended = started.iter().position(|(_, it)| it.status() != Status::Running);
        if let Some(oldest) = ended.filter(|_| started.len() >= MAX_REMEMBERED) {
            started.remove(oldest);
        }
        started.push_back((id, process));
    }

    /// The process that is kept under `id`.
    pub fn process(&self, id: &str) -> Result<Process, Error> {
        let started = self.started.lock();
        let found = started.iter().find(|(it, _)| it == id).map(|(_, process)| process.clone());
        let hint = "Give the `id` that starting it gave, in the same session.";
        found.ok_or_else(|| with_hint(Code::NotFound, "this sandbox has no such process", hint))
    }

    /// The limit that a command which has failed seems to have met.
    pub fn limit_met(&self, output: &Output) -> Option<String> {
        let (Limits { memory, processes, .. }, disk) = (self.limits, self.limits.file_bytes());
        let says = |words: &[&str]| words.iter().any(|it| output.stderr.contains(it));
        let is_full = fs::fstatvfs(&self.copy).is_ok_and(|it| it.f_bavail * it.f_frsize < NO_SPACE);
        let no_space = ["No space left on device", "File too large", "File size limit"];
        let no_fork = ["Resource temporarily unavailable", "Cannot fork", "can't start new thread"];
        match output.exit_code {
            None if output.stopped_by.is_some() => Some(format!(
                "It was ended for going over the sandbox's limit of {memory} bytes of memory, which all of its processes and files share. Use less, stop a process, or remove files."
            )),
            None | Some(0) => None,
            _ if is_full || says(&no_space) => Some(format!(
                "The sandbox's files have a limit of {disk} bytes in all, and of {} in number. Remove some.",
                self.limits.files()
            )),
            _ if says(&no_fork) => Some(format!(
                "The sandbox has a limit of {processes} processes and threads. Run fewer at once."
            )),
            _ if says(&["MemoryError", "annot allocate", "ut of memory", "memory exhausted"]) => {
                Some(format!("The sandbox has a limit of {memory} bytes of memory."))
            }
            _ => None,
        }
    }

    /// What publishing `paths` would do. It blocks.
    pub fn changes(&self, paths: &[String], with_diffs: bool) -> Result<Changes, Error> {
        self.publishing(|publisher| publisher.changes(paths, with_diffs))
    }

    /// Refuses `changes` unless every file still has the contents that they name. It blocks.
    pub fn verify(&self, changes: &Changes) -> Result<(), Error> {
        self.publishing(|publisher| publisher.verify(changes))
    }

    /// Makes `changes`, each atomically. An error means that none was made. It blocks.
    pub fn publish(&self, changes: Changes) -> Result<Published, Error> {
        self.publishing(|publisher| publisher.publish(changes))
    }

    fn publishing<T>(&self, work: impl FnOnce(&mut Publisher<'_>) -> T) -> T {
        work(&mut Publisher {
            copy: &self.copy,
            workspace: &self.workspace,
            baseline: &mut self.baseline.lock(),
            origin: &self.origin,
        })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.end();
    }
}
