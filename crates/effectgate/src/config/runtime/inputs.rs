//! What the gate loads or runs for hosted agents.

use std::path::{Path, PathBuf};

use effectgate_sandbox::{SHARED, WORKSPACE};

use super::{HOSTED, RuntimeEntry};
use crate::config::inputs::{Code, Command, Project};
use crate::config::{Config, Input, SandboxEntry};

impl Config {
    pub(in crate::config) fn inputs_of_runtimes(&self) -> Vec<Input> {
        let authorities = self.host_tls().filter_map(|tls| tls.ca.as_ref());
        let mut inputs: Vec<_> = authorities
            .map(|ca| Input::file(self.folder.join(ca), "the CA file of a hosted agent's host"))
            .collect();
        for (name, agent) in &self.file.agents {
            let owner = format!("the agent `{}`", name.0);
            let all = |command: &Command<'_>, sandbox: &SandboxEntry| {
                [command.inputs(&owner), sandbox.inputs(self, &owner)].concat()
            };
            inputs.extend(agent.runtime.iter().flat_map(|it| it.value.with_command(self, all)));
        }
        inputs
    }

    /// The inputs in the project that the command of the hosted agent `name` loads or runs. It blocks.
    pub(in crate::config) fn code_of_agent(&self, name: &str, project: &Project) -> Vec<Code> {
        let agent = self.file.agents.iter().find(|(key, _)| key.0 == name);
        let Some(runtime) = agent.and_then(|(_, agent)| agent.runtime.as_ref()) else {
            return Vec::new();
        };
        let owner = format!("the agent `{name}`");
        runtime.value.with_command(self, |command, _| project.code(command, &owner))
    }
}

impl RuntimeEntry {
    /// What `list` finds in the runtime's `command`, which names files by their paths in its sandbox.
    fn with_command<T>(
        &self,
        config: &Config,
        list: impl FnOnce(&Command<'_>, &SandboxEntry) -> Vec<T>,
    ) -> Vec<T> {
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
        list(&command, &sandbox)
    }
}
