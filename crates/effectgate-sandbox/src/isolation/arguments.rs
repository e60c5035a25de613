//! What bubblewrap is told.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::path::{SHARED, WORKSPACE};
use crate::spec::{GATE_ADDRESS, Spec, System};

/// Where a sandbox's file system is mounted, out of every command's sight. Any Linux has this folder, and
/// nothing that a command is given lies under it.
pub(super) const STAGE: &str = "/sys";

/// The folders there, each with its place for commands.
pub(super) const FOLDERS: [(&str, &str); 4] =
    [("workspace", WORKSPACE), ("tmp", "/tmp"), ("home", HOME), ("shm", "/dev/shm")];

/// The files there, which go in `/etc`.
pub(super) const FILES: [(&str, &str); 3] = [
    ("passwd", "agent:x:1000:1000::/home/agent:/bin/sh\n"),
    ("group", "agent:x:1000:\n"),
    ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"),
];

const HOME: &str = "/home/agent";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What of a root file system gives way to the sandbox's own.
const REPLACED: [&str; 8] = ["dev", "home", "proc", "run", "shared", "sys", "tmp", "workspace"];

/// What [`FIRST_PROCESS`] writes once it is isolated, and in its folder.
pub(super) const READY: u8 = b'R';

/// It runs nothing until it gets a line, so getting ready has no effect. It stays, rather than becoming the
/// command, because a namespace's first process ignores signals and must collect orphans.
const FIRST_PROCESS: &str = r#"cd "$1" 2>/dev/null || { printf C; exit; }
printf R; read -r go || exit
if command -v bash >/dev/null; then bash -c -- "$2"; else /bin/sh -c -- "$2"; fi; exit $?"#;

/// For the run that makes the namespaces, and a file system of this `size` or else of half the machine's memory. It
/// says its process id, and waits for its input to end.
pub(super) fn for_namespaces(size: Option<u64>) -> Vec<String> {
    let size = size.map(|bytes| format!("--size {bytes} ")).unwrap_or_default();
    let options = format!(
        "--unshare-user --unshare-net --unshare-ipc --die-with-parent --dev-bind / / {size}--tmpfs {STAGE}"
    );
    options.split(' ').chain(["/bin/sh", "-c", "echo $$; read -r end"]).map(str::to_owned).collect()
}

/// For a command. Its folder and its text follow.
pub(super) fn for_command(spec: &Spec) -> Result<Vec<OsString>, String> {
    let mut all = Arguments::default();
    all.words("--unshare-user --unshare-pid --unshare-uts --unshare-cgroup --disable-userns --cap-drop ALL");
    all.words("--as-pid-1 --die-with-parent --new-session --uid 1000 --gid 1000 --hostname sandbox --chdir /");
    all.words("--proc /proc --dev /dev --clearenv");
    let stage = Path::new(STAGE);
    for (name, _) in FILES {
        all.pair("--ro-bind", stage.join(name), Path::new("/etc").join(name));
    }
    for (name, place) in FOLDERS {
        all.pair("--bind", stage.join(name), place);
    }
    for (source, place) in system(&spec.system)? {
        match source.read_link() {
            Ok(target) if place.parent() == Some("/".as_ref()) => {
                all.pair("--symlink", target, place)
            }
            _ => all.pair("--ro-bind", source, place),
        }
    }
    match &spec.shared {
        Some(shared) => all.pair("--ro-bind", shared, SHARED),
        None => all.0.extend(["--dir".into(), SHARED.into()]),
    }
    // The first two would take files without limit. Through the last, a command could rewrite its first process.
    all.words("--remount-ro / --remount-ro /dev --remount-ro /proc");

    let listener = format!("http://{GATE_ADDRESS}");
    let own = [
        ("PATH", PATH),
        ("HOME", HOME),
        ("USER", "agent"),
        ("LANG", "C.UTF-8"),
        ("EFFECTGATE_URL", &listener),
    ];
    let configured = spec.env.iter().map(|(name, value)| (&**name, &**value));
    for (name, value) in own.into_iter().chain(configured) {
        all.pair("--setenv", name, value);
    }
    all.0.extend(["/bin/sh", "-c", FIRST_PROCESS, "sh"].map(OsString::from));
    Ok(all.0)
}

/// Each path of the host that commands get, with its place for them.
fn system(system: &System) -> Result<Vec<(PathBuf, PathBuf)>, String> {
    match system {
        System::Folders(folders) => {
            Ok(folders.iter().filter(|it| it.exists()).map(|it| (it.clone(), it.clone())).collect())
        }
        System::Root(root) => {
            let entries =
                root.read_dir().map_err(|why| format!("`root` cannot be read: {why}"))?.flatten();
            let kept =
                entries.filter(|entry| REPLACED.iter().all(|name| entry.file_name() != *name));
            Ok(kept.map(|entry| (entry.path(), Path::new("/").join(entry.file_name()))).collect())
        }
    }
}

#[derive(Default)]
pub(super) struct Arguments(pub(super) Vec<OsString>);

impl Arguments {
    pub(super) fn words(&mut self, words: &str) {
        self.0.extend(words.split(' ').map(OsString::from));
    }

    pub(super) fn pair(
        &mut self,
        option: &str,
        first: impl AsRef<OsStr>,
        second: impl AsRef<OsStr>,
    ) {
        self.0.extend([option.as_ref(), first.as_ref(), second.as_ref()].map(OsString::from));
    }
}
