//! BM25F: which documents have a term, and how much it says of each.
//!
//! See Robertson and Zaragoza, "The Probabilistic Relevance Framework: BM25 and Beyond" (2009).

use std::collections::HashMap;

use super::words;

/// How soon repeats of a term stop counting.
const K1: f32 = 1.2;
/// How far a long field dilutes its terms.
const B: f32 = 0.75;

/// A term's number in the vocabulary.
pub(super) type TermId = usize;

/// Where in a document a term stands.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Name,
    Summary,
    Path,
    Tags,
    Description,
    Arguments,
}

const FIELDS: usize = Field::Arguments as usize + 1;

impl Field {
    /// What names a tool says more of it than what is mentioned in passing.
    fn weight(self) -> f32 {
        match self {
            Self::Summary => 2.0,
            Self::Name | Self::Path | Self::Tags | Self::Description => 1.0,
            Self::Arguments => 0.5,
        }
    }
}

/// The inverted index.
pub(super) struct Postings {
    /// By [`TermId`].
    terms: Box<[Term]>,
    documents: usize,
}

struct Term {
    text: Box<str>,
    postings: Box<[Posting]>,
}

#[derive(Clone, Copy)]
struct Posting {
    document: u32,
    /// The weighted frequency, saturated: from 0 to 1.
    strength: f32,
}

impl Postings {
    pub(super) fn vocabulary(&self) -> impl Iterator<Item = (TermId, &str)> {
        self.terms.iter().map(|term| &*term.text).enumerate()
    }

    /// The inverse document frequency, in the form that is never negative.
    pub(super) fn rarity(&self, term: TermId) -> f32 {
        let having = self.terms[term].postings.len() as f32;
        ((self.documents as f32 - having + 0.5) / (having + 0.5)).ln_1p()
    }

    /// Every document's score for some words. A word is a choice of weighted terms, of which only
    /// the best counts in each document.
    pub(super) fn scores(&self, words: &[Vec<(TermId, f32)>]) -> Vec<f32> {
        let mut scores = vec![0.0; self.documents];
        let mut best = vec![0.0_f32; self.documents];
        for choices in words {
            for &(term, weight) in choices {
                for posting in &self.terms[term].postings {
                    let best = &mut best[posting.document as usize];
                    *best = best.max(weight * posting.strength);
                }
            }
            for (score, best) in scores.iter_mut().zip(&mut best) {
                *score += std::mem::take(best);
            }
        }
        scores
    }
}

/// Collects documents. Nothing can be weighed until the average length of each field is known.
#[derive(Default)]
pub(super) struct Builder {
    ids: HashMap<String, TermId>,
    /// Stemming is the slow step, and descriptions repeat a few thousand words.
    stemmed: HashMap<Box<str>, Option<TermId>>,
    /// By [`TermId`], in order of document.
    occurrences: Vec<Vec<(u32, Field)>>,
    lengths: Vec<[f32; FIELDS]>,
}

impl Builder {
    /// The number of a word's term, if it has one.
    pub(super) fn word(&mut self, word: &str) -> Option<TermId> {
        if let Some(&known) = self.stemmed.get(word) {
            return known;
        }
        let id = words::term(word).map(|term| self.term(term));
        self.stemmed.insert(word.into(), id);
        id
    }

    /// The number of a term.
    pub(super) fn term(&mut self, term: String) -> TermId {
        *self.ids.entry(term).or_insert_with(|| {
            self.occurrences.push(Vec::new());
            self.occurrences.len() - 1
        })
    }

    /// Starts the next document, to which `add` and `add_text` then add.
    pub(super) fn start_document(&mut self) {
        self.lengths.push([0.0; FIELDS]);
    }

    pub(super) fn add_text(&mut self, field: Field, text: &str) {
        for word in words::spellings(text) {
            if let Some(term) = self.word(word) {
                self.add(field, term);
            }
        }
    }

    pub(super) fn add(&mut self, field: Field, term: TermId) {
        if let Some((lengths, earlier)) = self.lengths.split_last_mut() {
            lengths[field as usize] += 1.0;
            self.occurrences[term].push((earlier.len() as u32, field));
        }
    }

    pub(super) fn finish(self) -> Postings {
        // Among those that have the field, so that a source without it does not penalise the rest.
        let averages: [f32; FIELDS] = std::array::from_fn(|field| {
            let lengths = self.lengths.iter().map(|lengths| lengths[field]);
            lengths.clone().sum::<f32>() / lengths.filter(|&length| length > 0.0).count() as f32
        });
        let weigh = |&(document, field): &(u32, Field)| {
            let length = self.lengths[document as usize][field as usize] / averages[field as usize];
            field.weight() / (1.0 - B + B * length)
        };
        let posting = |in_one_document: &[(u32, Field)]| {
            let frequency: f32 = in_one_document.iter().map(weigh).sum();
            Posting { document: in_one_document[0].0, strength: frequency / (K1 + frequency) }
        };

        let mut texts: Vec<_> = self.ids.into_iter().collect();
        texts.sort_unstable_by_key(|&(_, id)| id);
        let terms = texts.into_iter().zip(self.occurrences).map(|((text, _), occurrences)| Term {
            text: text.into(),
            postings: occurrences.chunk_by(|a, b| a.0 == b.0).map(posting).collect(),
        });
        Postings { terms: terms.collect(), documents: self.lengths.len() }
    }
}
