//! What a confined command finds in its file system.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::start::{READY, START};
use super::{staged, write_new};
use crate::isolation::arguments::Arguments;

/// Where a confined command has this program, as `bin/effectgate`, and the files that are made for it.
pub const OWN_FOLDER: &str = "/run/effectgate";

/// The staged folders that commands write to, besides [`HOME`], each with its place.
const SCRATCH: [(&str, &str); 3] = [("tmp", "/tmp"), ("var-tmp", "/var/tmp"), ("shm", "/dev/shm")];

/// The staged home folder.
pub(super) const HOME: &str = "home";

/// What is put in the place of a hidden folder or file.
pub(super) const EMPTY_FOLDER: &str = "empty-folder";
pub(super) const EMPTY_FILE: &str = "empty-file";

/// All that a confined command can see. Each path of the host is absolute, and leads through no link.
#[derive(Debug, Default)]
pub struct Layout {
    /// The folder in which the command starts.
    pub folder: PathBuf,
    /// Where the command has an empty home folder, in memory.
    pub home: PathBuf,
    /// The folders and files of the host that the command has, each under its own path.
    pub shown: BTreeMap<PathBuf, Access>,
    /// The links of the host that the command has, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// What the command cannot change, create or move, though it lies in a writable folder.
    pub protected: Vec<Protected>,
    /// What the command finds empty, though it lies in a folder that is shown.
    pub hidden: Vec<PathBuf>,
    /// Read-only files that are made for the command, by their place.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Files that the home folder starts with, by their path in it.
    pub home_files: BTreeMap<PathBuf, Vec<u8>>,
    /// JSON files of the host of which the home folder has a copy, by their path in it. Changes pass both ways.
    pub home_shared: BTreeMap<PathBuf, PathBuf>,
    /// Folders and files of the host that the home folder has, by their path in it.
    pub home_mounts: BTreeMap<PathBuf, (PathBuf, Access)>,
}

/// What a command may do with a folder or file of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it, and run it.
    Read,
    /// Also change it, in place.
    Write,
}

/// A path that must stay as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Protected {
    /// The path. Nothing need be there.
    pub path: PathBuf,
    /// The contents of a harmless file to put there if it is missing, where an empty folder would not do.
    pub placeholder: Option<String>,
}

impl Protected {
    /// Protects `path`, with an empty folder as its placeholder. Git takes no notice of one.
    pub fn as_folder(path: PathBuf) -> Self {
        Self { path, placeholder: None }
    }
}

impl Layout {
    /// The innermost folder or file of `shown` that is or holds `path`.
    pub fn shown_by(&self, path: &Path) -> Option<(&Path, Access)> {
        let (root, access) = path.ancestors().find_map(|it| self.shown.get_key_value(it))?;
        Some((root, *access))
    }

    /// Whether `path` lies in a folder that the command may write to.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.shown_by(path).is_some_and(|(_, access)| access == Access::Write)
    }

    /// Makes the folders and files that are not the host's.
    pub(super) fn populate(&self, stage: &Path) -> io::Result<()> {
        for folder in SCRATCH.map(|(name, _)| name).into_iter().chain([HOME, EMPTY_FOLDER]) {
            fs::create_dir(stage.join(folder))?;
        }
        fs::write(stage.join(EMPTY_FILE), "")?;
        for (number, contents) in self.files.values().enumerate() {
            fs::write(stage.join(number.to_string()), contents)?;
        }
        for (path, contents) in &self.home_files {
            write_new(&stage.join(HOME).join(path), contents)?;
        }
        for path in self.home_shared.keys() {
            write_new(&stage.join(HOME).join(path), b"")?;
        }
        self.home_mounts.iter().try_for_each(|(path, (source, _))| {
            let place = stage.join(HOME).join(path);
            if source.is_dir() { fs::create_dir_all(place) } else { write_new(&place, b"") }
        })
    }

    /// What the second bubblewrap is told. The command follows.
    pub(super) fn arguments(&self) -> io::Result<Vec<OsString>> {
        let own = Path::new(OWN_FOLDER);
        let program = own.join("bin/effectgate");
        // In order of their places, so that each goes on top of whatever holds it.
        let mut mounts = BTreeMap::new();
        for (name, place) in SCRATCH {
            mounts.insert(PathBuf::from(place), ("--bind", staged(name)));
        }
        for (path, access) in &self.shown {
            let option = if *access == Access::Write { "--bind" } else { "--ro-bind" };
            mounts.insert(path.clone(), (option, path.clone()));
        }
        mounts.insert(self.home.clone(), ("--bind", staged(HOME)));
        for (link, target) in &self.links {
            mounts.insert(link.clone(), ("--symlink", target.clone()));
        }
        for (number, place) in self.files.keys().enumerate() {
            mounts.insert(place.clone(), ("--ro-bind", staged(number.to_string())));
        }
        mounts.insert(program.clone(), ("--ro-bind", std::env::current_exe()?));
        mounts.insert(own.join(START), ("--symlink", program));
        mounts.insert(own.join(READY), ("--ro-bind", staged(READY)));

        let mut all = Arguments::default();
        all.words("--unshare-user --unshare-pid --unshare-cgroup --disable-userns");
        all.words("--cap-drop ALL --die-with-parent --new-session");
        all.words("--proc /proc --dev /dev");
        for (place, (option, source)) in mounts {
            all.pair(option, source, place);
        }
        // Root could otherwise change the kernel's settings, which need only its user id.
        all.words("--remount-ro / --remount-ro /dev --remount-ro /proc --chdir");
        all.0.extend([self.folder.clone().into(), own.join(START).into()]);
        Ok(all.0)
    }
}
