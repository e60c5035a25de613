//! Signing in to the console.

use std::time::Duration;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::{Actor, Holder, IssueTicket, ShowTicket};
use serde::Deserialize;

use super::Overview;
use super::oidc::Provider;
use crate::api::gate::Gate;
use crate::api::session::Session;
use crate::auth::identity::Identity;
use crate::tokens::random;

/// For how long a link works.
const LINK_TTL: Duration = Duration::from_secs(10 * 60);
/// For how long a session lasts.
pub const SESSION_TTL: Duration = Duration::from_secs(12 * 60 * 60);

/// How a person shows who they are.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Proof {
    /// An approver's token.
    Token(String),
    /// The code of a one-time link.
    Link(String),
    /// The identity provider's answer.
    Oidc {
        /// What [`begin_oidc`] gave.
        ticket: String,
        /// From the redirect.
        code: String,
        /// From the redirect.
        state: String,
    },
}

/// The two halves of a session's secret. Scripts cannot read the first, and browsers do not send the
/// second by themselves, nor to another port of the same host.
pub struct ConsoleLogin {
    /// For the cookie.
    pub cookie: String,
    /// For the header.
    pub csrf: String,
}

impl ConsoleLogin {
    fn digest(&self) -> Digest {
        Hasher::new("session").text(&self.cookie).text(&self.csrf).finish()
    }

    /// Begins a session.
    pub async fn issue(gate: &Gate, proof: Proof) -> Result<Self, Error> {
        let session = match proof {
            Proof::Token(token) => gate.authenticate(token.trim()).await?,
            Proof::Link(code) => {
                let ticket = ShowTicket { digest: link_digest(&code), spend: true };
                let holder = gate.node().store.query(ticket).await?;
                let message = "the link has been used, or has expired";
                let hint = "`effectgate login` makes another.";
                let used = || with_hint(Code::Unauthenticated, message, hint);
                session_of(gate, holder.ok_or_else(used)?).await?
            }
            Proof::Oidc { ticket, code, state } => {
                let email = Provider::of(gate).await?.email(&ticket, &code, &state).await?;
                session_of(gate, Holder::Email(email)).await?
            }
        };
        let login = Self { cookie: secret()?, csrf: secret()? };
        Overview::new(session)?.issue(login.digest(), true).await.map(|()| login)
    }

    /// The session that this login stands for.
    pub async fn session(&self, gate: &Gate) -> Result<Session, Error> {
        let holder =
            gate.node().store.query(ShowTicket { digest: self.digest(), spend: false }).await?;
        let ended = || with_hint(Code::Unauthenticated, "the session has ended", "Sign in again.");
        session_of(gate, holder.ok_or_else(ended)?).await
    }

    /// Ends the session, on every node.
    pub async fn end(&self, gate: &Gate) -> Result<(), Error> {
        gate.node().store.query(ShowTicket { digest: self.digest(), spend: true }).await.map(drop)
    }
}

/// Whether people can sign in by an identity provider.
pub fn has_oidc(gate: &Gate) -> bool {
    gate.node().revision().config.file.oidc.is_some()
}

/// Where the browser goes to do so, and the secret that it must come back with.
pub async fn begin_oidc(gate: &Gate) -> Result<(String, String), Error> {
    let ticket = secret()?;
    Ok((Provider::of(gate).await?.authorization_url(&ticket), ticket))
}

impl Overview {
    /// A link that signs in as this person, once, within ten minutes.
    pub async fn link(&self) -> Result<String, Error> {
        let code = secret()?;
        self.issue(link_digest(&code), false).await?;
        Ok(format!("{}/login#{code}", self.0.gate.public_url()))
    }

    async fn issue(&self, digest: Digest, is_session: bool) -> Result<(), Error> {
        let Self(session @ Session { identity: Identity { actor, holder, .. }, gate }) = self;
        session.check().await?;
        let issue = IssueTicket {
            digest,
            holder: holder.clone().ok_or_else(unknown)?,
            tenant: actor.tenant().unwrap_or("*").to_owned(),
            ttl: if is_session { SESSION_TTL } else { LINK_TTL },
            signs_in: is_session.then(|| actor.name().to_owned()),
        };
        gate.node().store.execute(issue).await
    }
}

async fn session_of(gate: &Gate, holder: Holder) -> Result<Session, Error> {
    let identity = match holder {
        Holder::Operator => return Ok(gate.operator()),
        Holder::Token(digest) => Identity::of_token_digest(gate.node(), digest, true).await?,
        Holder::Email(email) => {
            let revision = gate.node().current().await?;
            let found = revision.approvers.iter().find(|(_, it)| it.email.as_ref() == Some(&email));
            let (name, approver) = found.ok_or_else(unknown)?;
            let actor = Actor::Approver { tenant: approver.tenant.clone(), name: name.clone() };
            Identity::new(actor).held_by(Holder::Email(email))
        }
    };
    Ok(Session::new(gate.clone(), identity))
}

fn unknown() -> Error {
    let hint = "The operator can give it to one, as `email`.";
    with_hint(Code::Unauthenticated, "no approver has this address", hint)
}

fn link_digest(code: &str) -> Digest {
    Hasher::new("link").text(code).finish()
}

fn secret() -> Result<String, Error> {
    random::<24>().map(hex::encode)
}
