//! Turns prose and identifiers into the terms that are compared.

use std::iter;

use rust_stemmers::{Algorithm, Stemmer};

/// Anything longer is a hash or an encoded blob.
const MAX_WORD_BYTES: usize = 48;

/// The words of a text, with identifiers taken apart: `getHTTPProxy_v2` has `get`, `HTTP`, `Proxy`
/// and `v2`.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    runs(text).flat_map(humps)
}

/// The words, and also each run of exactly two left whole, so that `GitHub` meets `github`.
pub(super) fn spellings(text: &str) -> impl Iterator<Item = &str> {
    runs(text).flat_map(|run| humps(run).chain((humps(run).count() == 2).then_some(run)))
}

/// The stem of a word, unless the word says nothing of a subject.
pub(super) fn term(word: &str) -> Option<String> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let word = word.to_lowercase();
    let is_stop_word = STOP_WORDS.split_ascii_whitespace().any(|stop| stop == word);
    (!is_stop_word).then(|| Stemmer::create(Algorithm::English).stem(&word).into_owned())
}

/// Whether a word is in a list that spaces separate.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

/// At most this many bytes from the start of a text.
pub(super) fn opening(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|run| !run.is_empty())
}

fn humps(mut run: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        let mut letters = run.char_indices();
        let (_, mut before) = letters.next()?;
        let end = letters.find(|&(at, letter)| {
            let after = &run[at + letter.len_utf8()..];
            starts_word(std::mem::replace(&mut before, letter), letter, after)
        });
        let word;
        (word, run) = run.split_at(end.map_or(run.len(), |(at, _)| at));
        Some(word)
    })
}

fn starts_word(before: char, letter: char, after: &str) -> bool {
    // The last capital of `HTTPProxy` starts a word, but that of `URLs` does not.
    let ends_acronym = || after.starts_with(char::is_lowercase) && after != "s";
    (letter.is_uppercase() && (!before.is_uppercase() || ends_acronym()))
        || is_unspaced(before)
        || is_unspaced(letter)
}

/// Chinese and Japanese put no spaces between words, so each character stands for one.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// English function words: Snowball's list with its modal verbs, and what an apostrophe leaves.
const STOP_WORDS: &str = "\
    a about above after again against all also am an and any are as at be because been before \
    being below between both but by can cannot could d did do does doing don down during each few \
    for from further had has have having he her here hers herself him himself his how i if in into \
    is it its itself just ll m may me might more most must my myself no nor not now of off on once \
    only or other ought our ours ourselves out over own please re s same shall she should so some \
    such t than that the their theirs them themselves then there these they this those through to \
    too under until up us ve very was we were what when where which while who whom why will with \
    would you your yours yourself yourselves";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_come_apart_in_every_spelling() {
        let found: Vec<_> = words("getHTTPProxy_v2 users.list-URLs 商品").collect();
        assert_eq!(found, ["get", "HTTP", "Proxy", "v2", "users", "list", "URLs", "商", "品"]);
    }

    #[test]
    fn forms_of_a_word_share_a_term_and_filler_has_none() {
        assert_eq!(term("Refunded"), term("refunds"));
        assert_eq!(term("The"), None);
    }
}
