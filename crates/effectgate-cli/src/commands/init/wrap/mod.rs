//! `--from`: putting the gate in front of the MCP servers that a client already has.

mod client_file;
pub(super) mod secrecy;
mod source;
mod variables;
mod working_folder;

use std::path::{Path, PathBuf};

use effectgate::Config;
use serde_json::Value;

use self::client_file::ClientFile;
use self::source::Source;
use super::credentials::Credentials;
use super::new_sources::{NewSources, unique};
use crate::exit::Failure;
use crate::mcp_clients::SERVER_NAME;

/// `gate` is the gate's own, and a source `effectgate` would have variables such as `EFFECTGATE_TOKEN`.
const RESERVED_NAMES: [&str; 2] = ["gate", "effectgate"];

/// The longest stem of a source's name. It leaves room for a number within 24 characters.
const MAX_STEM: usize = 20;

/// A client's file whose servers have become sources.
pub(super) struct Wrapped {
    path: PathBuf,
    file: ClientFile,
    /// The names of the servers that have.
    moved: Vec<String>,
    /// The names of the others. Their entries may hold secrets, and are never printed.
    left: Vec<String>,
}

/// `existing` are the sources that `config` has already.
pub(super) fn sources(
    path: &Path,
    config: &Config,
    existing: &Value,
    mut credentials: Credentials,
) -> Result<NewSources, Failure> {
    let fail = |why: String| Failure::usage(format!("{}: {why}", path.display()));
    let file = ClientFile::read(path).map_err(fail)?;

    let (mut sources, mut report) = (Vec::<Source>::new(), ".\n".to_owned());
    let (mut moved, mut left) = (Vec::new(), Vec::new());
    for server in &file.servers {
        let stem = stem(&server.name);
        let is_taken = |name: &str| {
            RESERVED_NAMES.contains(&name)
                || existing.get(name).is_some()
                || sources.iter().any(|it| it.name == name)
        };
        let source =
            Source::new(unique(&stem, is_taken), server, &file.places, credentials.clone());
        let is_there = |source: &Source| {
            let mut entries = existing.as_object().into_iter().flatten();
            entries.any(|(name, entry)| name.starts_with(&stem) && source.has_the_server_of(entry))
        };
        if source.as_ref().is_ok_and(is_there) {
            report += &format!("  {} is a source already.\n", server.name);
            moved.push(server.name.clone());
            continue;
        }
        match source.and_then(|source| source.checked(config)) {
            Ok(source) => {
                report += &format!("  {} is the source `{}`.\n", server.name, source.name);
                report.extend(source.notes.iter().map(|note| format!("    {note}\n")));
                credentials = source.credentials.clone();
                moved.push(server.name.clone());
                sources.push(source);
            }
            Err(why) => {
                report += &format!("  {} is skipped: {why}.\n", server.name);
                left.push(server.name.clone());
            }
        }
    }
    report.extend(file.notes.iter().map(|note| format!("  {note}\n")));
    let Some(Source { name, .. }) = sources.first() else {
        return Err(fail(format!("it has no further server that can be wrapped{report}")));
    };

    let secrets: Vec<_> = sources.iter().flat_map(|source| source.secrets.clone()).collect();
    let entries: Vec<_> = sources.iter().map(|source| source.yaml(&secrets)).collect();
    Ok(NewSources {
        yaml: format!(include_str!("sources.yaml.in"), name = name, sources = entries.join("\n")),
        first_name: name.clone(),
        example_tool: format!("{name}_*"),
        report: report + &credentials.report(),
        todo: vec![
            "Review the new sources. Arguments and URLs are copied as they were. Each of their tools counts as a write, and the file says how to let reads flow.".into(),
        ],
        credentials,
        folders: sources.iter().filter_map(|source| source.folder.clone()).collect(),
        wrapped: Some(Wrapped { path: path.to_owned(), file, moved, left }),
    })
}

impl Wrapped {
    /// The `gate`'s entry, in the shape of the client's file.
    pub(super) fn snippet(&self, gate: Value) -> Value {
        let name = unique(SERVER_NAME, |name| self.left.iter().any(|it| it == name));
        self.file.snippet(name, gate)
    }

    /// What to do with [`Self::snippet`].
    pub(super) fn replacing(&self) -> String {
        let left = match self.left.is_empty() {
            true => "",
            false => " Keep the skipped servers, whose calls the gate does not see.",
        };
        format!("Add its entry to the client's servers.{left}")
    }

    /// What the client no longer needs.
    pub(super) fn removing(&self) -> String {
        let (path, names) = (self.path.display(), self.moved.join(", "));
        format!(
            "From {path}, remove these servers and their secrets: {names}. Until then an agent can read those secrets, and go round the gate."
        )
    }
}

/// As much of a server's name as a source's may have.
fn stem(server: &str) -> String {
    // Of `io.github.acme/files` and `@acme/files`, the end is what tells.
    let last = server.rsplit('/').next().unwrap_or_default();
    let letters = last.chars().filter(char::is_ascii_alphanumeric);
    let stem: String = letters.skip_while(char::is_ascii_digit).take(MAX_STEM).collect();
    if stem.is_empty() { "server".into() } else { stem.to_ascii_lowercase() }
}
