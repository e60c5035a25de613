//! Finding bubblewrap, running it, and making sense of what it says.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::Error;
use effectgate_core::text::clip;
use rustix::process::{Pid, geteuid};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;

use super::arguments::STAGE;
use super::enter::Namespaces;
use crate::folder::Folder;
use crate::spec::Spec;
use crate::unavailable;

/// How long bubblewrap may take to set up.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

/// The most that is read of what bubblewrap says.
const MAX_REPORT: u64 = 4096;

pub(super) struct Bubblewrap {
    pub(super) program: PathBuf,
    /// Who runs it, if this process is root. No limit on processes would hold for root.
    pub(super) user: Option<u32>,
}

impl Bubblewrap {
    pub(super) fn find(spec: &Spec) -> Result<Self, Error> {
        Ok(Self {
            user: geteuid().is_root().then_some(spec.user),
            ..Self::for_this_user(|_| true)?
        })
    }

    /// The first on the `PATH` whose folder `is_trusted`, with links and without.
    pub(super) fn for_this_user(is_trusted: impl Fn(&Path) -> bool) -> Result<Self, Error> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path)
            .filter(|it| it.is_absolute())
            .chain(["/usr/bin".into()].into_iter().filter(|_| path.is_empty()));
        let is_usable = |file: &PathBuf| {
            file.is_file()
                && is_trusted(file)
                && file.canonicalize().is_ok_and(|it| is_trusted(&it))
        };
        let program = folders.map(|folder| folder.join("bwrap")).find(is_usable);
        let program = program.ok_or_else(|| unavailable("`bwrap` is not on the gate's PATH; install bubblewrap, as with `apt-get install bubblewrap`"))?;
        Ok(Self { program, user: None })
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // Ctrl-C is for the gate, which lets the commands under way finish first.
        command.env_clear().current_dir("/").process_group(0).kill_on_drop(true);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A pipe that the command can open again, as `/dev/stdout` does.
    pub(super) fn pipe(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        std::os::unix::fs::fchown(&writer, self.user, self.user)?;
        Ok((reader.into(), writer.into()))
    }

    /// Has bubblewrap make a sandbox's namespaces and file system, and opens them before it ends.
    pub(super) async fn namespaces(
        &self,
        arguments: Vec<String>,
    ) -> Result<(Arc<Namespaces>, Folder), Error> {
        let mut command = self.command();
        command.args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let cannot_run = |why| {
            unavailable(format!(
                "{} cannot be run: {why}; the sandbox's user must be able to run it",
                self.program.display()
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
}

/// The beginning of what bubblewrap has written to `stream`.
pub(super) async fn report(stream: impl AsyncRead + Unpin) -> String {
    let mut said = Vec::new();
    let _ = stream.take(MAX_REPORT).read_to_end(&mut said).await;
    String::from_utf8_lossy(&said).trim().to_owned()
}

/// The first process of a command's namespace, from what bubblewrap has written to its `--info-fd`.
pub(super) async fn first_process(info: impl AsyncRead + Unpin) -> Option<Pid> {
    let info: serde_json::Value = serde_json::from_str(&report(info).await).ok()?;
    Pid::from_raw(info["child-pid"].as_i64()?.try_into().ok()?)
}

/// Bubblewrap's complaint, with the likely fix.
pub(super) fn refused(said: &str) -> Error {
    let missing_file = ["source path", "execvp", "Can't mkdir", "Can't create"];
    let fix = if said.contains("Unknown option") {
        "install bubblewrap 0.8 or later"
    } else if missing_file.iter().any(|it| said.contains(it)) {
        "`system` or `root` must have /bin/sh and its libraries, and the sandbox's user must be able to read those and `shared`"
    } else {
        "allow unprivileged user namespaces: in Docker by `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`, under systemd by packaging/sandbox.conf, on Ubuntu by an AppArmor profile for bwrap"
    };
    unavailable(format!("{}; {fix}", clip(said, 300)))
}

pub(super) fn stalled() -> Error {
    unavailable(format!("bubblewrap was not ready within {PATIENCE:?}"))
}
