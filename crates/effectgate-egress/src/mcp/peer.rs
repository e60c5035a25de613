//! One connection to an MCP server.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::mcp::{Answer, Listing, code};
use effectgate_core::secret::Scrubber;
use effectgate_core::text::clip;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::handshake::Handshake;
use super::list::List;
use super::message::Outgoing;
use super::transport::Transport;

/// How long a server has to answer a call that it is asked to stop, or to take a last word.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// How long a server has to answer a `ping`.
const PING: Duration = Duration::from_secs(5);

/// The pause before a server's notices are asked for again.
const LISTEN_PAUSE: Duration = Duration::from_secs(5);

/// The longest name of a tool, in bytes.
const MAX_NAME: usize = 256;

/// An MCP server that has been greeted.
pub struct McpPeer {
    pub(super) transport: Arc<Transport>,
    pub(super) handshake: Handshake,
    /// What the server last listed, and how many notices of a change had come before that.
    listed: Mutex<Option<(u64, Arc<Listing>)>>,
    /// Held by whoever is listing.
    listing: tokio::sync::Mutex<()>,
    _listening: Option<AbortOnDropHandle<()>>,
}

impl McpPeer {
    pub(super) fn new(transport: Arc<Transport>, handshake: Handshake) -> Self {
        let (version, is_modern) = (handshake.version, handshake.is_modern());
        let listen = || {
            AbortOnDropHandle::new(tokio::spawn(listen(Arc::clone(&transport), version, is_modern)))
        };
        let _listening = handshake.announces_changes().then(listen);
        let listing = tokio::sync::Mutex::default();
        Self { transport, handshake, listed: Mutex::default(), listing, _listening }
    }

    /// Whether the child has gone, or the server has forgotten the session.
    pub fn has_ended(&self) -> bool {
        self.transport.status().ended.is_cancelled()
    }

    /// What the server last listed, unless it has announced a change since.
    pub fn listed(&self) -> Option<Arc<Listing>> {
        let changes = *self.transport.status().changes.borrow();
        let (known, listing) = self.listed.lock().clone()?;
        (known == changes).then_some(listing)
    }

    /// Has the server list its tools, unless it has done so for someone else while this waited.
    pub async fn list_tools(&self, scrubber: &Scrubber) -> Arc<Listing> {
        let before = self.listed();
        let _listing = self.listing.lock().await;
        let is_newer = |now: &Arc<Listing>| before.is_none_or(|it| !Arc::ptr_eq(&it, now));
        if let Some(newer) = self.listed().filter(is_newer) {
            return newer;
        }
        let changes = *self.transport.status().changes.borrow();
        let List { items, fault } = self.list("tools/list", "tools").await;
        let scrubber = scrubber.clone().and(&self.transport.scrubber());
        let has_none =
            |fault: &Answer| matches!(fault, Answer::Error(_)) && !self.handshake.has("tools");
        let why = fault.filter(|it| !has_none(it)).and_then(|fault| fault.into_result().err());
        let problem = why.map(|why| {
            format!("its list of tools is incomplete: {}", clip(&scrubber.text(&why), 300))
        });

        let mut listing =
            Listing { problem, features: self.handshake.features(), ..Listing::default() };
        for mut tool in items {
            scrubber.value(&mut tool);
            // These change often, and no model is shown them.
            tool.as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| key != "_meta" && key != "icons"));
            let name = tool["name"].as_str().unwrap_or_default();
            if (1..=MAX_NAME).contains(&name.len()) {
                listing.tools.entry(name.to_owned()).or_insert(tool);
            }
        }
        let listing = Arc::new(listing);
        *self.listed.lock() = Some((changes, Arc::clone(&listing)));
        listing
    }

    /// Returns once what it has listed is in doubt, because it has announced a change or has ended.
    pub async fn changed(&self) {
        let (status, known) =
            (self.transport.status(), self.listed.lock().as_ref().map(|(known, _)| *known));
        let mut changes = status.changes.subscribe();
        let announced = async { drop(changes.wait_for(|count| known != Some(*count)).await) };
        status.ended.run_until_cancelled(announced).await;
    }

    pub(super) fn timeout(&self) -> Duration {
        self.transport.status().limits.timeout
    }

    /// A request of the gate's own, which has no effect.
    pub(super) async fn ask(&self, method: &str, params: Value, patience: Duration) -> Answer {
        self.note(self.transport.ask(self.request(method, params), patience).await)
    }

    pub(super) async fn check_session(&self) {
        if matches!(&*self.transport, Transport::Http(endpoint) if endpoint.has_idle_session()) {
            self.ask("ping", json!({}), PING.min(self.timeout())).await;
        }
    }

    pub(super) async fn close(&self) {
        match &*self.transport {
            Transport::Stdio(child) => child.close().await,
            Transport::Http(endpoint) => drop(timeout(GRACE, endpoint.end_session()).await),
        }
    }

    pub(super) fn request(&self, method: &str, params: Value) -> Outgoing {
        let id = self.transport.status().next_id();
        Outgoing::new(Some(self.handshake.version), Some(id), method, params)
    }

    /// A server of another era may have taken its place, and must then be greeted anew.
    pub(super) fn note(&self, answer: Answer) -> Answer {
        let is_stranger = match &answer {
            Answer::Error(error) => error["code"] == code::UNSUPPORTED_VERSION,
            Answer::Status(status, _) => *status == 400,
            _ => false,
        };
        let is_http = matches!(*self.transport, Transport::Http(_));
        if is_stranger && is_http && self.handshake.is_modern() {
            self.transport.status().ended.cancel();
        }
        answer
    }
}

/// Keeps asking for the server's notices. A legacy child gives them unasked.
async fn listen(transport: Arc<Transport>, version: &'static str, is_modern: bool) {
    loop {
        let is_offered = match &*transport {
            _ if is_modern => {
                let id = Some(transport.status().next_id());
                let params = json!({"notifications": {"toolsListChanged": true}});
                let request = Outgoing::new(Some(version), id, "subscriptions/listen", params);
                !matches!(transport.ask(request, Duration::MAX).await, Answer::Error(_))
            }
            Transport::Http(endpoint) => endpoint.listen().await,
            Transport::Stdio(_) => false,
        };
        if !is_offered {
            return;
        }
        sleep(LISTEN_PAUSE).await;
        // A notice may have been missed.
        transport.status().changes.send_modify(|count| *count += 1);
    }
}
