//! What the tools of one `sandbox` source share.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_sandbox::{Quota, Sandbox, Spec, Workspace};
use tokio::sync::Mutex;

/// For how long it is believed that isolation cannot be had. The operator may be mending that.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);

pub(crate) struct Yard {
    pub(crate) source: String,
    /// Covers its settings.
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
}

/// The limits that are in force, or why commands cannot be isolated.
type Probe = Result<Vec<String>, Error>;

impl Yard {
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

    pub(crate) fn workspace(&self, tenant: &str, agent: &str) -> Workspace {
        let (base, layout) = &self.workspaces;
        let path = base.join(
            layout.replace("{tenant}", &as_folder(tenant)).replace("{agent}", &as_folder(agent)),
        );
        Workspace { path, quota: self.quota }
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
