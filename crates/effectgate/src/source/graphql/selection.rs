//! Selections: reading them, writing them, and making them of a schema's fields.

use std::collections::HashMap;

use apollo_compiler::ast::{self, Definition, DirectiveList, FieldDefinition, Selection};
use apollo_compiler::parser::Parser;
use apollo_compiler::schema::ExtendedType;
use apollo_compiler::{Name, Node, Schema};
use effectgate_core::reply::Aliases;

use super::expand::{Depth, Expander};
use super::schema::{MAX_NESTING, first_error};

/// The most tokens of a document.
const MAX_TOKENS: usize = 200_000;

pub(super) const TYPENAME: &str = "__typename";

pub(super) fn parse(text: &str) -> Result<ast::Document, String> {
    let mut parser = Parser::new().recursion_limit(MAX_NESTING).token_limit(MAX_TOKENS);
    let faulty = match parser.parse_ast(text, "document") {
        Ok(document) => return Ok(document),
        Err(faulty) => faulty,
    };
    Err(match (parser.recursion_reached() > MAX_NESTING, parser.tokens_reached() > MAX_TOKENS) {
        (true, _) => format!("the document is too deep: it nests over {MAX_NESTING} levels"),
        (_, true) => format!("the document is too large: it has over {MAX_TOKENS} tokens"),
        _ => first_error(&faulty.errors),
    })
}

/// What a call's `select` asks of the type `ty`. The outer braces may be left out.
pub(super) fn of_text(schema: &Schema, ty: &Name, text: &str) -> Result<Vec<Selection>, String> {
    let is_braced = text.trim_start().starts_with('{');
    let document = if is_braced { parse(text) } else { parse(&format!("{{{text}\n}}")) }?;
    let [Definition::OperationDefinition(operation)] = &document.definitions[..] else {
        return Err("it must be one list of fields, such as `id title author { login }`".into());
    };
    Expander::new(schema, &[], HashMap::new())?.within(
        ty,
        &operation.selection_set,
        Depth::default().in_field()?,
    )
}

/// `selections` on one line, without their outer braces.
pub(super) fn to_text(selections: &[Selection]) -> String {
    selections.iter().map(|it| it.serialize().no_indent().to_string()).collect::<Vec<_>>().join(" ")
}

/// Adds to `aliases` what each member of the reply to `selections` stands for.
pub(super) fn note_aliases(selections: &[Selection], aliases: &mut Aliases) {
    for selection in selections {
        match selection {
            Selection::Field(field) => note_aliases(
                &field.selection_set,
                aliases.member(field.response_name(), &field.name),
            ),
            Selection::InlineFragment(fragment) => note_aliases(&fragment.selection_set, aliases),
            Selection::FragmentSpread(_) => {}
        }
    }
}

/// The fields of an object or an interface.
pub(super) fn fields_of<'s>(
    schema: &'s Schema,
    ty: &str,
) -> impl Iterator<Item = &'s Node<FieldDefinition>> + Clone + use<'s> {
    let fields = match schema.types.get(ty) {
        Some(ExtendedType::Object(object)) => Some(&object.fields),
        Some(ExtendedType::Interface(interface)) => Some(&interface.fields),
        _ => None,
    };
    fields.into_iter().flat_map(|fields| fields.values().map(|it| &it.node))
}

/// Whether `selections` have the field `name` of their own type.
pub(super) fn has_field(selections: &[Selection], name: &str) -> bool {
    selections.iter().filter_map(Selection::as_field).any(|field| field.name == name)
}

/// A field with no alias and no arguments.
pub(super) fn plain_field(name: Name, selection_set: Vec<Selection>) -> Selection {
    let (alias, arguments, directives) = Default::default();
    Selection::Field(Node::new(ast::Field { alias, name, arguments, directives, selection_set }))
}

pub(super) fn on_type(ty: Name, selection_set: Vec<Selection>) -> Selection {
    Selection::InlineFragment(Node::new(ast::InlineFragment {
        type_condition: Some(ty),
        directives: DirectiveList::new(),
        selection_set,
    }))
}
