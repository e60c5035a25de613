//! Arguments that take a reference to a captured secret, and filling them in.

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::json::{Path, each_string};
use effectgate_core::ledger::{SecretInfo, SecretKind};
use effectgate_core::policy::Selector;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fixed;
use effectgate_core::secret::{REFERENCE_PREFIX, Secret, is_reference};
use effectgate_store::Vault;
use serde_json::Value;

use super::offer::Offer;
use super::{CatalogTool, argument_path};
use crate::config::{SecretArgumentEntry, TextOr};

/// An argument that the operator has marked as taking a reference to a secret.
#[derive(Clone)]
pub(crate) struct SecretArgument {
    pub(crate) path: Vec<String>,
    /// The tools whose secrets the argument takes. Without any, a secret stays with the source that gave it.
    from: Option<Selector>,
}

impl SecretArgument {
    pub(super) fn new(entry: &TextOr<SecretArgumentEntry>) -> Self {
        let (name, from) = match entry {
            TextOr::Text(name) => (name, None),
            TextOr::Map(SecretArgumentEntry { argument, from }) => {
                (argument, Some(Selector::new(from)))
            }
        };
        Self { path: argument_path(name), from }
    }

    /// This argument as `operation` advertises it, if it has it. Within a map or a list, only that container must be declared.
    pub(super) fn within(&self, operation: &dyn Offer) -> Option<Self> {
        // A name that several places share means none of them.
        let meant: Vec<_> =
            operation.spellings().into_iter().filter(|(own, _)| self.path == [*own]).collect();
        let alias = meant.first().copied().filter(|_| meant.len() == 1 && self.path != ["body"]);
        let path = alias.map_or_else(
            || operation.keys_of(&self.path),
            |(_, advertised)| vec![advertised.to_owned()],
        );
        let place = Fixed { path: path.iter().take(2).cloned().collect(), value: Value::Null };
        let is_declared = place.is_declared_by(&operation.input_schema());
        is_declared.then(|| Self { path, from: self.from.clone() })
    }
}

impl CatalogTool {
    /// A proposal's arguments with secrets in the place of their references, and those secrets. None if
    /// they have no reference.
    pub(crate) fn fill(
        &self,
        proposal: &Proposal,
        vault: &Vault,
    ) -> Result<Option<(Value, Vec<Secret>)>, Error> {
        let places = self.secret_arguments();
        if places.is_empty() {
            return Ok(None);
        }
        let (mut arguments, mut secrets, mut unusable) =
            (proposal.arguments().clone(), Vec::new(), None);
        each_string(&mut arguments, &Path::Root, &mut |path, reference| {
            // As part of a longer text, it would go out as it is, and the service would take it for the secret.
            let here = || places.iter().filter(|it| it.path == path.names());
            let is_amid_text = reference.contains(REFERENCE_PREFIX) && here().next().is_some();
            if !is_reference(reference) && !is_amid_text {
                return;
            }
            let takes = |tool: &str| {
                let is_own = tool.split('_').next() == Some(&self.policy.source);
                here().any(|it| it.from.as_ref().map_or(is_own, |from| from.selects(tool)))
            };
            let is_usable = |SecretInfo { kind, by, tool, .. }: &SecretInfo| {
                *kind == SecretKind::Captured
                    && by == proposal.agent()
                    && tool.as_deref().is_some_and(takes)
            };
            match vault.get(reference).filter(|(record, _)| is_usable(&record.info)) {
                Some((_, contents)) => {
                    contents.value.expose().clone_into(reference);
                    secrets.push(contents.value.clone());
                }
                None => unusable = Some(path.to_string()),
            }
        });
        match unusable {
            Some(path) => Err(with_hint(
                Code::InvalidArguments,
                format!("{path}: this is no reference of yours that this argument takes"),
                "Nothing was sent. Give, as the whole value, a reference from one of your own calls, to a tool that the operator has allowed here.",
            )),
            None => Ok((!secrets.is_empty()).then_some((arguments, secrets))),
        }
    }

    pub(crate) fn takes_secrets(&self) -> bool {
        !self.secret_arguments().is_empty()
    }

    pub(crate) fn secret_arguments(&self) -> &[SecretArgument] {
        self.overrides.as_ref().map_or(&[], |overrides| &overrides.secret_arguments)
    }
}
