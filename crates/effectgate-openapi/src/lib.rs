//! Turns an OpenAPI description into tools, and a tool's arguments into an HTTP request and back.
//!
//! [`import`] reads Swagger 2.0 and OpenAPI 3.x into one model, which keeps nothing of the document
//! but what a call needs. There is no I/O here: bytes come in, other files come
//! through the caller's loader, and requests go out as plain data.
//!
//! This crate is internal. Programs use the `effectgate` crate, whose API is stable.

mod argument;
mod body;
mod description;
mod document;
mod error;
mod growth;
mod incoming;
mod link;
mod media;
mod name;
mod operation;
mod parameter;
mod request;
mod schema;
mod secrets;
mod security;
mod server;
mod signature;
mod style;
mod template;

pub use description::{Description, Options, Skipped, import, import_with};
pub use error::ImportError;
pub use incoming::{Fit, Incoming};
pub use link::NextCall;
pub use name::tool_names;
pub use operation::{Operation, ParameterInfo};
pub use schema::schema_identity;
pub use secrets::{ReplySecrets, SecretField};
pub use security::{Scheme, is_transport_header};
pub use signature::Signature;
