//! AWS Signature Version 4.

use std::sync::Arc;
use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use effectgate_core::error::{Code, Error, error};
use effectgate_core::http::HttpRequest;

use super::Values;
use crate::dial::WireRequest;
use crate::secrets::SecretSource;

pub(super) const HEADERS: [&str; 7] = [
    "x-amz-algorithm",
    "x-amz-content-sha256",
    "x-amz-credential",
    "x-amz-date",
    "x-amz-security-token",
    "x-amz-signature",
    "x-amz-signedheaders",
];

/// What requests are signed with, and for.
#[derive(Debug)]
pub struct Aws {
    /// The access key's id.
    pub access_key_id: SecretSource,
    /// The access key's secret.
    pub secret_access_key: SecretSource,
    /// What goes with temporary keys.
    pub session_token: Option<SecretSource>,
    /// The region, such as `eu-west-1`.
    pub region: String,
    /// The service's signing name, such as `s3`.
    pub service: String,
}

impl Aws {
    pub(super) fn secrets(&self) -> Vec<&SecretSource> {
        let keys = [&self.access_key_id, &self.secret_access_key];
        keys.into_iter().chain(&self.session_token).collect()
    }
}

pub(super) struct Signer {
    settings: Arc<Aws>,
    keys: Credentials,
}

impl Signer {
    pub(super) fn new(aws: &Arc<Aws>, values: &Values) -> Result<Self, String> {
        // The signer would panic on these, and we would learn of it only after the claim.
        if aws.secrets().iter().any(|it| !values.of(it).bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err("an AWS key has a space, or a character that is not ASCII".into());
        }
        let session_token = aws.session_token.as_ref().map(|token| values.of(token).to_owned());
        let (id, secret) = (values.of(&aws.access_key_id), values.of(&aws.secret_access_key));
        let keys = Credentials::new(id, secret, session_token, None, "effectgate");
        Ok(Self { settings: Arc::clone(aws), keys })
    }

    /// Signs `request`, and adds the signature to `wire`, which was made of it.
    pub(super) fn sign(&self, request: &HttpRequest, wire: &mut WireRequest) -> Result<(), Error> {
        let Aws { region, service, .. } = &*self.settings;
        let (mut settings, mut url) = (SigningSettings::default(), request.url.clone());
        if service == "s3" {
            // S3 signs a key's slashes as they are, however they were sent.
            let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            url = path.replace("%2F", "/") + query;
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let identity = self.keys.clone().into();
        let instructions = || {
            let scope = SigningParams::builder().identity(&identity).region(region).name(service);
            let parameters = scope.time(SystemTime::now()).settings(settings).build().ok()?.into();
            let headers =
                request.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            let body = SignableBody::Bytes(&request.body);
            let signable = SignableRequest::new(&request.method, &url, headers, body);
            Some(sign(signable.ok()?, &parameters).ok()?.into_parts().0)
        };
        // The cause could quote the request.
        let unsignable = || error(Code::InvalidArguments, "the request cannot be signed for AWS");
        instructions().ok_or_else(unsignable)?.apply_to_request_http1x(wire);
        Ok(())
    }
}
