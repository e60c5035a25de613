//! The files from which an interpreter can load code.

use std::ffi::OsStr;
use std::path::Path;

/// A language whose scripts load modules from their own folder, and from the folders in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Language {
    /// Python prefers a module beside its script, or in its working folder, even to one of its own library.
    Python,
    JavaScript,
}

impl Language {
    /// The language that the extension of `script` stands for.
    pub(super) fn of(script: &Path) -> Option<Self> {
        let all = [Self::Python, Self::JavaScript];
        all.into_iter().find(|it| has_extension(script, it.extensions()))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::JavaScript => "JavaScript",
        }
    }

    fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["py", "pyc", "so"],
            Self::JavaScript => &["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "node"],
        }
    }

    /// Whether the file at `path` is a module, or says which module is loaded.
    pub(crate) fn loads(self, path: &Path) -> bool {
        // `require("./a")` takes a file `a` before `a.js`.
        let shadows = |extension: &&str| path.with_added_extension(extension).exists();
        let is_node_file = || {
            path.ends_with("package.json")
                || ["js", "json", "node"].iter().any(shadows) && path.is_file()
        };
        has_extension(path, self.extensions()) || (self == Self::JavaScript && is_node_file())
    }

    /// Whether an import can lead into `folder`. In Python, a dot separates the names of packages.
    pub(crate) fn enters(self, folder: &Path) -> bool {
        let has_dot = folder.file_name().is_some_and(|it| it.as_encoded_bytes().contains(&b'.'));
        self == Self::JavaScript || !has_dot
    }
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().and_then(OsStr::to_str).is_some_and(|it| extensions.contains(&it))
}
