//! Finding the servers in a client's configuration, which is JSON with comments.

use std::fs::File;
use std::io::Read;
use std::path::{self, Path, PathBuf};

use effectgate::internal::text;
use jsonc_parser::ast::Object;
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::{Token, TokenAndRange};
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, parse_to_ast};
use serde_json::{Value, json};

use super::variables::Places;

/// Claude Code keeps its history in the same file.
const MAX_BYTES: u64 = 64 << 20;
const MAX_SERVERS: usize = 1000;

/// Where clients keep their servers: Claude and Cursor, then VS Code's `mcp.json` and `settings.json`.
const LOCATIONS: [&[&str]; 4] =
    [&["mcpServers"], &["servers"], &["mcp", "servers"], &["mcp.servers"]];

pub(super) struct ClientFile {
    pub(super) servers: Vec<Server>,
    pub(super) places: Places,
    /// Notes on the parts of the file that are left alone.
    pub(super) notes: Vec<String>,
    /// The keys that lead to the servers.
    location: Vec<String>,
    /// VS Code's prompts, to which values refer.
    inputs: Option<Value>,
}

pub(super) struct Server {
    pub(super) name: String,
    pub(super) entry: Value,
    /// The lines of the comments above it, within it and at the end of its last line.
    pub(super) comments: Vec<String>,
    pub(super) is_disabled: bool,
}

impl ClientFile {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|why| format!("it cannot be read: {why}"))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(format!("it is over the limit of {} MiB", MAX_BYTES >> 20));
        }
        let here = std::env::current_dir().map_err(|why| why.to_string())?;
        let path = path::absolute(path).map_err(|why| why.to_string())?;
        Self::parse(&text::decode(&bytes).map_err(|why| why.to_string())?, &path, here)
    }

    fn parse(text: &str, path: &Path, here: PathBuf) -> Result<Self, String> {
        let collect =
            CollectOptions { comments: CommentCollectionStrategy::AsTokens, tokens: true };
        let parsed = parse_to_ast(text, &collect, &ParseOptions::default()).map_err(|error| {
            match text::pasting_accident(text) {
                Some((line, accident)) => format!("line {line}: {accident}"),
                None => format!("it is not JSON: {error}"),
            }
        })?;
        let none = "it has no servers under `mcpServers`, `servers` or `mcp.servers`";
        let root = parsed.value.as_ref().and_then(|it| it.as_object()).ok_or(none)?;

        // Each list has its own reach, which one gate for them all would widen. So one is taken.
        let project = here.to_string_lossy().into_owned();
        let projects = root.get_object("projects").into_iter().flat_map(|it| &it.properties);
        let (own, others): (Vec<_>, Vec<_>) = projects
            .map(|it| vec!["projects", it.name.as_str(), "mcpServers"])
            .partition(|keys| keys.contains(&project.as_str()));
        let has_servers =
            |keys: &Vec<&str>| at(root, keys).is_some_and(|it| !it.properties.is_empty());
        let mut near = own.into_iter().chain(LOCATIONS.map(<[_]>::to_vec)).filter(has_servers);
        let location = near.next();
        let notes: Vec<_> =
            near.chain(others.into_iter().filter(has_servers)).map(|it| elsewhere(&it)).collect();
        let Some((location, list)) =
            location.as_ref().and_then(|keys| Some((keys, at(root, keys)?)))
        else {
            return Err(format!("{none}\n{}", notes.join("\n")));
        };
        if list.properties.len() > MAX_SERVERS {
            return Err(format!("it has over {MAX_SERVERS} servers"));
        }

        let beside = |key: &str| {
            let parent = at(root, location.split_last()?.1)?;
            Some(Value::from(parent.get(key)?.value.clone()))
        };
        let disabled = beside("disabledMcpServers").unwrap_or_default();
        let mut servers = servers(list, text, &parsed.tokens.unwrap_or_default());
        for server in &mut servers {
            server.is_disabled |=
                disabled.as_array().is_some_and(|it| it.contains(&json!(server.name)));
        }
        let location = location.iter().map(|key| (*key).to_owned()).collect();
        let places = Places::new(path, here);
        Ok(Self { servers, places, notes, location, inputs: beside("inputs") })
    }

    /// The part of the file that has the servers, with only the gate in it.
    pub(super) fn snippet(&self, name: String, mut gate: Value) -> Value {
        let is_vs_code = self.location.last().is_some_and(|key| key != "mcpServers");
        if is_vs_code {
            gate["type"] = "stdio".into();
        }
        let mut snippet = json!({name: gate});
        let mut inputs = self.inputs.clone();
        for key in self.location.iter().rev() {
            snippet = json!({key: snippet});
            if let Some(inputs) = inputs.take() {
                snippet["inputs"] = inputs;
            }
        }
        snippet
    }
}

/// Of two members with one name the later counts, as it does for the client.
fn at<'a, 'text>(root: &'a Object<'text>, keys: &[&str]) -> Option<&'a Object<'text>> {
    keys.iter().try_fold(root, |object, key| {
        object.properties.iter().rfind(|it| it.name.as_str() == *key)?.value.as_object()
    })
}

fn elsewhere(keys: &[&str]) -> String {
    match keys {
        ["projects", folder, _] => {
            format!("The project {folder} has servers of its own; run this there to wrap them.")
        }
        _ => format!(
            "The servers under `{}` are left alone, and the gate does not see their calls.",
            keys.join(".")
        ),
    }
}

fn servers(list: &Object<'_>, text: &str, tokens: &[TokenAndRange<'_>]) -> Vec<Server> {
    let comments = tokens.iter().filter_map(|it| match it.token {
        Token::CommentLine(comment) | Token::CommentBlock(comment) => {
            Some((it.range.start, comment))
        }
        _ => None,
    });
    let mut comments = comments.skip_while(|(start, _)| *start < list.start()).peekable();
    let mut servers: Vec<Server> = Vec::new();
    for (index, member) in list.properties.iter().enumerate() {
        let end = list.properties.get(index + 1).map_or(list.end(), |next| {
            let between = text.get(member.end()..next.start()).unwrap_or_default();
            member.end() + between.find('\n').unwrap_or_default()
        });
        let own = std::iter::from_fn(|| comments.next_if(|(start, _)| *start < end));
        let lines = own.flat_map(|(_, comment)| comment.lines());
        let lines = lines.map(|line| line.trim().trim_start_matches('*').trim().to_owned());
        let (name, entry) = (member.name.as_str().to_owned(), Value::from(member.value.clone()));
        servers.retain(|earlier| earlier.name != name);
        let comments = lines.filter(|line| !line.is_empty()).collect();
        let is_disabled = entry["disabled"] == true || entry["enabled"] == false;
        servers.push(Server { comments, is_disabled, name, entry });
    }
    servers
}
