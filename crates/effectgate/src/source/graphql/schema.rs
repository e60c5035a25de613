//! Reading a schema, from SDL or from the result of an introspection query.

use apollo_compiler::Schema;
use apollo_compiler::ast::OperationType;
use apollo_compiler::parser::Parser;
use apollo_compiler::validation::DiagnosticList;
use effectgate_core::text::{self, clip};

use super::introspection;

/// How deeply a schema or a document may nest, before fragments are expanded.
pub(super) const MAX_NESTING: usize = 100;

/// The schema in a file.
pub(super) fn read(bytes: &[u8]) -> Result<Schema, String> {
    let text = text::decode(bytes).map_err(|why| why.to_string())?;
    match text.trim_start().starts_with('{') {
        true => parse(introspection::definitions(text.as_bytes())?.into_values().collect()),
        false => parse(text.into_owned()),
    }
}

/// Only a fault of syntax is an error. Published schemas have others, such as a field that is defined twice.
pub(super) fn parse(sdl: String) -> Result<Schema, String> {
    let document = Parser::new().recursion_limit(MAX_NESTING).parse_ast(sdl, "schema");
    let document = document.map_err(|it| {
        format!(
            "{}; it must be a GraphQL schema, as SDL or as an introspection result",
            first_error(&it.errors)
        )
    })?;
    let schema = Schema::builder().adopt_orphan_extensions().add_ast(&document).build();
    let schema = schema.unwrap_or_else(|faulty| faulty.partial);
    match [OperationType::Query, OperationType::Mutation]
        .iter()
        .any(|it| schema.root_operation(*it).is_some())
    {
        true => Ok(schema),
        false => {
            Err("it has no `Query` or `Mutation` type; give the whole schema, in one file".into())
        }
    }
}

/// Whether `name` is the type whose fields are the queries, the mutations or the subscriptions.
pub(super) fn is_root(schema: &Schema, name: &str) -> bool {
    schema.schema_definition.iter_root_operations().any(|(_, root)| root.as_str() == name)
}

/// Whether selecting `field` of `parent` may execute a root field, as it does through an interface that a root type has.
/// An `id` is exempt, since many a `Query` is a `Node`.
pub(super) fn may_be_root_field(schema: &Schema, parent: &str, field: &str) -> bool {
    let mut roots = schema.schema_definition.iter_root_operations();
    !["__typename", "id"].contains(&field)
        && roots.any(|(_, root)| root.as_str() == parent || schema.is_subtype(parent, root))
}

/// The first of `errors`, with its place.
pub(super) fn first_error(errors: &DiagnosticList) -> String {
    let Some(first) = errors.iter().next() else { return String::new() };
    let place = first
        .line_column_range()
        .map(|it| format!("line {}, column {}: ", it.start.line, it.start.column));
    format!("{}{}", place.unwrap_or_default(), clip(&first.error.to_string(), 200))
}
