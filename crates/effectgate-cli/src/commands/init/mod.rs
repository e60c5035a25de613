//! `init` and `add`: from a description, or a client's MCP servers, to sources in a configuration.

mod add;
mod companion;
mod credentials;
mod describe;
mod draft;
mod new_sources;
mod preset;
mod review;
mod rollback;
mod suppression;
mod wrap;
mod yaml;

use std::io::ErrorKind;
use std::path::Path;

use effectgate::internal::{
    Opener, accept, config_schema, data_setting, new_data_folder, opened_by,
};
use effectgate::{Config, Gate};
use serde_json::json;

pub(super) use self::add::add;
use self::new_sources::{Existing, NewSources, numbered, step_before_exec};
pub(super) use self::review::review;
use self::rollback::{Rollback, unless_interrupted};
use super::config_file;
use crate::cli::{ClientChoice, Global, Import};
use crate::exit::{Exit, Failure, Outcome};
use crate::mcp_clients::{McpClient, SERVER_NAME};
use crate::render::{self, indented};

/// The configuration's schema, which is written beside it for editors.
const SCHEMA_FILE: &str = "effectgate.schema.json";

/// The agent that the steps name for `exec`, unless the user has named another.
const USUAL_AGENT: &str = "claude";

pub(super) async fn run(global: &Global, import: &Import, choice: &ClientChoice) -> Outcome {
    let (config, command) = (config_file::path(global)?, config_file::command(global));
    // Before any question is asked.
    if config.symlink_metadata().is_ok() {
        return Err(exists(&config));
    }
    let client = McpClient::named(choice.client.as_deref())?;
    let data = new_data_folder(config.parent().unwrap_or(&config))?;
    let bare = Config::parse(&json!({"data": data_setting(&data)?, "sources": {}}).to_string())?;
    let existing = Existing { config: &bare, settings: json!({}), secrets: Vec::new() };
    let new = NewSources::of(import, global, existing)?;
    let entry = client.entry(&config, None, &new.credentials.variables)?;
    unless_interrupted(create(&config, &data, bare, &new)).await?;

    let (snippet, paste) = match (&new.wrapped, &choice.client) {
        (Some(wrapped), None) => (render::pretty(&wrapped.snippet(entry)), wrapped.replacing()),
        (None, None) => (client.snippet(&new.first_name, entry), client.paste),
        (_, Some(_)) => (client.snippet(SERVER_NAME, entry), client.paste),
    };
    let agent = client.command.as_deref().unwrap_or(USUAL_AGENT);
    let mut steps = new.steps(&command);
    steps.extend(step_before_exec(global));
    steps.extend([
        format!("Start an agent that has a shell like this, so that the gate is its only way out:\n{command} exec -- {agent}"),
        format!("Or connect a client by the snippet below, which does not confine it.\n{paste}"),
        format!("Whatever counts as a write now waits for you. This lists what waits:\n{command} approve"),
    ]);
    render::tell(&format!("Wrote {}{}{}", config.display(), new.report, numbered(&steps)));
    render::print(&snippet);
    Ok(Exit::Succeeded)
}

/// Does all of it or nothing. The file comes late, so that even a killed process seldom leaves one.
///
/// `bare` is the configuration without its sources.
async fn create(config: &Path, data: &Path, bare: Config, new: &NewSources) -> Result<(), Failure> {
    let mut made = Rollback::default();
    new.folders.iter().map(AsRef::as_ref).chain([data]).try_for_each(|it| made.folder(it))?;
    let data = data_setting(data)?;
    if new.credentials.has_values() {
        // The vault needs none of the sources, which may take seconds to load.
        let gate = opened_by(Gate::builder(bare), Opener::Decide).open().await?;
        let stored = new.credentials.store(&gate).await;
        gate.close().await;
        stored?;
    }

    let yaml = format!(
        include_str!("effectgate.yaml.in"),
        schema = SCHEMA_FILE,
        data = yaml::quoted(&data),
        sources = indented(&new.yaml),
        name = new.first_name,
        tool = yaml::quoted(&new.example_tool),
    );
    let unwritten =
        |path: &Path, why| Failure::usage(format!("{} cannot be written: {why}", path.display()));
    made.file(config, &yaml).map_err(|why| match why.kind() {
        ErrorKind::AlreadyExists => exists(config),
        _ => unwritten(config, why),
    })?;
    // Several configurations in one folder share it.
    let schema = config.with_file_name(SCHEMA_FILE);
    if let Err(why) = made.file(&schema, &format!("{:#}\n", config_schema()))
        && why.kind() != ErrorKind::AlreadyExists
    {
        return Err(unwritten(&schema, why));
    }
    accept(config)
        .await
        .map_err(Failure::because("nothing was written, since it would not load"))?;
    made.keep();
    Ok(())
}

fn exists(config: &Path) -> Failure {
    Failure::usage(format!(
        "{} exists, and init never overwrites; `effectgate add` adds to it, and --config names another",
        config.display()
    ))
}
