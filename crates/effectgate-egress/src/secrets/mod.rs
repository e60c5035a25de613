//! The secrets that one configuration names: fetched when they are needed, and then known.

mod known;
mod source;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use effectgate_core::secret::{Scrubber, Secret};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::known::Known;
pub use self::source::SecretSource;
use crate::vetting::{Use, Variables, Vet};

/// How long a failure answers for the calls that queued up behind it.
const FAILURE_LIFETIME: Duration = Duration::from_millis(250);

/// How long calls wait for the first run of other sources' commands. One that hangs must not stop them.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often the sources' files are read again while calls are made, and how long a call waits for that.
const REREAD: Duration = Duration::from_secs(1);

/// Fetches each secret, one fetch at a time, and remembers it so that it can be removed from outputs.
#[derive(Default)]
pub struct Secrets {
    named: Vec<SecretSource>,
    by_source: HashMap<String, SourceSecrets>,
    loaded: OnceCell<()>,
    first_runs: OnceLock<FirstRuns>,
    files_read: Mutex<Option<Instant>>,
    fetched: Mutex<HashMap<SecretSource, Arc<tokio::sync::Mutex<Option<Fetched>>>>>,
    known: Mutex<Known>,
    vet: Option<Vet>,
}

/// The secrets of one source of tools.
pub struct SourceSecrets {
    /// Every secret that the source may send.
    pub secrets: Vec<SecretSource>,
    /// The source's replies come from a cassette, so it needs none of its secrets.
    pub is_replayed: bool,
}

/// The one run of each source's commands that makes their values known.
struct FirstRuns {
    began: Instant,
    /// Each token is cancelled when its command has ended.
    ended: HashMap<SecretSource, CancellationToken>,
}

struct Fetched {
    at: Instant,
    result: Result<Secret, String>,
}

impl Secrets {
    /// `named` are all of a configuration's secrets. It fetches nothing yet.
    pub fn new(named: Vec<SecretSource>, by_source: HashMap<String, SourceSecrets>) -> Self {
        Self { named, by_source, ..Self::default() }
    }

    /// Has `vet` asked before a secret is fetched, and before a program that gets these secrets is started.
    pub fn vetted_by(self, vet: Vet) -> Self {
        Self { vet: Some(vet), ..self }
    }

    /// Says why `used` may not go ahead, or else with which variables it does.
    pub(crate) async fn vet(&self, used: Use) -> Result<Variables, String> {
        let Some(vet) = self.vet.clone() else { return Ok(Vec::new()) };
        tokio::task::spawn_blocking(move || vet(&used)).await.map_err(|why| why.to_string())?
    }

    /// Goes on removing what the `earlier` configuration has fetched, as it would a replaced value.
    pub fn succeed(&self, earlier: &Self) {
        if !std::ptr::eq(self, earlier) {
            let retired = earlier.known.lock().as_retired(Timestamp::now());
            self.known.lock().retire(retired);
        }
    }

    /// Fetches what a reply from the source with this name could hold, and the gate does not know yet:
    /// what any source's commands give, and what its files hold by now.
    pub async fn expect_reply(self: &Arc<Self>, name: &str) {
        let own = self.by_source.get(name);
        if own.is_some_and(|it| it.is_replayed) {
            return;
        }
        let FirstRuns { began, ended } = self.first_runs.get_or_init(|| {
            let ended = self.fetch_all(|it| matches!(it, SecretSource::Command { .. }));
            FirstRuns { began: Instant::now(), ended }
        });
        for (command, ended) in ended.iter().filter(|(_, ended)| !ended.is_cancelled()) {
            if own.is_some_and(|it| it.secrets.contains(command)) {
                ended.cancelled().await;
            } else {
                let _ = timeout_at(*began + PATIENCE, ended.cancelled()).await;
            }
        }

        let is_due = {
            let mut read = self.files_read.lock();
            read.take_if(|at| at.elapsed() >= REREAD);
            let is_due = read.is_none();
            read.get_or_insert_with(Instant::now);
            is_due
        };
        if is_due {
            let reads = self.fetch_all(|it| matches!(it, SecretSource::File(_)));
            let all = async {
                for ended in reads.values() {
                    ended.cancelled().await;
                }
            };
            let _ = timeout(REREAD, all).await;
        }
    }

    /// The names under which each tenant's vault has the credentials of the source with this name.
    pub fn vault_names(&self, name: &str) -> impl Iterator<Item = &str> {
        let secrets = self.by_source.get(name).into_iter().flat_map(|it| &it.secrets);
        secrets.filter_map(|secret| match secret {
            SecretSource::Vault { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    /// The value of `source`, which is not the vault. The error names the source and the cause.
    pub async fn fetch(&self, source: &SecretSource) -> Result<Secret, String> {
        let slot = Arc::clone(self.fetched.lock().entry(source.clone()).or_default());
        let mut last = slot.lock().await;
        let is_fresh = |it: &&Fetched| {
            it.at.elapsed() < if it.result.is_ok() { source.lifetime() } else { FAILURE_LIFETIME }
        };
        if let Some(fetched) = last.as_ref().filter(is_fresh) {
            return fetched.result.clone();
        }
        let learn = |secret| self.learn(Some(source), &secret).map(|()| secret);
        let result = match self.vet(Use::Secret(source.clone())).await {
            Ok(variables) => source.fetch(variables).await.and_then(learn),
            Err(why) => Err(format!("{source} is not used, because {why}")),
        };
        *last = Some(Fetched { at: Instant::now(), result: result.clone() });
        result
    }

    /// Removes `master_key`, every named variable and file, what commands have given so far, and the values
    /// that any of them have lately had. No command is run for this.
    pub async fn scrubber(&self, master_key: &Secret) -> Scrubber {
        let load = async || {
            let _ = self.learn(None, master_key);
            for source in self.named.iter().map(|it| it.fallback().unwrap_or(it)) {
                if matches!(source, SecretSource::Env(_) | SecretSource::File(_)) {
                    // What cannot be had cannot leak.
                    let _ = self.fetch(source).await;
                }
            }
        };
        self.loaded.get_or_init(load).await;
        self.known.lock().scrubber(Timestamp::now())
    }

    /// Whether [`Self::fetch`] would give `value` for `source`, without fetching anything.
    pub(crate) fn is_current(&self, source: &SecretSource, value: &Secret) -> bool {
        let fetched = self.fetched.lock();
        let last = fetched.get(source).and_then(|slot| slot.try_lock().ok());
        matches!(last.as_deref(), Some(Some(Fetched { at, result: Ok(last) })) if last == value && at.elapsed() < source.lifetime())
    }

    /// An upstream has refused it, so its next use fetches it afresh.
    pub(crate) fn forget(&self, source: &SecretSource) {
        let slot = self.fetched.lock().get(source).cloned();
        // If the lock is taken, a fetch is under way already.
        if let Some(mut last) = slot.as_ref().and_then(|slot| slot.try_lock().ok()) {
            *last = None;
        }
    }

    /// Starts to fetch the sources' secrets that are wanted. Each token is cancelled when its fetch ends.
    fn fetch_all(
        self: &Arc<Self>,
        is_wanted: fn(&SecretSource) -> bool,
    ) -> HashMap<SecretSource, CancellationToken> {
        let live = self.by_source.values().filter(|it| !it.is_replayed);
        let wanted = live.flat_map(|it| &it.secrets).filter(|it| is_wanted(it));
        let fetches: HashMap<_, _> =
            wanted.map(|it| (it.clone(), CancellationToken::new())).collect();
        for (source, ended) in fetches.clone() {
            let (secrets, ended) = (Arc::clone(self), ended.drop_guard());
            tokio::spawn(async move {
                // A failure is reported to the call that needs the secret.
                let _ = secrets.fetch(&source).await;
                drop(ended);
            });
        }
        fetches
    }

    fn learn(&self, source: Option<&SecretSource>, secret: &Secret) -> Result<(), String> {
        let learned = self.known.lock().learn(source.cloned(), secret, Timestamp::now());
        learned.map_err(|why| why.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_value_is_current_only_until_it_is_refused() {
        let (secrets, source) = (Secrets::default(), SecretSource::Env("PATH".into()));
        let value = secrets.fetch(&source).await.unwrap();
        assert!(secrets.is_current(&source, &value));
        assert!(!secrets.is_current(&source, &Secret::new("another".into())));
        secrets.forget(&source);
        assert!(!secrets.is_current(&source, &value));
    }
}
