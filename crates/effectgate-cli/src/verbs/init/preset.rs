//! What is known of a vendor's API that its description does not say. It is all data, in `presets/`.

use effectgate::unstable::Description;
use effectgate_core::policy::Selector;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::yaml;
use crate::exit::Failure;
use crate::render::indented;

const FILES: &[&str] = &[
    include_str!("../../../presets/gitea.yaml"),
    include_str!("../../../presets/github.yaml"),
    include_str!("../../../presets/openai.yaml"),
    include_str!("../../../presets/slack.yaml"),
    include_str!("../../../presets/stripe.yaml"),
];

/// Stands, in a preset's `auth`, for the reference to the user's credential.
const SECRET: &str = "SECRET";

/// Settings are copied without being understood, so a preset can use any that the configuration has.
type Settings = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Preset {
    pub(super) name: String,
    recognise: Marks,
    auth: Explained<Settings>,
    credential_origins: Option<Explained<Vec<String>>>,
    #[serde(default)]
    source: Vec<Explained<Settings>>,
    tools: Vec<Group>,
}

/// A title alone would also take in the vendor's other APIs, and an operation alone its imitators.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Marks {
    /// Occurs in the description's title, in any letter case.
    title: String,
    operation: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Explained<T> {
    why: String,
    set: T,
}

/// Keys under a source's `tools` that get the same settings, for the same reason.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    why: String,
    #[serde(rename = "for")]
    keys: Vec<String>,
    set: Value,
}

impl Preset {
    /// The preset for this description, if there is one.
    pub(super) fn recognise(description: &Description) -> Result<Option<Self>, Failure> {
        let title = description.title.to_lowercase();
        for file in FILES {
            let preset: Self = serde_saphyr::from_str(file).map_err(|why| {
                Failure::usage(format!("a built-in preset is faulty: {why}; use --no-preset"))
            })?;
            let marks = &preset.recognise;
            if title.contains(&marks.title.to_lowercase()) && has(description, &marks.operation) {
                return Ok(Some(preset));
            }
        }
        Ok(None)
    }

    /// Drops what this edition of the description has no use for, and gives the keys of `tools` that
    /// went: the configuration refuses a name that matches no operation.
    pub(super) fn fit(&mut self, description: &Description) -> Vec<String> {
        // Once `url` replaces every server, the credential is not the vendor's to receive.
        if let Some(origins) = &mut self.credential_origins {
            origins.set.retain(|origin| is_served_from(description, origin));
        }
        self.credential_origins.take_if(|origins| origins.set.is_empty());

        let mut absent = Vec::new();
        for Group { keys, set, .. } in &mut self.tools {
            let reads = ["/reconcile/tool", "/confirm/tool"].map(|it| set.pointer(it)?.as_str());
            let is_there = |read| description.operations.iter().any(|it| it.id() == Some(read));
            let is_usable = reads.into_iter().flatten().all(is_there);
            absent.extend(keys.extract_if(.., |key| !is_usable || !has(description, key)));
        }
        self.tools.retain(|group| !group.keys.is_empty());
        absent
    }

    /// The source's `auth`, with its credential in the environment's `variable`.
    pub(super) fn auth(&self, variable: &str) -> String {
        let mut auth = self.auth.set.clone();
        for value in auth.values_mut().filter(|value| *value == SECRET) {
            *value = json!({"env": variable});
        }
        yaml::comment(&self.auth.why) + &yaml::entry("auth", &auth.into())
    }

    /// The source's other settings.
    pub(super) fn settings(&self) -> String {
        let mut text = yaml::comment(&format!(
            "The rest of this source comes from the {} preset, and is yours to change.",
            self.name
        ));
        if let Some(Explained { why, set }) = &self.credential_origins {
            text += &yaml::comment(why);
            text += &yaml::entry("credential_origins", &json!(set));
        }
        for Explained { why, set } in &self.source {
            text += &yaml::comment(why);
            text.extend(set.iter().map(|(key, value)| yaml::entry(key, value)));
        }
        let groups: Vec<_> = self.tools.iter().map(Group::yaml).collect();
        text + "tools:\n" + &indented(&groups.join("\n"))
    }
}

impl Group {
    fn yaml(&self) -> String {
        let mut text = yaml::comment(&self.why);
        text.extend(self.keys.iter().map(|key| yaml::entry(key, &self.set)));
        text
    }
}

/// Whether an operationId, a route, or a pattern over those names any operation. Skipped ones count,
/// so that one which is mended later has its settings waiting.
fn has(description: &Description, key: &str) -> bool {
    let selector = Selector::new([key]);
    let tools = description.operations.iter().map(|it| (it.id(), it.method(), it.path()));
    let skipped = description.skipped.iter().map(|it| (it.id.as_deref(), &*it.method, &*it.path));
    tools.chain(skipped).any(|(id, method, path)| {
        id.is_some_and(|id| selector.selects(id)) || selector.selects(&format!("{method} {path}"))
    })
}

fn is_served_from(description: &Description, origin: &str) -> bool {
    let mut servers = description.operations.iter().filter_map(|operation| operation.server());
    Url::parse(origin).is_ok_and(|url| servers.any(|server| server.origin() == url.origin()))
}
