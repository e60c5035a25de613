use std::sync::Arc;

use serde_json::Map;

use super::*;
use crate::secret::{Scrubber, Secret};

const KEY: &str = "tk/9+Zq=canary77";

fn filter() -> StreamFilter {
    let scrubber = Scrubber::new([&Secret::new(KEY.into())]).unwrap();
    let head = Head { status: 200, headers: Map::new() };
    StreamFilter::new(Filter::new(Arc::default(), scrubber, None), head, 1000)
}

/// The tokens that come out, after each one that goes in and then at the end.
fn tokens(pieces: &[&str], end: StreamEnd) -> Vec<String> {
    let joined =
        |events: Vec<StreamEvent>| events.iter().map(|it| it.data["t"].as_str().unwrap()).collect();
    let (mut filter, mut seen) = (filter(), Vec::new());
    for piece in pieces {
        let mut ready = Vec::new();
        filter.push(format!("data: {}\n\n", json!({"t": piece})).as_bytes(), &mut ready).unwrap();
        seen.push(joined(ready));
    }
    let mut ready = Vec::new();
    filter.finish(Effect::Read, &json!({}), end, &mut ready);
    seen.push(joined(ready));
    seen
}

#[test]
fn ordinary_tokens_are_not_delayed() {
    assert_eq!(tokens(&["it", " is", " tk"], StreamEnd::Complete), ["it", " is", " tk", ""]);
}

#[test]
fn a_secret_across_events_is_removed() {
    let seen = tokens(&["is tk/9", "+Zq=can", "ary77!"], StreamEnd::Complete);
    assert_eq!(seen, ["", "", "is [redacted]!", ""]);
}

#[test]
fn a_false_beginning_is_let_go_unchanged() {
    assert_eq!(tokens(&["tk/9", "0"], StreamEnd::Complete), ["", "tk/90", ""]);
    assert_eq!(tokens(&["tk/9"], StreamEnd::Complete), ["", "tk/9"]);
}

#[test]
fn a_stream_that_is_cut_within_a_secret_shows_none_of_it() {
    assert_eq!(tokens(&["is tk/9+Zq=c"], StreamEnd::ClosedEarly), ["", "is [redacted]"]);
}

#[test]
fn an_end_within_an_event_is_an_early_close() {
    let (mut filter, mut ready) = (filter(), Vec::new());
    filter.push(b"data: a\r\n\r\ndata: b", &mut ready).unwrap();
    let result =
        filter.finish(Effect::Read, &json!({}), StreamEnd::Complete, &mut ready).result.unwrap();
    assert_eq!(result.stream, Some(StreamSummary { events: 1, end: StreamEnd::ClosedEarly }));
    assert_eq!((result.body, result.truncated), (json!([{"data": "a"}]), true));
}

crate::secret::properties!(
    any_chunking_gives_the_same_events,
    what_is_written_is_one_event,
    a_split_secret_leaks_at_most_three_bytes,
    an_innocent_stream_is_unchanged,
);
