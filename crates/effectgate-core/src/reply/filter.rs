//! From a reply as it came to the outcome that is stored and shown.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::policy::{Haul, Namer};
use super::{ReplyRules, false_success};
use crate::call::{CallResult, State};
use crate::http::{HttpRequest, is_json, text_or_bytes};
use crate::json::{self, Path, each_string};
use crate::outcome::Outcome;
use crate::secret::{REDACTED, Scrubber, Secret};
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

/// All that stands between one reply and the agent.
pub struct Filter {
    pub(crate) rules: Arc<ReplyRules>,
    pub(crate) scrubber: Scrubber,
    /// The part of that which knows this reply's own secrets.
    captured: Scrubber,
    haul: Haul,
    /// The service sends the status before it has done the work.
    has_early_status: bool,
}

impl Filter {
    /// Without a `namer`, the outcome will not be stored, so what would be captured is redacted.
    pub fn new(rules: Arc<ReplyRules>, scrubber: Scrubber, namer: Option<Namer>) -> Self {
        let (captured, haul) = (Scrubber::default(), Haul::new(namer));
        Self { rules, scrubber, captured, haul, has_early_status: false }
    }

    /// Has the reply judged as the answer to `request`, where there is one.
    #[must_use]
    pub fn answering(self, request: Option<&HttpRequest>) -> Self {
        Self { has_early_status: request.is_some_and(false_success::has_early_status), ..self }
    }

    /// Takes a newer scrubber, in place of the one that it was made with.
    pub fn learn(&mut self, scrubber: Scrubber) {
        self.scrubber = scrubber.and(&self.captured);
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
        let doubt = match effect {
            Effect::Write => {
                false_success::reason(&head, body.as_deref().ok(), self.has_early_status)
            }
            Effect::Read => None,
        };
        let Head { status, headers } = head;
        let media_type = headers.get("content-type").and_then(Value::as_str);
        let claims_json = media_type.is_none_or(is_json);
        let bytes = body.as_deref().unwrap_or_default();
        let parsed = match bytes {
            [] => Some(Value::Null),
            _ => claims_json.then(|| json::parse_reply(bytes).ok()).flatten(),
        };
        let (is_parsed, unparsed) = (parsed.is_some(), parsed.is_none() && claims_json);
        let value = parsed.unwrap_or_else(|| {
            let media_type = media_type.map(|it| self.scrubber.text(it));
            let mut value = text_or_bytes(media_type.as_deref(), &self.scrubber.bytes(bytes));
            if let Value::String(text) = &mut value {
                self.redact_patterns(text);
            }
            value
        });
        let is_unread = body.is_err() || (unparsed && media_type.is_some());

        let value = body.as_ref().map(|_| value).map_err(Clone::clone);
        let mut outcome = Outcome::http(effect, status, headers, value);
        outcome.ending.bytes_in = bytes.len() as u64;
        outcome.result.iter_mut().for_each(|result| result.unparsed = unparsed);
        outcome = self.rules.judge(effect, arguments, outcome, is_unread);
        if let (Some(reason), State::Succeeded) = (doubt, outcome.ending.state) {
            outcome = outcome.overruled(effect, false).with_note(reason);
        }

        let filtered = match &mut outcome.result {
            Some(CallResult { body: value, truncated: false, .. }) if is_parsed => self.json(value),
            _ if is_parsed || self.rules.response.is_empty() => Ok(()),
            _ => Err(NOT_JSON.to_owned()),
        };
        let outcome = self.finish(outcome, filtered.and(Ok(body.is_ok())));
        self.keep_original(outcome, effect, bytes)
    }

    /// Judges what a tool of the gate's own has given, and filters it.
    pub fn value(mut self, effect: Effect, arguments: &Value, body: Value) -> Outcome {
        let mut outcome = self.rules.judge(effect, arguments, Outcome::value(body), false);
        let filtered = outcome.result.as_mut().map_or(Ok(()), |result| self.json(&mut result.body));
        self.finish(outcome, filtered.map(|()| true))
    }

    /// Filters the result that a lookup has found for a call whose own reply was lost.
    pub fn found(mut self, result: &mut CallResult) {
        let is_text = result.body.is_string() && !self.rules.response.is_empty();
        if let Err(why) = if is_text { Err(NOT_JSON.into()) } else { self.json(&mut result.body) } {
            result.withhold(&why);
        }
    }

    /// Applies the policy to a body or an event, and then removes every secret that is known by now.
    pub(crate) fn json(&mut self, value: &mut Value) -> Result<(), String> {
        let known = self.haul.secrets.len();
        let applied = self.rules.response.apply(value, &mut self.haul);
        let captured = self.haul.secrets[known..].iter().map(|(_, secret)| secret);
        let captured = Scrubber::new(captured).map_err(|why| why.to_string())?;
        self.scrubber = std::mem::take(&mut self.scrubber).and(&captured);
        self.captured = std::mem::take(&mut self.captured).and(&captured);
        applied.map(|()| self.scrub(value))
    }

    pub(crate) fn scrub(&self, value: &mut Value) {
        let is_ours = |text: &str| self.haul.secrets.iter().any(|(ours, _)| ours == text);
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
        if filtered == Ok(false) && !self.rules.response.capture.is_empty() {
            // A header may repeat a secret from the part of the body that was not read.
            result.headers.retain(|name, _| name == "content-type");
        }
        let filtered = match filtered {
            // An error has no secret to give.
            Ok(true) if outcome.ending.state == State::Succeeded => {
                self.rules.response.check(&self.haul)
            }
            other => other.map(drop),
        };
        result.headers = self.headers(std::mem::take(&mut result.headers));
        match filtered {
            Ok(()) if self.haul.keeps() && !self.haul.secrets.is_empty() => {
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
        if self.haul.keeps() {
            outcome.captured = std::mem::take(&mut self.haul.secrets);
        }
        outcome
    }

    pub(crate) fn headers(&self, headers: Map<String, Value>) -> Map<String, Value> {
        let clean = |(name, mut value): (String, Value)| {
            self.scrub(&mut value);
            (self.scrubber.text(&name), value)
        };
        headers.into_iter().map(clean).collect()
    }

    /// A write may show its secret only once, so a body in which that was not found is kept under seal.
    pub(crate) fn keep_original(
        &self,
        mut outcome: Outcome,
        effect: Effect,
        body: &[u8],
    ) -> Outcome {
        let was_wanted = self.haul.keeps() && !self.rules.response.capture.is_empty();
        let ending = &outcome.ending;
        if was_wanted
            && effect == Effect::Write
            && ending.lacks_body
            && ending.state != State::Failed
            && !body.is_empty()
        {
            outcome.original = Some(Secret::new(BASE64_STANDARD.encode(body)));
            outcome
                .result
                .iter_mut()
                .for_each(|result| result.add_note("The operator can still get it."));
        }
        outcome
    }
}
