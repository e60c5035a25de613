//! The streamable HTTP transport.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use effectgate_core::error::Error;
use effectgate_core::http::HttpRequest;
use effectgate_core::mcp::jsonrpc::Message;
use effectgate_core::mcp::{Answer, header};
use effectgate_core::secret::Scrubber;
use effectgate_core::text::clip;
use effectgate_load::{Part, heavy};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::Url;

use super::message::{Incoming, Outgoing, encode, response};
use super::transport::{OnProgress, Status};
use crate::auth::oauth2::Challenge;
use crate::auth::{Credential, Keyring};
use crate::events::Events;
use crate::exchange::{OpenReply, Reply, SendError, exchange};
use crate::stream::is_stream;
use crate::upstream::{Opened, Upstream};

/// The pause before a cut stream is resumed, where the server names none, and the least that it may name.
const RETRY: Duration = Duration::from_secs(1);
const MIN_RETRY: Duration = Duration::from_millis(50);

/// How long a session may go unused before a write does not count on it.
const IDLE: Duration = Duration::from_secs(1);

/// One tenant's way to a server.
pub(super) struct Endpoint {
    pub(super) status: Status,
    upstream: Arc<Upstream>,
    url: Url,
    keyring: Keyring,
    /// What a legacy server has agreed to.
    version: OnceLock<&'static str>,
    session: OnceLock<String>,
    /// When the server last answered.
    heard: Mutex<Instant>,
    /// The credentials that the server was last sent.
    credentials: Mutex<Vec<Arc<Credential>>>,
}

impl Endpoint {
    pub(super) fn new(upstream: &Arc<Upstream>, url: &Url, keyring: &Keyring) -> Self {
        Self {
            status: Status::new(upstream.settings().limits),
            upstream: Arc::clone(upstream),
            url: url.clone(),
            keyring: keyring.clone(),
            version: OnceLock::new(),
            session: OnceLock::new(),
            heard: Instant::now().into(),
            credentials: Mutex::default(),
        }
    }

    pub(super) fn agree_on(&self, version: &'static str) {
        let _ = self.version.set(version);
    }

    pub(super) fn has_idle_session(&self) -> bool {
        self.session.get().is_some() && self.heard.lock().elapsed() >= IDLE
    }

    pub(super) fn scrubber(&self) -> Scrubber {
        self.credentials.lock().iter().fold(Scrubber::default(), |all, it| all.and(&it.scrubber))
    }

    pub(super) async fn open(&self) -> Result<Opened, Error> {
        let opened = self.upstream.open(self.url.as_str(), &self.keyring).await?;
        let mut known = self.credentials.lock();
        let is_new = |new: &&Arc<Credential>| !known.iter().any(|it| Arc::ptr_eq(it, new));
        if let Some(new) = opened.credential.as_ref().filter(is_new) {
            // The one before it may still be in a request that is under way.
            known.insert(0, Arc::clone(new));
            known.truncate(2);
        }
        Ok(opened)
    }

    pub(super) async fn send(
        &self,
        opened: Opened,
        message: Outgoing,
        on_progress: Option<OnProgress>,
    ) -> Answer {
        let is_first = matches!(&message.body, Message::Request(_, it, _) if it == "initialize");
        let answer = match self.write(opened, "POST", message.headers, Some(&message.body)).await {
            Ok(answer) => answer,
            Err(unanswered) => return unanswered,
        };
        let session = answer.headers.get(header::SESSION).and_then(|it| it.to_str().ok());
        if let Some(id) = session.filter(|_| is_first) {
            let _ = self.session.set(id.to_owned());
        }
        match message.id {
            Some(id) if answer.status.is_success() && is_stream(&answer.headers) => {
                let answer = self.read_stream(answer, Some(id), on_progress).await;
                let unusable = |why| format!("the reply's stream is unusable: {why}");
                answer.map_err(unusable).unwrap_or_else(Answer::Silence)
            }
            None if answer.status.is_success() => Answer::Result(Value::Null),
            id => {
                let reply = self.upstream.whole(answer).await;
                heavy(|| self.judge(reply, id)).await
            }
        }
    }

    /// Hears a legacy server's notices until its stream ends, and says whether it has such a stream.
    pub(super) async fn listen(&self) -> bool {
        match self.get(None).await {
            Ok(answer) if answer.status.is_success() && is_stream(&answer.headers) => {
                let _ = self.read_stream(answer, None, None).await;
                true
            }
            Ok(answer) => answer.status.is_server_error(),
            Err(_) => true,
        }
    }

    pub(super) async fn end_session(&self) {
        if self.session.get().is_some()
            && let Ok(opened) = self.open().await
        {
            let _ = self.write(opened, "DELETE", Vec::new(), None).await;
        }
    }

    async fn get(&self, after: Option<&str>) -> Result<OpenReply, Answer> {
        let after = after.map(|id| ("last-event-id".to_owned(), id.to_owned()));
        let opened = self.open().await.map_err(Answer::NotSent)?;
        self.write(opened, "GET", after.into_iter().collect(), None).await
    }

    async fn write(
        &self,
        opened: Opened,
        method: &str,
        mut headers: Vec<(String, String)>,
        body: Option<&Message>,
    ) -> Result<OpenReply, Answer> {
        let lacks_version = headers.iter().all(|(name, _)| name != header::VERSION);
        let accept = body.map_or("text/event-stream", |_| "application/json, text/event-stream");
        let more = [
            ("accept", Some(accept)),
            ("content-type", body.map(|_| "application/json")),
            (header::SESSION, self.session.get().map(String::as_str)),
            (header::VERSION, self.version.get().copied().filter(|_| lacks_version)),
        ];
        headers.extend(
            more.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
        );
        let body = body.map(encode).unwrap_or_default();
        let request =
            HttpRequest { method: method.to_owned(), url: self.url.to_string(), headers, body };
        let wire = self.upstream.to_wire(&request, &opened).map_err(Answer::NotSent)?;
        let Opened { credential, connection, .. } = opened;
        let answer = exchange(connection, wire, self.status.limits.timeout).await;
        let answer = answer.map_err(|it| match it {
            SendError::NotSent(error) => Answer::NotSent(error),
            SendError::NoReply(why) => Answer::Silence(why),
        })?;
        match answer.status {
            StatusCode::UNAUTHORIZED => credential.iter().for_each(|it| self.upstream.refused(it)),
            // The rule is 404, but many servers say 400 to a session that they do not know.
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST
                if method == "POST" && self.session.get().is_some() =>
            {
                self.status.ended.cancel();
            }
            _ => *self.heard.lock() = Instant::now(),
        }
        Ok(answer)
    }

    fn judge(&self, Reply { status, headers, body }: Reply, id: Option<u64>) -> Answer {
        let code = status.as_u16();
        let said = |what: &str| Answer::Status(code, format!("the server answered {code}{what}"));
        let message = body.as_deref().map(Incoming::parse);
        match (status, message) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                said(&explained(Challenge::of(&headers)))
            }
            (StatusCode::REQUEST_TIMEOUT, _) => said(""),
            (_, Ok(Incoming::Response(answered, Answer::Error(error))))
                if status.is_client_error()
                    && Answer::is_refusal(&error)
                    && (answered == id || !self.status.ended.is_cancelled()) =>
            {
                Answer::Error(error)
            }
            _ if status.is_client_error() && self.status.ended.is_cancelled() => {
                said(", as if it had forgotten the session; the next call opens another")
            }
            (_, Ok(Incoming::Response(answered, answer)))
                if status.is_success() && answered == id =>
            {
                answer
            }
            (_, Err(why)) => said(&format!(", and its reply is unusable: {why}")),
            _ if status.is_success() => said(", with no result"),
            _ => said(""),
        }
    }

    /// Reads up to the answer to the request `id`. A legacy stream is resumed, which sends nothing again.
    async fn read_stream(
        &self,
        answer: OpenReply,
        id: Option<u64>,
        on_progress: Option<OnProgress>,
    ) -> Result<Answer, String> {
        let max_event = self.status.limits.max_body;
        let (mut events, mut last_event, mut pause) = (Events::of(answer, max_event)?, None, RETRY);
        loop {
            while let Some(event) = events.next().await? {
                last_event = event.id.or(last_event);
                let data = event.data.as_bytes();
                Part::Reply.hold_parsed(data).await.map_err(|shortage| shortage.message)?;
                match heavy(|| Incoming::parse(data)).await {
                    Incoming::Response(answered, answer) if id.is_some() && answered == id => {
                        return Ok(answer);
                    }
                    Incoming::Request(id, method) => {
                        drop(timeout(RETRY, self.reply(id, &method)).await)
                    }
                    Incoming::Notification(method, params) => {
                        let about = self.status.hear(&method, &params);
                        let is_ours = id.is_some() && about == id;
                        if let Some(tell) = on_progress.as_ref().filter(|_| is_ours) {
                            tell(params);
                        }
                    }
                    Incoming::Response(..) | Incoming::Junk => {}
                }
            }
            let cut = || Ok(Answer::Silence("the stream ended before the reply came".into()));
            let may_resume = id.is_some() && self.version.get().is_some();
            let Some(after) = last_event.as_deref().filter(|_| may_resume) else { return cut() };
            pause = events.retry().unwrap_or(pause).max(MIN_RETRY);
            sleep(pause).await;
            match self.get(Some(after)).await {
                Ok(answer) if answer.status.is_success() && is_stream(&answer.headers) => {
                    events = Events::of(answer, max_event)?
                }
                _ => return cut(),
            }
        }
    }

    async fn reply(&self, id: Value, method: &str) {
        if let Ok(opened) = self.open().await {
            let _ = self.write(opened, "POST", Vec::new(), Some(&response(id, method))).await;
        }
    }
}

/// What a `WWW-Authenticate` header says is lacking.
fn explained(Challenge { error, scope, .. }: Challenge) -> String {
    let fix = match error.as_deref() {
        Some("insufficient_scope") => {
            "log in again with more scopes, by `effectgate secret login SOURCE --scope SCOPES`"
        }
        _ => "check the source's `auth`, or log in with `effectgate secret login`",
    };
    let error = error.map(|it| clip(&it, 80).into_owned());
    let scope = scope.map(|it| format!("scope \"{}\"", clip(&it, 150)));
    let said: Vec<_> = error.into_iter().chain(scope).collect();
    let said = if said.is_empty() { String::new() } else { format!(" ({})", said.join(", ")) };
    format!("{said}; the operator can {fix}")
}
