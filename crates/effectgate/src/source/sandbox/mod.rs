//! The `sandbox` source: commands and files, in an isolated copy of an agent's workspace.
//!
//! [`tool`] and [`task`] execute its calls, and [`pool`] has the sandboxes that they run in.

mod journal;
pub(crate) mod load;
mod operation;
pub(crate) mod pool;
mod recovery;
mod task;
mod tool;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error};
use effectgate_sandbox::{Quota, Sandbox, Spec, Workspace};
use tokio::sync::Mutex;

use super::Source;
use super::host::Host;
use crate::config::{self, Vetting};

/// For how long it is believed that isolation cannot be had. The operator may be mending that.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);

/// What the tools of one `sandbox` source share.
pub(crate) struct SandboxSource {
    pub(crate) name: String,
    /// Covers the source's settings.
    pub(crate) binding: Digest,
    pub(crate) spec: Spec,
    /// A folder, and the way from there to one agent's workspace, with `{tenant}` and `{agent}`.
    pub(crate) workspaces: (PathBuf, String),
    pub(crate) quota: Quota,
    pub(crate) max_timeout: Duration,
    pub(crate) idle: Duration,
    pub(crate) max_sandboxes: usize,
    pub(crate) max_of_tenant: usize,
    pub(crate) max_of_agent: usize,
    pub(crate) probed: Mutex<Option<(Instant, Probe)>>,
    pub(crate) vetting: Vetting,
}

/// The limits that are in force, or why commands cannot be isolated.
type Probe = Result<Vec<String>, Error>;

impl SandboxSource {
    pub(crate) async fn probe(&self) -> Probe {
        let mut probed = self.probed.lock().await;
        match &*probed {
            Some((at, probe)) if probe.is_ok() || at.elapsed() < FAILURE_LIFETIME => probe.clone(),
            _ => {
                let probe = Sandbox::probe(&self.spec).await;
                probed.insert((Instant::now(), probe)).1.clone()
            }
        }
    }

    /// Refuses a sandbox whose folders have come to lead elsewhere since the configuration was accepted, or whose
    /// `hosted` agent's code has changed.
    pub(crate) async fn vet(
        &self,
        tenant: &str,
        agent: &str,
        hosted: Option<&str>,
    ) -> Result<effectgate_egress::Variables, Error> {
        let folders =
            self.spec.visible().cloned().chain([self.workspace(tenant, agent).path]).collect();
        let (vetting, hosted) = (self.vetting.clone(), hosted.map(str::to_owned));
        let vetted =
            config::blocking(move || vetting.check_sandbox(folders, hosted.as_deref())).await;
        vetted.map_err(|why| error(Code::Unavailable, why.to_string()))
    }

    pub(crate) fn workspace(&self, tenant: &str, agent: &str) -> Workspace {
        let (base, layout) = &self.workspaces;
        let path =
            layout.replace("{tenant}", &as_folder(tenant)).replace("{agent}", &as_folder(agent));
        Workspace { path: base.join(path), quota: self.quota }
    }
}

#[async_trait]
impl Source for SandboxSource {
    fn binding(&self) -> Digest {
        self.binding
    }

    async fn self_test(&self) -> Option<Probe> {
        Some(self.probe().await)
    }

    fn start(self: Arc<Self>, _: &Arc<dyn Host>, _: &[&str]) {
        tokio::spawn(async move {
            if let Err(why) = self.probe().await {
                tracing::warn!(source = self.name, "{why}");
            }
        });
    }
}

/// An identity provider chooses some agents' names, and none may lead to another's folder.
fn as_folder(name: &str) -> String {
    let spell = |byte: u8| match byte {
        b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().map(spell).collect()
}
