//! The namespaces of one sandbox, and isolating each command within them.
//!
//! One short run of bubblewrap makes a user, network, IPC and mount namespace, and a file system of a fixed
//! size. This process opens them all and lets that run end, so they last exactly as long as it holds them.
//! A command enters those, and a second bubblewrap then gives it its own root, users and process ids. That
//! makes its shell the first process of a namespace, and nothing can outlive such a process.

mod arguments;
mod cgroup;
mod enter;
mod seccomp;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::schema::Fault;
use effectgate_core::text::clip;
use rustix::fs::{self, Gid, Mode, OFlags, Uid};
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::arguments::{FILES, READY, STAGE};
use self::cgroup::Cgroup;
use self::enter::Namespaces;
use crate::folder::Folder;
use crate::path::WORKSPACE;
use crate::process::Waiting;
use crate::sandbox::AsOwner;
use crate::spec::{Limits, Spec};
use crate::unavailable;

/// How long bubblewrap may take to set up.
const PATIENCE: Duration = Duration::from_secs(20);

/// The most that is read of what it says.
const MAX_REPORT: u64 = 4096;

pub(crate) struct Enclosure {
    bubblewrap: Bubblewrap,
    namespaces: Arc<Namespaces>,
    /// The file system in memory.
    stage: Folder,
    /// What every command's bubblewrap is told.
    arguments: Vec<OsString>,
    limits: Limits,
    cgroup: Option<Cgroup>,
    /// Unused sockets of its network.
    sockets: Mutex<Vec<OwnedFd>>,
}

struct Bubblewrap {
    program: PathBuf,
    /// Who runs it, if this process is root. No limit on processes would hold for root.
    user: Option<u32>,
}

impl Bubblewrap {
    fn find(spec: &Spec) -> Result<Self, Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path)
            .filter(|it| it.is_absolute())
            .chain(["/usr/bin".into()].into_iter().filter(|_| path.is_empty()));
        let program = folders.map(|folder| folder.join("bwrap")).find(|file| file.is_file());
        let program = program.ok_or_else(|| unavailable("`bwrap` is not on the gate's PATH; install bubblewrap, as with `apt-get install bubblewrap`"))?;
        Ok(Self { program, user: geteuid().is_root().then_some(spec.user) })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // Ctrl-C is for the gate, which lets the commands under way finish first.
        command.env_clear().current_dir("/").process_group(0).kill_on_drop(true);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A pipe that the command can open again, as `/dev/stdout` does.
    fn pipe(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        std::os::unix::fs::fchown(&writer, self.user, self.user)?;
        Ok((reader.into(), writer.into()))
    }
}

impl Enclosure {
    pub(crate) async fn new(spec: &Spec) -> Result<(Self, TcpListener), Error> {
        let bubblewrap = Bubblewrap::find(spec)?;
        let (namespaces, stage) =
            timeout(PATIENCE, namespaces(&bubblewrap, spec)).await.map_err(|_| stalled())??;
        let door = enter::fit_out(bubblewrap.command(), &namespaces, spec.limits)
            .await
            .map_err(unavailable)?;
        let (arguments, cgroup) = (
            arguments::for_command(spec).map_err(unavailable)?,
            Cgroup::make(spec).map_err(unavailable)?,
        );
        let enclosure = Self {
            bubblewrap,
            namespaces,
            stage,
            arguments,
            limits: spec.limits,
            cgroup,
            sockets: Mutex::default(),
        };
        enclosure
            .as_owner(|as_owner| as_owner(&mut || enclosure.furnish()).map_err(unavailable))?;
        Ok((enclosure, door))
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
        let (mut waiting, info) = self.spawn(command, cwd).map_err(|why| match why.kind() {
            io::ErrorKind::InvalidInput => {
                invalid_arguments(&[Fault::new("command", "it and `cwd` may hold no NUL")])
            }
            io::ErrorKind::ArgumentListTooLong => invalid_arguments(&[Fault::new(
                "command",
                "it is over the kernel's limit of 128 KiB",
            )]),
            io::ErrorKind::WouldBlock => self.crowded(),
            _ => unavailable(why),
        })?;
        let ready = async {
            match waiting.stdout.read_u8().await {
                Ok(READY) => {}
                Ok(_) => {
                    return Err(invalid_arguments(&[Fault::new(
                        "cwd",
                        "it is not a folder in the sandbox",
                    )]));
                }
                Err(_) => {
                    let said = report(&mut waiting.stderr).await;
                    return Err(if said.contains("temporarily unavailable") {
                        self.crowded()
                    } else {
                        refused(&said)
                    });
                }
            }
            let info: serde_json::Value =
                serde_json::from_str(&report(info).await).unwrap_or_default();
            let shell =
                info["child-pid"].as_i64().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            let shell = shell.ok_or_else(|| unavailable("bubblewrap did not name its child"))?;
            // It is waiting for us, so the id is still its own.
            pidfd_open(shell, PidfdFlags::empty()).map_err(unavailable)
        };
        let shell = timeout(PATIENCE, ready).await.map_err(|_| stalled())??;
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
        let Limits { disk, memory, processes } = self.limits;
        let user = self.bubblewrap.user.unwrap_or(geteuid().as_raw());
        vec![
            format!(
                "namespaces and seccomp, by {}, as the user {user}",
                self.bubblewrap.program.display()
            ),
            format!("files: {disk} bytes in all, in at most {} files", self.limits.files()),
            format!("processes and threads: {processes}"),
            match self.cgroup {
                Some(_) => format!("memory: {memory} bytes in all, by a cgroup"),
                None => format!(
                    "memory: {memory} bytes for each process's private data, and no limit in all, since no cgroup is delegated"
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
        command.args([
            "--info-fd",
            &info.1.as_raw_fd().to_string(),
            "--seccomp",
            &filter.0.as_raw_fd().to_string(),
        ]);
        command.args(&self.arguments).arg(Path::new(WORKSPACE).join(cwd)).arg(line);
        command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
        let cgroup = self.cgroup.as_ref().map(Cgroup::entrance).transpose()?;
        enter::confine(
            &mut command,
            Arc::clone(&self.namespaces),
            self.limits,
            cgroup,
            [info.1, filter.0],
        );
        let waiting = Waiting {
            child: command.spawn()?,
            stdin: pipe::Sender::from_owned_fd(stdin.1)?,
            stdout: pipe::Receiver::from_owned_fd(stdout.0)?,
            stderr: pipe::Receiver::from_owned_fd(stderr.0)?,
            kill: Box::new(|| {}),
        };
        Ok((waiting, pipe::Receiver::from_owned_fd(info.0)?))
    }

    fn furnish(&self) -> rustix::io::Result<()> {
        for (name, _) in arguments::FOLDERS {
            fs::mkdirat(&self.stage, name, Mode::from_raw_mode(0o755))?;
        }
        for (name, contents) in FILES {
            let file = fs::openat(
                &self.stage,
                name,
                OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC,
                Mode::from_raw_mode(0o644),
            )?;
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

/// Has bubblewrap make them, and opens them before it ends.
async fn namespaces(
    bubblewrap: &Bubblewrap,
    spec: &Spec,
) -> Result<(Arc<Namespaces>, Folder), Error> {
    let mut command = bubblewrap.command();
    command
        .args(arguments::for_namespaces(spec))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let cannot_run = |why| {
        unavailable(format!(
            "{} cannot be run: {why}; the sandbox's user must be able to",
            bubblewrap.program.display()
        ))
    };
    let mut child = command.spawn().map_err(cannot_run)?;
    let (output, errors) = child.stdout.take().zip(child.stderr.take()).ok_or_else(stalled)?;
    let mut line = String::new();
    let _ = BufReader::new(output.take(MAX_REPORT)).read_line(&mut line).await;
    let Ok(id) = line.trim().parse::<u32>() else { return Err(refused(&report(errors).await)) };

    let process = PathBuf::from(format!("/proc/{id}"));
    let opened = Namespaces::of(&process).and_then(|all| {
        Ok((Arc::new(all), Folder::open(format!("/proc/{id}/root{STAGE}").as_ref())?))
    });
    let _ = child.wait().await;
    opened.map_err(|why| unavailable(format!("its namespaces cannot be opened: {why}")))
}

async fn report(stream: impl AsyncRead + Unpin) -> String {
    let mut said = Vec::new();
    let _ = stream.take(MAX_REPORT).read_to_end(&mut said).await;
    String::from_utf8_lossy(&said).trim().to_owned()
}

fn refused(said: &str) -> Error {
    let cure = if said.contains("Unknown option") {
        "install bubblewrap 0.8 or later"
    } else if ["source path", "execvp", "Can't mkdir", "Can't create"]
        .iter()
        .any(|it| said.contains(it))
    {
        "`system` or `root` must have /bin/sh and its libraries, and the sandbox's user must be able to read those and `shared`"
    } else {
        "allow unprivileged user namespaces: in Docker by `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`, on Ubuntu by an AppArmor profile for bwrap"
    };
    unavailable(format!("{}; {cure}", clip(said, 300)))
}

fn stalled() -> Error {
    unavailable(format!("bubblewrap was not ready within {PATIENCE:?}"))
}
