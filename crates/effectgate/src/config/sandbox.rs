//! A source's `sandbox`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::inputs::until_found;
use super::values::Span;
use super::{Config, Input, real};

/// The folder in `data` that has each source's default workspaces, under the source's name.
pub(super) const WORKSPACES: &str = "workspaces";

/// An isolated place for commands, with no network.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxEntry {
    /// The folder that holds the files between commands. Without `{agent}` all agents share it, and with
    /// several tenants it must have `{tenant}`. Default: `workspaces/SOURCE/{tenant}/{agent}` in `data`.
    pub(crate) workspace: Option<String>,
    /// A folder that commands see as `/shared`.
    pub(crate) shared: Option<PathBuf>,
    /// Folders and files that commands see under their own paths. Default: `/usr`, `/bin`, `/sbin`, `/lib*`,
    /// `/etc/alternatives` and `/etc/ld.so.cache`.
    pub(crate) system: Option<Vec<PathBuf>>,
    /// A root file system, in place of `system`. It needs `/bin/sh`.
    pub(crate) root: Option<PathBuf>,
    /// Variables besides `PATH`, `HOME`, `USER`, `LANG` and `EFFECTGATE_URL`. They are text, and never secrets.
    pub(crate) env: BTreeMap<String, String>,
    /// The user and group that commands run as, if the gate is root. Default: `65534`.
    pub(crate) user: Option<u32>,
    /// A cgroup v2 folder that the gate may write, with the `memory` and `pids` controllers. Default: the
    /// gate's parent cgroup, if systemd has delegated it.
    pub(crate) cgroup: Option<PathBuf>,
    /// The most that a command's `timeout_ms` may be. Default: `60s`.
    pub(crate) max_timeout: Span,
    /// How long an unused sandbox is kept. A call that waits for a person counts as use. Default: `30m`.
    pub(crate) idle: Span,
    /// The most sandboxes on one node. Where the source has several tenants, one tenant can have half.
    pub(crate) max_sandboxes: usize,
    /// The most sandboxes on one node for one agent.
    pub(crate) max_agent_sandboxes: usize,
    /// The most processes and threads in one sandbox.
    pub(crate) max_processes: u64,
    /// The most that one sandbox can write. Default: `1GiB`.
    pub(crate) disk: Size,
    /// The most memory for one sandbox, with all of its commands and files. Default: `2GiB`.
    pub(crate) memory: Size,
    /// The largest workspace that is copied in or published. Default: `256MiB`.
    pub(crate) max_workspace_bytes: Size,
    /// The most files in a workspace that is copied in or published.
    pub(crate) max_workspace_files: u32,
}

impl Default for SandboxEntry {
    fn default() -> Self {
        Self {
            workspace: None,
            shared: None,
            system: None,
            root: None,
            env: BTreeMap::new(),
            user: None,
            cgroup: None,
            max_timeout: Span(Duration::from_secs(60)),
            idle: Span(Duration::from_secs(30 * 60)),
            max_sandboxes: 32,
            max_agent_sandboxes: 16,
            max_processes: 256,
            disk: Size(1 << 30),
            memory: Size(2 << 30),
            max_workspace_bytes: Size(256 << 20),
            max_workspace_files: 50_000,
        }
    }
}

impl SandboxEntry {
    /// The folder of the workspaces of the source `name`, and the way from there to one agent's, with
    /// `{tenant}` and `{agent}`.
    pub(crate) fn workspaces(&self, config: &Config, name: &str) -> (PathBuf, String) {
        let Some(written) = &self.workspace else {
            return (config.data().join(WORKSPACES).join(name), "{tenant}/{agent}".to_owned());
        };
        let split = written.find('{').map_or(written.len(), |first| {
            written[..first].rfind('/').map_or(0, |slash| slash + 1)
        });
        (config.folder.join(&written[..split]), written[split..].to_owned())
    }

    /// Where the sandbox's isolation and its commands' programs come from. `owner` is whose sandbox it is.
    pub(super) fn inputs(&self, config: &Config, owner: &str) -> Vec<Input> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&search).filter(|folder| folder.is_absolute());
        let bubblewrap = until_found(folders.map(|folder| folder.join("bwrap")));
        let role = "where the gate looks for bubblewrap on its `PATH`";
        let bubblewrap = bubblewrap.into_iter().map(|place| Input::file(place, role));
        let system = self.system.iter().flatten().chain(&self.root).map(|folder| {
            Input::folder(config.folder.join(folder), format!("the `system` or `root` of {owner}"))
        });
        bubblewrap.chain(system).collect()
    }
}

impl Config {
    /// The folder of each `workspace` that the file gives, and whose it is.
    pub(crate) fn written_workspaces(&self) -> impl Iterator<Item = (PathBuf, String)> {
        self.file.sources.iter().filter_map(|(name, source)| {
            let (name, sandbox) = (&name.value.0, &source.sandbox.as_ref()?.value);
            let role = format!("the workspace of the source `{name}`");
            sandbox.workspace.is_some().then(|| (sandbox.workspaces(self, name).0, role))
        })
    }

    /// The folders in `data` that hold workspaces, named from there. They include the default ones of
    /// sources that the file no longer has. It blocks.
    pub(crate) fn workspaces_in_data(&self) -> std::io::Result<Vec<PathBuf>> {
        let data = real(&self.data());
        let mut folders = Vec::new();
        for (name, source) in &self.file.sources {
            if let Some(sandbox) = &source.sandbox {
                let (folder, _) = sandbox.value.workspaces(self, &name.value.0);
                folders.extend(real(&folder).strip_prefix(&data).map(Path::to_owned));
            }
        }
        if data.join(WORKSPACES).is_dir() {
            for found in fs::read_dir(data.join(WORKSPACES))? {
                // No source's name has a dot, and the folders that a restore sets aside do.
                let name = found?.file_name().into_string().ok().filter(|it| !it.contains('.'));
                folders.extend(name.map(|name| Path::new(WORKSPACES).join(name)));
            }
        }
        Ok(folders)
    }
}

/// A number of bytes, from 1.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Size(pub(crate) u64);

impl TryFrom<Value> for Size {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase);
        let (digits, unit) =
            text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        let units: [(&str, u64); 8] = [
            ("", 1),
            ("b", 1),
            ("kb", 1000),
            ("mb", 1_000_000),
            ("gb", 1_000_000_000),
            ("kib", 1 << 10),
            ("mib", 1 << 20),
            ("gib", 1 << 30),
        ];
        let factor = units.iter().find(|(name, _)| *name == unit.trim()).map(|(_, factor)| *factor);
        let bytes =
            factor.zip(digits.parse().ok()).and_then(|(factor, count)| factor.checked_mul(count));
        let size = bytes.filter(|bytes| (1..1 << 60).contains(bytes)).map(Self);
        size.ok_or("write a size as `512MiB`, `2GiB` or a number of bytes")
    }
}
