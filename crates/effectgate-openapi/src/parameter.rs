//! Path, query and header parameters, and the arguments that fill them.

use std::collections::{HashMap, HashSet};

use effectgate_core::http::is_json;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::body::BODY;
use crate::document::{Document, Version, flag, items, members, scalar, text};
use crate::error::Unusable;
use crate::media::preferred;
use crate::schema::{Library, Schema};
use crate::style::Style;
use crate::template::Template;

/// A parameter that an agent may set.
pub(crate) struct Parameter {
    /// Its name among the arguments.
    pub(crate) argument: String,
    /// Its name in the request.
    pub(crate) name: String,
    pub(crate) place: Place,
    pub(crate) required: bool,
    pub(crate) style: Style,
    pub(crate) schema: Schema,
}

/// The values of a parameter's `in`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Path,
    Query,
    Header,
    Cookie,
    QueryString,
    Form,
    Body,
}

impl Place {
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Place::*;
        [Path, Query, Header, Cookie, QueryString, Form, Body]
            .into_iter()
            .find(|place| place.name().eq_ignore_ascii_case(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Query => "query",
            Self::Header => "header",
            Self::Cookie => "cookie",
            Self::QueryString => "querystring",
            Self::Form => "formData",
            Self::Body => "body",
        }
    }
}

/// A parameter as it stands in the document.
pub(crate) struct Declared<'d> {
    pub(crate) name: String,
    pub(crate) place: Place,
    pub(crate) object: &'d Value,
}

impl<'d> Declared<'d> {
    /// A path item's parameters and an operation's, which override them.
    pub(crate) fn merge(
        document: &'d Document,
        inherited: &'d Value,
        own: &'d Value,
    ) -> Result<Vec<Self>, Unusable> {
        if [inherited, own].iter().any(|list| !list.is_array() && !list.is_null()) {
            return Err(Unusable::Malformed("its `parameters` are not a list"));
        }
        let mut merged = IndexMap::new();
        for object in items(inherited).iter().chain(items(own)) {
            let object = document.resolve(object)?;
            let place = Place::named(text(&object["in"]))
                .ok_or(Unusable::Malformed("a parameter has no valid `in`"))?;
            let name = scalar(&object["name"]).unwrap_or_default();
            let key = match place {
                Place::Body => String::new(),
                _ if name.is_empty() => return Err(Unusable::Malformed("a parameter has no name")),
                Place::Header => name.to_ascii_lowercase(),
                _ => name.clone(),
            };
            merged.insert((place, key), Self { name, place, object });
        }
        Ok(merged.into_values().collect())
    }

    pub(crate) fn required(&self) -> bool {
        self.place == Place::Path || flag(&self.object["required"]) == Some(true)
    }

    /// Its style and schema, or else a phrase for what cannot be sent.
    fn encoding(&self, version: Version) -> Result<(Style, &'d Value), String> {
        let Self { name, place, object } = self;
        match place {
            Place::Header if !is_header_name(name) => return Err(format!("a header `{name}`")),
            Place::Path | Place::Query | Place::Header => {}
            Place::Cookie => return Err(format!("a cookie (`{name}`)")),
            Place::QueryString => return Err("a `querystring` parameter".to_owned()),
            Place::Form | Place::Body => return Err(format!("a form body (`{name}`)")),
        }
        let style = Style::read(version, *place, object);
        let content = &object["content"];
        match preferred(members(content).map(|(offer, _)| offer)) {
            // Swagger writes a schema's keywords on the parameter itself.
            None => Ok((style, object.get("schema").unwrap_or(object))),
            Some(offer) if is_json(offer) => Ok((style.of_json(), &content[offer]["schema"])),
            Some(offer @ "text/plain") => Ok((style, &content[offer]["schema"])),
            Some(offer) => Err(format!("a parameter of `{offer}` (`{name}`)")),
        }
    }
}

/// The parameters to offer. One that cannot be sent is left out if it is optional.
pub(crate) fn read<'d>(
    version: Version,
    declared: &[Declared<'d>],
    template: &mut Template,
    library: &mut Library<'d>,
) -> Result<Vec<Parameter>, Unusable> {
    let in_query = declared.iter().filter(|it| it.place == Place::Query);
    template.leave_to_parameters(&in_query.map(|it| it.name.as_str()).collect());
    let fixed: HashSet<_> = template.query_names().collect();
    let mut unfilled: IndexSet<_> = template.variables().collect();

    let mut parameters = Vec::new();
    for parameter in declared {
        let Declared { name, place, object } = parameter;
        let is_offered = match place {
            Place::Path => unfilled.shift_remove(name.as_str()),
            Place::Query => !fixed.contains(name.as_str()),
            Place::Body => false,
            _ => true,
        };
        match parameter.encoding(version) {
            Ok((style, schema)) if is_offered => parameters.push(Parameter {
                argument: name.clone(),
                name: name.clone(),
                place: *place,
                required: parameter.required(),
                style,
                schema: library.add(schema, text(&object["description"]))?,
            }),
            Err(what) if is_offered && parameter.required() => return Err(Unusable::Needs(what)),
            _ => {}
        }
    }
    // A variable that the description forgot to declare still needs a value.
    parameters.extend(unfilled.into_iter().map(|name| Parameter {
        argument: name.to_owned(),
        name: name.to_owned(),
        place: Place::Path,
        required: true,
        style: Style::read(version, Place::Path, &Value::Null),
        schema: Schema::string(),
    }));
    qualify(&mut parameters);
    Ok(parameters)
}

/// Puts its place before each argument name that is not one parameter's alone.
fn qualify(parameters: &mut [Parameter]) {
    let mut uses = HashMap::from([(BODY.to_owned(), 1)]);
    for parameter in &*parameters {
        *uses.entry(parameter.name.clone()).or_default() += 1;
    }
    for parameter in parameters {
        if uses[&parameter.name] > 1 {
            parameter.argument = format!("{}_{}", parameter.place.name(), parameter.name);
            while uses.contains_key(&parameter.argument) {
                parameter.argument.push('_');
            }
            uses.insert(parameter.argument.clone(), 1);
        }
    }
}

fn is_header_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}
