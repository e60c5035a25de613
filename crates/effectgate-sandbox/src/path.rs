//! The paths that agents name, and why one cannot be used.

use std::io;
use std::path::{Component, Path, PathBuf};

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::text::clip;
use serde::{Deserialize, Serialize};

/// Where a sandbox has its copy of the workspace.
pub const WORKSPACE: &str = "/workspace";

/// Where a sandbox has the operator's `shared` folder.
pub const SHARED: &str = "/shared";

/// Why one path cannot be read or published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PathError {
    OutsideWorkspace,
    ReadOnly,
    Symlink,
    NotFound,
    NotAFile,
    Conflict,
    QuotaExceeded,
    TooManyFiles,
    PathTooLong,
    Changed,
    Interrupted,
    SandboxLost,
    IoError,
}

impl From<io::Error> for PathError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::NotADirectory | io::ErrorKind::IsADirectory => Self::NotAFile,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::QuotaExceeded,
            _ => Self::IoError,
        }
    }
}

impl From<rustix::io::Errno> for PathError {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

impl PathError {
    /// The refusal of a read of `path`.
    pub(crate) fn refusal(self, path: &str) -> Error {
        let code = if self == Self::NotFound { Code::NotFound } else { Code::InvalidArguments };
        let message = format!("`{}` {}", clip(path, 200), self.why());
        with_hint(code, message, "List the workspace's files to see what is there.")
    }

    /// Why a path of the workspace cannot be read, without the path.
    pub(crate) fn why(self) -> &'static str {
        match self {
            Self::NotFound => "is not in the workspace, which has only what was published",
            Self::OutsideWorkspace | Self::ReadOnly => "is outside the workspace",
            Self::Symlink => "is a link, or leads through one",
            Self::NotAFile => "is not a plain file",
            // That is how a walk reports a folder beyond its depth.
            Self::TooManyFiles => "is nested too deep",
            _ => "cannot be read, as when the gate's user may not read it",
        }
    }
}

/// `written` from the top of the workspace, as plain names alone. It is empty for the top itself.
pub(crate) fn relative(written: &str) -> Result<PathBuf, PathError> {
    let path = Path::new(written);
    if path.starts_with(SHARED) {
        return Err(PathError::ReadOnly);
    }
    let components = path.strip_prefix(WORKSPACE).unwrap_or(path).components();
    let names = components.filter(|it| *it != Component::CurDir).map(|component| match component {
        Component::Normal(name) => Ok(name),
        _ => Err(PathError::OutsideWorkspace),
    });
    names.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leads_out() {
        for inside in ["a/b", "./a//b/", "/workspace/a/./b"] {
            assert_eq!(relative(inside).unwrap(), Path::new("a/b"));
        }
        for outside in ["../x", "a/../../x", "/etc/passwd", "/workspace/../x", "/workspaces/x"] {
            assert_eq!(relative(outside), Err(PathError::OutsideWorkspace), "{outside}");
        }
        assert_eq!(relative("/shared/x"), Err(PathError::ReadOnly));
    }
}
