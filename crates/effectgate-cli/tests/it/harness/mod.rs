//! Real `effectgate` processes in front of a mock shop, all on loopback.

mod authority;
mod caps;
mod client;
mod clock;
mod corpus;
mod databases;
mod issuer;
mod mcp;
mod postgres;
mod process;
mod site;
mod upstream;
mod wait;
mod wire;

pub(crate) use self::authority::Authority;
pub(crate) use self::client::{Answer, Client, Unanswered};
pub(crate) use self::clock::{refunding, with_admins};
pub(crate) use self::corpus::corpus;
pub(crate) use self::databases::{DatabaseTest, Sql, on_both_databases, on_postgres};
pub(crate) use self::issuer::Issuer;
pub(crate) use self::mcp::{Era, Mcp, data, meta, text};
pub(crate) use self::postgres::{Line, Relay, TlsServer};
pub(crate) use self::process::{Process, Run, effectgate, state_home};
pub(crate) use self::site::{REFUND, Server, Site, description, merge, refund, token};
pub(crate) use self::upstream::{Reply, Upstream};
pub(crate) use self::wait::eventually;
pub(crate) use self::wire::Message;
