//! What holds for the scrubber, whatever the text.

use crate::secret::sample::{Draw, Planted, WILD, scrubber, stranger};
use crate::secret::{REDACTED, Scrubber, Secret};

pub(crate) fn a_planted_secret_is_gone(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let planted = Planted::draw(draw);
    let (before, after) = (draw.noise(WILD, 12), draw.rest(WILD));
    let text = [&before, planted.text.as_bytes(), &after].join(&b' ');
    let [start, end] = [planted.place.start, planted.place.end].map(|it| before.len() + 1 + it);

    let scrubber = scrubber(&planted.secret);
    let spans = scrubber.find(&text);
    assert!(spans.iter().any(|it| it.start <= start && end <= it.end), "{spans:?} in {planted:?}");
    assert!(spans.is_sorted_by(|a, b| a.end <= b.start), "{spans:?}");
    let mut clean = text.clone();
    spans.into_iter().rev().for_each(|span| drop(clean.splice(span, REDACTED.bytes())));
    assert_eq!(scrubber.bytes(&text), clean);
}

pub(crate) fn text_without_a_secret_is_unchanged(bytes: &[u8]) {
    let (draw, secret) = (&mut Draw(bytes), stranger(bytes));
    let (first, others) = secret.split_at(1 + draw.below(secret.len() - 1));
    let text =
        [&draw.noise(WILD, 12), first.as_bytes(), b"!!", others.as_bytes(), &draw.rest(WILD)];
    let (scrubber, text) = (scrubber(&secret), text.concat());
    assert_eq!(scrubber.bytes(&text), text);
    assert!(scrubber.beginning(&text).is_none_or(|it| it.start < text.len()));
    assert_eq!(scrubber.beginning(&[&text, &b" !"[..]].concat()), None);
}

pub(crate) fn what_would_be_found_has_a_beginning(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    let planted = Planted::draw(draw);
    let Planted { secret, text, place, telling } = &planted;
    let scrubber = scrubber(secret);
    for _ in 0..4 {
        let cut = place.start + 1 + draw.below(place.len() - 1);
        let head = &text.as_bytes()[..cut];
        // It looks back only so far.
        if cut <= 24 * secret.len() && scrubber.find(head).is_empty() {
            let found = scrubber.beginning(head);
            let is_right = found
                .is_some_and(|it| it.start <= place.start && (cut < *telling || it.matched >= 4));
            assert!(is_right, "{found:?} at {cut} in {planted:?}");
        }
    }
}

pub(crate) fn a_listing_finds_what_an_automaton_finds(bytes: &[u8]) {
    let draw = &mut Draw(bytes);
    // Few pieces, so that secrets begin with each other and overlap.
    let pieces = draw.pick(&["ab|a|b|abab", "a|b| |%41|é|-"]);
    let secrets: Vec<_> = (0..draw.below(8)).map(|_| Secret::new(draw.words(pieces, 9))).collect();
    let echoes = secrets.iter().map(|it| draw.words(pieces, 3) + it.expose()).collect::<String>();
    let text = [echoes.as_bytes(), &draw.rest(pieces)].concat();
    let listing = Scrubber::listing(secrets.iter().map(Secret::expose));
    let automaton = Scrubber::new(&secrets).unwrap();
    assert_eq!(listing.find(&text), automaton.find(&text), "{text:?}");
    assert_eq!(listing.beginning(&text), automaton.beginning(&text), "{text:?}");
}
