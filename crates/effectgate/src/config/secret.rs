//! References to secrets, and `auth`.

use std::fmt;
use std::path::{Path, PathBuf};

use effectgate_egress::{Auth, SecretSource, Username};
use http::header::AUTHORIZATION;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::values::Header;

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
        match TextOrSecret::deserialize(deserializer)? {
            TextOrSecret::Secret(secret) => Ok(secret),
            TextOrSecret::Text(_) => Err(de::Error::custom(format!(
                "a secret is never written in the file; use {FORMS}"
            ))),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum TextOrSecret {
    Text(String),
    Secret(SecretEntry),
}

impl<'de> Deserialize<'de> for TextOrSecret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrSecretVisitor)
    }
}

/// Takes numbers as text too, because serde's own complaint would quote them.
struct TextOrSecretVisitor;

impl<'de> Visitor<'de> for TextOrSecretVisitor {
    type Value = TextOrSecret;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FORMS)
    }

    fn visit_str<E>(self, text: &str) -> Result<TextOrSecret, E> {
        Ok(TextOrSecret::Text(text.to_owned()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<TextOrSecret, E> {
        Ok(TextOrSecret::Text(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<TextOrSecret, E> {
        Ok(TextOrSecret::Text(number.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<TextOrSecret, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Keys {
            env: Option<String>,
            file: Option<PathBuf>,
            command: Option<Vec<String>>,
        }
        let Keys { env, file, command } = Keys::deserialize(MapAccessDeserializer::new(map))?;
        Ok(TextOrSecret::Secret(match (env, file, command.as_deref()) {
            (Some(name), None, None) if name.is_empty() || name.contains(['$', '=', '\0']) => {
                return Err(de::Error::custom(
                    "`env` takes a variable's bare name; write it as `{env: API_TOKEN}`",
                ));
            }
            (Some(name), None, None) => SecretEntry::Env(name),
            (None, Some(path), None) => SecretEntry::File(path),
            (None, None, Some([program, arguments @ ..])) => {
                SecretEntry::Command(program.into(), arguments.to_vec())
            }
            _ => return Err(de::Error::custom(format!("a secret is exactly one of {FORMS}"))),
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
    username: TextOrSecret,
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
                    TextOrSecret::Text(name) => Username::Plain(name),
                    TextOrSecret::Secret(secret) => Username::Secret(find(secret)),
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
