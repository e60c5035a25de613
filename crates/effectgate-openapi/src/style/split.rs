//! Taking apart the text that a style has written.

use super::{Layout, Style};
use crate::incoming::{Text, Unreadable};

impl Style {
    /// Whether the value is JSON text.
    pub(crate) fn is_json(self) -> bool {
        self.json
    }

    /// Whether the value is sent as `name=value` pairs.
    pub(crate) fn has_pairs(self) -> bool {
        matches!(self.layout, Layout::Form | Layout::DeepObject | Layout::Cookie)
    }

    /// Whether one text holds all the items or members of a value.
    pub(crate) fn is_delimited(self) -> bool {
        !self.has_pairs() || (self.layout != Layout::DeepObject && !self.explode)
    }

    /// The text as one value. Of a pair, `text` is only what follows the `=`.
    pub(crate) fn whole(self, name: &str, text: Text<'_>) -> Result<String, Unreadable> {
        self.unnamed(name, self.unmarked(text)?)?.decode()
    }

    /// The text as the items of an array.
    pub(crate) fn items(self, name: &str, text: Text<'_>) -> Result<Vec<String>, Unreadable> {
        let text = self.unmarked(text)?;
        if self.explode {
            let items = text.split(self.separator());
            return items.map(|item| self.unnamed(name, item)?.decode()).collect();
        }
        let text = self.unnamed(name, text)?;
        // An item can hold an escaped comma. The other delimiters are escaped themselves.
        let delimiter = match self.delimiter {
            "," => return text.split(',').map(Text::decode).collect(),
            " " | "%20" => ' ',
            "\t" | "%09" => '\t',
            _ => '|',
        };
        Ok(text.decode()?.split(delimiter).map(str::to_owned).collect())
    }

    /// The text as the members of an object.
    pub(crate) fn members(
        self,
        name: &str,
        text: Text<'_>,
    ) -> Result<Vec<(String, String)>, Unreadable> {
        if self.explode {
            let members = self.unmarked(text)?.split(self.separator()).map(|member| {
                let (key, value) = member.split_once('=').ok_or(Unreadable::Unpaired)?;
                Ok((key.decode()?, value.decode()?))
            });
            return members.collect();
        }
        match self.items(name, text)?.as_chunks() {
            (pairs, []) => Ok(pairs.iter().map(|[key, it]| (key.clone(), it.clone())).collect()),
            ([], [only]) if only.is_empty() => Ok(Vec::new()),
            _ => Err(Unreadable::Unpaired),
        }
    }

    /// What stands between the parts of an exploded value.
    fn separator(self) -> char {
        match self.layout {
            Layout::Label => '.',
            Layout::Matrix => ';',
            _ => ',',
        }
    }

    fn unmarked(self, text: Text<'_>) -> Result<Text<'_>, Unreadable> {
        if !matches!(self.layout, Layout::Label | Layout::Matrix) {
            return Ok(text);
        }
        let mark = self.separator();
        text.strip_prefix(mark).ok_or_else(|| Unreadable::Unmarked(mark.to_string()))
    }

    fn unnamed<'r>(self, name: &str, text: Text<'r>) -> Result<Text<'r>, Unreadable> {
        if self.layout != Layout::Matrix {
            return Ok(text);
        }
        let (stated, value) = text.split_once('=').unwrap_or((text, Text::plain("")));
        if stated.decode()? == name {
            Ok(value)
        } else {
            Err(Unreadable::Unmarked(format!(";{name}=")))
        }
    }
}
