//! References to secrets, and `auth`.

use std::path::{Path, PathBuf};

use effectgate_egress::{Auth, SecretSource, Username};
use http::header::AUTHORIZATION;
use serde::{Deserialize, Deserializer, de};

use super::values::{Header, TextOr};

const FORMS: &str = "`{env: NAME}`, `{file: PATH}` or `{command: [PROGRAM, ARGUMENT]}`";

/// Where a secret is, with paths as they were written.
#[derive(Clone, Debug)]
pub(crate) enum SecretEntry {
    Env(String),
    File(PathBuf),
    Command(PathBuf, Vec<String>),
}

impl SecretEntry {
    pub(crate) fn resolve(&self, folder: &Path) -> SecretSource {
        match self {
            Self::Env(name) => SecretSource::Env(name.clone()),
            Self::File(path) => SecretSource::File(folder.join(path)),
            Self::Command(program, arguments) => SecretSource::Command {
                // A bare name is looked up on the PATH.
                program: if program.components().count() > 1 {
                    folder.join(program)
                } else {
                    program.clone()
                },
                arguments: arguments.clone(),
                folder: folder.to_owned(),
            },
        }
    }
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    env: Option<String>,
    file: Option<PathBuf>,
    command: Option<Vec<String>>,
}

impl TryFrom<Keys> for Reference {
    type Error = String;

    fn try_from(Keys { env, file, command }: Keys) -> Result<Self, String> {
        Ok(Self(match (env, file, command.as_deref()) {
            (Some(name), None, None) if name.is_empty() || name.contains(['$', '=', '\0']) => {
                return Err(
                    "`env` takes a variable's bare name; write it as `{env: API_TOKEN}`".into()
                );
            }
            (Some(name), None, None) => SecretEntry::Env(name),
            (None, Some(path), None) => SecretEntry::File(path),
            (None, None, Some([program, arguments @ ..])) => {
                SecretEntry::Command(program.into(), arguments.to_vec())
            }
            _ => return Err(format!("a secret is exactly one of {FORMS}")),
        }))
    }
}

/// A source's `auth`, as it was written.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuthEntry {
    bearer: Option<SecretEntry>,
    header: Option<Header>,
    prefix: Option<String>,
    query: Option<String>,
    secret: Option<SecretEntry>,
    basic: Option<BasicEntry>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BasicEntry {
    username: TextOr<Reference>,
    password: Option<SecretEntry>,
}

impl AuthEntry {
    pub(crate) fn resolve(&self, folder: &Path) -> Result<Auth, &'static str> {
        let Self { bearer, header, prefix, query, secret, basic } = self.clone();
        let find = |secret: SecretEntry| secret.resolve(folder);
        match (bearer.map(find), header, prefix, query, secret.map(find), basic) {
            (Some(secret), None, None, None, None, None) => {
                Ok(Auth::Header { name: AUTHORIZATION, prefix: "Bearer ".into(), secret })
            }
            (None, Some(Header(name)), prefix, None, Some(secret), None) => {
                Ok(Auth::Header { name, prefix: prefix.unwrap_or_default(), secret })
            }
            (None, None, None, Some(name), Some(secret), None) => Ok(Auth::Query { name, secret }),
            (None, None, None, None, None, Some(BasicEntry { username, password })) => {
                let username = match username {
                    TextOr::Text(name) => Username::Plain(name),
                    TextOr::Map(Reference(secret)) => Username::Secret(find(secret)),
                };
                Ok(Auth::Basic { username, password: password.map(find) })
            }
            _ => Err(
                "`auth` is one of `{bearer: SECRET}`, `{header: NAME, prefix: TEXT, secret: SECRET}`, \
                      `{query: NAME, secret: SECRET}` and `{basic: {username: NAME, password: SECRET}}`",
            ),
        }
    }
}
