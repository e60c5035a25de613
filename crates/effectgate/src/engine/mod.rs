//! The running gate, behind the public handles.
//!
//! [`invoke`] takes a call as far as its decision, [`send`] from there to its outcome, [`worker`]
//! does what nobody is asking for, and [`activate`] changes the revision.

mod activate;
mod invoke;
mod send;
mod view;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use effectgate_core::error::{Code, Error, try_later};
use effectgate_store::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::activate::{Contact, Rereading};
pub(crate) use self::invoke::Caller;
pub(crate) use self::worker::{Signals, signals};
use crate::adapter::rust::Tool;
use crate::hooks::Hook;
use crate::rate::RateGate;
use crate::revision::Revision;

/// The most calls that one process has under way upstream; beyond it, calls are refused.
const MAX_IN_FLIGHT: usize = 4096;

/// How long closing waits for calls that are under way. Any that are left become `unknown`.
const DRAIN: Duration = Duration::from_secs(35);

/// What stays the same from revision to revision.
pub(crate) struct Setup {
    pub(crate) rust_tools: Vec<Tool>,
    pub(crate) hook: Option<Hook>,
    /// Where the HTTP doors listen.
    pub(crate) address: SocketAddr,
    /// See [`Builder::short_lived`](crate::Builder::short_lived).
    pub(crate) short_lived: bool,
}

pub(crate) struct Engine {
    pub(crate) store: Store,
    setup: Setup,
    revision: ArcSwap<Revision>,
    contact: Mutex<Contact>,
    /// Held by whoever is changing `revision` or `contact`.
    revising: tokio::sync::Mutex<Rereading>,
    rate: Mutex<RateGate>,
    in_flight: Arc<Semaphore>,
    /// How many callers are waiting on a call.
    waiting: AtomicUsize,
    /// Tells the worker that there may be something to send.
    nudge: Arc<Notify>,
    /// The work that closing waits for.
    tasks: TaskTracker,
    pub(crate) closing: CancellationToken,
}

impl Engine {
    /// Activates `revision`, and starts the worker.
    pub(crate) async fn start(
        store: Store,
        revision: Revision,
        setup: Setup,
        signals: Signals,
    ) -> Result<Arc<Self>, Error> {
        let revision = Arc::new(revision);
        let engine = Arc::new(Self {
            store,
            setup,
            contact: Mutex::new(Contact { at: Instant::now(), active: Some(revision.digest) }),
            revision: ArcSwap::new(Arc::clone(&revision)),
            revising: tokio::sync::Mutex::default(),
            rate: Mutex::default(),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            waiting: AtomicUsize::new(0),
            nudge: Arc::clone(&signals.nudge),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        });
        engine.activate(revision).await?;
        engine.start_worker(signals).await?;
        Ok(engine)
    }

    /// The revision that this process has loaded.
    pub(crate) fn revision(&self) -> Arc<Revision> {
        self.revision.load_full()
    }

    /// Refuses new calls, and waits for those under way to be recorded.
    pub(crate) async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        if tokio::time::timeout(DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!("closing with calls still under way; their outcomes will be unknown");
        }
        if let Err(error) = self.store.flush().await {
            tracing::warn!(%error, "the audit entries of the last reads are lost");
        }
    }

    /// Room for one more call upstream.
    fn make_room(&self) -> Result<OwnedSemaphorePermit, Error> {
        if self.closing.is_cancelled() {
            return Err(try_later(Code::Unavailable, "the gate is shutting down", 1));
        }
        let full = |_| try_later(Code::Unavailable, "the gate has too many calls under way", 1);
        Arc::clone(&self.in_flight).try_acquire_owned().map_err(full)
    }
}
