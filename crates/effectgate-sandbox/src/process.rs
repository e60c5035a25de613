//! One command, from the moment that it is ready to start until its whole tree has ended.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::capture::Capture;

/// After this much output, a stream is read at a pace that leaves the gate's threads to others.
const FLOOD: u64 = 16 << 20;
const FLOOD_PAUSE: Duration = Duration::from_millis(1);

/// How long a command's streams may stay open once it has ended. It may have handed them to another command.
const LINGER: Duration = Duration::from_secs(1);

/// An isolated shell that waits for a line on its input before it runs its command.
pub(crate) struct Waiting {
    pub(crate) child: Child,
    pub(crate) stdin: pipe::Sender,
    pub(crate) stdout: pipe::Receiver,
    pub(crate) stderr: pipe::Receiver,
    /// Ends that shell, and so all that it has started.
    pub(crate) kill: Box<dyn Fn() + Send + Sync>,
    /// Says whether the command was ended for taking its sandbox over the limit on memory.
    pub(crate) is_over_memory: Box<dyn Fn() -> bool + Send + Sync>,
}

/// A command that is isolated and ready, and has had no effect. If this is dropped, it never runs.
pub struct Launch {
    pub(crate) waiting: Waiting,
    pub(crate) stop: CancellationToken,
    pub(crate) place: OwnedSemaphorePermit,
    pub(crate) output: Capture,
}

/// A command that has been started. It runs on without this.
#[derive(Clone)]
pub struct Process {
    streams: Arc<[Mutex<Capture>; 2]>,
    end: watch::Receiver<Option<End>>,
    stop: CancellationToken,
}

/// How a command has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Exited(Option<i32>),
    Stopped,
    OverMemory,
}

impl Status {
    fn after(end: Option<End>) -> Self {
        match end {
            None => Self::Running,
            Some(End::Exited(_)) => Self::Exited,
            Some(End::Stopped | End::OverMemory) => Self::Stopped,
        }
    }
}

/// Where a command stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The command has not ended.
    Running,
    /// The command has ended by itself.
    Exited,
    /// The command was ended.
    Stopped,
}

/// What a command has written.
#[derive(Debug, Default, Serialize)]
pub struct Output {
    /// The command's exit code, if it has ended by itself.
    pub exit_code: Option<i32>,
    /// The command's standard output.
    pub stdout: String,
    /// The command's standard error.
    pub stderr: String,
    /// Some of the command's standard output is missing.
    pub stdout_truncated: bool,
    /// Some of the command's standard error is missing.
    pub stderr_truncated: bool,
    /// The limit at which the command's sandbox ended it, which can only be `memory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<&'static str>,
}

/// How far each of a command's streams has been read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor([u64; 2]);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0[0], self.0[1])
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (stdout, stderr) = text.split_once(':').ok_or(())?;
        Ok(Self([stdout.parse().map_err(drop)?, stderr.parse().map_err(drop)?]))
    }
}

impl Launch {
    /// Has the command's standard output kept whole up to this length, if that is more than usual.
    #[must_use]
    pub fn keeping(self, bytes: usize) -> Self {
        Self { output: Capture::keeping(bytes), ..self }
    }

    /// Lets the command run, with this input.
    pub fn start(self, input: &str) -> Process {
        let Self { waiting, stop, place, output } = self;
        let Waiting { mut child, mut stdin, stdout, stderr, kill, is_over_memory } = waiting;
        let (ended, end) = watch::channel(None);
        let streams = Arc::new([output.into(), Mutex::default()]);
        let process = Process { streams, end, stop: stop.clone() };
        let (streams, input) = (Arc::clone(&process.streams), format!("\n{input}"));
        tokio::spawn(async move {
            // A command need not read its input.
            let feeding = async move { drop(stdin.write_all(input.as_bytes()).await) };
            let pumping = tokio::spawn(async move {
                tokio::join!(feeding, pump(stdout, &streams[0]), pump(stderr, &streams[1]))
            });
            let end = match stop.run_until_cancelled(child.wait()).await {
                Some(_) if is_over_memory() => End::OverMemory,
                Some(exit) => End::Exited(exit.ok().and_then(|exit| exit.code())),
                None => {
                    kill();
                    let _ = child.wait().await;
                    End::Stopped
                }
            };
            let _ = timeout(LINGER, tokio_util::task::AbortOnDropHandle::new(pumping)).await;
            drop((place, is_over_memory));
            ended.send_replace(Some(end));
        });
        process
    }
}

impl Process {
    /// Where the command stands.
    pub fn status(&self) -> Status {
        Status::after(*self.end.borrow())
    }

    /// Returns once the command has ended, with all that it has started.
    pub async fn ended(&self) {
        let _ = self.end.clone().wait_for(Option::is_some).await;
    }

    /// Ends the command with all that it has started, and says whether it was still running.
    pub async fn stop(&self) -> bool {
        let was_running = self.status() == Status::Running;
        self.stop.cancel();
        self.ended().await;
        was_running && self.status() == Status::Stopped
    }

    /// How many bytes the command has written.
    pub fn written(&self) -> u64 {
        self.streams.iter().map(|stream| stream.lock().total()).sum()
    }

    /// Where the command stands, what it has written since `cursor`, and where to read on from.
    pub fn output(&self, Cursor(from): Cursor) -> (Status, Output, Cursor) {
        let end = *self.end.borrow();
        let status = Status::after(end);
        let [out, err] =
            [0, 1].map(|it| self.streams[it].lock().since(from[it], status == Status::Running));
        let output = Output {
            exit_code: if let Some(End::Exited(code)) = end { code } else { None },
            stdout: out.text,
            stderr: err.text,
            stdout_truncated: out.is_cut,
            stderr_truncated: err.is_cut,
            stopped_by: (end == Some(End::OverMemory)).then_some("memory"),
        };
        (status, output, Cursor([out.end, err.end]))
    }
}

async fn pump(mut stream: pipe::Receiver, capture: &Mutex<Capture>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stream.read(&mut buffer).await {
        capture.lock().push(&buffer[..length]);
        if capture.lock().total() > FLOOD {
            sleep(FLOOD_PAUSE).await;
        }
    }
}
