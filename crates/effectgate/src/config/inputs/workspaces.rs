//! Keeping the gate's inputs out of the folders that agents publish to.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Input;
use super::links::{Trail, real};
use crate::config::{Config, SetupError};

/// What a `workspace` may have in place of a name.
const PLACEHOLDERS: [&str; 2] = ["{tenant}", "{agent}"];

impl Config {
    /// Refuses a `sandbox` source whose workspace holds one of `inputs`, or another source's workspace. It
    /// blocks, and calls `inputs` only if there is such a source.
    pub(crate) fn check_workspaces(
        &self,
        inputs: impl FnOnce() -> Result<Vec<Input>, SetupError>,
    ) -> Result<(), SetupError> {
        let sandboxes = self.file.sources.iter().filter_map(|(name, entry)| {
            let (name, sandbox) = (&name.value.0, entry.sandbox.as_ref()?);
            let (base, layout) = sandbox.value.workspaces(self, name);
            Some((name, sandbox, places(&base.join(layout))))
        });
        let sandboxes: Vec<_> = sandboxes.collect();
        if sandboxes.is_empty() {
            return Ok(());
        }
        let inputs = inputs()?;
        for (name, sandbox, workspaces) in &sandboxes {
            let others = sandboxes.iter().filter(|(other, ..)| other != name);
            let others = others.flat_map(|(other, _, places)| {
                let role = format!("the workspace of the source `{other}`");
                places.iter().map(move |place| Input::folder(place.clone(), &role))
            });
            for input in inputs.iter().cloned().chain(others) {
                let Some((workspace, held)) = holder(workspaces, &input) else { continue };
                let way = match held == input.path {
                    true => String::new(),
                    false => format!(", reached as {}", input.path.display()),
                };
                let fix = match input.path.starts_with(self.data()) && self.has_data_in_project() {
                    true => "run `effectgate move-data` to move it out of the project",
                    false => "move it out of the workspace",
                };
                let message = format!(
                    "a sandbox would see {} in its workspace {}, and could change it by publishing. It is {}{way}; {fix}, or name another `workspace`",
                    held.display(),
                    workspace.display(),
                    input.role
                );
                return Err(self.error(sandbox, message));
            }
        }
        Ok(())
    }
}

/// The one of `workspaces` that holds `input`, or a link on the way to it, with what it holds.
fn holder<'w>(workspaces: &'w [PathBuf], input: &Input) -> Option<(&'w PathBuf, PathBuf)> {
    let Trail { end, links } = Trail::of(&input.path);
    let stops = links.into_iter().map(|link| (link, false));
    [(end, input.is_folder)].into_iter().chain(stops).find_map(|(path, is_folder)| {
        Some((workspaces.iter().find(|workspace| holds(workspace, &path, is_folder))?, path))
    })
}

/// Whether some agent's `workspace` has `path` in it. Both are without links.
fn holds(workspace: &Path, path: &Path, is_folder: bool) -> bool {
    let depth = path.iter().count();
    let is_deep_enough = match is_folder {
        // With `code/{agent}`, publishing makes folders in `code`.
        true => workspace.iter().skip(depth).all(|name| fixed_ends(name).is_some()),
        false => depth > workspace.iter().count(),
    };
    is_deep_enough && workspace.iter().zip(path).all(|(one, other)| may_be_same(one, other))
}

/// Where the workspaces of `pattern` really are: the pattern itself, and wherever one tenant's or agent's folder
/// is a link to.
fn places(pattern: &Path) -> Vec<PathBuf> {
    let general = real(pattern);
    let found = existing(pattern);
    let linked = found.iter().map(|it| real(it)).filter(|it| !holds(&general, it, true));
    let linked: Vec<_> = linked.collect();
    [general].into_iter().chain(linked).collect()
}

/// `pattern` itself, and each path that it stands for as far as that exists.
pub(super) fn existing(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for name in pattern {
        let matching = |folder: &PathBuf| {
            let entries = fixed_ends(name).and_then(|_| folder.read_dir().ok());
            let paths = entries.into_iter().flatten().flatten();
            paths.filter(|it| may_be_same(name, &it.file_name())).map(|it| it.path())
        };
        let named = found.iter().map(|folder| folder.join(name));
        found = named.chain(found.iter().flat_map(matching)).collect();
    }
    found
}

/// Whether two names, which may have placeholders, can stand for the same folder.
fn may_be_same(one: &OsStr, other: &OsStr) -> bool {
    let fits = |(start, end): (&str, &str), name: &OsStr| {
        name.to_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end))
    };
    match (fixed_ends(one), fixed_ends(other)) {
        (None, None) => one == other,
        (Some(ends), None) => fits(ends, other),
        (None, Some(ends)) => fits(ends, one),
        (Some((a, y)), Some((b, z))) => {
            (a.starts_with(b) || b.starts_with(a)) && (y.ends_with(z) || z.ends_with(y))
        }
    }
}

/// The text before and after the placeholders in `name`, if it has any.
fn fixed_ends(name: &OsStr) -> Option<(&str, &str)> {
    let name = name.to_str().filter(|name| PLACEHOLDERS.iter().any(|it| name.contains(it)))?;
    Some((name.split_once('{')?.0, name.rsplit_once('}')?.1))
}
