//! `add`: more sources for a configuration that exists.

use effectgate::internal::{
    Acceptance, Activation, Draft, Opener, acceptance, compare_with_active, is_clustered, opened_by,
};
use effectgate::{Config, Gate};
use serde_json::{Value, json};

use super::credentials::stored_names;
use super::new_sources::{Existing, NewSources, numbered, step_before_exec};
use super::rollback::{Rollback, unless_interrupted};
use crate::cli::{Global, Import};
use crate::commands::activate::close;
use crate::commands::config_file::{self, ConfigFile, edit};
use crate::commands::maintenance;
use crate::exit::{Exit, Failure, Outcome};
use crate::render::{self, indented};

pub(in crate::commands) async fn add(global: &Global, import: &Import) -> Outcome {
    maintenance::refuse_url(global)?;
    let (config, command) = (Config::load(&global.config)?, config_file::command(global));
    let (is_guarded, has_data_in_project) =
        (acceptance(&config) != Acceptance::Unguarded, config.has_data_in_project());
    let secrets = look(global, config.clone()).await?;

    let mut file = ConfigFile::open(&global.config)?;
    let settings = Value::from(edit::parse(&file.text).unwrap_or_default());
    let new = NewSources::of(import, global, Existing { config: &config, settings, secrets })?;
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
    // A node whose file is not the active configuration refuses every request, and only this one has the new file.
    let activates = !is_clustered(&config);
    let prepared = async {
        let draft = prepare(global, &before, &file.text, &new, is_guarded).await?;
        if is_guarded && activates {
            draft.accept().await?;
        }
        Ok(draft)
    };
    let draft = match unless_interrupted(prepared).await {
        Ok(draft) => draft,
        Err(failure) => {
            render::tell(&format!("Nothing was added to {}.", global.config.display()));
            return file.save(before).and(Err(failure));
        }
    };
    made.keep();
    let is_active = if activates { activate(&draft).await } else { Ok(false) };
    close(draft).await;

    let mut steps = new.steps(&command);
    match (is_active?, activates) {
        (true, _) => steps.extend(step_before_exec(global)),
        (false, true) => steps.push(format!(
            "Another configuration has just been activated. To have this one:\n{command} activate"
        )),
        (false, false) => steps.extend([
            "Nothing is active yet, since other nodes may share the database. Put this file, and any description that it names, on every node.".into(),
            format!("Then run this once, or on each node whose file is guarded:\n{command} activate"),
        ]),
    }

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

/// Gives the names in the vaults. It refuses an edit that nobody has been shown, which adding would accept and
/// activate too.
async fn look(global: &Global, config: Config) -> Result<Vec<String>, Failure> {
    if acceptance(&config) == Acceptance::Changed {
        return Err(pending_edit(global));
    }
    let gate = opened_by(Gate::builder(config), Opener::Look).open().await?;
    let (comparison, names) = (compare_with_active(&gate).await, stored_names(&gate).await);
    gate.close().await;
    if comparison?.is_some() { Err(pending_edit(global)) } else { names }
}

fn pending_edit(global: &Global) -> Failure {
    Failure::usage(format!(
        "{}, or a file that it names, has a change that is not active; `{} activate` shows it, and then you can add to it",
        global.config.display(),
        config_file::command(global)
    ))
}

/// Loads the edited file, and stores its credentials.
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
    Ok(draft)
}

async fn activate(draft: &Draft) -> Result<bool, Failure> {
    let Some(gate) = &draft.gate else { return Ok(false) };
    Ok(Activation::preview(gate).await?.commit().await?)
}
