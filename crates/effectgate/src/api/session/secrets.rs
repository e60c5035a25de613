//! A tenant's vault, for those who manage it. A secret can be written, and never read.

use effectgate_core::error::{Code, Error, error};
use effectgate_core::ledger::{RemoveSecret, SecretId, SecretInfo, SecretKind, no_such_secret};
use effectgate_core::secret::{REFERENCE_PREFIX, Secret};
use effectgate_egress::SecretSource;

use super::Session;
use super::directory::valid_name;
use crate::pipeline::vault_full;

/// # Secrets
///
/// These are for admins and the operator. A secret can be written, and never read.
impl Session {
    /// The secrets of `tenant`, in order of name. The default is the session's own, and for the operator
    /// `default`.
    pub async fn secrets(&self, tenant: Option<&str>) -> Result<Vec<SecretInfo>, Error> {
        let vault = self.store().fresh_vault(&self.managed_tenant(tenant).await?).await?;
        Ok(vault.list().cloned().collect())
    }

    /// Sets the secret that `{vault: NAME}` means for that tenant. Other nodes use it within a second.
    pub async fn set_secret(
        &self,
        tenant: Option<&str>,
        name: &str,
        value: String,
    ) -> Result<SecretInfo, Error> {
        let (store, value) = (self.store(), Secret::new(value));
        let id = SecretId { tenant: self.managed_tenant(tenant).await?, name: valid_name(name)? };
        if name.starts_with(REFERENCE_PREFIX) {
            let message =
                format!("names that begin with `{REFERENCE_PREFIX}` are those of captured secrets");
            return Err(error(Code::BadRequest, message));
        }
        let value = SecretSource::accept(&value)
            .map_err(|why| error(Code::BadRequest, format!("the value {why}")))?;
        let vault = store.fresh_vault(&id.tenant).await?;
        if vault.is_full() && vault.get(name).is_none() {
            return Err(vault_full());
        }
        let by = self.actor().name();
        let stored = store.put_secret(id, SecretKind::Set, by, &value.into(), None).await?;
        stored.ok_or_else(no_such_secret)
    }

    /// Removes a secret of any kind. Nothing can use it from then on, and it is redacted for seven more days.
    pub async fn remove_secret(
        &self,
        tenant: Option<&str>,
        name: &str,
    ) -> Result<SecretInfo, Error> {
        let id = SecretId { tenant: self.managed_tenant(tenant).await?, name: name.to_owned() };
        if name.contains('\0') {
            return Err(no_such_secret());
        }
        self.store().execute(RemoveSecret { id, by: self.actor().name().to_owned() }).await?
    }
}
