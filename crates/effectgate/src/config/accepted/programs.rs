//! Starting no program, and reading no secret, from files in the project that a person has not accepted.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::text::visible;
use effectgate_egress::{SecretSource, Use, Variables, Vet};

use super::draft::Trust;
use super::record::Record;
use super::{NOT_ACCEPTED, Standing, files};
use crate::config::inputs::{Code, Extent, Project, is_cache, is_written};
use crate::config::{Config, real, state_folder};

/// The most files and folders in one folder of code.
const MAX_ENTRIES: usize = 200_000;

/// How much of one input is compared by its contents. The rest is compared by the time of its last change.
const MAX_HASHED: u64 = 4 << 20;

/// The folder, in the state folder, where Python keeps the bytecode of the programs that the gate starts.
const BYTECODE: &str = "bytecode";

/// How closely inputs are looked at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Files,
    Folders,
}

/// Says whether a configuration's programs may run just now.
///
/// It reads the record each time. So a running gate needs no reload when a changed script is accepted, or when
/// its file comes to be guarded.
#[derive(Clone)]
pub(crate) struct Vetting(Arc<Config>);

impl Config {
    pub(crate) fn vetting(&self) -> Vetting {
        Vetting(Arc::new(self.clone()))
    }
}

impl Vetting {
    pub(crate) fn into_vet(self) -> Vet {
        Arc::new(move |used| self.check(used))
    }

    /// It blocks.
    pub(crate) fn check(&self, used: &Use) -> Result<Variables, String> {
        let is_lent = |secret: &SecretSource| self.0.accepted_proxy_logins().contains(secret);
        let is_lent = matches!(used, Use::Secret(secret) if is_lent(secret));
        self.check_code(is_lent, |project| project.code_of(used))
    }

    /// For a sandbox that is shown `folders`, and that runs the command of the `hosted` agent if there is one.
    /// It blocks.
    pub(crate) fn check_sandbox(
        &self,
        folders: Vec<PathBuf>,
        hosted: Option<&str>,
    ) -> Result<Variables, String> {
        self.check_code(false, |project| {
            let code = hosted.into_iter().flat_map(|name| self.0.code_of_agent(name, project));
            code.chain(project.links_to(folders, "a sandbox")).collect()
        })
    }

    /// Even a draft may use what `is_lent` to it by the accepted copy.
    fn check_code(
        &self,
        is_lent: bool,
        code: impl FnOnce(&Project) -> Vec<Code>,
    ) -> Result<Variables, String> {
        let Self(config) = self;
        let Some(path) = config.file_path() else { return Ok(Vec::new()) };
        let found =
            Record::find(&path).map_err(|why| why.error.to_string())?.map(|(_, record)| record);
        let record = match (&config.standing, &found) {
            (Standing::Draft(draft), _) if draft.trust != Trust::None => return Ok(Vec::new()),
            (Standing::Draft(draft), Some(record)) if is_lent || draft.is_in(record) => record,
            (Standing::Draft(_), _) => return Err(NOT_ACCEPTED.into()),
            (_, Some(record)) => record,
            (Standing::Accepted(loaded), None) => loaded,
            (Standing::Unguarded, None) => return Ok(Vec::new()),
        };
        let code = code(&record.project());
        match record.first_changed(&code, Depth::Folders) {
            Some(name) => Err(format!(
                "{} has changed since the configuration was accepted; `effectgate activate` shows the change",
                visible(&name)
            )),
            None => Ok(variables(&code)),
        }
    }
}

impl Record {
    /// The name of the first of `code` that is not as it was accepted.
    pub(super) fn first_changed(&self, code: &[Code], depth: Depth) -> Option<String> {
        let (project, mut seen) = (self.project(), HashSet::new());
        let is_looked_at =
            |it: &&Code| depth == Depth::Folders || it.extent == Extent::Link || !it.path.is_dir();
        let mut code = code.iter().filter(|it| seen.insert(&it.name)).filter(is_looked_at);
        let changed =
            code.find(|it| fingerprint(&project, it) != Ok(self.code.get(&it.name).copied()));
        changed.map(|it| it.name.clone())
    }
}

/// Changes whenever the file or folder does; none if nothing that counts is there. It blocks.
pub(super) fn fingerprint(
    project: &Project,
    Code { path, extent, .. }: &Code,
) -> Result<Option<Digest>, String> {
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let mut hasher = Hasher::new("code");
    let (mut to_hash, mut entries) = (MAX_HASHED, 0);
    let (mut visited, mut is_empty) = (HashSet::new(), true);
    let only_modules = matches!(extent, Extent::Modules(_));
    let mut pending = vec![(path.to_owned(), real(path))];
    while let Some((path, end)) = pending.pop() {
        // A folder without modules may come and go.
        if !only_modules || path.is_symlink() || !end.is_dir() {
            hasher = hasher.text(&project.name_of(&path)).text(&project.name_of(&end));
            is_empty = false;
        }
        // A link out of the project counts by where it leads, so that upgrading an interpreter changes nothing.
        let leads_out = !end.starts_with(&project.folder) && path.is_symlink();
        let has_contents = *extent != Extent::Link && !leads_out && !project.is_own(&end);
        let Some(found) = end.metadata().ok().filter(|_| has_contents) else { continue };
        if !found.is_dir() {
            let contents = (found.len() <= to_hash).then(|| files::read(&end, to_hash).ok());
            hasher = hasher.bytes(&(found.permissions().mode() & 0o111).to_be_bytes());
            hasher = match contents.flatten() {
                Some(contents) => {
                    to_hash -= contents.len() as u64;
                    hasher.text("contents").bytes(&contents)
                }
                None => hasher.text("stamp").text(&files::stamp(&found)),
            };
        } else if visited.insert(end.clone()) {
            let Ok(listed) = fs::read_dir(&end) else {
                // Nothing is imported from a folder that cannot be entered, such as a container's volume.
                if only_modules && end.join(".").metadata().is_err() {
                    continue;
                }
                // Its files may still be opened by name.
                return Err(format!("{} cannot be listed; check its permissions", end.display()));
            };
            let listed = listed.flatten().inspect(|_| entries += 1).take(MAX_ENTRIES + 1);
            let mut inner: Vec<_> = listed.filter_map(|it| followed(&it, *extent)).collect();
            if entries > MAX_ENTRIES {
                return Err(format!(
                    "it has over {MAX_ENTRIES} files, which is too many to watch for changes; move it out of the project"
                ));
            }
            inner.sort_by(|(a, _), (b, _)| a.as_os_str().as_bytes().cmp(b.as_os_str().as_bytes()));
            pending.extend(inner);
        }
    }
    Ok((!is_empty).then(|| hasher.finish()))
}

/// Where an entry of a folder of code lies, and where it leads; none if it does not count.
fn followed(entry: &fs::DirEntry, extent: Extent) -> Option<(PathBuf, PathBuf)> {
    let (path, kind) = (entry.path(), entry.file_type().ok()?);
    let is_folder = kind.is_dir() || (kind.is_symlink() && path.is_dir());
    let counts = match extent {
        _ if kind.is_dir() && is_cache(&path) => false,
        Extent::Modules(language) if is_folder => language.enters(&path),
        Extent::Modules(language) => language.loads(&path),
        Extent::Whole | Extent::Link => !(kind.is_file() && is_written(&path)),
    };
    counts.then(|| (path.clone(), if kind.is_symlink() { real(&path) } else { path }))
}

/// The variables for a program that has `code` in the project.
///
/// Python runs a file in `__pycache__` in place of its source, and rewrites that folder too often for it to be
/// accepted. So Python is told to keep its bytecode outside the project.
fn variables(code: &[Code]) -> Variables {
    let has_code = code.iter().any(|it| it.extent != Extent::Link && it.path.exists());
    let folder = state_folder().ok().filter(|_| has_code).map(|it| it.join(BYTECODE));
    Vec::from_iter(folder.map(|it| ("PYTHONPYCACHEPREFIX", it.into())))
}
