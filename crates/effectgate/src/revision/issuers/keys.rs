//! A provider's published keys, and checking a JWT against them.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;

/// A token that names no key is tried with each, so their number bounds that work.
const MAX_KEYS: usize = 100;

/// How far the provider's clock may be from ours, in seconds.
const LEEWAY: u64 = 60;

pub(crate) struct Keys(Vec<Key>);

struct Key {
    id: Option<String>,
    /// The only one that it is for, if the provider says.
    algorithm: Option<Algorithm>,
    public: DecodingKey,
}

/// Why a token proves nothing. None of it is the token's own text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("it is not a JWT that is signed with a public-key algorithm")]
    Form,
    #[error("none of the provider's keys has signed it")]
    Signature,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    Early,
    #[error("its `aud` is not `{0}`")]
    Audience(String),
    #[error("its `{0}` is missing or wrong")]
    Claim(String),
}

impl Keys {
    /// The signing keys of a JWK set. Any that cannot be used is left out.
    pub(crate) fn read(set: &Value) -> Self {
        let keys = set["keys"].as_array().into_iter().flatten();
        Self(keys.filter_map(Key::read).take(MAX_KEYS).collect())
    }

    /// The claims of a token that is in force, from `issuer` and for `audience`.
    pub(crate) fn verify(
        &self,
        token: &str,
        issuer: &str,
        audience: &str,
    ) -> Result<Value, Invalid> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Invalid::Form)?;
        if AlgorithmFamily::Hmac.algorithms().contains(&header.alg) {
            return Err(Invalid::Form);
        }
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "aud", "iss"]);
        validation.set_audience(&[audience]);
        validation.set_issuer(&[issuer]);
        (validation.validate_nbf, validation.leeway) = (true, LEEWAY);

        let fits = |key: &&Key| {
            (header.kid.is_none() || header.kid == key.id)
                && key.algorithm.is_none_or(|only| only == header.alg)
                && key.public.family().algorithms().contains(&header.alg)
        };
        for key in self.0.iter().filter(fits) {
            return match jsonwebtoken::decode(token, &key.public, &validation) {
                Ok(verified) => Ok(verified.claims),
                Err(error) => Err(match error.into_kind() {
                    ErrorKind::ExpiredSignature => Invalid::Expired,
                    ErrorKind::ImmatureSignature => Invalid::Early,
                    ErrorKind::InvalidAudience => Invalid::Audience(audience.to_owned()),
                    ErrorKind::InvalidIssuer => Invalid::Claim("iss".into()),
                    ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                        Invalid::Claim(name)
                    }
                    _ => continue,
                }),
            };
        }
        Err(Invalid::Signature)
    }
}

impl Key {
    fn read(jwk: &Value) -> Option<Self> {
        let public = DecodingKey::from_jwk(&Jwk::deserialize(jwk).ok()?).ok()?;
        let algorithm = Option::deserialize(&jwk["alg"]).ok()?;
        // A published key proves nothing if it is one that also signs.
        let is_public = public.family() != AlgorithmFamily::Hmac;
        let id = jwk["kid"].as_str().map(str::to_owned);
        (is_public && jwk["use"] != "enc").then_some(Self { id, algorithm, public })
    }
}
