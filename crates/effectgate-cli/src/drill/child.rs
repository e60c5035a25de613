//! The child gate: this very binary, on the replica.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use effectgate::internal::text::clip;
use http::Method;
use parking_lot::Mutex;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use super::unusable_folder;
use crate::client::Remote;
use crate::exit::Failure;

/// How long the child gets to start, and to answer. This is above the longest `wait` that it is asked for.
const PATIENCE: Duration = Duration::from_secs(120);

/// The largest log that is read for its address or its last words, in bytes.
const MAX_LOG_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Child {
    folder: PathBuf,
    config: PathBuf,
    environment: Vec<(String, String)>,
    process: Option<tokio::process::Child>,
    url: String,
    /// By token.
    clients: Mutex<HashMap<String, Arc<Remote>>>,
    kills: usize,
}

impl Child {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..Self::default() }
    }

    pub(super) fn configure(&mut self, config: &Path, environment: Vec<(String, String)>) {
        (self.config, self.environment) = (config.to_owned(), environment);
    }

    /// The folder with all that the child writes: its data, its logs and its temporary files.
    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn kills(&self) -> usize {
        self.kills
    }

    /// Starts the child, and returns once it listens.
    pub(super) async fn start(&mut self) -> Result<(), Failure> {
        let cannot = |why| Failure::usage(format!("the drill cannot start its child gate: {why}"));
        let mut command = Command::new(std::env::current_exe().map_err(cannot)?);
        // `mcp` serves all that `serve` does, and ends with its input. So it ends with the drill even if
        // that is killed outright.
        command.arg("--config").arg(&self.config).arg("mcp").current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        command.stderr(File::create(self.log()).map_err(unusable_folder)?).kill_on_drop(true);
        // An inherited variable could name a real collector, gate or database.
        command.env_clear().envs(self.environment.iter().cloned());
        // With a home of its own, it has no guarded project that the temporary folder could lie in.
        command.env("HOME", &self.folder);
        command.env("TMPDIR", &self.folder).env("EFFECTGATE_LOG", "debug");
        // Nothing can be made there, so it leaves nothing in the user's state folder.
        command.env("XDG_STATE_HOME", "/dev/null");
        // Ctrl-C is for the drill, which would otherwise take the child's end for a fault.
        #[cfg(unix)]
        command.process_group(0);
        self.process = Some(command.spawn().map_err(cannot)?);

        let deadline = Instant::now() + PATIENCE;
        while self.is_running() && Instant::now() < deadline {
            if let Some(address) = address_in(&self.read_log()) {
                self.url = format!("http://{address}");
                self.clients.lock().clear();
                return Ok(());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Err(self.fault("did not start"))
    }

    /// Kills the child as `kill -9` does. The next child starts on the same data.
    pub(super) async fn kill(&mut self) -> Result<(), Failure> {
        if !self.is_running() {
            return Err(self.fault("ended by itself"));
        }
        self.end().await;
        self.kills += 1;
        Ok(())
    }

    /// Ends the child, and returns once it is gone.
    pub(super) async fn end(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill().await;
        }
    }

    /// Sends the child a request, and gives the body of its answer.
    pub(super) async fn ask(
        &self,
        token: &str,
        method: &Method,
        target: &str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let new = || Arc::new(Remote::new(&self.url, token.to_owned()));
        let client = Arc::clone(self.clients.lock().entry(token.to_owned()).or_insert_with(new));
        match timeout(PATIENCE, client.stream(method, target, Vec::new(), body, |_| async {})).await
        {
            Ok(Ok(answer)) => Ok(answer.into_body()),
            _ => Err(self.fault("did not answer")),
        }
    }

    /// An error with its last words, since its log goes with the folder.
    pub(super) fn fault(&self, what: &str) -> Failure {
        let log = self.read_log();
        let last = clip(log.lines().last().unwrap_or("nothing"), 500);
        Failure::usage(format!(
            "the drill's child gate {what}; if the machine is not overloaded or out of space, report this. It last logged: {last}"
        ))
    }

    fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    fn log(&self) -> PathBuf {
        self.folder.join(format!("gate-{}.log", self.kills + 1))
    }

    fn read_log(&self) -> String {
        let is_bounded = fs::metadata(self.log()).is_ok_and(|it| it.len() <= MAX_LOG_BYTES);
        is_bounded.then(|| fs::read_to_string(self.log()).ok()).flatten().unwrap_or_default()
    }
}

/// Where a gate says that it listens, once the whole of that has been written.
fn address_in(log: &str) -> Option<&str> {
    let (_, rest) = log.split_once("listening on http://")?;
    Some(rest.split_once(|it: char| !it.is_ascii_digit() && !".:".contains(it))?.0)
}
