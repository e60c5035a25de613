//! The namespaces of one sandbox, and isolating each command within them.
//!
//! One short run of bubblewrap makes a user, network, IPC and mount namespace, and a file system of a fixed
//! size. This process opens them all and lets that run end, so they last exactly as long as it holds them.
//! A command enters those, and a second bubblewrap then gives it its own root, users and process ids. That
//! makes its shell the first process of a namespace, and nothing can outlive such a process.

mod arguments;
mod bubblewrap;
mod cgroup;
mod enter;
pub mod exec;
mod seccomp;
mod usage;
mod watchdog;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::schema::Fault;
use rustix::fs::{self, Gid, Mode, OFlags, Uid};
use rustix::process::{PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::arguments::{FILES, READY};
use self::bubblewrap::{Bubblewrap, PATIENCE, first_process, refused, report, stalled};
use self::cgroup::Cgroup;
use self::enter::Namespaces;
use self::watchdog::Watchdog;
use crate::copy::AsOwner;
use crate::folder::Folder;
use crate::path::WORKSPACE;
use crate::process::Waiting;
use crate::spec::{Limits, Spec};
use crate::unavailable;

/// The usual cause of a system call's failure here.
const KERNEL: &str = "that needs Linux 5.14 or later, and no filter on the gate's system calls";

/// Under a watchdog, how much more private memory than the limit one process may have writable. Runtimes
/// reserve heaps and stacks that they never fill, so this only stops a process when the watchdog is late.
const RESERVABLE: u64 = 4 << 30;

/// What holds a sandbox to its limit on memory.
enum MemoryLimit {
    Cgroup(Cgroup),
    Watchdog(Arc<Watchdog>),
}

pub(crate) struct Isolation {
    bubblewrap: Bubblewrap,
    namespaces: Arc<Namespaces>,
    /// The file system in memory.
    stage: Folder,
    /// What every command's bubblewrap is told.
    arguments: Vec<OsString>,
    limits: Limits,
    memory_limit: MemoryLimit,
    /// Unused sockets of its network.
    sockets: Mutex<Vec<OwnedFd>>,
}

impl Isolation {
    pub(crate) async fn new(spec: &Spec) -> Result<(Self, TcpListener), Error> {
        let bubblewrap = Bubblewrap::find(spec)?;
        let making = arguments::for_namespaces(Some(spec.limits.file_bytes()));
        let (namespaces, stage) =
            timeout(PATIENCE, bubblewrap.namespaces(making)).await.map_err(|_| stalled())??;
        let listener = enter::set_up(bubblewrap.command(), &namespaces, spec.limits).await;
        let listener = listener.map_err(|why| {
            unavailable(format!("its namespaces cannot be entered: {why}; {KERNEL}"))
        })?;
        let arguments = arguments::for_command(spec).map_err(unavailable)?;
        let memory_limit = match Cgroup::make(spec).map_err(unavailable)? {
            Some(cgroup) => MemoryLimit::Cgroup(cgroup),
            None => {
                let files = stage.as_fd().try_clone_to_owned();
                let watchdog = files.and_then(|files| Watchdog::new(spec.limits, files));
                MemoryLimit::Watchdog(watchdog.map_err(unmeasurable)?)
            }
        };
        let isolation = Self {
            bubblewrap,
            namespaces,
            stage,
            arguments,
            limits: spec.limits,
            memory_limit,
            sockets: Mutex::default(),
        };
        isolation.as_owner(|as_owner| {
            let unmade = |why| {
                unavailable(format!("its files cannot be made: {why}; check `disk` and `user`"))
            };
            as_owner(&mut || isolation.populate()).map_err(unmade)
        })?;
        Ok((isolation, listener))
    }

    /// Where commands have the workspace.
    pub(crate) fn workspace(&self) -> io::Result<Folder> {
        self.stage.folder("workspace".as_ref()).map_err(|_| io::ErrorKind::NotFound.into())
    }

    /// Root has no id inside, so it can make no file there. `work` gets the means to act as the user that
    /// can, on a thread of its own, since that changes the thread's credentials.
    pub(crate) fn as_owner<T: Send>(
        &self,
        work: impl FnOnce(AsOwner<'_>) -> Result<T, Error> + Send,
    ) -> Result<T, Error> {
        let Some(user) = self.bubblewrap.user else { return work(&|make| make()) };
        let acting = move || {
            work(&|make| {
                set_thread_res_gid(None, Gid::from_raw(user), None)?;
                set_thread_res_uid(None, Uid::from_raw(user), None)?;
                let made = make();
                set_thread_res_uid(None, Uid::ROOT, None).and(made)
            })
        };
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().spawn_scoped(scope, acting).map_err(unavailable)?;
            thread.join().unwrap_or_else(|_| Err(unavailable("its files could not be made")))
        })
    }

    /// Isolates a shell for `command`, in `cwd`.
    pub(crate) async fn prepare(&self, command: &str, cwd: &str) -> Result<Waiting, Error> {
        let invalid = |argument, why| invalid_arguments(&[Fault::new(argument, why)]);
        let (mut waiting, info) = self.spawn(command, cwd).map_err(|why| match why.kind() {
            io::ErrorKind::InvalidInput => invalid("command", "it and `cwd` may hold no NUL"),
            io::ErrorKind::ArgumentListTooLong => {
                invalid("command", "it is over the kernel's limit of 128 KiB")
            }
            io::ErrorKind::WouldBlock => self.crowded(),
            _ => unavailable(format!("bubblewrap cannot be started: {why}")),
        })?;
        let ready = async {
            match waiting.stdout.read_u8().await {
                Ok(READY) => {}
                Ok(_) => return Err(invalid("cwd", "it is not a folder in the sandbox")),
                Err(_) => {
                    let said = report(&mut waiting.stderr).await;
                    let is_crowded = said.contains("temporarily unavailable");
                    return Err(if is_crowded { self.crowded() } else { refused(&said) });
                }
            }
            let shell = first_process(info)
                .await
                .ok_or_else(|| unavailable("bubblewrap did not name its child"))?;
            // It is waiting for us, so the id is still its own.
            let unwatched =
                |why| unavailable(format!("its shell cannot be watched: {why}; {KERNEL}"));
            Ok((shell, pidfd_open(shell, PidfdFlags::empty()).map_err(unwatched)?))
        };
        let (id, shell) = timeout(PATIENCE, ready).await.map_err(|_| stalled())??;
        // Should the host run out of memory all the same, the kernel then ends commands before anything else.
        let _ = std::fs::write(format!("/proc/{}/oom_score_adj", id.as_raw_nonzero()), "1000");
        if let MemoryLimit::Watchdog(watchdog) = &self.memory_limit {
            let watched = shell.try_clone().and_then(|shell| watchdog.watch(id, shell));
            let watched = watched.map_err(unmeasurable)?;
            waiting.is_over_memory = Box::new(move || watched.is_over());
        }
        waiting.kill =
            Box::new(move || pidfd_send_signal(&shell, Signal::KILL).unwrap_or_default());
        Ok(waiting)
    }

    /// A socket of its network. It stays one of that, whoever connects it.
    pub(crate) async fn socket(&self) -> io::Result<TcpSocket> {
        let mut sockets = self.sockets.lock().await;
        if sockets.is_empty() {
            *sockets = enter::sockets(self.bubblewrap.command(), &self.namespaces).await?;
        }
        Ok(TcpSocket::from_std_stream(sockets.pop().ok_or(io::ErrorKind::NotFound)?.into()))
    }

    pub(crate) fn protections(&self) -> Vec<String> {
        let (Limits { memory, processes, .. }, disk) = (self.limits, self.limits.file_bytes());
        let user = self.bubblewrap.user.unwrap_or(geteuid().as_raw());
        let program = self.bubblewrap.program.display();
        vec![
            format!("namespaces and seccomp, by {program}, as the user {user}"),
            format!("files: {disk} bytes in all, in at most {} files", self.limits.files()),
            format!("processes and threads: {processes}"),
            match self.memory_limit {
                MemoryLimit::Cgroup(_) => format!("memory: {memory} bytes in all, by a cgroup"),
                MemoryLimit::Watchdog(_) => format!(
                    "memory: {memory} bytes in all, by the gate's own measurements, since no cgroup is delegated"
                ),
            },
        ]
    }

    /// Gives the shell, and where bubblewrap says which process that is.
    fn spawn(&self, line: &str, cwd: &str) -> io::Result<(Waiting, pipe::Receiver)> {
        let pipe = || self.bubblewrap.pipe();
        let (stdin, stdout, stderr, info, filter) = (pipe()?, pipe()?, pipe()?, pipe()?, pipe()?);
        // It is far smaller than a pipe holds.
        File::from(filter.1).write_all(seccomp::program()?)?;
        let mut command = self.bubblewrap.command();
        command.arg("--info-fd").arg(info.1.as_raw_fd().to_string());
        command.arg("--seccomp").arg(filter.0.as_raw_fd().to_string());
        command.args(&self.arguments).arg(Path::new(WORKSPACE).join(cwd)).arg(line);
        command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
        let (cgroup, memory) = match &self.memory_limit {
            MemoryLimit::Cgroup(cgroup) => (Some(cgroup.procs_file()?), self.limits.memory),
            MemoryLimit::Watchdog(_) => (None, self.limits.memory + RESERVABLE),
        };
        let limits = Limits { memory, ..self.limits };
        let inherited = [info.1, filter.0];
        enter::confine(&mut command, Arc::clone(&self.namespaces), limits, cgroup, inherited);
        let waiting = Waiting {
            child: command.spawn()?,
            stdin: pipe::Sender::from_owned_fd(stdin.1)?,
            stdout: pipe::Receiver::from_owned_fd(stdout.0)?,
            stderr: pipe::Receiver::from_owned_fd(stderr.0)?,
            kill: Box::new(|| {}),
            is_over_memory: Box::new(|| false),
        };
        Ok((waiting, pipe::Receiver::from_owned_fd(info.0)?))
    }

    fn populate(&self) -> rustix::io::Result<()> {
        for (name, _) in arguments::FOLDERS {
            fs::mkdirat(&self.stage, name, Mode::from_raw_mode(0o755))?;
        }
        for (name, contents) in FILES {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
            let file = fs::openat(&self.stage, name, flags, Mode::from_raw_mode(0o644))?;
            rustix::io::write(file, contents.as_bytes())?;
        }
        Ok(())
    }

    fn crowded(&self) -> Error {
        let message =
            format!("the sandbox has its limit of {} processes and threads", self.limits.processes);
        with_hint(Code::SandboxLimit, message, "Nothing was run. Stop a process first.")
    }
}

fn unmeasurable(why: io::Error) -> Error {
    unavailable(format!("its memory cannot be measured: {why}; {KERNEL}"))
}
