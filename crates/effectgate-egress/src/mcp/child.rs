//! The stdio transport: a child process, and one message a line.

use std::collections::{HashMap, VecDeque};
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use effectgate_core::error::{Code, error};
use effectgate_core::ledger::Actor;
use effectgate_core::mcp::Answer;
use effectgate_core::mcp::jsonrpc::Message;
use effectgate_core::secret::{MAX_BYTES, Scrubber};
use effectgate_core::text::{clip, visible};
use effectgate_load::{Account, SMALL, heavy_if, within};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::message::{Incoming, Outgoing, encode, response};
use super::program::{Environment, Program};
use super::transport::{OnProgress, Status};
use super::wrapper::complaint;
use crate::exchange::Limits;
use crate::vetting::Variables;

/// The most requests that one child has under way.
const MAX_WAITING: usize = 1024;

/// The most lines in a row that are not JSON-RPC.
const MAX_JUNK: usize = 1000;

/// How much of the end of a child's stderr is logged.
const LAST_WORDS: usize = 2048;

/// How long a child has to exit once its input is closed, and to take a reply to a request of its own.
const GRACE: Duration = Duration::from_secs(1);

/// A running server. Dropping this ends it.
pub(super) struct Child {
    shared: Arc<Shared>,
    /// Removes the secrets in the child's environment.
    pub(super) scrubber: Scrubber,
    gone: CancellationToken,
    _stop: DropGuard,
}

struct Shared {
    status: Status,
    /// The child's standard input, or none once it is closed.
    input: tokio::sync::Mutex<Option<ChildStdin>>,
    waiting: Mutex<HashMap<u64, Waiter>>,
    /// Why the child has ended.
    cause: OnceLock<String>,
    /// The server's program, if the child is a wrapper around it.
    wrapped: Option<Program>,
    /// Why the wrapper could not start the server.
    failure_to_start: OnceLock<String>,
}

struct Waiter {
    answer: oneshot::Sender<Answer>,
    on_progress: Option<OnProgress>,
}

impl Child {
    /// `known` removes the gate's secrets from what is logged.
    pub(super) fn start(
        source: &str,
        program: &Program,
        environment: &Environment,
        variables: Variables,
        limits: Limits,
        known: &Scrubber,
    ) -> Result<Self, String> {
        let scrubber = environment.scrubber()?;
        let child = program
            .command(environment)
            .envs(variables)
            .spawn()
            .map_err(|why| program.cannot_start(why))?;
        let mut process = Process { group: child.id(), child };
        let pipes = process.child.stdout.take().zip(process.child.stderr.take());
        let (output, errors) = pipes.ok_or("it has no output")?;
        let shared = Arc::new(Shared {
            status: Status::new(limits),
            input: process.child.stdin.take().into(),
            waiting: Mutex::default(),
            cause: OnceLock::new(),
            wrapped: environment.wrapper.as_ref().map(|_| program.clone()),
            failure_to_start: OnceLock::new(),
        });
        let log = Log { source: source.to_owned(), scrubber: known.clone().and(&scrubber) };
        let gone = CancellationToken::new();
        let (supervised, done) = (Arc::clone(&shared), gone.clone().drop_guard());
        tokio::spawn(async move {
            let _done = done;
            // Whose reply a line is shows only once it has been parsed.
            within(Account::new(&Actor::Gate), supervised.supervise(process, output, errors, log))
                .await;
        });
        Ok(Self { _stop: shared.status.ended.clone().drop_guard(), shared, scrubber, gone })
    }

    pub(super) fn status(&self) -> &Status {
        &self.shared.status
    }

    pub(super) async fn send(&self, message: Outgoing, on_progress: Option<OnProgress>) -> Answer {
        struct Waiting<'a>(&'a Shared, u64);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.waiting.lock().remove(&self.1);
            }
        }
        let shared = &*self.shared;
        let Some(id) = message.id else {
            return shared.write(&message.body).await.err().unwrap_or(Answer::Result(Value::Null));
        };
        let (answer, answered) = oneshot::channel();
        let _waiting = {
            let mut waiting = shared.waiting.lock();
            if waiting.len() >= MAX_WAITING {
                let message =
                    format!("the server has its limit of {MAX_WAITING} requests under way");
                return Answer::NotSent(error(Code::Unreachable, message));
            }
            waiting.insert(id, Waiter { answer, on_progress });
            Waiting(shared, id)
        };
        if let Err(answer) = shared.write(&message.body).await {
            return answer;
        }
        let ended = || Answer::Silence(format!("{} before it replied", shared.cause()));
        tokio::select! {
            biased;
            answer = answered => answer.unwrap_or_else(|_| ended()),
            () = shared.status.ended.cancelled() => ended(),
        }
    }

    /// Why the server never ran, if the child has ended and was only its wrapper.
    pub(super) async fn failure_to_start(&self) -> Option<&str> {
        if self.shared.wrapped.is_some() && self.shared.status.ended.is_cancelled() {
            self.gone.cancelled().await;
        }
        self.shared.failure_to_start.get().map(String::as_str)
    }

    pub(super) async fn close(&self) {
        self.shared.status.ended.cancel();
        self.gone.cancelled().await;
    }
}

impl Shared {
    async fn write(&self, message: &Message) -> Result<(), Answer> {
        let not_sent = || {
            self.status.ended.cancel();
            Answer::NotSent(error(Code::Unreachable, self.cause()))
        };
        let mut line = encode(message);
        line.push(b'\n');
        let mut slot = self.input.lock().await;
        // If this is given up half-way, the pipe closes with it, and no later line follows half of one.
        let mut input =
            slot.take().filter(|_| !self.status.ended.is_cancelled()).ok_or_else(not_sent)?;
        let written = input.write(&line).await.map_err(|_| not_sent())?;
        let rest = input.write_all(&line[written..]).await;
        rest.map_err(|_| Answer::Silence("the server stopped reading the request".into()))?;
        *slot = Some(input);
        Ok(())
    }

    fn cause(&self) -> &str {
        self.cause.get().map_or("the server ended", String::as_str)
    }

    async fn supervise(
        &self,
        mut process: Process,
        output: ChildStdout,
        errors: ChildStderr,
        log: Log,
    ) {
        let (last_words, mut output) = (tokio::spawn(tail(errors)), BufReader::new(output));
        // Something that it has started may hold its output open.
        let exited = async {
            let _ = process.child.wait().await;
            tokio::time::sleep(GRACE).await;
        };
        let fault = tokio::select! {
            fault = self.read(&mut output, &log) => Some(fault),
            () = exited => Some(None),
            () = self.status.ended.cancelled() => None,
        };
        if let Some(Some(fault)) = &fault {
            let _ = self.cause.set(format!("the server {fault}, and was stopped"));
        }
        self.status.ended.cancel();

        let _ = self.input.try_lock().map(|mut input| input.take());
        // It may have more to write as it leaves.
        let _draining = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::io::copy_buf(&mut output, &mut tokio::io::sink()).await
        }));
        let exit = timeout(GRACE, process.child.wait()).await.ok().and_then(Result::ok);
        drop(process);
        if fault.is_some() || exit.is_some_and(|exit| !exit.success()) {
            let words =
                timeout(GRACE, last_words).await.ok().and_then(Result::ok).unwrap_or_default();
            let said = log.scrubber.text(&String::from_utf8_lossy(&words));
            if let Some((program, why)) = self.wrapped.as_ref().zip(complaint(&said)) {
                let _ = self.failure_to_start.set(program.cannot_start(why));
            }
            let exit = exit.map(|it| format!(" ({})", self.of_server(it))).unwrap_or_default();
            log.warn(&format!("{}{exit}; its stderr ended with", self.cause()), &words);
        }
    }

    /// How the server ended, given how the child did. A wrapper adds 128 to the number of a signal.
    fn of_server(&self, exit: ExitStatus) -> ExitStatus {
        #[cfg(unix)]
        if let Some(code @ 129..=192) = exit.code().filter(|_| self.wrapped.is_some()) {
            return std::os::unix::process::ExitStatusExt::from_raw(code - 128);
        }
        exit
    }

    /// Hands each line to whoever waits for it, until the output ends or has this fault.
    async fn read(&self, output: &mut BufReader<ChildStdout>, log: &Log) -> Option<String> {
        let limit = self.status.limits.max_body;
        let (mut junk, mut has_warned) = (0, false);
        while junk < MAX_JUNK {
            let mut line = Vec::new();
            match (&mut *output).take(limit as u64 + 1).read_until(b'\n', &mut line).await {
                Ok(0) | Err(_) => return None,
                Ok(length) if length > limit => {
                    let why = format!("wrote a line of over {limit} bytes (`max_response_bytes`)");
                    return Some(why);
                }
                Ok(_) => {}
            }
            let message = heavy_if(line.len() > SMALL, || Incoming::parse(&line)).await;
            junk = if matches!(message, Incoming::Junk) { junk + 1 } else { 0 };
            match message {
                Incoming::Response(id, answer) => {
                    let waiter = id.and_then(|id| self.waiting.lock().remove(&id));
                    let _ = waiter.map(|waiter| waiter.answer.send(answer));
                }
                Incoming::Request(id, method) => {
                    let _ = timeout(GRACE, self.write(&response(id, &method))).await;
                }
                Incoming::Notification(method, params) => {
                    let about = self.status.hear(&method, &params);
                    let tell =
                        about.and_then(|id| self.waiting.lock().get(&id)?.on_progress.clone());
                    if let Some(tell) = tell {
                        tell(params);
                    }
                }
                Incoming::Junk if has_warned || line.trim_ascii().is_empty() => {}
                Incoming::Junk => {
                    has_warned = true;
                    log.warn("the server writes lines to stdout that are not JSON-RPC; they are skipped. The first", &line);
                }
            }
        }
        Some(format!("wrote {MAX_JUNK} lines in a row that are not JSON-RPC"))
    }
}

/// The child and its group, all of which ends with this.
struct Process {
    child: tokio::process::Child,
    /// The child forgets its id once it has exited, and the rest of its group may live on.
    group: Option<u32>,
}

impl Drop for Process {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(group) =
            self.group.and_then(|id| rustix::process::Pid::from_raw(id.cast_signed()))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

struct Log {
    source: String,
    scrubber: Scrubber,
}

impl Log {
    fn warn(&self, what: &str, quoted: &[u8]) {
        let text = self.scrubber.text(&String::from_utf8_lossy(quoted));
        let end = &text[text.ceil_char_boundary(text.len().saturating_sub(LAST_WORDS))..];
        tracing::warn!(source = self.source, "{what}: {}", visible(&clip(end.trim(), LAST_WORDS)));
    }
}

/// The end of what a child writes, with enough before that for a secret to be found across the cut.
async fn tail(mut errors: ChildStderr) -> Vec<u8> {
    let (mut kept, mut buffer) = (VecDeque::new(), vec![0; 8192]);
    while let Ok(length @ 1..) = errors.read(&mut buffer).await {
        kept.extend(&buffer[..length]);
        kept.drain(..kept.len().saturating_sub(LAST_WORDS + 4 * MAX_BYTES));
    }
    kept.into()
}
