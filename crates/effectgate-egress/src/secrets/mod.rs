//! The secrets that one configuration names: fetched when they are needed, and then known.

mod source;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::secret::{Scrubber, Secret};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use url::Url;

pub use self::source::SecretSource;

/// How long a failure answers for the calls that queued up behind it.
const FAILURE_LIFETIME: Duration = Duration::from_millis(250);

/// Fetches each secret, one fetch at a time, and remembers it so that it can be removed from outputs.
#[derive(Default)]
pub struct Secrets {
    named: Vec<SecretSource>,
    surveyed: OnceCell<()>,
    fetched: Mutex<HashMap<SecretSource, Arc<tokio::sync::Mutex<Option<Fetched>>>>>,
    known: Mutex<Known>,
}

struct Fetched {
    at: Instant,
    result: Result<Secret, String>,
}

#[derive(Default)]
struct Known {
    /// Each source's last value, and the one before it, which may still work.
    values: HashMap<Option<SecretSource>, Vec<Secret>>,
    scrubber: Scrubber,
}

impl Secrets {
    /// It fetches nothing yet.
    pub fn new(named: Vec<SecretSource>) -> Self {
        Self { named, ..Self::default() }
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
        let result = source
            .fetch()
            .await
            .and_then(|secret| self.learn(Some(source), &secret).map(|()| secret));
        *last = Some(Fetched { at: Instant::now(), result: result.clone() });
        result
    }

    /// Removes `master_key`, every named variable and file, and what commands have given so far. No
    /// command is run just for this.
    pub async fn scrubber(&self, master_key: &Secret) -> Scrubber {
        let survey = async || {
            let _ = self.learn(None, master_key);
            for source in &self.named {
                if matches!(source, SecretSource::Env(_) | SecretSource::File(_)) {
                    // What cannot be had cannot leak.
                    let _ = self.fetch(source).await;
                }
            }
        };
        self.surveyed.get_or_init(survey).await;
        self.known.lock().scrubber.clone()
    }

    /// An upstream has refused it, so its next use fetches it afresh.
    pub(crate) fn forget(&self, source: &SecretSource) {
        let slot = self.fetched.lock().get(source).cloned();
        // If the lock is taken, a fetch is under way already.
        if let Some(mut last) = slot.as_ref().and_then(|slot| slot.try_lock().ok()) {
            *last = None;
        }
    }

    fn learn(&self, source: Option<&SecretSource>, secret: &Secret) -> Result<(), String> {
        let Known { values, scrubber } = &mut *self.known.lock();
        let own = values.entry(source.cloned()).or_default();
        if own.first() == Some(secret) {
            return Ok(());
        }
        own.insert(0, secret.clone());
        own.truncate(2);
        let password =
            |url: &Secret| Some(Secret::new(Url::parse(url.expose()).ok()?.password()?.to_owned()));
        let passwords: Vec<_> = values.values().flatten().filter_map(password).collect();
        let all = values.values().flatten().chain(&passwords).filter(|it| it.is_distinctive());
        *scrubber = Scrubber::new(all).map_err(|why| why.to_string())?;
        Ok(())
    }
}
