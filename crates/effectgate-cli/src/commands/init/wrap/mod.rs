//! `init --from`: putting the gate in front of the MCP servers that a client already has.

mod client_file;
mod secrecy;
mod source;
mod variables;

use std::path::Path;

use serde_json::{Map, Value};

use self::client_file::ClientFile;
use self::source::Source;
use super::{gate_entry, numbered, write_config};
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, indented};

/// `gate` is the gate's own, and a source `effectgate` would have variables such as `EFFECTGATE_TOKEN`.
const RESERVED_NAMES: [&str; 2] = ["gate", "effectgate"];

/// The longest stem of a source's name. It leaves room for a number within 24 characters.
const MAX_STEM: usize = 20;

pub(super) fn run(config: &Path, path: &Path) -> Outcome {
    let fail = |why: String| Failure::usage(format!("{}: {why}", path.display()));
    let file = ClientFile::read(path).map_err(fail)?;

    let (mut sources, mut left, mut report) = (Vec::<Source>::new(), Map::new(), String::new());
    for server in &file.servers {
        let is_taken =
            |name: &str| RESERVED_NAMES.contains(&name) || sources.iter().any(|it| it.name == name);
        match Source::new(unique(&stem(&server.name), is_taken), server, &file.places) {
            Ok(source) => {
                report += &format!("  {} is the source `{}`.\n", server.name, source.name);
                report.extend(source.notes.iter().map(|note| format!("    {note}\n")));
                sources.push(source);
            }
            Err(why) => {
                report += &format!("  {} is skipped: {why}.\n", server.name);
                left.insert(server.name.clone(), server.entry.clone());
            }
        }
    }
    report.extend(file.notes.iter().map(|note| format!("  {note}\n")));
    let Some(Source { name, .. }) = sources.first() else {
        return Err(fail(format!("it has no server that can be wrapped\n{report}")));
    };

    let mut gate = gate_entry(config)?;
    let carried: Map<String, Value> = sources.iter().flat_map(|it| it.carried.clone()).collect();
    let yaml: Vec<_> = sources.iter().map(|source| source.yaml(&carried)).collect();
    let sources = indented(&yaml.join("\n"));
    let yaml = format!(include_str!("effectgate.yaml.in"), sources = sources, name = name);
    write_config(config, &yaml)?;
    let steps = next_steps(config, path, !carried.is_empty(), !left.is_empty());
    render::tell(&format!("Wrote {}.\n{report}{steps}", config.display()));

    if !carried.is_empty() {
        gate["env"] = carried.into();
    }
    let name = unique("effectgate", |name| left.contains_key(name));
    render::print_json(&file.snippet(name, gate, left));
    Ok(Exit::Succeeded)
}

/// As much of a server's name as a source's may have.
fn stem(server: &str) -> String {
    // Of `io.github.acme/files` and `@acme/files`, the end is what tells.
    let last = server.rsplit('/').next().unwrap_or_default();
    let letters = last.chars().filter(char::is_ascii_alphanumeric);
    let stem: String = letters.skip_while(char::is_ascii_digit).take(MAX_STEM).collect();
    if stem.is_empty() { "server".into() } else { stem.to_ascii_lowercase() }
}

/// `stem`, with a number if it needs one.
fn unique(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (stem.to_owned(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}{number}");
    }
    name
}

fn next_steps(config: &Path, file: &Path, has_secrets: bool, has_left: bool) -> String {
    let mut steps = vec![
        format!("Review {}. Arguments and URLs are copied as they were.", config.display()),
        format!("In {}, replace the servers with those of the snippet below.", file.display()),
    ];
    if has_left {
        steps.push(
            "The skipped servers are still in it, and the gate does not see their calls.".into(),
        );
    }
    if has_secrets {
        steps.push("Its `env` has the values that may be secrets. `effectgate tools` needs those variables too.".into());
    }
    steps.push("Every call now waits for you, and so does reading a resource or a prompt: `effectgate calls`, then `effectgate approve ID`. The file says how to let reads flow.".into());
    numbered(&steps)
}
