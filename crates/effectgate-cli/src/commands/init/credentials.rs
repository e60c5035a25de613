//! Where the credentials of new sources go.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, IsTerminal};

use effectgate::Gate;
use serde_json::{Value, json};

use super::new_sources::unique;
use crate::cli::SecretPlace;
use crate::commands::secrets::ask_for_secret;
use crate::exit::Failure;
use crate::mcp_clients::Variables;
use crate::render;

/// The longest stem of a name in the vault. It leaves room for a number within 64 characters.
const MAX_STEM: usize = 60;

#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) place: SecretPlace,
    /// The names that a vault has, or that the configuration uses already.
    taken: Vec<String>,
    /// What goes into the vault, by name. The user has yet to give one that has no value.
    vault: BTreeMap<String, Option<String>>,
    pub(super) variables: Variables,
}

impl Credentials {
    /// `existing` is the configuration so far, and `stored` are the names that its vaults have.
    pub(super) fn new(place: SecretPlace, existing: &Value, stored: Vec<String>) -> Self {
        let names =
            render::leaves(existing).into_iter().filter(|(path, _)| path.ends_with(".vault"));
        let taken =
            names.filter_map(|(_, name)| name.as_str().map(str::to_owned)).chain(stored).collect();
        Self { place, taken, vault: BTreeMap::new(), variables: Variables::new() }
    }

    /// Gets the API credential of `source` from the user, and gives the reference to it. It may be in any of
    /// `variables`, of which the first is the one that the configuration names.
    pub(super) fn ask(
        &mut self,
        source: &str,
        what: &str,
        variables: &[String],
    ) -> Result<Value, Failure> {
        let named = variables.first().cloned().unwrap_or_default();
        if self.place == SecretPlace::Env {
            return Ok(self.in_variable(named, None));
        }
        let mut found = variables.iter().find_map(|name| Some((name, variable(name)?)));
        if io::stdin().is_terminal() {
            let otherwise = found
                .as_ref()
                .map_or("leaves it for later".into(), |(name, _)| format!("takes {name}"));
            let typed = ask_for_secret(&format!(
                "The {what} for {source} (not shown; Enter {otherwise}): "
            ))
            .map_err(Failure::because("the credential cannot be read"))?;
            if !typed.trim().is_empty() {
                return Ok(self.in_vault(source, Some(typed), &named));
            }
        }
        Ok(self.in_vault(source, found.take().map(|(_, value)| value), &named))
    }

    /// The reference to a secret in the vault. With no `value` yet, `variable` stands in until there is one.
    pub(super) fn in_vault(&mut self, stem: &str, value: Option<String>, variable: &str) -> Value {
        let is_taken =
            |name: &str| self.vault.contains_key(name) || self.taken.iter().any(|it| it == name);
        let name = unique(&stem.chars().take(MAX_STEM).collect::<String>(), is_taken);
        let reference = match value {
            Some(_) => json!({"vault": name}),
            None => json!({"vault": name, "env": variable}),
        };
        self.vault.insert(name, value);
        reference
    }

    /// The reference to a secret that the client hands to the gate: `value`, or else its own variable.
    pub(super) fn in_variable(&mut self, variable: String, value: Option<String>) -> Value {
        let reference = json!({"env": variable});
        self.variables.insert(variable, value);
        reference
    }

    pub(super) fn has_values(&self) -> bool {
        self.values().next().is_some()
    }

    /// A line for the user, if anything goes into the vault.
    pub(super) fn report(&self) -> String {
        let names: Vec<_> = self.values().map(|(name, _)| format!("`{name}`")).collect();
        match names.is_empty() {
            true => String::new(),
            false => format!(
                "The vault, which lies with the gate's data, now has {}.\n",
                names.join(", ")
            ),
        }
    }

    pub(super) async fn store(&self, gate: &Gate) -> Result<(), Failure> {
        for (name, value) in self.values() {
            let stored = gate.operator().set_secret(None, name, value.clone()).await;
            stored.map_err(|why| {
                Failure::usage(format!("`{name}` cannot go into the vault: {}", why.message))
            })?;
        }
        Ok(())
    }

    /// How the user gives the credentials that are still missing.
    pub(super) fn steps(&self, command: &str) -> Vec<String> {
        let missing = self.vault.iter().filter(|(_, value)| value.is_none());
        let to_store = missing.map(|(name, _)| {
            format!(
                "Store the credential, which this command asks for:\n{command} secret set {name}"
            )
        });
        let unset = self.variables.iter().filter(|(_, value)| value.is_none());
        let to_set =
            unset.map(|(name, _)| format!("Set {name} to the credential, wherever the gate runs."));
        to_store.chain(to_set).collect()
    }

    fn values(&self) -> impl Iterator<Item = (&String, &String)> {
        self.vault.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }
}

/// The names of every tenant's secrets. A new source that took one would send that secret, or replace it.
pub(super) async fn stored_names(gate: &Gate) -> Result<Vec<String>, Failure> {
    let (operator, mut names) = (gate.operator(), Vec::new());
    for tenant in operator.tenants().await? {
        names.extend(operator.secrets(Some(&tenant)).await?.into_iter().map(|it| it.name));
    }
    Ok(names)
}

/// A variable that is empty is one that is not set.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
