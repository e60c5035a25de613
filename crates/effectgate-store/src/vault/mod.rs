//! Each tenant's secrets, unsealed and kept in memory until one of them changes.

mod others;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use effectgate_core::call::CallId;
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::ledger::{PutSecret, Sealed, SecretId, SecretInfo, SecretKind, SecretRecord};
use effectgate_core::secret::{Scrubber, Secret};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use self::others::{NamedSecrets, Retired};
use crate::driver::Transaction;
use crate::error::{DbError, DbResult};
use crate::seal::{MasterKey, parse, secret_row};
use crate::store::Store;
use crate::tables::{self, find};

/// The most secrets that one tenant has.
pub const MAX_SECRETS: usize = 10_000;

/// How many secrets share one part of the scrubber. A new secret rebuilds only the last part.
const CHUNK: usize = 512;

/// What is sealed for one secret.
#[derive(Clone, Debug)]
pub struct Contents {
    /// The secret itself.
    pub value: Secret,
    /// Present if the secret is an access token.
    pub token: Option<TokenTerms>,
}

/// What goes with an access token.
#[derive(Clone, Debug)]
pub struct TokenTerms {
    /// Covers whom it was issued to, and for what. It is used for nothing else.
    pub basis: Digest,
    /// What gets the next access token.
    pub refresh_token: Option<Secret>,
    /// When to get the next access token.
    pub renew_at: Option<Timestamp>,
    /// When the access token stops working.
    pub expires_at: Option<Timestamp>,
    /// Present if its server was discovered, and so is not in the configuration.
    pub registration: Option<Registration>,
}

/// A discovered OAuth 2 server, and who the gate is there. It is all that a renewal needs, and the
/// client is never shown to another issuer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The server's identifier.
    pub issuer: String,
    /// The server's token endpoint.
    pub token_url: String,
    /// What its tokens are for, as that spells its own name.
    pub resource: String,
    /// What was asked for.
    pub scopes: Vec<String>,
    /// The client.
    pub client_id: String,
    /// The secret that the server gave it, if any. One from the configuration is not copied here.
    #[serde(skip)]
    pub client_secret: Option<Secret>,
    /// A secret goes in the form, and not as basic authentication.
    pub secret_in_body: bool,
}

/// One tenant's secrets, as of one moment.
#[derive(Default)]
pub struct Vault {
    as_of: u64,
    /// A whole reply is listed without its contents.
    secrets: BTreeMap<String, (SecretRecord, Option<Contents>)>,
    /// Each with the versions of the secrets that it knows.
    chunks: Vec<(Vec<u64>, Scrubber)>,
    retired: Retired,
}

impl Vault {
    /// The secret with this name.
    pub fn get(&self, name: &str) -> Option<(&SecretRecord, &Contents)> {
        self.secrets.get(name).and_then(|(record, contents)| Some((record, contents.as_ref()?)))
    }

    /// Every secret, in order of name.
    pub fn list(&self) -> impl Iterator<Item = &SecretInfo> {
        self.secrets.values().map(|(record, _)| &record.info)
    }

    /// Whether the vault has no room for more secrets.
    pub fn is_full(&self) -> bool {
        self.secrets.len() >= MAX_SECRETS
    }

    /// The reference under which this agent has captured the same secret from the same tool before.
    pub fn reference_of(&self, agent: &str, tool: &str, secret: &Secret) -> Option<&str> {
        let is_it = |(SecretRecord { info, .. }, contents): &&(SecretRecord, Option<Contents>)| {
            (info.kind, info.by.as_str(), info.tool.as_deref())
                == (SecretKind::Captured, agent, Some(tool))
                && contents.as_ref().is_some_and(|it| it.value == *secret)
        };
        self.secrets.values().find(is_it).map(|(record, _)| record.info.name.as_str())
    }

    /// Removes every secret that is distinctive, and the values that the secrets have lately had.
    pub fn scrubber(&self) -> Scrubber {
        self.chunks.iter().fold(self.retired.scrubber.clone(), |all, (_, chunk)| all.and(chunk))
    }

    pub(crate) fn load(
        transaction: &mut Transaction<'_>,
        tenant: &str,
        key: &MasterKey,
        earlier: &Self,
    ) -> DbResult<Self> {
        let mut vault =
            Self { as_of: tables::settings(transaction)?.vault_version, ..Self::default() };
        let stored = find::vault(transaction, tenant)?;
        for (record, sealed) in stored.into_iter().filter(|(it, _)| it.version > 0) {
            let name = record.info.name.clone();
            let contents =
                sealed.map(|sealed| Contents::unseal(key, &secret_row(tenant, &name), &sealed));
            vault.secrets.insert(name, (record, contents.transpose()?));
        }

        vault.retired = Retired::load(transaction, tenant, key, &earlier.retired)?;

        let mut oldest_first: Vec<_> = vault.secrets.values().collect();
        oldest_first.sort_unstable_by_key(|(record, _)| record.version);
        for chunk in oldest_first.chunks(CHUNK) {
            let versions: Vec<_> = chunk.iter().map(|(record, _)| record.version).collect();
            let values =
                chunk.iter().flat_map(|(_, contents)| contents).flat_map(Contents::secrets);
            let scrubber = match earlier.chunks.iter().find(|(known, _)| *known == versions) {
                Some((_, built)) => built.clone(),
                None => Scrubber::new(values.filter(|it| it.is_distinctive()))
                    .map_err(DbError::other)?,
            };
            vault.chunks.push((versions, scrubber));
        }
        Ok(vault)
    }
}

/// [`Contents`] as it is written, since a [`Secret`] cannot be.
#[derive(Serialize, Deserialize)]
struct StoredContents {
    value: String,
    token: Option<StoredTerms>,
}

#[derive(Serialize, Deserialize)]
struct StoredTerms {
    basis: Digest,
    refresh_token: Option<String>,
    renew_at: Option<Timestamp>,
    expires_at: Option<Timestamp>,
    registration: Option<Registration>,
    client_secret: Option<String>,
}

impl TokenTerms {
    fn client_secret(&self) -> Option<&Secret> {
        self.registration.as_ref()?.client_secret.as_ref()
    }
}

impl From<&TokenTerms> for StoredTerms {
    fn from(terms: &TokenTerms) -> Self {
        let text = |secret: &Secret| secret.expose().to_owned();
        Self {
            basis: terms.basis,
            refresh_token: terms.refresh_token.as_ref().map(text),
            renew_at: terms.renew_at,
            expires_at: terms.expires_at,
            registration: terms.registration.clone(),
            client_secret: terms.client_secret().map(text),
        }
    }
}

impl From<StoredTerms> for TokenTerms {
    fn from(terms: StoredTerms) -> Self {
        let client_secret = terms.client_secret.map(Secret::new);
        Self {
            basis: terms.basis,
            refresh_token: terms.refresh_token.map(Secret::new),
            renew_at: terms.renew_at,
            expires_at: terms.expires_at,
            registration: terms.registration.map(|it| Registration { client_secret, ..it }),
        }
    }
}

impl From<Secret> for Contents {
    fn from(value: Secret) -> Self {
        Self { value, token: None }
    }
}

impl Contents {
    /// The secret itself, and any refresh token and client secret that go with it.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let others =
            self.token.iter().flat_map(|it| [it.refresh_token.as_ref(), it.client_secret()]);
        others.flatten().chain([&self.value])
    }

    pub(crate) fn seal(&self, key: &MasterKey, id: &SecretId) -> DbResult<Sealed> {
        let (value, token) = (self.value.expose().to_owned(), self.token.as_ref().map(Into::into));
        let plain = serde_json::to_vec(&StoredContents { value, token }).map_err(DbError::other)?;
        Ok(key.seal(&secret_row(&id.tenant, &id.name), &Zeroizing::new(plain))?.into())
    }

    fn unseal(key: &MasterKey, row: &str, sealed: &[u8]) -> DbResult<Self> {
        let StoredContents { value, token } =
            parse(row, &Zeroizing::new(key.unseal(row, sealed)?))?;
        Ok(Self { value: Secret::new(value), token: token.map(Into::into) })
    }
}

/// The vaults that this process has loaded.
#[derive(Default)]
pub(crate) struct Vaults {
    /// The latest version of the vault that this process has heard of.
    version: AtomicU64,
    by_tenant: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Arc<Vault>>>>>,
    by_name: Mutex<HashMap<String, Arc<tokio::sync::Mutex<NamedSecrets>>>>,
}

impl Vaults {
    pub(crate) fn note_version(&self, version: u64) {
        self.version.fetch_max(version, Ordering::Relaxed);
    }
}

impl Store {
    /// A tenant's secrets, with every change that this process has made or has seen in [`Store::due_work`].
    pub async fn vault(&self, tenant: &str) -> Result<Arc<Vault>, Error> {
        let Vaults { version, by_tenant, .. } = self.vaults();
        let slot = Arc::clone(by_tenant.lock().entry(tenant.to_owned()).or_default());
        let mut vault = slot.lock().await;
        if vault.as_of < version.load(Ordering::Relaxed) || vault.retired.has_lapsed() {
            let (store, tenant, earlier) = (self.clone(), tenant.to_owned(), Arc::clone(&vault));
            let loaded = self.read(move |it| Vault::load(it, &tenant, store.key(), &earlier));
            *vault = Arc::new(loaded.await?);
        }
        Ok(Arc::clone(&vault))
    }

    /// A tenant's secrets, with every change that any process has committed.
    pub async fn fresh_vault(&self, tenant: &str) -> Result<Arc<Vault>, Error> {
        self.vaults().note_version(self.read(tables::settings).await?.vault_version);
        self.vault(tenant).await
    }

    /// Sets a secret. See [`PutSecret`].
    pub async fn put_secret(
        &self,
        id: SecretId,
        kind: SecretKind,
        by: &str,
        contents: &Contents,
        replaces: Option<u64>,
    ) -> Result<Option<SecretInfo>, Error> {
        let sealed = contents.seal(self.key(), &id)?;
        self.execute(PutSecret { id, kind, by: by.to_owned(), sealed, replaces }).await
    }

    /// One secret of any kind, straight from the database.
    pub async fn secret(&self, id: SecretId) -> Result<Option<Contents>, Error> {
        let row = secret_row(&id.tenant, &id.name);
        let sealed = self.read(move |transaction| find::secret(transaction, id)).await?;
        Ok(sealed.map(|sealed| Contents::unseal(self.key(), &row, &sealed)).transpose()?)
    }
}

/// The name under which the reply to a call is kept, if a secret could not be captured from it.
pub fn reply_name(call: CallId) -> String {
    format!("reply:{call}")
}
