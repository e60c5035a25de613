//! What this process counts, for Prometheus.
//!
//! Every tenant's admin can read it, so no label names a tenant, an agent, a source or a tool.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use effectgate_core::call::{Call, State};
use effectgate_core::error::{Code, Error};
use effectgate_core::ledger::AuditAction;
use effectgate_core::policy::Origin;
use effectgate_core::tool::Effect;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use serde::Serialize;
use tokio::sync::Mutex;

use super::Node;
use crate::tokens::digest;

/// The database is asked no more often than this, however often anyone scrapes.
const FRESH: Duration = Duration::from_secs(1);

/// The upper bounds of the buckets for an upstream's time, in seconds.
const BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];

const OPEN: [State; 4] = [State::Pending, State::Ready, State::Sending, State::Unknown];

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<Answered, Counter>,
    refusals: Family<One<Code>, Counter>,
    events: Family<One<AuditAction>, Counter>,
    upstream: Family<One<Effect>, Histogram>,
    open_calls: Family<One<State>, Gauge>,
    ready: Gauge,
    writes_held: Gauge,
    /// When the three gauges above were last set.
    counted_at: Mutex<Option<Instant>>,
    bytes_in_flight: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    origin: Label<Origin>,
    state: Label<State>,
    replayed: bool,
}

/// A set of one label.
type One<T> = [(&'static str, Label<T>); 1];

/// A variant, spelled as it is in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label<T>(pub(crate) T);

impl<T: Serialize> fmt::Display for Label<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serialize(f)
    }
}

impl<T: Serialize> EncodeLabelValue for Label<T> {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        write!(encoder, "{self}")
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("effectgate");
        let upstream = Family::<_, _>::new_with_constructor(|| Histogram::new(BUCKETS));
        registry.register(
            "upstream_seconds",
            "How long upstreams took to answer",
            upstream.clone(),
        );
        let build = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "The program", build);
        let all = &mut registry;
        let in_flight = "Bytes of large requests and replies that this process holds";
        Self {
            calls: add(all, "calls", "Proposals that were answered with a call"),
            refusals: add(all, "refusals", "Proposals and tokens that were refused"),
            events: add(all, "events", "Audit entries that this process committed"),
            open_calls: add(all, "open_calls", "Calls in the database that have not ended"),
            ready: add(all, "ready", "Whether calls would be taken"),
            writes_held: add(all, "writes_held", "Whether writes are held after a restore"),
            bytes_in_flight: add(all, "bytes_in_flight", in_flight),
            upstream,
            counted_at: Mutex::default(),
            registry,
        }
    }

    pub(crate) fn count_answer(&self, origin: Origin, answer: Result<&Call, &Error>) {
        match answer {
            Ok(Call { state, replayed, .. }) => {
                let labels =
                    Answered { origin: Label(origin), state: Label(*state), replayed: *replayed };
                self.calls.get_or_create(&labels).inc();
            }
            Err(refusal) => self.count_refusal(refusal),
        }
    }

    pub(crate) fn count_refusal(&self, refusal: &Error) {
        self.refusals.get_or_create(&[("code", Label(refusal.code))]).inc();
    }

    pub(crate) fn count_event(&self, action: AuditAction) {
        self.events.get_or_create(&[("action", Label(action))]).inc();
    }

    pub(crate) fn time_upstream(&self, effect: Effect, time: Duration) {
        self.upstream.get_or_create(&[("effect", Label(effect))]).observe(time.as_secs_f64());
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Node {
    /// Whether `metrics` in the configuration lets `token` in. This needs no database, so that a gate
    /// without one can still be watched.
    pub(crate) async fn admits_scraper(&self, token: Option<&str>) -> bool {
        let revision = self.revision();
        if revision.config.has_public_metrics() {
            return true;
        }
        let Some((token, wanted)) = token.zip(revision.config.metrics_token()) else {
            return false;
        };
        let wanted = revision.secrets.fetch(&wanted).await;
        wanted.is_ok_and(|wanted| digest(token) == digest(wanted.expose()))
    }

    pub(crate) async fn report_metrics(&self) -> String {
        let Metrics { registry, open_calls, ready, writes_held, counted_at, .. } = &*self.metrics;
        let mut counted_at = counted_at.lock().await;
        if counted_at.is_none_or(|at| at.elapsed() >= FRESH) {
            let counts = self.store.count_open_calls().await;
            ready.set((counts.is_ok() && self.current().await.is_ok()).into());
            writes_held.set(self.db_snapshot().settings.writes_held.into());
            // With the database away they are missing, and not zero.
            open_calls.clear();
            for (counts, state) in
                counts.iter().flat_map(|counts| OPEN.map(|state| (counts, state)))
            {
                let count = counts.get(&state.to_string()).copied().unwrap_or_default();
                open_calls.get_or_create(&[("state", Label(state))]).set(count);
            }
            *counted_at = Some(Instant::now());
        }
        self.metrics.bytes_in_flight.set(effectgate_load::bytes_in_flight() as i64);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, registry);
        text
    }
}
