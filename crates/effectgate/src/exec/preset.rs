//! The presets for coding agents, which are data in `presets.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

use effectgate_core::policy::Selector;
use effectgate_core::text;
use effectgate_sandbox::GATE_ADDRESS;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{HostPattern, SetupError, read_file};
use crate::features::hosts::ClientHosts;

/// The largest file of a client's settings, in bytes.
const MAX_SETTINGS_BYTES: u64 = 128 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Presets {
    pub(super) protected: BTreeMap<PathBuf, Option<String>>,
    pub(super) placeholders: BTreeMap<String, Vec<String>>,
    pub(super) clients: BTreeMap<String, Client>,
}

/// The file says what each field means.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Client {
    routes: Vec<String>,
    base_urls: BTreeMap<String, Vec<String>>,
    refused: Vec<HostPattern>,
    inherit: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    moved_by: Option<(String, PathBuf)>,
    pub(super) login: Vec<PathBuf>,
    pub(super) read: Vec<PathBuf>,
    pub(super) history: Vec<PathBuf>,
    pub(super) settings: BTreeMap<PathBuf, Settings>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    drop: Vec<String>,
    keep: BTreeMap<String, Vec<String>>,
    merge: Value,
}

impl Presets {
    pub(crate) fn load() -> Result<Self, SetupError> {
        serde_saphyr::from_str(include_str!("presets.yaml")).map_err(SetupError::new)
    }
}

impl Client {
    pub(super) fn hosts(&self) -> ClientHosts {
        let mut routes = self.routes.clone();
        for (variable, paths) in &self.base_urls {
            let Ok(base) = env::var(variable) else { continue };
            routes.extend(paths.iter().map(|path| format!("{}{path}", base.trim_end_matches('/'))));
        }
        ClientHosts { routes, refused: self.refused.clone() }
    }

    /// The variables that the client inherits.
    pub(super) fn inherited(&self) -> impl Iterator<Item = &str> {
        self.inherit.iter().chain(self.base_urls.keys()).map(String::as_str)
    }

    /// Where the client, when it is not confined, has what it usually has at `path` in the home folder.
    pub(super) fn outside(&self, home: &Path, path: &Path) -> PathBuf {
        let moved = self.moved_by.as_ref().and_then(|(variable, usual)| {
            let folder = PathBuf::from(env::var_os(variable)?);
            folder.is_absolute().then(|| folder.join(path.strip_prefix(usual).unwrap_or(path)))
        });
        moved.unwrap_or_else(|| home.join(path))
    }
}

impl Settings {
    /// The confined client's copy of `file`, which is JSON or TOML and may be missing.
    pub(super) fn copy(&self, file: &Path, folder: &Path) -> Result<Vec<u8>, SetupError> {
        let faulty = |why: String| {
            SetupError::new(format!(
                "{} cannot be copied for the client: {why}; correct it",
                file.display()
            ))
        };
        let bytes = match read_file(file, MAX_SETTINGS_BYTES) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|why| faulty(why.to_string()))?,
        };
        let text = text::decode(&bytes).map_err(|why| faulty(why.to_string()))?;
        let is_toml = file.extension().is_some_and(|it| it == "toml");
        let own: Option<Map<String, Value>> = match is_toml {
            true => toml::from_str(&text).map_err(|why| faulty(why.message().to_owned()))?,
            false => jsonc_parser::parse_to_serde_value(&text, &Default::default())
                .map_err(|why| faulty(why.to_string()))?,
        };
        let mut own = own.unwrap_or_default();
        own.retain(|key, _| !self.drop.contains(key));
        for (key, patterns) in &self.keep {
            if let Some(Value::Object(members)) = own.get_mut(key) {
                let kept = Selector::new(patterns);
                members.retain(|name, _| kept.selects(name));
            }
        }
        let (mut own, folder) = (Value::Object(own), folder.to_string_lossy());
        let gate = format!("http://{GATE_ADDRESS}");
        merge(&mut own, &self.merge, &|text| {
            text.replace("{gate}", &gate).replace("{folder}", &folder)
        });
        let written = match is_toml {
            true => toml::to_string(&own).map_err(|why| faulty(why.to_string()))?,
            false => format!("{own:#}"),
        };
        Ok(written.into_bytes())
    }
}

/// Adds `added` to `settings`, with its keys and texts passed through `fill`. Lists are joined.
fn merge(settings: &mut Value, added: &Value, fill: &impl Fn(&str) -> String) {
    match (settings, added) {
        (Value::Object(members), Value::Object(added)) => {
            for (key, value) in added {
                merge(members.entry(fill(key)).or_insert(Value::Null), value, fill);
            }
        }
        (other, Value::Object(_)) => {
            *other = Map::new().into();
            merge(other, added, fill);
        }
        (Value::Array(items), Value::Array(added)) => items.extend(added.iter().cloned()),
        (other, Value::String(text)) => *other = fill(text).into(),
        (other, added) => *other = added.clone(),
    }
}
