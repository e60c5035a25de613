//! Links: the calls that a response leads to.

mod expression;

use std::collections::HashMap;

use effectgate_core::json::long;
use serde_json::{Map, Value};

use crate::body::BODY;
use crate::description::RawOperation;
use crate::document::{Document, Node, NodeId};
use crate::parameter::Location;
use crate::request::Blueprint;
pub(crate) use expression::Exchange;

/// The most links that are read from one response.
const MAX_LINKS: usize = 64;

/// A call that a response leads to.
#[derive(Clone, Debug, PartialEq)]
pub struct NextCall {
    /// The tool's name.
    pub tool: String,
    /// By the tool's argument names. What could not be evaluated is left out.
    pub arguments: Value,
    /// What the link says of itself; empty if nothing.
    pub description: String,
}

/// Each response of an operation, by its status or range; or nothing, if none has a link.
#[derive(Default)]
pub(crate) struct Links(Box<[(Box<str>, Vec<Link>)]>);

struct Link {
    tool: String,
    description: String,
    bindings: Vec<Binding>,
}

/// What a link gives one argument of its target.
struct Binding {
    argument: String,
    /// A constant, with runtime expressions in any of its strings.
    value: Value,
    /// A number, as an id often is in a reply, has to be given as a string.
    wants_string: bool,
}

impl Links {
    pub(crate) fn follow(&self, exchange: &Exchange<'_>) -> Vec<NextCall> {
        let status = exchange.status;
        let keys = [status.to_string(), format!("{}XX", status / 100), "default".to_owned()];
        let response = keys
            .iter()
            .find_map(|wanted| self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)));
        response.into_iter().flat_map(|(_, links)| links).map(|it| it.follow(exchange)).collect()
    }
}

impl Link {
    fn follow(&self, exchange: &Exchange<'_>) -> NextCall {
        let arguments = self.bindings.iter().filter_map(|binding| {
            let value = exchange.evaluate(&binding.value).filter(|it| !it.is_null())?;
            let digits = value.as_number().map(ToString::to_string);
            let digits = digits.or_else(|| long::digits(&value).map(str::to_owned));
            let value = digits.filter(|_| binding.wants_string).map_or(value, Value::from);
            Some((binding.argument.clone(), value))
        });
        NextCall {
            tool: self.tool.clone(),
            arguments: arguments.collect::<Map<_, _>>().into(),
            description: self.description.clone(),
        }
    }
}

/// A tool that a link may lead to: its name, and what it takes.
type Target<'t> = (&'t str, &'t Blueprint);

/// The tools that links may lead to. A link that leads to none of them is ignored.
pub(crate) struct Targets<'t> {
    document: &'t Document<'t>,
    /// An id that several operations have names none of them.
    by_id: HashMap<&'t str, Option<Target<'t>>>,
    by_node: HashMap<NodeId, Target<'t>>,
}

impl<'t> Targets<'t> {
    pub(crate) fn new(
        document: &'t Document<'t>,
        tools: impl Iterator<Item = (&'t RawOperation<'t>, Target<'t>)>,
    ) -> Self {
        let (mut by_id, mut by_node) = (HashMap::new(), HashMap::new());
        for (entry, target) in tools {
            if let Some(id) = entry.identity.id.as_deref() {
                by_id.entry(id).and_modify(|it| *it = None).or_insert(Some(target));
            }
            by_node.insert(entry.operation.id(), target);
        }
        Self { document, by_id, by_node }
    }

    pub(crate) fn links_of(&self, operation: Node<'t>) -> Links {
        let responses = operation.get("responses").members().map(|(status, response)| {
            let response = self.document.resolve_nearby(response);
            let links = response.into_iter().flat_map(|it| it.get("links").members());
            (status, links.take(MAX_LINKS).filter_map(|(_, it)| self.link(it)).collect::<Vec<_>>())
        });
        let responses: Vec<_> = responses.collect();
        if responses.iter().all(|(_, links)| links.is_empty()) {
            return Links::default();
        }
        Links(responses.into_iter().map(|(status, links)| (status.into(), links)).collect())
    }

    fn link(&self, link: Node<'t>) -> Option<Link> {
        let link = self.document.resolve_nearby(link)?;
        let (tool, blueprint) = match link.get("operationId").scalar() {
            Some(id) => (*self.by_id.get(id.as_str())?)?,
            None => {
                let operation = self.document.target_nearby(link.find("operationRef")?)?;
                *self.by_node.get(&operation.id())?
            }
        };
        let parameters = link.get("parameters").members().filter_map(|(name, value)| {
            // `path.id` tells one `id` from another.
            let qualified = || {
                let (place, name) = name.split_once('.')?;
                blueprint.parameter(Some(Location::named(place)?), name)
            };
            let parameter = blueprint.parameter(None, name).or_else(qualified)?;
            Some((&*parameter.argument, value, &parameter.schema))
        });
        let body = link.find("requestBody").zip(blueprint.body.as_ref());
        let body = body.map(|(value, body)| (BODY, value, &body.schema));
        let bindings = parameters.chain(body).map(|(argument, value, schema)| Binding {
            argument: argument.to_owned(),
            value: value.to_value(),
            wants_string: schema.is_string(),
        });
        Some(Link {
            tool: tool.to_owned(),
            description: link.get("description").text().to_owned(),
            bindings: bindings.collect(),
        })
    }
}
