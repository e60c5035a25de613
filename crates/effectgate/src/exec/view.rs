//! Which of the host's folders a confined command can see.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use effectgate_sandbox::exec::{Access, Layout};

use crate::config::{Trail, interpreter_of, real};

/// What programs need of the system. The rest of `/etc` has secrets, and a `profile` that would reset the `PATH`.
const SYSTEM: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/nix/store", "/snap"];
const IN_ETC: [&str; 20] = [
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "inputrc",
    "ld.so.cache",
    "localtime",
    "magic",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
    "timezone",
];

/// The beginnings of the names in `/etc` that are a language's own.
const LANGUAGES_IN_ETC: [&str; 3] = ["java", "perl", "python"];

/// The folders that the command has its own of.
const OWN: [&str; 5] = ["/tmp", "/var/tmp", "/run", "/etc", "/dev/shm"];

/// What shows that the folder above a `bin` is an installation and nothing else.
const INSTALLATION_MARKS: [&str; 5] =
    ["pyvenv.cfg", "conda-meta", "Cellar", "lib/modules", "pkg/tool"];

/// What programs need from beside any other `bin`. Credentials may lie there too, as they do in `~/.cargo`.
const BESIDE_BIN: [&str; 5] = ["lib", "lib64", "libexec", "include", "share"];

/// Adds to a layout that has its writable and hidden folders already.
pub(super) struct View<'a> {
    pub(super) layout: &'a mut Layout,
    /// The folders of programs that have been looked through.
    searched: BTreeSet<PathBuf>,
}

impl<'a> View<'a> {
    pub(super) fn of(layout: &'a mut Layout) -> Self {
        Self { layout, searched: BTreeSet::new() }
    }

    pub(super) fn show_system(&mut self) {
        let etc = Path::new("/etc");
        let is_a_languages = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            LANGUAGES_IN_ETC.iter().any(|language| name.starts_with(language))
        };
        let paths = SYSTEM.map(PathBuf::from).into_iter().chain(IN_ETC.map(|name| etc.join(name)));
        paths
            .chain(entries(etc).map(|it| it.path()).filter(is_a_languages))
            .for_each(|path| drop(self.show(&path)));
    }

    /// Shows a folder of the `PATH`, with what its programs need.
    pub(super) fn show_programs(&mut self, folder: &Path) {
        if self.is_the_agents(folder) {
            return self.show_python_of(folder);
        }
        let Some(folder) = self.show(folder).filter(|it| self.searched.insert(it.clone())) else {
            return;
        };
        self.show_installation(&folder);
        let is_system = |path: &Path| {
            SYSTEM.into_iter().chain(["/etc/alternatives"]).any(|it| path.starts_with(it))
        };
        // The system has a thousand links among its own programs, and following them all would double the start.
        let leaves = |target: PathBuf| target.is_absolute() && !is_system(&target);
        for entry in entries(&folder) {
            if entry.file_type().is_ok_and(|it| it.is_symlink()) {
                if !is_system(&folder) || entry.path().read_link().is_ok_and(leaves) {
                    self.show_program(&entry.path());
                }
            } else if !is_system(&folder)
                && let Some(interpreter) = interpreter_of(&entry.path())
            {
                self.show_program(&interpreter);
            }
        }
        if folder.join("rustup").exists() {
            self.show(&rustup_home(&self.layout.home));
        }
    }

    /// Shows the interpreter of a virtual environment in the project. The agent could aim that link at anything, so
    /// it leads only to a Python and its libraries.
    fn show_python_of(&mut self, folder: &Path) {
        let is_python = |it: &PathBuf| {
            let name = real(it).file_name().unwrap_or_default().to_owned();
            is_program(it) && name.as_encoded_bytes().starts_with(b"python")
        };
        let targets = ["python", "python3"].map(|name| folder.join(name).read_link());
        for target in targets.into_iter().flatten().filter(is_python) {
            let Some(python) = self.show(&target) else { continue };
            let programs = python.parent().filter(|it| it.ends_with("bin"));
            for folder in programs
                .into_iter()
                .flat_map(|it| ["lib", "include"].map(|name| it.with_file_name(name)))
            {
                if folder.parent() != Some(&self.layout.home) {
                    self.show(&folder);
                }
            }
        }
    }

    /// Shows one program, with the installation that it is a part of.
    pub(super) fn show_program(&mut self, program: &Path) {
        let Some(file) = is_program(program).then(|| self.show(program)).flatten() else { return };
        let packages = file.ancestors().filter(|it| it.ends_with("node_modules")).last();
        match (packages, file.parent()) {
            (Some(packages), _) => drop(self.show(packages)),
            (None, Some(folder)) if folder.ends_with("bin") && !self.searched.contains(folder) => {
                // Only a virtual environment's other programs are needed, for its interpreter.
                if folder.with_file_name("pyvenv.cfg").exists() {
                    self.show_programs(folder);
                } else {
                    self.show_installation(folder);
                }
            }
            _ => {}
        }
    }

    fn show_installation(&mut self, programs: &Path) {
        let Some(above) = programs.parent().filter(|it| *it != self.layout.home) else { return };
        let is_installation = || INSTALLATION_MARKS.iter().any(|mark| above.join(mark).exists());
        let is_shared = above == self.layout.home.join(".local");
        match programs.file_name().and_then(|name| name.to_str()) {
            Some("shims" | ".bin") => drop(self.show(above)),
            Some("bin" | "sbin") if !is_shared && is_installation() => drop(self.show(above)),
            Some("bin" | "sbin") => {
                // `~/.local/share` has every program's data, and the keyring.
                let needed = BESIDE_BIN.into_iter().filter(|name| !is_shared || *name != "share");
                needed.for_each(|name| drop(self.show(&above.join(name))));
            }
            _ => {}
        }
    }

    /// Shows `path` read-only, with the links that lead to it, and gives where it really is. It does not if that
    /// would show too much, or if the agent could have chosen where it leads.
    fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let trail = (path.is_absolute() && path.exists()).then(|| Trail::of(path))?;
        let (Trail { end, links }, layout) = (&trail, &*self.layout);
        let is_refused = links.iter().chain([end]).any(|it| layout.is_writable(it))
            || layout.hidden.iter().any(|hidden| end.starts_with(hidden))
            || OWN.iter().map(Path::new).chain([&*layout.home]).any(|own| own.starts_with(end))
            || end.starts_with("/proc")
            || end.starts_with("/sys");
        if is_refused {
            return None;
        }
        if layout.shown_by(end).is_none() {
            self.layout.shown.insert(end.clone(), Access::Read);
        }
        add_links(self.layout, links);
        Some(trail.end)
    }

    fn is_the_agents(&self, path: &Path) -> bool {
        let Trail { end, links } = Trail::of(path);
        links.iter().chain([&end]).any(|it| self.layout.is_writable(it))
    }
}

impl Drop for View<'_> {
    /// Leaves out what a folder that was shown later holds anyway.
    fn drop(&mut self) {
        let layout = &mut *self.layout;
        let is_in_read_only = |path: &Path| {
            path.parent()
                .and_then(|above| layout.shown_by(above))
                .is_some_and(|(_, access)| access == Access::Read)
        };
        let shown = layout
            .shown
            .iter()
            .filter(|(path, access)| **access == Access::Write || !is_in_read_only(path));
        layout.shown = shown.map(|(path, access)| (path.clone(), *access)).collect();
        let links = std::mem::take(&mut layout.links).into_iter();
        layout.links = links.filter(|(link, _)| layout.shown_by(link).is_none()).collect();
    }
}

pub(super) fn add_links(layout: &mut Layout, links: &[PathBuf]) {
    for link in links {
        if layout.shown_by(link).is_none() {
            layout.links.extend(link.read_link().map(|target| (link.clone(), target)));
        }
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// Where the toolchains are that `cargo` and `rustc` hand over to.
fn rustup_home(home: &Path) -> PathBuf {
    std::env::var_os("RUSTUP_HOME").map_or_else(|| home.join(".rustup"), PathBuf::from)
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}
