//! Changing the revision, and what that does to the calls that have not been sent.

use std::sync::Arc;

use effectgate_core::call::State;
use effectgate_core::error::Error;
use effectgate_core::ledger::{Activate, Hold, Record, Reviewed, Tie, Void};
use effectgate_core::policy::{self, Agent, Case, Charge, Selector};
use effectgate_core::text::suggest;
use effectgate_store::{Filter, Input};
use jiff::Timestamp;
use serde_json::Value;

use super::Engine;
use super::send::Errand;
use crate::config::SetupError;
use crate::revision::Revision;

/// How many unsent calls are loaded at a time for review.
const REVIEW_PAGE: usize = 256;

/// The keys of the configuration that are read only at the start.
const FIXED_KEYS: [&str; 5] = ["listen", "tls", "data", "database", "master_key"];

/// How an unsent call stands under a revision.
pub(super) enum Validity {
    /// It would be sent exactly as it was shown, and is not denied.
    Valid(Box<Errand>),
    /// It would not, and so has been cancelled.
    Cancelled,
    /// Its tool is a Rust closure in some other program.
    Foreign,
}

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
        self.activate(revision, !self.setup.clustered).await.map_err(SetupError::new)
    }

    /// Loads `revision`, and makes it the active one if there is none or it is to `replace` that. Unsent
    /// calls that it changes or denies are then cancelled.
    pub(crate) async fn activate(
        &self,
        revision: Arc<Revision>,
        replace: bool,
    ) -> Result<(), Error> {
        {
            let _revising = self.revising.lock().await;
            // It keeps every other node from committing, so a mere start does it only where it must.
            self.store.query(Activate { revision: revision.digest, replace }).await?;
            self.install(revision, &self.contact()).await;
        }
        let (settings, revision) = (self.check_in().await?.settings, self.revision());
        if settings.revision != Some(revision.digest) {
            return Ok(());
        }
        self.warn_of_tenants(&revision);
        for fetched in revision.catalog.take_fetched().into_iter().filter(|_| !self.setup.temporary)
        {
            if let Err(error) = fetched.keep() {
                tracing::warn!(%error, "cannot keep a copy of a description, for when its server is away");
            }
        }
        // Rust tools are no part of the revision, so they may have changed while it has not.
        if (!settings.reviewed || !self.setup.rust_tools.is_empty())
            && self.review_unsent(&revision, Filter::default()).await
        {
            // If this is lost, the next start only reviews them again.
            let _ = self.store.execute(Reviewed(revision.digest)).await;
        }
        Ok(())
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

    /// Checks an unsent call against `revision`, and cancels it if it no longer stands.
    pub(super) async fn review(
        &self,
        revision: &Arc<Revision>,
        record: &Record,
    ) -> Result<Validity, Error> {
        if record.source.is_none() && revision.catalog.get(None, &record.tool).is_none() {
            return Ok(Validity::Foreign);
        }
        let Input { arguments, confirmation, continuation, .. } =
            self.store.input(record.id).await?.unwrap_or_default();
        let reason = match rebuild(revision, record, arguments) {
            Ok(errand) => {
                return Ok(Validity::Valid(Box::new(Errand {
                    confirmation,
                    continuation,
                    ..errand
                })));
            }
            Err(reason) => reason,
        };
        let cancel = Void {
            id: record.id,
            revision: revision.digest,
            pins_version: revision.catalog.pins_version,
            reason,
        };
        self.store.execute(cancel).await??;
        Ok(Validity::Cancelled)
    }

    /// Says whether every unsent call that `filter` finds could be reviewed. One that could not must not
    /// stop the gate, and is reviewed anyway before it is sent.
    pub(super) async fn review_unsent(&self, revision: &Arc<Revision>, filter: Filter) -> bool {
        let of = |state| self.review_all(revision, Filter { state: Some(state), ..filter.clone() });
        of(State::Pending).await & of(State::Ready).await
    }

    async fn review_all(&self, revision: &Arc<Revision>, mut filter: Filter) -> bool {
        let mut complete = true;
        while let Ok(page) = self.store.list(filter.clone(), REVIEW_PAGE).await {
            for record in &page {
                if let Err(error) = self.review(revision, record).await {
                    tracing::warn!(call = %record.id, %error, "cannot check a held call against the configuration");
                    complete = false;
                }
            }
            let Some(last) = page.last() else { return complete };
            filter.before = Some(last.id);
        }
        false
    }

    pub(super) async fn reread(&self) -> Result<Arc<Revision>, SetupError> {
        self.setup.compile(self.revision().config.reread()?).await
    }
}

/// The proposal that `record` was made from, if `revision` makes the very same one and does not deny it.
fn rebuild(
    revision: &Arc<Revision>,
    record: &Record,
    arguments: Value,
) -> Result<Errand, &'static str> {
    let agent = revision.agent(&record.tenant, &record.agent, record.profile.as_deref());
    let agent: &Agent = &agent.as_ref().ok_or("the agent no longer exists")?.policy;
    let tool = revision
        .catalog
        .get(Some(&record.tenant), &record.tool)
        .filter(|tool| agent.sees(&tool.policy));
    let tool = tool.ok_or("the tool no longer exists")?;
    if tool.policy.is_withheld {
        return Err("its server has changed the tool since the call was held");
    }
    let proposal = tool
        .propose_again(agent, record.session.as_deref(), arguments, record.key)
        .ok()
        .filter(|proposal| proposal.digest() == record.digest);
    let proposal = proposal
        .ok_or("the tool's schema, URL or credential is no longer what the call was held with")?;

    let case = Case {
        agent,
        tool: &tool.policy,
        arguments: proposal.arguments(),
        origin: record.origin,
        now: Timestamp::now(),
    };
    let ruling = policy::decide(&revision.rules, case);
    if ruling.check(agent, &tool.policy, record.run.and_then(|tie| tie.ceiling)).is_err() {
        return Err("the call is now denied");
    }
    let lacks_approvers = |hold: &Hold| !hold.meets(&ruling.conditions.quorums);
    if record.state == State::Ready && record.hold.as_ref().is_some_and(lacks_approvers) {
        return Err("the call now needs other approvers than it was held for");
    }
    // One that was handed over has paid already, and one that continues another has been paid for by that.
    let charges = ruling
        .conditions
        .charges
        .into_iter()
        .filter(|_| record.thread.follows.is_none() && !record.is_handed_over);
    let caps = charges.filter(Charge::is_a_cap).collect();
    Ok(Errand {
        caps,
        profile: record.profile.clone(),
        pass: record.run.map(Tie::pass),
        ..Errand::new(revision, agent, tool, Arc::new(proposal))
    })
}
