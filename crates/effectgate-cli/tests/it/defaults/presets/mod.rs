//! What `init` writes is safe, and `doctor` says what a file lacks.

mod acting;
mod described;
mod vendors;

use serde_json::{Value, json};

use crate::presets::Project;

/// An edition of an API whose operations take any body. Each is a route, and then perhaps an id.
fn edition(title: &str, operations: &[&str]) -> Value {
    let body = json!({"content": {"application/json": {"schema": {"type": "object"}}}});
    let mut paths = json!({});
    for operation in operations {
        let words: Vec<_> = operation.split(' ').collect();
        let item = &mut paths[words[1]][words[0].to_lowercase()];
        *item = json!({"operationId": words.get(2)});
        if words[0] == "POST" {
            item["requestBody"] = body.clone();
        }
    }
    json!({"openapi": "3.0.3", "info": {"title": title}, "paths": paths})
}

impl Project {
    /// Replaces the source's `tools`, which are given as YAML.
    fn set_tools(&self, tools: &str) {
        let mut config: Value = serde_saphyr::from_str(&self.config()).unwrap();
        config["sources"]["it"]["tools"] = serde_saphyr::from_str(tools).unwrap();
        self.write_config(&config.to_string());
    }

    /// What `doctor` finds under `check`, or null.
    fn finding(&self, check: &str) -> Value {
        let report = self.cli(&["doctor"]).exits(0).json();
        let mut findings = report["findings"].as_array().unwrap().iter();
        findings.find(|it| it["check"] == check).cloned().unwrap_or_default()
    }
}
