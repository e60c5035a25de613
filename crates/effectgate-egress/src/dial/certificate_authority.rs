//! The authority under which the gate ends TLS for a source's host.

use std::io;
use std::sync::Arc;

use effectgate_core::digest::{Digest, Hasher};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::pki_types::{PrivateKeyDer, PrivateSec1KeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::server::TlsStream;

use super::HostPort;
use super::accept::acceptor;
use super::tls::provider;

/// The DER before and after the 32 bytes of a private key on the curve P-256 (RFC 5915).
const KEY_START: &[u8] = b"\x30\x31\x02\x01\x01\x04\x20";
const KEY_END: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";

/// For how long a certificate is valid on either side of today, which allows for a container's clock.
const VALIDITY: SignedDuration = SignedDuration::from_hours(7 * 24);

/// An authority that is made from a secret, so that each process that has the secret is the same authority.
pub struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

impl CertificateAuthority {
    /// The authority of `secret`.
    pub fn of(secret: Digest) -> io::Result<Self> {
        let scalar = Hasher::new("certificate authority").digest(secret).finish();
        let der = PrivateSec1KeyDer::from([KEY_START, scalar.as_bytes(), KEY_END].concat());
        let key = KeyPair::try_from(&PrivateKeyDer::Sec1(der)).map_err(io::Error::other)?;
        let mut settings = CertificateParams::default();
        settings.distinguished_name = named("Effectgate");
        settings.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        settings.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(settings, key).map(Self).map_err(io::Error::other)
    }

    /// The certificate that clients must trust, in PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// Answers a client's handshake as the server at `address`.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &HostPort,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        let (certificate, key) = self.issue(address).map_err(io::Error::other)?;
        let key = CertifiedKey::from_der(vec![certificate.into()], key.into(), &provider());
        let key = SingleCertAndKey::from(key.map_err(io::Error::other)?);
        acceptor(Arc::new(key)).map_err(io::Error::other)?.accept(stream).await
    }

    fn issue(&self, address: &HostPort) -> Result<(rcgen::Certificate, KeyPair), rcgen::Error> {
        let day = |time: Timestamp| {
            let day = Offset::UTC.to_datetime(time);
            date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8)
        };
        let mut settings = CertificateParams::new([address.bare_host()])?;
        settings.distinguished_name = named("Effectgate, for a source");
        settings.not_before = day(Timestamp::now() - VALIDITY);
        settings.not_after = day(Timestamp::now() + VALIDITY);
        settings.use_authority_key_identifier_extension = true;
        settings.is_ca = IsCa::ExplicitNoCa;
        settings.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        settings.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        Ok((settings.signed_by(&key, &self.0)?, key))
    }
}

fn named(text: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, text);
    name
}
