//! What holds for any stream, however it is cut.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::reply::{Filter, Head};
use crate::secret::REDACTED;
use crate::secret::sample::{Draw, Planted, WILD, scrubber, stranger};
use crate::stream::{Parser, RawEvent, StreamEnd, StreamEvent, StreamFilter, write};
use crate::tool::Effect;

const WIRE: &str =
    "data|data:|data: |data: a\n|event:|id: |retry|:| |a|é|\n|\n|\n\n|\r|\r\n|\u{feff}";

pub(crate) fn any_chunking_gives_the_same_events(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let (limit, sizes) = (draw.pick(&[usize::MAX, 40, 12]), [(); 4].map(|()| 1 + draw.below(9)));
    let wire = draw.rest(WIRE);
    let whole = parsed(&wire, limit, &[usize::MAX]);
    assert_eq!(parsed(&wire, limit, &sizes), whole);
    assert_eq!(parsed(&wire, limit, &[1]), whole);

    let written = whole.0.iter().map(|RawEvent { event, id, data }| {
        write(&event_of(json!({"event": event, "id": id, "data": data})))
    });
    let written = written.collect::<String>();
    assert_eq!(parsed(written.as_bytes(), usize::MAX, &sizes), (whole.0, Some(false)));
}

pub(crate) fn what_is_written_is_one_event(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let [event, id, data] = [(); 3].map(|()| draw.words(WIRE, 6));
    let wire = write(&event_of(json!({"event": event, "id": id, "data": data})));
    let [event, id] = [event, id].map(|it| Some(it.replace(['\r', '\n'], " ")));
    let expected = RawEvent { event, id, data: data.replace('\r', "\n") };
    assert_eq!(parsed(wire.as_bytes(), usize::MAX, &[7]).0, [expected]);
}

pub(crate) fn a_split_secret_leaks_at_most_three_bytes(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let planted = Planted::draw(draw);
    let Planted { secret, text, place, telling } = &planted;
    let scrubber = scrubber(secret);
    // The checks below are for one occurrence, within the scrubber's look back.
    if scrubber.find(text.as_bytes()) != [place.clone()] || place.end > 24 * secret.len() {
        return;
    }
    let (pointer, end) =
        (draw.word("|/t|/a~1b/0"), draw.pick(&[StreamEnd::Complete, StreamEnd::Stalled]));
    let length = if end == StreamEnd::Complete { text.len() } else { draw.below(text.len()) };
    let (mut left, mut events) = (&text[..text.floor_char_boundary(length)], Vec::new());
    let mut cut = 0;
    while !left.is_empty() {
        let (piece, others) = left.split_at(left.ceil_char_boundary(1 + draw.below(12)));
        (left, cut) = (others, cut + piece.len());
        // A part of an occurrence can be another, as `abc%` is of `abc%25`.
        let parts = [&text[..cut], &text[cut..]].map(|it| scrubber.find(it.as_bytes()));
        if place.start < cut && cut < place.end && !parts.concat().is_empty() {
            return;
        }
        events.push(match pointer {
            "" => json!({"data": piece}),
            "/t" => json!({"data": {"t": piece, "role": "assistant"}}),
            _ => json!({"data": {"a/b": [piece]}}),
        });
        // Enough of these overflow what can be held back.
        let pings = if events.len() < 20 && draw.one_in(64) { 260 } else { draw.below(2) };
        events.extend(vec![json!({"data": []}); pings]);
    }

    let passed = filtered(secret, &events, end);
    assert_eq!(passed.len(), events.len());
    let joined: String =
        passed.iter().filter_map(|it| it.data.pointer(pointer)?.as_str()).collect();
    let (first, others) = joined.split_once(REDACTED).unwrap_or((&joined, ""));
    let last = others.rsplit(REDACTED).next().unwrap();
    assert!(first.len() < *telling && text.starts_with(first), "{joined:?} of {planted:?}");
    if end == StreamEnd::Complete {
        assert!(text[place.end..].ends_with(last), "{joined:?} of {planted:?}");
    }
}

pub(crate) fn no_interleaving_lets_a_client_join_a_secret(bytes: &[u8]) {
    let (draw, secret) = (&mut Draw(bytes), stranger(bytes));
    let (shape, substreams) = (draw.below(10), 2 + draw.below(3));
    let texts: Vec<_> = (0..substreams)
        .map(|_| format!("<{}>", if draw.one_in(3) { &secret[..draw.below(12)] } else { &secret }))
        .collect();
    let mut left: Vec<_> = texts.iter().map(String::as_str).enumerate().collect();
    let (mut events, mut owners) = (Vec::new(), Vec::new());
    while !left.is_empty() {
        let at = draw.below(left.len());
        let (substream, text) = left[at];
        let (piece, rest) = text.split_at(text.len().min(1 + draw.below(7)));
        left[at].1 = rest;
        left.retain(|(_, text)| !text.is_empty());
        events.push(piece_event(shape, substream, events.len(), piece).0);
        owners.push(substream);
    }

    let passed = filtered(&secret, &events, StreamEnd::Complete);
    for (substream, text) in texts.iter().enumerate() {
        for pointer in piece_event(shape, substream, 0, "").1 {
            let own = passed.iter().zip(&owners).filter(|(_, owner)| **owner == substream);
            let joined: String = own
                .map(|(event, _)| match event.data.pointer(pointer).unwrap() {
                    Value::String(text) => text.clone(),
                    list => {
                        String::from_utf8(serde_json::from_value(list.clone()).unwrap()).unwrap()
                    }
                })
                .collect();
            assert!(!joined.contains(&secret), "{joined} at {pointer} of {events:?}");
            // The last shape has no index, so its label is only guessed.
            if text.contains(&secret) && shape < 9 {
                let leaked = joined.replace(REDACTED, "");
                assert!(leaked.len() <= "<k/0>".len(), "{joined} at {pointer} of {events:?}");
            }
        }
    }
}

/// An event with a piece of one substream, as some API sends it, and the places that show the piece.
fn piece_event(
    shape: usize,
    substream: usize,
    number: usize,
    piece: &str,
) -> (Value, Vec<&'static str>) {
    let token = json!({"token": piece, "bytes": piece.as_bytes()});
    let (data, places) = match shape {
        0 => (
            json!({"choices": [{"index": substream, "delta": {"content": piece}}]}),
            vec!["/choices/0/delta/content"],
        ),
        1 => {
            let call = json!({"index": substream / 2, "function": {"arguments": piece}});
            let data =
                json!({"choices": [{"delta": {"tool_calls": [call]}, "index": substream % 2}]});
            (data, vec!["/choices/0/delta/tool_calls/0/function/arguments"])
        }
        2 => {
            let data = json!({"output_index": substream / 2, "content_index": substream % 2,
                "sequence_number": number, "delta": piece});
            (data, vec!["/delta"])
        }
        3 => (json!({"item_id": format!("m{substream}"), "delta": piece}), vec!["/delta"]),
        4 => (json!({"index": substream, "delta": {"text": piece}}), vec!["/delta/text"]),
        5 => {
            let mut candidate = json!({"content": {"parts": [{"text": piece}]}});
            if substream > 0 || number.is_multiple_of(2) {
                candidate["index"] = substream.into();
            }
            (json!({"candidates": [candidate]}), vec!["/candidates/0/content/parts/0/text"])
        }
        6 => {
            let mut chosen = token.clone();
            chosen["top"] = json!([{"token": "!", "bytes": [33]}, token]);
            let places = vec!["/p/0/token", "/p/0/bytes", "/p/0/top/1/token", "/p/0/top/1/bytes"];
            (json!({"index": substream, "p": [chosen]}), places)
        }
        7 => (json!({"type": format!("t{substream}"), "delta": piece}), vec!["/delta"]),
        8 => return (json!({"event": format!("e{substream}"), "data": piece}), vec![""]),
        _ => (json!({"lane": substream, "n": number, "t": piece}), vec!["/t"]),
    };
    (json!({"data": data}), places)
}

pub(crate) fn a_right_guess_at_a_secret_fares_as_a_wrong_one(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let secret = stranger(bytes) + &"Zq7".repeat(draw.below(9));
    let spell = draw.pick(&[str::to_owned as fn(&str) -> String, |it| hex::encode(it)]);
    // The first quarter of a secret is compared byte by byte.
    let known = secret.len().div_ceil(4);
    let right = &secret[..known + 1 + draw.below(secret.len() - known - 1)];
    let wrong = format!("{}G", &right[..right.len() - 1]);
    let (size, pings) = (1 + draw.below(9), draw.pick(&[0, 1, 0, 1, 0, 1, 0, 260]));
    let end = draw.pick(&[StreamEnd::Complete, StreamEnd::Stalled]);
    let after = draw.word("|| and|----------------------------------------");

    // What each step lets go: for each event, the length of its text, and whether that is redacted.
    let fate = |guess: &str| {
        let filter = Filter::new(Arc::default(), scrubber(&secret), None);
        let mut filter = StreamFilter::new(filter, Head { status: 200, headers: Map::new() }, 1000);
        let text = spell(guess);
        let pieces = text.as_bytes().chunks(size).map(|it| str::from_utf8(it).unwrap().to_owned());
        let pieces = pieces.chain([after.into()]).map(|it| json!({"t": it}));
        let (mut ready, mut counts) = (Vec::new(), Vec::new());
        for data in pieces.chain(vec![json!([]); pings]) {
            filter.push(format!("data: {data}\n\n").as_bytes(), &mut ready).unwrap();
            counts.push(ready.len());
        }
        filter.finish(Effect::Read, &json!({}), end, &mut ready);
        let texts = ready.iter().filter_map(|it| it.data["t"].as_str());
        (counts, texts.map(|it| (it.len(), it.contains(REDACTED))).collect::<Vec<_>>())
    };
    assert_eq!(fate(right), fate(&wrong), "{right} of {secret}");
}

pub(crate) fn an_innocent_stream_is_unchanged(bytes: &[u8]) {
    let (draw, secret) = (&mut Draw(bytes), stranger(bytes));
    let events = (0..draw.below(12)).map(|number| {
        let [a, b] = [(); 2].map(|()| draw.words(WILD, 3) + &secret[..draw.below(9)]);
        let data = draw.pick(&[json!(a), json!({"t": a}), json!({"t": a, "u": [b, 1]})]);
        json!({"id": number.to_string(), "data": data})
    });
    let events: Vec<_> = events.collect();
    assert_eq!(json!(filtered(&secret, &events, StreamEnd::Complete)), json!(events));
}

fn event_of(fields: Value) -> StreamEvent {
    serde_json::from_value(fields).unwrap()
}

/// The events, and whether another has begun, unless one was too large.
fn parsed(mut wire: &[u8], limit: usize, sizes: &[usize]) -> (Vec<RawEvent>, Option<bool>) {
    let (mut parser, mut events, mut sizes) =
        (Parser::new(limit), Vec::new(), sizes.iter().cycle());
    while !wire.is_empty() {
        let chunk = wire.split_off(..wire.len().min(*sizes.next().unwrap())).unwrap();
        if parser.push(chunk, &mut events).is_err() {
            return (events, None);
        }
    }
    (events, Some(parser.is_within_event()))
}

/// The events that are delivered, which are also those of the result.
fn filtered(secret: &str, events: &[Value], end: StreamEnd) -> Vec<StreamEvent> {
    let filter = Filter::new(Arc::default(), scrubber(secret), None);
    let mut filter = StreamFilter::new(filter, Head { status: 200, headers: Map::new() }, 1000);
    let mut ready = Vec::new();
    for event in events {
        filter.push(write(&event_of(event.clone())).as_bytes(), &mut ready).unwrap();
    }
    let result = filter.finish(Effect::Read, &json!({}), end, &mut ready).result.unwrap();
    assert_eq!(result.body, json!(ready));
    ready
}
