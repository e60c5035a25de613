//! What has become of each operation, for whoever looks after a crash.
//!
//! Each has a file of its own under its call's id. Every stage adds a line, and the claimer's last whole line counts.
//! It holds no command and no output, since it is not sealed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use effectgate_core::call::CallId;
use serde::{Deserialize, Serialize};

use crate::publish::Changes;

/// The folder that has one file for each operation. Every method blocks.
#[derive(Clone, Debug)]
pub struct Journal(pub PathBuf);

/// One line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The process that has the sandbox.
    pub node: String,
    /// How far the operation has got.
    pub stage: Stage,
}

/// How far an operation has got.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The operation has had no effect.
    Prepared,
    /// The operation may have had its effect.
    Started,
    /// The operation may have published some of these changes.
    Publishing(Changes),
    /// The operation's command has ended, with this exit code if it did so by itself.
    Ended(Option<i32>),
}

impl Journal {
    /// Adds a line. One that comes before an effect is on the disk first, or a later look would deny that effect.
    pub fn note(&self, call: CallId, entry: &Entry) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let mut file =
            File::options().create(true).append(true).open(self.0.join(call.to_string()))?;
        file.write_all((serde_json::to_string(entry)? + "\n").as_bytes())?;
        match entry.stage {
            Stage::Started | Stage::Publishing(_) => file.sync_data(),
            Stage::Prepared | Stage::Ended(_) => Ok(()),
        }
    }

    /// The last that a call's claimer noted of it, if this machine has that note.
    ///
    /// Any node can prepare a call and then not get to claim it. So [`Stage::Prepared`] counts only from a node
    /// that `is_claimer`, while no other node can have noted a later stage.
    pub fn last(&self, call: CallId, is_claimer: impl Fn(&str) -> bool) -> Option<Entry> {
        let text = fs::read_to_string(self.0.join(call.to_string())).ok()?;
        let entries = text.lines().filter_map(|line| serde_json::from_str::<Entry>(line).ok());
        let (prepared, mut begun): (Vec<_>, Vec<_>) =
            entries.partition(|entry| matches!(entry.stage, Stage::Prepared));
        begun.pop().or_else(|| prepared.into_iter().find(|entry| is_claimer(&entry.node)))
    }

    /// The calls whose files have not been written for this many seconds.
    pub fn older_than(&self, seconds: u64) -> Vec<CallId> {
        let is_old = |file: &fs::DirEntry| {
            let age =
                file.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            age.is_some_and(|age| age.as_secs() >= seconds)
        };
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().filter(is_old);
        files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect()
    }

    /// Forgets a call that is settled.
    pub fn remove(&self, call: CallId) {
        let _ = fs::remove_file(self.0.join(call.to_string()));
    }
}
