//! Starting an MCP server through another program, such as one that isolates it.

use std::ffi::OsString;
use std::path::PathBuf;

use async_trait::async_trait;
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;

/// How a wrapper's own messages begin, as against the server's.
const COMPLAINTS: [&str; 3] = ["bwrap: ", "/usr/bin/env: ", "env: "];

/// Runs a wrapper with the server's input and output at other numbers. A wrapper keeps its own standard streams open
/// while it waits, so a server that closed one of those would go unnoticed.
pub(super) const HIDE_STREAMS: [&str; 4] =
    ["/bin/sh", "-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"];

/// Undoes [`HIDE_STREAMS`] inside the wrapper, and takes back the variables that shells add.
pub(super) const RESTORE_STREAMS: [&str; 4] = [
    "/bin/sh",
    "-c",
    r#"exec /usr/bin/env -u PWD -u OLDPWD -u SHLVL -u _ "$@" <&3 >&4 3<&- 4>&-"#,
    "sh",
];

/// The variables that a shell sets anew, or acts on.
const OF_SHELLS: &[&str] = &[
    "_",
    "BASHOPTS",
    "IFS",
    "LINENO",
    "OLDPWD",
    "OPTIND",
    "PPID",
    "PS1",
    "PS2",
    "PS4",
    "RANDOM",
    "SECONDS",
    "SHELLOPTS",
    "SHLVL",
];

/// Chooses what a server is started through.
#[async_trait]
pub trait Wrap: Send + Sync {
    /// The wrapper for the server, if any. It is asked for before each call, and a server that was started
    /// through another one is started afresh.
    async fn wrapper(&self) -> Result<Option<Wrapper>, Error>;
}

/// The start of a command line. As with `env`, any `NAME=VALUE` words follow it, and then the server's command.
#[derive(Clone, Debug, PartialEq)]
pub struct Wrapper {
    /// The program, which passes on its environment, its open files and its process group.
    pub program: PathBuf,
    /// The program's own arguments.
    pub arguments: Vec<OsString>,
    /// Tells apart wrappers that have the same command line.
    pub version: Digest,
}

/// Whether a variable would act on the wrapper itself, or be lost in it, and so must be given as a word.
pub(super) fn takes_as_word(name: &str) -> bool {
    name.starts_with("LD_") || name == "PWD"
}

/// Whether a shell passes on a variable of this name as it is.
pub(super) fn survives_a_shell(name: &str) -> bool {
    name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        && !name.starts_with(|it: char| it.is_ascii_digit())
        && !OF_SHELLS.contains(&name)
}

/// Why a wrapper could not start its server, if that is what it has written to stderr.
pub(super) fn complaint(stderr: &str) -> Option<&str> {
    COMPLAINTS.iter().find_map(|start| stderr.strip_prefix(start)).map(str::trim)
}
