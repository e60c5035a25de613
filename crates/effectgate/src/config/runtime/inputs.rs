//! What the gate loads or runs for hosted agents.

use std::path::{Path, PathBuf};

use effectgate_sandbox::{SHARED, WORKSPACE};

use super::{HOSTED, RuntimeEntry};
use crate::config::inputs::Command;
use crate::config::{Config, Input};

impl Config {
    pub(in crate::config) fn inputs_of_runtimes(&self) -> Vec<Input> {
        let authorities = self.host_tls().filter_map(|tls| tls.ca.as_ref());
        let mut inputs: Vec<_> = authorities
            .map(|ca| Input::file(self.folder.join(ca), "the CA file of a hosted agent's host"))
            .collect();
        for (name, agent) in &self.file.agents {
            let owner = format!("the agent `{}`", name.0);
            inputs.extend(agent.runtime.iter().flat_map(|it| it.value.inputs(self, &owner)));
        }
        inputs
    }
}

impl RuntimeEntry {
    /// The inputs of the runtime's `command`, which names them by their paths in its sandbox.
    fn inputs(&self, config: &Config, owner: &str) -> Vec<Input> {
        let Some((program, arguments)) =
            self.command.as_ref().and_then(|it| it.value.split_first())
        else {
            return Vec::new();
        };
        let sandbox = self.sandbox.as_ref().map(|it| it.value.clone()).unwrap_or_default();
        let (base, layout) = sandbox.workspaces(config, HOSTED);
        let mounts = [
            (WORKSPACE, Some(base.join(layout))),
            (SHARED, sandbox.shared.clone()),
            ("/", sandbox.root.clone()),
        ];
        let on_host = |path: PathBuf| {
            let mounted = mounts.iter().find_map(|(place, folder)| {
                Some(config.folder.join(folder.as_ref()?).join(path.strip_prefix(place).ok()?))
            });
            mounted.unwrap_or(path)
        };
        // A sandbox's own `PATH` has only system folders, and the gate's does not apply.
        let variable = |name: &str| match sandbox.env.get(name) {
            None if name == "PATH" => Some("/usr/bin".into()),
            value => value.map(Into::into),
        };
        let command = Command {
            program: Path::new(program),
            arguments,
            folder: Path::new(WORKSPACE),
            variable: &variable,
            on_host: &on_host,
        };
        [command.inputs(owner), sandbox.inputs(config, owner)].concat()
    }
}
