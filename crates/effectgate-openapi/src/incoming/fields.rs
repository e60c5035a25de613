//! Telling which field of a query or a form each pair belongs to.

use effectgate_core::json::{Allowance, Path};
use effectgate_core::schema::{Fault, Outline};
use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::text::{MAX_FIELDS, Text, Unreadable};
use super::value::{Given, SentItem, ValueReader};
use crate::request::MAX_FAULTS;
use crate::style::Style;

/// The most keys in a declared name, as `filter[a][b]` has two, that further keys may follow.
const MAX_DECLARED_KEYS: usize = 4;

/// The declared fields of a query or a form.
pub(crate) struct Form<'f> {
    fields: IndexMap<&'f str, Field<'f>>,
    /// The objects whose members go under their own names.
    spread: Vec<(Field<'f>, Outline<'f>)>,
    outline: &'f Outline<'f>,
    path: &'f Path<'f>,
}

#[derive(Clone, Copy)]
pub(crate) struct Field<'f> {
    /// Its name in the request.
    pub(crate) name: &'f str,
    /// Its name in the object that is read.
    pub(crate) key: &'f str,
    pub(crate) style: Option<Style>,
}

/// One `name=value`, or one part of a multipart body.
pub(crate) struct Pair<'r> {
    pub(crate) name: String,
    pub(crate) given: Given<'r>,
    /// The pair as it was sent; empty for a part.
    pub(crate) raw: &'r str,
}

/// The members that were read, and the pairs that belong to no field.
type Sorted<'p> = (Map<String, Value>, Vec<&'p Pair<'p>>);

impl<'f> Form<'f> {
    /// The fields of the object at `path`, which has this outline.
    pub(crate) fn new(
        fields: impl IntoIterator<Item = Field<'f>>,
        outline: &'f Outline<'f>,
        path: &'f Path<'f>,
    ) -> Self {
        let fields: IndexMap<_, _> = fields.into_iter().map(|it| (it.name, it)).collect();
        let spread = fields.values().filter(|field| field.style.is_some_and(Style::spreads));
        let spread = spread.map(|field| (*field, outline.member(field.key)));
        let spread = spread.filter(|(_, outline)| outline.has_members()).collect();
        Self { fields, spread, outline, path }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'f str> {
        self.fields.keys().copied()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub(crate) fn read<'p>(
        &self,
        pairs: impl IntoIterator<Item = &'p Pair<'p>>,
    ) -> Result<Sorted<'p>, Vec<Fault>> {
        let (mut groups, mut others) = (IndexMap::<_, Vec<_>>::new(), Vec::new());
        for pair in pairs {
            match self.place(pair) {
                Some((name, entry)) => groups.entry(name).or_default().push(entry),
                None => others.push(pair),
            }
        }
        let (mut members, mut faults) = (Map::new(), Vec::new());
        let allowance = Allowance::default();
        for (name, entries) in groups {
            let field = self.fields[name];
            match self.value(field, entries, &allowance) {
                Ok(value) => drop(members.insert(field.key.to_owned(), value)),
                Err(fault) if faults.len() < MAX_FAULTS => faults.push(fault),
                Err(_) => break,
            }
        }
        if faults.is_empty() { Ok((members, others)) } else { Err(faults) }
    }

    fn value(
        &self,
        field: Field<'_>,
        entries: Vec<SentItem<'_>>,
        allowance: &Allowance,
    ) -> Result<Value, Fault> {
        let (outline, path) = (self.outline.member(field.key), Path::Key(self.path, field.key));
        let slot = ValueReader::new(&outline, &path, allowance);
        let Some(style) = field.style else { return slot.read(entries) };
        let is_bracketed = entries.iter().any(|entry| !entry.keys.is_empty());
        let value = slot.styled(field.name, style, entries)?;
        // `created[gt]=1` would go on as `gt=1`. An upstream that wants the brackets would pass over
        // that, and act without the filter.
        if is_bracketed && style.spreads() && value.is_object() {
            let why = "the description has its members sent under their own names, without \
                brackets; send them so, or give it `style: deepObject` in the description";
            return Err(Fault::new(path, why));
        }
        Ok(value)
    }

    /// The name of the field that a pair belongs to, and its place within that.
    fn place<'p>(&self, Pair { name, given, .. }: &'p Pair<'p>) -> Option<(&'f str, SentItem<'p>)> {
        let named = |name: &str| self.fields.get(name).map(|field| field.name);
        let brackets = name.match_indices('[').take(MAX_DECLARED_KEYS + 1).map(|(at, _)| at);
        let stems = brackets.chain([name.len()]).map(|at| name.split_at(at));
        // A list may be declared as `ids[]`, and sent as `ids` or as `ids[0]`.
        let declared = stems
            .filter_map(|(stem, keys)| {
                Some((named(stem).or_else(|| named(&format!("{stem}[]")))?, keys))
            })
            .min_by_key(|(field, keys)| (field != name, keys.len()));
        let declaring = self.spread.iter().find(|(_, outline)| outline.declares(name));
        // An object may have a member of its own name.
        if let Some((field, keys)) = declared
            && declaring.is_none_or(|(spread, _)| spread.name != field)
        {
            return Some((field, SentItem { member: None, keys, given }));
        }
        let open = || self.spread.iter().find(|(_, it)| it.takes_other_members() != Some(false));
        let (field, _) = declaring.or_else(open)?;
        Some((field.name, SentItem { member: Some(name), keys: "", given }))
    }
}

impl<'r> Pair<'r> {
    /// Each `name=value`, with its name decoded.
    pub(crate) fn split(raw: impl Iterator<Item = &'r str>) -> Result<Vec<Self>, Unreadable> {
        let pairs = raw.enumerate().map(|(index, raw)| {
            if index == MAX_FIELDS {
                return Err(Unreadable::TooMany);
            }
            let (name, value) = raw.split_once('=').unwrap_or((raw, ""));
            let given = Given::Text(Text::form(value));
            Ok(Self { name: Text::form(name).decode()?, given, raw })
        });
        pairs.collect()
    }
}
