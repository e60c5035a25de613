//! What stops a whole description, and what stops one operation.

use effectgate_core::text::{NotText, clip};

use crate::document::{MAX_BYTES, MAX_EXPANSION_BYTES};

/// Why nothing could be imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The file is beyond the size limit.
    #[error("it is larger than {} MiB; cut it down to the operations you need", MAX_BYTES >> 20)]
    TooLarge,
    /// The file starts as gzip does, but cannot be unpacked.
    #[error("it is not valid gzip: {0}; fetch it again")]
    Gzip(String),
    /// The YAML is beyond a limit on what it may expand to.
    #[error(
        "its YAML nests too deep, or its aliases expand to too much; use `$ref`s in their place, or convert it to JSON"
    )]
    Explosion,
    /// The file is not text.
    #[error(transparent)]
    NotText(#[from] NotText),
    /// The file does not parse.
    #[error("it is not valid {format}: {cause}; correct the file there")]
    Syntax {
        /// `JSON` or `YAML`.
        format: &'static str,
        /// The parser's complaint, with its line where known.
        cause: String,
    },
    /// The file is something else, such as a web page or a bare schema.
    #[error(
        "it is not an OpenAPI description, as it has no `openapi` or `swagger` key at the top; \
         name the API's own JSON or YAML description"
    )]
    NotADescription,
    /// The file states a version that is neither 2.0 nor 3.x.
    #[error("it is of version `{0}`; convert it to Swagger 2.0 or OpenAPI 3.x")]
    Version(String),
    /// `paths` has the wrong shape, or is in a file that cannot be read.
    #[error("its `paths` cannot be read: {0}")]
    Paths(String),
}

/// Why an operation is skipped.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("`{reference}` is in another file, which cannot be used: {why}")]
    External { reference: String, why: String },
    #[error("`{0}` refers to nothing; correct the `$ref`")]
    Dangling(String),
    #[error("`{0}` leads only to more references; correct the `$ref`")]
    Endless(String),
    #[error(
        "the description's references expand to over {} MiB; cut it down to the operations you need",
        MAX_EXPANSION_BYTES >> 20
    )]
    Expansion,
    #[error("it needs {}, which the gate cannot send; correct the description, or do without it", clip(.0, 200))]
    Needs(String),
    #[error("{0}; correct the description")]
    Malformed(&'static str),
    #[error("its tool name is also another operation's; give it a different `operationId`")]
    NameTaken,
}
