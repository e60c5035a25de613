//! Ids: a prefix that says what they name, and 128 bits.

/// Defines such an id, and `id_from_bits` beside it. `$missing` gives the error for one that names nothing.
macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $missing:path) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(u128);

        /// The id with these bits.
        pub fn id_from_bits(bits: u128) -> $name {
            $name(bits)
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::digest::write_hex(f, concat!($prefix, "_"), &self.0.to_be_bytes())
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                let pattern = concat!("^", $prefix, "_[0-9a-f]{32}$");
                schemars::json_schema!({"type": "string", "pattern": pattern})
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::error::Error;

            /// Text that is no id names nothing, so it is `not_found` like any other.
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let mut bytes = [0; 16];
                let digits = text.strip_prefix(concat!($prefix, "_")).ok_or_else($missing)?;
                hex::decode_to_slice(digits, &mut bytes).map_err(|_| $missing())?;
                Ok(Self(u128::from_be_bytes(bytes)))
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse().map_err(|_| {
                    concat!("a ", $prefix, "'s id is `", $prefix, "_` and 32 hexadecimal digits")
                })
            }
        }
    };
}

pub(crate) use identifier;
