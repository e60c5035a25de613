//! Keeping an issuer's keys, so that neither a busy agent nor a forger has the provider asked often.

use std::sync::Arc;
use std::time::{Duration, Instant};

use effectgate_core::http::is_loopback;
use parking_lot::Mutex;
use url::Url;

use super::{Keys, ProviderClient};

/// The least time between two fetches.
pub(super) const PAUSE: Duration = Duration::from_secs(5);

pub(super) struct KeyCache {
    client: ProviderClient,
    issuer: Url,
    jwks_url: Option<Url>,
    allow_private: bool,
    /// Keys are never used for longer. They are fetched again half-way, so a short outage goes unnoticed.
    ttl: Duration,
    /// The keys, and when they were asked for.
    kept: Mutex<Option<(Instant, Arc<Keys>)>>,
    /// When the last fetch ended. Whoever is fetching holds it.
    tried: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl KeyCache {
    pub(super) fn new(
        issuer: Url,
        jwks_url: Option<Url>,
        allow_private: bool,
        ttl: Duration,
    ) -> Result<Arc<Self>, String> {
        check_secure(jwks_url.as_ref().unwrap_or(&issuer), allow_private)?;
        let written = jwks_url.iter().chain([&issuer]).cloned().collect();
        let client = ProviderClient::new(written, allow_private);
        let (kept, tried) = Default::default();
        Ok(Arc::new(Self { client, issuer, jwks_url, allow_private, ttl, kept, tried }))
    }

    /// The issuer's keys. It waits for the provider only if no cached keys may be used.
    pub(super) async fn get(self: &Arc<Self>) -> Option<Arc<Keys>> {
        let Some(keys) = self.younger_than(self.ttl) else { return self.refresh().await };
        if self.younger_than(self.ttl / 2).is_none()
            && let Ok(tried) = Arc::clone(&self.tried).try_lock_owned()
            && self.is_due(*tried)
        {
            tokio::spawn(Arc::clone(self).renew(tried));
        }
        Some(keys)
    }

    /// The keys after another fetch, unless there has just been one.
    pub(super) async fn refresh(self: &Arc<Self>) -> Option<Arc<Keys>> {
        let asked = Instant::now();
        let tried = Arc::clone(&self.tried).lock_owned().await;
        if tried.is_none_or(|at| at < asked) && self.is_due(*tried) {
            // In a task, so that a caller who hangs up cannot end the fetch and escape the pause.
            let _ = tokio::spawn(Arc::clone(self).renew(tried)).await;
        }
        self.younger_than(self.ttl)
    }

    fn younger_than(&self, age: Duration) -> Option<Arc<Keys>> {
        let kept = self.kept.lock();
        kept.as_ref().filter(|(at, _)| at.elapsed() < age).map(|(_, keys)| Arc::clone(keys))
    }

    fn is_due(&self, tried: Option<Instant>) -> bool {
        tried.is_none_or(|at| at.elapsed() >= PAUSE.min(self.ttl / 2))
    }

    async fn renew(self: Arc<Self>, mut tried: tokio::sync::OwnedMutexGuard<Option<Instant>>) {
        let asked = Instant::now();
        match self.fetch().await {
            Ok(keys) => *self.kept.lock() = Some((asked, Arc::new(keys))),
            Err(why) => tracing::warn!(issuer = %self.issuer, "cannot fetch its keys: {why}"),
        }
        *tried = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<Keys, String> {
        let url = match &self.jwks_url {
            Some(url) => url.clone(),
            None => {
                let discovered = self.client.discover(&self.issuer, &["jwks_uri"]).await?;
                let url = discovered["jwks_uri"].as_str().unwrap_or_default();
                Url::parse(url).map_err(|why| why.to_string())?
            }
        };
        check_secure(&url, self.allow_private)?;
        let set = self.client.get(url.as_str()).await?;
        set["keys"].is_array().then(|| Keys::read(&set)).ok_or("its answer is not a JWK set".into())
    }
}

/// Whoever can alter the keys on their way can be any of the issuer's agents.
fn check_secure(url: &Url, allow_private: bool) -> Result<(), String> {
    if url.scheme() == "https" || is_loopback(url) || allow_private {
        return Ok(());
    }
    Err("its keys would come over plain HTTP; use `https`, or `allow_private: true` on a network that you trust".into())
}
