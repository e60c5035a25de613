//! The running gate, behind the public handles.
//!
//! [`invoke`] takes a call as far as its decision, [`send`] from there to its outcome, [`worker`]
//! does what nobody is asking for, [`reconcile`] settles unknown outcomes, [`plan`] moves plans
//! on, [`survey`] watches MCP servers, [`sandboxes`] keeps those, [`runs`] hosts agents, and
//! [`activate`] changes the revision, after which [`review`] checks the unsent calls.

mod activate;
mod caller;
mod confirm;
mod contact;
mod context;
mod decide;
mod invoke;
mod metrics;
mod notices;
mod notifier;
mod observe;
mod own_read;
mod plan;
mod preview;
mod question;
mod reconcile;
mod recount;
mod retired;
mod review;
mod room;
mod runs;
mod sandboxes;
mod schedules;
mod send;
mod survey;
mod thread;
mod view;
mod words;
mod worker;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, try_later};
use effectgate_egress::{Context, Listener};
use effectgate_store::Store;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Map;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::caller::Caller;
use self::contact::{Contact, Rereading};
pub(crate) use self::context::vault_full;
use self::decide::Compiled;
use self::metrics::Metrics;
use self::reconcile::Lookouts;
use self::room::{Room, Rooms};
use self::runs::Runs;
pub use self::sandboxes::Door;
use self::sandboxes::Sandboxes;
pub(crate) use self::sandboxes::{Noted, Visit};
pub(crate) use self::schedules::within_reach;
pub(crate) use self::survey::Watch;
pub(crate) use self::view::shape;
pub(crate) use self::worker::{Signals, signals};
use crate::activation::Opener;
use crate::adapter::Job;
use crate::adapter::rust::Tool;
use crate::config::{Config, SetupError};
use crate::doctor;
use crate::hooks::Hook;
use crate::rate::RateGate;
use crate::revision::Revision;

/// The most calls that one process has under way, of which one tenant can have half.
const MAX_IN_FLIGHT: usize = 4096;

/// The same for notices.
const MAX_NOTICING: usize = 64;

/// What closing allows a call under way for connecting and recording, besides its tool's time-out.
const DRAIN_MARGIN: Duration = Duration::from_secs(15);

/// What stays the same from revision to revision.
pub(crate) struct Setup {
    pub(crate) rust_tools: Vec<Tool>,
    pub(crate) hook: Option<Hook>,
    /// None where the program has no HTTP doors.
    pub(crate) door: Option<Door>,
    /// Where the HTTP doors listen.
    pub(crate) address: SocketAddr,
    /// They speak TLS there.
    pub(crate) has_tls: bool,
    pub(crate) opener: Opener,
    /// The opener is a command, which does one thing and exits.
    pub(crate) short_lived: bool,
    /// See [`Builder::require_tokens`](crate::Builder::require_tokens).
    pub(crate) needs_tokens: bool,
    /// See [`Builder::temporary`](crate::Builder::temporary).
    pub(crate) temporary: bool,
    /// The database is PostgreSQL, where no one node's file has the last word.
    pub(crate) clustered: bool,
}

impl Setup {
    /// Loads and checks all that a configuration needs, and changes nothing.
    pub(crate) async fn compile(&self, config: Config) -> Result<Arc<Revision>, SetupError> {
        let (tools, address) = (self.rust_tools.clone(), self.address);
        let compile = move || Revision::compile(config, &tools, address);
        let revision = tokio::task::spawn_blocking(compile).await.map_err(SetupError::new)??;
        for finding in doctor::names::in_rules(&revision.config, &revision.catalog) {
            tracing::warn!("{}", finding.message);
        }
        if self.needs_tokens
            && let Some(problem) = revision.tokens().await.problems.first()
        {
            return Err(problem.clone());
        }
        Ok(Arc::new(revision))
    }
}

pub(crate) struct Engine {
    me: Weak<Self>,
    pub(crate) store: Store,
    pub(crate) metrics: Arc<Metrics>,
    setup: Setup,
    revision: ArcSwap<Revision>,
    /// Told whenever that is swapped.
    pub(crate) revised: watch::Sender<()>,
    contact: watch::Sender<Arc<Contact>>,
    /// Held by whoever is changing `revision` or `contact`.
    revising: tokio::sync::Mutex<Rereading>,
    rate: Mutex<RateGate>,
    in_flight: Rooms,
    noticing: Rooms,
    compiled: Mutex<Compiled>,
    lookouts: Mutex<Lookouts>,
    sandboxes: Sandboxes,
    runs: Runs,
    /// The lanes and plans that callers have waited on, if the process is short-lived.
    awaited: Mutex<HashSet<String>>,
    /// Who waits here for the stream of an approved call.
    listeners: Mutex<HashMap<CallId, Listener>>,
    /// Tells the worker that there may be something to send.
    nudge: Arc<Notify>,
    /// The work that closing waits for.
    tasks: TaskTracker,
    /// The tasks that outlast those, because they serve them: the notifier's, the sandboxes' and the runs'.
    attendants: TaskTracker,
    pub(crate) closing: CancellationToken,
    /// Ends the streams that closing has waited for long enough.
    cutoff: CancellationToken,
}

impl Engine {
    /// Activates `revision` if the opener may, and starts the worker.
    pub(crate) async fn start(
        store: Store,
        revision: Arc<Revision>,
        setup: Setup,
        signals: Signals,
    ) -> Result<Arc<Self>, Error> {
        let sandboxes = Sandboxes::new(&revision.config, store.node());
        let engine = Arc::new_cyclic(|me| Self {
            me: me.clone(),
            store,
            metrics: Arc::clone(&signals.metrics),
            setup,
            contact: watch::Sender::new(Arc::new(Contact::none())),
            revision: ArcSwap::new(Arc::clone(&revision)),
            revised: watch::Sender::new(()),
            revising: tokio::sync::Mutex::default(),
            rate: Mutex::default(),
            in_flight: Rooms::new(MAX_IN_FLIGHT),
            noticing: Rooms::new(MAX_NOTICING),
            compiled: Mutex::default(),
            lookouts: Mutex::default(),
            sandboxes,
            runs: Runs::new(revision.config.file.runtimes.max_runs),
            awaited: Mutex::default(),
            listeners: Mutex::default(),
            nudge: Arc::clone(&signals.nudge),
            tasks: TaskTracker::new(),
            attendants: TaskTracker::new(),
            closing: CancellationToken::new(),
            cutoff: CancellationToken::new(),
        });
        engine.activate_at_start(revision).await?;
        engine.start_worker(signals).await?;
        Ok(engine)
    }

    /// The revision that this process has loaded.
    pub(crate) fn revision(&self) -> Arc<Revision> {
        self.revision.load_full()
    }

    /// Whether this process may do any of the gate's work. One that only looks may not, and nor may one whose
    /// configuration has never been the active one.
    fn may_act(&self) -> bool {
        self.setup.opener != Opener::Look && self.contact().was_active
    }

    /// Refuses new calls, and waits for those under way to be recorded.
    pub(crate) async fn close(self: &Arc<Self>) {
        // No other gate may be running to tell anyone of what this one has held.
        if self.setup.short_lived
            && self.may_act()
            && !self.revision().outlets.is_empty()
            && let Ok(pulse) = self.check_in().await
        {
            for owed in pulse.notices {
                Arc::clone(self).begin_notice(owed).await;
            }
        }
        self.closing.cancel();
        self.attendants.close();
        let slowest = self.revision().catalog.iter().map(|tool| tool.adapter.timeout()).max();
        let finished = async || tokio::join!(self.drained(), self.attendants.wait());
        if timeout(slowest.unwrap_or_default(), finished()).await.is_err() {
            self.cutoff.cancel();
            if timeout(DRAIN_MARGIN, finished()).await.is_err() {
                tracing::warn!(
                    "closing with calls still under way; their outcomes will be unknown"
                );
            }
        }
        let revision = self.revision();
        join_all(revision.catalog.mounts(None).map(|mount| mount.server.close())).await;
        if let Err(error) = self.store.flush().await {
            tracing::warn!(%error, "the audit entries of the last reads are lost");
        }
    }

    /// Returns once the gate is closing, and has no call under way.
    async fn drained(&self) {
        self.closing.cancelled().await;
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn job(&self, context: Context) -> Job {
        Job {
            context,
            confirmation: None,
            continuation: Map::new(),
            profile: None,
            pass: None,
            engine: self.me.clone(),
        }
    }

    /// The rate gate. A session passes it once for each request, however many calls that makes.
    pub(crate) fn admit_rate(
        &self,
        Caller { revision, agent, .. }: Caller<'_>,
    ) -> Result<(), Error> {
        let (name, max_active) =
            ((&*agent.policy.tenant, &*agent.policy.name), revision.config.file.max_active_agents);
        self.rate.lock().admit(name, agent.rate, max_active, Instant::now())
    }

    /// Room for one more of this tenant's calls.
    fn make_room(&self, tenant: &str) -> Result<Room, Error> {
        if self.closing.is_cancelled() {
            return Err(try_later(Code::Unavailable, "the gate is shutting down", 1));
        }
        self.in_flight.take(tenant)
    }
}
