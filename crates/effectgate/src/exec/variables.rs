//! The environment of a confined command.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::Path;

use effectgate_egress::HostPort;
use effectgate_sandbox::GATE_ADDRESS;
use effectgate_sandbox::exec::OWN_FOLDER;

use super::keys::{PLACEHOLDER, in_variables, key_variables};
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

        for name in key_variables(&self.config, &self.presets, sources) {
            // A client would take a placeholder for its own key, in place of its login.
            if self.client.inherited().all(|own| own != name) {
                set(&name, PLACEHOLDER.into());
            }
        }
        let (gate, own) = (format!("http://{GATE_ADDRESS}"), Path::new(OWN_FOLDER));
        for (name, value) in trust::proxy_variables(&gate, &trust::LOOPBACK, own) {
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

    pub(super) fn user_name(&self) -> String {
        let is_plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
        env::var("USER").ok().filter(is_plain).unwrap_or_else(|| "agent".to_owned())
    }
}
