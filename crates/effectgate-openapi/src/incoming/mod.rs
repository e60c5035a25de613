//! From a client's request back to arguments.

mod fields;
mod fit;
mod text;
mod value;

use std::collections::HashSet;

use effectgate_core::json::{self, Path};
use effectgate_core::schema::{Fault, Outline};
use effectgate_core::text::suggest;
use serde_json::{Map, Value};

use crate::body::{self, BODY, Body, Fields, stem};
use crate::parameter::{Location, Parameter, Writer};
use crate::request::{Blueprint, MAX_FAULTS};
use crate::security::Reserved;
pub(crate) use fields::{Field, Form, Pair};
pub use fit::Fit;
pub(crate) use text::{MAX_FIELDS, Text, Unreadable, raw_pairs};
pub(crate) use value::{Given, parse_json};
use value::{SentItem, ValueReader};

/// A request as a client of the API wrote it.
// No `Debug`: it holds the client's credential.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    /// The method, in capitals.
    pub method: &'a str,
    /// The path, which begins with `/` and is still percent-encoded.
    pub path: &'a str,
    /// The query as it was sent, without its `?`.
    pub query: &'a str,
    /// Header names, in lower case, and their values.
    pub headers: &'a [(String, String)],
    /// The body; empty if there is none.
    pub body: &'a [u8],
}

impl<'a> Incoming<'a> {
    /// The value of each header of this name.
    pub(crate) fn header(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let named = self.headers.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str())
    }
}

impl Blueprint {
    pub(crate) fn arguments(
        &self,
        method: &str,
        incoming: &Incoming<'_>,
        schema: &Value,
        reserved: &Reserved,
    ) -> Result<Value, Vec<Fault>> {
        let refusal = |message: &str| vec![Fault::new("", message)];
        let (_, path) = (self.locate(method, incoming))
            .ok_or_else(|| refusal("the method or the path is not this operation's; check both"))?;
        let mut variables = Vec::new();
        self.template.match_path(path, &mut |name, raw| variables.push((name, Text::path(raw))));
        let described: HashSet<_> = (self.template)
            .match_query(raw_pairs(incoming.query), &mut |name, raw| {
                variables.push((name, Text::form(raw)));
            })
            .flatten()
            .collect();
        let query = raw_pairs(incoming.query).enumerate().filter(|(at, _)| !described.contains(at));

        let reader = ParameterReader { blueprint: self, outline: Outline::of(schema), reserved };
        let is_credential = |name: &str| reader.is_credential(Location::Form, name);
        let of_body = reader.outline.member(BODY);
        let body = body::receive(self.body.as_ref(), incoming, &of_body, &is_credential);
        let (mut arguments, mut faults) = (Map::new(), Vec::new());
        for parameter in &self.parameters {
            let value = match parameter.place {
                Location::Path => reader.variable(parameter, &variables),
                Location::Header => {
                    reader.value(parameter, incoming.header(&parameter.name).map(Text::header))
                }
                _ => continue,
            };
            match value {
                Ok(value) => arguments.extend(value.map(|it| (parameter.argument.clone(), it))),
                Err(fault) => faults.push(fault),
            }
        }
        match body {
            Ok(value) => arguments.extend(value.map(|it| (BODY.to_owned(), it))),
            Err(more) => faults.extend(more),
        }
        // Clients send no body with these methods. Stripe's put the form's fields in the query.
        let has_moved = matches!(method, "GET" | "DELETE") && incoming.body.is_empty();
        let moved = self.body.as_ref().and_then(Body::form).filter(|_| has_moved);
        match reader.query(query.map(|(_, pair)| pair), moved) {
            Ok(values) => arguments.extend(values),
            Err(more) => faults.extend(more),
        }
        faults.extend(self.lost_conditions(method, incoming));
        let arguments = Value::Object(arguments);
        let counted = json::Allowance::default().spend(json::count_in(&arguments));
        let checked = counted.and_then(|()| json::check(&arguments));
        faults.extend(checked.err().map(|why| Fault::new("", why.to_string())));
        faults.truncate(MAX_FAULTS);
        if faults.is_empty() { Ok(arguments) } else { Err(faults) }
    }

    /// A fault for each condition on a write that has no place among the arguments. Sent without it,
    /// the write would replace what the client meant to spare.
    fn lost_conditions(&self, method: &str, incoming: &Incoming<'_>) -> Vec<Fault> {
        let is_write = !matches!(method, "GET" | "HEAD");
        let is_described = |name: &str| self.parameter(Some(Location::Header), name).is_some();
        let is_lost =
            |name: &&str| is_write && incoming.header(name).next().is_some() && !is_described(name);
        let why = "the description does not have this header, and the write would be sent without its condition; have the operator add it to the source's `forward_headers`";
        let lost = ["If-Match", "If-None-Match", "If-Unmodified-Since"].into_iter().filter(is_lost);
        lost.map(|name| Fault::new(name, why)).collect()
    }
}

/// What the parameters of one request are read against.
struct ParameterReader<'a> {
    blueprint: &'a Blueprint,
    outline: Outline<'a>,
    reserved: &'a Reserved,
}

impl ParameterReader<'_> {
    /// A variable of the path, where a template may name it more than once.
    fn variable(
        &self,
        parameter: &Parameter,
        variables: &[(&str, Text<'_>)],
    ) -> Result<Option<Value>, Fault> {
        let mut agreed = None;
        for (_, text) in variables.iter().filter(|(name, _)| *name == parameter.name) {
            let value = self.value(parameter, [*text])?;
            if agreed.is_some() && agreed != value {
                let why = "stands twice in the path, with different values; make them the same";
                return Err(Fault::new(&parameter.argument, why));
            }
            agreed = value;
        }
        Ok(agreed)
    }

    /// A parameter that is not made of pairs; none if it was not sent.
    fn value<'r>(
        &self,
        parameter: &Parameter,
        texts: impl IntoIterator<Item = Text<'r>>,
    ) -> Result<Option<Value>, Fault> {
        let Parameter { argument, name, writer, .. } = parameter;
        let given: Vec<_> = texts.into_iter().map(Given::Text).collect();
        let (Writer::Style(style), [_, ..]) = (writer, &*given) else { return Ok(None) };
        let (outline, path) = (self.outline.member(argument), Path::Key(&Path::Root, argument));
        let entries = given.iter().map(SentItem::bare).collect();
        let allowance = json::Allowance::default();
        ValueReader::new(&outline, &path, &allowance).styled(name, *style, entries).map(Some)
    }

    /// The arguments in the pairs that the template has left. Those of `moved` are the body's.
    fn query<'r>(
        &self,
        raw: impl Iterator<Item = &'r str>,
        moved: Option<&Fields>,
    ) -> Result<Map<String, Value>, Vec<Fault>> {
        let (mut fields, mut whole) = (Vec::new(), None);
        for parameter in &self.blueprint.parameters {
            match (parameter.place, &parameter.writer) {
                (Location::Query | Location::QueryString, Writer::Style(style))
                    if style.has_pairs() =>
                {
                    let Parameter { name, argument, .. } = parameter;
                    fields.push(Field { name, key: argument, style: Some(*style) });
                }
                (Location::QueryString, _) => whole = Some(parameter),
                _ => {}
            }
        }
        let mut pairs =
            Pair::split(raw).map_err(|why| vec![Fault::new("", format!("the query {why}"))])?;
        pairs.retain(|pair| !self.is_credential(Location::Query, &pair.name));
        let form = Form::new(fields, &self.outline, &Path::Root);
        // The server's own query is sent in any case.
        let own = self.blueprint.server.as_ref().and_then(|it| it.query()).unwrap_or_default();
        pairs.retain(|it| form.has(&it.name) || !raw_pairs(own).any(|own| own == it.raw));

        let (mut arguments, mut others) = form.read(&pairs)?;
        if let Some(fields) = moved {
            let outline = self.outline.member(BODY);
            others.retain(|pair| !self.is_credential(Location::Form, &pair.name));
            let own: Vec<_> =
                others.extract_if(.., |it| outline.declares(stem(&it.name))).collect();
            if !own.is_empty() {
                arguments.insert(BODY.to_owned(), fields.decode(BODY, own, &outline)?.into());
            }
        }
        match whole {
            _ if others.is_empty() => {}
            Some(parameter) => {
                let value = self.query_string(parameter, others)?;
                arguments.extend(value.map(|it| (parameter.argument.clone(), it)));
            }
            None => {
                let unknown = others.iter().take(MAX_FAULTS).map(|Pair { name, .. }| {
                    let advice = match form.names().next() {
                        Some(_) => suggest(stem(name), form.names()),
                        None => "leave it out".to_owned(),
                    };
                    Fault::new(name, format!("not a query parameter of this operation; {advice}"))
                });
                return Err(unknown.collect());
            }
        }
        Ok(arguments)
    }

    fn query_string(
        &self,
        parameter: &Parameter,
        pairs: Vec<&Pair<'_>>,
    ) -> Result<Option<Value>, Vec<Fault>> {
        let argument = &parameter.argument;
        if let Writer::Form(fields) = &parameter.writer {
            let members = fields.decode(argument, pairs, &self.outline.member(argument))?;
            return Ok(Some(members.into()));
        }
        let text = pairs.iter().map(|pair| pair.raw).collect::<Vec<_>>().join("&");
        self.value(parameter, [Text::path(&text)]).map_err(|fault| vec![fault])
    }

    /// Whether a query parameter or a form's field is one that the gate fills, if anyone does.
    fn is_credential(&self, place: Location, name: &str) -> bool {
        let is_it = |(at, withheld): &(Location, String)| {
            *at == place && withheld.eq_ignore_ascii_case(name)
        };
        self.reserved.contains(Location::Query, name) || self.blueprint.withheld.iter().any(is_it)
    }
}
