//! Changing the active revision.

use std::sync::Arc;

use effectgate_core::error::Error;
use effectgate_core::ledger::{Activate, Compare, Comparison, Replaces, Reviewed};
use effectgate_core::policy::Selector;
use effectgate_core::text::suggest;
use effectgate_store::Filter;

use super::Engine;
use crate::activation::{by_this_user, outline};
use crate::config::SetupError;
use crate::revision::Revision;

/// The keys of the configuration that are read only at the start.
const FIXED_KEYS: [&str; 5] = ["listen", "tls", "data", "database", "master_key"];

impl Engine {
    /// Reads the file again. A faulty one changes nothing.
    pub(crate) async fn reload(&self) -> Result<(), SetupError> {
        let (old, revision) = (self.revision(), self.reread().await?);
        for key in
            FIXED_KEYS.iter().filter(|key| old.config.plain[key] != revision.config.plain[key])
        {
            tracing::warn!("`{key}` has changed, which takes a restart");
        }
        if self.setup.clustered && self.refresh().await.settings.revision != Some(revision.digest) {
            return Err(SetupError::new(
                "the file is not the cluster's active configuration; `effectgate activate` makes it so",
            ));
        }
        let replaces = if self.setup.clustered { Replaces::Only(None) } else { Replaces::Any };
        let occasion = format!("{} reload", self.setup.opener.name());
        self.activate(revision, replaces, &occasion).await.map(drop).map_err(SetupError::new)
    }

    pub(super) async fn activate_at_start(&self, revision: Arc<Revision>) -> Result<(), Error> {
        let opener = self.setup.opener;
        match opener.replaces(self.setup.clustered) {
            Some(replaces) => {
                let occasion = format!("{} start", opener.name());
                self.activate(revision, replaces, &occasion).await.map(drop)
            }
            None => self.check_in().await.map(drop),
        }
    }

    /// How `revision` differs from the active one; none if it is the active one.
    pub(crate) async fn compare(&self, revision: &Revision) -> Result<Option<Comparison>, Error> {
        let outline = Arc::new(outline(revision));
        self.store.query(Compare { revision: revision.digest, outline }).await
    }

    /// Loads `revision`, makes it the active one if it `replaces` that, and says whether it is active. If so,
    /// unsent calls that it changes or denies are cancelled. The audit log gives the `occasion`.
    pub(crate) async fn activate(
        &self,
        revision: Arc<Revision>,
        replaces: Replaces,
        occasion: &str,
    ) -> Result<bool, Error> {
        let digest = revision.digest;
        {
            let _revising = self.revising.lock().await;
            let settings = self.store.pulse(revision.config.file.retention.0).await?.settings;
            // It keeps every other node from committing, so a mere start does it only where it must.
            let is_needed = match settings.revision == Some(digest) {
                true => !settings.has_outline,
                false => replaces.allows(settings.revision),
            };
            if is_needed {
                let (outline, how) = (Arc::new(outline(&revision)), by_this_user(occasion));
                self.store.execute(Activate { revision: digest, outline, replaces, how }).await?;
            }
            self.install(revision, &self.contact()).await;
        }
        let (settings, revision) = (self.check_in().await?.settings, self.revision());
        if settings.revision != Some(revision.digest) {
            return Ok(false);
        }
        self.warn_of_tenants(&revision);
        for fetched in revision.catalog.take_fetched().into_iter().filter(|_| !self.setup.temporary)
        {
            if let Err(error) = fetched.keep() {
                tracing::warn!(%error, "cannot keep a copy of a description, for when its server is away");
            }
        }
        // Rust tools are no part of the revision, so they may have changed while it has not.
        if !settings.reviewed || !self.setup.rust_tools.is_empty() {
            // First, so that a call whose approver has gone waits again and is not cancelled.
            let is_recounted = self.recount(None).await.is_ok();
            if self.review_unsent(&revision, Filter::default()).await && is_recounted {
                // If this is lost, the next start only reviews them again.
                let _ = self.store.execute(Reviewed(revision.digest)).await;
            }
        }
        Ok(revision.digest == digest)
    }

    /// Not an error, since the tenant may yet be added. But a slip would switch its rule off.
    fn warn_of_tenants(&self, revision: &Revision) {
        let contact = self.contact();
        let known =
            || revision.tenants().chain(contact.directory.tenants.iter().map(String::as_str));
        for name in
            revision.config.file.policy.iter().flat_map(|rule| rule.tenants.iter().flatten())
        {
            let selector = Selector::new([&name.value]);
            if !known().any(|tenant| selector.selects(tenant)) {
                let message = format!(
                    "there is no tenant `{}`; {}",
                    name.value,
                    suggest(&name.value, known())
                );
                tracing::warn!("{}", revision.config.error(name, message));
            }
        }
    }

    pub(super) async fn reread(&self) -> Result<Arc<Revision>, SetupError> {
        self.setup.compile(self.revision().config.reread()?).await
    }
}
