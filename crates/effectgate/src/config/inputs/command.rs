//! Which files and folders a command line loads code from.
//!
//! Nothing tells a script from a file of data, so every file among the arguments counts. A folder counts only
//! where a known interpreter or package runner is told to run it, because servers are given folders to work on.

use std::env::split_paths;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Input;

/// Programs that run a script, and load from their working folder only when given something else.
const INTERPRETERS: &[&str] = &["python", "pypy", "node", "nodejs", "ruby", "perl", "php", "java"];
const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh"];

/// Programs that look for a project, packages or settings in their working folder.
const RUNNERS: &[&str] = &[
    "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "tsx", "ts-node", "uv", "uvx",
    "pipx", "poetry", "pdm", "hatch", "pipenv", "uvicorn", "bundle", "go", "cargo", "dotnet",
    "mvn", "gradle", "make",
];

/// A runner's words that come before what it runs.
const SUBCOMMANDS: &[&str] = &["run", "exec", "x", "dlx", "tool"];

/// Options of interpreters and runners whose next word is their value, and may be a folder of code.
const VALUED_OPTIONS: &[&str] = &[
    "--directory",
    "--project",
    "--prefix",
    "--cwd",
    "--dir",
    "-C",
    "--from",
    "--with",
    "--with-editable",
    "--package",
    "--spec",
    "--python",
    "-p",
    "-cp",
    "-classpath",
    "--class-path",
    "--module-path",
    "-r",
    "--require",
    "--import",
    "--loader",
    "-X",
    "-W",
];

/// Options with which an interpreter looks for modules from its working folder, though it has a script.
const LOADING_OPTIONS: &[&str] =
    &["-r", "--require", "--import", "--loader", "--experimental-loader"];

/// Variables that list where programs, libraries or their settings are looked for.
const SEARCH_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
    "PYTHONHOME",
    "VIRTUAL_ENV",
    "NODE_PATH",
    "CLASSPATH",
    "RUBYLIB",
    "GEM_HOME",
    "PERL5LIB",
    "BASH_ENV",
];

/// The most of a script's first line that the kernel reads.
const MAX_SHEBANG: u64 = 256;

/// A command that the gate starts.
pub(in crate::config) struct Command<'a> {
    /// A bare name, or a path from `folder`.
    pub(in crate::config) program: &'a Path,
    pub(in crate::config) arguments: &'a [String],
    /// Where the command runs.
    pub(in crate::config) folder: &'a Path,
    /// Gives a variable of the command's environment.
    pub(in crate::config) variable: &'a dyn Fn(&str) -> Option<OsString>,
    /// Gives the host's path for one of the command's, which differs in a sandbox.
    pub(in crate::config) on_host: &'a dyn Fn(PathBuf) -> PathBuf,
}

impl Command<'_> {
    /// What the command loads or runs. `owner` is whose command it is, as in "the source `files`".
    pub(in crate::config) fn inputs(&self, owner: &str) -> Vec<Input> {
        let (programs, words) = (self.programs(), self.words());
        let interpreters: Vec<_> =
            programs.iter().filter_map(|it| Some(self.path(interpreter_of(it)?))).collect();
        let files = words.iter().skip(1).flat_map(|word| self.file_in(word));
        let code = (0..words.len()).flat_map(|start| code_of(&words[start..]));

        let mut inputs = Vec::new();
        let role = |what: &str| format!("{what} of {owner}");
        inputs.extend(programs.into_iter().map(|it| Input::file(it, role("the program"))));
        inputs.extend(interpreters.into_iter().map(|it| Input::file(it, role("the interpreter"))));
        inputs.extend(files.map(|it| Input::file(it, role("a file among the arguments"))));
        inputs.extend(code.map(|it| Input::folder(self.path(it), role("a place for the code"))));
        for name in SEARCH_VARIABLES {
            let assigned = words.iter().filter_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            for list in (self.variable)(name).into_iter().chain(assigned.map(OsString::from)) {
                let role = role(&format!("in the `{name}`"));
                inputs.extend(split_paths(&list).map(|it| Input::folder(self.path(it), &role)));
            }
        }
        inputs
    }

    /// Each place where the program is, or would be found if it were there.
    fn programs(&self) -> Vec<PathBuf> {
        if self.program.components().count() > 1 {
            return vec![self.path(self.program)];
        }
        let search = (self.variable)("PATH").or_else(|| std::env::var_os("PATH"));
        let Some(search) = search else { return Vec::new() };
        until_found(split_paths(&search).map(|folder| self.path(folder.join(self.program))))
    }

    /// The command's words, with the options that Node takes from its environment.
    pub(super) fn words(&self) -> Vec<String> {
        let mut words = split_lines(self.program, self.arguments);
        let node_options = (self.variable)("NODE_OPTIONS").unwrap_or_default();
        words.extend(node_options.to_string_lossy().split_whitespace().map(str::to_owned));
        words
    }

    /// The file that `word` names, by itself or as in `--config=FILE`. One that does not exist yet is known
    /// by its extension.
    fn file_in(&self, word: &str) -> Option<PathBuf> {
        let value =
            word.split_once('=').filter(|_| word.starts_with('-')).map_or(word, |(_, it)| it);
        let value = value.strip_prefix("file://").unwrap_or(value);
        let path = self.path(value);
        let extension = Path::new(value).extension().and_then(|it| it.to_str());
        let is_file = match path.metadata() {
            Ok(found) => !found.is_dir(),
            Err(_) if value.contains("://") => false,
            Err(_) => {
                path.is_symlink() || extension.is_some_and(|it| it.starts_with(char::is_alphabetic))
            }
        };
        is_file.then_some(path)
    }

    pub(super) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        (self.on_host)(self.folder.join(path))
    }
}

/// A program and its arguments, with the words of any line that a shell is given.
pub(super) fn split_lines(program: &Path, arguments: &[String]) -> Vec<String> {
    let mut words = vec![program.to_string_lossy().into_owned()];
    for argument in arguments {
        let is_line = words.last().is_some_and(|it| has_flag(it, 'c'))
            && words.iter().any(|it| SHELLS.contains(&launcher(it)));
        if is_line {
            let parts = argument.split(|it: char| it.is_whitespace() || ";&|<>()'\"`".contains(it));
            words.extend(parts.filter(|it| !it.is_empty()).map(str::to_owned));
        } else {
            words.push(argument.clone());
        }
    }
    words
}

/// The program that the `#!` line of `script` names.
pub(crate) fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    // Opening a pipe would wait for its writer.
    let file = script.is_file().then(|| File::open(script))?.ok()?;
    file.take(MAX_SHEBANG).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    line.split_whitespace().next().map(PathBuf::from)
}

/// The places that a search for a program tries. A new file at an earlier one would be run in its stead.
pub(in crate::config) fn until_found(places: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut places: Vec<_> = places.collect();
    if let Some(found) = places.iter().position(|place| place.is_file()) {
        places.truncate(found + 1);
    }
    places
}

/// Where the first of `words` loads code from, if it is an interpreter or a runner. `.` is its working folder.
fn code_of(words: &[String]) -> Vec<String> {
    let Some((first, rest)) = words.split_first() else { return Vec::new() };
    let name = launcher(first);
    let is_runner = RUNNERS.contains(&name);
    if name == "cd" {
        return rest.iter().take(1).cloned().collect();
    }
    if !is_runner && !INTERPRETERS.contains(&name) && !SHELLS.contains(&name) {
        return Vec::new();
    }

    let (mut code, mut loads_from_folder) = (Vec::new(), is_runner);
    let (mut rest, mut last_option) = (rest.iter().map(String::as_str), "");
    let operand = loop {
        let Some(word) = rest.next() else { break None };
        if is_runner && SUBCOMMANDS.contains(&word) {
            continue;
        }
        if !word.starts_with('-') {
            break Some(word);
        }
        let (option, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
        loads_from_folder |= LOADING_OPTIONS.contains(&option);
        if VALUED_OPTIONS.contains(&option) {
            let list = value.or_else(|| rest.next()).unwrap_or_default();
            code.extend(list.split(':').map(str::to_owned));
        }
        last_option = option;
    };

    let is_inline =
        ['c', 'e'].into_iter().any(|it| has_flag(last_option, it)) || last_option == "--eval";
    let is_module = has_flag(last_option, 'm') || (name == "java" && last_option != "-jar");
    match operand {
        Some(module) if is_module => code.push(module.replace('.', "/")),
        Some(package) if is_runner => {
            let folders = ["", "node_modules/", "node_modules/.bin/"];
            code.extend(folders.map(|it| format!("{it}{package}")));
        }
        Some(script) => code.push(script.to_owned()),
        None => {}
    }
    if loads_from_folder || is_inline || is_module || operand.is_none() {
        code.insert(0, ".".to_owned());
    }
    code
}

/// A program's name without its folder or version: `python` for `/usr/bin/python3.12`.
pub(super) fn launcher(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.')
}

/// Whether `word` is short options that end in `flag`, as `-m` and `-um` do.
fn has_flag(word: &str, flag: char) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.ends_with(flag)
}
