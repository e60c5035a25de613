//! One source's service: credential, connection, request, and a reply with no secret in it.

use std::sync::Arc;

use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::secret::Scrubber;
use effectgate_core::tool::Effect;
use effectgate_store::Claim;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::{Map, Value};
use url::Url;

use crate::credential::{Auth, Credential, Credentials, Placement};
use crate::dial::{Connection, Dialer, Origin};
use crate::exchange::{Exchanged, Limits, Reply, WireRequest, exchange, origin_of, to_wire};
use crate::guard::Guard;

/// The reply headers that reach an agent, besides request ids and rate limits. Others, such as
/// `Set-Cookie`, may carry authority.
const SHOWN_HEADERS: &[&str] = &[
    "content-disposition",
    "content-range",
    "content-type",
    "deprecation",
    "etag",
    "last-modified",
    "link",
    "location",
    "retry-after",
    "sunset",
    "x-total-count",
];

/// How to reach one source's service.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Which addresses may be dialled.
    pub guard: Guard,
    /// How to authenticate.
    pub auth: Option<Auth>,
    /// The servers whose origins get the credential. Any other gets none.
    pub credential_origins: Vec<Url>,
    /// The header that carries a write's call id.
    pub idempotency_header: Option<HeaderName>,
    /// The `User-Agent`.
    pub user_agent: HeaderValue,
    /// The bounds of each exchange.
    pub limits: Limits,
}

/// One source's service.
pub struct Upstream {
    dialer: Dialer,
    credentials: Option<Credentials>,
    credential_origins: Vec<Origin>,
    idempotency_header: Option<HeaderName>,
    user_agent: HeaderValue,
    limits: Limits,
}

impl Upstream {
    /// It dials nothing and fetches no secret until it is used.
    pub fn new(settings: Settings) -> Self {
        let origins =
            settings.credential_origins.iter().filter_map(|url| origin_of(url.as_str()).ok());
        Self {
            dialer: Dialer::new(settings.guard),
            credentials: settings.auth.map(Credentials::new),
            credential_origins: origins.collect(),
            idempotency_header: settings.idempotency_header,
            user_agent: settings.user_agent,
            limits: settings.limits,
        }
    }

    /// Fetches the credential and connects. It has no effect, so an error means `not_sent`.
    pub async fn prepare(&self, proposal: &Proposal) -> Result<Prepared<'_>, Error> {
        let origin = origin_of(&request_of(proposal)?.url)?;
        let credential = match &self.credentials {
            Some(credentials) if self.credential_origins.contains(&origin) => {
                Some(credentials.get().await?)
            }
            _ => None,
        };
        Ok(Prepared { upstream: self, credential, connection: self.dialer.connect(&origin).await? })
    }

    /// Sends a read, which needs no claim. A write is refused.
    pub async fn read(&self, proposal: &Proposal) -> Outcome {
        let read = async {
            if proposal.effect() != Effect::Read {
                return Err(error(Code::Denied, "a write cannot be sent without a claim"));
            }
            let prepared = self.prepare(proposal).await?;
            let request = prepared.to_wire(proposal)?;
            Ok(prepared.exchange(Effect::Read, request).await)
        };
        read.await.unwrap_or_else(Outcome::not_sent)
    }
}

/// A credential and an open connection, waiting for a claim.
pub struct Prepared<'a> {
    upstream: &'a Upstream,
    credential: Option<Arc<Credential>>,
    connection: Connection,
}

impl Prepared<'_> {
    /// Sends the request that `claim` holds, once.
    pub async fn send(self, claim: Claim) -> Outcome {
        let send = async {
            let id = claim.id();
            let proposal = claim.spend()?;
            let mut request = self.to_wire(&proposal)?;
            if let (Effect::Write, Some(header)) =
                (proposal.effect(), &self.upstream.idempotency_header)
            {
                request
                    .headers_mut()
                    .extend(HeaderValue::try_from(id.to_string()).map(|id| (header.clone(), id)));
            }
            Ok(self.exchange(proposal.effect(), request).await)
        };
        send.await.unwrap_or_else(Outcome::not_sent)
    }

    fn to_wire(&self, proposal: &Proposal) -> Result<WireRequest, Error> {
        let request = request_of(proposal)?;
        if origin_of(&request.url)? != self.connection.origin {
            return Err(error(
                Code::AddressRefused,
                "the request is for another origin than its connection",
            ));
        }
        let mut wire = match self.credential.as_ref().map(|credential| &credential.placement) {
            None => to_wire(request, None)?,
            Some(Placement::Query(pair)) => to_wire(request, Some(pair.expose()))?,
            Some(Placement::Header(name, value)) => {
                let mut wire = to_wire(request, None)?;
                wire.headers_mut().insert(name, value.clone());
                wire
            }
        };
        wire.headers_mut().insert(USER_AGENT, self.upstream.user_agent.clone());
        Ok(wire)
    }

    async fn exchange(self, effect: Effect, request: WireRequest) -> Outcome {
        let Self { upstream, credential, connection } = self;
        let Reply { status, headers, body } =
            match exchange(&upstream.dialer, connection, request, upstream.limits).await {
                Exchanged::NotSent(error) => return Outcome::not_sent(error),
                Exchanged::NoReply(why) => return Outcome::no_reply(effect, &why),
                Exchanged::Reply(reply) => reply,
            };
        if let (StatusCode::UNAUTHORIZED, Some(credentials)) = (status, &upstream.credentials) {
            credentials.forget();
        }
        let nothing_to_remove = Scrubber::default();
        let scrubber =
            credential.as_ref().map_or(&nothing_to_remove, |credential| &credential.scrubber);
        let headers = shown(&headers, scrubber);
        let media_type = headers.get(CONTENT_TYPE.as_str()).and_then(Value::as_str);
        let body = body.map(|body| scrubber.body(media_type, &body));
        Outcome::http(effect, status.as_u16(), headers, body)
    }
}

fn request_of(proposal: &Proposal) -> Result<&HttpRequest, Error> {
    proposal
        .request()
        .ok_or_else(|| error(Code::InvalidArguments, "the call is not an HTTP request"))
}

fn shown(headers: &HeaderMap, scrubber: &Scrubber) -> Map<String, Value> {
    let is_shown = |name: &str| {
        SHOWN_HEADERS.contains(&name)
            || ["request-id", "requestid"].iter().any(|ending| name.ends_with(ending))
            || name.strip_prefix("x-").unwrap_or(name).starts_with("ratelimit")
    };
    let entry = |name: &HeaderName| {
        let values: Vec<_> = headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        (scrubber.text(name.as_str()), Value::String(scrubber.text(&values.join(", "))))
    };
    headers.keys().filter(|name| is_shown(name.as_str())).map(entry).collect()
}
