//! What holds for any cassette, whether it was recorded or written by hand.

use serde_json::{Value, json};

use crate::call::id_from_bits;
use crate::cassette::{Cassette, Interaction, Player, Request, TRAILER};
use crate::http::HttpRequest;
use crate::outcome::Outcome;
use crate::reply::oracle::{Case, JSON};
use crate::secret::sample::Draw;
use crate::secret::{Scrubber, is_reference, reference};
use crate::tool::Effect;

const FILE: &str = r#"{"version": 1, "interactions": [
    {"request": {"tenant": "t", "method": "GET", "path": "/", "body": 1}, "lost": "why"},
    {"request": {"tenant": "t", "method": "POST", "path": "/", "headers": {"a": "b"}},
     "reply": {"status": 201, "body": ["secretref_CAPTURED", "call_THIS"], "judged": "failed",
               "stream": {"events": 2, "end": "complete"}, "truncated": true}}]}"#;

pub(crate) fn any_file_is_refused_or_can_be_replayed_and_rewritten(bytes: &[u8]) {
    let (draw, mut file) = (&mut Draw(bytes), Vec::from(FILE));
    let start = draw.below(file.len());
    let spoiled = match draw.one_in(8) {
        true => 0..file.len(),
        false => start..file.len().min(start + draw.below(8)),
    };
    file.splice(spoiled, if draw.one_in(2) { draw.noise(JSON, 2) } else { draw.rest(JSON) });
    let Ok(cassette) = Cassette::parse(&file) else { return };
    for interaction in &cassette.interactions {
        let outcome = interaction.replay(Effect::Read, id_from_bits(1), |_| reference(0));
        assert!(outcome.ending.state.is_final());
    }
    let text = cassette.to_text();
    assert_eq!(Cassette::parse(text.as_bytes()).unwrap().to_text(), text);
}

pub(crate) fn a_replay_gives_back_what_was_recorded(bytes: &[u8]) {
    let (draw, keys) = (&mut Draw(bytes), [1, 2].map(id_from_bits));
    let (mut cassette, mut file, mut calls) = (Cassette::default(), String::new(), Vec::new());
    for _ in 0..=draw.below(3) {
        let (case, body) = (Case::draw(draw), draw.noise(JSON, 3));
        let outcome = match draw.one_in(8) {
            true => Outcome::no_reply(case.effect, &draw.words(JSON, 3)),
            false => case.outcome(),
        };
        let [recorded, replayed] = keys.map(|key| {
            let request = HttpRequest {
                method: "POST".into(),
                url: "https://shop.test/orders".into(),
                headers: vec![("idempotency-key".into(), key.to_string())],
                body: body.clone(),
            };
            Request::of("default", &request, key, &Scrubber::default())
        });
        let interaction =
            Interaction::record(recorded, Value::Null, case.effect, keys[0], &outcome).unwrap();
        let appended = file.strip_suffix(TRAILER).map(|it| it.to_owned() + &interaction.appendix());
        cassette.interactions.push(interaction);
        file = cassette.to_text();
        assert_eq!(appended.as_ref(), (!calls.is_empty()).then_some(&file));
        calls.push((replayed, case.effect, outcome));
    }

    let mut player = Player::new(Cassette::parse(file.as_bytes()).unwrap());
    for (request, effect, outcome) in calls {
        let interaction = player.find(&request, &Value::Null, effect).unwrap();
        assert_eq!(seen(interaction.replay(effect, keys[1], |_| reference(0))), seen(outcome));
        player.advance(&request);
    }
}

/// What an agent gets of an outcome, but for the digits of references.
fn seen(Outcome { ending, result, .. }: Outcome) -> Value {
    let mut seen = json!([ending.state, ending.delivery, ending.error, ending.lacks_body, result]);
    crate::json::each_string(&mut seen, &crate::json::Path::Root, &mut |_, text| {
        if is_reference(text) {
            *text = reference(0);
        }
    });
    seen
}
