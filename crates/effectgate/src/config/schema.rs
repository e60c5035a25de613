//! The file's JSON Schema, for editors. It takes all that the gate does, and some that the gate refuses.

use super::exec::HostPattern;
use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::File;
use super::sandbox::Size;
use super::values::{
    Endpoint, Header, HttpUrl, Listen, Name, SourceName, Span, Spanned, Switch, UserAgent, Wait,
};

/// The schema of a configuration. It is of draft 7, which every editor knows.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(allow_for_yaml));
    settings.into_generator().into_root_schema_for::<File>().into()
}

/// YAML takes a section whose entries are all commented out for null, and text without quotes for what it looks like.
fn allow_for_yaml(schema: &mut Schema) {
    let is_free_text = ["enum", "const", "pattern"].iter().all(|it| schema.get(*it).is_none());
    let Some(kinds) = schema.get_mut("type") else { return };
    let mut all = kinds.as_array().cloned().unwrap_or_else(|| vec![kinds.clone()]);
    let more: &[&str] = match all.first().and_then(Value::as_str) {
        Some("object" | "array") => &["null"],
        Some("string") if is_free_text => &["number", "boolean"],
        _ => return,
    };
    all.retain(|kind| !more.iter().any(|other| kind == other));
    *kinds = all.into_iter().chain(more.iter().copied().map(Value::from)).collect();
}

macro_rules! described {
    ($([$($parameter:ident)?] $name:ty => $schema:tt),+ $(,)?) => {$(
        impl<$($parameter)?> JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

described! {
    [T] Switch<T> => {"type": "string", "examples": ["off"]},
    [] Span => {"type": "string", "pattern": "[0-9]", "examples": ["500ms", "10s", "5m", "24h", "7d"]},
    [] Wait => {"type": "string", "examples": ["0s", "25s", "5m"]},
    [] Size => {"type": "string", "examples": ["512MiB", "2GiB"]},
    [] Listen => {"type": "string", "pattern": ":[0-9]+$", "examples": ["127.0.0.1:7710"]},
    [] Endpoint => {"type": "string", "pattern": "^[Hh][Tt][Tt][Pp][Ss]?://"},
    [] HttpUrl => {"type": "string", "pattern": "^[Hh][Tt][Tt][Pp][Ss]?://"},
    [] SourceName => {"type": "string", "pattern": "^[a-z][a-z0-9]{0,23}$"},
    [] HostPattern => {"type": "string"},
    [] Name => {"type": "string"},
    [] Header => {"type": "string"},
    [] UserAgent => {"type": "string"},
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        format!("Spanned<{}>", T::schema_id()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}
