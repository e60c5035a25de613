//! Whether a confined agent may reach a host that is no source: by its `pass`, or by a person's answer.

use std::sync::Arc;

use effectgate_core::call::{CallId, State};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, AuditAction, AuditEntry, Read};
use effectgate_egress::{Guard, HostPort, PassThrough};
use hashlink::LruCache;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;

use super::calls::call_as;
use crate::auth::principal::Principal;
use crate::config::{ExecEntry, HostPattern};
use crate::pipeline::{Pipeline, view, wait};
use crate::request::CallRequest;
use crate::source::connect::CONNECT;

/// How many pairs of a session and a host one process remembers. One that is forgotten is only recorded again.
const MAX_REMEMBERED: usize = 16_384;

/// What a client's preset says of hosts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClientHosts {
    /// The URLs of its model and its login. Their hosts are passed, and so are these paths of a source's host.
    pub(crate) routes: Vec<String>,
    /// The hosts of its telemetry, which are refused with nobody asked.
    pub(crate) refused: Vec<HostPattern>,
}

impl ClientHosts {
    /// The hosts and ports of the client's routes.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = HostPort> {
        self.urls().filter_map(|url| HostPort::of(&url))
    }

    /// Whether a request is for the client's own model. A path that a server could read as another one is not.
    pub(crate) fn has_route(&self, to: &HostPort, path: &str) -> bool {
        let is_there = |url: &Url| HostPort::of(url).is_some_and(|it| it.is_same(to));
        let is_plain = !path.contains(['%', '\\', ';']) && !path.contains("..");
        is_plain && self.urls().any(|url| is_there(&url) && is_under(path, &url))
    }

    fn urls(&self) -> impl Iterator<Item = Url> {
        self.routes.iter().filter_map(|route| route.parse().ok())
    }
}

/// Whether `path` is that of `url`, or lies below it. Google's APIs put a colon before a method.
pub(crate) fn is_under(path: &str, url: &Url) -> bool {
    let rest = path.strip_prefix(url.path().trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// The operator has written it in `pass`.
    Passed,
    /// The client's model or login is there.
    Clients,
    Telemetry,
    /// It is this machine, or an address that the internet does not route.
    Private,
    Ask,
}

/// Asks no DNS, since a name alone could carry data out.
fn judge(settings: &ExecEntry, client: &ClientHosts, to: &HostPort) -> Verdict {
    if settings.pass.iter().any(|pattern| pattern.matches(to)) {
        Verdict::Passed
    } else if client.addresses().any(|it| it.is_same(to)) {
        Verdict::Clients
    } else if client.refused.iter().any(|pattern| pattern.matches(to)) {
        Verdict::Telemetry
    } else if to.ip().is_some_and(|ip| !Guard::is_public(ip)) {
        Verdict::Private
    } else {
        Verdict::Ask
    }
}

/// The hosts that sessions have asked for.
pub(crate) struct Hosts {
    pipeline: Arc<Pipeline>,
    /// What is on record already, with the call that asks a person if there is one.
    seen: Mutex<LruCache<Digest, Arc<OnceCell<Option<CallId>>>>>,
}

impl Hosts {
    pub(crate) fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, seen: Mutex::new(LruCache::new(MAX_REMEMBERED)) }
    }

    /// The way to `to`, if the principal may go there. A person has the agent's `hold` to answer.
    pub(crate) async fn admit(
        &self,
        principal: &Principal,
        client: &ClientHosts,
        to: &HostPort,
    ) -> Result<PassThrough, Error> {
        let settings = &principal.agent.exec;
        let verdict = judge(settings, client, to);
        let denied = |why: &str| Err(with_hint(Code::Denied, format!("{to} {why}"), ASK_FOR_PASS));
        let mut guard = Guard { gate: Some(self.pipeline.node.setup.address), ..Guard::default() };
        let found = match verdict {
            Verdict::Telemetry => denied("is refused by the client's preset"),
            Verdict::Private => denied("is not a public address"),
            Verdict::Ask => {
                self.answer(principal, to).await?;
                PassThrough::to(to.clone(), guard).await
            }
            Verdict::Passed | Verdict::Clients => {
                guard.written.extend(format!("http://{to}").parse::<Url>());
                guard.allow_private = settings.allow_private;
                PassThrough::to(to.clone(), guard).await
            }
        };
        let found = found.map_err(with_fix);
        if let Some(refusal) = found.as_ref().err().filter(|_| verdict != Verdict::Telemetry) {
            principal.note_refusal(&to.to_string(), refusal);
        }
        match found {
            Ok(way) if verdict == Verdict::Ask => Ok(way),
            Err(refusal) if refusal.code == Code::Denied => self
                .record(principal, AuditAction::Denied, &refusal.message)
                .await
                .and(Err(refusal)),
            found => self
                .record(principal, AuditAction::Read, &format!("{to} is passed"))
                .await
                .and(found),
        }
    }

    /// Asks a person once in a session, and fails unless they have said yes.
    async fn answer(&self, principal: &Principal, to: &HostPort) -> Result<(), Error> {
        let node = &self.pipeline.node;
        let ask = async || {
            let arguments = json!({"host": to.host.to_string(), "port": to.port});
            let mut request = CallRequest::new(CONNECT, arguments);
            // The key finds the answer again on another node, or after a restart.
            request.idempotency_key =
                Some(format!("{to} in {}", principal.session_name().unwrap_or_default()));
            Ok(Some(call_as(&self.pipeline, principal, request, None).await?.id))
        };
        let asked = self.once(principal, &to.to_string(), ask).await;
        let id = asked.inspect_err(|refusal| principal.note_refusal(&to.to_string(), refusal))?;
        let refused = |why: String| with_hint(Code::Denied, why, ASK_FOR_PASS);
        let id = id.ok_or_else(|| refused(format!("{to} is refused")))?;
        let record = node.store.query(Read { id, by: Actor::Gate }).await??;
        let record = wait::for_call(node, record, principal.agent.hold, State::is_final).await;
        let mut refusal = match record.state {
            State::Succeeded => return Ok(()),
            state if state.is_final() => refused(format!("the request to reach {to} was {state}")),
            _ => {
                let approval = view::with_result(node, record, None).approval;
                let place = approval.map(|it| format!(" at {}", it.url)).unwrap_or_default();
                let message = format!("{to} waits for a person's approval, as {id}{place} ");
                with_hint(
                    Code::Pending,
                    message,
                    "Nothing was sent. Try again once they have decided.",
                )
            }
        };
        refusal.call_id = Some(id);
        Err(refusal)
    }

    /// Puts what was decided with no call into the audit log, once in a session.
    async fn record(
        &self,
        principal: &Principal,
        action: AuditAction,
        why: &str,
    ) -> Result<(), Error> {
        let agent = &principal.agent.policy;
        let log = async || {
            let entry = AuditEntry {
                at: Timestamp::now(),
                action,
                tenant: agent.tenant.clone(),
                agent: Some(agent.name.clone()),
                tool: Some(CONNECT.to_owned()),
                call: None,
                by: Some(agent.name.clone()),
                via: None,
                token: None,
                why: Some(format!("{why}, in {}", principal.session_name().unwrap_or_default())),
                revision: Some(principal.revision.digest),
            };
            self.pipeline.node.store.log_later(entry).map(|()| None)
        };
        self.once(principal, why, log).await.map(drop)
    }

    /// Does `work` the first time that a session comes to `subject`, which counts against the agent's rate.
    async fn once<F: Future<Output = Result<Option<CallId>, Error>>>(
        &self,
        principal: &Principal,
        subject: &str,
        work: impl FnOnce() -> F,
    ) -> Result<Option<CallId>, Error> {
        let agent = &principal.agent.policy;
        let parts =
            [&*agent.tenant, &agent.name, principal.session_name().unwrap_or_default(), subject];
        let key = parts.into_iter().fold(Hasher::new("host"), Hasher::text).finish();
        let cell = {
            let mut seen = self.seen.lock();
            let cell = seen.remove(&key).unwrap_or_default();
            seen.insert(key, Arc::clone(&cell));
            cell
        };
        let admitted = async {
            self.pipeline.admit_rate(principal)?;
            work().await
        };
        cell.get_or_try_init(|| admitted).await.copied()
    }
}

const ASK_FOR_PASS: &str =
    "Nothing was sent. Only the operator can allow it, in the agent's `exec.pass`.";

/// The guard's own hints are about a source.
fn with_fix(failure: Error) -> Error {
    let hint =
        "Nothing was sent. A private name needs the agent's `exec.pass` and `exec.allow_private`.";
    match failure.code {
        Code::AddressRefused => with_hint(Code::Denied, failure.message, hint),
        _ => failure,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::FromText;

    fn client() -> ClientHosts {
        ClientHosts {
            routes: vec!["https://models.example/v1/responses".into()],
            refused: vec![HostPattern::from_text("*.stats.example").unwrap()],
        }
    }

    fn at(text: &str) -> HostPort {
        text.to_owned().try_into().unwrap()
    }

    #[test]
    fn only_a_public_host_that_nobody_has_listed_is_put_to_a_person() {
        let pass =
            ["localhost:8080", "ok.stats.example"].map(|it| HostPattern::from_text(it).unwrap());
        let settings = ExecEntry { pass: pass.into(), ..ExecEntry::default() };
        for (to, verdict) in [
            ("127.0.0.1:8080", Verdict::Passed),
            ("ok.stats.example:443", Verdict::Passed),
            ("models.example:443", Verdict::Clients),
            ("a.stats.example:443", Verdict::Telemetry),
            ("localhost:8081", Verdict::Private),
            ("10.0.0.1:443", Verdict::Private),
            ("169.254.169.254:80", Verdict::Private),
            ("[fd00::1]:443", Verdict::Private),
            ("models.example:22", Verdict::Ask),
            ("8.8.8.8:53", Verdict::Ask),
        ] {
            assert_eq!(judge(&settings, &client(), &at(to)), verdict, "{to}");
        }
    }

    #[test]
    fn a_model_route_leads_nowhere_else() {
        let has = |path| client().has_route(&at("models.example:443"), path);
        assert!(has("/v1/responses") && has("/v1/responses/compact"));
        for path in
            ["/v1/files", "/v1/responses2", "/v1/responses/../files", "/v1/responses/%2e%2e/files"]
        {
            assert!(!has(path), "{path}");
        }
        assert!(!client().has_route(&at("other.example:443"), "/v1/responses"));
    }
}
