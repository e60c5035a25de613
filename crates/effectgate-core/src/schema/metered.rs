//! The arguments as the validator sees them: each look at a value costs [steps](crate::cost).
//!
//! The validator has no limit of its own, and cannot be told to stop. So once the steps are used up,
//! every list and object seems empty, and the walk ends by itself. Its verdict is then thrown away.

use std::borrow::Cow;
use std::cell::Cell;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::panic::{self, AssertUnwindSafe};
use std::{hint, mem, ptr, slice};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, unique};
use serde_json::{Map, Number, Value, map};

use super::{MAX_FAULTS, MAX_STEPS, SHOWN_CHARACTERS};
use crate::cost::{self, Measured};
use crate::text::clip;

/// The bytes of text that one step compares, counts or hashes.
const BYTES_PER_STEP: usize = 16;

/// An error takes memory until the pass ends, so it is priced to allow 20,000 of them.
const ERROR_STEPS: usize = MAX_STEPS / 20_000;

/// The most stack that a pass may take. Only a schema with thousands of references in a row needs more.
const MAX_STACK_BYTES: usize = 1 << 20;

thread_local! {
    /// Where on the stack the pass began.
    static STACK_BASE: Cell<usize> = const { Cell::new(0) };
    /// How many errors the validator has made.
    static ERRORS: Cell<usize> = const { Cell::new(0) };
}

/// Runs one pass of the validator. It gives nothing if the pass had to be broken off.
pub(super) fn traversal<T>(work: impl FnOnce() -> T) -> Measured<Option<T>> {
    STACK_BASE.set(stack_position());
    cost::within(MAX_STEPS, || match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(value) => Some(value),
        Err(cause) if cause.is::<BrokenOff>() => None,
        Err(cause) => panic::resume_unwind(cause),
    })
}

/// Whether an error with this instance was made after the steps ran out, and so may be untrue.
pub(super) fn is_late(instance: &Value) -> bool {
    instance.is_object()
}

struct BrokenOff;

fn stack_position() -> usize {
    let local = 0_u8;
    ptr::from_ref(hint::black_box(&local)).addr()
}

#[inline]
fn spend(steps: usize) -> bool {
    let is_within = cost::spend(steps);
    // A schema whose references multiply at one place keeps the validator busy even on an empty value.
    if !is_within && cost::is_over_by(MAX_STEPS) {
        panic::resume_unwind(Box::new(BrokenOff));
    }
    is_within
}

/// Names this representation of JSON.
pub(super) struct Metered;

impl Json for Metered {
    type Node<'a> = MeteredValue<'a, Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(
        _: &mut (),
        text: &str,
        f: impl FnOnce(MeteredValue<'_, Value>) -> T,
    ) -> T {
        SerdeJson::with_string_node(&mut (), text, |name| f(MeteredValue::root(name)))
    }
}

/// A part of the arguments.
pub(super) struct MeteredValue<'a, T> {
    pub(super) value: &'a T,
    /// The length of the keys that lead here, which each error copies.
    path_bytes: usize,
}

impl<T> Clone for MeteredValue<'_, T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<'a, T> MeteredValue<'a, T> {
    pub(super) fn root(value: &'a T) -> Self {
        Self { value, path_bytes: 0 }
    }

    #[inline]
    fn inner<U>(&self, value: &'a U, key: &str) -> MeteredValue<'a, U> {
        MeteredValue { value, path_bytes: self.path_bytes + key.len() }
    }

    #[inline]
    fn look(&self) -> &'a T {
        spend(1);
        self.value
    }
}

impl<'a> Node<'a, Metered> for MeteredValue<'a, Value> {
    type Object = MeteredValue<'a, Map<String, Value>>;
    type Array = MeteredValue<'a, Vec<Value>>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.look().as_object().map(|members| self.inner(members, ""))
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.look().as_array().map(|items| self.inner(items, ""))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        Some(if spend(text.len() / BYTES_PER_STEP) { text } else { "" }.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.look().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        self.look().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        let size = match expected {
            Value::String(text) => text.len() / BYTES_PER_STEP,
            Value::Array(items) => items.len(),
            Value::Object(members) => members.len(),
            _ => 0,
        };
        spend(1 + size) && Node::<SerdeJson>::equals_value(&self.value, expected)
    }

    /// Only an error asks for this, and it keeps a copy. So it gets a small stand-in: a string's
    /// beginning, `[]` for any list or object, and `{}` if the error [is late](is_late).
    fn to_value(&self) -> Cow<'a, Value> {
        ERRORS.set(ERRORS.get().wrapping_add(1));
        Cow::Owned(match self.value {
            _ if !spend(ERROR_STEPS + self.path_bytes) => Map::new().into(),
            Value::Array(_) | Value::Object(_) => Value::Array(Vec::new()),
            Value::String(text) => clip(text, SHOWN_CHARACTERS).into(),
            scalar => scalar.clone(),
        })
    }

    /// The validator asks for this as it follows references.
    fn identity(&self) -> Option<NodeIdentity> {
        if STACK_BASE.get().abs_diff(stack_position()) > MAX_STACK_BYTES {
            panic::resume_unwind(Box::new(BrokenOff));
        }
        Some(NodeIdentity::new(ptr::from_ref(self.look()).addr()))
    }
}

impl<'a> Object<'a, Metered> for MeteredValue<'a, Map<String, Value>> {
    type Node = MeteredValue<'a, Value>;
    type MemberName = &'a str;
    type MembersIter = MeteredIter<map::Iter<'a>>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        spend(2).then_some(())?;
        Object::<SerdeJson>::get(&self.value, key).map(|member| self.inner(member, key))
    }

    fn members(&self) -> Self::MembersIter {
        MeteredIter::new(self.value.iter(), self.path_bytes)
    }
}

impl<'a> Array<'a, Metered> for MeteredValue<'a, Vec<Value>> {
    type Node = MeteredValue<'a, Value>;
    type ElementsIter = MeteredIter<slice::Iter<'a, Value>>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        MeteredIter::new(self.value.iter(), self.path_bytes)
    }

    /// The validator's own hash is the same for `[[], [1]]` and `[[1], []]`, and for neighbouring
    /// large integers, so a chosen list would take it quadratic time.
    fn is_unique(&self) -> bool {
        let keys = RandomState::new();
        let hashed = self.value.iter().map_while(|item| Some((hash(item, &keys)?, item)));
        let mut hashed: Vec<_> = hashed.collect();
        hashed.sort_unstable_by_key(|(hash, _)| *hash);
        let mut alike = hashed.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1);
        alike.all(|alike| unique::is_unique(&Vec::from_iter(alike.iter().map(|(_, item)| *item))))
    }
}

/// A hash that is equal for values that JSON Schema holds equal; none once the steps are used up.
fn hash(value: &Value, keys: &RandomState) -> Option<u64> {
    spend(8 + value.as_str().map_or(0, str::len) / BYTES_PER_STEP).then_some(())?;
    let mut hasher = keys.build_hasher();
    mem::discriminant(value).hash(&mut hasher);
    match value {
        Value::Null => {}
        Value::Bool(flag) => flag.hash(&mut hasher),
        Value::String(text) => text.hash(&mut hasher),
        Value::Number(number) => {
            let double = number.as_f64().unwrap_or_default();
            let is_whole = double.fract() == 0.0 && double.abs() < 1e30;
            let whole = number.as_i128().or(is_whole.then_some(double as i128));
            whole.ok_or(double.to_bits()).hash(&mut hasher);
        }
        Value::Array(items) => {
            for item in items {
                hash(item, keys)?.hash(&mut hasher);
            }
        }
        Value::Object(members) => {
            let mut sum = 0_u64;
            for (key, member) in members {
                spend(key.len() / BYTES_PER_STEP);
                sum = sum.wrapping_add(keys.hash_one((key, hash(member, keys)?)));
            }
            sum.hash(&mut hasher);
        }
    }
    Some(hasher.finish())
}

/// The items of a list or the members of an object. While errors are collected, it ends once more of
/// them were faulty than will be reported.
pub(super) struct MeteredIter<I> {
    parts: I,
    path_bytes: usize,
    /// [`ERRORS`] when the last part was handed out.
    errors: usize,
    faulty: usize,
}

impl<I: Iterator> MeteredIter<I> {
    fn new(parts: I, path_bytes: usize) -> Self {
        Self { parts, path_bytes, errors: ERRORS.get(), faulty: 0 }
    }

    #[inline]
    fn next_part(&mut self) -> Option<I::Item> {
        let errors = ERRORS.get();
        self.faulty += usize::from(errors != self.errors);
        self.errors = errors;
        self.parts.next().filter(|_| self.faulty <= MAX_FAULTS && spend(1))
    }
}

impl<'a> Iterator for MeteredIter<slice::Iter<'a, Value>> {
    type Item = MeteredValue<'a, Value>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_part().map(|value| MeteredValue { value, path_bytes: self.path_bytes })
    }
}

impl<'a> Iterator for MeteredIter<map::Iter<'a>> {
    type Item = (&'a str, MeteredValue<'a, Value>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, value) = self.next_part()?;
        // A key may be matched against patterns, or copied into an error.
        spend(key.len() / 4);
        Some((key, MeteredValue { value, path_bytes: self.path_bytes + key.len() }))
    }
}
