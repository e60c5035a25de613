//! The file system of a confined command.

use std::fs;
use std::path::{Path, PathBuf};

use effectgate_core::digest::Hasher;
use effectgate_sandbox::exec::{Access, Layout, OWN_FOLDER};

use super::git::shared_repository;
use super::view::{View, add_links};
use super::{Addresses, Exec, trust};
use crate::config::{
    DEFAULT_DATA, SetupError, Spanned, Trail, make_in_state_folder, real, state_folder,
};

/// Where systems have their authorities, for programs that read no variable.
const SYSTEM_BUNDLES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

impl Exec {
    /// Refuses a current folder that is or holds the home folder.
    pub fn check_folder() -> Result<(), SetupError> {
        let (folder, home) = super::folders()?;
        let mut layout = Layout { home: real(&home), ..Layout::default() };
        grant(&mut layout, &folder, Access::Write).map_err(unfit_folder)
    }

    /// All that the command sees of the host. It blocks.
    pub fn layout(&self) -> Result<Layout, SetupError> {
        let config = &self.config;
        // Another configuration may have its data at the usual place.
        let data = [config.data(), self.folder.join(DEFAULT_DATA)];
        let hidden = config.secret_files().chain(data).chain(state_folder());
        let mut layout =
            Layout { folder: self.folder.clone(), home: real(&self.home), ..Layout::default() };
        layout.hidden = hidden.map(|path| real(&path)).collect();
        layout.hidden.sort();

        grant(&mut layout, &self.folder, Access::Write).map_err(unfit_folder)?;
        let written = self.settings.write.iter().map(|path| (path, Access::Write));
        let written: Vec<_> =
            written.chain(self.settings.read.iter().map(|path| (path, Access::Read))).collect();
        // The second time, every writable folder is known, and so is every link that the agent could have made.
        for is_final in [false, true] {
            for (path, access) in &written {
                self.grant_written(&mut layout, path, *access, is_final)?;
            }
        }

        if let Some(repository) = shared_repository(&self.folder) {
            // Where this is refused, git fails inside and says so.
            let _ = grant(&mut layout, &repository, Access::Write);
        }

        self.show_programs(&mut layout);
        self.protect(&mut layout)?;
        self.furnish_home(&mut layout)?;
        Ok(layout)
    }

    /// Adds the files by which programs find the gate, and trust the authority with this `certificate`.
    pub fn add_network(&self, layout: &mut Layout, addresses: &Addresses, certificate: &str) {
        let (user, group) =
            (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (name, home) = (self.user_name(), layout.home.display());
        let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let own = Path::new(OWN_FOLDER);
        let texts = [
            ("/etc/passwd".into(), format!("{name}:x:{user}:{group}::{home}:/bin/sh\n")),
            ("/etc/group".into(), format!("{name}:x:{group}:\n")),
            (
                "/etc/hosts".into(),
                format!("127.0.0.1 localhost {}\n{}", machine.trim(), addresses.hosts_file),
            ),
            ("/etc/nsswitch.conf".into(), "hosts: files\npasswd: files\ngroup: files\n".into()),
            (own.join("python/sitecustomize.py"), include_str!("sitecustomize.py").into()),
        ];
        layout.files.extend(texts.map(|(place, text)| (place, text.into_bytes())));
        for (name, contents) in trust::certificate_files(certificate) {
            let usual = SYSTEM_BUNDLES.map(|it| real(it.as_ref())).into_iter();
            let usual = usual.filter(|it| {
                name == trust::BUNDLE && it.is_file() && layout.shown_by(it).is_some()
            });
            let places: Vec<_> = usual.chain([own.join(name)]).collect();
            layout.files.extend(places.into_iter().map(|place| (place, contents.clone())));
        }
    }

    fn grant_written(
        &self,
        layout: &mut Layout,
        written: &Spanned<PathBuf>,
        access: Access,
        is_final: bool,
    ) -> Result<(), SetupError> {
        let path = self.config.path_of(&written.value);
        let refused = |why: String| self.config.error(written, format!("{} {why}", path.display()));
        grant(layout, &path, access)
            .map_err(|why| refused(format!("{why}; name another folder")))?;
        if is_final && !path.exists() {
            match access {
                Access::Write => fs::create_dir_all(&path)
                    .map_err(|why| refused(format!("cannot be made: {why}")))?,
                Access::Read => drop(layout.shown.remove(&real(&path))),
            }
        }
        Ok(())
    }

    fn show_programs(&self, layout: &mut Layout) {
        add_links(layout, &Trail::of(&self.home).links);
        let mut view = View::of(layout);
        view.show_system();
        let path = std::env::var_os("PATH").unwrap_or_default();
        for folder in std::env::split_paths(&path).chain([".venv/bin".into()]) {
            view.show_programs(&self.folder.join(folder));
        }
        if self.program.components().count() > 1 {
            view.show_program(&self.folder.join(&self.program));
        }
    }

    /// Gives the client its login, its instructions, its history and a copy of its settings.
    fn furnish_home(&self, layout: &mut Layout) -> Result<(), SetupError> {
        let client = &self.client;
        for (path, settings) in &client.settings {
            let copy = settings.copy(&client.outside(&self.home, path), &self.folder)?;
            layout.home_files.insert(path.clone(), copy);
        }
        let found = |path: &PathBuf| {
            let Trail { end, links } = Trail::of(&client.outside(&self.home, path));
            (end.exists() && !links.iter().any(|link| layout.is_writable(link)))
                .then(|| (path.clone(), end))
        };
        let read =
            client.read.iter().filter_map(found).map(|(path, end)| (path, (end, Access::Read)));
        (layout.home_mounts, layout.home_shared) =
            (read.collect(), client.login.iter().filter_map(found).collect());
        let project = Hasher::new("project").bytes(self.folder.as_os_str().as_encoded_bytes());
        let project = hex::encode(&project.text(&self.agent).finish().as_bytes()[..16]);
        for path in &client.history {
            let kept = make_in_state_folder(&Path::new("history").join(&project).join(path))?;
            layout.home_mounts.insert(path.clone(), (real(&kept), Access::Write));
        }
        Ok(())
    }
}

/// Gives the command `path`, which a person has chosen. An error completes a sentence about the path.
fn grant(layout: &mut Layout, path: &Path, access: Access) -> Result<(), String> {
    let Trail { end, links } = Trail::of(path);
    if layout.home.starts_with(&end) {
        return Err("is or holds the home folder, with all of its keys and settings".into());
    }
    if let Some(hidden) = layout.hidden.iter().find(|hidden| end.starts_with(hidden)) {
        return Err(format!(
            "is or lies in {}, which has the gate's data or a secret",
            hidden.display()
        ));
    }
    if let Some(link) = links.iter().find(|link| layout.is_writable(link)) {
        return Err(format!(
            "leads through the link {}, which the command could aim elsewhere",
            link.display()
        ));
    }
    add_links(layout, &links);
    layout.shown.insert(end, access);
    Ok(())
}

fn unfit_folder(why: String) -> SetupError {
    SetupError::new(format!(
        "the current folder {why}; run `effectgate exec` in a project's own folder"
    ))
}
