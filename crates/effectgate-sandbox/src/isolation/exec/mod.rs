//! Running a person's own command, such as a coding agent, in its folder and with no network.
//!
//! It takes the same two steps as a sandbox. One short run of bubblewrap makes the namespaces, in which this
//! process opens listeners and covers the files that must not change. A second bubblewrap then shows the command
//! only the folders of its [`Layout`]. That one starts this program again, for the last steps in `start`.

mod channel;
mod layout;
mod mounts;
mod placeholder;
mod shared_file;
mod start;
mod terminal;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::error::Error;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

pub use self::channel::{Channel, Entrance};
pub use self::layout::{Access, Layout, OWN_FOLDER, Protected};
use self::mounts::Mounts;
use self::shared_file::SharedFile;
pub use self::start::start_if_confined;
use self::terminal::Terminal;
use super::arguments::{self, STAGE};
use super::bubblewrap::{Bubblewrap, PATIENCE, first_process, refused, stalled};
use super::enter::{self, Namespaces};
use super::{KERNEL, seccomp};
use crate::folder::Folder;
use crate::unavailable;

/// How often the covered files are looked at, in case something outside has replaced one.
const WATCH_PAUSE: Duration = Duration::from_millis(50);

/// How long a command may take to end once it has been told to.
const GRACE: Duration = Duration::from_secs(10);

/// Namespaces that are ready for a command.
pub struct Confinement {
    bubblewrap: Bubblewrap,
    namespaces: Arc<Namespaces>,
    stage: Folder,
    layout: Layout,
    mounts: Mounts,
    shared: Vec<SharedFile>,
}

/// How a confined command has ended.
pub struct Ending {
    /// Its exit code, or 128 plus the signal that ended it.
    pub code: u8,
    /// The protected files that something outside replaced meanwhile, which leaves each uncovered for a moment.
    pub replaced: Vec<PathBuf>,
    /// The hidden files that were uncovered in that way.
    pub exposed: Vec<PathBuf>,
}

impl Confinement {
    /// Makes the namespaces, with a listener at each of `addresses` inside them.
    pub async fn new(
        layout: Layout,
        addresses: &[SocketAddr],
    ) -> Result<(Self, Vec<TcpListener>), Error> {
        let bubblewrap = Bubblewrap::for_this_user(|folder| !layout.is_writable(folder))?;
        let making = bubblewrap.namespaces(arguments::for_namespaces(None));
        let (namespaces, stage) = timeout(PATIENCE, making).await.map_err(|_| stalled())??;
        let unmade = |why| unavailable(format!("its own files cannot be made: {why}"));
        layout.populate(&path_of(&stage)).map_err(unmade)?;

        let share = |(path, outside): (&PathBuf, &PathBuf)| {
            let mut file = SharedFile::new(outside.clone(), Path::new(layout::HOME).join(path));
            file.sync(&stage).map(|()| file)
        };
        let shared =
            layout.home_shared.iter().map(share).collect::<Result<_, _>>().map_err(unmade)?;

        let mounts = Mounts::plan(&layout).map_err(unavailable)?;
        let set_up = enter::set_up_exec(bubblewrap.command(), &namespaces, mounts.all(), addresses);
        let listeners = set_up.await.map_err(|why| {
            unavailable(format!("its namespaces cannot be set up: {why}; {KERNEL}"))
        })?;
        Ok((Self { bubblewrap, namespaces, stage, layout, mounts, shared }, listeners))
    }

    /// Runs `command` on this process's standard streams, and returns once all that it has started has ended.
    pub async fn run(
        mut self,
        command: &[OsString],
        env: &BTreeMap<OsString, OsString>,
    ) -> Result<Ending, Error> {
        let failed = |why: io::Error| unavailable(format!("it cannot be started: {why}"));
        let listen = |kind| signal(kind).map_err(failed);
        let mut interrupts = listen(SignalKind::interrupt())?;
        let mut terminations = listen(SignalKind::terminate())?;
        let mut hangups = listen(SignalKind::hangup())?;
        let mut resizes = listen(SignalKind::window_change())?;
        let ready = UnixListener::bind(path_of(&self.stage).join(start::READY)).map_err(failed)?;
        let mut terminal = Terminal::open().map_err(failed)?;
        let (mut child, info) = self.spawn(command, env, terminal.as_mut()).map_err(failed)?;

        let (first, group) = tokio::select! {
            biased;
            started = timeout(PATIENCE, started(info, ready)) => started.map_err(|_| stalled())??,
            _ = child.wait() => return Err(refused("bubblewrap has failed, as it says above")),
        };
        terminal.as_mut().map(Terminal::relay_input).transpose().map_err(failed)?;
        let forward = |signal| kill_process_group(group, signal).unwrap_or_default();
        let (mut watch, mut is_told_to_end) = (interval(WATCH_PAUSE), false);
        // A removed file has from one look to the next to come back, so a late look is not made up for.
        watch.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut grace = Box::pin(sleep(GRACE));
        let status = loop {
            let end_by = tokio::select! {
                status = child.wait() => break status.map_err(failed)?,
                _ = watch.tick() => {
                    self.cover_again().await?;
                    self.sync_shared();
                    continue;
                }
                _ = resizes.recv() => {
                    terminal.iter().for_each(Terminal::resize);
                    continue;
                }
                _ = interrupts.recv() => {
                    forward(Signal::INT);
                    continue;
                }
                _ = terminations.recv() => Signal::TERM,
                _ = hangups.recv() => Signal::HUP,
                () = &mut grace, if is_told_to_end => Signal::KILL,
            };
            forward(end_by);
            (grace, is_told_to_end) = (Box::pin(sleep(GRACE)), true);
        };
        // The covers must outlast every process inside, and the first is the last to end.
        let limit = Timespec::try_from(GRACE).ok();
        let ended = move || {
            retry_on_intr(|| poll(&mut [PollFd::new(&first, PollFlags::IN)], limit.as_ref()))
        };
        let _ = tokio::task::spawn_blocking(ended).await;
        self.sync_shared();
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        let is_hidden = |path: &PathBuf| self.layout.hidden.contains(path);
        let (exposed, replaced) = self.mounts.replaced().into_iter().partition(is_hidden);
        Ok(Ending { code: code as u8, replaced, exposed })
    }

    /// Gives bubblewrap, and where it says which process is the first inside.
    fn spawn(
        &self,
        line: &[OsString],
        env: &BTreeMap<OsString, OsString>,
        terminal: Option<&mut Terminal>,
    ) -> io::Result<(Child, pipe::Receiver)> {
        let (info, filter) = (self.bubblewrap.pipe()?, self.bubblewrap.pipe()?);
        File::from(filter.1).write_all(seccomp::program()?)?;
        let mut command = self.bubblewrap.command();
        command.arg("--info-fd").arg(info.1.as_raw_fd().to_string());
        command.arg("--seccomp").arg(filter.0.as_raw_fd().to_string());
        // The variables are no arguments, which every user of the machine could read.
        command.args(self.layout.arguments()?).args(line).envs(env);
        terminal.map(|terminal| terminal.attach(&mut command)).transpose()?;
        enter::join(&mut command, Arc::clone(&self.namespaces), [info.1, filter.0]);
        Ok((command.spawn()?, pipe::Receiver::from_owned_fd(info.0)?))
    }

    fn sync_shared(&mut self) {
        for error in self.shared.iter_mut().filter_map(|file| file.sync(&self.stage).err()) {
            tracing::debug!(%error, "a client's login cannot be passed on");
        }
    }

    /// Linux takes the cover off a file that is replaced from outside, as an editor or `git config` does.
    async fn cover_again(&mut self) -> Result<(), Error> {
        let lost = |why: String| unavailable(format!("a file cannot be protected again: {why}"));
        let due = self.mounts.lapsed().map_err(lost)?;
        if due.is_empty() {
            return Ok(());
        }
        let mounting = enter::mount(self.bubblewrap.command(), &self.namespaces, due);
        mounting.await.map_err(|why| lost(why.to_string()))
    }
}

/// Waits until the command is confined, and lets it start. Gives the first process inside, and the command's
/// process group.
async fn started(info: pipe::Receiver, ready: UnixListener) -> Result<(OwnedFd, Pid), Error> {
    let first = first_process(info).await;
    let watched = async {
        let (waiting, _) = ready.accept().await?;
        let group = waiting.peer_cred()?.pid().and_then(Pid::from_raw);
        let (first, group) = first.zip(group).ok_or(io::ErrorKind::NotFound)?;
        let first = pidfd_open(first, PidfdFlags::empty())?;

        waiting.writable().await?;
        waiting.try_write(&[start::GO]).map(|_| (first, group))
    };
    watched.await.map_err(|why| unavailable(format!("it cannot be watched: {why}; {KERNEL}")))
}

/// A short path to an open folder, which may lie in another namespace.
fn path_of(folder: &Folder) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()).into()
}

/// Where the first namespace has `path` of its own file system.
fn staged(path: impl AsRef<Path>) -> PathBuf {
    Path::new(STAGE).join(path)
}

fn write_new(path: &Path, contents: &[u8]) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, contents)
}
