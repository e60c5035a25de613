//! `init`: from a description, or a client's MCP servers, to a configuration, and to the snippet for an MCP client.

mod draft;
mod preset;
mod review;
mod suppression;
mod wrap;
mod yaml;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path};

use effectgate::internal::text::clip;
use effectgate::internal::{Protection, config_schema, inspect};
use serde_json::{Value, json};
use url::Url;

use self::draft::Draft;
use self::preset::Preset;
pub(super) use self::review::review;
use self::suppression::{INCOMPLETE, Suppression};
use crate::cli::Init;
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

/// The configuration's schema, which is written beside it for editors.
const SCHEMA_FILE: &str = "effectgate.schema.json";

pub(super) fn run(config: &Path, init: &Init) -> Outcome {
    let config = path::absolute(config).map_err(Failure::because("--config names no file"))?;
    match (&init.from, &init.spec) {
        (Some(file), _) => wrap::run(&config, file),
        (None, Some(spec)) => describe(&config, spec, init),
        (None, None) => Err(Failure::usage("name a description, or a client's file with --from")),
    }
}

fn describe(config: &Path, spec: &str, init: &Init) -> Outcome {
    // A draft uses no tool's name, so any name for the source serves until the title is known.
    let name = init.name.as_deref().unwrap_or("api");
    let description = inspect(spec, name, init.base_url.as_deref()).map_err(Failure::Usage)?;
    let name = init.name.clone().unwrap_or_else(|| name_for(&description.title));

    let mut preset = if init.no_preset { None } else { Preset::recognise(&description)? };
    let absent = preset.as_mut().map(|preset| preset.fit(&description)).unwrap_or_default();

    let mut tools = vec![Protection::default(); description.operations.len()];
    preset.iter().for_each(|preset| preset.protect(&description, &mut tools));
    let taken = preset.as_ref().map(Preset::keys).unwrap_or_default();
    let suppression = Suppression::new(&description, &tools, &taken);

    let draft = Draft {
        name: &name,
        location: &location(spec, config)?,
        description: &description,
        preset: preset.as_ref(),
        suppression: &suppression,
        url_is_chosen: init.base_url.is_some(),
    };
    write_config(config, &draft.yaml())?;
    render::tell(&(account(&draft, config, &absent) + &next_steps(&draft, config)));

    let mut server = gate_entry(config)?;
    if draft.needs_credential() {
        server["env"] = json!({draft.variable(): "YOUR-CREDENTIAL-HERE"});
    }
    render::print_json(&json!({"mcpServers": {name.as_str(): server}}));
    Ok(Exit::Succeeded)
}

/// How an MCP client starts the gate, from any folder.
fn gate_entry(config: &Path) -> Result<Value, Failure> {
    let program = std::env::current_exe()
        .map_err(Failure::because("this program's own path cannot be found"))?;
    let args = ["mcp", "--config", &config.to_string_lossy()];
    Ok(json!({"command": program.to_string_lossy(), "args": args}))
}

/// The first telling word of a title.
fn name_for(title: &str) -> String {
    const FILLER: &[&str] = &["a", "an", "api", "gate", "openapi", "rest", "swagger", "the"];
    let words = title.split(|it: char| !it.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    let mut names = words.filter(|word| word.starts_with(char::is_alphabetic) && word.len() <= 24);
    names.find(|name| !FILLER.contains(&name.as_str())).unwrap_or_else(|| "api".to_owned())
}

/// How the configuration at `config` refers to the description.
fn location(spec: &str, config: &Path) -> Result<String, Failure> {
    if Url::parse(spec).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Ok(spec.to_owned());
    }
    let spec =
        path::absolute(spec).map_err(Failure::because("the description's path is unusable"))?;
    // Beside the configuration it is named relatively, so that the two can move together.
    let beside = config.parent().and_then(|folder| spec.strip_prefix(folder).ok());
    Ok(beside.unwrap_or(&spec).to_string_lossy().into_owned())
}

fn write_config(path: &Path, yaml: &str) -> Result<(), Failure> {
    let write_new = |path: &Path, text: String| File::create_new(path)?.write_all(text.as_bytes());
    let failure = |path: &Path, why: io::Error| {
        let path = path.display();
        Failure::usage(match why.kind() {
            ErrorKind::AlreadyExists => {
                format!("{path} exists, and init never overwrites; name another with --config")
            }
            _ => format!("{path} cannot be written: {why}"),
        })
    };
    let linked = format!("# yaml-language-server: $schema={SCHEMA_FILE}\n{yaml}");
    write_new(path, linked).map_err(|why| failure(path, why))?;

    // Several configurations in one folder share it.
    let schema = path.with_file_name(SCHEMA_FILE);
    match write_new(&schema, format!("{:#}\n", config_schema())) {
        Err(why) if why.kind() != ErrorKind::AlreadyExists => Err(failure(&schema, why)),
        _ => Ok(()),
    }
}

/// What was written. `absent` are the preset's entries that were not.
fn account(draft: &Draft<'_>, config: &Path, absent: &[String]) -> String {
    let mut text = format!(
        "Wrote {}, with {} tools and {} skipped operations; `effectgate tools` lists them.\n",
        config.display(),
        draft.description.operations.len(),
        draft.description.skipped.len(),
    );
    if let Some(Preset { name, .. }) = draft.preset {
        text += &format!(
            "Recognised {name}'s API, and wrote the {name} preset into the file for you to review.\n"
        );
    }
    // An operation that was only renamed now lacks its protection, so this is never silent.
    if !absent.is_empty() {
        text += &format!("Left out, as this description lacks them: {}.\n", absent.join(", "));
    }
    if !draft.suppression.paths.is_empty() {
        let paths: Vec<_> = draft.suppression.paths.keys().map(String::as_str).collect();
        text += "These fields of replies look secret, so the file hides them from agents: ";
        text += &format!("{}\n", clip(&paths.join(", "), 500));
    }
    if draft.description.secrets.is_incomplete {
        text += &format!("Take care: {INCOMPLETE}.\n");
    }
    text
}

fn next_steps(draft: &Draft<'_>, config: &Path) -> String {
    let mut steps = Vec::new();
    if !draft.knows_server() {
        let file = config.display();
        steps.push(format!("Set `url` in {file}: the description does not say where the API is."));
    }
    let snippet = "Add the snippet below to your MCP client's configuration";
    steps.push(if draft.needs_credential() {
        format!("{snippet}, with your credential as {}.", draft.variable())
    } else {
        format!("{snippet}. If the API needs a credential, set `auth` first.")
    });
    steps.push("Check the set-up with `effectgate doctor`.".into());
    steps.push("Reads now flow, and every write waits for you: `effectgate calls`, then `effectgate approve ID`.".into());
    numbered(&steps)
}

fn numbered(steps: &[String]) -> String {
    let steps: String =
        steps.iter().zip(1..).map(|(step, number)| format!("  {number}. {step}\n")).collect();
    format!("\n{steps}\n")
}
