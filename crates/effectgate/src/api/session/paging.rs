//! Cutting lists into pages.

use std::str::FromStr;

use effectgate_core::error::{Code, Error, error};

pub(super) const DEFAULT_PAGE: usize = 100;
pub(super) const MAX_PAGE: usize = 1000;

pub(super) fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
}

/// Keeps the first `limit`, and gives the cursor for the rest if there were more.
pub(super) fn cut_page<T>(
    items: &mut Vec<T>,
    limit: usize,
    cursor: impl Fn(&T) -> String,
) -> Option<String> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    items.last().filter(|_| has_more).map(cursor)
}

pub(super) fn parse_cursor<T: FromStr>(cursor: Option<String>) -> Result<Option<T>, Error> {
    let bad = |_| error(Code::BadRequest, "`cursor` is not the `next_cursor` of an earlier page");
    cursor.map(|cursor| cursor.parse().map_err(bad)).transpose()
}
