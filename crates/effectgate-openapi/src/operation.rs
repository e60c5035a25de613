//! One operation, as a tool.

use std::fmt;
use std::sync::Arc;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::Fault;
use effectgate_core::text::clip;
use serde_json::{Map, Value};
use url::Url;

use crate::body::BODY;
use crate::description::RawOperation;
use crate::document::Node;
use crate::incoming::{Fit, Incoming};
use crate::link::{Exchange, Links, NextCall};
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
    tags: Box<[Box<str>]>,
    deprecated: bool,
    creates: bool,
    pub(crate) blueprint: Blueprint,
    links: Links,
    shared: Arc<ApiCommon>,
}

/// A parameter, without its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParameterInfo<'o> {
    /// The parameter's name among the arguments.
    pub argument: &'o str,
    /// The parameter's name as the description spells it.
    pub name: &'o str,
    /// Whether every call needs the parameter.
    pub required: bool,
}

/// What the operations of one description hold in common.
pub(crate) struct ApiCommon {
    pub(crate) definitions: Definitions,
    pub(crate) reserved: Reserved,
}

impl Operation {
    pub(crate) fn new(
        name: String,
        entry: RawOperation<'_>,
        blueprint: Blueprint,
        links: Links,
        shared: Arc<ApiCommon>,
    ) -> Self {
        let RawOperation { identity, operation, .. } = entry;
        let description = operation.get("description").text();
        let summary = one_line(operation.get("summary").text())
            .or_else(|| one_line(first_sentence(description)))
            .unwrap_or_else(|| format!("{} {}", identity.method, identity.path));
        Self {
            name,
            identity,
            summary,
            description: description.to_owned(),
            tags: operation.get("tags").items().filter_map(Node::scalar).map(Into::into).collect(),
            deprecated: operation.get("deprecated").is_set(),
            creates: operation.get("responses").members().any(|(status, _)| status == "201"),
            blueprint,
            links,
            shared,
        }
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

    /// The groups that the description puts the operation in.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(AsRef::as_ref)
    }

    /// Whether the description advises against the operation.
    pub fn deprecated(&self) -> bool {
        self.deprecated
    }

    /// Whether the operation is described as answering `201 Created`.
    pub fn creates(&self) -> bool {
        self.creates
    }

    /// Every argument but the body.
    pub fn parameters(&self) -> impl Iterator<Item = ParameterInfo<'_>> {
        self.blueprint.parameters.iter().map(|parameter| ParameterInfo {
            argument: &parameter.argument,
            name: &parameter.name,
            required: parameter.required,
        })
    }

    /// A parameter's own spelling and its argument's name, where they differ and the own spelling
    /// can mean nothing else. The caller renames such arguments before it validates them.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &str)> {
        let meanings = |name| {
            self.parameters().filter(move |it| it.name == name || it.argument == name).count()
        };
        self.parameters()
            .filter(move |it| it.name != it.argument && it.name != BODY && meanings(it.name) == 1)
            .map(|it| (it.name, it.argument))
    }

    /// The calls that the links of this response lead to. Header names are in lower case.
    pub fn next_calls(
        &self,
        arguments: &Value,
        status: u16,
        headers: &Map<String, Value>,
        body: &Value,
    ) -> Vec<NextCall> {
        self.links.follow(&Exchange { operation: self, arguments, status, headers, body })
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

    /// How closely a client's request fits; none if its method or its path is another operation's.
    ///
    /// The path may start with that of the [server](Self::server), or leave it out. A mismatch
    /// allocates nothing.
    pub fn fit(&self, incoming: &Incoming<'_>) -> Option<Fit> {
        self.blueprint.locate(self.method(), incoming).map(|(fit, _)| fit)
    }

    /// The arguments that a client's request stands for: the inverse of [`request`](Self::request).
    ///
    /// `schema` is the [input schema](Self::input_schema). It has yet to accept the result, in which
    /// a number that came as text is still a string. Undeclared headers, cookies and the client's
    /// own credential are passed over; whatever else has no place among the arguments is a fault.
    pub fn arguments(&self, incoming: &Incoming<'_>, schema: &Value) -> Result<Value, Vec<Fault>> {
        self.blueprint.arguments(self.method(), incoming, schema, &self.shared.reserved)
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
