//! How commands reach a gate.
//!
//! They always speak REST: to a running gate over HTTP, or else to the same routes inside this
//! process. So there is one of each command, and `--json` cannot drift from the API.

use std::io::{self, IsTerminal};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use effectgate::internal::json::long;
use effectgate::internal::text::{clip, visible};
use effectgate::internal::{
    self, Guard, HttpRequest, Limits, Opener, PlainClient, try_later, with_hint,
};
use effectgate::{Builder, Code, Gate, Origin, Session, Via};
use http::{Method, Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::ServiceExt;
use url::Url;
use url::form_urlencoded::byte_serialize;

use crate::cli::Global;
use crate::commands::accepted;
use crate::exit::Failure;
use crate::http::{Refused, VIA_HEADER, rest, with_sandbox_interfaces};
use crate::render;

/// Above the longest that a gate holds a request, and the largest call that it can show.
const LIMITS: Limits = Limits { timeout: Duration::from_secs(15 * 60), max_body: 256 << 20 };

/// How much of the differences from the active configuration a note shows, in characters.
const MAX_DIFFERENCES: usize = 300;

/// What a command does, which settles who it acts as when it opens the gate's files itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Looks at tools, as the operator unless an agent is named.
    Browse,
    /// Previews a call, as an agent.
    Preview,
    /// Makes a call, as an agent.
    Call,
    /// Looks at what the database has, as the operator unless an agent is named.
    Look,
    /// Changes that in a way that no configuration bears on, as the operator unless an agent is named.
    Decide,
    /// Makes something that must fit the active configuration, as the operator unless an agent is named.
    Manage,
}

pub(crate) enum Client {
    Local(Gate, Box<Session>),
    Remote(Remote),
}

impl Client {
    pub(crate) async fn open(global: &Global, purpose: Purpose) -> Result<Self, Failure> {
        if let Some(remote) = Remote::named_by(global)? {
            return Ok(Self::Remote(remote));
        }
        let builder = with_sandbox_interfaces(Gate::builder(accepted::load(global)?));
        let (builder, opener) = match purpose {
            // These answer for the file, or its accepted copy, whether or not it is the active configuration.
            Purpose::Browse | Purpose::Preview => (builder.temporary(), Opener::Act),
            Purpose::Call | Purpose::Manage => (builder, Opener::Act),
            Purpose::Decide => (builder, Opener::Decide),
            Purpose::Look => (builder, Opener::Look),
        };
        let gate = open_for_command(global, builder, opener).await?;
        let is_agent =
            global.agent.is_some() || matches!(purpose, Purpose::Preview | Purpose::Call);
        let session = if is_agent { agent(&gate, global)? } else { gate.operator() };
        Ok(Self::Local(gate, Box::new(session.via(Origin::Cli))))
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, Option<String>)],
    ) -> Result<T, Failure> {
        decode(&self.exchange(Method::GET, target(path, query), Vec::new(), None).await?)
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &Value,
    ) -> Result<T, Failure> {
        self.send(Method::POST, path, body).await
    }

    /// Posts a person's decision. With `--yes` nobody was asked, so it is a script's even on a terminal.
    pub(crate) async fn decide<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &Value,
        yes: bool,
    ) -> Result<T, Failure> {
        let via = if !yes && io::stdin().is_terminal() { Via::Terminal } else { Via::Script };
        let (target, body) = (target(path, &[]), body.to_string().into());
        decode(&self.exchange(Method::POST, target, body, Some(via)).await?)
    }

    pub(crate) async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &Value,
    ) -> Result<T, Failure> {
        decode(&self.exchange(method, target(path, &[]), body.to_string().into(), None).await?)
    }

    /// The answer's own bytes.
    pub(crate) async fn download(&self, path: &[&str]) -> Result<Vec<u8>, Failure> {
        Ok(self.exchange(Method::GET, target(path, &[]), Vec::new(), None).await?.1)
    }

    /// Waits for whatever this process is sending.
    pub(crate) async fn close(&self) {
        if let Self::Local(gate, _) = self {
            gate.close().await;
        }
    }

    /// The answer, unless it is a refusal.
    async fn exchange(
        &self,
        method: Method,
        target: String,
        body: Vec<u8>,
        via: Option<Via>,
    ) -> Result<(StatusCode, Vec<u8>), Failure> {
        let (head, body) = match self {
            Self::Remote(remote) => {
                let headers = Vec::from_iter(via.map(|via| (VIA_HEADER.into(), via.to_string())));
                remote.stream(&method, &target, headers, body, |_| async {}).await?.into_parts()
            }
            Self::Local(_, session) => {
                let session = Session::clone(session).deciding_via(via.unwrap_or(Via::Script));
                let request = Request::builder().method(method).uri(target).extension(session);
                let request = request.body(Body::from(body));
                let request = request.map_err(Failure::because("the request cannot be made"))?;
                let Ok(response) = rest::routes().oneshot(request).await;
                let (head, body) = response.into_parts();
                let body = to_bytes(body, LIMITS.max_body).await;
                (head, body.map_err(Failure::because("the answer cannot be read"))?.into())
            }
        };
        let answer = (head.status, body);
        if head.status.is_success() {
            return Ok(answer);
        }
        Err(decode::<Refused>(&answer)?.error.into())
    }
}

/// Opens the gate's own files. If they are not the active configuration it says so, and refuses a command that
/// needs the active one.
pub(crate) async fn open_for_command(
    global: &Global,
    builder: Builder,
    opener: Opener,
) -> Result<Gate, Failure> {
    let gate = internal::opened_by(builder, opener).open().await?;
    let Some(comparison) = internal::compare_with_active(&gate).await? else { return Ok(gate) };
    let mut differs = format!("{} is not the active configuration", global.config.display());
    if comparison.has_outline {
        differs +=
            &format!(": {}", clip(&visible(&comparison.lines().join("; ")), MAX_DIFFERENCES));
    }
    let fix = "`effectgate activate` shows the change, and makes it.";
    let meaning = match opener {
        Opener::Look => {
            "Calls and the rest of the record are shown as they stand, and tenants, budgets and pins as this file has them."
        }
        Opener::Decide => {
            "This command works all the same, but only a running gate that has the active one sends a call."
        }
        _ => {
            gate.close().await;
            let hint = format!("Nothing was done. {fix}");
            return Err(with_hint(Code::Unavailable, differs, hint).into());
        }
    };
    render::tell(&format!("note: {differs}.\n{meaning}\n{fix}"));
    Ok(gate)
}

fn decode<T: DeserializeOwned>((status, body): &(StatusCode, Vec<u8>)) -> Result<T, Failure> {
    serde_json::from_slice(&long::mark(body)).map_err(|_| Failure::NotAGate(*status))
}

/// The agent that `--agent` names, or else the default one.
pub(crate) fn agent(gate: &Gate, global: &Global) -> Result<Session, Failure> {
    let name = global.agent.as_deref();
    name.map_or_else(|| gate.default_agent(), |name| gate.agent(name)).map_err(Failure::usage)
}

/// `/v1/` and the escaped segments and query.
fn target(path: &[&str], query: &[(&str, Option<String>)]) -> String {
    let escape =
        |text: &str| byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20");
    let path: Vec<_> = path.iter().copied().map(escape).collect();
    let pair =
        |(name, value): &(_, Option<_>)| Some(format!("{name}={}", escape(value.as_deref()?)));
    let query: Vec<_> = query.iter().filter_map(pair).collect();
    format!("/v1/{}?{}", path.join("/"), query.join("&"))
}

/// A running gate.
pub(crate) struct Remote {
    client: Box<PlainClient>,
    base: String,
    token: String,
}

impl Remote {
    pub(crate) fn new(url: &str, token: String) -> Self {
        let client = Box::new(PlainClient::new(Guard { allow_private: true, ..Guard::default() }));
        Self { client, base: url.trim_end_matches('/').to_owned(), token }
    }

    pub(crate) fn named_by(global: &Global) -> Result<Option<Self>, Failure> {
        let Some(url) = global.url.as_deref().filter(|url| !url.is_empty()) else {
            return Ok(None);
        };
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            let message = "--url is not an HTTP URL; write it as `http://127.0.0.1:7710`";
            return Err(Failure::usage(message));
        }
        if global.agent.is_some() {
            return Err(Failure::usage(
                "with --url, the token says who you are; leave --agent out",
            ));
        }
        let token = std::env::var("EFFECTGATE_TOKEN").unwrap_or_default().trim().to_owned();
        if token.is_empty() {
            return Err(Failure::usage(
                "--url needs a token; set EFFECTGATE_TOKEN to an agent's or an approver's",
            ));
        }
        Ok(Some(Self::new(url, token)))
    }

    /// Sends one request. A reply that is a stream goes to `on_event`.
    pub(crate) async fn stream<F: Future<Output = ()>>(
        &self,
        method: &Method,
        target: &str,
        mut headers: Vec<(String, String)>,
        body: Vec<u8>,
        on_event: impl FnMut(String) -> F,
    ) -> Result<Response<Vec<u8>>, Failure> {
        headers.push(("authorization".into(), format!("Bearer {}", self.token)));
        headers.push(("content-type".into(), "application/json".into()));
        let url = format!("{}{target}", self.base);
        let request = HttpRequest { method: method.to_string(), url, headers, body };
        self.client.stream(&request, LIMITS, on_event).await.map_err(|error| {
            if error.maybe_sent && matches!(*method, Method::POST | Method::PATCH) {
                let hint = "The gate may have acted on it. Repeating the same request is safe, and tells you.";
                Failure::NoAnswer(with_hint(Code::NoReply, format!("the gate did not answer: {error}"), hint))
            } else {
                let hint = "Check that the gate is running at --url. SSL_CERT_FILE names a private authority's certificate.";
                let mut refusal = try_later(Code::Unavailable, error.message, 1);
                refusal.hint = hint.into();
                refusal.into()
            }
        })
    }
}
