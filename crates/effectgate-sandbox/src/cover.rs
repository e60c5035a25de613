//! Hiding a few files from a program that otherwise has the whole host.
//!
//! A covered program keeps the host's files, network and user. So a cover stops a program from being misused,
//! and does not contain one that is hostile.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::text::clip;
use rustix::process::geteuid;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::{blocking, unavailable};

/// How long bubblewrap may take to show that it works.
const PATIENCE: Duration = Duration::from_secs(20);

/// The folder that is tried after the gate's `PATH`, and that is always trusted.
const SYSTEM: &str = "/usr/bin";

/// Bubblewrap runs this, which takes back the one variable that bubblewrap sets.
const ENV: [&str; 3] = ["/usr/bin/env", "-u", "PWD"];

/// The capabilities with which root could lift a cover, read past it, or look into another process.
const DROPPED: [&str; 7] =
    ["SYS_ADMIN", "SYS_PTRACE", "DAC_READ_SEARCH", "SYS_RAWIO", "SYS_MODULE", "BPF", "PERFMON"];

/// What came of trying each bubblewrap.
static PROBED: Mutex<BTreeMap<PathBuf, Result<Separation, String>>> =
    Mutex::const_new(BTreeMap::new());

/// What a program may not see or change. The paths are absolute, and need not exist.
#[derive(Clone, Debug, Default)]
pub struct Cover {
    /// Folders that seem empty, and files that cannot be opened.
    pub hidden: Vec<PathBuf>,
    /// Files that cannot be changed.
    pub read_only: Vec<PathBuf>,
    /// What stays as it is, though it lies in a hidden folder. A path that leads through a link does not count.
    pub shown: Vec<PathBuf>,
    /// What stands in for the program's home folder, if that is hidden.
    pub home: Option<Home>,
    /// Folders from which bubblewrap is not taken, because an agent may write there. They are without links.
    pub untrusted: Vec<PathBuf>,
    /// The program's working folder.
    pub folder: PathBuf,
}

/// A writable home folder for a program whose own is, or lies in, a hidden folder.
#[derive(Clone, Debug)]
pub struct Home {
    /// Where the program looks for its home folder. It is without links.
    pub place: PathBuf,
    /// The folder that the program finds there, once that exists.
    pub folder: PathBuf,
}

/// Whether a program can be run under a [`Cover`] on this machine.
#[derive(Clone, Debug)]
pub enum Covering {
    /// Bubblewrap works.
    Works {
        /// The bubblewrap to run.
        program: PathBuf,
        /// Bubblewrap's arguments. Any `NAME=VALUE` words and then the command follow, as for `env`.
        arguments: Vec<OsString>,
        /// Tells the covered files from any that take their places. The kernel takes a cover off a file
        /// that is replaced from outside, so a program that was started under another version is uncovered.
        version: Digest,
    },
    /// Bubblewrap does not work, for this reason.
    Unavailable(String),
}

/// What keeps a program from the entries of other processes in `/proc`, through which it would see past its cover.
#[derive(Clone, Copy)]
enum Separation {
    /// The kernel refuses those entries to a process in a user namespace of its own.
    UserNamespace,
    /// Other processes have no entries. In a user namespace, root would lose its rights to other users' files.
    PidNamespace,
}

/// What is mounted on one path.
#[derive(PartialEq)]
enum Mount {
    Shown,
    ReadOnly,
    Hidden,
    /// Hidden by this other folder.
    Replaced(PathBuf),
}

impl Cover {
    /// How to run a program under this cover, as the files are now. An error means that it is not yet known
    /// whether bubblewrap works.
    pub async fn covering(&self) -> Result<Covering, Error> {
        if !cfg!(target_os = "linux") {
            return Ok(Covering::Unavailable("that needs Linux".into()));
        }
        let cover = self.clone();
        let (program, mounts) = blocking(move || Ok((cover.bubblewrap(), cover.mounts()))).await?;
        let Some(program) = program else {
            let why = "`bwrap` is not on the gate's PATH; install bubblewrap";
            return Ok(Covering::Unavailable(why.into()));
        };
        Ok(match separation(&program).await? {
            Ok(separation) => {
                let arguments = arguments(separation, &mounts, &self.folder);
                Covering::Works { program, arguments, version: version(&mounts) }
            }
            Err(why) => Covering::Unavailable(why),
        })
    }

    fn bubblewrap(&self) -> Option<PathBuf> {
        let is_trusted = |path: &Path| {
            path.starts_with(SYSTEM) || !self.untrusted.iter().any(|it| path.starts_with(it))
        };
        let search = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&search).filter(|it| it.is_absolute());
        folders.chain([SYSTEM.into()]).find_map(|folder| {
            let program = folder.join("bwrap").canonicalize().ok().filter(|it| it.is_file())?;
            // A link that an agent has made could name any program.
            let is_clean = |step: &Path| step.canonicalize().is_ok_and(|it| is_trusted(&it));
            let mut way = folder.ancestors().filter(|step| step.parent().is_some());
            let is_safe = folder == Path::new(SYSTEM) || way.all(is_clean);
            (is_safe && is_trusted(&program)).then_some(program)
        })
    }

    /// Each path that needs a mount, without links. A folder comes before what it holds.
    fn mounts(&self) -> Mounts {
        let real = |path: &PathBuf| path.canonicalize().ok();
        let shown = self.shown.iter().filter(|it| real(it).as_ref() == Some(it)).cloned();
        let wanted: BTreeMap<_, _> = (shown.map(|it| (it, Mount::Shown)))
            .chain(self.read_only.iter().filter_map(real).map(|it| (it, Mount::ReadOnly)))
            .chain(self.hidden.iter().filter_map(real).map(|it| (it, Mount::Hidden)))
            .chain(self.home.iter().filter_map(|Home { place, folder }| {
                let folder = real(folder)?;
                let mount = if folder == *place { Mount::Shown } else { Mount::Replaced(folder) };
                Some((place.clone(), mount))
            }))
            .collect();

        let mut mounts = Mounts::new();
        for (path, mount) in wanted {
            let around = path.ancestors().find_map(|folder| mounts.get(folder));
            let is_hidden = matches!(around, Some((Mount::Hidden | Mount::Replaced(_), _)));
            let (source, is_needed) = match &mount {
                Mount::Shown => (&path, is_hidden),
                Mount::ReadOnly | Mount::Hidden => (&path, !is_hidden),
                Mount::Replaced(folder) => (folder, true),
            };
            // A secret may be read from a terminal, which is not the gate's to hide.
            let found = source.metadata().ok().filter(|it| !it.file_type().is_char_device());
            if let Some(found) = found.filter(|_| is_needed) {
                mounts.insert(path, (mount, found));
            }
        }
        mounts
    }
}

type Mounts = BTreeMap<PathBuf, (Mount, Metadata)>;

/// There is no `--die-with-parent`, which would end the program with the thread that started it. The program
/// stays in bubblewrap's process group, and bubblewrap ends when the program does.
fn arguments(separation: Separation, mounts: &Mounts, folder: &Path) -> Vec<OsString> {
    let mut all: Vec<OsString> = Vec::new();
    let mut add = |words: &str, paths: &[&OsStr]| {
        all.extend(words.split(' ').map(OsString::from).chain(paths.iter().map(OsString::from)));
    };
    if geteuid().is_root() {
        DROPPED.iter().for_each(|name| add(&format!("--cap-drop CAP_{name}"), &[]));
    }
    add("--dev-bind / /", &[]);

    // A folder cannot be renamed while anything in the namespace is mounted on it. But no file can be moved
    // from one mount to another, so these mounts go on a second view of the host, which `/proc` then buries.
    add("--dev-bind / /proc", &[]);
    let covered = mounts.iter().filter(|(_, (mount, _))| *mount != Mount::Shown);
    let parents: BTreeSet<_> = covered.flat_map(|(path, _)| path.ancestors().skip(1)).collect();
    for parent in parents.into_iter().rev().filter(|it| it.parent().is_some()) {
        let mut buried = OsString::from("/proc");
        buried.push(parent);
        add("--tmpfs", &[&buried]);
    }
    match separation {
        Separation::UserNamespace => add("--unshare-user --bind /proc /proc", &[]),
        Separation::PidNamespace => add("--unshare-pid --proc /proc", &[]),
    }

    let mut emptied = Vec::new();
    for (path, (mount, found)) in mounts {
        let path = path.as_os_str();
        match mount {
            Mount::Shown => add("--bind", &[path, path]),
            Mount::Replaced(folder) => add("--bind", &[folder.as_os_str(), path]),
            Mount::ReadOnly => add("--ro-bind", &[path, path]),
            // Devices cannot be opened on such a mount.
            Mount::Hidden if !found.is_dir() => add("--ro-bind /dev/null", &[path]),
            Mount::Hidden => {
                add("--tmpfs", &[path]);
                emptied.push(path);
            }
        }
    }
    // Whatever the program wrote there would be lost without a word.
    emptied.into_iter().for_each(|path| add("--remount-ro", &[path]));
    add("--chdir", &[folder.as_os_str()]);
    add("--", &ENV.map(OsStr::new));
    all
}

fn version(mounts: &Mounts) -> Digest {
    let identities = mounts.iter().map(|(path, (_, found))| {
        // A new file may get the number of the one that it replaces.
        let born = found.created().ok().or(found.modified().ok().filter(|_| found.is_file()));
        format!("{path:?} {} {} {born:?}", found.dev(), found.ino())
    });
    identities.fold(Hasher::new("cover"), |hasher, it| hasher.bytes(it.as_bytes())).finish()
}

/// The separation with which `bubblewrap` works, or what it said. Each bubblewrap is tried once.
async fn separation(bubblewrap: &Path) -> Result<Result<Separation, String>, Error> {
    let mut probed = PROBED.lock().await;
    if let Some(known) = probed.get(bubblewrap) {
        return Ok(known.clone());
    }
    let mut found = Err(String::new());
    // In a container, root may be able to make only a user namespace.
    let for_root = geteuid().is_root().then_some(Separation::PidNamespace);
    for separation in for_root.into_iter().chain([Separation::UserNamespace]) {
        found = probe(bubblewrap, separation).await?.map(|()| separation);
        if found.is_ok() {
            break;
        }
    }
    probed.insert(bubblewrap.to_owned(), found.clone());
    Ok(found)
}

/// A machine that is only busy gives an error and no verdict, or programs would go uncovered from then on.
async fn probe(bubblewrap: &Path, separation: Separation) -> Result<Result<(), String>, Error> {
    let name = bubblewrap.display();
    let sample = Cover { hidden: vec!["/dev/shm".into()], ..Cover::default() };
    let mut command = Command::new(bubblewrap);
    command.args(arguments(separation, &sample.mounts(), "/".as_ref()));
    command.env_clear().current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
    let stalled = |_| unavailable(format!("{name} was not ready within {PATIENCE:?}"));
    match timeout(PATIENCE, command.output()).await.map_err(stalled)? {
        Ok(ended) if ended.status.success() => Ok(Ok(())),
        Ok(ended) => {
            let said = String::from_utf8_lossy(&ended.stderr);
            Ok(Err(format!("{name} fails here ({}): {}", ended.status, clip(said.trim(), 300))))
        }
        Err(why) if why.kind() == std::io::ErrorKind::PermissionDenied => {
            Ok(Err(format!("{name} cannot be run: {why}")))
        }
        Err(why) => Err(unavailable(format!("{name} cannot be started: {why}"))),
    }
}
