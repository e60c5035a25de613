//! The file's JSON Schema, for editors. It takes all that the gate does, and some that the gate refuses.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::File;
use super::sandbox::Size;
use super::values::{
    Endpoint, Header, HttpUrl, Listen, Name, SourceName, Span, Spanned, Switch, UserAgent, Wait,
};

/// The schema of a configuration. It is of draft 7, which every editor knows.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(allow_empty));
    settings.into_generator().into_root_schema_for::<File>().into()
}

/// YAML reads a section whose entries are all commented out as null.
fn allow_empty(schema: &mut Schema) {
    if let Some(kind) = schema.get_mut("type").filter(|it| **it == "object" || **it == "array") {
        *kind = json!([kind, "null"]);
    }
}

/// Text, which YAML may take for a number or a flag if it has no quotes.
pub(super) enum Scalar {}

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
    [] Scalar => {"type": ["string", "number", "boolean"]},
    [T] Switch<T> => {"type": ["string", "number", "boolean"], "examples": ["off"]},
    [] Span => {"type": "string", "examples": ["500ms", "10s", "5m", "24h", "7d"]},
    [] Wait => {"type": ["string", "integer"], "examples": ["0s", "25s", "5m"]},
    [] Size => {"type": ["string", "integer"], "examples": ["512MiB", "2GiB"]},
    [] Listen => {"type": "string", "examples": ["127.0.0.1:7710"]},
    [] Endpoint => {"type": "string", "pattern": "^[Hh][Tt][Tt][Pp][Ss]?://"},
    [] HttpUrl => {"type": "string", "pattern": "^[Hh][Tt][Tt][Pp][Ss]?://"},
    [] SourceName => {"type": "string", "pattern": "^[a-z][a-z0-9]{0,23}$"},
    [] Name => {"type": ["string", "integer"]},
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
