//! Limits on a sandbox as a whole, where the gate has been given a cgroup to set them in.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::spec::{Limits, Spec};

const PREFIX: &str = "effectgate-";

/// One sandbox's cgroup.
pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes a sandbox's cgroup; none if the operator has named no parent, and none is delegated. A parent that the
    /// operator has named must work.
    pub(super) fn make(spec: &Spec) -> Result<Option<Self>, String> {
        let Some(named) = &spec.cgroup else {
            return Ok(delegated().and_then(|parent| Self::within(&parent, spec.limits).ok()));
        };
        Self::within(named, spec.limits).map(Some).map_err(|why| {
            format!("the cgroup {} cannot be used: {why}; delegate it to the gate's user, with `memory` and `pids`", named.display())
        })
    }

    /// The file to which a process writes in order to join.
    pub(super) fn procs_file(&self) -> io::Result<File> {
        File::options().write(true).open(self.0.join("cgroup.procs"))
    }

    fn within(parent: &Path, limits: Limits) -> io::Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let controllers = fs::read_to_string(parent.join("cgroup.controllers"))?;
        let has = |wanted| controllers.split_whitespace().any(|it| it == wanted);
        if !has("memory") || !has("pids") {
            return Err(io::Error::other("it lacks a controller"));
        }
        fs::write(parent.join("cgroup.subtree_control"), "+memory +pids")?;
        sweep(parent);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let cgroup = Self(parent.join(format!("{PREFIX}{}-{number}", std::process::id())));
        fs::create_dir_all(&cgroup.0)?;
        fs::write(cgroup.0.join("memory.max"), limits.memory.to_string())?;
        fs::write(cgroup.0.join("pids.max"), limits.processes.to_string())?;
        // A machine without swap has no such file.
        let _ = fs::write(cgroup.0.join("memory.swap.max"), "0");
        Ok(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
        let _ = fs::remove_dir(&self.0);
    }
}

/// A cgroup with processes can have no limited children, so this is the one above the gate's own, as
/// systemd's `Delegate=yes` and `DelegateSubgroup=` arrange.
fn delegated() -> Option<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let parent = Path::new("/sys/fs/cgroup")
        .join(Path::new(own.lines().find_map(|line| line.strip_prefix("0::/"))?).parent()?);
    let mut value = [0; 1];
    (rustix::fs::getxattr(&parent, "user.delegate", &mut value).is_ok() && value == *b"1")
        .then_some(parent)
}

/// Removes the cgroups that a gate which has ended left behind.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
        if owner.is_some_and(|id| !Path::new("/proc").join(id).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_set_only_where_both_controllers_are() {
        let (parent, limits) =
            (tempfile::tempdir().unwrap(), Limits { disk: 1, memory: 2048, processes: 7 });
        fs::write(parent.path().join("cgroup.controllers"), "hugetlb pids\n").unwrap();
        assert!(Cgroup::within(parent.path(), limits).is_err());

        fs::write(parent.path().join("cgroup.controllers"), "cpu memory pids\n").unwrap();
        let cgroup = Cgroup::within(parent.path(), limits).unwrap();
        let set =
            ["memory.max", "pids.max"].map(|name| fs::read_to_string(cgroup.0.join(name)).unwrap());
        assert_eq!(set, ["2048", "7"]);
    }
}
