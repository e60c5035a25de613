//! Where the keys and values of a YAML document are in its text.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

pub(super) struct Mapping {
    /// It is written in braces.
    pub(super) is_flow: bool,
    pub(super) members: Vec<Member>,
}

pub(super) struct Member {
    name: Option<String>,
    pub(super) key: Range<usize>,
    /// It ends with the value's last content, before any comment. A value that is left out has an empty range.
    pub(super) value: Range<usize>,
    /// The value, if that is a mapping.
    pub(super) mapping: Option<Mapping>,
}

struct Node {
    range: Range<usize>,
    text: Option<String>,
    mapping: Option<Mapping>,
}

impl Mapping {
    /// `text` must have been parsed before, which bounds its depth.
    pub(super) fn of_document(text: &str) -> Option<Self> {
        let events = Parser::new_from_str(text).map_while(Result::ok);
        let mut events = events.filter_map(|(event, span)| Some((event, span.byte_range()?)));
        node(&mut events).ok()?.mapping
    }

    pub(super) fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name.as_deref() == Some(name))
    }
}

/// The next node. The error has the start of the event that ends the enclosing collection instead.
fn node<'t>(events: &mut impl Iterator<Item = (Event<'t>, Range<usize>)>) -> Result<Node, usize> {
    let (style, is_mapping, start) = loop {
        match events.next().ok_or(0_usize)? {
            (Event::Scalar { value, .. }, range) => {
                return Ok(Node { range, text: Some(value.into_owned()), mapping: None });
            }
            (Event::Alias { .. }, range) => return Ok(Node { range, text: None, mapping: None }),
            (Event::MappingStart { style, .. }, range) => break (style, true, range.start),
            (Event::SequenceStart { style, .. }, range) => break (style, false, range.start),
            (Event::MappingEnd { .. } | Event::SequenceEnd { .. }, range) => {
                return Err(range.start);
            }
            _ => {}
        }
    };
    let mut children = Vec::new();
    let closing = loop {
        match node(events) {
            Ok(child) => children.push(child),
            Err(closing) => break closing,
        }
    };
    let is_flow = style == StructureStyle::Flow;
    let content = children.iter().filter(|it| !it.range.is_empty()).map(|it| it.range.end).max();
    let end = if is_flow { closing + 1 } else { content.unwrap_or(start) };

    let (mut children, mut members) = (children.into_iter(), Vec::new());
    while is_mapping && let (Some(key), Some(value)) = (children.next(), children.next()) {
        let range = if value.range.is_empty() { key.range.end..key.range.end } else { value.range };
        members.push(Member {
            name: key.text,
            key: key.range,
            value: range,
            mapping: value.mapping,
        });
    }
    let mapping = is_mapping.then_some(Mapping { is_flow, members });
    Ok(Node { range: start..end, text: None, mapping })
}
