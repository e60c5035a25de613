//! One source's service: credential, connection, request, and a reply with no secret in it.

use std::sync::Arc;

use effectgate_core::action::Action;
use effectgate_core::call::State;
use effectgate_core::cassette::{self, Interaction, Player};
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::{HttpRequest, is_volatile};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::Head;
use effectgate_core::stream::StreamFilter;
use effectgate_core::tool::Effect;
use effectgate_load::{boxed, heavy};
use effectgate_store::{Claim, is_sabotaged};
use http::header::USER_AGENT;
use http::{HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use crate::auth::oauth2::Authority;
use crate::auth::{Auth, Certificate, Credential, Credentials, Keyring};
use crate::cassette::OpenCassette;
use crate::context::Context;
use crate::dial::{Connection, Dialer, Origin, Route, WireRequest};
use crate::exchange::{
    Decoder, Limits, OpenBody, OpenReply, Reply, SendError, Target, exchange, too_big,
};
use crate::redirect;
use crate::secrets::Secrets;
use crate::stream::{StreamLimits, StreamReader, is_stream};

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
pub struct UpstreamSettings {
    /// How connections to the service are made.
    pub route: Route,
    /// How to authenticate.
    pub auth: Option<Auth>,
    /// The client certificate for TLS.
    pub certificate: Option<Certificate>,
    /// The servers whose origins get those credentials. Any other gets none.
    pub credential_origins: Vec<Url>,
    /// The header that carries a write's call id.
    pub idempotency_header: Option<HeaderName>,
    /// The `User-Agent`.
    pub user_agent: HeaderValue,
    /// Reads follow redirects.
    pub follow_redirects: bool,
    /// The bounds of each exchange.
    pub limits: Limits,
    /// The bounds of a reply that is a stream.
    pub stream_limits: StreamLimits,
    /// The source's cassette.
    pub cassette: Option<OpenCassette>,
}

/// One source's service.
pub struct Upstream {
    settings: UpstreamSettings,
    dialer: Arc<Dialer>,
    credentials: Option<Credentials>,
    credential_origins: Vec<Origin>,
}

/// A call that lacks only its claim.
pub struct Prepared<'a> {
    upstream: &'a Upstream,
    context: Context,
    /// The digest of the proposal that `context` is for.
    digest: Digest,
    destination: Destination<'a>,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every call is live, and a box would cost it an allocation"
)]
enum Destination<'a> {
    Live(Opened),
    Replay(&'a Mutex<Player>),
}

/// A connection for one request, with what is written on it besides the request.
pub(crate) struct Opened {
    target: Target,
    /// The credential, unless the origin may have none.
    pub(crate) credential: Option<Arc<Credential>>,
    pub(crate) connection: Connection,
}

impl Upstream {
    /// A service that dials nothing and fetches no secret until it is used.
    pub fn new(settings: UpstreamSettings) -> Self {
        let dialer = Arc::new(Dialer::new(settings.route.clone()));
        let origins = settings.credential_origins.iter();
        let origins = origins.filter_map(|url| Some(Target::of(url.as_str()).ok()?.origin));
        Self {
            credentials: Credentials::new(&settings, Arc::clone(&dialer)),
            credential_origins: origins.collect(),
            dialer,
            settings,
        }
    }

    /// How the service is set up.
    pub fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    /// The server that issues its OAuth 2 tokens, if it has one.
    pub async fn authority(&self, keyring: &Keyring) -> Result<Option<Authority>, String> {
        let Some(credentials) = &self.credentials else { return Ok(None) };
        credentials.authority(keyring).await
    }

    /// Fetches the credential and connects. It has no effect, so an error means `not_sent`.
    pub async fn prepare(
        &self,
        proposal: &Proposal,
        context: Context,
    ) -> Result<Prepared<'_>, Error> {
        let destination = if let Some(OpenCassette::Replaying(player)) = &self.settings.cassette {
            let request = recorded(proposal, &context)?;
            player.lock().find(&request, &context.rules.describe(), proposal.effect())?;
            Destination::Replay(player)
        } else {
            Destination::Live(self.open(&request_of(proposal)?.url, &context.keyring).await?)
        };
        Ok(Prepared { upstream: self, context, digest: proposal.digest(), destination })
    }

    /// Sends a read, which needs no claim. A write is refused.
    pub async fn read(&self, proposal: &Proposal, context: Context) -> Outcome {
        if proposal.effect() != Effect::Read {
            return unclaimed_write();
        }
        let prepared = match self.prepare(proposal, context).await {
            Ok(prepared) => prepared,
            Err(error) => return Outcome::not_sent(error),
        };
        prepared.run(proposal).await.unwrap_or_else(Outcome::not_sent)
    }

    /// A connection for a request to `url`, and the credential if its origin may have one.
    pub(crate) async fn open(&self, url: &str, keyring: &Keyring) -> Result<Opened, Error> {
        let target = Target::of(url)?;
        let credential = match &self.credentials {
            Some(credentials) if self.credential_origins.contains(&target.origin) => {
                Some(credentials.get(keyring).await?)
            }
            _ => None,
        };
        self.connect(target, credential).await
    }

    /// The service has refused `credential`, so the next call gets one afresh.
    pub(crate) fn refused(&self, credential: &Credential) {
        self.credentials.iter().for_each(|credentials| credentials.refused(credential));
    }

    pub(crate) fn whole(&self, answer: OpenReply) -> impl Future<Output = Reply> {
        answer.whole(&self.dialer, self.settings.limits)
    }

    pub(crate) fn keep(&self, body: OpenBody) {
        body.give_back(&self.dialer);
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.settings.route.secrets
    }

    async fn connect(
        &self,
        target: Target,
        credential: Option<Arc<Credential>>,
    ) -> Result<Opened, Error> {
        let identity = credential.as_ref().and_then(|it| it.identity.as_deref());
        let connection = self.dialer.connect(&target.origin, identity).await?;
        Ok(Opened { target, credential, connection })
    }

    /// `request` as it is written, with its credential. Its URL must be the one that was opened.
    pub(crate) fn to_wire(
        &self,
        request: &HttpRequest,
        Opened { target, credential, connection }: &Opened,
    ) -> Result<WireRequest, Error> {
        if target.origin != *connection.origin() {
            let why = "the request is for another origin than its connection";
            return Err(error(Code::AddressRefused, why));
        }
        let mut wire =
            credential.as_deref().unwrap_or(&Credential::default()).apply(request, target)?;
        wire.headers_mut().insert(USER_AGENT, self.settings.user_agent.clone());
        Ok(wire)
    }

    /// An error means that nothing was written.
    async fn exchange(
        &self,
        proposal: &Proposal,
        context: &Context,
        mut opened: Opened,
    ) -> Result<Outcome, Error> {
        let (effect, mut request) = (proposal.effect(), request_of(proposal)?);
        if let Some(filled) = context.filled.as_ref().and_then(Action::http) {
            (request, opened.target) = (filled, Target::of(&filled.url)?);
        }
        let mut wire = match proposal.attachment() {
            Some(attachment) => {
                let attached = attachment.contents()?;
                heavy(|| {
                    let body = [&request.body[..], attached].concat();
                    self.to_wire(&HttpRequest { body, ..request.clone() }, &opened)
                })
                .await?
            }
            None => self.to_wire(request, &opened)?,
        };
        let Opened { credential, connection, .. } = opened;
        if let (Effect::Write, Some(header)) = (effect, &self.settings.idempotency_header) {
            let key = HeaderValue::try_from(proposal.key().to_string());
            wire.headers_mut().extend(key.map(|key| (header.clone(), key)));
        }
        let mut answer = match exchange(connection, wire, self.settings.limits.timeout).await {
            Ok(answer) => answer,
            Err(SendError::NotSent(error)) => return Err(error),
            Err(SendError::NoReply(why)) if is_sabotaged("delivery") => {
                return Err(error(Code::NoReply, why));
            }
            Err(SendError::NoReply(why)) => return Ok(Outcome::no_reply(effect, &why)),
        };
        if effect == Effect::Read
            && self.settings.follow_redirects
            && answer.status.is_redirection()
        {
            answer =
                match boxed(|| self.follow(request.clone(), answer, context, credential.clone()))
                    .await
                {
                    Ok(answer) => answer,
                    Err(mut error) => {
                        // It may name a host that the upstream chose.
                        error.message =
                            context.scrubber(credential.as_deref()).text(&error.message);
                        return Ok(Outcome::stranded(error));
                    }
                };
        }
        Ok(self.judge(proposal, context, credential.as_deref(), answer).await)
    }

    /// Follows a read's redirects to their end. Each hop passes the guard, and once one has left the
    /// first origin, none has the credential or any other secret.
    async fn follow(
        &self,
        mut request: HttpRequest,
        mut answer: OpenReply,
        context: &Context,
        mut credential: Option<Arc<Credential>>,
    ) -> Result<OpenReply, Error> {
        let (home, scrubber, mut hops) =
            (Target::of(&request.url)?.origin, context.scrubber(credential.as_deref()), 0);
        while let Some(next) = redirect::next_request(&request, &answer, hops)? {
            let target = Target::of(&next.url)?;
            if target.origin != home {
                credential = None;
                let has_secret = |part| !scrubber.find(part).is_empty();
                if has_secret(next.url.as_bytes()) || has_secret(&next.body) {
                    let how = "to another origin, with the credential in the URL or the body";
                    return Err(redirect::refusal(how));
                }
            }
            let opened =
                self.connect(target, credential.clone()).await.map_err(|error| {
                    match error.code {
                        Code::AddressRefused => {
                            redirect::refusal(&format!("to where the gate may not go: {error}"))
                        }
                        _ => error,
                    }
                })?;
            let wire = self.to_wire(&next, &opened)?;
            answer = exchange(opened.connection, wire, self.settings.limits.timeout)
                .await
                .map_err(|unanswered| match unanswered {
                    SendError::NotSent(error) => error,
                    SendError::NoReply(why) => {
                        error(Code::NoReply, format!("after a redirect, {why}"))
                    }
                })?;
            (request, hops) = (next, hops + 1);
        }
        Ok(answer)
    }

    async fn judge(
        &self,
        proposal: &Proposal,
        context: &Context,
        credential: Option<&Credential>,
        answer: OpenReply,
    ) -> Outcome {
        let UpstreamSettings { limits, stream_limits, .. } = self.settings;
        let (status, head, mut filter) =
            (answer.status, head(&answer), context.filter(proposal, credential));
        let mut outcome = match Decoder::of(&answer.headers) {
            Ok(decoder)
                if status.is_success()
                    && is_stream(&answer.headers)
                    && context.reader.is_none() =>
            {
                let (body, limits, max_body) = (answer.body, stream_limits, limits.max_body);
                boxed(|| {
                    let filter = StreamFilter::new(filter, head, max_body);
                    StreamReader { body, decoder, filter, limits, context, credential }
                        .run(proposal)
                })
                .await
            }
            _ => {
                let body = self.whole(answer).await.body;
                if let Some(newer) =
                    context.newer_scrubber(credential, &mut context.vault.clone()).await
                {
                    filter.learn(newer);
                }
                let is_over = body.as_ref().is_err_and(|why| *why == too_big(limits.max_body));
                let judge = || match &context.reader {
                    Some(reader) => reader.outcome(filter, proposal, head, body),
                    None => filter.reply(proposal.effect(), proposal.arguments(), head, body),
                };
                let mut outcome = heavy(judge).await.within(context.allowance);
                if is_over {
                    outcome.ending.bytes_in = limits.max_body as u64;
                }
                outcome
            }
        };
        if status.is_server_error() && is_sabotaged("verdict") {
            outcome.ending.state = State::Failed;
        }
        if let (StatusCode::UNAUTHORIZED, Some(credentials), Some(error)) =
            (status, &self.credentials, &mut outcome.ending.error)
        {
            match credential {
                Some(credential) => credentials.refused(credential),
                None => error.hint = "This server got no credential. The operator can add it to `credential_origins`.".into(),
            }
        }
        outcome
    }

    async fn record(&self, proposal: &Proposal, context: &Context, outcome: &Outcome) {
        let Some(OpenCassette::Recording(recorder)) = self.settings.cassette.clone() else {
            return;
        };
        let (rules, effect) = (context.rules.describe(), proposal.effect());
        let record = |request| Interaction::record(request, rules, effect, proposal.key(), outcome);
        let Some(interaction) = recorded(proposal, context).ok().and_then(record) else { return };
        if let Ok(Err(why)) =
            tokio::task::spawn_blocking(move || recorder.lock().add(interaction)).await
        {
            tracing::error!(call = %context.id, "a call is missing from its cassette: {why}");
        }
    }
}

impl Prepared<'_> {
    /// Sends the request that `claim` holds, once. Its attachment follows its body.
    pub async fn send(self, claim: Claim) -> Outcome {
        let send = async { self.run(&*claim.spend()?).await };
        send.await.unwrap_or_else(Outcome::not_sent)
    }

    /// An error means that nothing was written.
    async fn run(self, proposal: &Proposal) -> Result<Outcome, Error> {
        let Self { upstream, context, digest, destination } = self;
        if proposal.digest() != digest {
            return Err(unprepared());
        }
        match destination {
            Destination::Live(opened) => {
                let outcome = upstream.exchange(proposal, &context, opened).await?;
                upstream.record(proposal, &context, &outcome).await;
                Ok(outcome)
            }
            Destination::Replay(player) => {
                let (request, effect, mut player) =
                    (recorded(proposal, &context)?, proposal.effect(), player.lock());
                let interaction = player.find(&request, &context.rules.describe(), effect)?;
                let outcome = interaction.replay(effect, proposal.key(), context.namer(proposal));
                player.advance(&request);
                Ok(outcome)
            }
        }
    }
}

pub(crate) fn unclaimed_write() -> Outcome {
    Outcome::not_sent(error(Code::Denied, "a write cannot be sent without a claim"))
}

pub(crate) fn unprepared() -> Error {
    error(Code::InvalidApproval, "the claim is for another request than was prepared")
}

fn request_of(proposal: &Proposal) -> Result<&HttpRequest, Error> {
    proposal
        .action()
        .http()
        .ok_or_else(|| error(Code::InvalidArguments, "the call is not an HTTP request"))
}

fn recorded(proposal: &Proposal, context: &Context) -> Result<cassette::Request, Error> {
    let request = request_of(proposal)?;
    Ok(cassette::Request::of(proposal.tenant(), request, proposal.key(), &context.scrubber))
}

pub(crate) fn head(OpenReply { status, headers, .. }: &OpenReply) -> Head {
    let is_shown =
        |name: &&HeaderName| SHOWN_HEADERS.contains(&name.as_str()) || is_volatile(name.as_str());
    let entry = |name: &HeaderName| {
        let values = headers.get_all(name).iter();
        let values: Vec<_> = values.map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
        (name.to_string(), Value::String(values.join(", ")))
    };
    Head { status: status.as_u16(), headers: headers.keys().filter(is_shown).map(entry).collect() }
}
