//! The further sources that a preset writes beside an API's, such as the vendor's git server.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::preset::{Group, SECRET};
use super::yaml;
use crate::render::indented;

/// Stands, in a companion's settings, for its URL.
const URL: &str = "URL";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Companion {
    /// Follows the name of the API's source, to make the companion's.
    pub(super) suffix: String,
    /// What the companion is for. It completes "the source NAME, for".
    pub(super) purpose: String,
    why: String,
    /// The first of these that the API's URL ends with is replaced, which gives the companion's.
    endings: Vec<(String, String)>,
    set: Map<String, Value>,
    #[serde(default)]
    tools: Vec<Group>,
}

impl Companion {
    /// The entry of the source `name`, beside an API that is at `api` and has the credential `secret`.
    pub(super) fn yaml(&self, name: &str, api: &str, secret: &Value) -> String {
        let api = api.trim_end_matches('/');
        let replaced =
            |(ending, new): &(String, String)| Some(format!("{}{new}", api.strip_suffix(ending)?));
        let url = self.endings.iter().find_map(replaced).unwrap_or_else(|| api.to_owned()).into();
        let mut settings: String = self
            .set
            .iter()
            .map(|(key, value)| yaml::entry(key, &filled(value, &url, secret)))
            .collect();
        if !self.tools.is_empty() {
            settings += &format!(
                "tools:\n{}",
                indented(&self.tools.iter().map(Group::yaml).collect::<String>())
            );
        }
        format!("\n{}{}:\n{}", yaml::comment(&self.why), yaml::scalar(name), indented(&settings))
    }
}

fn filled(value: &Value, url: &Value, secret: &Value) -> Value {
    match value {
        Value::Object(members) => {
            members.iter().map(|(key, it)| (key.clone(), filled(it, url, secret))).collect()
        }
        _ if value == URL => url.clone(),
        _ if value == SECRET => secret.clone(),
        _ => value.clone(),
    }
}
