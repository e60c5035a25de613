//! Reading a client's request as the root fields that it would execute.

use std::collections::HashMap;
use std::sync::Arc;

use apollo_compiler::Name;
use apollo_compiler::ast::{Definition, OperationDefinition, OperationType, Selection};
use effectgate_core::json;
use effectgate_core::text::clip;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::expand::{Depth, Expander, Included, Spent, refuse_directives};
use super::field::RootField;
use super::selection::{self, TYPENAME};
use super::tools::Api;
use super::values::to_json;
use crate::source::protocol::Proxied;

/// The most root fields of one request, in all of its operations.
const MAX_ROOT_FIELDS: usize = 500;

/// The words by which a client knows to send the document that its hash stands for.
pub(super) const NOT_PERSISTED: &str = "PersistedQueryNotFound";

/// All that a request would execute.
pub(super) struct Executed {
    pub(super) operations: Vec<Operation>,
    /// The client expects a list of replies.
    pub(super) is_batch: bool,
}

pub(super) struct Operation {
    /// The name of the type whose fields the roots are.
    pub(super) root_type: Name,
    /// By their keys in the reply. None is `__typename`, which the gate answers itself.
    pub(super) roots: IndexMap<Name, Option<Root>>,
}

/// A root field, with all that the document asks of it under one key.
pub(super) struct Root {
    pub(super) field: Arc<RootField>,
    arguments: Map<String, Value>,
    selection: Vec<Selection>,
}

impl Root {
    /// The arguments of a call to the field's tool.
    pub(super) fn call_arguments(&self) -> Value {
        let mut arguments = self.arguments.clone();
        if !self.selection.is_empty() {
            arguments
                .insert(self.field.select().into(), selection::to_text(&self.selection).into());
        }
        arguments.into()
    }
}

/// It blocks.
pub(super) fn read(api: &Api, request: &Proxied) -> Result<Executed, String> {
    let media_type =
        request.header("content-type").and_then(|it| it.split(';').next()).map(str::trim);
    let in_query = || {
        url::form_urlencoded::parse(request.query.as_bytes())
            .map(|(name, value)| (name.into_owned(), value.into_owned().into()))
            .collect::<Map<_, _>>()
    };
    let body = match (request.method.as_str(), media_type) {
        ("GET", _) => in_query().into(),
        ("POST", Some("application/graphql")) => {
            let text = str::from_utf8(&request.body).map_err(|_| "the document is not UTF-8")?;
            in_query().into_iter().chain([("query".to_owned(), text.into())]).collect()
        }
        ("POST", _) => json::parse(&request.body)
            .map_err(|why| format!("the body must be JSON with a `query`: {why}"))?,
        _ => return Err("a GraphQL request is a POST, or a GET for a query".into()),
    };
    let (is_batch, requests) = match body {
        Value::Array(requests) if requests.is_empty() => return Err("the batch is empty".into()),
        Value::Array(requests) => (true, requests),
        one => (false, vec![one]),
    };
    let (mut spent, mut operations, mut roots) = (Spent::default(), Vec::new(), 0);
    for one in requests {
        let operation = read_one(api, one, request.method == "GET", &mut spent)?;
        roots += operation.roots.len().max(1);
        if roots > MAX_ROOT_FIELDS {
            return Err(format!(
                "the request is too wide: it has over {MAX_ROOT_FIELDS} root fields"
            ));
        }
        operations.push(operation);
    }
    Ok(Executed { operations, is_batch })
}

fn read_one(
    api: &Api,
    mut request: Value,
    is_get: bool,
    spent: &mut Spent,
) -> Result<Operation, String> {
    let given = request.get_mut("variables").map(Value::take).unwrap_or_default();
    let Some(text) = request["query"].as_str() else {
        let is_persisted = request["extensions"].to_string().contains("persistedQuery");
        return Err(if is_persisted { NOT_PERSISTED } else { "the request has no `query`; the gate must read the document itself, and knows none by an id" }.into());
    };
    let document = selection::parse(text)?;
    let operation = choose(&document.definitions, &request["operationName"])?;
    refuse_directives(&operation.directives)?;
    let kind = operation.operation_type;
    let root_type = match kind {
        OperationType::Subscription => return Err("the gate takes no subscriptions".into()),
        OperationType::Mutation if is_get => return Err("a mutation must be a POST".into()),
        _ => api.schema.root_operation(kind).ok_or_else(|| format!("the schema has no {kind}"))?,
    };
    let mut expander =
        Expander::new(&api.schema, &document.definitions, variables(operation, given)?)?;
    expander.spent = *spent;
    let mut collector = Collector { api, expander, kind, root_type, roots: IndexMap::new() };
    collector.collect(&operation.selection_set, Depth::default())?;
    *spent = collector.expander.spent;
    Ok(Operation { root_type: root_type.clone(), roots: collector.roots })
}

/// The operation that `name` picks, which must be beyond doubt.
fn choose<'d>(
    definitions: &'d [Definition],
    name: &Value,
) -> Result<&'d OperationDefinition, String> {
    if !definitions.iter().all(Definition::is_executable_definition) {
        return Err("a document may have only operations and fragments".into());
    }
    let name = match name {
        Value::Null => None,
        Value::String(name) => Some(name.as_str()).filter(|it| !it.is_empty()),
        _ => return Err("`operationName` must be a string".into()),
    };
    let operations = definitions.iter().filter_map(Definition::as_operation_definition);
    let mut picked = operations.filter(|it| name.is_none() || it.name.as_deref() == name);
    match (picked.next(), picked.next(), name) {
        (Some(only), None, _) => Ok(only),
        (None, _, None) => Err("the document has no operation".into()),
        (.., None) => {
            Err("the document has several operations; name one in `operationName`".into())
        }
        (.., Some(name)) => {
            Err(format!("the document must have exactly one operation named `{}`", clip(name, 70)))
        }
    }
}

/// Each variable that `operation` defines, with what is `given` for it or else its default.
fn variables(
    operation: &OperationDefinition,
    given: Value,
) -> Result<HashMap<Name, Option<Value>>, String> {
    let given = match given {
        Value::String(text) if !text.is_empty() => {
            json::parse(text.as_bytes()).map_err(|why| format!("`variables`: {why}"))?
        }
        other => other,
    };
    let mut given = match given {
        Value::Object(given) => given,
        Value::Null => Map::new(),
        Value::String(text) if text.is_empty() => Map::new(),
        _ => return Err("`variables` must be an object".into()),
    };
    let mut variables = HashMap::new();
    for definition in &operation.variables {
        let name = clip(&definition.name, 70);
        refuse_directives(&definition.directives)?;
        let value = match (given.swap_remove(definition.name.as_str()), &definition.default_value) {
            (None, Some(default)) => {
                to_json(default, &mut |_| Err(format!("the default of `${name}` is a variable")))?
            }
            (value, _) => value,
        };
        if definition.ty.is_non_null() && value.as_ref().is_none_or(Value::is_null) {
            return Err(format!("the variable `${name}` is required"));
        }
        if variables.insert(definition.name.clone(), value).is_some() {
            return Err(format!("the variable `${name}` is defined twice"));
        }
    }
    Ok(variables)
}

/// Gathers an operation's root fields, as a server does before it executes them.
struct Collector<'a> {
    api: &'a Api,
    expander: Expander<'a>,
    kind: OperationType,
    root_type: &'a Name,
    roots: IndexMap<Name, Option<Root>>,
}

impl<'a> Collector<'a> {
    fn collect(&mut self, selections: &'a [Selection], depth: Depth) -> Result<(), String> {
        for selection in selections {
            match self.expander.include(selection)? {
                None => {}
                Some(Included::Fragment(Some(on), _))
                    if on != self.root_type && !self.api.schema.is_subtype(on, self.root_type) =>
                {
                    return Err(format!(
                        "a fragment on {} cannot be at the top of a {}",
                        clip(on, 70),
                        self.kind
                    ));
                }
                Some(Included::Fragment(_, inner)) => self.collect(inner, depth.in_fragment()?)?,
                Some(Included::Field(field)) if field.name == TYPENAME => {
                    self.add(field.response_name(), None)?
                }
                Some(Included::Field(field)) => {
                    let definition = self.expander.definition(self.root_type, field)?;
                    let root = self.api.field(self.kind, &field.name);
                    let root = Root {
                        field: Arc::clone(root.ok_or_else(|| {
                            format!(
                                "`{}` leads back to the root fields; ask for those directly",
                                field.name
                            )
                        })?),
                        arguments: self.expander.arguments_of(field, definition)?,
                        selection: self.expander.selection_of(field, definition, depth)?,
                    };
                    // It would be taken for the selection.
                    if root.arguments.contains_key(root.field.select()) {
                        return Err(format!(
                            "`{}` has no argument `{}`",
                            field.name,
                            root.field.select()
                        ));
                    }
                    self.add(field.response_name(), Some(root))?;
                }
            }
        }
        Ok(())
    }

    /// A field that comes twice under one key is executed once.
    fn add(&mut self, key: &Name, root: Option<Root>) -> Result<(), String> {
        match (self.roots.get_mut(key), root) {
            (None, root) => drop(self.roots.insert(key.clone(), root)),
            (Some(None), None) => {}
            (Some(Some(first)), Some(root))
                if Arc::ptr_eq(&first.field, &root.field) && first.arguments == root.arguments =>
            {
                first.selection.extend(root.selection)
            }
            _ => {
                return Err(format!(
                    "`{}` stands for two different fields; give one an alias",
                    clip(key, 70)
                ));
            }
        }
        Ok(())
    }
}
