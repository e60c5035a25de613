//! Path templates, and the paths that queries quote.

use super::words::is_among;

/// A path in a query, with or without its method: `POST /repos/acme/app/issues`.
pub(super) struct Route<'a> {
    method: Option<&'a str>,
    segments: Vec<&'a str>,
}

impl<'a> Route<'a> {
    pub(super) fn quoted_in(query: &'a str) -> Option<Self> {
        let mut method = None;
        for word in query.split_whitespace().map(|word| word.trim_matches(['`', '"', '\''])) {
            if word.starts_with('/') {
                let path = word.split_once('?').map_or(word, |(path, _)| path);
                return Some(Self { method, segments: segments(path).collect() });
            }
            method = is_among(word, "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY").then_some(word);
        }
        None
    }

    /// If this is a route of the operation, how many segments it spells exactly as the template.
    pub(super) fn closeness(&self, method: &str, template: &str) -> Option<usize> {
        if self.method.is_some_and(|asked| !asked.eq_ignore_ascii_case(method)) {
            return None;
        }
        let mut expected = segments(template);
        let mut same = 0;
        for given in &self.segments {
            match expected.next()? {
                segment if segment.eq_ignore_ascii_case(given) => same += 1,
                segment if is_variable(segment) => {}
                _ => return None,
            }
        }
        // A template of nothing but variables would claim every path of its length.
        (expected.next().is_none() && (same > 0 || self.segments.is_empty())).then_some(same)
    }
}

pub(super) fn segments(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

pub(super) fn is_variable(segment: &str) -> bool {
    segment.starts_with('{')
}

/// Whether a template addresses one item of a collection.
pub(super) fn ends_in_variable(template: &str) -> bool {
    segments(template).next_back().is_some_and(is_variable)
}

/// The part of a template before a variable: `/pets` for `id` in `/pets/{id}/toys`.
pub(super) fn above<'a>(template: &'a str, variable: &str) -> Option<&'a str> {
    let (before, _) = template.split_once(&format!("{{{variable}}}"))?;
    Some(before.trim_end_matches('/'))
}

/// The text of a template that names resources: no variables, and no `/api/v1`.
pub(super) fn resources(template: &str) -> impl DoubleEndedIterator<Item = &str> {
    let is_version = |segment: &str| {
        segment.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
    };
    segments(template)
        .map(|segment| segment.split_once('{').map_or(segment, |(literal, _)| literal))
        .filter(move |&literal| !is_among(literal, "api rest") && !is_version(literal))
        .filter(|literal| !literal.is_empty())
}
