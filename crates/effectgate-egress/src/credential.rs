//! Turning a source's `auth` into a header or a query parameter, at the last moment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::secret::{Scrubber, Secret};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::Mutex;

use crate::secret::SecretSource;

/// How long a failure answers for the calls that queued up behind it.
const FAILURE_LIFETIME: Duration = Duration::from_millis(250);

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// How a source authenticates.
#[derive(Clone, Debug)]
pub enum Auth {
    /// `NAME: PREFIXSECRET`, of which a bearer token is one case.
    Header {
        /// The header.
        name: HeaderName,
        /// What goes before the secret.
        prefix: String,
        /// The secret.
        secret: SecretSource,
    },
    /// `?NAME=SECRET`.
    Query {
        /// The parameter.
        name: String,
        /// The secret.
        secret: SecretSource,
    },
    /// HTTP basic authentication.
    Basic {
        /// The user.
        username: Username,
        /// The password; none where the user name is the API key.
        password: Option<SecretSource>,
    },
}

/// The user of basic authentication.
#[derive(Clone, Debug)]
pub enum Username {
    /// A name that anyone may see.
    Plain(String),
    /// An API key.
    Secret(SecretSource),
}

impl Auth {
    /// The secrets that it needs.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretSource> {
        let (first, second) = match self {
            Self::Header { secret, .. } | Self::Query { secret, .. } => (Some(secret), None),
            Self::Basic { username: Username::Secret(user), password } => {
                (Some(user), password.as_ref())
            }
            Self::Basic { username: Username::Plain(_), password } => (None, password.as_ref()),
        };
        first.into_iter().chain(second)
    }

    async fn fetch(&self) -> Result<Credential, String> {
        let mut secrets = Vec::new();
        for source in self.secrets() {
            secrets.push(source.fetch().await?);
        }
        let values = secrets.iter().map(Secret::expose).collect::<Vec<_>>().join(":");
        let placement = match self {
            Self::Header { name, prefix, .. } => {
                Placement::header(name.clone(), format!("{prefix}{values}"))?
            }
            Self::Query { name, .. } => {
                let [name, value] = [name, &values].map(|text| utf8_percent_encode(text, RESERVED));
                Placement::Query(Secret::new(format!("{name}={value}")))
            }
            Self::Basic { username, password } => {
                let pair = Secret::new(match (username, password) {
                    (Username::Plain(name), _) => format!("{name}:{values}"),
                    (Username::Secret(_), None) => format!("{values}:"),
                    (Username::Secret(_), Some(_)) => values,
                });
                let encoded = BASE64_STANDARD.encode(pair.expose());
                secrets.push(Secret::new(encoded.clone()));
                Placement::header(AUTHORIZATION, format!("Basic {encoded}"))?
            }
        };
        Ok(Credential {
            placement,
            scrubber: Scrubber::new(&secrets).map_err(|why| why.to_string())?,
        })
    }
}

/// A fetched credential, with the means to remove it from replies.
pub(crate) struct Credential {
    pub(crate) placement: Placement,
    pub(crate) scrubber: Scrubber,
}

pub(crate) enum Placement {
    Header(HeaderName, HeaderValue),
    /// An escaped `name=value`.
    Query(Secret),
}

impl Placement {
    fn header(name: HeaderName, value: String) -> Result<Self, String> {
        let mut value =
            HeaderValue::try_from(value).map_err(|_| "the credential cannot stand in a header")?;
        value.set_sensitive(true);
        Ok(Self::Header(name, value))
    }
}

/// Fetches one source's credential when it is needed, one fetch at a time.
pub(crate) struct Credentials {
    auth: Auth,
    last: Mutex<Option<Fetched>>,
}

struct Fetched {
    at: Instant,
    lifetime: Duration,
    result: Result<Arc<Credential>, Error>,
}

impl Credentials {
    pub(crate) fn new(auth: Auth) -> Self {
        Self { auth, last: Mutex::default() }
    }

    pub(crate) async fn get(&self) -> Result<Arc<Credential>, Error> {
        let mut last = self.last.lock().await;
        if let Some(fetched) =
            last.as_ref().filter(|fetched| fetched.at.elapsed() < fetched.lifetime)
        {
            return fetched.result.clone();
        }
        let result = self
            .auth
            .fetch()
            .await
            .map(Arc::new)
            .map_err(|why| error(Code::CredentialUnavailable, why));
        let lifetime =
            self.auth.secrets().map(SecretSource::lifetime).min().filter(|_| result.is_ok());
        *last = Some(Fetched {
            at: Instant::now(),
            lifetime: lifetime.unwrap_or(FAILURE_LIFETIME),
            result: result.clone(),
        });
        result
    }

    /// The upstream refused the credential, so the next call fetches it afresh.
    pub(crate) fn forget(&self) {
        // If the lock is taken, a fetch is under way already.
        if let Ok(mut last) = self.last.try_lock() {
            *last = None;
        }
    }
}
