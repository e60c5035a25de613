//! Working out what a selection would execute: with its fragments expanded, its variables put in, and `@skip` and
//! `@include` applied.

use std::collections::HashMap;

use apollo_compiler::ast::{
    self, Definition, DirectiveList, FieldDefinition, FragmentDefinition, Selection,
};
use apollo_compiler::{Name, Node, Schema};
use effectgate_core::shape::size;
use effectgate_core::text::{clip, suggest};
use effectgate_core::{cost, json};
use serde_json::{Map, Value};

use super::schema::{MAX_NESTING, may_be_root_field};
use super::selection::{TYPENAME, fields_of, on_type, plain_field};
use super::values::{coerce, members_to_json, to_literals};

/// The most fields and fragments that a request expands to, and the most fields one within another.
const MAX_SELECTIONS: usize = 20_000;
const MAX_DEPTH: usize = 30;

/// The most bytes of arguments, with a variable or a fragment counted each time that it is used.
const MAX_BYTES: usize = 2 * json::MAX_BYTES;

/// The longest alias, and the longest name of a fragment, in bytes.
const MAX_NAME: usize = 256;

/// What one selection costs, in the steps that validation counts.
const STEPS: usize = 100;

/// Expands the selections of one request, within the limits that they share.
pub(super) struct Expander<'a> {
    schema: &'a Schema,
    fragments: HashMap<&'a Name, &'a FragmentDefinition>,
    /// Each variable that the operation defines, with its value if it has one.
    variables: HashMap<Name, Option<Value>>,
    pub(super) spent: Spent,
}

/// What a request has taken of its limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    selections: usize,
    /// A variable or a fragment counts each time that it is used.
    bytes: usize,
}

/// How far into a document a selection is.
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    fields: usize,
    fragments: usize,
}

/// A selection that is not skipped.
pub(super) enum Included<'a> {
    Field(&'a ast::Field),
    /// A fragment, with the type that it is on.
    Fragment(Option<&'a Name>, &'a [Selection]),
}

impl<'a> Expander<'a> {
    /// `definitions` are a document's, and `variables` those of its operation.
    pub(super) fn new(
        schema: &'a Schema,
        definitions: &'a [Definition],
        variables: HashMap<Name, Option<Value>>,
    ) -> Result<Self, String> {
        let mut fragments = HashMap::new();
        for fragment in definitions.iter().filter_map(Definition::as_fragment_definition) {
            if fragments.insert(&fragment.name, &**fragment).is_some() {
                return Err(format!("there are two fragments named `{}`", fragment.name));
            }
        }
        Ok(Self { schema, fragments, variables, spent: Spent::default() })
    }

    /// What `selection` is, unless it is skipped.
    pub(super) fn include<'s>(
        &mut self,
        selection: &'s Selection,
    ) -> Result<Option<Included<'s>>, String>
    where
        'a: 's,
    {
        self.spent.selections += 1;
        if self.spent.selections > MAX_SELECTIONS || !cost::spend(STEPS) {
            return Err(format!(
                "the document is too wide: it expands to over {MAX_SELECTIONS} fields and fragments"
            ));
        }
        let (directives, included) = match selection {
            Selection::Field(field) => {
                check_length(field.response_name())?;
                (&field.directives, Included::Field(field))
            }
            Selection::InlineFragment(it) => {
                (&it.directives, Included::Fragment(it.type_condition.as_ref(), &it.selection_set))
            }
            Selection::FragmentSpread(spread) => {
                let name = check_length(&spread.fragment_name)?;
                let fragment = self
                    .fragments
                    .get(name)
                    .ok_or_else(|| format!("there is no fragment `{}`", clip(name, 70)))?;
                refuse_directives(&fragment.directives)?;
                (
                    &spread.directives,
                    Included::Fragment(Some(&fragment.type_condition), &fragment.selection_set),
                )
            }
        };
        for directive in directives {
            let arguments = self.arguments(&directive.arguments)?;
            match (directive.name.as_str(), arguments.get("if").and_then(Value::as_bool)) {
                ("skip", Some(true)) | ("include", Some(false)) => return Ok(None),
                ("skip" | "include", Some(_)) => {}
                ("skip" | "include", None) => {
                    return Err(format!(
                        "`@{}` needs `if`, which is true or false",
                        directive.name
                    ));
                }
                (other, _) => return Err(unknown_directive(other)),
            }
        }
        Ok(Some(included))
    }

    /// The arguments of `field`, whose definition is `definition`.
    pub(super) fn arguments_of(
        &mut self,
        field: &ast::Field,
        definition: &FieldDefinition,
    ) -> Result<Map<String, Value>, String> {
        let mut arguments = self.arguments(&field.arguments)?;
        coerce(self.schema, definition.arguments.iter(), &mut arguments);
        Ok(arguments)
    }

    /// What `field` selects of its own type, expanded.
    pub(super) fn selection_of(
        &mut self,
        field: &ast::Field,
        definition: &FieldDefinition,
        depth: Depth,
    ) -> Result<Vec<Selection>, String> {
        let (name, ty) = (&field.name, definition.ty.inner_named_type());
        let defined = self.schema.types.get(ty).ok_or_else(|| {
            format!("`{name}` is a {ty}, which the gate's schema does not define")
        })?;
        match (defined.is_leaf(), field.selection_set.is_empty()) {
            (true, true) => Ok(Vec::new()),
            (true, false) => Err(format!("`{name}` is a {ty}, which has no fields to select")),
            (false, true) => Err(format!("`{name}` is a {ty}; select some of its fields")),
            (false, false) => self.within(ty, &field.selection_set, depth.in_field()?),
        }
    }

    pub(super) fn definition(
        &self,
        parent: &Name,
        field: &ast::Field,
    ) -> Result<&'a Node<FieldDefinition>, String> {
        self.schema.type_field(parent, &field.name).map(|it| &it.node).map_err(|_| {
            let fix =
                suggest(&field.name, fields_of(self.schema, parent).map(|it| it.name.as_str()));
            format!("{parent} has no field `{}` in the gate's schema, which the operator can update; {fix}", clip(&field.name, 70))
        })
    }

    /// A selection that is left with nothing gets `__typename`, since it may not be empty.
    pub(super) fn within(
        &mut self,
        parent: &Name,
        selections: &[Selection],
        depth: Depth,
    ) -> Result<Vec<Selection>, String> {
        let mut expanded = self.expand(parent, selections, depth)?;
        if expanded.is_empty() {
            expanded.push(plain_field(Name::new_static_unchecked(TYPENAME), Vec::new()));
        }
        Ok(expanded)
    }

    fn expand(
        &mut self,
        parent: &Name,
        selections: &[Selection],
        depth: Depth,
    ) -> Result<Vec<Selection>, String> {
        let mut expanded = Vec::new();
        for selection in selections {
            match self.include(selection)? {
                None => {}
                Some(Included::Field(field)) => expanded.push(self.field(parent, field, depth)?),
                Some(Included::Fragment(Some(on), inner)) if on != parent => {
                    if self
                        .schema
                        .types
                        .get(on)
                        .is_none_or(|it| it.is_leaf() || it.is_input_object())
                    {
                        return Err(format!(
                            "there is no type `{}` with fields to select",
                            clip(on, 70)
                        ));
                    }
                    let inner = self.expand(on, inner, depth.in_fragment()?)?;
                    expanded.extend((!inner.is_empty()).then(|| on_type(on.clone(), inner)));
                }
                Some(Included::Fragment(_, inner)) => {
                    expanded.extend(self.expand(parent, inner, depth.in_fragment()?)?)
                }
            }
        }
        Ok(expanded)
    }

    fn field(
        &mut self,
        parent: &Name,
        field: &ast::Field,
        depth: Depth,
    ) -> Result<Selection, String> {
        let definition = self.definition(parent, field)?;
        // Some schemas lead back to their roots, where a field would not be judged as its own tool.
        if may_be_root_field(self.schema, parent, &field.name) {
            return Err(format!(
                "`{}` of {parent} may be a root field; ask for it at the top of an operation, or on another type",
                field.name
            ));
        }
        let arguments = self.arguments_of(field, definition)?;
        let arguments = to_literals(self.schema, definition.arguments.iter(), &arguments)
            .map_err(|why| format!("`{}`: {why}", field.name))?;
        Ok(Selection::Field(Node::new(ast::Field {
            alias: field.alias.clone().filter(|alias| *alias != field.name),
            name: field.name.clone(),
            arguments: arguments
                .into_iter()
                .map(|(name, value)| Node::new(ast::Argument { name, value }))
                .collect(),
            directives: DirectiveList::new(),
            selection_set: self.selection_of(field, definition, depth)?,
        })))
    }

    fn arguments(
        &mut self,
        arguments: &[Node<ast::Argument>],
    ) -> Result<Map<String, Value>, String> {
        let Self { variables, spent, .. } = self;
        let mut variable = |name: &Name| {
            let value = variables
                .get(name)
                .ok_or_else(|| format!("the variable `${}` is not defined", clip(name, 70)))?;
            spent.add(value.as_ref().map_or(0, size)).map(|()| value.clone())
        };
        let written = arguments.iter().filter_map(|it| it.location()).map(|it| it.node_len()).sum();
        let arguments =
            members_to_json(arguments.iter().map(|it| (&it.name, &it.value)), &mut variable)?;
        spent.add(written).map(|()| arguments)
    }
}

impl Spent {
    fn add(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        let fits = self.bytes <= MAX_BYTES && cost::spend(bytes);
        fits.then_some(()).ok_or_else(too_large)
    }
}

impl Depth {
    pub(super) fn in_fragment(self) -> Result<Self, String> {
        let message =
            || format!("fragments nest over {MAX_NESTING} deep; one may be spreading itself");
        (self.fragments < MAX_NESTING)
            .then_some(Self { fragments: self.fragments + 1, ..self })
            .ok_or_else(message)
    }

    pub(super) fn in_field(self) -> Result<Self, String> {
        // The fields that are selected there are one level deeper still.
        (self.fields + 1 < MAX_DEPTH)
            .then_some(Self { fields: self.fields + 1, ..self })
            .ok_or_else(too_deep)
    }
}

/// A directive may make a server do anything, so dropping one is no safer than passing it on.
pub(super) fn refuse_directives(directives: &DirectiveList) -> Result<(), String> {
    directives.first().map_or(Ok(()), |it| Err(unknown_directive(&it.name)))
}

fn check_length(name: &Name) -> Result<&Name, String> {
    (name.len() <= MAX_NAME)
        .then_some(name)
        .ok_or_else(|| format!("`{}` is over {MAX_NAME} bytes long", clip(name, 40)))
}

fn unknown_directive(name: &str) -> String {
    format!(
        "the gate cannot tell what `@{}` does; only `@skip` and `@include` on fields and fragments are taken",
        clip(name, 70)
    )
}

fn too_deep() -> String {
    format!("the document is too deep: at most {MAX_DEPTH} fields may be one within another")
}

fn too_large() -> String {
    format!(
        "the document is too large: it comes to over {} MiB with its fragments and variables put in",
        MAX_BYTES >> 20
    )
}
