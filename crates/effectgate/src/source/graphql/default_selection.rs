//! What a call gets if it has no `select`: enough to know each object by, and little else.
//!
//! Asking for every field would be slow, and would fail as a whole where one field needs a further permission.

use apollo_compiler::ast::{FieldDefinition, Selection};
use apollo_compiler::schema::ExtendedType;
use apollo_compiler::{Name, Node, Schema};

use super::schema::{is_root, may_be_root_field};
use super::selection::{TYPENAME, fields_of, on_type, plain_field};

/// A type with up to this many plain fields gives them all. A larger one gives those that most APIs have.
const MAX_PLAIN: usize = 12;
const USUAL: [&str; 18] = [
    "id",
    "identifier",
    "key",
    "number",
    "name",
    "nameWithOwner",
    "login",
    "handle",
    "slug",
    "title",
    "description",
    "state",
    "status",
    "url",
    "createdAt",
    "updatedAt",
    "totalCount",
    "success",
];

/// A field with one of these in its name is given only if it is asked for.
const SECRET: [&str; 5] = ["token", "secret", "password", "apikey", "privatekey"];

/// How far a selection leads through wrappers, and into how many fields or members of each.
const MAX_DEPTH: usize = 3;
const MAX_BRANCHES: usize = 6;

/// Empty if `ty` has no fields.
pub(super) fn of(schema: &Schema, ty: &Name) -> Vec<Selection> {
    match schema.types.get(ty).filter(|it| !it.is_leaf()) {
        Some(_) => within(schema, ty, 1),
        None => Vec::new(),
    }
}

fn within(schema: &Schema, ty: &Name, depth: usize) -> Vec<Selection> {
    let is_leaf = |field: &&Node<FieldDefinition>| {
        schema.types.get(field.ty.inner_named_type()).is_some_and(ExtendedType::is_leaf)
    };
    let defined = fields_of(schema, ty)
        .filter(|field| schema.types.contains_key(field.ty.inner_named_type()));
    let usable =
        defined.filter(|field| is_harmless(field) && !may_be_root_field(schema, ty, &field.name));
    let (mut plain, nested): (Vec<_>, Vec<_>) = usable.partition(is_leaf);
    let has =
        |fields: &[&Node<FieldDefinition>], name: &str| fields.iter().any(|it| it.name == name);
    // What has no id only wraps other things, as a mutation's payload or a page of a list does.
    let is_wrapper = !has(&plain, "id");
    if plain.len() > MAX_PLAIN && USUAL.iter().any(|name| has(&plain, name)) {
        plain.retain(|field| USUAL.contains(&field.name.as_str()));
    }
    let plain = plain.into_iter().filter(|it| it.name != "clientMutationId").take(USUAL.len());
    let mut selections: Vec<_> =
        plain.map(|field| plain_field(field.name.clone(), Vec::new())).collect();

    let is_wanted = |field: &&&Node<FieldDefinition>| {
        let is_paged = field.argument_by_name("first").is_some();
        !(is_paged
            || is_root(schema, field.ty.inner_named_type())
            || (field.name == "edges" && has(&nested, "nodes")))
    };
    for field in nested.iter().filter(is_wanted).take(if is_wrapper && depth < MAX_DEPTH {
        MAX_BRANCHES
    } else {
        0
    }) {
        selections.push(plain_field(
            field.name.clone(),
            within(schema, field.ty.inner_named_type(), depth + 1),
        ));
    }
    // Members that share a key must give it the same type.
    let has_id = |member: &&Name| {
        schema.type_field(member, "id").is_ok_and(|it| it.ty.to_string() == "ID!")
            && !is_root(schema, member)
    };
    let members =
        schema.get_union(ty).into_iter().flat_map(|union| &union.members).map(|it| &it.name);
    let id = || plain_field(Name::new_static_unchecked("id"), Vec::new());
    selections.extend(
        members
            .filter(has_id)
            .take(2 * MAX_BRANCHES)
            .map(|member| on_type(member.clone(), vec![id()])),
    );
    if selections.is_empty() || schema.get_object(ty).is_none() {
        selections.insert(0, plain_field(Name::new_static_unchecked(TYPENAME), Vec::new()));
    }
    selections
}

fn is_harmless(field: &FieldDefinition) -> bool {
    let name = field.name.to_ascii_lowercase().replace('_', "");
    !field.directives.has("deprecated")
        && !field.arguments.iter().any(|it| it.is_required())
        && !SECRET.iter().any(|word| name.contains(word))
}
