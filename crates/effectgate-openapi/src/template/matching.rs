//! Holding a request's path and query against a template.
//!
//! Nothing here allocates or backtracks: every operation of a source is tried for each request.

use super::{Component, Piece, Template};

/// The weight of a segment without a variable.
pub(crate) const LITERAL: usize = usize::MAX;

/// Is told of each variable, and of its text with the escapes still in it.
type Found<'f, 't, 'r> = &'f mut dyn FnMut(&'t str, &'r str);

/// Takes a template's text off the start of a request's.
type Strip = for<'r> fn(&'r str, &str) -> Option<&'r str>;

impl Template {
    /// None if `path` does not match, or else whether the two agree on a trailing slash too.
    pub(crate) fn match_path<'t, 'r>(
        &'t self,
        path: &'r str,
        found: Found<'_, 't, 'r>,
    ) -> Option<bool> {
        let segments = self.without_trailing_slash();
        let mut rest = path;
        for segment in segments {
            rest = match segment.0.as_slice() {
                [Piece::Text(text)] => strip_segment(rest, text)?,
                _ => {
                    let rest = rest.strip_prefix('/')?;
                    let (own, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                    segment.matches(own, found).then_some(rest)?
                }
            };
        }
        let ends_in_slash = segments.len() < self.segments.len();
        matches!(rest, "" | "/").then_some(ends_in_slash != rest.is_empty())
    }

    /// For each pair that is written into the template, where among `pairs` it first stands.
    pub(crate) fn match_query<'t, 'r>(
        &'t self,
        pairs: impl Iterator<Item = &'r str> + Clone,
        found: Found<'_, 't, 'r>,
    ) -> impl Iterator<Item = Option<usize>> {
        self.query.iter().map(move |part| {
            pairs.clone().position(|pair| match part.0.as_slice() {
                // Clients write a flag as `uploads` or as `uploads=`.
                [Piece::Text(text)] => is_same(flag(pair), flag(text)),
                _ => part.matches(pair, found),
            })
        })
    }

    /// How much each segment says: [`LITERAL`], or else the length of the text around its variables.
    pub(crate) fn weights(&self) -> impl Iterator<Item = usize> {
        self.without_trailing_slash().iter().map(|segment| {
            let lengths = segment.0.iter().map(|piece| match piece {
                Piece::Text(text) => text.len(),
                Piece::Variable(_) => 0,
            });
            if segment.variables().next().is_none() { LITERAL } else { lengths.sum() }
        })
    }

    fn without_trailing_slash(&self) -> &[Component] {
        match self.segments.split_last() {
            Some((Component(last), others)) if last.is_empty() => others,
            _ => &self.segments,
        }
    }
}

/// What follows a server's path in `path`, and the number of segments before that.
pub(crate) fn after_base<'r>(path: &'r str, base: &str) -> Option<(&'r str, usize)> {
    let mut segments = base.trim_end_matches('/').split('/').skip(1);
    segments.try_fold((path, 0), |(rest, count), it| Some((strip_segment(rest, it)?, count + 1)))
}

impl Component {
    fn matches<'t, 'r>(&'t self, raw: &'r str, found: Found<'_, 't, 'r>) -> bool {
        // The template's own spelling is tried first: in `x:y%3Az`, only one colon separates.
        let ways: [Strip; 2] = [|raw, text| raw.strip_prefix(text), strip_decoded];
        let way = ways.into_iter().find(|way| self.divide(raw, *way, &mut |_, _| ()).is_some());
        way.is_some_and(|way| self.divide(raw, way, found).is_some())
    }

    /// Places each text as far right as it can stand, so `{name}.{type}` divides at the last dot.
    fn divide<'t, 'r>(
        &'t self,
        raw: &'r str,
        strip: Strip,
        found: Found<'_, 't, 'r>,
    ) -> Option<()> {
        let (mut rest, pieces) = match self.0.as_slice() {
            [Piece::Text(text), others @ ..] => (strip(raw, text)?, others),
            all => (raw, all),
        };
        let mut fill = |name, value| is_value(value).then(|| found(name, value));
        let mut waiting = None;
        for piece in pieces.iter().rev() {
            let (at, value) = match piece {
                Piece::Text(text) => places(rest).rev().find_map(|at| {
                    let after = strip(&rest[at..], text)?;
                    (after.is_empty() == waiting.is_none()).then_some((at, after))
                })?,
                // Only the mark of a `label` or a `matrix` tells where one variable follows another.
                Piece::Variable(_) if waiting.is_some() => {
                    rest.rfind(['.', ';']).map(|at| (at, &rest[at..]))?
                }
                Piece::Variable(_) => (rest.len(), ""),
            };
            if let Some(name) = waiting.take() {
                fill(name, value)?;
            }
            if let Piece::Variable(name) = piece {
                waiting = Some(name.as_str());
            }
            rest = &rest[..at];
        }
        match waiting {
            Some(name) => fill(name, rest),
            None => rest.is_empty().then_some(()),
        }
    }
}

/// Whether this may fill a variable: anything else would lead to another path.
fn is_value(raw: &str) -> bool {
    !["", ".", ".."].iter().any(|text| is_same(raw, text))
}

fn flag(pair: &str) -> &str {
    pair.strip_suffix('=').filter(|name| !name.contains('=')).unwrap_or(pair)
}

fn is_same(raw: &str, text: &str) -> bool {
    strip_decoded(raw, text) == Some("")
}

/// Takes `/text` off a path. A slash in the path is never the `%2F` of a text.
fn strip_segment<'r>(path: &'r str, text: &str) -> Option<&'r str> {
    let path = path.strip_prefix('/')?;
    strip_decoded(path, text).filter(|rest| !path[..path.len() - rest.len()].contains('/'))
}

/// Takes `text` off the start of `raw`, whatever either of them has escaped.
fn strip_decoded<'r>(raw: &'r str, text: &str) -> Option<&'r str> {
    let (mut ours, mut theirs) = (text.as_bytes(), raw.as_bytes());
    while let Some((wanted, after)) = next_byte(ours) {
        (ours, theirs) = (after, next_byte(theirs).filter(|(byte, _)| *byte == wanted)?.1);
    }
    raw.get(raw.len() - theirs.len()..)
}

fn next_byte(bytes: &[u8]) -> Option<(u8, &[u8])> {
    match escape(bytes) {
        Some(byte) => Some((byte, &bytes[3..])),
        None => bytes.split_first().map(|(byte, rest)| (*byte, rest)),
    }
}

/// The byte that `bytes` start with, if it is escaped.
fn escape(bytes: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *bytes else { return None };
    let digit = |byte| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? * 16 + digit(low)?).ok()
}

/// The offsets that cut through neither a character nor an escape.
fn places(raw: &str) -> impl DoubleEndedIterator<Item = usize> {
    let starts_escape = |at: usize| escape(&raw.as_bytes()[at..]).is_some();
    let offsets = raw.char_indices().map(|(at, _)| at);
    offsets.filter(move |at| !(at.saturating_sub(2)..*at).any(starts_escape))
}
