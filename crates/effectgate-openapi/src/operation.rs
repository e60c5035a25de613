//! One operation, as a tool.

use std::fmt;
use std::sync::Arc;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::Fault;
use effectgate_core::text::clip;
use serde_json::Value;
use url::Url;

use crate::body::BODY;
use crate::description::Entry;
use crate::document::text;
use crate::name::Identity;
use crate::request::Blueprint;
use crate::schema::{self, Argument, Definitions};
use crate::security::Reserved;

/// The longest summary, in characters.
const MAX_SUMMARY_LENGTH: usize = 200;

/// An operation that can be called as a tool.
pub struct Operation {
    name: String,
    identity: Identity,
    summary: String,
    description: String,
    blueprint: Blueprint,
    shared: Arc<Shared>,
}

/// What the operations of one description hold in common.
pub(crate) struct Shared {
    pub(crate) definitions: Definitions,
    pub(crate) reserved: Reserved,
}

impl Operation {
    pub(crate) fn new(
        name: String,
        entry: Entry<'_>,
        blueprint: Blueprint,
        shared: Arc<Shared>,
    ) -> Self {
        let Entry { identity, operation, .. } = entry;
        let description = text(&operation["description"]);
        let summary = one_line(text(&operation["summary"]))
            .or_else(|| one_line(first_sentence(description)))
            .unwrap_or_else(|| format!("{} {}", identity.method, identity.path));
        Self { name, identity, summary, description: description.to_owned(), blueprint, shared }
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The `operationId`.
    pub fn id(&self) -> Option<&str> {
        self.identity.id.as_deref()
    }

    /// The method, in capitals.
    pub fn method(&self) -> &str {
        &self.identity.method
    }

    /// The path, as the description spells it.
    pub fn path(&self) -> &str {
        &self.identity.path
    }

    /// One line: the summary, or else the description's first sentence, or else method and path.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The description; empty if there is none.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Where requests go, if the description or the operator has named an absolute server.
    pub fn server(&self) -> Option<&Url> {
        self.blueprint.server.as_deref()
    }

    /// A JSON Schema (2020-12) for the arguments, which stands alone. Each call assembles it anew.
    pub fn input_schema(&self) -> Value {
        let Blueprint { parameters, body, .. } = &self.blueprint;
        let parameters = parameters.iter().map(|parameter| Argument {
            name: &parameter.argument,
            required: parameter.required,
            schema: &parameter.schema,
        });
        let body = body.iter().map(|body| Argument {
            name: BODY,
            required: body.required,
            schema: &body.schema,
        });
        schema::assemble(parameters.chain(body), &self.shared.definitions)
    }

    /// The request for arguments that the [input schema](Self::input_schema) has accepted.
    ///
    /// Whatever cannot be sent faithfully is a fault: nothing is dropped or altered.
    pub fn request(&self, arguments: &Value) -> Result<HttpRequest, Vec<Fault>> {
        self.blueprint.request(self.method(), arguments, &self.shared.reserved)
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation")
            .field("name", &self.name)
            .field("method", &self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}

fn one_line(text: &str) -> Option<String> {
    let words: Vec<_> = text.split_whitespace().take(MAX_SUMMARY_LENGTH).collect();
    (!words.is_empty()).then(|| clip(&words.join(" "), MAX_SUMMARY_LENGTH).into_owned())
}

fn first_sentence(text: &str) -> &str {
    let end = text.match_indices(['.', '!', '?', '。', '\n']).find_map(|(at, mark)| {
        let (end, rest) = (at + mark.len(), &text[at + mark.len()..]);
        let next = rest.trim_start_matches([' ', '\t', '\r']);
        let ends = match mark {
            "。" => true,
            "\n" => next.starts_with('\n'),
            // A small letter after the stop marks an abbreviation, as in "e.g. this".
            _ => rest.starts_with(char::is_whitespace) && !next.starts_with(char::is_lowercase),
        };
        ends.then_some(end)
    });
    &text[..end.unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_ends_at_its_stop_or_with_its_paragraph() {
        let first = |text| one_line(first_sentence(text)).unwrap();
        assert_eq!(first("Lists v1.2 items,\ne.g. hats. Pages."), "Lists v1.2 items, e.g. hats.");
        assert_eq!(first("Lists items\r\n\r\nPages."), "Lists items");
        assert_eq!(first("一覧。続き"), "一覧。");
    }
}
