//! The last steps of confining a command, which can only be taken once bubblewrap has made its mounts.

use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use effectgate_core::text::visible;
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use rustix::process::{ioctl_tiocsctty, setsid};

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

/// If this process was started to become a confined command, it does so. It returns a code only if that fails.
pub fn start_if_confined() -> Option<ExitCode> {
    let mut words = std::env::args_os();
    words.next().filter(|name| *name == Path::new(OWN_FOLDER).join(START))?;
    let program = words.next()?;
    let failure = confine().map(|()| Command::new(&program).args(words).exec());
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

fn confine() -> io::Result<()> {
    setsid()?;
    let streams = (io::stdin(), io::stdout(), io::stderr());
    let streams = [streams.0.as_fd(), streams.1.as_fd(), streams.2.as_fd()];
    streams.into_iter().find(IsTerminal::is_terminal).map(ioctl_tiocsctty).transpose()?;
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
