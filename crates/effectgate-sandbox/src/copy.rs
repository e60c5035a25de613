//! From the workspace into a new sandbox.

use std::fs::File;
use std::path::Path;

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::text::clip;
use rustix::fs::{self, Mode, OFlags};

use crate::folder::{self, Folder, Item};
use crate::path::PathError;
use crate::publish::Baseline;
use crate::workspace::{Quota, Workspace};

/// Runs what makes a file in a sandbox, as the user that may.
pub(crate) type AsOwner<'a> =
    &'a dyn Fn(&mut dyn FnMut() -> rustix::io::Result<()>) -> rustix::io::Result<()>;

/// No command has run yet, so paths in `copy` can be trusted.
pub(crate) fn copy_in(
    workspace: &Workspace,
    copy: &Folder,
    as_owner: AsOwner<'_>,
) -> Result<Baseline, Error> {
    let (top, mut used, mut baseline) = (workspace.open()?, Quota::default(), Baseline::new());
    let mut copy_one = |item: &Item| {
        let (path, kind) = (&item.path, item.kind());
        if kind.is_dir() {
            as_owner(&mut || fs::mkdirat(copy, path, item.mode() | Mode::RWXU))?;
        } else if kind.is_symlink() {
            // It is followed only inside the sandbox, where it can lead to nothing of the host's.
            let (folder, name) = top.parent(path)?;
            let target = fs::readlinkat(&folder, name, Vec::new())?;
            as_owner(&mut || fs::symlinkat(&target, copy, path))?;
        } else if kind.is_file() {
            let (source, flags, mut made) =
                (top.file(path)?, OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC, None);
            as_owner(&mut || {
                fs::openat(copy, path, flags, item.mode() | Mode::RUSR | Mode::WUSR)
                    .map(|it| made = Some(File::from(it)))
            })?;
            let made = made.ok_or(PathError::IoError)?;
            baseline.insert(path.clone(), folder::copy(&source, &made)?.0);
            made.set_modified(source.metadata()?.modified()?)?;
        }
        Ok(())
    };
    let refusal = |path: &Path, flaw| refusal(workspace.quota, path, flaw);
    for item in top.walk(Path::new("")) {
        let item = item.map_err(|(path, flaw)| refusal(&path, flaw))?;
        used = used.with(&item);
        match if workspace.quota.covers(used) {
            copy_one(&item)
        } else {
            Err(PathError::QuotaExceeded)
        } {
            Ok(()) | Err(PathError::NotFound) => {}
            Err(flaw) => return Err(refusal(&item.path, flaw)),
        }
    }
    Ok(baseline)
}

fn refusal(Quota { bytes, files }: Quota, path: &Path, flaw: PathError) -> Error {
    let hint =
        "Nothing was run. The operator can mend the workspace, or raise the source's limits.";
    if flaw == PathError::QuotaExceeded {
        let message = format!(
            "the workspace is over {bytes} bytes, {files} files, or the sandbox's `disk` or `memory`"
        );
        return with_hint(Code::SandboxLimit, message, hint);
    }
    let path = path.to_string_lossy();
    let message =
        format!("`{}` in the workspace cannot be copied: it {}", clip(&path, 200), flaw.why());
    with_hint(Code::SandboxUnavailable, message, hint)
}
