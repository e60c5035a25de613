//! One tool in the index, and how well its shape suits a query.

use super::postings::{Builder, Field, TermId};
use super::query::{self, Query};
use super::route::{self, Route};
use super::suppliers::{self, Listing};
use super::verbs::{self, Action};
use super::{Document, words};

/// A description says what a tool does first, and goes on to permissions and caveats.
const MAX_TEXT_BYTES: usize = 1024;
/// What each word of a path costs that the query does not have. APIs repeat a plain operation
/// under many parents, and whoever wants one of those names the parent.
const UNASKED_RESOURCE: f32 = 0.1;
/// What each required id costs: of two ways to one thing, the shorter needs less to be found out.
const REQUIRED_ID: f32 = 0.05;
/// The factor for a summary that the query has in full, as "Merge a pull request".
const WHOLE_TITLE: f32 = 1.3;
const DEPRECATED: f32 = 0.7;

/// What is kept of a document besides its postings.
pub(super) struct Tool {
    name: Box<str>,
    pub(super) source: usize,
    id: Option<Box<str>>,
    method: Option<Box<str>>,
    pub(super) path: Option<Box<str>>,
    /// The terms of the tool's summary.
    title: Box<[TermId]>,
    /// The terms of the tool's path.
    pub(super) resources: Box<[TermId]>,
    /// The required arguments that identify something.
    pub(super) ids: Box<[Box<str>]>,
    action: Option<Action>,
    pub(super) listing: Option<Listing>,
    pub(super) deprecated: bool,
}

impl Tool {
    pub(super) fn index(document: &Document<'_>, source: usize, postings: &mut Builder) -> Self {
        postings.start_document();
        postings.add_text(Field::Name, document.id.unwrap_or(document.name));
        let summary = words::opening(document.summary, MAX_TEXT_BYTES);
        if !is_excerpt(summary, document.description) {
            postings.add_text(Field::Summary, summary);
        }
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
            title: words::words(summary).filter_map(|word| postings.word(word)).collect(),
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

    pub(super) fn named_by(&self, query: &str, route: Option<&Route<'_>>) -> Option<Named> {
        if self.name.eq_ignore_ascii_case(query) {
            Some(Named::Name)
        } else if self.id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(query)) {
            Some(Named::Id)
        } else {
            let closeness = route?.closeness(self.method.as_ref()?, self.path.as_ref()?)?;
            Some(Named::Route { closeness })
        }
    }

    /// The factor on the tool's score for all that BM25F cannot see.
    pub(super) fn fit(&self, query: &Query) -> f32 {
        let unasked = self.resources.iter().filter(|&&term| !query.has(term)).count();
        let burden = UNASKED_RESOURCE * unasked as f32 + REQUIRED_ID * self.ids.len() as f32;
        let is_quoted = self.title.len() > 1 && self.title.iter().all(|&term| query.has(term));
        let title = if is_quoted { WHOLE_TITLE } else { 1.0 };
        let currency = if self.deprecated { DEPRECATED } else { 1.0 };
        verbs::fit(query.action, self.action) * title * currency / (1.0 + burden)
    }
}

/// Whether a summary is only the description's first sentence, as it is where none was written.
/// That is no title, and its words must not count twice.
fn is_excerpt(summary: &str, description: &str) -> bool {
    let is_sentence = summary.ends_with(|last: char| !last.is_alphanumeric());
    let mut rest = description.split_whitespace();
    let mut words = summary.trim_end_matches('…').split_whitespace();
    words.all(|word| rest.next().is_some_and(|same| same.starts_with(word)))
        && (is_sentence || rest.next().is_none())
}

/// How a query names a tool outright, from the least certain way to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Named {
    Route { closeness: usize },
    Id,
    Name,
}
