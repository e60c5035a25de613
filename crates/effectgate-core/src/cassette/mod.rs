//! Cassettes: a source's filtered requests and replies, to be replayed without it.
//!
//! Whatever differs from run to run is left out or replaced, so that the same calls give the same file.

#[cfg(test)]
mod oracle;
mod player;

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::player::Player;
use crate::call::{CallId, CallResult, Delivery, State};
use crate::digest::{Digest, Hasher};
use crate::http::{HttpRequest, RequestView, is_volatile};
use crate::json::{Path, each_string};
use crate::outcome::Outcome;
use crate::secret::{Scrubber, Secret};
use crate::stream::StreamSummary;
use crate::text::{self, clip};
use crate::tool::Effect;

/// The format that this release writes.
const VERSION: u64 = 1;

/// What stands for the call's own id, for any other's, and for a reference to a captured secret.
const THIS_CALL: &str = "call_THIS";
const OTHER_CALL: &str = "call_OTHER";
const CAPTURED: &str = "secretref_CAPTURED";

/// How a file that has interactions ends, as [`Cassette::to_text`] writes it.
pub const TRAILER: &str = "\n  ]\n}\n";

/// A whole file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cassette {
    version: u64,
    /// The interactions, in the order in which they ended.
    pub interactions: Vec<Interaction>,
}

/// One request, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interaction {
    /// The request.
    pub request: Request,
    /// The rules by which the reply was judged and filtered.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    response_policy: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reply: Option<Reply>,
    /// Why no reply came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lost: Option<String>,
}

/// A request, without its origin and credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    tenant: String,
    method: String,
    /// The path, with the query.
    path: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    headers: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    body: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    status: u16,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    headers: Map<String, Value>,
    #[serde(default)]
    body: Value,
    /// Which of the operator's conditions overruled the status: `failed` or `unknown`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    judged: Option<State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stream: Option<StreamSummary>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unparsed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Default for Cassette {
    fn default() -> Self {
        Self { version: VERSION, interactions: Vec::new() }
    }
}

impl Cassette {
    /// Reads a file as editors save it. An empty one has no interactions.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = text::decode(bytes).map_err(|why| why.to_string())?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let faulty = |why: serde_json::Error| match text::pasting_accident(&text) {
            Some((line, accident)) => format!("at line {line}, {accident}"),
            None => format!(
                "it is not a cassette ({}); mend it, or record it again",
                clip(&why.to_string(), 200)
            ),
        };
        let Versioned { version } = serde_json::from_str(&text).map_err(faulty)?;
        if version != VERSION {
            return Err(format!(
                "it has version {version}, and this release reads {VERSION}; upgrade Effectgate"
            ));
        }
        let cassette: Self = serde_json::from_str(&text).map_err(faulty)?;
        match cassette.interactions.iter().position(|it| !it.is_well_formed()) {
            Some(index) => Err(format!(
                "interaction {} must have either `lost`, or a `reply` with a status from 100 to 999",
                index + 1
            )),
            None => Ok(cassette),
        }
    }

    /// The file.
    pub fn to_text(&self) -> String {
        format!("{:#}\n", json!(self))
    }
}

impl Request {
    /// What a cassette holds of `request`, which has the stamp `key`.
    pub fn of(tenant: &str, request: &HttpRequest, key: CallId, scrubber: &Scrubber) -> Self {
        let text = |text: &str| {
            scrubber.text(&String::from_utf8_lossy(&without_ids(text.as_bytes(), key)))
        };
        // A boundary is made of its parts, stamp and all.
        let boundary = request.header("content-type").and_then(|it| it.split_once("; boundary="));
        let boundary = boundary.and_then(|(_, boundary)| Regex::new(&regex::escape(boundary)).ok());
        let unbounded = |bytes: &[u8]| match &boundary {
            Some(boundary) => boundary.replace_all(bytes, &b"BOUNDARY"[..]).into_owned(),
            None => bytes.to_vec(),
        };
        let header = |(name, value): &(String, String)| {
            (name.clone(), text(&String::from_utf8_lossy(&unbounded(value.as_bytes()))))
        };
        let after_scheme = request.url.split_once("://").map_or("", |(_, rest)| rest);
        let view = HttpRequest {
            method: request.method.clone(),
            url: text(after_scheme.find('/').map_or("/", |start| &after_scheme[start..])),
            headers: request.headers.iter().map(header).collect(),
            body: scrubber.bytes(&without_ids(&unbounded(&request.body), key)).into_owned(),
        }
        .view();
        let RequestView { method, url, headers, body } = view;
        Self { tenant: tenant.to_owned(), method, path: url, headers, body }
    }

    /// A digest that two requests share if a replay cannot tell them apart.
    pub fn digest(&self) -> Digest {
        Hasher::new("recorded request").json(&json!(self)).finish()
    }

    fn words(&self) -> Vec<String> {
        let text = json!(self).to_string();
        let words = text.split(|it: char| !it.is_alphanumeric());
        words.filter(|it| !it.is_empty()).map(str::to_owned).collect()
    }
}

impl Interaction {
    /// The record of an outcome, unless nothing was sent or the fault was the gate's own.
    pub fn record(
        request: Request,
        response_policy: Value,
        effect: Effect,
        key: CallId,
        outcome: &Outcome,
    ) -> Option<Self> {
        let Outcome { ending, result, .. } = outcome;
        if ending.delivery == Delivery::SentOutcomeUnknown {
            let lost = ending.error.as_ref().map(|error| error.message.clone());
            return Some(Self { request, response_policy, reply: None, lost });
        }
        let CallResult { status, mut headers, mut body, truncated, unparsed, stream, note, .. } =
            result.clone()?;
        headers.retain(|name, _| !is_volatile(name));
        for value in headers.values_mut().chain([&mut body]) {
            each_string(value, &Path::Root, &mut |_, text| {
                *text = String::from_utf8_lossy(&without_ids(text.as_bytes(), key)).into_owned();
            });
        }
        let status = status?;
        // A read that was in doubt has failed too, and only its error says that it may be tried again.
        let ending_if = |judged| judge(effect, status, Map::new(), Value::Null, judged).ending;
        let verdicts =
            [None, Some(State::Failed), Some(State::Unknown)].map(|it| (it, ending_if(it)));
        let mut alike = verdicts.iter().filter(|(_, it)| it.state == ending.state);
        let same = alike.clone().find(|(_, it)| it.error == ending.error);
        let judged = same.or(alike.next()).and_then(|(judged, _)| *judged);
        let reply =
            Some(Reply { status, headers, body, judged, stream, truncated, unparsed, note });
        Some(Self { request, response_policy, reply, lost: None })
    }

    /// The outcome for the call with the stamp `key`. Each captured secret is a stand-in, under a
    /// reference from `name`.
    pub fn replay(
        &self,
        effect: Effect,
        key: CallId,
        mut name: impl FnMut(&Secret) -> String,
    ) -> Outcome {
        let Some(reply) = self.reply.clone() else {
            return Outcome::no_reply(effect, self.lost.as_deref().unwrap_or_default());
        };
        let Reply { status, mut headers, mut body, judged, truncated, .. } = reply;
        let mut captured = Vec::new();
        for value in headers.values_mut().chain([&mut body]) {
            each_string(value, &Path::Root, &mut |_, text| match text.as_str() {
                CAPTURED => {
                    let secret =
                        Secret::new(format!("replayed-secret-{}-of-{key}", captured.len() + 1));
                    *text = name(&secret);
                    captured.push((text.clone(), secret));
                }
                _ => *text = text.replace(THIS_CALL, &key.to_string()),
            });
        }
        let bytes_in = crate::shape::size(&body) as u64;
        let mut outcome = judge(effect, status, headers, body, judged);
        if let Some(result) = &mut outcome.result {
            (result.stream, result.truncated, result.unparsed, result.note) =
                (reply.stream, truncated, reply.unparsed, reply.note);
        }
        (outcome.ending.bytes_in, outcome.ending.lacks_body) = (bytes_in, truncated);
        Outcome { captured, ..outcome }
    }

    /// What takes the place of [`TRAILER`] to add this to a file.
    pub fn appendix(&self) -> String {
        format!(",\n    {}{TRAILER}", format!("{:#}", json!(self)).replace('\n', "\n    "))
    }

    fn is_well_formed(&self) -> bool {
        self.reply.as_ref().map_or(self.lost.is_some(), |reply| {
            self.lost.is_none() && (100..1000).contains(&reply.status)
        })
    }
}

fn judge(
    effect: Effect,
    status: u16,
    headers: Map<String, Value>,
    body: Value,
    judged: Option<State>,
) -> Outcome {
    let outcome = Outcome::http(effect, status, headers, Ok(body));
    match judged {
        Some(state) => outcome.overruled(effect, state == State::Failed),
        None => outcome,
    }
}

/// `bytes` with placeholders for ids and references, which differ from run to run.
fn without_ids(bytes: &[u8], key: CallId) -> Vec<u8> {
    static ID: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new("(call|secretref)_[0-9a-f]{32}").ok());
    let placeholder = |found: &Captures<'_>| match &found[1] {
        b"call" if found[0] == *key.to_string().as_bytes() => THIS_CALL,
        b"call" => OTHER_CALL,
        _ => CAPTURED,
    };
    ID.as_ref().map_or_else(|| bytes.to_vec(), |id| id.replace_all(bytes, placeholder).into_owned())
}

#[cfg(test)]
mod tests;
