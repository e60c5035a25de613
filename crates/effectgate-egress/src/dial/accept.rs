//! The server's side of TLS, for the gate's own listener.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::tls::{Identity, provider};
use crate::auth::Certificate;
use crate::secrets::Secrets;

/// Answers handshakes under a certificate that may be renewed.
pub struct Acceptor {
    certificate: Certificate,
    secrets: Secrets,
    current: Mutex<(Identity, TlsAcceptor)>,
}

impl Acceptor {
    /// Fetches the certificate and its key, and checks that they go together.
    pub async fn open(certificate: Certificate, secrets: Secrets) -> Result<Self, String> {
        let identity = fetch(&certificate, &secrets).await?;
        let acceptor = acceptor(Arc::clone(&identity.key))?;
        Ok(Self { certificate, secrets, current: Mutex::new((identity, acceptor)) })
    }

    /// Fetches them again, and says whether the certificate is a new one. A faulty pair changes nothing.
    pub async fn renew(&self) -> Result<bool, String> {
        let identity = fetch(&self.certificate, &self.secrets).await?;
        let mut current = self.current.lock();
        let is_new = identity.digest != current.0.digest;
        if is_new {
            let acceptor = acceptor(Arc::clone(&identity.key))?;
            *current = (identity, acceptor);
        }
        Ok(is_new)
    }

    /// Makes the handshake.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let acceptor = self.current.lock().1.clone();
        acceptor.accept(stream).await
    }
}

async fn fetch(certificate: &Certificate, secrets: &Secrets) -> Result<Identity, String> {
    let missing = |part| move |why| format!("`tls.{part}` is missing: {why}; supply it");
    let chain = secrets.fetch(&certificate.chain).await.map_err(missing("certificate"))?;
    let key = secrets.fetch(&certificate.key).await.map_err(missing("key"))?;
    Identity::new(chain.expose(), key.expose())
}

pub(super) fn acceptor(key: Arc<SingleCertAndKey>) -> Result<TlsAcceptor, String> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|why| why.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(key);
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
