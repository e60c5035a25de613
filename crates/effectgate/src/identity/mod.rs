//! Identity providers: finding their keys, and the agents that they vouch for.

mod issuer;
mod key_cache;
mod keys;
mod provider;
mod resource;

pub(crate) use self::issuer::{Issuers, Vouched};
pub(crate) use self::keys::Keys;
pub(crate) use self::provider::ProviderClient;
pub use self::resource::{ProtectedResource, protected_resource};
