//! `add`: more sources for a configuration that exists.

use effectgate::internal::{
    Acceptance, Activation, Draft, Opener, acceptance, compare_with_active, opened_by,
};
use effectgate::{Config, Gate};
use serde_json::{Value, json};

use super::new_sources::{NewSources, numbered};
use super::rollback::{Rollback, unless_interrupted};
use crate::cli::{Global, Import};
use crate::commands::config_file::{self, ConfigFile, edit};
use crate::commands::maintenance;
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, indented};

pub(in crate::commands) async fn add(global: &Global, import: &Import) -> Outcome {
    maintenance::refuse_url(global)?;
    let (config, command) = (Config::load(&global.config)?, config_file::command(global));
    let (is_guarded, has_data_in_project) =
        (acceptance(&config) != Acceptance::Unguarded, config.has_data_in_project());
    refuse_pending_edit(global, config).await?;

    let mut file = ConfigFile::open(&global.config)?;
    let existing = Value::from(edit::parse(&file.text).unwrap_or_default());
    let new = NewSources::of(import, global, &existing)?;
    let Some(text) = edit::add_sources(&file.text, &new.yaml) else {
        render::print(&indented(&new.yaml));
        return Err(Failure::usage(format!(
            "nothing was added, since `sources` in {} is written in a way that cannot be extended safely, as with an alias; paste the printed lines under it, run `{command} activate`, and store each secret that they name with `{command} secret set NAME`",
            global.config.display()
        )));
    };

    let before = file.text.clone();
    let mut made = Rollback::default();
    new.folders.iter().try_for_each(|folder| made.folder(folder))?;
    file.save(text)?;
    let draft =
        match unless_interrupted(prepare(global, &before, &file.text, &new, is_guarded)).await {
            Ok(draft) => draft,
            Err(failure) => {
                render::tell(&format!("Nothing was added to {}.", global.config.display()));
                return file.save(before).and(Err(failure));
            }
        };
    made.keep();
    let is_active = activate(&draft).await?;

    let mut steps = new.steps(&command);
    steps.extend((!is_active).then(|| {
        format!(
            "Another configuration has just been activated. To have this one:\n{command} activate"
        )
    }));
    steps.extend(new.wrapped.iter().map(|wrapped| wrapped.removing()));
    let variables = new.credentials.variables.iter().filter(|(_, value)| value.is_some());
    let variables: Value = variables.map(|(name, value)| (name.clone(), json!(value))).collect();
    let has_variables = variables != json!({});
    steps.extend(
        has_variables.then(|| {
            "Add the `env` below to the gate's entry in your client's configuration.".into()
        }),
    );
    if has_data_in_project {
        steps.push(format!("The vault and its key lie in the project, within an agent's reach. Move them out:\n{command} move-data"));
    }
    render::tell(&format!(
        "Added to {}{}{}",
        global.config.display(),
        new.report,
        numbered(&steps)
    ));
    if has_variables {
        render::print_json(&json!({"env": variables}));
    }
    Ok(Exit::Succeeded)
}

/// Adding accepts and activates the file, and must not take along an edit that nobody has been shown.
async fn refuse_pending_edit(global: &Global, config: Config) -> Result<(), Failure> {
    if acceptance(&config) != Acceptance::Changed {
        let gate = opened_by(Gate::builder(config), Opener::Look).open().await?;
        let comparison = compare_with_active(&gate).await;
        gate.close().await;
        if comparison?.is_none() {
            return Ok(());
        }
    }
    Err(pending_edit(global))
}

fn pending_edit(global: &Global) -> Failure {
    Failure::usage(format!(
        "{}, or a file that it names, has a change that is not active; `{} activate` shows it, and then you can add to it",
        global.config.display(),
        config_file::command(global)
    ))
}

/// Loads the edited file, stores its credentials and, if it is guarded, accepts it.
async fn prepare(
    global: &Global,
    before: &str,
    after: &str,
    new: &NewSources,
    is_guarded: bool,
) -> Result<Draft, Failure> {
    let draft = Draft::of_unguarded(&global.config).await?;
    let names = Vec::from_iter(edit::parse(&new.yaml).unwrap_or_default().keys().cloned());
    // An agent may have been at work while the user was typing the credential.
    if is_guarded && !draft.only_adds(before, after, &names) {
        return Err(pending_edit(global));
    }
    let gate = draft.gate.as_ref().ok_or_else(|| pending_edit(global))?;
    new.credentials.store(gate).await?;
    if is_guarded {
        draft.accept().await?;
    }
    Ok(draft)
}

async fn activate(draft: &Draft) -> Result<bool, Failure> {
    let Some(gate) = &draft.gate else { return Ok(false) };
    let activated = async { Activation::preview(gate).await?.commit().await }.await;
    gate.close().await;
    Ok(activated?)
}
