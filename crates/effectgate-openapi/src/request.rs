//! From arguments to a request.

use std::sync::Arc;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::Fault;
use serde_json::{Map, Value};
use url::Url;

use crate::body::{BODY, Body, stem};
use crate::growth;
use crate::parameter::{Location, Parameter, Writer};
use crate::security::Reserved;
use crate::style::Style;
use crate::template::{Template, Values};

/// The most faults that are reported for one request.
pub(crate) const MAX_FAULTS: usize = 10;

const ANOTHER_PATH: &str = "cannot be empty, `.` or `..`, which would lead to another path";

/// All that an operation says about its requests, the same for every version of OpenAPI.
pub(crate) struct Blueprint {
    pub(crate) server: Option<Arc<Url>>,
    pub(crate) template: Template,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) body: Option<Body>,
    pub(crate) accept: Option<String>,
    /// The parameters and form fields that the description declares and agents are not offered.
    pub(crate) withheld: Vec<(Location, String)>,
}

/// The parameters' values, as they are sent.
#[derive(Default)]
struct EncodedValues<'b> {
    path: Values<'b>,
    query: Vec<String>,
    cookies: Vec<String>,
    headers: Vec<(String, String)>,
}

impl Blueprint {
    /// The parameter that the description calls `name`, in this place or else in any.
    pub(crate) fn parameter(&self, place: Option<Location>, name: &str) -> Option<&Parameter> {
        let is_named = |it: &&Parameter| match it.place {
            Location::Header => it.name.eq_ignore_ascii_case(name),
            _ => it.name == name,
        };
        self.parameters.iter().filter(is_named).find(|it| place.is_none_or(|at| at == it.place))
    }

    pub(crate) fn request(
        &self,
        method: &str,
        arguments: &Value,
        reserved: &Reserved,
    ) -> Result<HttpRequest, Vec<Fault>> {
        growth::limited(arguments, || self.assemble(method, arguments, reserved))
    }

    fn assemble(
        &self,
        method: &str,
        arguments: &Value,
        reserved: &Reserved,
    ) -> Result<HttpRequest, Vec<Fault>> {
        let refusal = |message| vec![Fault::new("", message)];
        let server = self.server.as_deref().ok_or_else(|| {
            refusal("the description names no absolute server; set `url` on this source")
        })?;
        let arguments = arguments.as_object().ok_or_else(|| refusal("must be an object"))?;
        let written = self.write(arguments, reserved)?;
        let url = self.url(server, &written).map_err(|fault| vec![fault])?;

        let (method, headers) = (method.to_owned(), written.headers);
        let mut request = HttpRequest { method, url: url.into(), headers, body: Vec::new() };
        if !written.cookies.is_empty() {
            request.headers.push(("cookie".to_owned(), written.cookies.join("; ")));
        }
        if let Some(accept) = &self.accept
            && request.header("accept").is_none()
        {
            request.headers.push(("accept".to_owned(), accept.clone()));
        }
        if let Some((body, value)) = self.body.as_ref().zip(arguments.get(BODY)) {
            let content = body.write(value).map_err(|fault| vec![fault])?;
            request.headers.push(("content-type".to_owned(), content.media_type));
            request.body = content.bytes;
        }
        Ok(request)
    }

    /// Writes the parameters in the description's order, whatever the order of the arguments.
    fn write(
        &self,
        arguments: &Map<String, Value>,
        reserved: &Reserved,
    ) -> Result<EncodedValues<'_>, Vec<Fault>> {
        let unknown = arguments.keys().filter(|key| !self.takes(key)).take(MAX_FAULTS);
        let mut faults: Vec<_> =
            unknown.map(|key| Fault::new(key, "unknown argument; leave it out")).collect();
        let mut written = EncodedValues::default();
        for parameter in &self.parameters {
            let Parameter { argument, name, place, writer, .. } = parameter;
            let value = arguments.get(argument).unwrap_or(&Value::Null);
            if value.is_null() && *place != Location::Path {
                continue;
            }
            let fault = |why: String| Fault::new(argument, why);
            let checked = self.check(parameter, value, reserved).map_err(fault);
            let text = checked.and_then(|()| match writer {
                Writer::Style(style) => {
                    style.write(name, value).map_err(|it| fault(it.to_string()))
                }
                Writer::Form(fields) => fields.urlencode(argument, value),
            });
            match (text, place) {
                (Err(fault), _) => faults.push(fault),
                (Ok(text), Location::Path) => drop(written.path.insert(name, text)),
                (Ok(text), Location::QueryString) if text.is_empty() => {}
                (Ok(text), Location::Query | Location::QueryString) => written.query.push(text),
                (Ok(text), Location::Cookie) => written.cookies.push(text),
                (Ok(text), _) => written.headers.push((name.to_ascii_lowercase(), text)),
            }
        }
        faults.truncate(MAX_FAULTS);
        if faults.is_empty() { Ok(written) } else { Err(faults) }
    }

    fn takes(&self, argument: &str) -> bool {
        argument == BODY && self.body.is_some()
            || self.parameters.iter().any(|parameter| parameter.argument == argument)
    }

    /// Refuses a value that would reach beyond its own parameter.
    fn check(
        &self,
        parameter: &Parameter,
        value: &Value,
        reserved: &Reserved,
    ) -> Result<(), String> {
        if parameter.place == Location::Path && is_blank_or_dots(value) {
            return Err(ANOTHER_PATH.to_owned());
        }
        // An exploded object could pose as the credential, or as a parameter that policy has judged.
        let place =
            if parameter.place == Location::Cookie { Location::Cookie } else { Location::Query };
        let others = || {
            let neighbours = self.parameters.iter().filter(|other| other.place == place);
            let declared = neighbours.map(|other| &*other.name).filter(|it| *it != parameter.name);
            declared.chain(self.template.query_names().filter(move |_| place == Location::Query))
        };
        let is_taken = |key: &&String| {
            [key.as_str(), stem(key)].into_iter().any(|name| {
                reserved.contains(place, name)
                    || others().any(|other| other.eq_ignore_ascii_case(name))
            })
        };
        let style = match parameter.writer {
            Writer::Style(style) => style,
            Writer::Form(_) => Style::FORM,
        };
        match style.spread_names(value).find(is_taken) {
            Some(key) => Err(format!("cannot have a member `{key}`, which is another parameter")),
            None => Ok(()),
        }
    }

    /// Sets only the path and the query of the server's URL, so no argument can touch its origin.
    fn url(&self, server: &Url, written: &EncodedValues<'_>) -> Result<Url, Fault> {
        let path = self.template.path(&written.path).map_err(|variable| {
            let filling = self.parameter(Some(Location::Path), variable);
            Fault::new(filling.map_or(variable, |it| &it.argument), ANOTHER_PATH)
        })?;
        let own = server.query().filter(|query| !query.is_empty()).map(str::to_owned);
        let described = own.into_iter().chain(self.template.query(&written.path));
        let query: Vec<_> = described.chain(written.query.iter().cloned()).collect();

        let mut url = server.clone();
        url.set_path(&format!("{}{path}", server.path().trim_end_matches('/')));
        url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
        url.set_fragment(None);
        Ok(url)
    }
}

fn is_blank_or_dots(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => matches!(text.as_str(), "" | "." | ".."),
        Value::Array(items) => items.iter().all(is_blank_or_dots),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
