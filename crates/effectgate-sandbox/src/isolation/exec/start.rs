//! The last steps of confining a command, which can only be taken once bubblewrap has made its mounts.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::Duration;

use effectgate_core::text::visible;
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getpgrp, getpid, ioctl_tiocsctty, kill_process_group, setsid, waitpid,
};
use rustix::termios::tcsetpgrp;

use super::OWN_FOLDER;
use crate::isolation::seccomp;

/// The name under which bubblewrap starts this program.
pub(super) const START: &str = "start";

/// The socket at which the process outside waits, and what it answers once it knows which process this is.
pub(super) const READY: &str = "ready";
pub(super) const GO: u8 = b'G';

/// The exit codes that shells give for a program that cannot be run, and for one that is not found.
const NOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// How long a command stays stopped, so that one which stops again at once costs little.
const RESUME_PAUSE: Duration = Duration::from_millis(50);

/// If this process was started to become a confined command, it does so. It returns a code only if that fails, or if a
/// child has been the command.
pub fn start_if_confined() -> Option<ExitCode> {
    let mut words = std::env::args_os();
    words.next().filter(|name| *name == Path::new(OWN_FOLDER).join(START))?;
    let program = words.next()?;
    let failure = match start_session() {
        Ok(Some(code)) => return Some(code),
        begun => begun.and_then(|_| confine()).map(|()| Command::new(&program).args(words).exec()),
    };
    let name = visible(&program.to_string_lossy()).into_owned();
    let (message, code) = match failure {
        Ok(why) if why.kind() == io::ErrorKind::NotFound => {
            let fix = "put its folder on your PATH, or in the agent's `exec.read`";
            (format!("`{name}`, or its interpreter, is not found; {fix}"), NOT_FOUND)
        }
        Ok(why) => (format!("`{name}` cannot be run: {why}"), NOT_RUN),
        Err(why) => (format!("`{name}` cannot be confined, and was not run: {why}"), NOT_RUN),
    };
    eprintln!("error: {message}");
    Some(code.into())
}

/// Starts a session of the command's own. On a terminal this process then leads it, as a shell would, starts this
/// program once more as its one job, and gives the job's exit code.
fn start_session() -> io::Result<Option<ExitCode>> {
    let is_the_job = getpgrp() == getpid();
    if is_the_job {
        return Ok(None);
    }
    setsid()?;
    let streams = (io::stdin(), io::stdout(), io::stderr());
    let streams = [streams.0.as_fd(), streams.1.as_fd(), streams.2.as_fd()];
    let Some(terminal) = streams.into_iter().find(IsTerminal::is_terminal) else { return Ok(None) };
    ioctl_tiocsctty(terminal)?;
    let mut job = Command::new(Path::new(OWN_FOLDER).join(START));
    let job = Pid::from_child(&job.args(std::env::args_os().skip(1)).process_group(0).spawn()?);
    tcsetpgrp(terminal, job)?;
    loop {
        let Some((_, status)) = retry_on_intr(|| waitpid(Some(job), WaitOptions::UNTRACED))? else {
            continue;
        };
        if let Some(code) = status.exit_status().or(status.terminating_signal().map(|it| 128 + it))
        {
            return Ok(Some(ExitCode::from(code as u8)));
        }
        // Ctrl-Z has stopped it, and there is no shell here in which to type `fg`.
        thread::sleep(RESUME_PAUSE);
        let _ = kill_process_group(job, Signal::CONT);
    }
}

fn confine() -> io::Result<()> {
    UnixStream::connect(Path::new(OWN_FOLDER).join(READY))?.read_exact(&mut [0])?;
    // A network namespace does not hold the sockets that lie in a folder.
    refuse_outside_sockets().or_else(|_| seccomp::refuse_unix_sockets())
}

/// Leaves the command only the Unix sockets that it makes itself. It needs Linux 7.1 or later.
fn refuse_outside_sockets() -> Result<(), Box<dyn std::error::Error>> {
    // Any ruleset forbids moving a file to another folder, unless it says otherwise.
    let moves = PathBeneath::new(PathFd::new("/")?, AccessFs::Refer);
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let rules = rules.handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?;
    rules.create()?.add_rule(moves)?.restrict_self()?;
    Ok(())
}
