//! References to secrets.

use std::path::{Path, PathBuf};

use effectgate_egress::{SecretSource, Username};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::values::{Name, TextOr};

const FORMS: &str =
    "`{env: NAME}`, `{file: PATH}`, `{command: [PROGRAM, ARGUMENT]}` or `{vault: NAME}`";

/// Where a secret is, with paths as they were written.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(
    with = "Keys",
    rename = "Secret",
    description = "Says where a secret is kept, with exactly one of these keys, or with `vault` and `env`. The value is one line, or PEM, of up to 16 KiB."
)]
pub(crate) enum SecretEntry {
    Env(String),
    File(PathBuf),
    Command(PathBuf, Vec<String>),
    /// The name in the vault, and the variable that stands in for it.
    Vault(String, Option<String>),
}

impl SecretEntry {
    pub(crate) fn resolve(&self, folder: &Path) -> SecretSource {
        match self {
            Self::Env(name) => SecretSource::Env(name.clone()),
            Self::Vault(name, variable) => SecretSource::Vault {
                name: name.clone(),
                fallback: variable.clone().map(SecretSource::Env).map(Box::new),
            },
            Self::File(path) => SecretSource::File(folder.join(path)),
            Self::Command(name, arguments) => SecretSource::Command {
                program: program(name, folder),
                arguments: arguments.clone(),
                folder: folder.to_owned(),
            },
        }
    }
}

/// A bare name is looked up on the PATH, and any other is relative to `folder`.
pub(super) fn program(name: &Path, folder: &Path) -> PathBuf {
    if name.components().count() > 1 { folder.join(name) } else { name.to_owned() }
}

impl<'de> Deserialize<'de> for SecretEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match TextOr::deserialize(deserializer)? {
            TextOr::Map(Reference(secret)) => Ok(secret),
            TextOr::Text(_) => Err(de::Error::custom(format!(
                "a secret is never written in the file; use {FORMS}"
            ))),
        }
    }
}

/// A secret in one of its forms.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Keys")]
struct Reference(SecretEntry);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, extend("minProperties" = 1, "maxProperties" = 2))]
#[schemars(extend("if" = {"required": ["vault", "env"]}, "else" = {"maxProperties": 1}))]
struct Keys {
    /// The name of an environment variable. It is read once. Beside `vault`, it is used only while the vault
    /// lacks the secret.
    env: Option<String>,
    /// The path of a file. It is read at most once a second, so the file can be rotated.
    file: Option<PathBuf>,
    /// A program and its arguments, which prints the secret. It runs with no shell for up to 20 s, at most once
    /// a minute and again after a 401.
    command: Option<Vec<String>>,
    /// A name in the vault of the caller's tenant. Only a source's `auth`, `tls` and `mcp.env` take this form.
    vault: Option<Name>,
}

impl TryFrom<Keys> for Reference {
    type Error = String;

    fn try_from(Keys { env, file, command, vault }: Keys) -> Result<Self, String> {
        Ok(Self(match (env, file, command.as_deref(), vault) {
            (Some(name), None, None, _) if name.is_empty() || name.contains(['$', '=', '\0']) => {
                return Err(
                    "`env` takes a variable's bare name; write it as `{env: API_TOKEN}`".into()
                );
            }
            (Some(name), None, None, None) => SecretEntry::Env(name),
            (None, Some(path), None, None) => SecretEntry::File(path),
            (None, None, Some([program, arguments @ ..]), None) => {
                SecretEntry::Command(program.into(), arguments.to_vec())
            }
            (variable, None, None, Some(Name(name))) => SecretEntry::Vault(name, variable),
            _ => return Err(format!("a secret is exactly one of {FORMS}")),
        }))
    }
}

/// A name that may be a secret, such as a user's or a client's.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct NameEntry(#[schemars(with = "TextOr<SecretEntry>")] TextOr<Reference>);

impl NameEntry {
    pub(super) fn resolve(&self, folder: &Path) -> Username {
        match &self.0 {
            TextOr::Text(name) => Username::Plain(name.clone()),
            TextOr::Map(Reference(secret)) => Username::Secret(secret.resolve(folder)),
        }
    }
}
