//! Finding the fields of replies that a description marks or names as secret.

mod graph;
mod signs;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

use self::graph::{FieldPath, Graph, Segment};
use crate::description::RawOperation;
use crate::document::{Document, Node, Version};
use crate::media::{self, Kind};
use crate::schema::Shape;

/// The most places that are reported for one description.
const MAX_PLACES: usize = 2000;

/// The secrets that a description's replies may hold.
#[derive(Debug, Default)]
pub struct ReplySecrets {
    /// One for each place in a reply. Several can have the same path.
    pub fields: Vec<SecretField>,
    /// The operations whose successes seem to be files or text, by their index in the description.
    pub not_json: Vec<usize>,
    /// The search stopped at its limit, so there may be more fields.
    pub is_incomplete: bool,
}

/// A place in some replies that holds a secret.
#[derive(Debug)]
pub struct SecretField {
    /// A JSONPath that selects the field, and nothing that the description shows to be harmless.
    pub path: String,
    /// A reply that has nothing but the field, for trying other paths on.
    pub example: Value,
    /// The operations with such a reply, by their index in the description.
    pub operations: Vec<usize>,
}

impl ReplySecrets {
    pub(crate) fn find<'e, 'd: 'e>(
        document: &'d Document<'d>,
        operations: impl Iterator<Item = &'e RawOperation<'d>>,
    ) -> Self {
        let (mut graph, mut not_json) = (Graph::new(document), Vec::new());
        for (index, RawOperation { identity, operation, .. }) in operations.enumerate() {
            let bodies = bodies(document, *operation);
            let successes = || bodies.iter().filter(|body| body.is_success);
            // A GET gives something, even if its description does not say what.
            let gives_something = identity.method == "GET" || successes().next().is_some();
            if gives_something && successes().all(|body| !body.is_json) {
                not_json.push(index);
            }
            for body in bodies.iter().filter(|body| body.is_json && body.schema.is_object()) {
                graph.add_reply(index, body.schema);
            }
        }

        let (secret, plain): (Vec<_>, Vec<_>) =
            graph.properties().partition(|property| signs::is_secret(document, property));
        let plain: HashSet<_> = plain.iter().map(|property| property.name).collect();
        let mut places = BTreeMap::<FieldPath<'_>, BTreeSet<usize>>::new();
        // Descriptions are often wrong about nesting, so a name that can only be a secret's is
        // looked for at every depth.
        let is_telling = |name: &str| signs::is_telling(name) && !plain.contains(name);
        let is_whole = graph.locate(&secret, is_telling, &mut places, MAX_PLACES).is_some();

        let field = |(place, operations): (FieldPath<'_>, BTreeSet<usize>)| SecretField {
            path: match place.steps.last() {
                Some(last @ Segment::Member(name)) if is_telling(name) => path(true, &[*last]),
                _ => path(place.at_any_depth, &place.steps),
            },
            example: example(&place),
            operations: operations.into_iter().collect(),
        };
        Self { fields: places.into_iter().map(field).collect(), not_json, is_incomplete: !is_whole }
    }
}

/// One body that an operation may answer with.
struct ReplyBody<'d> {
    schema: Node<'d>,
    is_success: bool,
    /// It is JSON, or a stream of JSON events.
    is_json: bool,
}

fn bodies<'d>(document: &'d Document<'d>, operation: Node<'d>) -> Vec<ReplyBody<'d>> {
    let names_json = |media_type: &str| {
        Kind::of(media_type) == Kind::Json || media::essence(media_type) == "text/event-stream"
    };
    let produces = media::listed(document, operation, "produces");
    let produces_json = produces.is_empty() || produces.iter().any(|it| names_json(it));
    let responses = operation.get("responses").members();
    let names_success = responses.clone().any(|(status, _)| status.starts_with('2'));

    let mut bodies = Vec::new();
    for (status, response) in responses {
        let Ok(response) = document.resolve(response) else { continue };
        let is_success = status.starts_with('2') || (status == "default" && !names_success);
        let mut add = |schema: Node<'d>, is_json: bool| {
            let shape = Shape::of(document, schema);
            // Descriptions call files and plain text JSON, where that is their default.
            let is_raw =
                (shape.is_file() || shape.is_string()) && shape.properties().next().is_none();
            bodies.push(ReplyBody { schema, is_success, is_json: is_json && !is_raw });
        };
        if document.version == Version::Swagger {
            response.find("schema").into_iter().for_each(|schema| add(schema, produces_json));
        }
        for (media_type, content) in response.get("content").members() {
            let schema = content.find("itemSchema").unwrap_or(content.get("schema"));
            add(schema, names_json(media_type));
        }
    }
    bodies
}

fn path(at_any_depth: bool, steps: &[Segment<'_>]) -> String {
    let is_bare = |name: &str| {
        name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    let segment = |step: &Segment<'_>| match step {
        Segment::Member(name) if is_bare(name) => format!(".{name}"),
        Segment::Member(name) => format!("[{}]", Value::from(*name)),
        Segment::Item | Segment::AnyMember => "[*]".to_owned(),
    };
    let segments: String = steps.iter().map(segment).collect();
    match at_any_depth {
        true => format!("$..{}", segments.trim_start_matches('.')),
        false => format!("${segments}"),
    }
}

fn example(FieldPath { at_any_depth, steps }: &FieldPath<'_>) -> Value {
    let wrap = |inner: Value, step: &Segment<'_>| match *step {
        Segment::Member(name) => json!({name: inner}),
        Segment::AnyMember => json!({"": inner}),
        Segment::Item => json!([inner]),
    };
    // Only a path that looks at every depth gets past these.
    let above = if *at_any_depth { &[Segment::AnyMember; 8][..] } else { &[] };
    above.iter().chain(steps).rev().fold(json!("secret"), wrap)
}
