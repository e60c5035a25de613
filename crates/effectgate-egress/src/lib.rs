//! The only Effectgate code that dials out: address guard, credentials, sending once, streams, cassettes, MCP servers
//! and agents' hosts.
//!
//! It redirects no write, repeats no request and reads no proxy setting from the environment.
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod auth;
mod cassette;
mod context;
mod dial;
mod download;
mod events;
mod exchange;
mod host;
mod mcp;
mod notice;
mod plain;
mod redirect;
mod secrets;
mod stream;
mod upstream;
mod vetting;

pub use auth::oauth2::{
    Authority, BrowserLogin, Consent, DeviceLogin, Discovery, Flow, OAuth2, TokenServer,
    basic_authorization, pkce_parameters,
};
pub use auth::{Auth, Aws, Certificate, Keyring, Username};
pub use cassette::OpenCassette;
pub use context::{Context, Listener, Piece, Progress, ReplyReader};
pub use dial::{
    Acceptor, CertificateAuthority, Connector, Guard, HostPort, PassThrough, Proxy, Roots, Route,
    TlsPin,
};
pub use download::Download;
pub use exchange::Limits;
pub use host::{AgentHost, Execution, Following, HostError, HostEvent, HostResult, Report};
pub use mcp::{McpPeer, McpPlace, McpPrepared, McpServer, Program, Variable, Wrap, Wrapper};
pub use notice::{Address, Channel, Message};
pub use plain::{PlainClient, PlainError};
pub use secrets::{SecretSource, Secrets, SourceSecrets};
pub use stream::StreamLimits;
pub use upstream::{Prepared, Upstream, UpstreamSettings};
pub use vetting::{Use, Variables, Vet};

/// The `User-Agent` of a source that sets no other.
pub const USER_AGENT: &str = concat!("effectgate/", env!("CARGO_PKG_VERSION"));
