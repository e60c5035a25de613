//! What a query asks for, in the catalog's own terms.

use super::postings::{Postings, TermId};
use super::verbs::Action;
use super::words::{self, is_among};

const MAX_TERMS: usize = 32;
/// The term for the `/me` under which many APIs keep the caller's own things. No word stems to it.
pub(super) const OWN: &str = "/me";
/// What a synonym or a partial match is worth at most, beside the word itself.
const INEXACT: f32 = 0.7;
/// Shorter pieces of words meet by chance.
const MIN_OVERLAP: usize = 4;

pub(super) struct Query {
    /// What its first verb asks for.
    pub(super) action: Option<Action>,
    /// For each word, the terms that can stand for it, and their weights.
    pub(super) words: Vec<Vec<(TermId, f32)>>,
}

impl Query {
    pub(super) fn parse(text: &str, postings: &Postings) -> Self {
        let verb = words::words(text).find_map(|word| Some((word, Action::asked_by(word)?)));
        let mut terms: Vec<(String, Option<String>)> = Vec::new();
        for word in words::spellings(text) {
            let term = if is_among(word, "my mine") { Some(OWN.into()) } else { words::term(word) };
            let Some(term) = term.filter(|term| terms.iter().all(|(seen, _)| seen != term)) else {
                continue;
            };
            let action = verb.filter(|&(verb, _)| verb == word).map(|(_, action)| action);
            terms.push((term, action.and_then(|action| words::term(action.usual_verb()))));
            if terms.len() == MAX_TERMS {
                break;
            }
        }
        let words = terms.iter().map(|(term, synonym)| choices(term, synonym.as_deref(), postings));
        Self { action: verb.map(|(_, action)| action), words: words.collect() }
    }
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
