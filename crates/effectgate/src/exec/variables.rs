//! The environment of a confined command.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::path::Path;

use effectgate_egress::{HostPort, SecretSource};
use effectgate_sandbox::GATE_ADDRESS;
use effectgate_sandbox::exec::OWN_FOLDER;

use super::{Exec, trust};
use crate::config::SetupError;

/// What every command inherits: the terminal, the language, and where the programs on the `PATH` have their own files.
const INHERITED: [&str; 10] = [
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "SHELL",
    "PYENV_ROOT",
    "RUSTUP_HOME",
];

/// What a program is given in place of a key. The gate ignores it, and adds the real one.
const PLACEHOLDER: &str = "effectgate-adds-the-credential";

impl Exec {
    /// The command's variables, when its sources are at `sources`.
    pub fn variables(
        &self,
        sources: &[HostPort],
    ) -> Result<BTreeMap<OsString, OsString>, SetupError> {
        let secrets = in_variables(self.config.secrets());
        if let Some(name) = self.settings.env.iter().find(|name| secrets.contains(&name.value)) {
            let message = format!(
                "`{}` holds a secret of the gate's, which no agent may have; remove it from `exec.env`",
                name.value
            );
            return Err(self.config.error(name, message));
        }
        let mut all = BTreeMap::new();
        let mut set = |name: &str, value: OsString| all.insert(name.into(), value);

        self.placeholders(sources).for_each(|name| drop(set(&name, PLACEHOLDER.into())));
        let (gate, own) = (format!("http://{GATE_ADDRESS}"), Path::new(OWN_FOLDER));
        for (name, value) in trust::proxy_variables(&gate, "localhost", own) {
            set(name, value.into());
        }
        self.client.env.iter().for_each(|(name, value)| drop(set(name, value.into())));
        set("EFFECTGATE_URL", gate.into());
        set("EFFECTGATE_TOKEN", PLACEHOLDER.into());
        set("HOME", self.home.clone().into());
        set("USER", self.user_name().into());
        set("LOGNAME", self.user_name().into());

        let written = self.settings.env.iter().map(|name| name.value.as_str());
        for name in
            INHERITED.into_iter().chain(["PATH"]).chain(self.client.inherited()).chain(written)
        {
            match env::var_os(name) {
                Some(_) if secrets.contains(name) => tracing::warn!(
                    "the client does not get `{name}`, since a source uses it. Log the client in, or keep the source's credential in the vault"
                ),
                Some(value) => drop(set(name, value)),
                None => {}
            }
        }
        for (name, folder) in [("PATH", "bin"), ("PYTHONPATH", "python")] {
            let list = all.entry(name.into()).or_default();
            list.push(if list.is_empty() { "" } else { ":" });
            list.push(own.join(folder));
        }
        Ok(all)
    }

    /// The variables in which programs look for the sources' keys.
    fn placeholders(&self, sources: &[HostPort]) -> impl Iterator<Item = String> {
        let config = &self.config;
        let apis = config.file.sources.iter().filter(|(_, entry)| entry.openapi.is_some());
        let by_source = apis.flat_map(|(name, entry)| {
            let (name, prefix) = (&name.value.0, name.value.0.to_uppercase());
            let usual = ["TOKEN", "API_KEY"].map(|ending| format!("{prefix}_{ending}"));
            in_variables(config.secrets_of(name, entry)).into_iter().chain(usual)
        });
        let by_host =
            sources.iter().filter_map(|it| self.presets.placeholders.get(&it.host.to_string()));
        // A client would take a placeholder for its own key, in place of its login.
        let is_clients = |name: &String| self.client.inherited().any(|own| own == name);
        by_source.chain(by_host.flatten().cloned()).filter(move |name| !is_clients(name))
    }

    pub(super) fn user_name(&self) -> String {
        let is_plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
        env::var("USER").ok().filter(is_plain).unwrap_or_else(|| "agent".to_owned())
    }
}

fn in_variables(secrets: Vec<SecretSource>) -> BTreeSet<String> {
    let name = |secret| if let SecretSource::Env(name) = secret { Some(name) } else { None };
    secrets.into_iter().filter_map(name).collect()
}
