//! The client of upstream MCP servers, in both eras and on both transports.
//!
//! An SDK would not do: it cannot tell a request that never left from one that got no reply, and it
//! sends again when a session has expired.

mod call;
mod child;
mod handshake;
mod http;
mod list;
mod message;
mod peer;
mod program;
mod transport;
mod wrapper;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::error::{Code, Error, error};
use effectgate_core::secret::Scrubber;
use parking_lot::Mutex;
use url::Url;

pub use self::call::McpPrepared;
use self::child::Child;
use self::handshake::{Failure, Handshake};
use self::http::Endpoint;
pub use self::peer::McpPeer;
use self::program::Environment;
pub use self::program::{Program, Variable};
use self::transport::Transport;
pub use self::wrapper::{Wrap, Wrapper};
use crate::auth::Keyring;
use crate::upstream::Upstream;
use crate::vetting::Use;

/// A server that keeps failing is left alone for ever longer. One that has run for the longest of
/// these pauses is taken to have recovered.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Where an MCP server is.
#[derive(Clone, Debug)]
pub enum McpPlace {
    /// The server is a child of the gate's, on stdio.
    Command(Program),
    /// The server speaks streamable HTTP.
    Url(Url),
}

/// One source's MCP server. Each tenant has a connection of its own.
pub struct McpServer {
    source: String,
    place: McpPlace,
    wrap: Option<Arc<dyn Wrap>>,
    /// The server's credentials and limits, and the way to it.
    upstream: Arc<Upstream>,
    links: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Link>>>>,
}

/// What is remembered from one connection to the next. Whoever holds it is making the next.
#[derive(Default)]
struct Link {
    peer: Option<Arc<McpPeer>>,
    /// What the child was started with.
    environment: Environment,
    /// The server has shown that it needs `initialize`.
    is_legacy: bool,
    /// When the last try ended, and why if it failed.
    tried: Option<(Instant, Option<Error>)>,
    pause: Duration,
}

impl McpServer {
    /// A server that is not started or dialled until it is used. `wrap` applies to a command.
    pub fn new(
        source: &str,
        place: McpPlace,
        wrap: Option<Arc<dyn Wrap>>,
        upstream: Arc<Upstream>,
    ) -> Self {
        Self { source: source.to_owned(), place, wrap, upstream, links: Mutex::default() }
    }

    /// The server's command or URL.
    pub fn place(&self) -> &McpPlace {
        &self.place
    }

    /// The tenant's connection, made afresh if there is none. It has no effect, so an error means
    /// `not_sent`. `scrubber` is for whatever the server says meanwhile.
    pub async fn connect(
        &self,
        keyring: &Keyring,
        scrubber: &Scrubber,
    ) -> Result<Arc<McpPeer>, Error> {
        let link = Arc::clone(self.links.lock().entry(keyring.tenant.clone()).or_default());
        let (asked, link) = (Instant::now(), &mut *link.lock().await);
        let environment = match &self.place {
            McpPlace::Command(program) => {
                let wrapper = match &self.wrap {
                    Some(wrap) => {
                        wrap.wrapper().await.map_err(|why| self.unusable(&why.message))?
                    }
                    None => None,
                };
                program.environment(wrapper, keyring, self.upstream.secrets()).await?
            }
            McpPlace::Url(_) => Environment::default(),
        };
        if let Some(peer) = link.peer.as_ref().filter(|peer| !peer.has_ended())
            && link.environment == environment
        {
            return Ok(Arc::clone(peer));
        }
        link.peer = None;

        let is_child = matches!(self.place, McpPlace::Command(_));
        match &link.tried {
            // Calls that queued up behind a try share its failure.
            Some((at, Some(failure))) if *at > asked => return Err(failure.clone()),
            Some((at, Some(failure))) if is_child && at.elapsed() < link.pause => {
                let seconds = link.pause.saturating_sub(at.elapsed()).as_secs() + 1;
                let mut failure = failure.clone();
                failure.retry_after = Some(seconds);
                return Err(failure);
            }
            Some((at, None)) if at.elapsed() >= LONGEST_PAUSE => link.pause = Duration::ZERO,
            Some((at, None)) if is_child => {
                tokio::time::sleep_until((*at + link.pause).into()).await
            }
            _ => {}
        }
        let peer = self.greet(link, &environment, keyring, scrubber).await;
        link.pause = (link.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        link.tried = Some((Instant::now(), peer.as_ref().err().cloned()));
        (link.peer, link.environment) = (peer.as_ref().ok().cloned(), environment);
        peer
    }

    /// Connects for a write. A session that has lain idle is checked first, since the server may have
    /// forgotten it, and the write could not be sent again.
    pub async fn connect_for_write(
        &self,
        keyring: &Keyring,
        scrubber: &Scrubber,
    ) -> Result<Arc<McpPeer>, Error> {
        self.connect(keyring, scrubber).await?.check_session().await;
        self.connect(keyring, scrubber).await
    }

    /// Ends every session and child, each of which gets a moment to go by itself.
    pub async fn close(&self) {
        let links = std::mem::take(&mut *self.links.lock());
        let peers = links.values().filter_map(|link| link.try_lock().ok()?.peer.take());
        let closing = peers.map(|peer| async move { peer.close().await });
        closing.collect::<tokio::task::JoinSet<()>>().join_all().await;
    }

    async fn greet(
        &self,
        link: &mut Link,
        environment: &Environment,
        keyring: &Keyring,
        scrubber: &Scrubber,
    ) -> Result<Arc<McpPeer>, Error> {
        let limits = self.upstream.settings().limits;
        loop {
            let transport = Arc::new(match &self.place {
                McpPlace::Url(url) => {
                    Transport::Http(Endpoint::new(&self.upstream, url, keyring).into())
                }
                McpPlace::Command(program) => {
                    let secrets = &self.upstream.settings().route.secrets;
                    let vetted = secrets.vet(Use::Server(program.clone())).await;
                    let variables = vetted.map_err(|why| self.unusable(&why))?;
                    let child = Child::start(
                        &self.source,
                        program,
                        environment,
                        variables,
                        limits,
                        scrubber,
                    );
                    Transport::Stdio(child.map_err(|why| self.unusable(&why))?)
                }
            });
            let greeted = Handshake::exchange(&transport, link.is_legacy).await;
            if let (Err(_), Transport::Stdio(child)) = (&greeted, &*transport)
                && let Some(why) = child.failure_to_start().await
            {
                return Err(self.unusable(why));
            }
            match greeted {
                Ok(handshake) => {
                    link.is_legacy = !handshake.is_modern();
                    return Ok(Arc::new(McpPeer::new(transport, handshake)));
                }
                // Some legacy servers exit at any first word but `initialize`.
                Err(Failure::Probe) => link.is_legacy = true,
                Err(Failure::NotSent(error)) => return Err(error),
                Err(Failure::Said(why)) => {
                    link.is_legacy = false;
                    let scrubber = scrubber.clone().and(&transport.scrubber());
                    return Err(self.unusable(&scrubber.text(&why)));
                }
            }
        }
    }

    fn unusable(&self, why: &str) -> Error {
        let why = effectgate_core::text::clip(why, 400);
        let why = format!("the MCP server of `{}` cannot be used: {why}", self.source);
        error(Code::Unreachable, why)
    }
}
