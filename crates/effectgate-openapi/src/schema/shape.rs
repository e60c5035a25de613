//! What a schema of the description says about one value, with the schemas that it takes in.

use std::collections::HashSet;

use effectgate_core::http::is_json;

use crate::document::{Document, Node};
use crate::security::Reserved;

/// The most schemas that are searched for one value.
const MAX_RELATIVES: usize = 64;

/// The most keywords that are listed of one schema.
const MAX_KEYWORDS: usize = 64;

pub(crate) struct Shape<'d> {
    document: &'d Document<'d>,
    relatives: Vec<Node<'d>>,
}

impl<'d> Shape<'d> {
    /// `schema` and all that may apply with it, alternatives included.
    pub(crate) fn of(document: &'d Document<'d>, schema: Node<'d>) -> Self {
        Self::gather(document, vec![schema], &["allOf", "anyOf", "oneOf"])
    }

    /// These schemas and all that must apply with them.
    pub(super) fn of_all(document: &'d Document<'d>, schemas: Vec<Node<'d>>) -> Self {
        Self::gather(document, schemas, &["allOf"])
    }

    fn gather(document: &'d Document<'d>, mut relatives: Vec<Node<'d>>, by: &[&str]) -> Self {
        let mut next = 0;
        while let Some(&schema) = relatives.get(next) {
            let target = schema.reference().and_then(|it| document.target(it).ok());
            let combined = by.iter().flat_map(|keyword| schema.get(keyword).items());
            let room = MAX_RELATIVES.saturating_sub(relatives.len());
            relatives.extend(target.into_iter().chain(combined).take(room));
            next += 1;
        }
        Self { document, relatives }
    }

    pub(crate) fn is_string(&self) -> bool {
        self.stated("type").any(|it| it.text() == "string")
    }

    pub(crate) fn is_file(&self) -> bool {
        self.relatives.iter().any(|schema| is_binary(*schema))
    }

    /// Whether, as a part, it is a file or an array of them.
    pub(crate) fn holds_files(&self) -> bool {
        let has_file = |shape: &Self| shape.relatives.iter().any(|schema| is_file_part(*schema));
        has_file(self) || self.stated("items").any(|it| has_file(&Self::of(self.document, it)))
    }

    pub(crate) fn has_file_property(&self) -> bool {
        self.properties().any(|(_, property)| Self::of(self.document, property).holds_files())
    }

    pub(crate) fn properties(&self) -> impl Iterator<Item = (&'d str, Node<'d>)> {
        self.stated("properties").flat_map(Node::members)
    }

    /// Whether, as a form, it has a field of this name that restates the credential.
    pub(crate) fn withholds(&self, name: &str, reserved: &Reserved) -> bool {
        let required = || self.stated("required").flat_map(Node::items).any(|it| it.text() == name);
        let mut declarations = self.stated("properties").filter_map(|it| it.find(name));
        declarations.any(|field| reserved.covers_field(name, field, required))
    }

    /// Whether it takes members that it does not name, if it says.
    pub(crate) fn takes_other_members(&self) -> Option<bool> {
        let mut stated =
            self.stated("additionalProperties").chain(self.stated("patternProperties"));
        stated.next().map(|it| it.flag() != Some(false))
    }

    /// Whether it has properties, and `other` has them all.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        let names: HashSet<_> = other.properties().map(|(name, _)| name).collect();
        self.properties().next().is_some() && self.properties().all(|(it, _)| names.contains(it))
    }

    pub(super) fn is_read_only(&self, property: &str) -> bool {
        let declarations = self.stated("properties").filter_map(|it| it.find(property));
        Self::of_all(self.document, declarations.collect()).stated("readOnly").any(Node::is_set)
    }

    /// The keywords of all these schemas, with their values.
    pub(crate) fn keywords(&self) -> impl Iterator<Item = (&'d str, Node<'d>)> {
        self.relatives.iter().flat_map(|schema| schema.members().take(MAX_KEYWORDS))
    }

    pub(crate) fn stated(&self, keyword: &str) -> impl Iterator<Item = Node<'d>> {
        self.relatives.iter().filter_map(move |schema| schema.find(keyword))
    }
}

/// Whether this schema stands for a file, where it describes a part of a multipart body.
pub(super) fn is_file_part(schema: Node<'_>) -> bool {
    // Since 3.1, content that has a media type and no encoding is raw.
    let media_type = schema.get("contentMediaType").as_str();
    is_binary(schema)
        || (media_type.is_some_and(|it| !is_json(it)) && schema.find("contentEncoding").is_none())
}

fn is_binary(schema: Node<'_>) -> bool {
    let is = |keyword, value| schema.get(keyword).text() == value;
    !is("type", "array")
        && (is("type", "file") || is("format", "binary") || is("contentEncoding", "binary"))
}
