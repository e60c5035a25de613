//! JSON as CEL's values, and back.

use std::collections::{BTreeMap, HashMap};

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use cel::objects::Map;
use jiff::Timestamp;
use serde_json::Value;

use crate::json::long;

/// What each double in a reply with [`long`] numbers was written as, by its bits. An expression
/// compares such a number as a double, and passes it on as it was written. It is none where
/// different numbers have the same double.
#[derive(Default)]
pub(super) struct Rounded(HashMap<u64, Option<Value>>);

impl Rounded {
    pub(super) fn add(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(members) if long::digits(value).is_none() => {
                members.values().for_each(|member| self.add(member))
            }
            _ if let Some(double) = to_cel(value).downcast_ref::<CelDouble>() => {
                let known =
                    self.0.entry(double.inner().to_bits()).or_insert_with(|| Some(value.clone()));
                known.take_if(|known| known != value);
            }
            _ => {}
        }
    }
}

/// Unlike the crate's own conversion this prefers `int` to `uint`, so that `args.n + 1` works.
pub(super) fn to_cel(value: &Value) -> Box<dyn Val> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        // An integer beyond 64 bits is an id, which must not equal its neighbours.
        _ if let Some(digits) = long::digits(value) => match digits.parse::<f64>() {
            Ok(double) if digits.contains(['.', 'e', 'E']) => Box::new(CelDouble::from(double)),
            _ => Box::new(CelString::from(digits.to_owned())),
        },
        Value::Number(number) if let Some(int) = number.as_i64() => Box::new(CelInt::from(int)),
        Value::Number(number) if let Some(uint) = number.as_u64() => Box::new(CelUInt::from(uint)),
        Value::Number(number) => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        Value::String(text) => Box::new(CelString::from(text.clone())),
        Value::Array(items) => Box::new(CelList::from(Vec::from_iter(items.iter().map(to_cel)))),
        Value::Object(members) => {
            let entry = |(key, value): (&String, _)| (CelMapKey::from(key.clone()), to_cel(value));
            Box::new(CelMap::from(members.iter().map(entry).collect::<HashMap<_, _>>()))
        }
    }
}

pub(super) fn from_cel(value: &cel::Value, rounded: &Rounded) -> Option<Value> {
    let from_cel = |value| from_cel(value, rounded);
    Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) if let Some(written) = rounded.0.get(&number.to_bits()) => {
            written.clone()?
        }
        cel::Value::Float(number) => serde_json::Number::from_f64(*number)?.into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Timestamp(time) => {
            Timestamp::from_microsecond(time.timestamp_micros()).ok()?.to_string().into()
        }
        cel::Value::List(items) => items.iter().map(from_cel).collect::<Option<_>>()?,
        cel::Value::Map(Map { map }) => {
            let members =
                map.iter().map(|(key, member)| Some((key.to_string(), from_cel(member)?)));
            members.collect::<Option<BTreeMap<_, _>>>()?.into_iter().collect()
        }
        _ => return None,
    })
}
