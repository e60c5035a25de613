//! MCP on standard input and output: one JSON message a line.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use effectgate::internal::json::{MAX_BYTES, long};
use effectgate::internal::load::{Account, heavy, within};
use effectgate::internal::{Actor, McpAgent, error};
use effectgate::{Code, Error, Session};
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{
    self, AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdout,
};
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::task::TaskTracker;

use super::capabilities::ClientCapabilities;
use super::message::{Era, Message, Outgoing, Request};
use super::relay::Relay;
use super::response_stream::ResponseStream;
use super::{LISTEN, notifications};
use crate::telemetry::Parent;

/// The most requests that are worked on at once; further lines wait in the pipe.
const MAX_REQUESTS: usize = 256;

/// The gate that answers the client's requests.
pub(crate) enum Server {
    /// The gate in this process.
    Here(Session),
    /// A running gate.
    There(Relay),
}

/// Reads requests until the input ends. Each is answered by one of `tasks`.
pub(crate) async fn serve(server: Server, tasks: &TaskTracker) {
    let (server, output) =
        (Arc::new(server), Output(Arc::new(Mutex::new(io::stdout())), tasks.clone()));
    let permits = Arc::new(Semaphore::new(MAX_REQUESTS));
    let mut running: HashMap<String, AbortHandle> = HashMap::new();
    // What only listens ends with the input.
    let (mut listening, mut of_session) = (JoinSet::new(), None);
    let mut input = BufReader::new(io::stdin());

    while let Ok(Some(line)) = next_line(&mut input).await {
        let line = match line {
            Ok(line) if line.trim_ascii().is_empty() => continue,
            Ok(line) => line,
            Err(too_large) => {
                output.write(Outgoing::Response(Value::Null, Err(too_large.into()))).await;
                continue;
            }
        };
        let account = server.session().map_or_else(|| Account::new(&Actor::Gate), Session::account);
        match within(account.clone(), Message::receive(server.session(), &line)).await {
            Message::Other => {}
            Message::Invalid(id, error) => output.write(Outgoing::Response(id, Err(error))).await,
            // This ends only the waiting. A call that has been held or claimed carries on.
            Message::Cancelled(id) => {
                running.remove(&id.to_string()).iter().for_each(AbortHandle::abort)
            }
            Message::Request(request) => {
                let (id, place) =
                    (request.id.to_string(), Arc::clone(&permits).acquire_owned().await);
                let declared = ClientCapabilities::declared_by(&request);
                let begins_session =
                    declared.is_some() && request.era == Era::Legacy && of_session.is_none();
                of_session = if begins_session { declared } else { of_session };
                let only_listens = request.method == LISTEN;
                let (server, output) = (Arc::clone(&server), output.clone());
                let (answered, is_answered) = oneshot::channel::<()>();
                if begins_session {
                    let (server, output) = (Arc::clone(&server), output.clone());
                    listening.spawn(async move {
                        let _ = is_answered.await;
                        server.announce(&output).await;
                    });
                }
                let answer = async move {
                    let _until_answered = (place, answered);
                    let capabilities = declared.or(of_session).unwrap_or_default();
                    server.answer(request, line, capabilities, &output).await;
                };
                let answer = within(account, answer);
                let task = match only_listens {
                    true => listening.spawn(answer),
                    false => tasks.spawn(answer).abort_handle(),
                };
                while listening.try_join_next().is_some() {}
                running.retain(|_, task| !task.is_finished());
                running.insert(id, task);
            }
        }
    }
}

impl Server {
    fn session(&self) -> Option<&Session> {
        if let Self::Here(session) = self { Some(session) } else { None }
    }

    async fn answer(
        &self,
        request: Request,
        line: Vec<u8>,
        capabilities: ClientCapabilities,
        output: &Output,
    ) {
        match self {
            Self::There(relay) => relay.answer(&request, line, output).await,
            Self::Here(session) => {
                drop(line);
                let (session, parent) = (session.clone(), Parent::default());
                let mut messages =
                    ResponseStream::new(session, request, capabilities, parent, true);
                while let Some(message) = messages.next().await {
                    output.write(message).await;
                }
            }
        }
    }

    /// Tells a legacy client of each change to its tools.
    async fn announce(&self, output: &Output) {
        match self {
            Self::There(relay) => relay.announce(output).await,
            Self::Here(session) => {
                let agent = McpAgent(session.clone());
                let Ok(known) = agent.tools_digest().await else { return };
                let mut changes = pin!(notifications::changes(agent, known, json!({})));
                while let Some(notice) = changes.next().await {
                    output.write(notice).await;
                }
            }
        }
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
            let why = format!("the message is over the limit of {} MiB", MAX_BYTES >> 20);
            return Ok(Some(Err(error(Code::TooLarge, why))));
        } else {
            return Ok((length > 0).then_some(Ok(line)));
        }
    }
}

/// Standard output, and the tasks that the process waits for before it ends.
#[derive(Clone)]
pub(super) struct Output(Arc<Mutex<Stdout>>, TaskTracker);

impl Output {
    /// In a task of its own, so that a cancellation cannot leave half a line. If the client has gone, its
    /// input ends too, and so does the server.
    pub(super) async fn write(&self, message: impl Serialize + Send) {
        let line = heavy(move || long::to_string(&message) + "\n").await;
        let output = Arc::clone(&self.0);
        let writing = self.1.spawn(async move {
            let mut output = output.lock().await;
            output.write_all(line.as_bytes()).await?;
            output.flush().await
        });
        let _ = writing.await;
    }
}
