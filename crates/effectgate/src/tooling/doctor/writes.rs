//! GETs that look like writes. As reads they would flow without approval, and might be sent twice.

use effectgate_core::policy::Selector;
use effectgate_openapi::Operation;
use heck::ToSnakeCase;

use super::{Check, Finding, applies, tools_of};
use crate::config::Config;
use crate::revision::catalog::Catalog;
use crate::source::tool::CatalogTool;

const WRITING: &str = "abort accept activate add approve assign cancel clear create deactivate \
    delete destroy disable enable execute flush generate kill logout modify pause publish purge \
    reboot register reject remove rename reset restart resume revoke rotate send set shutdown \
    start stop submit subscribe terminate uninstall unlock unsubscribe update";

/// As often nouns or adjectives, as in "Open issues". They count only before an article.
const PERHAPS_WRITING: &str = "archive block close complete exchange import invite lock mark merge \
    move open post push refund run share transfer trigger upload";

const READING: &str = "check count describe download fetch find get info list lookup query read \
    retrieve return search show view watch";

pub(super) fn by_get(config: &Config, catalog: &Catalog) -> Option<Finding> {
    let mut suspects = Vec::new();
    for (source, entry) in &config.file.sources {
        let with_effect =
            entry.tools.iter().filter(|(_, it)| it.effect.is_some() || it.read_when.is_some());
        let settled = Selector::new(with_effect.map(|(key, _)| &key.value));
        let tools = tools_of(catalog, &source.value.0);
        suspects.extend(tools.filter(|tool| is_suspect(tool) && !applies(&settled, tool)));
    }
    let line = |tool: &CatalogTool| {
        let route = tool.policy.route.as_ref().unwrap_or(&tool.policy.name);
        format!("{route}: {}", tool.adapter.info().summary)
    };
    let message = "these GETs look like writes, yet flow as reads, without approval; under the source's \
         `tools`, give each `effect: write`, or `effect: read` if it changes nothing";
    let items = suspects.into_iter().map(line);
    Finding::listing(Check::WriteLikeGet, message, items)
}

fn is_suspect(tool: &CatalogTool) -> bool {
    let about = tool.adapter.info();
    let (Some("GET"), Some(path)) = (about.method, about.path) else { return false };
    sounds_like_a_write(tool.adapter.search_terms().id.unwrap_or_default(), about.summary, path)
}

/// Whether `operation` is a GET that seems to change something.
pub fn is_write_like_get(operation: &Operation) -> bool {
    let id = operation.id().unwrap_or_default();
    operation.method() == "GET" && sounds_like_a_write(id, operation.summary(), operation.path())
}

/// The summary's verb decides if it is a known one. Otherwise the names do.
fn sounds_like_a_write(id: &str, summary: &str, path: &str) -> bool {
    // An operation without a summary is given its route as one, which would read as "get".
    let summary = if summary.starts_with("GET /") { "" } else { summary };
    match words(summary).as_slice() {
        [verb, ..] if is_form_of(verb, READING) => return false,
        [verb, _, ..] if is_form_of(verb, WRITING) => return true,
        [verb, next, ..] if is_form_of(verb, PERHAPS_WRITING) && is_in(next, "a an the") => {
            return true;
        }
        _ => {}
    }
    // In a name, a final "s" makes a noun: `/updates`.
    let opens_with_a_write = |name: &str| {
        let last = name.trim_end_matches('/').rsplit(['/', '.', ':']).next().unwrap_or_default();
        !last.contains('{') && words(last).first().is_some_and(|word| is_in(word, WRITING))
    };
    !words(id).iter().any(|word| is_in(word, READING))
        && (opens_with_a_write(id) || opens_with_a_write(path))
}

fn words(text: &str) -> Vec<String> {
    text.to_snake_case().split('_').map(str::to_owned).collect()
}

fn is_in(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Takes "deletes" and "pushes" too.
fn is_form_of(word: &str, verbs: &str) -> bool {
    ["", "s", "es"].iter().filter_map(|end| word.strip_suffix(end)).any(|stem| is_in(stem, verbs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verb_counts_wherever_it_stands_and_a_noun_does_not() {
        for (id, summary, path, expected) in [
            ("cancelOrder", "", "/a", true),
            ("orders/cancel-all", "", "/a", true),
            ("", "Publishes the draft", "/a", true),
            ("", "Open a dialog", "/a", true),
            ("", "", "/jobs/{id}/restart/", true),
            ("", "", "/auth.revoke", true),
            ("", "Open issues", "/issues/open", false),
            ("", "Updates", "/updates", false),
            ("", "Returns what a reset would do", "/reset", false),
            ("getDeleteStatus", "", "/delete", false),
            ("", "", "/ranges/{start}", false),
        ] {
            assert_eq!(sounds_like_a_write(id, summary, path), expected, "{id} {summary} {path}");
        }
    }
}
