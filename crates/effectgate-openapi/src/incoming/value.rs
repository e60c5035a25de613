//! One value from all that was sent for it. The wire does not tell a list of one from a scalar, nor
//! a list from a map with numbers for keys, so the schema does.

use effectgate_core::json::{self, Allowance, CONTAINER_VALUES, JsonError, MAX_DEPTH, Path};
use effectgate_core::schema::{Fault, Outline};
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::text::{Text, Unreadable};
use crate::body::IncomingPart;
use crate::style::Style;

/// A place among the arguments.
#[derive(Clone, Copy)]
pub(super) struct ValueReader<'a> {
    outline: &'a Outline<'a>,
    path: &'a Path<'a>,
    depth: usize,
    allowance: &'a Allowance,
}

/// One thing that was sent for a slot, or for a place within it.
#[derive(Clone, Copy)]
pub(super) struct SentItem<'r> {
    /// The member that it is for, where that is not written in brackets.
    pub(super) member: Option<&'r str>,
    /// The way on from there, as in `[0][price]`.
    pub(super) keys: &'r str,
    pub(super) given: &'r Given<'r>,
}

pub(crate) enum Given<'r> {
    Text(Text<'r>),
    Part(IncomingPart<'r>),
}

impl<'a> ValueReader<'a> {
    pub(super) fn new(
        outline: &'a Outline<'a>,
        path: &'a Path<'a>,
        allowance: &'a Allowance,
    ) -> Self {
        Self { outline, path, depth: 0, allowance }
    }

    /// The value of a parameter or a field that has this name and style.
    pub(super) fn styled(
        self,
        name: &str,
        style: Style,
        entries: Vec<SentItem<'_>>,
    ) -> Result<Value, Fault> {
        let texts: Option<Vec<_>> = entries.iter().map(SentItem::text).collect();
        match texts.as_deref() {
            Some([text]) if style.is_json() => {
                let text = style.whole(name, *text).map_err(|why| self.fault(why))?;
                parse_json(text.as_bytes(), self.path, self.allowance)
            }
            Some(texts) if style.is_delimited() => {
                self.delimited(name, style, texts).map_err(|why| self.fault(why))
            }
            _ => self.read(entries),
        }
    }

    /// The value that is sent as `a=1`, `a=1&a=2`, `a[]=1` or `a[key]=1`, to any depth.
    pub(super) fn read(self, entries: Vec<SentItem<'_>>) -> Result<Value, Fault> {
        if self.depth >= MAX_DEPTH {
            let why = format!("is nested deeper than {MAX_DEPTH} levels; flatten it");
            return Err(self.fault(why));
        }
        let (mut bare, mut appended) = (Vec::new(), Vec::new());
        let mut keyed = IndexMap::<_, Vec<_>>::new();
        for entry in entries {
            match entry.descend().map_err(|why| self.fault(why))? {
                None => bare.push(entry.given),
                Some(("", inner)) if entry.member.is_none() => appended.push(inner.given),
                Some((key, inner)) => keyed.entry(key).or_default().push(inner),
            }
        }
        match (&*bare, &*appended, keyed.is_empty()) {
            ([], [], _) => self.keyed(keyed),
            ([only], [], true) if !self.outline.has_items() || self.stands_alone(only) => {
                self.single(only)
            }
            (items, [], true) | ([], items, true) => self.list(items),
            _ => Err(self.fault(Unreadable::Conflict)),
        }
    }

    fn keyed(self, keyed: IndexMap<&str, Vec<SentItem<'_>>>) -> Result<Value, Fault> {
        let Self { outline, path, .. } = self;
        let depth = self.depth + 1;
        let spent = self.allowance.spend(CONTAINER_VALUES + keyed.len());
        spent.map_err(|why| self.fault(Unreadable::TooLarge(why)))?;
        // Distinct keys that are all below their count leave no gap, and no index sizes anything.
        let is_dense = keyed.keys().all(|key| index(key).is_some_and(|it| it < keyed.len()));
        if is_dense && (outline.has_items() || !outline.has_members()) {
            let mut items: Vec<_> = keyed.into_iter().collect();
            items.sort_by_cached_key(|(key, _)| index(key));
            let outline = &outline.item();
            let items = items.into_iter().enumerate().map(|(index, (_, entries))| {
                ValueReader { outline, path: &Path::Index(path, index), depth, ..self }
                    .read(entries)
            });
            return items.collect();
        }
        if outline.has_items() && !outline.has_members() {
            return Err(self.fault(Unreadable::Gap));
        }
        let members = keyed.into_iter().map(|(key, entries)| {
            let slot = ValueReader {
                outline: &outline.member(key),
                path: &Path::Key(path, key),
                depth,
                ..self
            };
            Ok((key, slot.read(entries)?))
        });
        members.collect()
    }

    fn list(self, items: &[&Given<'_>]) -> Result<Value, Fault> {
        // What has no place at all is left to the schema, which has better words for that.
        if !self.outline.is_empty() && !self.outline.allows(&Value::Array(Vec::new())) {
            return Err(self.fault(Unreadable::Repeated));
        }
        let outline = &self.outline.item();
        let items = items.iter().enumerate().map(|(index, given)| {
            ValueReader { outline, path: &Path::Index(self.path, index), ..self }.single(given)
        });
        items.collect()
    }

    fn single(self, given: &Given<'_>) -> Result<Value, Fault> {
        match given {
            Given::Text(text) => {
                text.decode().map(|it| scalar(self.outline, it)).map_err(|why| self.fault(why))
            }
            Given::Part(part) => match part.value(self.outline, self.path, self.allowance)? {
                Value::String(text) => Ok(scalar(self.outline, text)),
                other => Ok(other),
            },
        }
    }

    /// Whether one thing is the whole value, where it might be the only item of a list.
    fn stands_alone(self, given: &Given<'_>) -> bool {
        let items = self.outline.item();
        let is_whole = |value: &Value| match value {
            Value::Array(_) => !items.has_items(),
            _ => self.outline.allows(value),
        };
        // This is only a trial, whose value is not kept.
        let allowance = &self.allowance.clone();
        match (ValueReader { allowance, ..self }).single(given) {
            Ok(Value::String(text)) => {
                let is_json_list = || {
                    !takes_text(&items, &text)
                        && json::parse(text.as_bytes())
                            .is_ok_and(|it| is_whole(&it) && !it.is_null())
                };
                takes_scalar(self.outline, &text) || is_json_list()
            }
            value => value.is_ok_and(|it| is_whole(&it)),
        }
    }

    /// The value of texts such as `a,b`, of which a list may be sent in several.
    fn delimited(self, name: &str, style: Style, texts: &[Text<'_>]) -> Result<Value, Unreadable> {
        let outline = self.outline;
        if outline.has_items() || outline.has_members() {
            self.allowance.spend(texts.iter().map(|text| text.most_items()).sum())?;
        }
        if let [text] = *texts {
            let whole = style.whole(name, text);
            let is_scalar = whole.as_ref().is_ok_and(|it| takes_scalar(outline, it));
            if outline.has_items() {
                if is_scalar && style.items(name, text)?.len() == 1 {
                    return Ok(scalar(outline, whole?));
                }
                if whole.is_ok_and(|it| it.is_empty()) {
                    return Ok(Value::Array(Vec::new()));
                }
            } else if outline.has_members() && !is_scalar {
                return object(outline, style.members(name, text)?);
            } else {
                return Ok(scalar(outline, whole?));
            }
        } else if !outline.has_items() {
            return Err(Unreadable::Repeated);
        }
        let (outline, mut items) = (outline.item(), Vec::new());
        for text in texts {
            for item in style.items(name, *text)? {
                // Many clients escape the commas between items too.
                if item.contains(',') && !takes_scalar(&outline, &item) {
                    items.extend(item.split(',').map(|it| scalar(&outline, it.to_owned())));
                } else {
                    items.push(scalar(&outline, item));
                }
            }
        }
        Ok(items.into())
    }

    fn fault(self, why: impl ToString) -> Fault {
        Fault::new(self.path, why.to_string())
    }
}

impl<'r> SentItem<'r> {
    pub(super) fn bare(given: &'r Given<'r>) -> Self {
        Self { member: None, keys: "", given }
    }

    /// Its text, if that is for the slot itself.
    fn text(&self) -> Option<Text<'r>> {
        match self.given {
            _ if self.member.is_some() || !self.keys.is_empty() => None,
            Given::Text(text) => Some(*text),
            Given::Part(part) => part.text().map(Text::plain),
        }
    }

    /// The next key on its way, and the entry as it stands there.
    fn descend(self) -> Result<Option<(&'r str, Self)>, Unreadable> {
        if let Some(member) = self.member {
            return Ok(Some((member, Self { member: None, ..self })));
        }
        if self.keys.is_empty() {
            return Ok(None);
        }
        match self.keys.strip_prefix('[').and_then(|it| it.split_once(']')) {
            Some(("", keys)) if !keys.is_empty() => Err(Unreadable::Unnumbered),
            Some((key, keys)) if !key.contains('[') => Ok(Some((key, Self { keys, ..self }))),
            _ => Err(Unreadable::Brackets),
        }
    }
}

/// The JSON that was sent for the place at `path`.
pub(crate) fn parse_json(
    text: &[u8],
    path: &Path<'_>,
    allowance: &Allowance,
) -> Result<Value, Fault> {
    let parsed = allowance.spend(json::count(text)).and_then(|()| json::parse(text));
    parsed.map_err(|error| match error {
        JsonError::TooMany(_) => Fault::new(path, Unreadable::TooLarge(error).to_string()),
        JsonError::Ambiguous { path: inner, problem } => {
            let dot = if inner.is_empty() || inner.starts_with('[') { "" } else { "." };
            Fault::new(format_args!("{path}{dot}{inner}"), problem)
        }
        _ => Fault::new(path, error.to_string()),
    })
}

fn object(outline: &Outline<'_>, members: Vec<(String, String)>) -> Result<Value, Unreadable> {
    let mut object = Map::new();
    for (key, text) in members {
        let value = scalar(&outline.member(&key), text);
        if object.insert(key, value).is_some() {
            return Err(Unreadable::Conflict);
        }
    }
    Ok(object.into())
}

/// Text stays text, for the schema to give it a type, but for Python's way to write a boolean.
fn scalar(outline: &Outline<'_>, text: String) -> Value {
    match python_flag(&text) {
        Some(flag) if outline.allows(&flag) && !takes_text(outline, &text) => flag,
        _ => text.into(),
    }
}

fn takes_text(outline: &Outline<'_>, text: &str) -> bool {
    outline.allows(&text.into())
}

/// Whether `text` could be valid as a string, a number or a boolean.
fn takes_scalar(outline: &Outline<'_>, text: &str) -> bool {
    let typed = || python_flag(text).or_else(|| json::parse(text.as_bytes()).ok());
    takes_text(outline, text)
        || typed().is_some_and(|it| (it.is_number() || it.is_boolean()) && outline.allows(&it))
}

fn python_flag(text: &str) -> Option<Value> {
    matches!(text, "True" | "False").then(|| (text == "True").into())
}

/// A number in its one spelling: `01` and `+1` are names.
fn index(key: &str) -> Option<usize> {
    key.parse().ok().filter(|_| key == "0" || !key.starts_with(['0', '+']))
}
