//! Finds the tools that a query asks for, among thousands.
//!
//! A tool that the query names, by name, operation id or route, comes first. The rest are ranked by
//! BM25F over their words, then by whether they do what the query's verb asks, and by how little
//! of their path the query leaves unexplained.

mod postings;
mod query;
mod route;
mod suppliers;
mod tool;
mod verbs;
mod words;

use std::collections::HashMap;

use self::postings::{Builder, Postings};
use self::query::Query;
use self::route::Route;
use self::tool::{Named, Tool};

const MAX_QUERY_BYTES: usize = 1024;

/// What search is told of one tool.
pub(crate) struct Document<'a> {
    /// The tool's name, which may be cut and end in a hash.
    pub(crate) name: &'a str,
    pub(crate) source: &'a str,
    /// The tool's `operationId`.
    pub(crate) id: Option<&'a str>,
    pub(crate) method: Option<&'a str>,
    pub(crate) path: Option<&'a str>,
    pub(crate) summary: &'a str,
    pub(crate) description: &'a str,
    pub(crate) tags: Vec<&'a str>,
    /// Each argument's name, and whether it is required.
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
        let scored = self.tools.iter().zip(self.postings.scores(&query.words));
        let hits = scored.enumerate().filter_map(|(document, (tool, score))| {
            let named = tool.named_by(text, route.as_ref());
            let is_hit = score > 0.0 || named.is_some();
            is_hit.then(|| Hit { document, named, score: score * tool.fit(&query) })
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

#[cfg(test)]
mod tests;
