//! From the body that a client sent back to the argument.

use std::collections::HashSet;

use effectgate_core::http::is_json;
use effectgate_core::json::{Allowance, Path};
use effectgate_core::schema::{Fault, Outline};
use serde_json::{Map, Value};

use super::form::{Encoding, Fields, stem};
use super::parts::{self, is_identity};
use super::{BODY, Body, Format, file};
use crate::incoming::{Field, Form, Incoming, Pair, Unreadable, parse_json, raw_pairs};
use crate::media::{self, FORM, JSON, Kind};
use crate::request::MAX_FAULTS;
use crate::style::Style;

const PATH: &Path<'_> = &Path::Key(&Path::Root, BODY);

/// The `body` argument, if the request gives one. `body` is what the operation takes.
pub(crate) fn receive(
    body: Option<&Body>,
    incoming: &Incoming<'_>,
    outline: &Outline<'_>,
    is_credential: &dyn Fn(&str) -> bool,
) -> Result<Option<Value>, Vec<Fault>> {
    if incoming.body.is_empty() {
        return Ok(body.and_then(|body| body.empty(incoming.header("content-type").next())));
    }
    let sent = Sent::new(incoming, is_credential)?;
    let Some(body) = body else {
        // A form with nothing in it but the credential says nothing.
        return match sent.pairs() {
            Some(Ok(pairs)) if pairs.is_empty() => Ok(None),
            _ => Err(refusal("this operation takes no body; send none")),
        };
    };
    let own = &*body.media_type;
    let members = match &body.format {
        Format::Bytes { .. } => return Ok(Some(file::argument(sent.bytes, None, sent.media_type))),
        Format::Json if sent.is_json_for(own) => return sent.json().map(Some),
        Format::Text if sent.is_text_for(own) => return Ok(Some(sent.text()?.into())),
        Format::Multipart { without_files: Some(json), .. } if sent.is_json_for(json) => {
            let mut value = sent.json()?;
            if let Value::Object(members) = &mut value {
                members.retain(|key, _| !is_credential(key));
            }
            return Ok(Some(value));
        }
        Format::Form(fields) if sent.kind() != Kind::Multipart => sent.form(fields, outline),
        // Clients fall back on a plain form when there is no file to send.
        Format::Multipart { fields, .. } => sent.form(fields, outline),
        _ => None,
    };
    let members = members.ok_or_else(|| {
        let (stated, own) = (media::essence(sent.media_type.unwrap_or(FORM)), media::essence(own));
        refusal(format_args!("cannot be read as `{stated}` here; send it as `{own}`"))
    })??;
    Ok((body.required || !members.is_empty()).then(|| members.into()))
}

impl Body {
    /// Its fields, if it is a plain form.
    pub(crate) fn form(&self) -> Option<&Fields> {
        if let Format::Form(fields) = &self.format { Some(fields) } else { None }
    }

    /// What no bytes at all stand for. Where a body is optional, that is none.
    fn empty(&self, media_type: Option<&str>) -> Option<Value> {
        match self.format {
            _ if !self.required => None,
            Format::Json => None,
            Format::Form(_) | Format::Multipart { .. } => Some(Map::new().into()),
            Format::Text => Some("".into()),
            Format::Bytes { .. } => Some(file::argument(&[], None, media_type)),
        }
    }
}

/// A body that is not empty.
struct Sent<'r> {
    media_type: Option<&'r str>,
    bytes: &'r [u8],
    is_credential: &'r dyn Fn(&str) -> bool,
}

impl<'r> Sent<'r> {
    fn new(
        incoming: &Incoming<'r>,
        is_credential: &'r dyn Fn(&str) -> bool,
    ) -> Result<Self, Vec<Fault>> {
        if !incoming.header("content-encoding").all(is_identity) {
            return Err(refusal("is compressed (`content-encoding`); turn that off in the client"));
        }
        let mut stated = incoming.header("content-type").map(str::trim);
        let media_type = stated.next();
        if stated.any(|other| Some(other) != media_type) {
            return Err(refusal("has more than one `content-type`; send one"));
        }
        let media_type = media_type.filter(|it| !it.is_empty());
        Ok(Self { media_type, bytes: incoming.body, is_credential })
    }

    fn kind(&self) -> Kind {
        self.media_type.map_or(Kind::Form, Kind::of)
    }

    /// The body goes on labelled as `own`, which must not change its meaning: one kind of JSON
    /// patch is not another.
    fn is_json_for(&self, own: &str) -> bool {
        let stated = self.media_type.map(media::essence);
        stated.is_none_or(|it| it == JSON || it == "text/json" || it == media::essence(own))
    }

    /// `text/xml` is as good as `application/xml`.
    fn is_text_for(&self, own: &str) -> bool {
        let subtype = |it| media::essence(it).split_once('/').map(|(_, it)| it.to_owned());
        self.media_type.is_none_or(|stated| subtype(stated) == subtype(own))
    }

    fn text(&self) -> Result<&'r str, Vec<Fault>> {
        let charset = self.media_type.and_then(|it| media::parameters(it)?.remove("charset"));
        let is_utf8 =
            charset.is_none_or(|it| matches!(&*it.to_ascii_lowercase(), "utf-8" | "utf8"));
        // Plain ASCII reads the same in the other character sets that clients name.
        let is_plain = || self.bytes.is_ascii() && !self.bytes.contains(&0);
        let text = str::from_utf8(self.bytes).ok().filter(|_| is_utf8 || is_plain());
        text.ok_or_else(|| refusal(Unreadable::Encoding))
    }

    fn json(&self) -> Result<Value, Vec<Fault>> {
        parse_json(self.text()?.as_bytes(), PATH, &Allowance::default())
            .map_err(|fault| vec![fault])
    }

    /// None if it is no form.
    fn form(
        &self,
        fields: &Fields,
        outline: &Outline<'_>,
    ) -> Option<Result<Map<String, Value>, Vec<Fault>>> {
        Some(self.pairs()?.and_then(|pairs| fields.decode(BODY, pairs.iter().collect(), outline)))
    }

    /// The fields of a form of either kind, without the credential.
    fn pairs(&self) -> Option<Result<Vec<Pair<'r>>, Vec<Fault>>> {
        let pairs = match self.kind() {
            Kind::Form => self.text().and_then(|it| Pair::split(raw_pairs(it)).map_err(refusal)),
            Kind::Multipart => parts::split(self.media_type?, self.bytes).map_err(refusal),
            _ => return None,
        };
        let is_wanted = |pair: &Pair<'_>| !(self.is_credential)(&pair.name);
        Some(pairs.map(|pairs| pairs.into_iter().filter(is_wanted).collect()))
    }
}

impl Fields {
    /// The members of the argument of this name.
    pub(crate) fn decode(
        &self,
        argument: &str,
        pairs: Vec<&Pair<'_>>,
        outline: &Outline<'_>,
    ) -> Result<Map<String, Value>, Vec<Fault>> {
        let path = &Path::Key(&Path::Root, argument);
        // A part says for itself whether it is JSON.
        let in_parts = pairs.first().is_some_and(|pair| pair.raw.is_empty());
        let field = |name| {
            let style = match self.encodings.get(name) {
                Some(Encoding::Styled(style)) => Some(*style),
                Some(Encoding::Typed(it)) if is_json(it) && !in_parts => {
                    Some(Style::FORM.of_json())
                }
                _ => None,
            };
            Field { name, key: name, style }
        };
        let declared = outline.names().chain(self.encodings.keys().map(String::as_str));
        let (mut members, others) = Form::new(declared.map(field), outline, path).read(pairs)?;

        // Nothing says how an undeclared field is written. It keeps its name, brackets and all, and
        // so goes on as it came.
        let names: HashSet<_> = others.iter().map(|pair| pair.name.as_str()).collect();
        let clashes = others.iter().map(|pair| (&pair.name, stem(&pair.name)));
        let clashes = clashes.filter(|(name, stem)| name != stem && names.contains(stem));
        let conflict = |stem| Fault::new(Path::Key(path, stem), Unreadable::Conflict.to_string());
        let faults: Vec<_> = clashes.take(MAX_FAULTS).map(|(_, stem)| conflict(stem)).collect();
        if !faults.is_empty() {
            return Err(faults);
        }
        let undeclared = others.iter().map(|pair| field(&pair.name));
        members.extend(Form::new(undeclared, outline, path).read(others.iter().copied())?.0);
        Ok(members)
    }
}

fn refusal(why: impl ToString) -> Vec<Fault> {
    vec![Fault::new(BODY, why.to_string())]
}
