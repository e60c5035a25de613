//! Which reads give the ids that a tool needs, judged by the shape of paths and names.

use super::tool::Tool;
use super::words::{self, is_among};
use super::{Document, Index, route};

const MAX_SUPPLIERS: usize = 3;
/// The last words of arguments that identify something: `movie_id`, `issueNumber`.
const ID_WORDS: &str = "id ids uuid guid gid sid key number slug sha";
/// Variables whose values no list of "names" or "paths" would give.
const VAGUE_WORDS: &str = "name path type value";
const SEARCH_WORDS: &str = "search find lookup query";
const LIST_WORDS: &str = "list get all json";

/// The required arguments that identify something: those in the path first, outermost first.
pub(super) fn required_ids(document: &Document<'_>) -> Box<[Box<str>]> {
    let required = document.arguments.iter().filter(|(_, required)| *required);
    let mut ids: Vec<_> = required
        .map(|&(name, _)| (document.path.and_then(|path| route::above(path, name)), name))
        .filter(|(above, name)| {
            above.is_some()
                || words::words(name).last().is_some_and(|word| is_among(word, ID_WORDS))
        })
        .collect();
    ids.sort_by_key(|(above, _)| above.map_or(usize::MAX, str::len));
    ids.into_iter().map(|(_, name)| name.into()).collect()
}

/// What a read returns many of.
pub(super) struct Listing {
    noun: Box<str>,
    kind: Kind,
}

/// From the surest supplier to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// The path just above the id.
    Collection,
    Search,
    List,
}

impl Listing {
    pub(super) fn of(document: &Document<'_>) -> Option<Self> {
        if !document.is_read || document.path.is_some_and(route::ends_in_variable) {
            return None;
        }
        let words: Vec<_> = match document.path {
            Some(path) => route::resources(path).flat_map(words::words).collect(),
            None => words::words(document.name).collect(),
        };
        let is_verb = |word| is_among(word, SEARCH_WORDS) || is_among(word, LIST_WORDS);
        let is_search = words.iter().any(|word| is_among(word, SEARCH_WORDS));
        Some(Self {
            noun: words::term(words.iter().rfind(|word| !is_verb(word))?)?.into(),
            kind: if is_search { Kind::Search } else { Kind::List },
        })
    }
}

impl Index {
    /// The visible reads that supply one argument of a tool, best first.
    pub(super) fn suppliers(
        &self,
        tool: &Tool,
        argument: &str,
        visible: &dyn Fn(usize) -> bool,
    ) -> Vec<usize> {
        let collection = tool.path.as_deref().and_then(|path| route::above(path, argument));
        let noun = noun(argument, collection);
        let rank = |(number, read): (usize, &Tool)| {
            let listing = read.listing.as_ref().filter(|_| read.source == tool.source)?;
            let path = read.path.as_deref().map(|path| path.trim_end_matches('/'));
            let is_above = collection.is_some() && path == collection;
            // A read that wants this id, or others that the caller has no use for, is no help.
            let is_usable = || read.ids.iter().all(|id| **id != *argument && tool.ids.contains(id));
            let kind = if is_above { Kind::Collection } else { listing.kind };
            let order = (kind, read.deprecated, read.resources.len());
            (is_above || (noun.as_deref() == Some(&listing.noun) && is_usable()))
                .then_some((order, number))
        };
        let mut found: Vec<_> = self.tools.iter().enumerate().filter_map(rank).collect();
        found.sort_unstable();
        found.retain(|&(_, number)| visible(number));
        // Beside the collection itself, other lists of the noun are mostly of other things: the
        // comments on commits, say, and not those on issues.
        if found.first().is_some_and(|((kind, ..), _)| *kind == Kind::Collection) {
            found.retain(|((kind, ..), _)| *kind != Kind::List);
        }
        found.into_iter().map(|(_, number)| number).take(MAX_SUPPLIERS).collect()
    }
}

/// What an argument identifies: `movie` for `movie_id`, or for a bare `id` under `/movies`.
fn noun(argument: &str, collection: Option<&str>) -> Option<String> {
    let is_noun = |word: &&str| !is_among(word, ID_WORDS) && !is_among(word, VAGUE_WORDS);
    let named = words::words(argument).filter(is_noun).last();
    let placed = || words::words(route::resources(collection?).next_back()?).last();
    words::term(named.or_else(placed)?)
}
