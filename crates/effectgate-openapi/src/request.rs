//! From arguments to a request.

use std::sync::Arc;

use effectgate_core::http::HttpRequest;
use effectgate_core::schema::Fault;
use serde_json::{Map, Value};
use url::Url;

use crate::body::{BODY, Body};
use crate::parameter::{Parameter, Place};
use crate::security::Reserved;
use crate::template::{Template, Values};

/// The most faults that are reported for one request.
const MAX_FAULTS: usize = 10;

const ANOTHER_PATH: &str = "cannot be empty, `.` or `..`, which would lead to another path";

/// All that an operation says about its requests, the same for every version of OpenAPI.
pub(crate) struct Blueprint {
    pub(crate) server: Option<Arc<Url>>,
    pub(crate) template: Template,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) body: Option<Body>,
    pub(crate) accept: Option<String>,
}

/// The parameters' values, as they are sent.
#[derive(Default)]
struct Written<'b> {
    path: Values<'b>,
    query: Vec<String>,
    headers: Vec<(String, String)>,
}

impl Blueprint {
    pub(crate) fn request(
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

        let mut request = HttpRequest {
            method: method.to_owned(),
            url: url.into(),
            headers: written.headers,
            body: Vec::new(),
        };
        if let Some(accept) = &self.accept
            && request.header("accept").is_none()
        {
            request.headers.push(("accept".to_owned(), accept.clone()));
        }
        if let Some((body, value)) = self.body.as_ref().zip(arguments.get(BODY)) {
            request.headers.push(("content-type".to_owned(), body.media_type.clone()));
            request.body = value.to_string().into_bytes();
        }
        Ok(request)
    }

    /// Writes the parameters in the description's order, whatever the order of the arguments.
    fn write(
        &self,
        arguments: &Map<String, Value>,
        reserved: &Reserved,
    ) -> Result<Written<'_>, Vec<Fault>> {
        let unknown = arguments.keys().filter(|key| !self.takes(key)).take(MAX_FAULTS);
        let mut faults: Vec<_> = unknown.map(|key| Fault::new(key, "unknown argument")).collect();
        let mut written = Written::default();
        for parameter in &self.parameters {
            let Parameter { argument, name, place, style, .. } = parameter;
            let value = arguments.get(argument).unwrap_or(&Value::Null);
            if value.is_null() && *place != Place::Path {
                continue;
            }
            let text = self
                .check(parameter, value, reserved)
                .and_then(|()| style.write(name, value).map_err(|why| why.to_string()));
            match (text, place) {
                (Err(why), _) => faults.push(Fault::new(argument, why)),
                (Ok(text), Place::Path) => drop(written.path.insert(name, text)),
                (Ok(text), Place::Query) => written.query.push(text),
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
        if parameter.place == Place::Path && is_blank_or_dots(value) {
            return Err(ANOTHER_PATH.to_owned());
        }
        // An exploded object could pose as the credential, or as a parameter that policy has judged.
        let others = || {
            let in_query = self.parameters.iter().filter(|other| other.place == Place::Query);
            let declared = in_query.map(|other| &*other.name).filter(|it| *it != parameter.name);
            declared.chain(self.template.query_names())
        };
        let is_taken = |key: &&String| {
            let stem = key.split('[').next().unwrap_or_default();
            [key.as_str(), stem].into_iter().any(|name| {
                reserved.contains(Place::Query, name)
                    || others().any(|other| other.eq_ignore_ascii_case(name))
            })
        };
        match parameter.style.spread_names(value).find(is_taken) {
            Some(key) => Err(format!("cannot have a member `{key}`, which is another parameter")),
            None => Ok(()),
        }
    }

    /// Sets only the path and the query of the server's URL, so no argument can touch its origin.
    fn url(&self, server: &Url, written: &Written<'_>) -> Result<Url, Fault> {
        let path = self.template.path(&written.path).map_err(|variable| {
            let filling =
                self.parameters.iter().find(|it| it.place == Place::Path && it.name == variable);
            Fault::new(filling.map_or(variable, |it| &it.argument), ANOTHER_PATH)
        })?;
        let own = server.query().filter(|query| !query.is_empty()).map(str::to_owned);
        let query: Vec<_> = own
            .into_iter()
            .chain(self.template.query(&written.path))
            .chain(written.query.iter().cloned())
            .collect();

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
