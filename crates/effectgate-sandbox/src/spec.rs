//! What the operator says of a sandbox.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

/// Where the gate listens inside every sandbox.
pub const GATE_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7710);

/// How a source's sandboxes are made.
#[derive(Clone, Debug)]
pub struct Spec {
    /// What commands find to run.
    pub system: System,
    /// The folder for `/shared`.
    pub shared: Option<PathBuf>,
    /// More variables.
    pub env: BTreeMap<String, String>,
    /// The user and group that commands run as, if this process is root.
    pub user: u32,
    /// The cgroup to make theirs in, in place of a delegated one.
    pub cgroup: Option<PathBuf>,
    /// What one sandbox may take.
    pub limits: Limits,
}

/// A sandbox's read-only files.
#[derive(Clone, Debug)]
pub enum System {
    /// These folders and files of the host, each under its own path. Those that do not exist are left out.
    Folders(Vec<PathBuf>),
    /// What this folder holds.
    Root(PathBuf),
}

impl Default for System {
    fn default() -> Self {
        let usual = [
            "/usr",
            "/bin",
            "/sbin",
            "/lib",
            "/lib32",
            "/lib64",
            "/etc/alternatives",
            "/etc/ld.so.cache",
        ];
        Self::Folders(usual.map(PathBuf::from).into())
    }
}

/// What one sandbox may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes of files.
    pub disk: u64,
    /// Bytes of memory, for processes and files together.
    pub memory: u64,
    /// Processes and threads.
    pub processes: u64,
}

impl Spec {
    /// Every path of the host that a command can read.
    pub fn visible(&self) -> impl Iterator<Item = &PathBuf> {
        let system = match &self.system {
            System::Folders(folders) => &folders[..],
            System::Root(root) => std::slice::from_ref(root),
        };
        system.iter().chain(&self.shared)
    }
}

impl Limits {
    /// The most bytes of files. They are in memory, and must leave room for the command that removes them.
    pub(crate) fn file_bytes(self) -> u64 {
        self.disk.min(self.memory - (self.memory / 4).min(64 << 20))
    }

    /// The most files and folders. An empty one takes nothing of `disk`, but does take the host's memory.
    pub(crate) fn files(self) -> u64 {
        (self.disk / 4096).max(1024)
    }
}
