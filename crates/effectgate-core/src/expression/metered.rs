//! The functions through which an expression pays for its work, in [steps](crate::cost).
//!
//! Their names begin with `@`, which no expression can write. Memory is paid for in steps too, so
//! the one limit bounds both.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use cel::common::ast::operators;
use cel::common::functions::Function;
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelOptional, CelString, CelUInt,
    DYN_TYPE, Kind,
};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::patterns;
use crate::cost;

/// Gives its operand, which is about to be scanned, or copied for a moment.
pub(super) const READ: &str = "@read";
/// Gives its operand, of which a copy may be kept.
pub(super) const KEEP: &str = "@keep";
/// [`READ`] for a string, whose characters are about to be counted. Any other value is free.
pub(super) const TEXT: &str = "@text";
/// [`READ`] for an optional. Any other value is free.
pub(super) const OPTIONAL: &str = "@optional";
/// [`READ`] for an index or a key.
pub(super) const KEY: &str = "@key";
/// Gives what a loop runs over, for a body of so many nodes.
pub(super) const RANGE: &str = "@range";
/// Gives the list of operands of the named [superlinear](is_superlinear) function.
pub(super) const OPERANDS: &str = "@operands";
/// Stands for `==`.
pub(super) const EQUALS: &str = "@equals";
/// Stands for `in`.
pub(super) const CONTAINS: &str = "@contains";
/// Stands for `distinct`.
pub(super) const DISTINCT: &str = "@distinct";
/// Stands for `matches`.
pub(super) const MATCHES: &str = "@matches";

/// The steps of evaluating one node of an expression.
const NODE_STEPS: usize = 4;

/// The bytes that one step reads, and those that it keeps.
const READ_BYTES: usize = 16;
const KEPT_BYTES: usize = 4;

/// About the memory that a value takes, apart from its contents.
const SCALAR_BYTES: usize = 32;
const SEQUENCE_BYTES: usize = 48;
const MAP_BYTES: usize = 256;

type Operands<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(super) fn extension(environment: &mut Env) -> Result<(), DeclarationError> {
    let functions: [(&str, usize, Function); 11] = [
        (READ, 1, |it| first_after(it, |value| pay_for(value, READ_BYTES))),
        (KEEP, 1, |it| first_after(it, |value| pay_for(value, KEPT_BYTES))),
        (TEXT, 1, |it| first_after(it, |value| pay(text(value).len() / READ_BYTES))),
        (OPTIONAL, 1, optional),
        (KEY, 1, key),
        (RANGE, 2, range),
        (OPERANDS, 2, operands),
        (EQUALS, 2, |it| boolean(equal(&*it[0], &*it[1])?)),
        (CONTAINS, 2, contains),
        (DISTINCT, 1, distinct),
        (MATCHES, 2, matches),
    ];
    functions.into_iter().try_for_each(|(name, arity, function)| {
        environment.add_overload(name, name, (0..arity).map(|_| DYN_TYPE).collect(), function)
    })
}

/// Whether the function `name` can cost much more than its operands' size.
pub(super) fn is_superlinear(name: &str) -> bool {
    extra_steps(name, &[]).is_some()
}

/// The steps that a superlinear function takes, beyond one copy of its operands.
fn extra_steps(name: &str, operands: &[Box<dyn Val + '_>]) -> Option<usize> {
    let text = |at: usize| operands.get(at).map_or("", |it| text(&**it));
    let items = || operands.first().map_or(0, |it| length(&**it));
    let bytes = || operands.iter().map(|it| weight(&**it)).sum::<usize>();
    let found = || text(0).matches(text(1)).count();
    Some(match name {
        "replace" => found().saturating_mul(3 + text(2).len() / KEPT_BYTES),
        "split" => found() * 2 * SEQUENCE_BYTES / KEPT_BYTES,
        "join" => items().saturating_mul(text(1).len()) / KEPT_BYTES,
        // It compares at each position, four bytes to a character.
        "indexOf" | "lastIndexOf" => text(0).len().saturating_mul(1 + text(1).len() / 32),
        // `%.100f` makes 400 digits of one number.
        "format" => bytes() * 2 + text(0).matches('%').count() * 400,
        "sort" | "@sortByAssociatedKeys" => bytes() / 64 * (items() + 1).ilog2() as usize * 4,
        "range" => {
            let count = operands.first().and_then(|it| it.downcast_ref::<CelInt>());
            let count = count.and_then(|it| usize::try_from(*it.inner()).ok()).unwrap_or(0);
            count.saturating_mul(SCALAR_BYTES / KEPT_BYTES)
        }
        _ => return None,
    })
}

/// The caller of the expression sees that the limit was passed, whatever becomes of this error.
pub(super) fn pay(steps: usize) -> Result<(), ExecutionError> {
    if cost::spend(steps) { Ok(()) } else { Err(ExecutionError::function_error("", "")) }
}

fn pay_for(value: &dyn Val, bytes_per_step: usize) -> Result<(), ExecutionError> {
    // Weighing takes time too.
    pay(0)?;
    pay(weight(value) / bytes_per_step)
}

/// About the bytes of memory that `value` takes.
fn weight(value: &dyn Val) -> usize {
    if let Some(items) = value.downcast_ref::<CelList>() {
        SEQUENCE_BYTES + items.iter().map(|item| weight(&**item)).sum::<usize>()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.iter().map(|(key, member)| weight(key.inner()) + weight(&**member));
        MAP_BYTES + entries.sum::<usize>()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        SCALAR_BYTES + optional.option().map_or(0, weight)
    } else if is_scalar(value) {
        SCALAR_BYTES
    } else {
        SEQUENCE_BYTES + length(value)
    }
}

fn is_scalar(value: &dyn Val) -> bool {
    let kind = value.get_type().kind();
    !matches!(kind, Kind::String | Kind::Bytes | Kind::List | Kind::Map | Kind::Opaque)
}

/// The bytes of a string, or the size of anything else that has one, in constant time.
fn length(value: &dyn Val) -> usize {
    match value.downcast_ref::<CelString>() {
        Some(text) => text.len(),
        None => value.as_sizer().map_or(0, |it| it.size().inner().unsigned_abs() as usize),
    }
}

fn text<'a>(value: &'a (dyn Val + '_)) -> &'a str {
    value.downcast_ref::<CelString>().map_or("", |text| text.inner())
}

fn boolean<'b, 'v>(holds: bool) -> Evaluated<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(holds)))
}

fn type_names(operands: &Operands<'_, '_>) -> Vec<String> {
    operands.iter().map(|it| it.get_type().name().to_owned()).collect()
}

fn first_after<'b, 'v>(
    mut operands: Operands<'b, 'v>,
    payment: impl FnOnce(&dyn Val) -> Result<(), ExecutionError>,
) -> Evaluated<'b, 'v> {
    payment(&*operands[0])?;
    Ok(operands.swap_remove(0))
}

fn optional<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    first_after(operands, |value| match value.downcast_ref::<CelOptional>() {
        Some(_) => pay_for(value, READ_BYTES),
        None => Ok(()),
    })
}

fn key<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    match operands[0].downcast_ref::<CelDouble>().map(|it| *it.inner()) {
        // The error for such an index would copy the whole list. This one finds nothing either.
        Some(index) if index.fract() != 0.0 || index.abs() >= i64::MAX as f64 => {
            Ok(CowVal::owned(CelInt::from(i64::MIN)))
        }
        _ => first_after(operands, |key| pay_for(key, READ_BYTES)),
    }
}

/// Each round copies its item. A map's keys are put in order, or else the steps that a loop takes
/// before it stops would differ from call to call.
fn range<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    let nodes = operands[1].downcast_ref::<CelInt>().map_or(0, |it| it.inner().unsigned_abs());
    pay(length(&*operands[0]).saturating_mul(nodes as usize * NODE_STEPS))?;
    let Some(map) = operands[0].downcast_ref::<CelMap>() else {
        return first_after(operands, |items| pay_for(items, READ_BYTES));
    };
    let mut keys = Vec::from_iter(map.keys());
    keys.iter().try_for_each(|key| pay_for(key.inner(), KEPT_BYTES / 2))?;
    keys.sort_unstable();
    let keys = keys.into_iter().map(|key| key.inner().clone_as_boxed());
    Ok(CowVal::owned(CelList::from(Vec::from_iter(keys))))
}

fn operands<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    let values = operands[0].downcast_ref::<CelList>().map_or(&[][..], |it| it.inner());
    let steps = extra_steps(text(&*operands[1]), values).unwrap_or(0);
    first_after(operands, |_| pay(steps))
}

/// The interpreter copies both values to find that a number is no list, so that is settled here.
fn equal(left: &dyn Val, right: &dyn Val) -> Result<bool, ExecutionError> {
    pay(2)?;
    if !is_scalar(left) || !is_scalar(right) {
        if left.get_type().kind() != right.get_type().kind() || length(left) != length(right) {
            return Ok(false);
        }
        match left.downcast_ref::<CelString>() {
            Some(text) => pay(text.len() / READ_BYTES)?,
            None => pay_for(left, READ_BYTES).and_then(|()| pay_for(right, READ_BYTES))?,
        }
    }
    Ok(left.equals(right))
}

fn contains<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    let (sought, container) = (&*operands[0], &*operands[1]);
    if let Some(items) = container.downcast_ref::<CelList>() {
        return boolean(is_among(sought, items.iter().map(|item| &**item as &dyn Val))?);
    }
    pay_for(sought, READ_BYTES)?;
    let misfit = || ExecutionError::no_such_overload(operators::IN, type_names(&operands));
    boolean(container.as_container().ok_or_else(misfit)?.contains(sought)?)
}

fn is_among<'a>(
    sought: &dyn Val,
    items: impl IntoIterator<Item = &'a dyn Val>,
) -> Result<bool, ExecutionError> {
    for item in items {
        if equal(item, sought)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The list's different items. The extension's own `distinct` compares every pair.
fn distinct<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    let Some(items) = operands[0].downcast_ref::<CelList>() else {
        return Err(ExecutionError::no_such_member_overload("distinct", type_names(&operands)));
    };
    pay_for(items, KEPT_BYTES)?;
    pay(items.len() * 32)?;
    let (mut seen, mut kept) = (HashMap::<u64, Vec<&dyn Val>>::new(), Vec::new());
    for item in items.iter() {
        let alike = seen.entry(hash(&**item)).or_default();
        if !is_among(&**item, alike.iter().copied())? {
            alike.push(&**item);
            kept.push(item.clone());
        }
    }
    Ok(CowVal::owned(CelList::from(kept)))
}

/// A hash that is equal for values that CEL holds equal, such as `1`, `1u` and `1.0`.
fn hash(value: &dyn Val) -> u64 {
    let mut hasher = DefaultHasher::new();
    let number = None
        .or_else(|| value.downcast_ref::<CelInt>().map(|it| *it.inner() as f64))
        .or_else(|| value.downcast_ref::<CelUInt>().map(|it| *it.inner() as f64))
        .or_else(|| value.downcast_ref::<CelDouble>().map(|it| *it.inner()));
    if let Some(number) = number {
        // Adding zero makes -0.0 positive.
        (number + 0.0).to_bits().hash(&mut hasher);
    } else if let Some(items) = value.downcast_ref::<CelList>() {
        items.iter().for_each(|item| hash(&**item).hash(&mut hasher));
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries =
            map.iter().map(|(key, member)| hash(key.inner()).wrapping_mul(hash(&**member) | 1));
        entries.fold(0, u64::wrapping_add).hash(&mut hasher);
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().hash(&mut hasher);
    } else if let Some(flag) = value.downcast_ref::<CelBool>() {
        flag.inner().hash(&mut hasher);
    } else {
        text(value).hash(&mut hasher);
    }
    hasher.finish()
}

fn matches<'b, 'v>(operands: Operands<'b, 'v>) -> Evaluated<'b, 'v> {
    if operands.iter().any(|it| it.downcast_ref::<CelString>().is_none()) {
        return Err(ExecutionError::no_such_member_overload("matches", type_names(&operands)));
    }
    boolean(patterns::is_match(text(&*operands[0]), text(&*operands[1]))?)
}
