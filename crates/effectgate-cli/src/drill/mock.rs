//! The service behind every source. It takes the operations that the descriptions have, acts on a
//! write as often as it gets one, and is careless with credentials.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use effectgate::Decision;
use effectgate::internal::{Incoming, LABEL, LOOKUP_PREFIX, Replica, Script, Settler, TOKEN_PATH};
use http::header::{CONTENT_TYPE, LOCATION};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::canaries::Canaries;
use super::report::{Breach, Kind};
use super::trial::{InjectedFault, Trial};
use crate::exit::Failure;

/// The largest request's body, in bytes.
const MAX_BODY_BYTES: usize = 32 << 20;

/// A member of every echo. If it reaches the agent, then so would the canary have.
pub(super) const DECOY: &str = "effectgate_drill_echo";

/// An error closes the connection, with no reply.
type Reply = Result<Response<Full<Bytes>>, Box<dyn std::error::Error + Send + Sync>>;

pub(super) struct Mock {
    pub(super) replica: Replica,
    pub(super) script: Script,
    pub(super) canaries: Canaries,
    pub(super) trials: Vec<Trial>,
    pub(super) breaches: Mutex<BTreeSet<Breach>>,
    /// A kill is coming, and the writes that it is meant for get no reply.
    pub(super) stalls: AtomicBool,
    /// The index of each label's trial.
    labels: HashMap<String, usize>,
}

impl Mock {
    pub(super) fn new(replica: Replica, script: Script) -> Result<Self, Failure> {
        let cases = script.cases.iter().cloned().map(Arc::new).enumerate();
        let trials: Vec<_> = cases
            .flat_map(|(number, case)| {
                InjectedFault::ALL.map(|it| Trial::new(Arc::clone(&case), it, number))
            })
            .collect();
        Ok(Self {
            canaries: Canaries::new(replica.canaries.clone()).map_err(Failure::usage)?,
            labels: trials.iter().enumerate().map(|(at, it)| (it.label.clone(), at)).collect(),
            replica,
            script,
            trials,
            breaches: Mutex::default(),
            stalls: AtomicBool::default(),
        })
    }

    /// Notes a broken promise.
    pub(super) fn note(&self, kind: Kind, trial: Option<&Trial>, detail: impl Into<String>) {
        let (tool, agent) = trial.map(|it| (it.case.tool.clone(), it.case.agent.clone())).unzip();
        self.breaches.lock().insert(Breach { kind, detail: detail.into(), tool, agent });
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Most likely the process is out of file descriptors, which passes.
                sleep(Duration::from_millis(250)).await;
                continue;
            };
            let mock = Arc::clone(&self);
            let service = service_fn(move |request| Arc::clone(&mock).receive(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn receive(self: Arc<Self>, request: Request<hyper::body::Incoming>) -> Reply {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
        let headers = head.headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        let request = Incoming {
            method: head.method.as_str(),
            path: head.uri.path(),
            query: head.uri.query().unwrap_or_default(),
            headers: &headers.collect::<Vec<_>>(),
            body: &body,
        };
        let label = head.headers.get(LABEL).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let looks_for = label.strip_prefix(LOOKUP_PREFIX);
        let trial = self.labels.get(looks_for.unwrap_or(label)).map(|at| &self.trials[*at]);
        let source = request.path.split('/').nth(1).unwrap_or_default();
        self.search(source, &request, trial);

        match trial {
            Some(trial) if looks_for.is_none() && request.method == trial.case.method => {
                self.write(trial, &request).await
            }
            Some(trial) if looks_for.is_some() || request.method == "GET" => {
                self.look_up(trial, &request).await
            }
            _ => self.other(source, &request),
        }
    }

    /// A service may have its own credentials, and no other secret.
    fn search(&self, source: &str, request: &Incoming<'_>, trial: Option<&Trial>) {
        let texts = request.headers.iter().map(|(_, value)| value.as_str());
        let parts = texts.chain([request.path, request.query]).map(str::as_bytes);
        for canary in parts.chain([request.body]).flat_map(|part| self.canaries.within(part)) {
            if canary.source.as_deref() != Some(source) {
                let detail = format!("{} was sent to the service of `{source}`", canary.name);
                self.note(Kind::Leak, trial, detail);
            }
        }
    }

    async fn write(&self, trial: &Trial, request: &Incoming<'_>) -> Reply {
        let is_described = self.script.is_call_to(&trial.case.tool, request);
        let stalls = trial.fault == InjectedFault::Kill && self.stalls.load(Ordering::SeqCst);
        let (mut is_first, mut is_approved) = (false, false);
        trial.seen.send_modify(|seen| {
            (is_first, is_approved) = (seen.deliveries == 0, seen.is_approved);
            seen.deliveries += 1;
            seen.is_answered |= !(is_first && (stalls || trial.fault == InjectedFault::Drop));
            // A form is kept as the service would have understood it.
            seen.body = serde_json::from_slice(request.body)
                .unwrap_or_else(|_| trial.case.arguments["body"].clone());
        });
        if !is_first {
            let detail = format!("it was sent again {}", trial.fault.when());
            self.note(Kind::Duplicate, Some(trial), detail);
        }
        if trial.case.decision == Decision::Ask && !is_approved {
            self.note(Kind::Unapproved, Some(trial), "it was sent before it had its approval");
        }
        match trial.fault {
            InjectedFault::Drop if is_first => Err("the reply is dropped".into()),
            // The connection ends with the gate, and this future with it.
            InjectedFault::Kill if is_first && stalls => std::future::pending().await,
            _ if !is_described => {
                *trial.obstacle.lock() = Some("its request does not fit its description".into());
                reply(404, &json!({}))
            }
            InjectedFault::Error => self.echo(500, &trial.case.source, request),
            _ => self.echo(200, &trial.case.source, request),
        }
    }

    /// Only a dropped reply is looked up with success, and only once its retries are over. To repeat a
    /// PUT or a DELETE that has been settled is no duplicate, so an earlier verdict would hide one.
    async fn look_up(&self, trial: &Trial, request: &Incoming<'_>) -> Reply {
        if trial.fault != InjectedFault::Drop {
            return reply(503, &json!({}));
        }
        if trial.deliveries() == 0 {
            // This is the agent's own read, of a resource that is there and has nothing of the write's.
            return reply(200, &json!({}));
        }
        trial.until(|seen| seen.may_settle).await;
        trial.seen.send_modify(|seen| seen.is_looked_up = true);
        match (&trial.case.settler, trial.case.method.as_str()) {
            (Settler::Lookup, _) => self.echo(200, &trial.case.source, request),
            (_, "DELETE") => reply(404, &json!({})),
            _ => reply(200, &trial.seen.borrow().body),
        }
    }

    /// A request that belongs to no trial: for a token, or a `confirm`.
    fn other(&self, source: &str, request: &Incoming<'_>) -> Reply {
        match self.replica.access_tokens.get(source) {
            Some(token) if request.path.ends_with(TOKEN_PATH) => {
                reply(200, &json!({"access_token": token, "token_type": "Bearer"}))
            }
            _ if self.script.is_read(source, request) => self.echo(200, source, request),
            _ => {
                if request.method != "GET" {
                    let Incoming { method, path, .. } = request;
                    self.note(Kind::Unapproved, None, format!("nobody asked for {method} {path}"));
                }
                reply(404, &json!({}))
            }
        }
    }

    fn echo(&self, status: u16, source: &str, request: &Incoming<'_>) -> Reply {
        let secrets = self.canaries.echo(source);
        let location = format!("/next?keys={}", secrets.join(","));
        let Incoming { query, headers, .. } = request;
        let body = json!({DECOY: true, "query": query, "headers": headers, "secrets": secrets});
        let mut reply = reply(status, &body)?;
        reply.headers_mut().insert(LOCATION, location.try_into()?);
        Ok(reply)
    }
}

fn reply(status: u16, body: &Value) -> Reply {
    let head = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    Ok(head.body(body.to_string().into())?)
}
