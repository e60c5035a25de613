//! Reading JSON from agents: bounded, and with no room for two readings.

mod count;
mod decimal;
pub mod long;
#[cfg(test)]
mod oracle;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

pub use self::count::{
    Allowance, CONTAINER_VALUES, MAX_REPLY_VALUES, MAX_VALUES, count, count_in, weight, weight_of,
};
pub use self::decimal::{is_kept, plain};
use crate::error::{Code, Error, invalid_arguments, with_hint};
use crate::schema::Fault;
use crate::text::clip;

/// The deepest nesting of arrays and objects that the gate accepts.
pub const MAX_DEPTH: usize = 64;

/// The largest request that the gate accepts, in bytes.
pub const MAX_BYTES: usize = 8 << 20;

/// What is said of a number that is not [kept](is_kept).
const LONG_INTEGER: &str =
    "an integer beyond 64 bits would lose digits; send it as a string, if the tool takes one";
const LONG_DECIMAL: &str = "this number would not keep its digits; round it to 15 significant digits, or send it as a string if the tool takes one";

/// Why a text was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    /// The text is not JSON.
    #[error("not valid JSON: {0}")]
    Syntax(String),
    /// The text nests deeper than [`MAX_DEPTH`].
    #[error("JSON nested deeper than {MAX_DEPTH} levels")]
    TooDeep,
    /// The text has more than this many values, by [`count`].
    #[error("JSON with more than {0} values, counting each array and object as four")]
    TooMany(usize),
    /// The gate and the upstream might read different values at `path`.
    #[error("{path}: {problem}")]
    Ambiguous {
        /// Where, as in `body.items[0].id`.
        path: String,
        /// What is wrong there.
        problem: &'static str,
    },
}

impl JsonError {
    fn at(path: &Path<'_>, problem: &'static str) -> Self {
        Self::Ambiguous { path: clip(&path.to_string(), 300).into_owned(), problem }
    }

    /// The refusal of a call's arguments, if the fault lies in those, which stand at `arguments`.
    pub fn within(&self, arguments: &str) -> Option<Error> {
        if let Self::TooMany(_) = self {
            let hint = "Nothing was sent. Send fewer items at a time.";
            return Some(with_hint(Code::TooLarge, format!("the request is {self}"), hint));
        }
        let Self::Ambiguous { path, problem } = self else { return None };
        let inner = path.strip_prefix(arguments)?.strip_prefix('.')?;
        Some(invalid_arguments(&[Fault::new(inner, problem)]))
    }
}

/// Who has written a text, which settles the rules that it is read by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// An agent or a person: see [`parse`].
    Client,
    /// An upstream service: see [`parse_reply`].
    Service,
}

/// Parses what an agent or a person gives, refusing too many values, deep nesting, duplicate keys and
/// numbers that would not keep their digits.
pub fn parse(text: &[u8]) -> Result<Value, JsonError> {
    read(text, Sender::Client, &Reader::default())
}

/// Parses what a service gives. It is [`parse`], but it takes [more values](MAX_REPLY_VALUES), and a
/// [`long`] number is marked and not refused.
pub fn parse_reply(text: &[u8]) -> Result<Value, JsonError> {
    read(text, Sender::Service, &Reader::default())
}

/// Parses all of `text`, and gives the members with these `names` of the object that it holds. No map is built
/// of those members.
pub(crate) fn parse_members<const N: usize>(
    text: &[u8],
    names: [&str; N],
    sender: Sender,
) -> Result<[Option<Value>; N], JsonError> {
    let slots = names.map(|name| (name, RefCell::new(None)));
    let mut rest = read(text, sender, &Reader { slots: &slots, ..Reader::default() })?;
    Ok(slots.map(|(name, slot)| slot.take().or_else(|| rest.get_mut(name).map(Value::take))))
}

fn read(text: &[u8], sender: Sender, reader: &Reader<'_>) -> Result<Value, JsonError> {
    let most_values = if sender == Sender::Client { MAX_VALUES } else { MAX_REPLY_VALUES };
    let text = unmarked(text);
    check_count(text, most_values)?;
    let value = reader.read(text)?;
    // Serde hands over a double already rounded, so only the text tells whether it lost digits.
    let Some(Cow::Owned(marked)) = reader.has_double.get().then(|| long::mark(text)) else {
        return Ok(value);
    };
    drop(value);
    reader.slots.iter().for_each(|(_, slot)| drop(slot.take()));
    check_count(&marked, most_values)?;
    let value = serde_json::from_slice(&marked).map_err(syntax)?;
    if sender == Sender::Client { refuse_long(&value).map(|()| value) } else { Ok(value) }
}

/// The JSON in `text`, if [`parse`] would take it. No tree is built.
pub fn checked(text: &[u8]) -> Option<&[u8]> {
    let (text, reader) = (unmarked(text), Reader { only_checks: true, ..Reader::default() });
    check_count(text, MAX_VALUES).and_then(|()| reader.read(text)).ok()?;
    let has_long = reader.has_double.get() && matches!(long::mark(text), Cow::Owned(_));
    (!has_long).then_some(text)
}

fn check_count(text: &[u8], most: usize) -> Result<(), JsonError> {
    let fits = text.len() <= most / CONTAINER_VALUES || count(text) <= most;
    fits.then_some(()).ok_or(JsonError::TooMany(most))
}

fn syntax(error: serde_json::Error) -> JsonError {
    JsonError::Syntax(error.to_string())
}

/// `text` without its byte order mark.
fn unmarked(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Holds a value that was never text to the same rules as [`parse`], but for the count of values.
pub fn check_given(value: &Value) -> Result<(), JsonError> {
    check(value).and_then(|()| refuse_long(value))
}

/// Holds a value that was never text to the same rules as [`parse_reply`], but for the count of values.
pub fn check(value: &Value) -> Result<(), JsonError> {
    check_at(value, &Path::Root, 0)
}

fn refuse_long(value: &Value) -> Result<(), JsonError> {
    let found = find(value, &Path::Root, &|part| long::digits(part).is_some());
    let Some((path, number)) = found else { return Ok(()) };
    let is_decimal = long::digits(number).is_some_and(|it| it.contains(['.', 'e', 'E']));
    let problem = if is_decimal { LONG_DECIMAL } else { LONG_INTEGER };
    Err(JsonError::Ambiguous { path: clip(&path, 300).into_owned(), problem })
}

fn check_at(value: &Value, path: &Path<'_>, depth: usize) -> Result<(), JsonError> {
    match value {
        Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => {
            long::digits(value).map(drop).ok_or(JsonError::TooDeep)
        }
        Value::Array(items) => (items.iter().enumerate())
            .try_for_each(|(index, item)| check_at(item, &Path::Index(path, index), depth + 1)),
        Value::Object(members) => members.iter().try_for_each(|(key, member)| {
            let path = &Path::Key(path, key);
            check_key(key, path).and_then(|()| check_at(member, path, depth + 1))
        }),
        _ => Ok(()),
    }
}

/// Serde gives such keys a meaning of their own, so a value with one would not read back as itself.
fn check_key(key: &str, path: &Path<'_>) -> Result<(), JsonError> {
    let is_reserved = key.starts_with("$serde_json::");
    if is_reserved { Err(JsonError::at(path, "this key is reserved")) } else { Ok(()) }
}

/// Whether `value` nests at most `levels` deep.
pub fn is_within_depth(value: &Value, levels: usize) -> bool {
    let fits = |child| is_within_depth(child, levels - 1);
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(fits),
        Value::Object(members) => levels > 0 && members.values().all(fits),
        _ => true,
    }
}

/// Hands `visit` each string in `value`, which stands at `path`, with its place.
pub fn each_string(
    value: &mut Value,
    path: &Path<'_>,
    visit: &mut impl FnMut(&Path<'_>, &mut String),
) {
    match value {
        Value::String(text) => visit(path, text),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                each_string(item, &Path::Index(path, index), visit);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                each_string(member, &Path::Key(path, key), visit);
            }
        }
        _ => {}
    }
}

/// The first part of `value`, which stands at `path`, that `is_wanted`, with its own path.
pub(crate) fn find<'v>(
    value: &'v Value,
    path: &Path<'_>,
    is_wanted: &impl Fn(&Value) -> bool,
) -> Option<(String, &'v Value)> {
    match value {
        _ if is_wanted(value) => Some((path.to_string(), value)),
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(index, item)| find(item, &Path::Index(path, index), is_wanted)),
        Value::Object(members) => {
            members.iter().find_map(|(key, member)| find(member, &Path::Key(path, key), is_wanted))
        }
        _ => None,
    }
}

/// The integer that a number such as `7.0` stands for, where a double holds it exactly.
pub fn as_integer(number: &Number) -> Option<Number> {
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let float = number.as_f64().filter(|_| number.is_f64())?;
    (float.fract() == 0.0 && float.abs() < EXACT).then(|| Number::from(float as i64))
}

/// A place in a value, which is spelled out only when something is wrong there.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    /// The value itself.
    Root,
    /// A member of an object.
    Key(&'a Path<'a>, &'a str),
    /// An item of an array.
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// The names that lead here, whatever lists lie between them.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Root => Vec::new(),
            Self::Key(parent, key) => [parent.names(), vec![key]].concat(),
            Self::Index(parent, _) => parent.names(),
        }
    }

    /// The place as a JSON Pointer.
    pub fn pointer(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(parent, key) => {
                parent.pointer() + "/" + &key.replace('~', "~0").replace('/', "~1")
            }
            Self::Index(parent, index) => format!("{}/{index}", parent.pointer()),
        }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(Self::Root, key) => f.write_str(key),
            Self::Key(parent, key) => write!(f, "{parent}.{key}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

#[derive(Default)]
struct Reader<'a> {
    /// Serde's errors are only text, so the typed reason waits here.
    refusal: Cell<Option<JsonError>>,
    has_double: Cell<bool>,
    /// Each array and object is dropped once it has been read.
    only_checks: bool,
    /// Members of the outermost object that go here, by name, and not into its map.
    slots: &'a [(&'a str, RefCell<Option<Value>>)],
}

impl Reader<'_> {
    fn read(&self, text: &[u8]) -> Result<Value, JsonError> {
        let mut deserializer = serde_json::Deserializer::from_slice(text);
        Node { reader: self, path: &Path::Root, depth: 0 }
            .deserialize(&mut deserializer)
            .and_then(|value| deserializer.end().map(|()| value))
            .map_err(|error| self.refusal.take().unwrap_or_else(|| syntax(error)))
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    reader: &'a Reader<'a>,
    path: &'a Path<'a>,
    depth: usize,
}

impl Node<'_> {
    fn refuse<E: de::Error>(self, refusal: JsonError) -> E {
        self.reader.refusal.set(Some(refusal));
        E::custom("refused")
    }

    fn ambiguous<E: de::Error>(self, problem: &'static str) -> E {
        self.refuse(JsonError::at(self.path, problem))
    }

    fn child_depth<E: de::Error>(self) -> Result<usize, E> {
        (self.depth < MAX_DEPTH)
            .then_some(self.depth + 1)
            .ok_or_else(|| self.refuse(JsonError::TooDeep))
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        self.reader.has_double.set(true);
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let depth = self.child_depth()?;
        let mut items = Vec::new();
        for index in 0.. {
            let path = &Path::Index(self.path, index);
            match access.next_element_seed(Node { path, depth, ..self })? {
                Some(_) if self.reader.only_checks => {}
                Some(item) => items.push(item),
                None => break,
            }
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let depth = self.child_depth()?;
        let slots = if self.depth == 0 { self.reader.slots } else { &[] };
        let mut members = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let member = Node { path: &Path::Key(self.path, &key), depth, ..self };
            check_key(&key, member.path).map_err(|refusal| self.refuse(refusal))?;
            let slot = slots.iter().find(|(name, _)| *name == key).map(|(_, slot)| slot);
            if members.contains_key(&key) || slot.is_some_and(|slot| slot.borrow().is_some()) {
                return Err(member.ambiguous("duplicate key; give it once"));
            }
            let value = access.next_value_seed(member)?;
            match slot {
                Some(slot) => slot.replace(Some(value)),
                None => members.insert(key, value),
            };
        }
        let object = Value::Object(members);
        if long::digits(&object).is_some() && slots.iter().all(|(_, it)| it.borrow().is_none()) {
            return Err(self.ambiguous("`$number` with a long number is reserved; use another key"));
        }
        Ok(if self.reader.only_checks { Value::Null } else { object })
    }
}

/// For `deserialize_with`: a field that is there is `Some`, even if it is null.
pub fn even_null<'de, D: de::Deserializer<'de>, T: de::Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused_at(text: &str) -> String {
        match parse(text.as_bytes()) {
            Err(JsonError::Ambiguous { path, .. }) => path,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_duplicate_key_is_refused_with_its_path() {
        let text = r#"{"body": {"items": [{"a": 1, "\u0061": 2}]}}"#;
        assert_eq!(refused_at(text), "body.items[0].a");
    }

    #[test]
    fn integers_keep_their_digits_or_are_refused() {
        let exact = "[9007199254740993,18446744073709551615,-9223372036854775808]";
        assert_eq!(parse(exact.as_bytes()).unwrap().to_string(), exact);
        assert_eq!(refused_at(r#"{"id": 18446744073709551616}"#), "id");
        assert_eq!(parse(br#"[1e30, "18446744073709551616"]"#).unwrap()[0], 1e30);
    }

    #[test]
    fn digits_in_a_string_are_no_integer() {
        assert!(parse(br#"[1e30, "\" 18446744073709551616 "]"#).is_ok());
        assert_eq!(refused_at(r#"["\\", 18446744073709551616]"#), "[1]");
    }

    #[test]
    fn a_key_that_would_not_read_back_as_itself_is_refused() {
        let key = "$serde_json::private::RawValue";
        let value = serde_json::json!({"meta": {key: "5"}});
        assert_eq!(refused_at(&value.to_string()), format!("meta.{key}"));
        assert!(check(&value).is_err());
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let deepest = parse(nested(MAX_DEPTH).as_bytes()).unwrap();
        assert_eq!(check(&deepest), Ok(()));
        assert_eq!(check(&Value::Array(vec![deepest])), Err(JsonError::TooDeep));
        assert_eq!(parse(nested(MAX_DEPTH + 1).as_bytes()), Err(JsonError::TooDeep));
        assert_eq!(parse(nested(200_000).as_bytes()), Err(JsonError::TooDeep));
        assert_eq!(parse(nested(1_000_000).as_bytes()), Err(JsonError::TooMany(MAX_VALUES)));
    }

    #[test]
    fn a_byte_order_mark_is_skipped_and_trailing_text_is_not() {
        assert_eq!(parse("\u{feff}1".as_bytes()), Ok(1.into()));
        assert!(matches!(parse(b"1 2"), Err(JsonError::Syntax(_))));
    }
}
