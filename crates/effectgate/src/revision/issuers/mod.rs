//! Identity providers: finding their keys, and the agents that they vouch for.

mod issuer;
mod key_cache;
mod keys;
mod provider;

pub(crate) use self::issuer::{Issuers, JwtAgent};
pub(crate) use self::keys::Keys;
pub(crate) use self::provider::ProviderClient;
