//! `tls` and `metrics`: the certificate of the gate's own listener, and who may scrape it.

use effectgate_egress::{Acceptor, Certificate, SecretSource};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::secret::SecretEntry;

/// The certificate with which the gate's listener serves TLS. Neither secret may come from the vault.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenerTlsEntry {
    /// The certificate in PEM, followed by any intermediate certificates.
    certificate: SecretEntry,
    /// The certificate's private key, in PEM.
    key: SecretEntry,
}

/// Who may read `/metrics` besides admins.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MetricsEntry {
    /// A bearer token that reads `/metrics` and nothing else. An admin's token reads them too.
    token: Option<SecretEntry>,
    /// Lets anyone who reaches the listener read `/metrics`, agents included.
    #[serde(default)]
    public: bool,
}

impl Config {
    pub(crate) fn metrics_token(&self) -> Option<SecretSource> {
        Some(self.file.metrics.as_ref()?.token.as_ref()?.resolve(&self.folder))
    }

    pub(crate) fn has_public_metrics(&self) -> bool {
        self.file.metrics.as_ref().is_some_and(|it| it.public)
    }
}

/// The certificate under which the HTTP interfaces are served, if they have TLS.
pub(crate) fn listener_certificate(config: &Config) -> Option<Certificate> {
    let ListenerTlsEntry { certificate, key } = &config.file.tls.as_ref()?.value;
    let folder = &config.folder;
    Some(Certificate { chain: certificate.resolve(folder), key: key.resolve(folder) })
}

/// What makes the handshakes of the HTTP interfaces, if they have TLS.
pub async fn listener_acceptor(config: &Config) -> Result<Option<Acceptor>, String> {
    let Some(certificate) = listener_certificate(config) else { return Ok(None) };
    Acceptor::open(certificate, config.lone_secrets()).await.map(Some)
}
