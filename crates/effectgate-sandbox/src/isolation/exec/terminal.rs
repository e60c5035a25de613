//! A terminal of the command's own. With the person's terminal, it could type a line for their shell to run.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::getpgrp;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{
    OptionalActions, OutputModes, QueueSelector, Termios, tcflush, tcgetattr, tcgetpgrp,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};
use tokio::process::Command;

/// Dropping it shows the rest of the command's output, and gives the person their terminal back.
pub(super) struct Terminal {
    /// The person's terminal.
    outer: File,
    /// This process's end of the command's terminal.
    master: File,
    /// The command's end, until the command has it.
    slave: Option<OwnedFd>,
    /// The outer terminal's own settings, if this process reads what the person types.
    saved: Option<Termios>,
    /// Closing this ends the relay of input.
    stop: Option<io::PipeWriter>,
    /// The relay of output, which ends once nothing has the command's end open.
    output: Option<JoinHandle<()>>,
}

impl Terminal {
    /// None if no standard stream is a terminal.
    pub(super) fn open() -> io::Result<Option<Self>> {
        let streams = (io::stdout(), io::stderr(), io::stdin());
        let streams = [streams.0.as_fd(), streams.1.as_fd(), streams.2.as_fd()];
        let Some(outer) = streams.into_iter().find(IsTerminal::is_terminal) else {
            return Ok(None);
        };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let slave = ioctl_tiocgptpeer(&master, flags)?;

        // A job in the background would be stopped for touching the terminal's input.
        let is_in_background = tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp());
        let saved = tcgetattr(io::stdin()).ok().filter(|_| !is_in_background);
        let mut settings = tcgetattr(outer)?;
        if saved.is_none() {
            // The outer terminal goes on turning each newline into two characters.
            settings.output_modes -= OutputModes::OPOST;
        }
        tcsetattr(&slave, OptionalActions::Now, &settings)?;
        let terminal = Self {
            outer: outer.try_clone_to_owned()?.into(),
            master: master.into(),
            slave: Some(slave),
            saved,
            stop: None,
            output: None,
        };
        terminal.resize();
        Ok(Some(terminal))
    }

    /// Gives `command` this terminal for each stream that is one, and begins to show its output.
    pub(super) fn attach(&mut self, command: &mut Command) -> io::Result<()> {
        let slave = self.slave.take().ok_or(io::ErrorKind::NotFound)?;
        if io::stdin().is_terminal() {
            command.stdin(slave.try_clone()?);
        }
        if io::stdout().is_terminal() {
            command.stdout(slave.try_clone()?);
        }
        if io::stderr().is_terminal() {
            command.stderr(slave);
        }
        let (mut from, mut to) = (self.master.try_clone()?, self.outer.try_clone()?);
        let relay = thread::Builder::new().spawn(move || {
            let mut buffer = [0; 16 << 10];
            // It reads on when the outer terminal has gone, so that the command can still end.
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let _ = to.write_all(&buffer[..length]);
            }
        });
        relay.map(|relay| self.output = Some(relay))
    }

    /// Begins to hand the command every key, Ctrl-C too.
    pub(super) fn relay_input(&mut self) -> io::Result<()> {
        let Some(saved) = &self.saved else { return Ok(()) };
        let mut raw = saved.clone();
        raw.make_raw();
        if !io::stdout().is_terminal() {
            // Another program of the pipeline writes to the terminal.
            raw.output_modes = saved.output_modes;
        }
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let (stopped, stop) = io::pipe()?;
        self.stop = Some(stop);
        let mut to = self.master.try_clone()?;
        // Nobody waits for this thread, which stays blocked if the command has left much unread.
        let relay = thread::Builder::new().spawn(move || {
            let (input, mut buffer) = (io::stdin(), [0; 4096]);
            while let Ok(length @ 1..) = read_unless(input.as_fd(), &stopped, &mut buffer)
                && to.write_all(&buffer[..length]).is_ok()
            {}
        });
        relay.map(drop)
    }

    pub(super) fn resize(&self) {
        let _ = tcgetwinsize(&self.outer).and_then(|size| tcsetwinsize(&self.master, size));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.output.take().map(JoinHandle::join);
        if let Some(saved) = &self.saved {
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, saved);
            // A terminal answers some output as if it were typed, and the person's shell must not read that.
            let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        }
    }
}

/// Reads from `input`, or gives nothing once `stopped` has closed.
fn read_unless(
    input: BorrowedFd<'_>,
    stopped: &io::PipeReader,
    buffer: &mut [u8],
) -> Result<usize, Errno> {
    let mut both = [PollFd::new(&input, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
    retry_on_intr(|| poll(&mut both, None))?;
    if both[1].revents().is_empty() { rustix::io::read(input, buffer) } else { Ok(0) }
}
