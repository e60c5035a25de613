//! How commands get the configuration, whose accepted copy is in use while the project's files differ.

use std::io::{self, IsTerminal};

use effectgate::Config;
use effectgate::internal::{
    Acceptance, Draft, acceptance_at_a_glance, compare_with_active, is_unaccepted, read_draft,
    without_downloads,
};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

use super::activate::{self, Asking};
use super::maintenance::refuse_url;
use crate::cli::Global;
use crate::exit::Failure;
use crate::render;

/// The configuration, with a note if the project's files differ from it.
pub(crate) fn load(global: &Global) -> Result<Config, Failure> {
    let config = Config::load(&global.config)?;
    if has_changed(&config) {
        render::tell(&format!("note: {}", note(global)));
    }
    Ok(config)
}

/// [`load`], for a server, whose standard error is its log.
pub(crate) fn load_for_server(global: &Global) -> Result<Config, Failure> {
    let config = Config::load(&global.config)?;
    if has_changed(&config) {
        tracing::warn!("{}", note(global));
    }
    Ok(config)
}

/// The configuration, for a command that starts a gate. On a terminal a change is shown and asked about, and
/// without a yes the accepted copy stays in use.
pub(crate) async fn config(global: &Global) -> Result<Config, Failure> {
    if !has_person() {
        return load_for_server(global);
    }
    match Config::load(&global.config) {
        Ok(config) if !has_changed(&config) => Ok(config),
        Ok(config) => match offer(global).await {
            Ok(true) => Ok(Config::load(&global.config)?),
            declined => {
                if let Err(failure) = declined {
                    failure.report(false);
                }
                render::tell("Going on with the accepted copy.");
                Ok(config)
            }
        },
        // The project may have moved, which a person can accept too.
        Err(_) if offer(global).await? => Ok(Config::load(&global.config)?),
        Err(refusal) => Err(refusal.into()),
    }
}

/// [`config`], for a command that lets an agent into the project. A file that is not guarded yet is from now on.
pub(crate) async fn guard(global: &Global) -> Result<Config, Failure> {
    let config = config(global).await?;
    if acceptance_at_a_glance(&config) != Acceptance::Unguarded {
        return Ok(config);
    }
    let draft = Draft::of_unguarded(&global.config).await?;
    let outcome = accept_if_active(global, &draft).await;
    activate::close(draft).await;
    outcome.and_then(|()| Ok(Config::load(&global.config)?))
}

/// The project's files as they are now, for a command that tries them out and changes nothing.
pub(super) async fn draft(global: &Global) -> Result<Config, Failure> {
    refuse_url(global)?;
    let Some(draft) = read_draft(&global.config).await? else {
        return Ok(Config::load(&global.config)?);
    };
    if is_unaccepted(&draft) {
        render::tell(&format!(
            "note: this checks {} as it is now, without running its programs or fetching its secrets. It is not in use until `effectgate activate` has shown the change.",
            global.config.display()
        ));
    }
    let (draft, unchecked) = without_downloads(draft).await?;
    for source in unchecked {
        render::tell(&format!(
            "note: the source `{source}` could not be checked in full, since its description needs a download that has not been accepted; `effectgate activate` shows it."
        ));
    }
    Ok(draft)
}

/// Accepts an unguarded file, unless it has an edit that nobody has activated.
async fn accept_if_active(global: &Global, draft: &Draft) -> Result<(), Failure> {
    let gate = match &draft.gate {
        Some(gate) if compare_with_active(gate).await?.is_some() => gate,
        _ => return Ok(draft.accept().await?),
    };
    let asking = Asking::in_passing();
    if has_person() && activate::activate(gate, asking, Some(draft), None).await?.is_some() {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "{} is not the active configuration; `effectgate activate` shows the change, and makes it",
        global.config.display()
    )))
}

/// Shows how a guarded file has changed, and says whether the person has accepted that.
async fn offer(global: &Global) -> Result<bool, Failure> {
    let asking = Asking::in_passing();
    let Some(config) = read_draft(&global.config).await? else { return Ok(false) };
    let Some(draft) = activate::compile(&config, asking).await? else { return Ok(false) };
    Ok(activate::accept(global, draft, asking).await?.is_some())
}

fn has_changed(config: &Config) -> bool {
    acceptance_at_a_glance(config) == Acceptance::Changed
}

fn has_person() -> bool {
    // A job in the background would be stopped as soon as it read the answer.
    let is_in_background = tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp());
    io::stdin().is_terminal() && io::stderr().is_terminal() && !is_in_background
}

fn note(global: &Global) -> String {
    format!(
        "{}, or a file that it names, has changed. The accepted copy is in use; `effectgate activate` shows the change.",
        global.config.display()
    )
}
