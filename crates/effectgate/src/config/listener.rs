//! `tls`: the certificate of the gate's own listener.

use effectgate_egress::ClientCertificate;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::secret::SecretEntry;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenerTlsEntry {
    /// In PEM, followed by any that lead to its authority.
    certificate: SecretEntry,
    /// Its private key, in PEM.
    key: SecretEntry,
}

/// The certificate under which the HTTP doors are served, if they have TLS.
pub fn listener_certificate(config: &Config) -> Option<ClientCertificate> {
    let ListenerTlsEntry { certificate, key } = &config.file.tls.as_ref()?.value;
    let folder = &config.folder;
    Some(ClientCertificate { chain: certificate.resolve(folder), key: key.resolve(folder) })
}
