//! From a reply as it came to the outcome that is stored and shown.

mod body;
mod hidden;
mod pieces;
mod reading;

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use self::body::Clean;
pub(super) use self::hidden::Hidden;
use super::policy::{Captured, Namer, ResponsePolicy};
use super::{Aliases, ReplyRules, false_success};
use crate::call::{CallResult, State};
use crate::http::charset::{self, Charset, relabel};
use crate::http::{HttpRequest, is_json, is_volatile, text_or_bytes};
use crate::json::{self, Path, each_string};
use crate::outcome::Outcome;
use crate::secret::{DISTINCTIVE, REDACTED, Scrubber, Secret};
use crate::stream::Splicer;
use crate::tool::Effect;

pub(crate) const NOT_JSON: &str = "it may hold a secret, and is not JSON in which to find it";

/// A reply's status, and those of its headers that agents may see.
#[derive(Clone, Debug)]
pub struct Head {
    /// The status.
    pub status: u16,
    /// The headers, with names in lower case.
    pub headers: Map<String, Value>,
}

/// A whole body, as a value.
enum ReadBody {
    /// JSON, which is still to be filtered.
    Json(Value),
    /// Text or bytes, with no secret in them.
    Other(Value),
}

/// All that stands between one reply and the agent.
pub struct Filter {
    pub(crate) rules: Arc<ReplyRules>,
    /// Removes `secrets` and `copies`.
    pub(crate) scrubber: Scrubber,
    /// The secrets that the gate has from elsewhere, and those in `captured`.
    secrets: Scrubber,
    /// The secrets that this reply has given to be captured.
    capture_scrubber: Scrubber,
    /// The values that have been suppressed in this reply.
    copies: Scrubber,
    captured: Captured,
    hidden: Hidden,
    /// Follows the messages about progress, which a client may join as it would a stream.
    pub(crate) progress: Option<Box<Splicer>>,
    /// The service sends the status before it has done the work.
    has_early_status: bool,
    /// What the caller has renamed, in the reply or in each one of a batch.
    aliases: Vec<Aliases>,
}

impl Filter {
    /// Without a `namer`, the outcome will not be stored, so what would be captured is redacted.
    pub fn new(rules: Arc<ReplyRules>, scrubber: Scrubber, namer: Option<Namer>) -> Self {
        Self {
            rules,
            secrets: scrubber.clone(),
            scrubber,
            capture_scrubber: Scrubber::default(),
            copies: Scrubber::default(),
            captured: Captured::new(namer),
            hidden: Hidden::default(),
            progress: None,
            has_early_status: false,
            aliases: Vec::new(),
        }
    }

    /// Has the reply judged as the answer to `request`, where there is one.
    #[must_use]
    pub fn answering(self, request: Option<&HttpRequest>) -> Self {
        Self { has_early_status: request.is_some_and(false_success::has_early_status), ..self }
    }

    /// Has the operator's paths and conditions find fields whatever the caller has named them, in the reply or in each one of a batch.
    #[must_use]
    pub fn seeing_through(self, aliases: Vec<Aliases>) -> Self {
        let is_needed = (!self.rules.response.is_empty() || self.rules.has_conditions())
            && (aliases.len() > 1 || aliases.iter().any(Aliases::renames_any));
        if is_needed { Self { aliases, ..self } } else { self }
    }

    /// Takes a newer scrubber, in place of the one that it was made with.
    pub fn learn(&mut self, scrubber: Scrubber) {
        self.secrets = scrubber.and(&self.capture_scrubber);
        self.join_scrubbers();
    }

    /// Judges a whole reply, and filters it. `body` is the reason why there is none, if so.
    pub fn reply(
        mut self,
        effect: Effect,
        arguments: &Value,
        head: Head,
        body: Result<Vec<u8>, String>,
    ) -> Outcome {
        // A read may well fetch a file that is an error document.
        let doubt = (effect == Effect::Write)
            .then(|| false_success::reason(&head, body.as_deref().ok(), self.has_early_status))
            .flatten();
        let Head { status, mut headers } = head;
        let bytes = body.as_deref().unwrap_or_default();
        let media_type = headers.get("content-type").and_then(Value::as_str);
        let (claims_json, is_labelled) = (media_type.is_none_or(is_json), media_type.is_some());
        let read = body.as_ref().map_err(Clone::clone).and_then(|it| self.read(&mut headers, it));
        let is_parsed = !matches!(read, Ok(ReadBody::Other(_)));
        let (unparsed, is_whole) = (!is_parsed && claims_json, read.is_ok());
        let is_unread = !is_whole || (unparsed && is_labelled);

        let value = read.map(|(ReadBody::Json(value) | ReadBody::Other(value))| value);
        let mut outcome = Outcome::http(effect, status, headers, value);
        outcome.ending.bytes_in = bytes.len() as u64;
        outcome.result.iter_mut().for_each(|result| result.unparsed = unparsed);
        outcome = self.judge(effect, arguments, outcome, is_unread);
        if let (Some(reason), State::Succeeded) = (doubt, outcome.ending.state) {
            outcome = outcome.overruled(effect, false).with_note(reason);
        }

        let filtered = match &mut outcome.result {
            Some(CallResult { body: value, truncated: false, .. }) if is_parsed => self.json(value),
            _ if is_parsed || self.rules.response.is_empty() => Ok(()),
            _ => Err(NOT_JSON.to_owned()),
        };
        let outcome = self.finish(outcome, filtered.and(Ok(is_whole)));
        self.keep_original(outcome, effect, bytes)
    }

    /// [`ReplyRules::judge`], which is shown the fields under their own names.
    fn judge(
        &self,
        effect: Effect,
        arguments: &Value,
        mut outcome: Outcome,
        is_unread: bool,
    ) -> Outcome {
        let aliases = self.aliases.first().filter(|_| self.rules.has_conditions());
        let swapped = aliases.zip(outcome.result.as_mut()).map(|(aliases, result)| {
            let plain = aliases.plain(&result.body);
            mem::replace(&mut result.body, plain)
        });
        let mut outcome = self.rules.judge(effect, arguments, outcome, is_unread);
        swapped.into_iter().zip(&mut outcome.result).for_each(|(body, result)| result.body = body);
        outcome
    }

    /// A whole body as a value. If that is in another charset than `headers` say, they are changed.
    fn read(&mut self, headers: &mut Map<String, Value>, body: &[u8]) -> Result<ReadBody, String> {
        if body.is_empty() {
            return Ok(ReadBody::Json(Value::Null));
        }
        let media_type = headers.get("content-type").and_then(Value::as_str);
        let charset = Charset::of_body(media_type, body)?;
        if media_type.is_none_or(is_json) {
            // JSON is UTF-8 wherever it can be: servers put their default charset on it unchecked.
            let text = charset.filter(|_| str::from_utf8(body).is_err() || body.contains(&0));
            let text = text.and_then(|charset| charset.decode_exactly(body));
            if let Ok(value) = json::parse_reply(text.as_deref().map_or(body, str::as_bytes)) {
                relabel(headers, "content-type");
                return Ok(ReadBody::Json(value));
            }
        }
        let Clean { bytes, is_decoded } = self.bytes(charset, body)?;
        if is_decoded {
            relabel(headers, "content-type");
        }
        let media_type = headers.get("content-type").and_then(Value::as_str);
        let media_type = media_type.map(|it| self.media_type(it));
        Ok(ReadBody::Other(text_or_bytes(media_type.as_deref(), &bytes)))
    }

    /// Judges what a tool of the gate's own has given, and filters it.
    pub fn value(mut self, effect: Effect, arguments: &Value, body: Value) -> Outcome {
        let mut outcome = self.rules.judge(effect, arguments, Outcome::value(body), false);
        let filtered = outcome.result.as_mut().map_or(Ok(()), |it| self.tool_result(&mut it.body));
        self.finish(outcome, filtered.map(|()| true))
    }

    /// Filters the result that a lookup has found for a call whose own reply was lost.
    pub fn found(mut self, result: &mut CallResult) {
        let is_text = result.body.is_string() && !self.rules.response.is_empty();
        match if is_text { Err(NOT_JSON.into()) } else { self.json(&mut result.body) } {
            Ok(()) => result.headers = self.headers(mem::take(&mut result.headers)),
            Err(why) => {
                result.withhold(&why);
                result.headers.retain(|name, _| name == "content-type");
            }
        }
    }

    /// Filters a whole body that is JSON.
    fn json(&mut self, value: &mut Value) -> Result<(), String> {
        self.event(value)?;
        self.pieces(value)
    }

    /// Filters a tool's result, which may hold files.
    pub(crate) fn tool_result(&mut self, value: &mut Value) -> Result<(), String> {
        self.apply(value)?;
        self.blobs(value)?;
        self.scrub(value);
        self.pieces(value)
    }

    /// Applies the policy to a stream's event, and then removes every secret that is known by now.
    pub(crate) fn event(&mut self, value: &mut Value) -> Result<(), String> {
        self.apply(value).map(|()| self.scrub(value))
    }

    /// Applies the policy, and learns what it hides.
    fn apply(&mut self, value: &mut Value) -> Result<(), String> {
        let known = self.captured.secrets.len();
        let mut applied =
            self.rules.response.apply(value, &self.aliases, &mut self.captured, &mut self.hidden);
        if self.captured.secrets.len() > known {
            let new = self.captured.secrets[known..].iter().map(|(_, secret)| secret);
            let new = Scrubber::new(new).map_err(|why| why.to_string())?;
            self.capture_scrubber = mem::take(&mut self.capture_scrubber).and(&new);
            self.secrets = mem::take(&mut self.secrets).and(&new);
            self.join_scrubbers();
        }
        if !self.rules.patterns.is_empty() {
            each_string(value, &Path::Root, &mut |_, text| {
                if applied.is_ok() && !self.is_ours(text) {
                    applied = self.hide_matches(text);
                }
            });
        }
        self.update_scrubber();
        applied
    }

    /// Learns what the policy would suppress in `value`, which is another form of the reply.
    pub(crate) fn hide_as_in(&mut self, mut value: Value) -> Result<(), String> {
        let suppress = self.rules.response.suppress.clone();
        let policy = ResponsePolicy { suppress, ..ResponsePolicy::default() };
        policy.apply(&mut value, &self.aliases, &mut Captured::new(None), &mut self.hidden)
    }

    /// Learns what the patterns match in `text`, since a key or an escaped copy would not match.
    fn hide_matches(&mut self, text: &str) -> Result<(), String> {
        let matches = self.rules.patterns.iter().flat_map(|pattern| pattern.find_iter(text));
        let mut distinctive = matches.filter(|it| it.len() >= DISTINCTIVE);
        distinctive.try_for_each(|it| self.hidden.add_text(it.as_str()))
    }

    /// Has the scrubber remove all that has been hidden so far.
    fn update_scrubber(&mut self) {
        if let Some(copies) = self.hidden.newer_scrubber() {
            self.copies = copies;
            self.join_scrubbers();
        }
    }

    fn join_scrubbers(&mut self) {
        self.scrubber = self.secrets.clone().and(&self.copies);
    }

    /// Whether the reply itself has shown the filter anything to remove.
    pub(crate) fn has_learned(&self) -> bool {
        !self.captured.secrets.is_empty() || !self.hidden.is_empty()
    }

    fn is_ours(&self, text: &str) -> bool {
        text == REDACTED || self.captured.secrets.iter().any(|(ours, _)| ours == text)
    }

    pub(crate) fn scrub(&self, value: &mut Value) {
        let is_ours = |text: &str| self.is_ours(text);
        self.scrubber.value_but(value, &is_ours);
        if !self.rules.patterns.is_empty() {
            each_string(value, &Path::Root, &mut |_, text| {
                if !is_ours(text) {
                    self.redact_patterns(text);
                }
            });
        }
    }

    /// `text` without secrets, and without what matches a pattern.
    pub(crate) fn text(&self, text: &str) -> String {
        let mut text = self.scrubber.text(text);
        self.redact_patterns(&mut text);
        text
    }

    fn redact_patterns(&self, text: &mut String) {
        for pattern in &self.rules.patterns {
            if let Cow::Owned(redacted) = pattern.replace_all(text, REDACTED) {
                *text = redacted;
            }
        }
    }

    /// `filtered` says whether the body was all there or, as an error, why none of it may pass.
    pub(crate) fn finish(
        &mut self,
        mut outcome: Outcome,
        filtered: Result<bool, String>,
    ) -> Outcome {
        let Some(result) = &mut outcome.result else { return outcome };
        if filtered == Ok(false) {
            self.drop_unchecked(&mut result.headers);
        }
        let filtered = match filtered {
            // An error has no secret to give.
            Ok(true) if outcome.ending.state == State::Succeeded => {
                self.rules.response.check(&self.captured)
            }
            other => other.map(drop),
        };
        result.headers = self.headers(mem::take(&mut result.headers));
        match filtered {
            Ok(()) if self.captured.keeps() && !self.captured.secrets.is_empty() => {
                result.add_note("Each `secretref_…` stands for a secret that the gate keeps. It can be given as an argument that takes one.");
            }
            Ok(()) => {}
            Err(why) => {
                result.withhold(&why);
                // A header may repeat a secret that was not found in the body.
                result.headers.retain(|name, _| name == "content-type");
                outcome.ending.lacks_body = true;
            }
        }
        if self.captured.keeps() {
            outcome.captured = mem::take(&mut self.captured.secrets);
        }
        outcome
    }

    pub(crate) fn headers(&self, headers: Map<String, Value>) -> Map<String, Value> {
        let clean = |(name, mut value): (String, Value)| {
            match &mut value {
                Value::String(text) if name == "content-type" => *text = self.media_type(text),
                value => self.scrub(value),
            }
            (self.secrets.text(&name), value)
        };
        headers.into_iter().map(clean).collect()
    }

    /// Drops the headers that could repeat a value from a part of the body that has not been read.
    pub(crate) fn drop_unchecked(&self, headers: &mut Map<String, Value>) {
        let ResponsePolicy { capture, suppress, .. } = &self.rules.response;
        let is_about_the_exchange = |name: &str| name == "retry-after" || is_volatile(name);
        headers.retain(|name, _| {
            name == "content-type"
                || (capture.is_empty() && (suppress.is_empty() || is_about_the_exchange(name)))
        });
    }

    /// A suppressed `json` or `utf-8` must not take away the means to read the body.
    fn media_type(&self, text: &str) -> String {
        let parts = text.split(';').enumerate().map(|(number, part)| {
            if number > 0 && charset::label(part).is_none() { self.text(part) } else { part.into() }
        });
        let mut text = self.secrets.text(&parts.collect::<Vec<_>>().join(";"));
        self.redact_patterns(&mut text);
        text
    }

    /// A write may show its secret only once, so a body in which that was not found is kept under seal.
    pub(crate) fn keep_original(
        &self,
        mut outcome: Outcome,
        effect: Effect,
        body: &[u8],
    ) -> Outcome {
        let was_wanted = self.captured.keeps() && !self.rules.response.capture.is_empty();
        let ending = &outcome.ending;
        if was_wanted
            && effect == Effect::Write
            && ending.lacks_body
            && ending.state != State::Failed
            && !body.is_empty()
        {
            outcome.original = Some(Secret::new(BASE64_STANDARD.encode(body)));
            outcome.result.iter_mut().for_each(|it| it.add_note("The operator can still get it."));
        }
        outcome
    }
}
