//! Logs, and traces for whoever collects them.

mod export;
mod parent;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::Handle;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

pub(crate) use self::parent::Parent;
use crate::cli::LogFormat;

/// Dropping it sends the spans that are still waiting, for which the runtime must be running.
pub(crate) struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Only a process that `serves` sends traces, or logs what is merely of interest.
    pub(crate) fn start(format: LogFormat, serves: bool, runtime: &Handle) -> Self {
        let level = std::env::var("EFFECTGATE_LOG").ok().and_then(|level| level.parse().ok());
        let level = level.unwrap_or(if serves { LevelFilter::INFO } else { LevelFilter::WARN });
        let log = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let log = match format {
            LogFormat::Text => log.boxed(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
        };

        let provider = if serves { export::provider(runtime) } else { Ok(None) };
        let traces = provider.as_ref().ok().and_then(Option::as_ref).map(|provider| {
            // An event's text may be an upstream's, and another crate's spans may hold anything.
            let own_spans = filter_fn(|it| it.is_span() && it.target().starts_with("effectgate"));
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("effectgate"))
                .with_location(false)
                .with_threads(false)
                .with_target(false)
                .with_tracked_inactivity(false)
                .with_filter(own_spans)
        });
        tracing_subscriber::registry().with(log.with_filter(level)).with(traces).init();

        // The variables may be meant for the MCP client that has started us, so a faulty one stops nothing.
        Self(provider.inspect_err(|why| tracing::warn!("no traces are sent: {why}")).ok().flatten())
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // The exporter has logged any failure.
        let _ = self.0.as_ref().map(SdkTracerProvider::shutdown);
    }
}
