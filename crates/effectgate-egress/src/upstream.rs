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
use crate::redirect;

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
    /// Reads follow redirects.
    pub follow_redirects: bool,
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
    follow_redirects: bool,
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
            follow_redirects: settings.follow_redirects,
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
            Ok(self.prepare(proposal).await?.exchange(proposal).await)
        };
        read.await.unwrap_or_else(Outcome::not_sent)
    }

    fn to_wire(
        &self,
        request: &HttpRequest,
        credential: Option<&Credential>,
        connection: &Connection,
    ) -> Result<WireRequest, Error> {
        if origin_of(&request.url)? != connection.origin {
            return Err(error(
                Code::AddressRefused,
                "the request is for another origin than its connection",
            ));
        }
        let mut wire = match credential.map(|credential| &credential.placement) {
            None => to_wire(request, None)?,
            Some(Placement::Query(pair)) => to_wire(request, Some(pair.expose()))?,
            Some(Placement::Header(name, value)) => {
                let mut wire = to_wire(request, None)?;
                wire.headers_mut().insert(name, value.clone());
                wire
            }
        };
        wire.headers_mut().insert(USER_AGENT, self.user_agent.clone());
        Ok(wire)
    }

    /// Follows a read's redirects to their end. Each hop passes the guard, and once one has left the
    /// first origin, none has the credential.
    async fn follow(
        &self,
        mut request: HttpRequest,
        mut reply: Reply,
        credential: Option<&Credential>,
    ) -> Result<Reply, Error> {
        let (home, mut at_home, mut hops) = (origin_of(&request.url)?, true, 0);
        while let Some(next) = redirect::next_request(&request, &reply, hops)? {
            let origin = origin_of(&next.url)?;
            at_home &= origin == home;
            if !at_home
                && credential
                    .is_some_and(|credential| credential.scrubber.text(&next.url) != next.url)
            {
                return Err(redirect::refusal("to another origin, with the credential in the URL"));
            }
            let connection =
                self.dialer.connect(&origin).await.map_err(|error| match error.code {
                    Code::AddressRefused => {
                        redirect::refusal(&format!("to where the gate may not go: {error}"))
                    }
                    _ => error,
                })?;
            let wire = self.to_wire(&next, credential.filter(|_| at_home), &connection)?;
            reply = match exchange(&self.dialer, connection, wire, self.limits).await {
                Exchanged::Reply(reply) => reply,
                Exchanged::NotSent(error) => return Err(error),
                Exchanged::NoReply(why) => {
                    return Err(error(Code::NoReply, format!("after a redirect, {why}")));
                }
            };
            (request, hops) = (next, hops + 1);
        }
        Ok(reply)
    }

    fn judge(
        &self,
        effect: Effect,
        Reply { status, headers, body }: Reply,
        credential: Option<&Credential>,
    ) -> Outcome {
        let nothing_to_remove = Scrubber::default();
        let scrubber = credential.map_or(&nothing_to_remove, |credential| &credential.scrubber);
        let headers = shown(&headers, scrubber);
        let media_type = headers.get(CONTENT_TYPE.as_str()).and_then(Value::as_str);
        let body = body.map(|body| scrubber.body(media_type, &body));
        let mut outcome = Outcome::http(effect, status.as_u16(), headers, body);

        if let (StatusCode::UNAUTHORIZED, Some(credentials), Some(error)) =
            (status, &self.credentials, &mut outcome.ending.error)
        {
            match credential {
                Some(_) => credentials.forget(),
                None => error.hint = "This server got no credential. The operator can add it to `credential_origins`.".into(),
            }
        }
        outcome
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
        match claim.spend() {
            Ok(proposal) => self.exchange(&proposal).await,
            Err(error) => Outcome::not_sent(error),
        }
    }

    async fn exchange(self, proposal: &Proposal) -> Outcome {
        let Self { upstream, credential, connection } = self;
        let (effect, credential) = (proposal.effect(), credential.as_deref());
        let written = request_of(proposal)
            .and_then(|request| Ok((request, upstream.to_wire(request, credential, &connection)?)));
        let (request, mut wire) = match written {
            Ok(written) => written,
            Err(error) => return Outcome::not_sent(error),
        };
        if let (Effect::Write, Some(header)) = (effect, &upstream.idempotency_header) {
            wire.headers_mut().extend(
                HeaderValue::try_from(proposal.key().to_string()).map(|key| (header.clone(), key)),
            );
        }
        match exchange(&upstream.dialer, connection, wire, upstream.limits).await {
            Exchanged::NotSent(error) => Outcome::not_sent(error),
            Exchanged::NoReply(why) => Outcome::no_reply(effect, &why),
            Exchanged::Reply(reply) if effect == Effect::Read && upstream.follow_redirects => {
                match upstream.follow(request.clone(), reply, credential).await {
                    Ok(reply) => upstream.judge(effect, reply, credential),
                    Err(error) => Outcome::stranded(error),
                }
            }
            Exchanged::Reply(reply) => upstream.judge(effect, reply, credential),
        }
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
