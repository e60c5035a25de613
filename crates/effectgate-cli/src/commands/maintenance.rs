//! `backup`, `restore` and `secret rotate-key`, which work on the gate's own files and database.

use std::path::Path;

use effectgate::internal::Opener;
use effectgate::{Config, Gate};
use serde_json::{Value, json};

use super::accepted;
use crate::cli::Global;
use crate::client::open_for_command;
use crate::exit::{Exit, Failure, Outcome};
use crate::render;

pub(super) async fn backup(global: &Global, file: &Path) -> Outcome {
    effectgate::backup(&config(global)?, file).await?;
    let note = "A restore also needs the master key, which is no part of it.";
    let words = format!("Wrote {}. {note}", file.display());
    report(global, &json!({"file": file.to_string_lossy()}), &words)
}

pub(super) async fn restore(global: &Global, file: &Path, replace: bool) -> Outcome {
    let unfinished = effectgate::restore(&config(global)?, file, replace).await?;
    let words = format!(
        "Restored. {unfinished} calls were unfinished, and may have been sent since: `effectgate calls --state unknown`.\n\
         Calls made after the backup are forgotten, so a retry of one would be sent again.\n\
         Check `effectgate token list`, and revoke any token that ended after the backup and is listed as suspended.\n\
         Writes are held and issued tokens are suspended until you run `effectgate restore --release`."
    );
    report(global, &json!({"unfinished": unfinished, "writes_held": true}), &words)
}

pub(super) async fn release(global: &Global) -> Outcome {
    let gate = open(global, Opener::Decide).await?;
    gate.release_writes().await?;
    gate.close().await;
    report(global, &json!({"writes_held": false}), "Writes go out and issued tokens work again.")
}

pub(super) async fn rotate_key(global: &Global, new: Option<String>) -> Outcome {
    let retired = effectgate::rotate_key(&config(global)?, new).await?;
    let next = match &retired {
        Some(file) => format!(
            "Earlier backups need the old key, which is now {}; move it somewhere safe.",
            file.display()
        ),
        None => {
            "Have `master_key` give it, on every node. Earlier backups need the old key.".to_owned()
        }
    };
    let words = format!("Everything is sealed with the new key. {next}");
    let old_key_file = retired.map(|it| it.to_string_lossy().into_owned());
    report(global, &json!({"rotated": true, "old_key_file": old_key_file}), &words)
}

pub(super) fn config(global: &Global) -> Result<Config, Failure> {
    refuse_url(global).and_then(|()| accepted::load(global))
}

pub(super) fn refuse_url(global: &Global) -> Result<(), Failure> {
    if global.url.as_ref().is_some_and(|url| !url.is_empty()) {
        let message = "this command needs the gate's own configuration; run it there, without --url or EFFECTGATE_URL";
        return Err(Failure::usage(message));
    }
    Ok(())
}

pub(super) async fn open(global: &Global, opener: Opener) -> Result<Gate, Failure> {
    open_for_command(global, Gate::builder(config(global)?), opener).await
}

pub(super) fn report(global: &Global, value: &Value, words: &str) -> Outcome {
    if global.json {
        render::print_json(value)
    } else {
        render::print(words)
    }
    Ok(Exit::Succeeded)
}
