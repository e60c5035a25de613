//! Changing the active revision.

mod outline;

use std::sync::Arc;

use effectgate_core::error::Error;
use effectgate_core::ledger::{Activate, Compare, Comparison, Replaces, Reviewed};
use effectgate_core::policy::Selector;
use effectgate_core::text::suggest;
use effectgate_store::Filter;

use self::outline::outline;
use super::approvals::recount::recount;
use super::approvals::review::review_unsent;
use crate::config::{Acceptance, SetupError, acceptance_at_a_glance};
use crate::node::Node;
use crate::node::opener::by_this_user;
use crate::revision::Revision;

/// The keys of the configuration that are read only at the start.
const FIXED_KEYS: [&str; 5] = ["listen", "tls", "data", "database", "master_key"];

/// Reads the file again. A faulty one changes nothing.
pub(crate) async fn reload(node: &Node) -> Result<(), SetupError> {
    let (old, revision) = (node.revision(), node.reread().await?);
    for key in FIXED_KEYS.iter().filter(|key| old.config.plain[key] != revision.config.plain[key]) {
        tracing::warn!("`{key}` has changed, which takes a restart");
    }
    if acceptance_at_a_glance(&revision.config) == Acceptance::Changed {
        tracing::warn!(
            "the configuration's files have changed, and the accepted copy stays in use; `effectgate activate` shows the change"
        );
    }
    if node.setup.clustered && node.refresh().await.settings.revision != Some(revision.digest) {
        return Err(SetupError::new(
            "the file is not the cluster's active configuration; `effectgate activate` makes it so",
        ));
    }
    let replaces = if node.setup.clustered { Replaces::Only(None) } else { Replaces::Any };
    let occasion = format!("{} reload", node.setup.opener.name());
    activate(node, revision, replaces, &occasion).await.map(drop).map_err(SetupError::new)
}

/// Activates the loaded revision, if the program that opens the gate may.
pub(crate) async fn activate_at_start(node: &Node) -> Result<(), Error> {
    let opener = node.setup.opener;
    match opener.replaces(node.setup.clustered) {
        Some(replaces) => {
            let occasion = format!("{} start", opener.name());
            activate(node, node.revision(), replaces, &occasion).await.map(drop)
        }
        None => node.check_in().await.map(drop),
    }
}

/// How `revision` differs from the active one; none if it is the active one.
pub(crate) async fn compare(node: &Node, revision: &Revision) -> Result<Option<Comparison>, Error> {
    let outline = Arc::new(outline(revision));
    node.store.query(Compare { revision: revision.digest, outline }).await
}

/// Loads `revision`, makes it the active one if it `replaces` that, and says whether it is active. If so,
/// unsent calls that it changes or denies are cancelled. The audit log gives the `occasion`.
pub(crate) async fn activate(
    node: &Node,
    revision: Arc<Revision>,
    replaces: Replaces,
    occasion: &str,
) -> Result<bool, Error> {
    let digest = revision.digest;
    {
        let _revising = node.revising.lock().await;
        let settings = node.store.due_work(revision.config.file.retention.0).await?.settings;
        // It keeps every other node from committing, so a mere start does it only where it must.
        let is_needed = match settings.revision == Some(digest) {
            true => !settings.has_outline,
            false => replaces.allows(settings.revision),
        };
        if is_needed {
            let (outline, how) = (Arc::new(outline(&revision)), by_this_user(occasion));
            node.store.execute(Activate { revision: digest, outline, replaces, how }).await?;
        }
        node.install(revision, &node.db_snapshot()).await;
    }
    let (settings, revision) = (node.check_in().await?.settings, node.revision());
    if settings.revision != Some(revision.digest) {
        return Ok(false);
    }
    warn_of_tenants(node, &revision);
    if !node.setup.temporary {
        revision.catalog.sources.values().for_each(|it| it.source.activated());
    }
    // Rust tools are no part of the revision, so they may have changed while it has not.
    if !settings.reviewed || !node.setup.rust_tools.is_empty() {
        // First, so that a call whose approver has gone waits again and is not cancelled.
        let is_recounted = recount(node, None).await.is_ok();
        if review_unsent(node, &revision, Filter::default()).await && is_recounted {
            // If this is lost, the next start only reviews them again.
            let _ = node.store.execute(Reviewed(revision.digest)).await;
        }
    }
    Ok(revision.digest == digest)
}

/// Not an error, since the tenant may yet be added. But a slip would switch its rule off.
fn warn_of_tenants(node: &Node, revision: &Revision) {
    let snapshot = node.db_snapshot();
    let known = || revision.tenants().chain(snapshot.directory.tenants.iter().map(String::as_str));
    for name in revision.config.file.policy.iter().flat_map(|rule| rule.tenants.iter().flatten()) {
        let selector = Selector::new([&name.value]);
        if !known().any(|tenant| selector.selects(tenant)) {
            let message =
                format!("there is no tenant `{}`; {}", name.value, suggest(&name.value, known()));
            tracing::warn!("{}", revision.config.error(name, message));
        }
    }
}
