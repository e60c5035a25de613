//! What is known of a vendor's API that its description does not say. It is all data, in `presets/`.

use effectgate::internal::{Description, Protection, Selector, parse_path};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::companion::Companion;
use super::yaml;
use crate::exit::Failure;

const FILES: &[&str] = &[
    include_str!("../../../presets/gitea.yaml"),
    include_str!("../../../presets/github.yaml"),
    include_str!("../../../presets/openai.yaml"),
    include_str!("../../../presets/slack.yaml"),
    include_str!("../../../presets/stripe.yaml"),
];

/// Stands, in a preset's `auth` and companions, for the reference to the user's credential.
pub(super) const SECRET: &str = "SECRET";

/// Settings are copied without being understood, so a preset can use any that the configuration has.
type PresetSettings = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Preset {
    pub(super) name: String,
    recognise: Marks,
    auth: Explained<PresetSettings>,
    credential_origins: Option<Explained<Vec<String>>>,
    #[serde(default)]
    source: Vec<Explained<PresetSettings>>,
    pub(super) tools: Vec<Group>,
    #[serde(default)]
    pub(super) companions: Vec<Companion>,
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
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Group {
    why: String,
    #[serde(rename = "for")]
    pub(super) keys: Vec<String>,
    pub(super) set: Value,
    /// Only some editions have these operations, so their absence is no sign of a renaming.
    #[serde(default)]
    optional: bool,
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
        for Group { keys, set, optional, .. } in &mut self.tools {
            let reads = ["/reconcile/tool", "/confirm/tool"].map(|it| set.pointer(it)?.as_str());
            let is_there = |read| description.operations.iter().any(|it| it.id() == Some(read));
            let is_usable = reads.into_iter().flatten().all(is_there);
            let dropped = keys.extract_if(.., |key| !is_usable || !has(description, key));
            absent.extend(dropped.filter(|_| !*optional));
        }
        self.tools.retain(|group| !group.keys.is_empty());
        absent
    }

    /// Adds what it suppresses and exempts to `tools`, which has one item for each operation.
    pub(super) fn protect(&self, description: &Description, tools: &mut [Protection]) {
        for group in &self.tools {
            let paths = group.listed("suppress").filter_map(|path| parse_path(path).ok());
            let paths: Vec<_> = paths.collect();
            for index in selected(description, &group.keys) {
                tools[index].replies.response.suppress.extend(paths.iter().cloned());
                tools[index].is_exempt |= group.exempts();
            }
        }
    }

    /// The keys that the preset has under the source's `tools`.
    pub(super) fn keys(&self) -> Vec<String> {
        self.tools.iter().flat_map(|group| group.keys.clone()).collect()
    }

    /// The indices of the operations whose effect the preset sets.
    pub(super) fn with_effect(&self, description: &Description) -> Vec<usize> {
        let sets_effect =
            |group: &&Group| ["effect", "read_when"].iter().any(|it| group.set.get(it).is_some());
        self.tools
            .iter()
            .filter(sets_effect)
            .flat_map(|it| selected(description, &it.keys))
            .collect()
    }

    /// The source's `auth`, with `secret` as the reference to its credential.
    pub(super) fn auth(&self, secret: &Value) -> String {
        let mut auth = self.auth.set.clone();
        for value in auth.values_mut().filter(|value| *value == SECRET) {
            *value = secret.clone();
        }
        yaml::comment(&self.auth.why) + &yaml::entry("auth", &auth.into())
    }

    /// The source's other settings, but for its `tools`.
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
        text
    }
}

impl Group {
    pub(super) fn yaml(&self) -> String {
        yaml::comment(&self.why) + &yaml::entries(&self.keys, &self.set)
    }

    /// A group with these `keys` and settings, and this group's reason.
    pub(super) fn with(&self, keys: Vec<String>, set: Value) -> Self {
        Self { keys, set, ..self.clone() }
    }

    /// The group's paths in the list named `list` under `response`.
    pub(super) fn listed(&self, list: &str) -> impl Iterator<Item = &str> {
        self.set["response"][list].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Whether the group lets its tools' replies through whole.
    pub(super) fn exempts(&self) -> bool {
        self.set["response"]["suppress"] == json!([])
    }
}

/// The indices of the operations that any of `keys` names.
pub(super) fn selected(description: &Description, keys: &[impl AsRef<str>]) -> Vec<usize> {
    let selector = Selector::new(keys);
    let operations = description.operations.iter().enumerate();
    let named = operations.filter(|(_, it)| names(&selector, it.id(), it.method(), it.path()));
    named.map(|(index, _)| index).collect()
}

fn names(selector: &Selector, id: Option<&str>, method: &str, path: &str) -> bool {
    id.is_some_and(|id| selector.selects(id)) || selector.selects(&format!("{method} {path}"))
}

/// Whether an operationId, a route, or a pattern over those names any operation. Skipped ones count,
/// so that one which is mended later has its settings waiting.
fn has(description: &Description, key: &str) -> bool {
    let selector = Selector::new([key]);
    let tools = description.operations.iter().map(|it| (it.id(), it.method(), it.path()));
    let skipped = description.skipped.iter().map(|it| (it.id.as_deref(), &*it.method, &*it.path));
    tools.chain(skipped).any(|(id, method, path)| names(&selector, id, method, path))
}

fn is_served_from(description: &Description, origin: &str) -> bool {
    let mut servers = description.operations.iter().filter_map(|operation| operation.server());
    Url::parse(origin).is_ok_and(|url| servers.any(|server| server.origin() == url.origin()))
}
