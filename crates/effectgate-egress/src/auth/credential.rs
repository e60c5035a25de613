//! Turning a source's `auth` into a part of the request, at the last moment.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;
use effectgate_core::secret::{Scrubber, Secret};
use effectgate_load::boxed;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::aws::Signer;
use super::oauth2::{Authority, Token};
use super::{Auth, Certificate, Keyring, Values};
use crate::dial::{Dialer, Identity, WireRequest};
use crate::exchange::{Target, to_wire};
use crate::secrets::SecretSource;
use crate::upstream::UpstreamSettings;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// One source's credentials, of which each tenant may have its own.
pub(crate) struct Credentials {
    auth: Option<Auth>,
    certificate: Option<Certificate>,
    audience: Arc<[String]>,
    dialer: Arc<Dialer>,
    /// The last that was made for each. Whoever holds the lock is making the next.
    by_tenant: Mutex<HashMap<String, Arc<Slot>>>,
}

type Slot = tokio::sync::Mutex<Option<Arc<Credential>>>;

/// A credential that is ready for use, with the means to remove it from replies.
#[derive(Default)]
pub(crate) struct Credential {
    placement: Option<Placement>,
    pub(crate) identity: Option<Arc<Identity>>,
    pub(crate) scrubber: Scrubber,
    values: Values,
    /// The version of the credential's OAuth 2 token.
    version: Option<u64>,
    is_refused: AtomicBool,
}

enum Placement {
    Header(HeaderName, HeaderValue),
    /// An escaped `name=value`.
    Query(Secret),
    Signature(Box<Signer>),
}

impl Credentials {
    /// None if there is nothing to authenticate with.
    pub(crate) fn new(settings: &UpstreamSettings, dialer: Arc<Dialer>) -> Option<Self> {
        let (auth, certificate) = (settings.auth.clone(), settings.certificate.clone());
        let origins = settings.credential_origins.iter();
        let audience = origins.map(|url| url.origin().ascii_serialization()).collect();
        let is_needed = auth.is_some() || certificate.is_some();
        is_needed.then(|| Self { auth, certificate, audience, dialer, by_tenant: Mutex::default() })
    }

    pub(crate) async fn get(&self, keyring: &Keyring) -> Result<Arc<Credential>, Error> {
        if let Some(current) = self.current(&keyring.tenant) {
            return Ok(current);
        }
        let slot = Arc::clone(self.by_tenant.lock().entry(keyring.tenant.clone()).or_default());
        let mut last = slot.lock().await;
        let made = boxed(|| self.make(keyring, last.as_ref())).await;
        Ok(Arc::clone(last.insert(made.map_err(|why| error(Code::CredentialUnavailable, why))?)))
    }

    /// The tenant's last credential, if it has no token to renew and none of its secrets is due to be fetched.
    /// Calls then need not queue for the slot.
    fn current(&self, tenant: &str) -> Option<Arc<Credential>> {
        let last = self.by_tenant.lock().get(tenant)?.try_lock().ok()?.clone()?;
        let is_current = |(source, value): &_| self.dialer.route.secrets.is_current(source, value);
        (last.version.is_none() && last.values.0.iter().all(is_current)).then_some(last)
    }

    /// The upstream has refused `credential`, so the next call gets one afresh.
    pub(crate) fn refused(&self, credential: &Credential) {
        credential.is_refused.store(true, Ordering::Relaxed);
        self.sources().for_each(|source| self.dialer.route.secrets.forget(source));
    }

    /// The server that issues the source's tokens, if it has one.
    pub(crate) async fn authority(&self, keyring: &Keyring) -> Result<Option<Authority>, String> {
        let values = self.values(keyring).await?;
        Ok(self.authority_with(keyring, &values, &self.identity(&values)?))
    }

    async fn make(
        &self,
        keyring: &Keyring,
        last: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>, String> {
        let values = self.values(keyring).await?;
        let refused =
            last.filter(|it| it.is_refused.load(Ordering::Relaxed)).and_then(|it| it.version);
        let last = last.filter(|last| last.values == values);
        let identity =
            last.map_or_else(|| self.identity(&values), |last| Ok(last.identity.clone()))?;
        let token = match self.authority_with(keyring, &values, &identity) {
            Some(authority) => Some(Box::pin(authority.token(refused)).await?),
            None => None,
        };
        let version = token.as_ref().map(|token| token.version);
        if let Some(last) = last.filter(|last| last.version == version) {
            return Ok(Arc::clone(last));
        }

        let mut derived: Vec<Secret> =
            token.iter().flat_map(|it| it.contents.secrets()).cloned().collect();
        let placement =
            self.auth.as_ref().map(|auth| Placement::of(auth, &values, token, &mut derived));
        let placement = placement.transpose()?;
        let scrubber =
            Scrubber::new(values.secrets().chain(&derived)).map_err(|why| why.to_string())?;
        let is_refused = AtomicBool::new(false);
        Ok(Arc::new(Credential { placement, identity, scrubber, values, version, is_refused }))
    }

    fn sources(&self) -> impl Iterator<Item = &SecretSource> {
        let of_certificate = self.certificate.iter().flat_map(|it| [&it.chain, &it.key]);
        self.auth.iter().flat_map(Auth::secrets).chain(of_certificate)
    }

    async fn values(&self, keyring: &Keyring) -> Result<Values, String> {
        let mut values = Values::default();
        for source in self.sources().cloned().collect::<Vec<_>>() {
            let value = keyring.fetch(&source, &self.dialer.route.secrets).await?;
            values.0.push((source, value));
        }
        Ok(values)
    }

    fn identity(&self, values: &Values) -> Result<Option<Arc<Identity>>, String> {
        let read = |it: &Certificate| {
            Identity::new(values.of(&it.chain), values.of(&it.key)).map(Arc::new)
        };
        self.certificate.as_ref().map(read).transpose()
    }

    fn authority_with(
        &self,
        keyring: &Keyring,
        values: &Values,
        identity: &Option<Arc<Identity>>,
    ) -> Option<Authority> {
        let Some(Auth::OAuth2(settings)) = &self.auth else { return None };
        Some(Authority {
            settings: Arc::clone(settings),
            audience: Arc::clone(&self.audience),
            dialer: Arc::clone(&self.dialer),
            keyring: keyring.clone(),
            values: values.clone(),
            identity: identity.clone(),
        })
    }
}

impl Credential {
    /// The request as it is written, with this credential in it.
    pub(crate) fn apply(&self, request: &HttpRequest, url: &Target) -> Result<WireRequest, Error> {
        let query = match &self.placement {
            Some(Placement::Query(pair)) => Some(pair.expose()),
            _ => None,
        };
        let mut wire = to_wire(request, url, query)?;
        match &self.placement {
            Some(Placement::Header(name, value)) => {
                drop(wire.headers_mut().insert(name, value.clone()))
            }
            Some(Placement::Signature(signer)) => signer.sign(request, &mut wire)?,
            Some(Placement::Query(_)) | None => {}
        }
        Ok(wire)
    }
}

impl Placement {
    /// Where `auth` puts the credential. Any value made that is as good as a secret is added to `derived`.
    fn of(
        auth: &Auth,
        values: &Values,
        token: Option<Token>,
        derived: &mut Vec<Secret>,
    ) -> Result<Self, String> {
        match auth {
            Auth::Header { name, prefix, secret } => {
                Self::header(name.clone(), format!("{prefix}{}", values.of(secret)))
            }
            Auth::Query { name, secret } => {
                let [name, value] =
                    [name, values.of(secret)].map(|text| utf8_percent_encode(text, RESERVED));
                Ok(Self::Query(Secret::new(format!("{name}={value}"))))
            }
            Auth::Basic { username, password } => {
                let password = password.as_ref().map_or("", |password| values.of(password));
                let pair = Secret::new(format!("{}:{password}", values.of_user(username)));
                let encoded = BASE64_STANDARD.encode(pair.expose());
                derived.push(Secret::new(encoded.clone()));
                Self::header(AUTHORIZATION, format!("Basic {encoded}"))
            }
            Auth::OAuth2(_) => {
                let token = token.ok_or("there is no token")?;
                Self::header(AUTHORIZATION, format!("Bearer {}", token.contents.value.expose()))
            }
            Auth::Aws(aws) => Signer::new(aws, values).map(|signer| Self::Signature(signer.into())),
        }
    }

    fn header(name: HeaderName, value: String) -> Result<Self, String> {
        let mut value =
            HeaderValue::try_from(value).map_err(|_| "the credential has a line break or another control character, which a header cannot")?;
        value.set_sensitive(true);
        Ok(Self::Header(name, value))
    }
}
