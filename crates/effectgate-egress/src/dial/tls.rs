//! TLS: whom to trust, and who to be.

use std::io;
use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::text;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use url::Host;

use super::Stream;
use super::pin::{Pinned, TlsPin};

/// The authorities that are trusted: the system's and perhaps private ones, or a [`TlsPin`].
#[derive(Clone, Default)]
pub struct Roots(Option<Arc<Trust>>);

struct Trust {
    private: Vec<CertificateDer<'static>>,
    /// Used in place of the host that is dialled.
    name: Option<ServerName<'static>>,
    anonymous: OnceCell<ClientConfig>,
}

static SYSTEM: Trust = Trust { private: Vec::new(), name: None, anonymous: OnceCell::const_new() };

/// A certificate, with its key.
pub(crate) struct Identity {
    /// Keeps its connections from being used as anyone else.
    pub(super) digest: Digest,
    pub(super) key: Arc<SingleCertAndKey>,
}

impl Roots {
    /// The system's, and those in this PEM file.
    pub fn with_private(file: &[u8]) -> Result<Self, String> {
        let (private, _) = authorities(file)?;
        Ok(Self(Some(Arc::new(Trust { private, name: None, anonymous: OnceCell::new() }))))
    }

    /// Only what `pin` says.
    pub fn pinned(pin: TlsPin) -> Result<Self, String> {
        let config = Pinned::of(&pin)?.map(client_config).transpose();
        let anonymous = OnceCell::new_with(config.map_err(|why| why.to_string())?);
        let name = pin.server_name.map(ServerName::try_from).transpose();
        let name =
            name.map_err(|_| "`server_name` is not a host's name; write one with no port")?;
        Ok(Self(Some(Arc::new(Trust { private: Vec::new(), name, anonymous }))))
    }

    pub(super) async fn secure(
        &self,
        host: &Host,
        identity: Option<&Identity>,
        stream: Stream,
    ) -> io::Result<Stream> {
        let trust = self.0.as_deref().unwrap_or(&SYSTEM);
        // Reading the system's roots takes a while, so it waits for the first use and gets a thread.
        let load = async || {
            let private = trust.private.clone();
            let config = || client_config(Verifier::new_with_extra_roots(private, provider())?);
            tokio::task::spawn_blocking(config).await?.map_err(io::Error::other)
        };
        let mut config = trust.anonymous.get_or_try_init(load).await?.clone();
        if let Some(identity) = identity {
            config.client_auth_cert_resolver = Arc::clone(&identity.key) as _;
            // A resumed session is still that of whoever began it.
            config.resumption = rustls::client::Resumption::disabled();
        }
        let name = match (&trust.name, host) {
            (Some(name), _) => name.clone(),
            (None, Host::Domain(name)) => {
                ServerName::try_from(name.clone()).map_err(io::Error::other)?
            }
            (None, Host::Ipv4(ip)) => ServerName::from(*ip),
            (None, Host::Ipv6(ip)) => ServerName::from(*ip),
        };
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }
}

impl Identity {
    /// Both are in PEM.
    pub(crate) fn new(chain: &str, key: &str) -> Result<Self, String> {
        let certificates =
            certificates(chain).map_err(|why| format!("`tls.certificate`: {why}"))?;
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "`tls.key` is not a private key in PEM, without a password")?;
        let key = CertifiedKey::from_der(certificates, private, &provider())
            .map_err(|why| format!("`tls.key` does not go with `tls.certificate`: {why}"))?;
        Ok(Self { digest: Hasher::new("identity").text(chain).finish(), key: Arc::new(key.into()) })
    }
}

/// What to add to a failed handshake that waiting will not mend.
pub(super) fn fix(failure: &io::Error) -> &'static str {
    match failure.get_ref().and_then(|it| it.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "; a private authority must be named in `tls.ca`, or be among the system's"
        }
        // The verifier's own error is all that there is to go by.
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(why)))
            if why.to_string().contains("CaUsedAsEndEntity") =>
        {
            "; the server's own certificate is marked as an authority's: make it with `-addext basicConstraints=critical,CA:FALSE`"
        }
        Some(rustls::Error::InvalidMessage(_)) => "; if it speaks plain HTTP, write `http://`",
        _ => "",
    }
}

const NO_CERTIFICATE: &str =
    "it has no certificate in PEM, which begins `-----BEGIN CERTIFICATE-----`";

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or(NO_CERTIFICATE)
}

/// The certificates in a PEM file, each of which can be an authority.
pub(super) fn authorities(
    file: &[u8],
) -> Result<(Vec<CertificateDer<'static>>, RootCertStore), String> {
    let all = certificates(&text::decode(file).map_err(|_| NO_CERTIFICATE)?)?;
    let mut store = RootCertStore::empty();
    for certificate in &all {
        store
            .add(certificate.clone())
            .map_err(|why| format!("a certificate in it is faulty: {why}"))?;
    }
    Ok((all, store))
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn client_config(
    verifier: impl ServerCertVerifier + 'static,
) -> Result<ClientConfig, rustls::Error> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        // Rustls calls any verifier but its own dangerous.
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_server_that_speaks_plain_http_is_told_from_one_that_is_down() {
        let roots =
            Roots::pinned(TlsPin { key_sha256: Some([0; 32]), ..TlsPin::default() }).unwrap();
        let fix_for = async |said: &str| {
            let (ours, mut theirs) = tokio::io::duplex(64 << 10);
            theirs.write_all(said.as_bytes()).await.unwrap();
            theirs.shutdown().await.unwrap();
            let host = Host::Domain("localhost".into());
            fix(&roots.secure(&host, None, Box::new(ours)).await.err().unwrap())
        };
        assert!(fix_for("HTTP/1.1 400 Bad Request\r\n\r\n").await.contains("`http://`"));
        assert_eq!(fix_for("").await, "");
    }
}
