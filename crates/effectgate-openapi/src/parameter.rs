//! Parameters, and the arguments that fill them.

use std::collections::HashSet;

use effectgate_core::http::is_token;
use indexmap::{IndexMap, IndexSet};

use crate::argument;
use crate::body::Fields;
use crate::document::{Document, Node};
use crate::error::Unusable;
use crate::media::{Kind, preferred};
use crate::schema::{Library, Role, Schema, Shape};
use crate::style::Style;
use crate::template::Template;

/// A parameter that an agent may set.
pub(crate) struct Parameter {
    /// The parameter's name among the arguments.
    pub(crate) argument: String,
    /// The parameter's name in the request.
    pub(crate) name: String,
    pub(crate) place: Location,
    pub(crate) required: bool,
    pub(crate) writer: Writer,
    pub(crate) schema: Schema,
}

impl Parameter {
    /// A header that the operator lets through, beside the parameters that there are.
    pub(crate) fn extra_header(name: &str, others: &[Self]) -> Self {
        Self {
            argument: argument::beside(others, Location::Header, name),
            name: name.to_owned(),
            place: Location::Header,
            required: false,
            writer: Writer::Style(Style::HEADER),
            schema: Schema::string(),
        }
    }
}

/// How a parameter's value becomes text.
pub(crate) enum Writer {
    Style(Style),
    /// A `querystring` whose content is a form.
    Form(Box<Fields>),
}

/// The values of a parameter's `in`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    Path,
    Query,
    Header,
    Cookie,
    QueryString,
    Form,
    Body,
}

impl Location {
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Location::*;
        [Path, Query, Header, Cookie, QueryString, Form, Body]
            .into_iter()
            .find(|place| place.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn name(self) -> &'static str {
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
    pub(crate) place: Location,
    pub(crate) object: Node<'d>,
}

impl<'d> Declared<'d> {
    /// A path item's parameters and an operation's, which override them.
    pub(crate) fn merge(
        document: &'d Document<'d>,
        inherited: Node<'d>,
        own: Node<'d>,
    ) -> Result<Vec<Self>, Unusable> {
        if [inherited, own].iter().any(|list| !list.is_array() && !list.is_null()) {
            return Err(Unusable::Malformed("its `parameters` are not a list"));
        }
        let mut merged = IndexMap::new();
        for object in inherited.items().chain(own.items()) {
            let object = document.resolve(object)?;
            let place = Location::named(object.get("in").text())
                .ok_or(Unusable::Malformed("a parameter has no valid `in`"))?;
            let name = object.get("name").scalar().unwrap_or_else(|| match place {
                Location::QueryString => place.name().to_owned(),
                _ => String::new(),
            });
            let key = match place {
                Location::Body => String::new(),
                _ if name.is_empty() => return Err(Unusable::Malformed("a parameter has no name")),
                Location::Header => name.to_ascii_lowercase(),
                _ => name.clone(),
            };
            merged.insert((place, key), Self { name, place, object });
        }
        Ok(merged.into_values().collect())
    }

    pub(crate) fn required(&self) -> bool {
        self.place == Location::Path || self.object.get("required").is_set()
    }

    /// Its schema. Swagger writes a schema's keywords on the parameter itself.
    pub(crate) fn schema(&self) -> Node<'d> {
        self.object.find("schema").unwrap_or(self.object)
    }

    fn read(
        &self,
        document: &'d Document<'d>,
        library: &mut Library<'d>,
    ) -> Result<Parameter, Unusable> {
        let &Self { ref name, place, object } = self;
        let style = Style::read(document.version, place, object);
        let content = object.get("content");
        let (writer, schema) = match preferred(content.members().map(|(offer, _)| offer)) {
            None if place == Location::QueryString => {
                (Writer::Style(Style::FORM), library.add(self.schema(), Role::Data, object)?)
            }
            None => (Writer::Style(style), library.add(self.schema(), Role::Data, object)?),
            Some(offer) => {
                let media = document.resolve(content.get(offer))?;
                let (source, about) = (media.get("schema"), object.get("description").text());
                let mut described = || library.add(source, Role::Data, object);
                match Kind::of(offer) {
                    Kind::Json => (Writer::Style(style.of_json()), described()?),
                    Kind::Form if place == Location::QueryString => {
                        (Writer::Form(Fields::read(document.version, media).into()), described()?)
                    }
                    _ if offer == "text/plain" || Shape::of(document, source).is_string() => {
                        (Writer::Style(style), described()?)
                    }
                    _ => (Writer::Style(style), Schema::text(offer, about)),
                }
            }
        };
        let (argument, required) = (name.clone(), self.required());
        Ok(Parameter { argument, name: name.clone(), place, required, writer, schema })
    }
}

/// The parameters to offer. A header that HTTP cannot name is left out if it is optional.
pub(crate) fn read<'d>(
    document: &'d Document<'d>,
    declared: &[Declared<'d>],
    template: &mut Template,
    library: &mut Library<'d>,
) -> Result<Vec<Parameter>, Unusable> {
    declared.iter().filter(|it| it.place == Location::Path).for_each(|it| template.adopt(&it.name));
    let in_query = declared.iter().filter(|it| it.place == Location::Query);
    template.leave_to_parameters(&in_query.map(|it| it.name.as_str()).collect());
    let fixed: HashSet<_> = template.query_names().collect();
    let mut unfilled: IndexSet<_> = template.variables().collect();

    let mut parameters = Vec::with_capacity(declared.len());
    for parameter in declared {
        let Declared { name, place, .. } = parameter;
        let is_offered = match place {
            Location::Path => unfilled.shift_remove(name.as_str()),
            Location::Query => !fixed.contains(name.as_str()),
            Location::Header if !is_token(name) && parameter.required() => {
                return Err(Unusable::Needs(format!("a header `{name}`")));
            }
            Location::Header => is_token(name),
            Location::Cookie | Location::QueryString => true,
            Location::Form | Location::Body => false,
        };
        if is_offered {
            parameters.push(parameter.read(document, library)?);
        }
    }
    // A variable that the description forgot to declare still needs a value.
    parameters.extend(unfilled.into_iter().map(|name| Parameter {
        argument: name.to_owned(),
        name: name.to_owned(),
        place: Location::Path,
        required: true,
        writer: Writer::Style(Style::SIMPLE),
        schema: Schema::string(),
    }));
    argument::assign(&mut parameters);
    Ok(parameters)
}
