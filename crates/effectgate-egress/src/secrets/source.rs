//! Where secrets come from.

use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use effectgate_core::secret::{MAX_BYTES, Secret};
use effectgate_core::text;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::vetting::Variables;

/// How long a command may run, or a file take to read.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A reference to a secret. Its `Display` never shows the value, nor a command's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SecretSource {
    /// A secret in the vault of the caller's tenant.
    Vault {
        /// The secret's name.
        name: String,
        /// What stands in while the vault has no such secret.
        fallback: Option<Box<SecretSource>>,
    },
    /// An environment variable.
    Env(String),
    /// A file's contents.
    File(PathBuf),
    /// What a program prints. It is the operator's own, so it gets the gate's environment.
    Command {
        /// The program.
        program: PathBuf,
        /// The program's arguments.
        arguments: Vec<String>,
        /// The program's working directory.
        folder: PathBuf,
    },
}

impl SecretSource {
    /// The secret, without the white space around it. The error names the source and the cause.
    pub(super) async fn fetch(&self, variables: Variables) -> Result<Secret, String> {
        let late = |_| Err(format!("gave nothing within {TIMEOUT:?}"));
        let bytes = tokio::time::timeout(TIMEOUT, self.read(variables)).await.unwrap_or_else(late);
        bytes.and_then(|bytes| clean(&bytes)).map_err(|why| format!("{self} {why}"))
    }

    /// A value for the vault, by the rules for one that is fetched. The error lacks its subject.
    pub fn accept(value: &Secret) -> Result<Secret, String> {
        let secret = clean(value.expose().as_bytes())?;
        (secret.expose().len() <= MAX_BYTES).then_some(secret).ok_or_else(too_large)
    }

    /// What stands in for a secret that the vault lacks.
    pub fn fallback(&self) -> Option<&Self> {
        match self {
            Self::Vault { fallback, .. } => fallback.as_deref(),
            _ => None,
        }
    }

    /// For how long a fetched value may be used.
    pub(super) fn lifetime(&self) -> Duration {
        match self {
            Self::Vault { .. } => Duration::ZERO,
            Self::Env(_) => Duration::MAX,
            Self::File(_) => Duration::from_secs(1),
            Self::Command { .. } => Duration::from_secs(60),
        }
    }

    async fn read(&self, variables: Variables) -> Result<Vec<u8>, String> {
        match self {
            Self::Vault { .. } => {
                Err("belongs to a tenant, so only a source's `auth` and `tls` can use it".into())
            }
            Self::Env(name) => Ok(std::env::var_os(name).ok_or("is not set")?.into_encoded_bytes()),
            Self::File(path) => read_bounded(File::open(path).await.map_err(unreadable)?).await,
            Self::Command { program, arguments, folder } => {
                let mut child = Command::new(program)
                    .args(arguments)
                    .envs(variables)
                    .current_dir(folder)
                    // The gate's own input may be an MCP stream, and the command's errors may hold the secret.
                    .stdin(Stdio::null())
                    .stderr(Stdio::null())
                    .stdout(Stdio::piped())
                    .kill_on_drop(true)
                    .spawn()
                    .map_err(|why| format!("cannot be started: {why}"))?;
                let output = read_bounded(child.stdout.take().ok_or("has no output")?).await?;
                match child.wait().await {
                    Ok(status) if status.success() => Ok(output),
                    Ok(status) => Err(format!("failed ({status}); run it by hand to see why")),
                    Err(why) => Err(format!("failed: {why}")),
                }
            }
        }
    }
}

async fn read_bounded(reader: impl AsyncRead + Unpin) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(unreadable)?;
    if bytes.len() > MAX_BYTES { Err(too_large()) } else { Ok(bytes) }
}

fn unreadable(why: std::io::Error) -> String {
    format!("cannot be read: {why}")
}

fn too_large() -> String {
    format!("holds more than {MAX_BYTES} bytes")
}

fn clean(bytes: &[u8]) -> Result<Secret, String> {
    match text::decode(bytes).map_err(|why| format!("is unreadable: {why}"))?.trim() {
        "" => Err("is empty".into()),
        value if value.contains(char::is_control) && !value.contains("-----BEGIN ") => {
            Err("holds several lines; it must hold the secret alone".into())
        }
        value => Ok(Secret::new(value.to_owned())),
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vault { name, .. } => write!(f, "the vault's secret {name}"),
            Self::Env(name) => write!(f, "the environment variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Command { program, .. } => write!(f, "the command {}", program.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str) -> Result<String, String> {
        let arguments = vec!["-c".into(), script.into()];
        let source = SecretSource::Command { program: "sh".into(), arguments, folder: ".".into() };
        source.fetch(Vec::new()).await.map(|secret| secret.expose().to_owned())
    }

    #[test]
    fn a_secret_reads_the_same_however_its_file_was_saved() {
        for saved in [&b"key"[..], b"key\r\n", b"\xef\xbb\xbfkey\n", b"\xff\xfek\0e\0y\0\r\0\n\0"] {
            assert_eq!(clean(saved).unwrap().expose(), "key");
        }
        assert!(clean(b" \n").is_err() && clean(b"key\nX-Injected: 1").is_err());
    }

    #[tokio::test]
    async fn a_command_gives_its_output_only_if_it_succeeds_and_ends() {
        assert_eq!(shell("echo key").await.unwrap(), "key");
        let failure = shell("echo hidden; echo hidden >&2; exit 3").await.unwrap_err();
        assert!(failure.contains("exit status: 3") && !failure.contains("hidden"), "{failure}");
        assert!(shell("exec yes").await.unwrap_err().contains("more than"));
    }
}
