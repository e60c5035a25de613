//! Sets of JSON types.

use serde_json::Value;

/// Bit `n` of a [`Types`] stands for the name at `n`. The simplest to give a value for come first.
const NAMES: [&str; 7] = ["string", "integer", "number", "boolean", "object", "array", "null"];

/// A set of types, in which `number` implies `integer`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Types(u8);

impl Types {
    pub(super) const ANY: Self = Self((1 << NAMES.len()) - 1);
    pub(super) const NONE: Self = Self(0);

    /// The types that a `type` keyword names.
    pub(super) fn stated(keyword: &Value) -> Self {
        let names = keyword.as_array().map_or(std::slice::from_ref(keyword), Vec::as_slice);
        names.iter().filter_map(Value::as_str).map(Self::named).fold(Self::NONE, Self::or)
    }

    pub(super) fn named(name: &str) -> Self {
        let implied = |other: &str| other == name || (name, other) == ("number", "integer");
        Self(NAMES.iter().enumerate().filter(|(_, it)| implied(it)).map(|(n, _)| 1 << n).sum())
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn includes(self, name: &str) -> bool {
        self.or(Self::named(name)) == self
    }

    pub(super) fn names(self) -> impl Iterator<Item = &'static str> {
        let is_implied = move |name| name == "integer" && self.includes("number");
        NAMES.into_iter().filter(move |name| self.includes(name) && !is_implied(*name))
    }

    /// The value of a `type` keyword, unless there is nothing to say.
    pub(super) fn keyword(self) -> Option<Value> {
        match self.names().collect::<Vec<_>>()[..] {
            _ if self == Self::ANY => None,
            [] => None,
            [name] => Some(name.into()),
            ref names => Some(names.into()),
        }
    }
}
