//! Gathering what a call is sent with, from the gate's own knowledge alone.

use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::CallId;
use effectgate_core::error::{Code, Error, error, with_hint};
use effectgate_core::proposal::Proposal;
use effectgate_core::secret::Scrubber;
use effectgate_egress::Context;
use effectgate_store::{MAX_SECRETS, Vault};
use serde_json::Map;

use crate::node::Node;
use crate::revision::Revision;
use crate::source::adapter::Job;
use crate::source::tool::CatalogTool;
use crate::tokens::random;

/// The context of a call that will not be stored, has no listener and is in no plan. An error means
/// `not_sent`.
pub(super) async fn context(
    node: &Node,
    revision: &Revision,
    tool: &CatalogTool,
    id: CallId,
    proposal: &Proposal,
) -> Result<Context, Error> {
    revision.secrets.expect_reply(&tool.policy.source).await;
    let vault = vault_for(node, tool, proposal).await?;
    let mut scrubber = node.scrubber(revision, &vault).await;
    for name in revision.secrets.vault_names(&tool.policy.source) {
        scrubber = scrubber.and(&node.store.foreign_scrubber(proposal.tenant(), name).await?);
    }
    let mut filled = None;
    if let Some((arguments, secrets)) = tool.fill(proposal, &vault)? {
        // The cause could quote the secret.
        let misfit = || {
            error(Code::InvalidArguments, "a secret cannot be written where its reference stands")
        };
        filled = Some(tool.action(&arguments, proposal.key()).map_err(|_| misfit())?);
        scrubber = scrubber.and(&Scrubber::new(&secrets).map_err(|_| misfit())?);
    }
    Ok(Context {
        id,
        tool: tool.policy.name.clone(),
        keyring: node.keyring(proposal.tenant()),
        vault,
        scrubber,
        rules: Arc::clone(tool.replies()),
        entropy: None,
        filled,
        allowance: None,
        reader: None,
        listener: None,
        cutoff: node.cutoff.clone(),
    })
}

/// The tenant's secrets. An error is a reference in `proposal` that cannot be used.
pub(super) async fn vault_for(
    node: &Node,
    tool: &CatalogTool,
    proposal: &Proposal,
) -> Result<Arc<Vault>, Error> {
    let vault = node.store.vault(proposal.tenant()).await?;
    if tool.fill(proposal, &vault).is_ok() {
        return Ok(vault);
    }
    // Another node may have captured it just now.
    let vault = node.store.fresh_vault(proposal.tenant()).await?;
    tool.fill(proposal, &vault).map(|_| vault)
}

/// What a stored call to `tool` makes its references from. It is refused now if there would be no
/// room for them, since afterwards a secret would be lost.
pub(super) fn entropy(tool: &CatalogTool, vault: &Vault) -> Result<Option<u128>, Error> {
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

/// The job of a call that has no confirmation, continues no other, and is in no run.
pub(super) fn job(node: &Node, context: Context) -> Job {
    Job {
        context,
        confirmation: None,
        extra_params: Map::new(),
        profile: None,
        attempt: None,
        host: node.host.clone(),
    }
}

/// For how long a call is left to another node, if that node has its session's state. An error is a tool that
/// cannot work here.
pub(super) async fn locate(
    node: &Node,
    tool: &CatalogTool,
    proposal: &Proposal,
) -> Result<Option<Duration>, Error> {
    match tool.traits.is_stateful {
        true => tool.adapter.locate(&*node.host()?, proposal).await,
        false => Ok(None),
    }
}
