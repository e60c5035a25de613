//! Gathering what a call is sent with, from the gate's own knowledge alone.

use std::sync::Arc;

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::proposal::Proposal;
use effectgate_core::secret::Scrubber;
use effectgate_egress::{Context, Keyring};
use effectgate_store::{MAX_SECRETS, Vault};

use super::Engine;
use crate::catalog::Entry;
use crate::revision::Revision;
use crate::tokens::random;

impl Engine {
    /// The context of a call that will not be stored, has no listener and is in no plan. An error means
    /// `not_sent`.
    pub(super) async fn context(
        &self,
        revision: &Revision,
        tool: &Entry,
        id: CallId,
        proposal: &Proposal,
    ) -> Result<Context, Error> {
        revision.secrets.expect_reply(&tool.policy.source).await;
        let vault = self.vault_for(tool, proposal).await?;
        let mut scrubber = self.scrubber(revision, &vault).await;
        for name in revision.secrets.vault_names(&tool.policy.source) {
            scrubber = scrubber.and(&self.store.foreign_scrubber(proposal.tenant(), name).await?);
        }
        let mut filled = None;
        if let Some((arguments, secrets)) = tool.fill(proposal, &vault)? {
            // The cause could quote the secret.
            let misfit = || {
                error(
                    Code::InvalidArguments,
                    "a secret cannot be written where its reference stands",
                )
            };
            filled = tool.request(&arguments, proposal.key()).map_err(|_| misfit())?;
            scrubber = scrubber.and(&Scrubber::new(&secrets).map_err(|_| misfit())?);
        }
        Ok(Context {
            id,
            tool: tool.policy.name.clone(),
            keyring: self.keyring(proposal.tenant()),
            vault,
            scrubber,
            rules: Arc::clone(tool.replies()),
            entropy: None,
            filled,
            allowance: None,
            listener: None,
            cutoff: self.cutoff.child_token(),
        })
    }

    /// The tenant's secrets. An error is a reference in `proposal` that cannot be used.
    pub(super) async fn vault_for(
        &self,
        tool: &Entry,
        proposal: &Proposal,
    ) -> Result<Arc<Vault>, Error> {
        let vault = self.store.vault(proposal.tenant()).await?;
        if tool.fill(proposal, &vault).is_ok() {
            return Ok(vault);
        }
        // Another node may have captured it just now.
        let vault = self.store.fresh_vault(proposal.tenant()).await?;
        tool.fill(proposal, &vault).map(|_| vault)
    }

    /// Removes the configuration's secrets, and those in `vault`.
    pub(super) async fn scrubber(&self, revision: &Revision, vault: &Vault) -> Scrubber {
        revision.secrets.scrubber(self.store.master_key()).await.and(&vault.scrubber())
    }

    pub(crate) fn keyring(&self, tenant: &str) -> Keyring {
        Keyring { store: self.store.clone(), tenant: tenant.to_owned() }
    }
}

/// What a stored call to `tool` makes its references from. It is refused now if there would be no
/// room for them, since afterwards a secret would be lost.
pub(super) fn entropy(tool: &Entry, vault: &Vault) -> Result<Option<u128>, Error> {
    match tool.captures() {
        true if vault.is_full() => Err(vault_full()),
        true => Ok(Some(u128::from_ne_bytes(random()?))),
        false => Ok(None),
    }
}

pub(crate) fn vault_full() -> Error {
    let message = format!("the tenant's vault has its limit of {MAX_SECRETS} secrets");
    with_hint(Code::TooLarge, message, "An admin can remove some, with `effectgate secret remove`.")
}
