//! Finds the tools that a query asks for, among thousands.
//!
//! A tool that the query names, by name, operation id or route, comes first. The rest are ranked by
//! BM25F over their words, then by whether they do what the query's verb asks, and by how little
//! of their path the query leaves unexplained.

mod postings;
mod query;
mod route;
mod suppliers;
mod verbs;
mod words;

use std::collections::HashMap;

use self::postings::{Builder, Field, Postings, TermId};
use self::query::Query;
use self::route::Route;
use self::suppliers::Listing;
use self::verbs::Action;

const MAX_QUERY_BYTES: usize = 1024;
/// A description says what a tool does first, and goes on to permissions and caveats.
const MAX_TEXT_BYTES: usize = 1024;
/// What each word of a path costs that the query does not have. APIs repeat a plain operation
/// under many parents, and whoever wants one of those names the parent.
const UNASKED_RESOURCE: f32 = 0.1;
const DEPRECATED: f32 = 0.7;

/// What search is told of one tool.
pub(crate) struct Document<'a> {
    /// The tool's name, which may be cut and end in a hash.
    pub(crate) name: &'a str,
    pub(crate) source: &'a str,
    /// Its `operationId`.
    pub(crate) id: Option<&'a str>,
    pub(crate) method: Option<&'a str>,
    pub(crate) path: Option<&'a str>,
    pub(crate) summary: &'a str,
    pub(crate) description: &'a str,
    pub(crate) tags: Vec<&'a str>,
    /// Each name, and whether it is required.
    pub(crate) arguments: Vec<(&'a str, bool)>,
    pub(crate) is_read: bool,
    pub(crate) deprecated: bool,
}

/// The searchable form of a catalog.
pub(crate) struct Index {
    tools: Box<[Tool]>,
    postings: Postings,
}

impl Index {
    /// Documents are numbered in this order, from 0.
    pub(crate) fn build<'a>(documents: impl Iterator<Item = Document<'a>>) -> Self {
        let mut postings = Builder::default();
        let mut sources = HashMap::new();
        let tools = documents.map(|document| {
            let next = sources.len();
            let source = *sources.entry(document.source).or_insert(next);
            Tool::index(&document, source, &mut postings)
        });
        Self { tools: tools.collect(), postings: postings.finish() }
    }

    /// The visible documents that match, best first. Equals keep their order.
    pub(crate) fn search(
        &self,
        query: &str,
        limit: usize,
        visible: &dyn Fn(usize) -> bool,
    ) -> Vec<usize> {
        let ranked = self.rank(words::opening(query, MAX_QUERY_BYTES).trim());
        let mut ranked = ranked.into_iter().filter(|hit| visible(hit.document));
        let Some(best) = ranked.next() else { return Vec::new() };

        // Whoever describes a task seldom has its ids yet, so the call that starts it comes next.
        let tool = &self.tools[best.document];
        let outermost = tool.ids.first().filter(|_| best.named.is_none());
        let supplier = outermost.and_then(|id| self.suppliers(tool, id, visible).first().copied());
        let rest = ranked.map(|hit| hit.document).filter(|&other| Some(other) != supplier);
        [best.document].into_iter().chain(supplier).chain(rest).take(limit).collect()
    }

    /// A document's required ids, each with the visible reads that supply it, best first. An id
    /// that none supplies is left out.
    pub(crate) fn needs(
        &self,
        document: usize,
        visible: &dyn Fn(usize) -> bool,
    ) -> Vec<(String, Vec<usize>)> {
        let Some(tool) = self.tools.get(document) else { return Vec::new() };
        let needs = tool.ids.iter().map(|id| (id.to_string(), self.suppliers(tool, id, visible)));
        needs.filter(|(_, suppliers)| !suppliers.is_empty()).collect()
    }

    fn rank(&self, text: &str) -> Vec<Hit> {
        let route = Route::quoted_in(text);
        let query = Query::parse(text, &self.postings);
        let mut asked: Vec<_> = query.words.iter().flatten().map(|&(term, _)| term).collect();
        asked.sort_unstable();

        let scored = self.tools.iter().zip(self.postings.scores(&query.words));
        let hits = scored.enumerate().filter_map(|(document, (tool, score))| {
            let named = tool.named_by(text, route.as_ref());
            let is_hit = score > 0.0 || named.is_some();
            is_hit.then(|| Hit { document, named, score: score * tool.fit(query.action, &asked) })
        });
        let mut hits: Vec<_> = hits.collect();
        hits.sort_by(|a, b| b.named.cmp(&a.named).then(b.score.total_cmp(&a.score)));
        hits
    }
}

struct Hit {
    document: usize,
    named: Option<Named>,
    score: f32,
}

/// How a query names a tool outright, from the least certain way to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Named {
    ByRoute { closeness: usize },
    ById,
    ByName,
}

/// What is kept of a document besides its postings.
struct Tool {
    name: Box<str>,
    source: usize,
    id: Option<Box<str>>,
    method: Option<Box<str>>,
    path: Option<Box<str>>,
    /// The terms of its path.
    resources: Box<[TermId]>,
    /// The required arguments that identify something.
    ids: Box<[Box<str>]>,
    action: Option<Action>,
    listing: Option<Listing>,
    deprecated: bool,
}

impl Tool {
    fn index(document: &Document<'_>, source: usize, postings: &mut Builder) -> Self {
        postings.start_document();
        postings.add_text(Field::Name, document.id.unwrap_or(document.name));
        postings.add_text(Field::Summary, words::opening(document.summary, MAX_TEXT_BYTES));
        let description = words::opening(document.description, MAX_TEXT_BYTES);
        // The words of a link's target are about the vendor's site.
        for text in description.split([' ', '\n', '(']).filter(|text| !text.contains("://")) {
            postings.add_text(Field::Description, text);
        }
        for tag in document.tags.iter().chain([&document.source]) {
            postings.add_text(Field::Tags, tag);
        }
        for (argument, _) in &document.arguments {
            postings.add_text(Field::Arguments, argument);
        }

        let path = document.path.unwrap_or_default();
        let resources = route::resources(path).flat_map(words::words).filter_map(|word| {
            let term = match word {
                "me" => postings.term(query::OWN.into()),
                _ => postings.word(word)?,
            };
            postings.add(Field::Path, term);
            Some(term)
        });
        Self {
            name: document.name.into(),
            source,
            id: document.id.map(Box::from),
            method: document.method.map(Box::from),
            path: document.path.map(Box::from),
            resources: resources.collect(),
            ids: suppliers::required_ids(document),
            action: Action::done_by(
                document.method,
                document.is_read,
                route::ends_in_variable(path),
            ),
            listing: Listing::of(document),
            deprecated: document.deprecated,
        }
    }

    fn named_by(&self, query: &str, route: Option<&Route<'_>>) -> Option<Named> {
        if self.name.eq_ignore_ascii_case(query) {
            Some(Named::ByName)
        } else if self.id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(query)) {
            Some(Named::ById)
        } else {
            let closeness = route?.closeness(self.method.as_ref()?, self.path.as_ref()?)?;
            Some(Named::ByRoute { closeness })
        }
    }

    /// The factor on its score for all that BM25F cannot see. `asked` is sorted.
    fn fit(&self, action: Option<Action>, asked: &[TermId]) -> f32 {
        let unasked = self.resources.iter().filter(|term| asked.binary_search(term).is_err());
        let plainness = 1.0 / (1.0 + UNASKED_RESOURCE * unasked.count() as f32);
        let currency = if self.deprecated { DEPRECATED } else { 1.0 };
        action.map_or(1.0, |action| action.fit(self.action)) * plainness * currency
    }
}
