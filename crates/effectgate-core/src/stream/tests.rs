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
    assert_eq!(tokens(&["tk/9", "0 "], StreamEnd::Complete), ["", "tk/90 ", ""]);
    let long = "tk/9012345678901";
    assert_eq!(tokens(&["tk/9", "0", &long[5..]], StreamEnd::Complete), ["", "", long, ""]);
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

/// Passes on a piece of one choice, and gives the text of the events that this lets go.
fn choice(
    filter: &mut StreamFilter,
    index: usize,
    text: &str,
    reason: Option<&str>,
) -> Result<String, StreamEnd> {
    let data = json!({"choices": [{"index": index, "text": text, "finish_reason": reason}]});
    let mut ready = Vec::new();
    filter.push(format!("data: {data}\n\n").as_bytes(), &mut ready)?;
    Ok(ready.iter().map(|it| it.data["choices"][0]["text"].as_str().unwrap()).collect())
}

#[test]
fn a_choice_that_ends_in_a_false_beginning_does_not_hold_up_the_others() {
    let filter = &mut filter();
    assert_eq!(choice(filter, 0, "tk/9", None).unwrap(), "");
    assert_eq!(choice(filter, 1, " a", None).unwrap(), "");
    assert_eq!(choice(filter, 0, "", Some("stop")).unwrap(), "tk/9 a");
    assert_eq!(choice(filter, 1, "b", None).unwrap(), "b");
}

#[test]
fn a_secret_is_removed_however_long_another_choice_goes_on_inside_it() {
    let filter = &mut filter();
    let mut seen = choice(filter, 0, "tk/9+Zq=", None).unwrap();
    seen.extend((0..300).map(|_| choice(filter, 1, ".", None).unwrap()));
    assert_eq!(seen, format!("[redacted]{}", ".".repeat(300)));
    assert_eq!(choice(filter, 0, "canary77!", None).unwrap(), "[redacted]!");
}

#[test]
fn a_stream_with_too_many_substreams_is_ended_and_none_is_forgotten() {
    let (mut crowded, mut flooded) = (filter(), filter());
    (0..10_000).for_each(|index| drop(choice(&mut crowded, index, "tk", None).unwrap()));
    assert_eq!(choice(&mut crowded, 0, &KEY[2..], None).unwrap(), "[redacted]");
    let end = (0..70_000).find_map(|item| {
        let event = format!("data: {}\n\n", json!({"item_id": format!("i{item}"), "delta": "tk"}));
        flooded.push(event.as_bytes(), &mut Vec::new()).err()
    });
    assert_eq!(end, Some(StreamEnd::TooLarge));
}

#[test]
fn a_stream_whose_index_counts_events_goes_on_until_a_forgotten_one_returns() {
    let filter = &mut filter();
    choice(filter, 1_000_000, "tk", None).unwrap();
    (0..70_000).for_each(|index| assert_eq!(choice(filter, index, "tk", None).unwrap(), "tk"));
    for followed in [0, 69_000] {
        assert_eq!(choice(filter, followed, &KEY[2..], None).unwrap(), "[redacted]");
    }
    assert_eq!(choice(filter, 30_000, &KEY[2..], None), Err(StreamEnd::TooLarge));
}

#[test]
fn an_index_that_looks_like_a_beginning_waits_only_for_the_next_event() {
    let (mut filter, mut ready) = (filter(), Vec::new());
    // The secret begins with 746b in hexadecimal.
    let events = b"data: {\"item_id\": \"i_746b\"}\n\ndata: {\"item_id\": \"i 2\"}\n\n";
    filter.push(events, &mut ready).unwrap();
    assert_eq!(Vec::from_iter(ready.iter().map(|it| &it.data["item_id"])), ["i_746b", "i 2"]);
}

#[test]
fn an_ordinary_url_is_not_taken_for_a_secret_one() {
    let secret = Secret::new("https://hooks.chat.test/services/T0001/B0002/aZ81kQ0pLm3xYw".into());
    let scrubber = Scrubber::new([&secret]).unwrap();
    assert_eq!(scrubber.beginning(b"https://example.org/1."), None);
}

crate::secret::properties!(
    any_chunking_gives_the_same_events,
    what_is_written_is_one_event,
    a_split_secret_leaks_at_most_three_bytes,
    no_interleaving_lets_a_client_join_a_secret,
    a_right_guess_at_a_secret_fares_as_a_wrong_one,
    an_innocent_stream_is_unchanged,
);
