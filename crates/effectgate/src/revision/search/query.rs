//! What a query asks for, in the catalog's own terms.

use std::collections::HashSet;

use super::postings::{Postings, TermId};
use super::verbs::Action;
use super::words::{self, is_among};

const MAX_TERMS: usize = 32;
/// The term for the `/me` under which many APIs keep the caller's own things. No word stems to it.
pub(super) const OWN: &str = "/me";
/// What a synonym or a partial match is worth at most, beside the word itself.
const INEXACT: f32 = 0.7;
/// What the verb is worth as a word, since it counts again as an action.
const VERB: f32 = 0.5;
/// Shorter pieces of words meet by chance.
const MIN_OVERLAP: usize = 4;

pub(super) struct Query {
    /// What the query's first verb asks for.
    pub(super) action: Option<Action>,
    /// For each word, the terms that can stand for it, and their weights.
    pub(super) words: Vec<Vec<(TermId, f32)>>,
    /// All the query's terms, sorted.
    terms: Vec<TermId>,
}

impl Query {
    pub(super) fn parse(text: &str, postings: &Postings) -> Self {
        let verb = words::words(text).find_map(|word| Some((word, Action::asked_by(word)?)));
        let mut seen = HashSet::new();
        let words = words::spellings(text).filter_map(|word| {
            let term = if is_among(word, "my mine") { OWN.into() } else { words::term(word)? };
            seen.insert(term.clone()).then(|| match verb {
                Some((verb, action)) if verb == word => verb_choices(&term, action, postings),
                _ => choices(&term, None, postings),
            })
        });
        let words: Vec<_> = words.take(MAX_TERMS).collect();
        let mut terms: Vec<_> = words.iter().flatten().map(|&(term, _)| term).collect();
        terms.sort_unstable();
        Self { action: verb.map(|(_, action)| action), words, terms }
    }

    /// Whether a term stands for one of its words.
    pub(super) fn has(&self, term: TermId) -> bool {
        self.terms.binary_search(&term).is_ok()
    }
}

fn verb_choices(term: &str, action: Action, postings: &Postings) -> Vec<(TermId, f32)> {
    let choices = choices(term, words::term(action.usual_verb()).as_deref(), postings);
    choices.into_iter().map(|(term, weight)| (term, VERB * weight)).collect()
}

fn choices(term: &str, synonym: Option<&str>, postings: &Postings) -> Vec<(TermId, f32)> {
    let mut choices = Vec::new();
    // A rare relative of a common word must not outweigh the word.
    let mut ceiling = f32::INFINITY;
    for (id, known) in postings.vocabulary() {
        if known == term {
            ceiling = postings.rarity(id);
            choices.push((id, 1.0));
        } else if Some(known) == synonym {
            choices.push((id, INEXACT));
        } else if let Some(share) = overlap(term, known) {
            choices.push((id, INEXACT * share));
        }
    }
    for (id, weight) in &mut choices {
        *weight *= postings.rarity(*id).min(ceiling);
    }
    choices
}

/// How alike two terms are, if one starts or ends the other. That catches what a stemmer cannot:
/// abbreviations (`repo`, `repository`) and words run together (`webhook`, `hook`).
fn overlap(a: &str, b: &str) -> Option<f32> {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    let overlaps = short.len() >= MIN_OVERLAP && (long.starts_with(short) || long.ends_with(short));
    // Dice's coefficient.
    overlaps.then(|| 2.0 * short.len() as f32 / (short.len() + long.len()) as f32)
}
