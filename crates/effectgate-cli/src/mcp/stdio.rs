//! MCP on standard input and output: one JSON message a line.

use std::collections::HashMap;
use std::sync::Arc;

use effectgate::{Code, Error, Session};
use effectgate_core::error::error;
use effectgate_core::json::MAX_BYTES;
use effectgate_egress::Listener;
use http::Method;
use serde_json::Value;
use tokio::io::{
    self, AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdout,
};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::AbortHandle;
use tokio_util::task::TaskTracker;

use super::message::{INTERNAL_ERROR, Message, Request, RpcError, response};
use super::progress::Progress;
use crate::client::Remote;
use crate::exit::Failure;

/// The most requests that are worked on at once; further lines wait in the pipe.
const MAX_REQUESTS: usize = 256;

/// Who answers.
pub(crate) enum Server {
    /// The gate in this process.
    Here(Session),
    /// A running gate, which then holds the secrets and may belong to another user.
    There(Remote),
}

/// Reads requests until the input ends. Each is answered by one of `tasks`.
pub(crate) async fn serve(server: Server, tasks: &TaskTracker) {
    let (server, output) = (Arc::new(server), Arc::new(Mutex::new(io::stdout())));
    let room = Arc::new(Semaphore::new(MAX_REQUESTS));
    let mut running: HashMap<String, AbortHandle> = HashMap::new();
    let mut input = BufReader::new(io::stdin());

    while let Ok(Some(line)) = next_line(&mut input).await {
        let line = match line {
            Ok(line) if line.trim_ascii().is_empty() => continue,
            Ok(line) => line,
            Err(too_large) => {
                write(&output, response(Value::Null, Err(too_large.into()))).await;
                continue;
            }
        };
        match Message::parse(&line) {
            Message::Other => {}
            Message::Faulty(id, error) => write(&output, response(id, Err(error))).await,
            // This ends only the waiting. A call that has been held or claimed carries on.
            Message::Cancelled(id) => {
                running.remove(&id.to_string()).iter().for_each(AbortHandle::abort)
            }
            Message::Request(request) => {
                let (id, place) = (request.id.to_string(), Arc::clone(&room).acquire_owned().await);
                let (server, output, writers) =
                    (Arc::clone(&server), Arc::clone(&output), tasks.clone());
                let task = tasks.spawn(async move {
                    let _place = place;
                    // Each in a task of its own, so that a cancellation cannot leave half a line.
                    let send = async |message| {
                        let output = Arc::clone(&output);
                        let _ = writers.spawn(async move { write(&output, message).await }).await;
                    };
                    let (listener, mut progress) = Progress::of(&request).unzip();
                    let reporting = async {
                        while let Some(progress) = &mut progress
                            && let Some(notification) = progress.next().await
                        {
                            send(notification).await;
                        }
                    };
                    let (answer, ()) =
                        tokio::join!(server.answer(request, line, listener), reporting);
                    send(answer).await;
                });
                running.retain(|_, task| !task.is_finished());
                running.insert(id, task.abort_handle());
            }
        }
    }
}

impl Server {
    async fn answer(&self, request: Request, line: Vec<u8>, listener: Option<Listener>) -> Value {
        let id = request.id.clone();
        match self {
            Self::Here(session) => response(id, super::respond(session, request, listener).await),
            Self::There(remote) => {
                relay(remote, &request, line).await.unwrap_or_else(|error| response(id, Err(error)))
            }
        }
    }
}

async fn relay(remote: &Remote, request: &Request, line: Vec<u8>) -> Result<Value, RpcError> {
    let headers = super::http::mirrored(request)
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let reply =
        remote.send(&Method::POST, "/mcp", headers, line).await.map_err(
            |failure| match failure {
                Failure::Refused(error) | Failure::NoAnswer(error) => error.into(),
                Failure::Usage(message) => RpcError::new(INTERNAL_ERROR, message),
            },
        )?;
    match serde_json::from_slice::<Value>(reply.body()).unwrap_or_default() {
        answer if answer["jsonrpc"] == "2.0" => Ok(answer),
        other => Err(serde_json::from_value::<Error>(other["error"].clone()).map_or_else(
            |_| {
                RpcError::new(
                    INTERNAL_ERROR,
                    format!("the answer ({}) is not a gate's; check --url", reply.status()),
                )
            },
            RpcError::from,
        )),
    }
}

/// The next line, or none at the end. One that is too long is skipped without being held.
async fn next_line(
    input: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<Option<Result<Vec<u8>, Error>>> {
    let mut too_long = false;
    loop {
        let mut line = Vec::new();
        let length = (&mut *input).take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        if length > MAX_BYTES && !line.ends_with(b"\n") {
            too_long = true;
        } else if too_long {
            return Ok(Some(Err(error(
                Code::TooLarge,
                format!("the message is over the limit of {} MiB", MAX_BYTES >> 20),
            ))));
        } else {
            return Ok((length > 0).then_some(Ok(line)));
        }
    }
}

/// If the client has gone, its input ends too, and so does the server.
async fn write(output: &Mutex<Stdout>, message: Value) {
    let mut output = output.lock().await;
    let _ = output.write_all(format!("{message}\n").as_bytes()).await;
    let _ = output.flush().await;
}
