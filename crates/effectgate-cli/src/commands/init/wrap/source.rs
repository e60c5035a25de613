//! One of a client's servers, as a source.

use std::path::{Path, PathBuf};

use effectgate::Config;
use effectgate::internal::{check_server, new_server_folder};
use serde_json::{Map, Value, json};
use url::Url;

use super::client_file::Server;
use super::variables::{Places, from_environment, has_variable};
use super::{secrecy, working_folder};
use crate::cli::SecretPlace;
use crate::commands::init::credentials::Credentials;
use crate::commands::init::new_sources::unique;
use crate::commands::init::yaml;
use crate::render::indented;

/// The keys of a server's entry that are carried over, or have done their job.
const KNOWN_KEYS: &[&str] = &[
    "args",
    "command",
    "cwd",
    "description",
    "disabled",
    "enabled",
    "env",
    "headers",
    "transport",
    "type",
    "url",
];

/// Where a gate listens unless it is told otherwise.
const GATE_URLS: [&str; 2] = ["http://127.0.0.1:7710/mcp", "http://localhost:7710/mcp"];

const IS_THE_GATE: &str = "it is the gate already";
const IS_OLD: &str = "it uses the old SSE transport; give it the server's streamable HTTP URL";

pub(super) struct Source {
    pub(super) name: String,
    /// Those of the earlier sources, and its own.
    pub(super) credentials: Credentials,
    /// Its secrets, as the client had them.
    pub(super) secrets: Vec<String>,
    /// The working folder that has to be made for it.
    pub(super) folder: Option<PathBuf>,
    /// What the user should know of the source.
    pub(super) notes: Vec<String>,
    settings: Map<String, Value>,
    comments: Vec<String>,
}

impl Source {
    /// The error is why the server is skipped.
    pub(super) fn new(
        name: String,
        server: &Server,
        places: &Places,
        credentials: Credentials,
    ) -> Result<Self, String> {
        let Server { entry, comments, is_disabled, .. } = server;
        if *is_disabled {
            return Err("it is disabled".into());
        }
        let keys = entry.as_object().ok_or("it is not an object")?.keys();
        let unknown = keys.filter(|key| !KNOWN_KEYS.contains(&key.as_str()));
        let description = entry["description"].as_str().into_iter().flat_map(str::lines);
        let notes = unknown.map(|key| format!("Its `{key}` is not carried over.")).collect();
        let comments = description.map(str::to_owned).chain(comments.clone()).collect();
        let mut source = Self {
            name,
            credentials,
            secrets: Vec::new(),
            folder: None,
            notes,
            settings: Map::new(),
            comments,
        };
        let transport = entry["type"].as_str().or(entry["transport"].as_str());
        match (transport, entry["command"].as_str(), entry["url"].as_str()) {
            (Some("sse"), ..) => return Err(IS_OLD.into()),
            (None | Some("stdio"), Some(command), _) => source.start(command, entry, places)?,
            (None | Some("http" | "streamable-http" | "streamableHttp"), _, Some(url)) => {
                source.dial(url, entry, places)?;
            }
            _ => return Err("it has neither a `command` for stdio nor a `url` for HTTP".into()),
        }
        Ok(source)
    }

    /// Gives the source back if `config` would load with it. The error is why the server is skipped.
    pub(super) fn checked(self, config: &Config) -> Result<Self, String> {
        let mcp = self.settings.get("mcp").cloned().unwrap_or_default();
        check_server(config, &self.name, mcp).map(|()| self)
    }

    /// The source's entry under `sources`. No comment shows any of `secrets`.
    pub(super) fn yaml(&self, secrets: &[String]) -> String {
        let comments = self.comments.iter().map(|line| {
            let mut known = secrets.iter();
            let is_unsafe = secrecy::is_in_comment(line) || known.any(|it| line.contains(it));
            let left_out = "(A line that may hold a secret is left out.)";
            yaml::comment(if is_unsafe { left_out } else { line })
        });
        let settings: String =
            self.settings.iter().map(|(key, value)| yaml::entry(key, value)).collect();
        let comments: String = comments.collect();
        format!("{comments}{}:\n{}", yaml::scalar(&self.name), indented(&settings))
    }

    /// Whether `entry`, which is a source of the configuration, starts or reaches the same server.
    pub(super) fn has_the_server_of(&self, entry: &Value) -> bool {
        let is_same =
            |own: &Value| ["command", "url"].iter().all(|key| own[key] == entry["mcp"][key]);
        self.settings.get("mcp").is_some_and(is_same)
    }

    fn start(&mut self, command: &str, entry: &Value, places: &Places) -> Result<(), String> {
        if entry.get("envFile").is_some() {
            return Err("the gate reads no `envFile`; move its variables to `env`".into());
        }
        let variables = pairs(entry, "env")?;
        let settle =
            |text: &str| places.settle(text, |name| variables.iter().any(|(own, _)| *own == name));
        let mut cwd =
            places.locate(&settle(entry["cwd"].as_str().unwrap_or("."))?, &places.workspace);

        let words = command_line(command, &entry["args"])?;
        let mut words = words.iter().map(|word| settle(word)).collect::<Result<Vec<_>, _>>()?;
        let program =
            words.first_mut().filter(|it| !it.is_empty()).ok_or("its `command` is empty")?;
        if Path::new(program).file_stem().is_some_and(|name| name == "effectgate") {
            return Err(IS_THE_GATE.into());
        }
        if Path::new(program).components().count() > 1 {
            *program = places.locate(program, &cwd).to_string_lossy().into_owned();
        }
        if secrecy::is_in_arguments(&words) {
            return Err("an argument seems to hold a secret; move that to `env`".into());
        }

        let mut env = json!({"PATH": {"inherit": true}, "HOME": {"inherit": true}});
        for (name, value) in &variables {
            let value = places.fill(value);
            let is_setting = secrecy::is_setting(name, &value);
            env[name] = if is_setting { value.into() } else { self.carry(name, &value)? };
        }
        // A `cwd` that the entry has is there on purpose.
        if entry["cwd"].is_null() && working_folder::is_loaded_by_accident(&words, &cwd) {
            working_folder::make_absolute(&mut words, &mut env, &cwd);
            cwd = new_server_folder(&self.name).map_err(|why| why.to_string())?;
            self.folder = Some(cwd.clone());
            self.notes.push("It runs in a folder of its own, so that nothing in the project can pass for its code. Paths among its arguments are now absolute.".into());
        }
        let server = json!({"command": words, "cwd": cwd.to_string_lossy(), "env": env});
        self.settings.insert("mcp".into(), server);
        Ok(())
    }

    fn dial(&mut self, url: &str, entry: &Value, places: &Places) -> Result<(), String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let url = Url::parse(&places.settle(base, |_| false)?).ok();
        let url = url.filter(|it| matches!(it.scheme(), "http" | "https"));
        let mut url = url.ok_or("its `url` is not an HTTP URL")?;
        if GATE_URLS.contains(&url.as_str()) {
            return Err(IS_THE_GATE.into());
        }
        if entry.get("type").is_none() && url.path().trim_end_matches('/').ends_with("/sse") {
            return Err(IS_OLD.into());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(
                "its `url` has a user or password; move them to an `Authorization` header".into()
            );
        }

        let mut credentials = Vec::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            if secrecy::names_a_secret(&name) || has_variable(&value) {
                credentials.push(json!({"query": name, "secret": self.carry(&name, &value)?}));
            } else {
                url.query_pairs_mut().append_pair(&name, &value);
            }
        }
        self.settings.insert("mcp".into(), json!({"url": url.as_str()}));
        for (name, value) in pairs(entry, "headers")? {
            let parts = value.split_once(char::is_whitespace);
            let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            credentials.push(match (name.to_ascii_lowercase().as_str(), bearer) {
                // The gate sends its own.
                ("accept" | "content-type" | "user-agent", _) => continue,
                _ if http::HeaderName::try_from(name).is_err() => {
                    return Err("one of its `headers` has no valid name".into());
                }
                ("authorization", Some((_, token))) => {
                    json!({"bearer": self.carry("token", token)?})
                }
                _ => json!({"header": name, "secret": self.carry(name, &value)?}),
            });
        }
        match credentials.as_slice() {
            [] => self
                .notes
                .push("It has no credential. If the client logged in to it, set `auth`.".into()),
            [auth] => drop(self.settings.insert("auth".into(), auth.clone())),
            _ => {
                return Err(
                    "it has several headers or keys, and a source's `auth` sends one".into()
                );
            }
        }
        Ok(())
    }

    /// Gives the reference to the secret `value`. It is named for the source, so that two servers can each have their `API_KEY`.
    fn carry(&mut self, name: &str, value: &str) -> Result<Value, String> {
        let value = value.trim();
        if value.is_empty() || (value.contains(char::is_control) && !value.contains("-----BEGIN "))
        {
            return Err(format!(
                "its `{name}` is empty or has several lines, which a secret cannot"
            ));
        }
        let stem =
            format!("{}_{name}", self.name).replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let variable =
            unique(&stem.to_ascii_uppercase(), |it| self.credentials.variables.contains_key(it));
        let (name, filled) = (stem.to_ascii_lowercase(), from_environment(value));
        self.secrets.push(value.to_owned());
        Ok(match self.credentials.place {
            SecretPlace::Env => self.credentials.in_variable(variable, Some(value.into())),
            SecretPlace::Vault => {
                if filled.is_none() {
                    // Only the client can fill it in, and does so until the vault has it.
                    self.credentials.in_variable(variable.clone(), Some(value.into()));
                }
                self.credentials.in_vault(&name, filled, &variable)
            }
        })
    }
}

fn command_line(command: &str, arguments: &Value) -> Result<Vec<String>, String> {
    let arguments = match arguments {
        Value::Null => Some(Vec::new()),
        other => other.as_array().and_then(|list| list.iter().map(scalar).collect()),
    };
    let arguments = arguments.ok_or("its `args` is not a list of texts")?;
    // Cursor takes a whole line. A path may have spaces of its own.
    let is_line =
        command.split_once(' ').is_some_and(|(first, _)| !first.contains(['/', '\\', '$']));
    if is_line && command.contains(['"', '\'']) {
        return Err("its `command` has quotes; move the arguments to `args`".into());
    }
    let first = if is_line { command.split_whitespace().collect() } else { vec![command] };
    Ok(first.into_iter().map(str::to_owned).chain(arguments).collect())
}

/// The members of `entry[key]`, less those that are null.
fn pairs<'a>(entry: &'a Value, key: &str) -> Result<Vec<(&'a str, String)>, String> {
    let pairs = match &entry[key] {
        Value::Null => Some(Vec::new()),
        other => other.as_object().and_then(|members| {
            let set = members.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| Some((name.as_str(), scalar(value)?))).collect()
        }),
    };
    pairs.ok_or_else(|| format!("its `{key}` is not an object of texts"))
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
