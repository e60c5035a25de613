//! A child process that ends with its handle.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::wait::eventually;

thread_local! {
    static STATE_HOME: Arc<TempDir> = Arc::new(TempDir::new().unwrap());
}

/// The `XDG_STATE_HOME` that the commands of this test share. Each test has a thread of its own.
pub(crate) fn state_home() -> Arc<TempDir> {
    STATE_HOME.with(Arc::clone)
}

/// The binary, with this test's [`state_home`] and none of the developer's environment but `PATH`.
///
/// `EFFECTGATE_TEST_BINARY` names another build, to show that a new test fails on a release.
pub(crate) fn effectgate() -> Command {
    let binary = std::env::var_os("EFFECTGATE_TEST_BINARY");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_effectgate").into()));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("XDG_STATE_HOME", state_home().path());
    command
}

pub(crate) struct Process {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

/// How a process ended.
#[derive(Debug)]
pub(crate) struct Run {
    /// None if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) signal: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    pub(crate) fn run(command: &mut Command) -> Run {
        Self::spawn(command).finish()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// The whole lines that it has written so far.
    pub(crate) fn stdout(&self) -> String {
        self.stdout.lines()
    }

    /// The whole lines that it has logged so far.
    pub(crate) fn stderr(&self) -> String {
        self.stderr.lines()
    }

    pub(crate) fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits for `check` to find something, for as long as the process lives.
    #[track_caller]
    pub(crate) fn watch<T>(&mut self, what: &str, check: impl Fn(&Self) -> Option<T>) -> T {
        eventually(what, || {
            assert_eq!(self.child.try_wait().unwrap(), None, "it ended before {what}");
            check(self)
        })
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// SIGKILL.
    pub(crate) fn kill(mut self) -> Run {
        self.child.kill().unwrap();
        self.finish()
    }

    /// Closes its input, and waits for it to end.
    pub(crate) fn finish(mut self) -> Run {
        drop(self.child.stdin.take());
        let status = eventually("a process to end", || self.child.try_wait().unwrap());
        Run {
            code: status.code(),
            signal: status.signal(),
            stdout: self.stdout.all(),
            stderr: self.stderr.all(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("process {} logged:\n{}", self.child.id(), self.stderr.all());
        }
    }
}

impl Run {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Asserts that it ended at a crash point.
    #[track_caller]
    pub(crate) fn aborted(self) {
        const SIGABRT: i32 = 6;
        assert_eq!(self.signal, Some(SIGABRT), "{self:#?}");
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// All that a person would see.
    pub(crate) fn screen(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// Drains a pipe, so that the process never blocks on it.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                sink.lock().extend_from_slice(&buffer[..length]);
            }
        });
        Self { bytes, reader: Some(reader) }
    }

    fn lines(&self) -> String {
        let bytes = self.bytes.lock();
        let end = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        String::from_utf8_lossy(&bytes[..end]).into_owned()
    }

    fn all(&mut self) -> String {
        drop(self.reader.take().map(JoinHandle::join));
        String::from_utf8_lossy(&self.bytes.lock()).into_owned()
    }
}
