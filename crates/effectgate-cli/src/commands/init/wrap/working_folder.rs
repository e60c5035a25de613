//! Taking a server out of the project's folder.
//!
//! `npx` and its like look in their working folder for the package, and for settings such as the registry. An
//! agent that can write there could have its own code run, with the server's secrets.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// The first words of commands that run a package by its name.
const RUNNERS: &[&[&str]] = &[
    &["npx"],
    &["pnpx"],
    &["bunx"],
    &["uvx"],
    &["npm", "exec"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
    &["bun", "x"],
    &["pipx", "run"],
    &["uv", "tool", "run"],
    &["python", "-m"],
];

/// A runner's options whose value is the next word.
const VALUED_OPTIONS: &[&str] = &[
    "--from",
    "--with",
    "--package",
    "-p",
    "--spec",
    "--python",
    "--registry",
    "--index",
    "--index-url",
    "--directory",
    "--prefix",
    "--project",
];

/// How the name of an option or a variable ends if its value is a path.
const PATH_ENDINGS: &[&str] = &["dir", "directory", "file", "folder", "path", "root"];

/// Whether `words` run a package that `project` does not have, yet would look for it there.
pub(super) fn is_loaded_by_accident(words: &[String], project: &Path) -> bool {
    let Some(package) = package_at(words).and_then(|at| words.get(at)) else { return false };
    let places = match words.iter().any(|word| word == "-m") {
        true => {
            let top = package.split('.').next().unwrap_or_default();
            [top.to_owned(), format!("{top}.py")]
        }
        false => ["node_modules", "node_modules/.bin"].map(|folder| format!("{folder}/{package}")),
    };
    !package.starts_with(['.', '/']) && !places.iter().any(|it| project.join(it).exists())
}

/// Has the paths among `words` and the values of `env` mean from any folder what they meant from `project`.
pub(super) fn make_absolute(words: &mut [String], env: &mut Value, project: &Path) {
    let package = package_at(words).unwrap_or_default();
    let mut option = String::new();
    for (index, word) in words.iter_mut().enumerate().skip(1) {
        let before = std::mem::take(&mut option);
        match word.split_once('=') {
            Some((name, value)) if word.starts_with('-') => {
                if let Some(path) = absolute(name, value, project) {
                    *word = format!("{name}={path}");
                }
            }
            _ if word.starts_with('-') => option.clone_from(word),
            // Up to the package, a bare word is a command or a package's name.
            _ if index <= package && !word.starts_with('.') => {}
            _ => *word = absolute(&before, word, project).unwrap_or_else(|| word.clone()),
        }
    }
    for (name, value) in env.as_object_mut().into_iter().flatten() {
        let text = value.as_str().filter(|text| text.starts_with('.') || names_a_path(name));
        if let Some(path) = text.and_then(|text| absolute(name, text, project)) {
            *value = path.into();
        }
    }
}

/// The index of the package among `words`, if they start a runner.
fn package_at(words: &[String]) -> Option<usize> {
    let program = Path::new(words.first()?).file_name()?.to_str()?;
    let program = program.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    let given = || [program].into_iter().chain(words.iter().skip(1).map(String::as_str));
    let mut at = RUNNERS.iter().find(|it| given().take(it.len()).eq(it.iter().copied()))?.len();
    while let Some(option) = words.get(at).filter(|word| word.starts_with('-')) {
        at += if VALUED_OPTIONS.contains(&option.as_str()) { 2 } else { 1 };
    }
    Some(at)
}

/// The absolute form of `value`, if that is a relative path. `name` is the option or variable that has it.
fn absolute(name: &str, value: &str, project: &Path) -> Option<String> {
    if value.is_empty() || value.starts_with(['/', '~', '$']) || value.contains(':') {
        return None;
    }
    let path = project.join(value);
    let is_dotted = matches!(value.split('/').next(), Some("." | ".."));
    let path = (is_dotted || names_a_path(name) || path.exists()).then_some(path)?;
    Some(PathBuf::from_iter(path.components()).to_string_lossy().into_owned())
}

fn names_a_path(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    PATH_ENDINGS.contains(&name.rsplit(['-', '_']).next().unwrap_or_default())
}
