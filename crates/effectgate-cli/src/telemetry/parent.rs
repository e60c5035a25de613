//! Continuing a caller's trace.

use std::collections::HashMap;

use http::HeaderMap;
use opentelemetry::Context;
use opentelemetry::context::{FutureExt, WithContext};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde_json::Value;

const KEY: &str = "traceparent";

/// The caller's span, if it has named one. Its `tracestate` and baggage are text of its own, and are not taken.
#[derive(Default)]
pub(crate) struct Parent(Context);

impl Parent {
    pub(crate) fn in_headers(headers: &HeaderMap) -> Self {
        headers.get(KEY).and_then(|value| value.to_str().ok()).map(Self::named).unwrap_or_default()
    }

    /// The parent that an MCP request's `_meta` names, or else `self`.
    pub(crate) fn unless_in(self, meta: &Value) -> Self {
        meta[KEY].as_str().map_or(self, Self::named)
    }

    /// Makes the spans of `work` its children.
    pub(crate) fn adopt<F: Future>(self, work: F) -> WithContext<F> {
        work.with_context(self.0)
    }

    fn named(value: &str) -> Self {
        let carrier = HashMap::from([(KEY.to_owned(), value.to_owned())]);
        Self(TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier))
    }
}
