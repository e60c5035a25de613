use super::*;
use crate::call::id_from_bits;

fn answered(status: u16) -> Outcome {
    Outcome::http(Effect::Read, status, Map::new(), Ok(Value::Null))
}

#[track_caller]
fn assert_replayed(outcome: Outcome) {
    let request = serde_json::from_value(json!({"tenant": "t", "method": "GET", "path": "/"}));
    let key = id_from_bits(1);
    let recorded = Interaction::record(request.unwrap(), Value::Null, Effect::Read, key, &outcome);
    let file = Cassette { interactions: vec![recorded.unwrap()], ..Cassette::default() }.to_text();
    let cassette = Cassette::parse(file.as_bytes()).unwrap();
    let replayed = cassette.interactions[0].replay(Effect::Read, key, |_| String::new());
    assert_eq!((replayed.ending.error, replayed.result), (outcome.ending.error, outcome.result));
}

#[test]
fn an_odd_status_does_not_spoil_the_file() {
    assert_replayed(answered(999));
}

#[test]
fn an_overruled_read_is_as_retryable_as_it_was() {
    assert_replayed(answered(200).overruled(Effect::Read, false));
    assert_replayed(answered(503).overruled(Effect::Read, true));
}

crate::secret::properties!(
    any_file_is_refused_or_can_be_replayed_and_rewritten,
    a_replay_gives_back_what_was_recorded,
);
