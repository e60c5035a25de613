//! Sending spans by OTLP over HTTP, as OpenTelemetry's environment variables say.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use effectgate::internal::{Guard, HttpRequest, Limits, PlainClient};
use http::{Request, Response};
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::Handle;
use url::Url;

const LIMITS: Limits = Limits { timeout: Duration::from_secs(10), max_body: 1 << 20 };

/// None unless an endpoint is named.
pub(super) fn provider(runtime: &Handle) -> Result<Option<SdkTracerProvider>, String> {
    let is = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some(endpoint) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
    if !Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err(
            "the OTLP endpoint is not an HTTP URL; write it as `http://127.0.0.1:4318`".into()
        );
    }
    if setting("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        return Err(
            "the OTLP protocol must be `http/protobuf`; collectors take it on port 4318".into()
        );
    }

    let client = Arc::new(PlainClient::new(Guard { allow_private: true, ..Guard::default() }));
    let client = Collector { client, runtime: runtime.clone(), is_failing: AtomicBool::new(false) };
    let exporter = SpanExporter::builder().with_http().with_http_client(client).build();
    let mut resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name("effectgate");
    }
    let provider = SdkTracerProvider::builder().with_resource(resource.build());
    Ok(Some(provider.with_batch_exporter(exporter.map_err(|why| why.to_string())?).build()))
}

/// The exporter's setting for traces, or else for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The exporter's way out, which is `egress` like any other.
struct Collector {
    client: Arc<PlainClient>,
    /// The exporter has a thread of its own, outside the runtime.
    runtime: Handle,
    is_failing: AtomicBool,
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let (head, body) = request.into_parts();
        let headers = head.headers.iter().map(|(name, it)| (name.to_string(), text(it))).collect();
        let (method, url) = (head.method.to_string(), head.uri.to_string());
        let request = HttpRequest { method, url, headers, body: body.into() };
        let client = Arc::clone(&self.client);
        let reply = self.runtime.spawn(async move { client.send(&request, LIMITS).await }).await?;
        let fault = match &reply {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(format!("it answered {}", reply.status())),
            Err(why) => Some(why.to_string()),
        };
        let was_failing = self.is_failing.swap(fault.is_some(), Ordering::Relaxed);
        if let Some(fault) = fault.filter(|_| !was_failing) {
            let fix = "check OTEL_EXPORTER_OTLP_ENDPOINT";
            tracing::warn!("the collector takes no traces: {fault}; {fix}");
        }
        Ok(reply.map_err(|why| why.message)?.map(Bytes::from))
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}
