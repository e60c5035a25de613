//! A certificate authority, and shops that it vouches for.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion};
use serde_json::json;

use super::site::Site;
use super::upstream::Upstream;

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    fn issue(&self) -> (Certificate, KeyPair) {
        let (params, key) = (CertificateParams::new(["127.0.0.1".into()]), KeyPair::generate());
        let key = key.unwrap();
        (params.unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// A shop with a certificate from this authority, which its source names as `ca`.
    pub(crate) fn site(
        &self,
        version: &'static SupportedProtocolVersion,
        clients: Option<&Self>,
    ) -> Site {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
            let mut roots = RootCertStore::empty();
            roots.add(clients.0.der().clone()).unwrap();
            let provider = Arc::clone(&provider);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap()
        });
        let (certificate, key) = self.issue();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let tls = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
        let tls = tls.unwrap().with_client_cert_verifier(verifier);

        let mut site = Site::before(Upstream::down());
        site.shop.listen(Some(tls.with_single_cert(vec![certificate.into()], key.into()).unwrap()));
        site.write("ca.pem", &self.pem());
        let url = format!("https://{}", site.shop.address());
        site.edit_source(json!({"url": url, "tls": {"ca": "ca.pem"}}));
        site
    }

    /// Gives the source a client certificate, with its key in the default tenant's vault.
    pub(crate) fn certify(&self, site: &mut Site) {
        let (certificate, key) = self.issue();
        site.write("client.pem", &certificate.pem());
        let tls = json!({"certificate": {"file": "client.pem"}, "key": {"vault": "client-key"}});
        site.edit_source(json!({"tls": tls}));
        site.cli_fed("secret set client-key", &key.serialize_pem()).exits(0);
    }
}
