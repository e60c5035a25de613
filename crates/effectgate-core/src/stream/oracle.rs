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
