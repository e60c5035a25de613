//! Which configuration is active: who may change that, and showing a change before it is made.

use std::collections::HashSet;
use std::sync::Arc;

use effectgate_core::error::Error;
use effectgate_core::ledger::{Comparison, Replaces};

use super::gate::Gate;
use crate::features::activation;
use crate::features::approvals::review::{Cancellation, cancellations};
use crate::revision::Revision;

/// What activating a gate's configuration would do, for a person to accept.
pub struct Activation {
    gate: Gate,
    /// As it was compiled, so that an edit during the question is not what gets activated.
    revision: Arc<Revision>,
    /// How the configuration differs from the active one; none if they are the same.
    pub comparison: Option<Comparison>,
    /// The unsent calls that would be cancelled.
    pub cancellations: Vec<Cancellation>,
}

impl Activation {
    /// Works out what activating `gate`'s configuration would do, and changes nothing.
    pub async fn preview(gate: &Gate) -> Result<Self, Error> {
        Self::of(gate, gate.node().revision()).await
    }

    async fn of(gate: &Gate, revision: Arc<Revision>) -> Result<Self, Error> {
        let node = gate.node();
        let comparison = activation::compare(node, &revision).await?;
        let is_reviewed = comparison.is_none() && node.db_snapshot().settings.reviewed;
        let cancellations =
            if is_reviewed { Vec::new() } else { cancellations(node, &revision).await? };
        Ok(Self { gate: gate.clone(), revision, comparison, cancellations })
    }

    /// Previews the activation again, for the same configuration.
    pub async fn again(&self) -> Result<Self, Error> {
        Self::of(&self.gate, Arc::clone(&self.revision)).await
    }

    /// Works it out again, and gives that if it would now do something that this one does not show.
    pub async fn outdated_by(&self) -> Result<Option<Self>, Error> {
        let latest = self.again().await?;
        let shown: HashSet<_> = self.cancellations.iter().map(|it| it.id).collect();
        let is_shown = latest.comparison == self.comparison
            && latest.cancellations.iter().all(|it| shown.contains(&it.id));
        Ok((!is_shown).then_some(latest))
    }

    /// Makes the configuration active, and says whether it did. It does not if the active configuration is
    /// no longer the one that it was compared with.
    pub async fn commit(&self) -> Result<bool, Error> {
        let compared = self.comparison.as_ref().map_or(Some(self.revision.digest), |it| it.active);
        let revision = Arc::clone(&self.revision);
        activation::activate(self.gate.node(), revision, Replaces::Only(compared), "activate").await
    }
}

/// How `gate`'s configuration differs from the active one; none if they are the same, or if none is active yet.
pub async fn compare_with_active(gate: &Gate) -> Result<Option<Comparison>, Error> {
    let (active, revision) = (gate.node().db_snapshot().settings.revision, gate.node().revision());
    if active.is_none_or(|active| active == revision.digest) {
        return Ok(None);
    }
    activation::compare(gate.node(), &revision).await
}
