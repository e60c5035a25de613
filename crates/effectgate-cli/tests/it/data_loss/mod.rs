//! Nothing that was stored is lost without a word.

mod backups;
mod clock;
mod running_gate;
mod workspaces;

use std::path::PathBuf;

use crate::harness::{Run, Site};

const KEY_FILE: &str = ".effectgate/master.key";

/// Backs the site up, to a file that is alone in its folder.
fn back_up(site: &Site) -> PathBuf {
    let file = backup_path(site);
    site.cli(&format!("backup {}", file.display())).exits(0);
    file
}

fn backup_path(site: &Site) -> PathBuf {
    std::fs::create_dir_all(site.path("backups")).unwrap();
    site.path("backups/backup.db")
}

#[track_caller]
fn assert_says(run: &Run, words: &str) {
    assert!(run.stderr.contains(words), "it does not say `{words}`: {run:#?}");
}
