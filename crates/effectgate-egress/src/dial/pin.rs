//! Trusting one server, in place of whichever the system's authorities vouch for.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use sha2::{Digest, Sha256};

use super::tls::{authorities, provider};

/// What a server must prove. With neither an authority nor a key, the system's authorities decide.
#[derive(Default)]
pub struct TlsPin {
    /// A PEM file of the only authorities that count.
    pub authorities: Option<Vec<u8>>,
    /// The SHA-256 of its SubjectPublicKeyInfo.
    pub key_sha256: Option<[u8; 32]>,
    /// The name that it is asked for and must have, in place of the URL's host.
    pub server_name: Option<String>,
}

/// Holds a server to its authority, its key, or both. It is never made with neither.
#[derive(Debug)]
pub(super) struct Pinned {
    chain: Option<Arc<WebPkiServerVerifier>>,
    key_sha256: Option<[u8; 32]>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinned {
    pub(super) fn of(pin: &TlsPin) -> Result<Option<Self>, String> {
        let verifier = |file| {
            let (_, store) = authorities(file)?;
            WebPkiServerVerifier::builder_with_provider(store.into(), provider())
                .build()
                .map_err(|why| why.to_string())
        };
        let chain = pin.authorities.as_deref().map(verifier).transpose();
        let chain = chain.map_err(|why| format!("`ca`: {why}"))?;
        let (key_sha256, algorithms) =
            (pin.key_sha256, provider().signature_verification_algorithms);
        let is_pinned = chain.is_some() || key_sha256.is_some();
        Ok(is_pinned.then_some(Self { chain, key_sha256, algorithms }))
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(chain) = &self.chain {
            chain.verify_server_cert(certificate, intermediates, name, ocsp, now)?;
        }
        if let Some(pinned) = self.key_sha256 {
            // The handshake's signature, checked below, proves that the server has this key.
            let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
            if Sha256::digest(key)[..] != pinned {
                return Err(Error::General("the server's key is not that of `key_sha256`".into()));
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
