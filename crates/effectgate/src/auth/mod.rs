//! Who is asking. An [`Identity`](identity::Identity) lasts as long as a session, and is checked for each
//! request. For an agent, that check gives the [`Principal`](principal::Principal) that the pipeline works with.

pub(crate) mod identity;
pub(crate) mod inferred_session;
pub(crate) mod principal;
mod token;
