//! What holds for any reply under any response policy, and for reading any JSON.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::call::State;
use crate::expression::Expression;
use crate::json::{self, JsonError};
use crate::outcome::Outcome;
use crate::reply::{
    Capture, Filter, Head, Namer, REPLY_VARIABLES, ReplyRules, ResponsePolicy, parse_path,
};
use crate::secret::sample::{Draw, Planted, WILD, scrubber, stranger};
use crate::secret::{REDACTED, Scrubber, reference};
use crate::stream::{StreamEnd, StreamFilter};
use crate::tool::Effect;

pub(crate) const JSON: &str = "{|}|[|]|,|:|\"|\"a\"|\"a\":|\"ok\":false|\\u0061|\\ud83d|\\|null|true| |-|0|7|.5|\
    e30|1e30|18446744073709551616|9223372036854775808|\u{feff}|[[[[[[[[[[[[[[[[|]]]]]]]]]]]]]]]]";

const KEYS: &str = "a|a|b|ok|doubt|0||a/b|~1|é'\"";

/// One segment of a JSONPath, which is matched here without the library that the filter uses.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Name(&'static str),
    Index(usize),
    Any,
    Descendant(&'static str),
}

/// A reply, and what the operator says about it.
#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) effect: Effect,
    status: u16,
    body: Value,
    /// Each string and number in the body, of which no two are alike, by its place.
    leaves: Vec<(Vec<Step>, String)>,
    forward: Option<Vec<Vec<Step>>>,
    suppress: Vec<Vec<Step>>,
    capture: Vec<Vec<Step>>,
    is_required: bool,
    is_stored: bool,
    is_stream: bool,
}

pub(crate) fn only_what_the_policy_allows_is_passed_on(bytes: &[u8]) {
    let case = Case::draw(&mut Draw(bytes));
    let Outcome { ending, result, captured, .. } = case.outcome();
    let (result, body) = (result.unwrap(), case.body.to_string());
    let (shown, all) = (result.body.to_string(), json!([result, ending.error]).to_string());
    for (place, leaf) in &case.leaves {
        let is_in = |paths: &[Vec<Step>]| paths.iter().any(|path| leads_to(path, place));
        let is_captured = is_in(&case.capture);
        let passes =
            !is_captured && !is_in(&case.suppress) && case.forward.as_deref().is_none_or(is_in);
        let is_due = passes && !result.truncated;
        assert_eq!(shown.contains(leaf), is_due, "{leaf} in {shown} of {case:?}");
        // A header repeats each of them.
        let is_hidden = is_captured || (is_in(&case.suppress) && leaf.starts_with("leaf"));
        assert!(!is_hidden || !all.contains(leaf), "{leaf} in {all} of {case:?}");
        if !result.truncated {
            let is_kept = captured.iter().any(|(_, secret)| secret.expose() == leaf);
            assert_eq!(is_kept, is_captured && case.is_stored, "{leaf} of {case:?}");
        }
    }
    let cannot_fail = case.capture.is_empty() && (!case.is_stream || body.starts_with(['{', '[']));
    assert!(!(cannot_fail && result.truncated), "{case:?}");
    // A stream's conditions see its events as filtered, but these never hold for a list.
    let unfiltered = case.filter(ResponsePolicy::default(), body.as_bytes()).ending.state;
    // They cannot clear a write whose stream the policy has ended.
    let is_unchecked = case.is_stream && result.truncated && ending.state == State::Unknown;
    assert!(ending.state == unfiltered || is_unchecked, "{case:?}");
}

pub(crate) fn a_suppressed_string_is_gone_from_the_whole_reply(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let Planted { secret, text, .. } = &Planted::draw(draw);
    // Shorter ones are words, and one that begins with a space may be a model's token.
    if secret.len() < 8 || secret.starts_with(char::is_whitespace) {
        return;
    }
    let others: Vec<_> = (0..draw.below(9)).map(|it| format!("{}{it}", stranger(bytes))).collect();
    let hidden = draw.pick(&[json!(secret), json!({"a": [others, {"b": secret}]})]);
    if !hidden.is_string() && secret.bytes().all(|it| it.is_ascii_lowercase()) {
        return;
    }
    let copies = json!({"u": text, "k": {text: 1}, "n": 7});
    let mut events: Vec<_> = others.iter().map(|other| json!({"s": other})).collect();
    events.insert(draw.below(events.len() + 1), json!({"s": hidden}));
    let named_at = events.iter().position(|event| event["s"] == hidden).unwrap();
    let copied_at = draw.below(events.len() + 1);
    events.insert(copied_at, copies);

    let suppress = vec![parse_path("$..s").unwrap()];
    let response = ResponsePolicy { suppress, ..ResponsePolicy::default() };
    let rules = Arc::new(ReplyRules { response, ..ReplyRules::default() });
    let filter = Filter::new(rules, Scrubber::default(), None);
    let head = Head { status: 200, headers: Map::from_iter([("link".into(), json!(text))]) };
    let mut shown = Vec::new();
    let result = if draw.one_in(2) {
        let (mut stream, mut live) = (StreamFilter::new(filter, head, usize::MAX), Vec::new());
        assert_eq!(stream.live_head().unwrap().headers, Map::new());
        for event in &events {
            stream.push(format!("data: {event}\n\n").as_bytes(), &mut live).unwrap();
        }
        let result = stream.finish(Effect::Read, &json!({}), StreamEnd::Complete, &mut live).result;
        shown.extend((copied_at > named_at).then(|| live[copied_at].data.clone()));
        shown.push(result.as_ref().unwrap().body[copied_at]["data"].clone());
        result.unwrap()
    } else {
        let body = Ok(json!(events).to_string().into());
        let result = filter.reply(Effect::Read, &json!({}), head, body).result.unwrap();
        shown.push(result.body[copied_at].clone());
        result
    };
    let is_clean = |copy: &str| copy.contains(REDACTED) && !copy.contains(secret.as_str());
    assert!(is_clean(result.headers["link"].as_str().unwrap()), "{secret:?} in {result:?}");
    for copies in shown {
        let key = copies["k"].as_object().unwrap().keys().next().unwrap();
        assert!(is_clean(key) && is_clean(copies["u"].as_str().unwrap()), "{secret:?} {copies}");
        assert_eq!(copies["n"], 7);
    }
}

pub(crate) fn a_secret_is_gone_in_any_declared_charset(bytes: &[u8]) {
    let (draw, stranger) = (&mut Draw(bytes), stranger(bytes));
    let label = draw.word("utf-16le|UTF-16BE|utf-16|iso-8859-1|utf-8|utf-32|utf-7|ibm500");
    let (secret, has_secret) = (format!("é{stranger}"), !draw.one_in(4));
    let [before, after] = [(); 2].map(|()| draw.words(WILD, 6).replace(['€', '😀'], ""));
    let said = format!("<{before} {} {after}>", if has_secret { &secret } else { "nothing" });
    let (essence, text) = match draw.below(4) {
        0 => ("application/json", json!([said]).to_string()),
        1 => ("text/event-stream", format!("data: {said}\n\n")),
        _ => (draw.word("text/plain|application/xml"), said.clone()),
    };
    let mark = if label == "utf-16" { "\u{feff}" } else { "" };
    let units = mark.encode_utf16().chain(text.encode_utf16());
    let body: Vec<u8> = match label {
        "utf-16le" => units.flat_map(u16::to_le_bytes).collect(),
        "UTF-16BE" | "utf-16" => units.flat_map(u16::to_be_bytes).collect(),
        "iso-8859-1" => units.map(|unit| unit as u8).collect(),
        _ => text.into(),
    };

    let declared = format!("{essence}; charset={label}");
    let headers = Map::from_iter([("content-type".into(), json!(declared))]);
    let head = Head { status: 200, headers };
    let filter = Filter::new(Arc::default(), scrubber(&secret), None);
    let outcome = if essence == "text/event-stream" {
        let (mut stream, ready) = (StreamFilter::new(filter, head, usize::MAX), &mut Vec::new());
        let end = body.chunks(1 + draw.below(9)).find_map(|it| stream.push(it, ready).err());
        stream.finish(Effect::Read, &json!({}), end.unwrap_or(StreamEnd::Complete), ready)
    } else {
        filter.reply(Effect::Read, &json!({}), head, Ok(body.clone()))
    };
    let result = outcome.result.unwrap();
    assert_eq!(outcome.ending.state, State::Succeeded);
    if matches!(label, "utf-32" | "utf-7" | "ibm500") {
        return assert_eq!((result.body, result.truncated), (Value::Null, true));
    }
    let clean = said.replace(&secret, REDACTED);
    let expected = match essence {
        "application/json" => json!([clean]),
        "text/event-stream" => json!([{"data": clean}]),
        _ if has_secret => json!(clean),
        _ => {
            let encoded = result.body["base64"].as_str().map(|it| BASE64_STANDARD.decode(it));
            let passed = encoded.map(Result::unwrap).or(result.body.as_str().map(Vec::from));
            return assert_eq!(
                (passed, &result.headers["content-type"]),
                (Some(body), &json!(declared))
            );
        }
    };
    assert_eq!(result.body, expected);
    assert_eq!(result.headers["content-type"], format!("{essence}; charset=utf-8"));
}

pub(crate) fn what_is_not_json_is_withheld_and_keeps_its_state(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let (case, body) = (Case { is_stream: false, ..Case::draw(draw) }, draw.rest(JSON));
    let outcome = case.filter(case.policy(), &body);
    assert_eq!(outcome.ending.state, case.filter(ResponsePolicy::default(), &body).ending.state);
    let is_wide = matches!(body[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    if !case.policy().is_empty()
        && !body.is_empty()
        && json::parse_reply(&body).is_err()
        && !is_wide
    {
        assert_eq!((outcome.result.unwrap().body, outcome.ending.lacks_body), (Value::Null, true));
    }
}

pub(crate) fn json_is_read_as_serde_reads_it_or_refused(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let sound = json!([draw.pick(&[0.5, 1e19, -1e30]), draw.words(JSON, 6)]);
    assert_eq!(json::parse(sound.to_string().as_bytes()), Ok(sound));

    let text = draw.rest(JSON);
    let theirs = serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
    match json::parse(&text) {
        Ok(value) => {
            assert_eq!(theirs.ok().as_ref(), Some(&value));
            assert_eq!(json::check(&value), Ok(()));
            assert_eq!(json::parse(value.to_string().as_bytes()), Ok(value));
        }
        Err(JsonError::Syntax(_)) => assert!(theirs.is_err()),
        Err(JsonError::TooDeep | JsonError::TooMany(_) | JsonError::Ambiguous { .. }) => {}
    }
}

impl Case {
    pub(crate) fn draw(draw: &mut Draw<'_>) -> Self {
        let mut leaves = Vec::new();
        let body = value(draw, &[], &mut leaves);
        let [forward, suppress, capture] =
            [(); 3].map(|()| (0..draw.below(3)).map(|_| path(draw, &leaves)).collect());
        Self {
            effect: draw.pick(&[Effect::Write, Effect::Read]),
            status: draw.pick(&[200, 201, 200, 302, 303, 400, 408, 429, 500, 101, 999]),
            body,
            leaves,
            forward: draw.one_in(2).then_some(forward),
            suppress,
            capture,
            is_required: draw.one_in(2),
            is_stored: !draw.one_in(4),
            is_stream: draw.one_in(4),
        }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.filter(self.policy(), self.body.to_string().as_bytes())
    }

    fn policy(&self) -> ResponsePolicy {
        let parse = |steps: &Vec<Step>| {
            let segments = steps.iter().map(|step| match step {
                Step::Name(name) => format!("[{}]", json!(name)),
                Step::Index(index) => format!("[{index}]"),
                Step::Any => "[*]".to_owned(),
                Step::Descendant(name) => format!("..[{}]", json!(name)),
            });
            parse_path(&format!("${}", segments.collect::<String>())).unwrap()
        };
        let capture = |steps| Capture { path: parse(steps), required: self.is_required };
        ResponsePolicy {
            forward: self.forward.as_ref().map(|paths| paths.iter().map(parse).collect()),
            suppress: self.suppress.iter().map(parse).collect(),
            capture: self.capture.iter().map(capture).collect(),
        }
    }

    fn filter(&self, response: ResponsePolicy, body: &[u8]) -> Outcome {
        static CONDITIONS: LazyLock<ReplyRules> = LazyLock::new(|| {
            let when = |source| Some(Expression::compile(source, REPLY_VARIABLES).unwrap());
            ReplyRules {
                failed_when: when("has(result.body.ok)"),
                unknown_when: when("has(result.body.doubt)"),
                ..ReplyRules::default()
            }
        });
        let mut bits = 0..;
        let namer: Namer = Box::new(move |_| reference(bits.next().unwrap()));
        let rules = Arc::new(ReplyRules { response, ..CONDITIONS.clone() });
        let filter = Filter::new(rules, Scrubber::default(), self.is_stored.then_some(namer));
        let echo: String = self.leaves.iter().map(|(_, leaf)| format!("/{leaf}")).collect();
        let headers = Map::from_iter([("location".into(), echo.into())]);
        let head = Head { status: self.status, headers };
        if !self.is_stream {
            return filter.reply(self.effect, &json!({}), head, Ok(body.to_vec()));
        }
        let (mut stream, ready) = (StreamFilter::new(filter, head, usize::MAX), &mut Vec::new());
        let end = stream.push(&[b"data: ", body, b"\n\n"].concat(), ready).err();
        stream.finish(self.effect, &json!({}), end.unwrap_or(StreamEnd::Complete), ready)
    }
}

fn value(draw: &mut Draw<'_>, place: &[Step], leaves: &mut Vec<(Vec<Step>, String)>) -> Value {
    let within = |step| [place, &[step]].concat();
    let shape = match place.len() {
        0 => draw.pick(&[6, 6, 6, 6, 5, 0]),
        1..4 => draw.below(8),
        _ => draw.below(5),
    };
    match shape {
        0..4 => {
            let number = 770_000 + leaves.len();
            let leaf = if shape == 3 { json!(number) } else { json!(format!("leaf-{number}")) };
            leaves.push((place.to_vec(), leaf.to_string().replace('"', "")));
            leaf
        }
        4 => draw.pick(&[Value::Null, json!(""), json!(false)]),
        5 => (0..draw.below(4)).map(|at| value(draw, &within(Step::Index(at)), leaves)).collect(),
        _ => {
            let mut members = Map::new();
            for _ in 0..draw.below(5) {
                let key = draw.word(KEYS);
                members.entry(key).or_insert_with(|| value(draw, &within(Step::Name(key)), leaves));
            }
            members.into()
        }
    }
}

/// Mostly the way to a leaf, or a part of it.
fn path(draw: &mut Draw<'_>, leaves: &[(Vec<Step>, String)]) -> Vec<Step> {
    let mut steps =
        leaves.get(draw.below(leaves.len() + 1)).map_or(vec![Step::Any], |it| it.0.clone());
    steps.truncate(steps.len().saturating_sub(draw.pick(&[0, 0, 0, 1])));
    for step in &mut steps {
        match draw.below(10) {
            7 => *step = Step::Any,
            8 => *step = Step::Descendant(draw.word(KEYS)),
            9 => *step = Step::Name(draw.word(KEYS)),
            _ => {}
        }
    }
    steps
}

/// Whether `path` selects `place`, or something that holds it.
fn leads_to(path: &[Step], place: &[Step]) -> bool {
    match (path, place) {
        ([], _) => true,
        (_, []) => false,
        ([Step::Descendant(name), steps @ ..], [next, others @ ..]) => {
            (*next == Step::Name(name) && leads_to(steps, others)) || leads_to(path, others)
        }
        ([step, steps @ ..], [next, others @ ..]) => {
            (step == next || *step == Step::Any) && leads_to(steps, others)
        }
    }
}
