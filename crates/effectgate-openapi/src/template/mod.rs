//! A described path, with its `{variables}` and any query that is written into it.

mod matching;

use std::collections::{HashMap, HashSet};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::error::Unusable;
pub(crate) use matching::{LITERAL, after_base};

/// What is escaped in the text of a path. A `%` is taken to start an escape already.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'|');

/// The escaped value of each variable.
pub(crate) type Values<'v> = HashMap<&'v str, String>;

pub(crate) struct Template {
    segments: Vec<Component>,
    query: Vec<Component>,
}

/// A segment of the path, or one `name=value` of the query.
struct Component(Vec<Piece>);

enum Piece {
    /// Escaped text.
    Text(String),
    Variable(String),
}

impl Template {
    pub(crate) fn parse(described: &str) -> Result<Self, Unusable> {
        // A fragment only serves to list several operations under one path and method.
        let target = described.split('#').next().unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = path.strip_prefix('/').unwrap_or(path);
        if path.split('/').any(is_dot_segment) {
            return Err(Unusable::Malformed("its path has a `.` or `..` segment"));
        }
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        Ok(Self {
            segments: path.split('/').map(Component::parse).collect::<Result<_, _>>()?,
            query: pairs.map(Component::parse).collect::<Result<_, _>>()?,
        })
    }

    /// Takes a segment `:name`, as web frameworks write it, for the variable of that name.
    pub(crate) fn adopt(&mut self, name: &str) {
        for Component(pieces) in &mut self.segments {
            if matches!(pieces.as_slice(), [Piece::Text(text)] if text.strip_prefix(':') == Some(name))
            {
                *pieces = vec![Piece::Variable(name.to_owned())];
            }
        }
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().chain(&self.query).flat_map(Component::variables)
    }

    /// The names in the query.
    pub(crate) fn query_names(&self) -> impl Iterator<Item = &str> {
        self.query.iter().filter_map(Component::name)
    }

    /// Drops each `name={variable}` from the query that only repeats a declared query parameter.
    pub(crate) fn leave_to_parameters(&mut self, declared: &HashSet<&str>) {
        self.query.retain(|pair| {
            pair.variables().next().is_none()
                || !pair.name().is_some_and(|it| declared.contains(it))
        });
    }

    /// The path, or else a variable whose segment would lead to another path.
    pub(crate) fn path(&self, values: &Values<'_>) -> Result<String, &str> {
        let mut path = String::new();
        for segment in &self.segments {
            let text = segment.expand(values);
            if let Some(variable) = segment.variables().next()
                && (text.is_empty() || is_dot_segment(&text))
            {
                return Err(variable);
            }
            path.extend(["/", &text]);
        }
        Ok(path)
    }

    /// Each `name=value` of the query.
    pub(crate) fn query(&self, values: &Values<'_>) -> impl Iterator<Item = String> {
        self.query.iter().map(|pair| pair.expand(values))
    }
}

impl Component {
    fn parse(mut rest: &str) -> Result<Self, Unusable> {
        let unbalanced = || Unusable::Malformed("its path has a brace without a variable");
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            if let Some(opened) = rest.strip_prefix('{') {
                let (name, after) = opened.split_once('}').ok_or_else(unbalanced)?;
                if name.is_empty() || name.contains('{') {
                    return Err(unbalanced());
                }
                pieces.push(Piece::Variable(name.to_owned()));
                rest = after;
            } else {
                let (text, after) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
                if text.contains('}') {
                    return Err(unbalanced());
                }
                pieces.push(Piece::Text(utf8_percent_encode(text, ESCAPED).to_string()));
                rest = after;
            }
        }
        Ok(Self(pieces))
    }

    fn name(&self) -> Option<&str> {
        match self.0.first()? {
            Piece::Text(text) => text.split('=').next(),
            Piece::Variable(_) => None,
        }
    }

    fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    fn expand(&self, values: &Values<'_>) -> String {
        let texts = self.0.iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(text),
            Piece::Variable(name) => values.get(name.as_str()),
        });
        texts.map(String::as_str).collect()
    }
}

/// Whether a URL parser would resolve this segment away, as it does `%2e%2e` too.
fn is_dot_segment(segment: &str) -> bool {
    matches!(&*percent_decode_str(segment).decode_utf8_lossy(), "." | "..")
}
