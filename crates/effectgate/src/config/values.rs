//! Values that the file holds as text, each with a message that says how to write it.

use std::fmt;
use std::marker::PhantomData;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use effectgate_core::text::clip;
use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use url::Url;

use super::exec::HostPattern;

/// The longest duration: far enough off for any use, and near enough for any clock to add.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A value, and the line on which it is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "serde_saphyr::Spanned<T>")]
pub(crate) struct Spanned<T> {
    pub(crate) value: T,
    pub(super) line: u64,
}

impl<T> From<serde_saphyr::Spanned<T>> for Spanned<T> {
    fn from(read: serde_saphyr::Spanned<T>) -> Self {
        Self { line: read.referenced.line(), value: read.value }
    }
}

pub(crate) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

/// Reads inside the visitor, where the YAML reader still knows the line.
fn from_scalar<'de, D: Deserializer<'de>, T: FromText>(deserializer: D) -> Result<T, D::Error> {
    struct Scalar<T>(PhantomData<T>);

    impl<T: FromText> de::Visitor<'_> for Scalar<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            T::from_text(text).map_err(E::custom)
        }
    }
    deserializer.deserialize_string(Scalar(PhantomData))
}

macro_rules! deserialize_from_text {
    ($($name:ty),+) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                from_scalar(deserializer)
            }
        }
    )+};
}

deserialize_from_text!(
    Endpoint,
    Header,
    HostPattern,
    HttpUrl,
    Listen,
    Name,
    SourceName,
    Span,
    UserAgent,
    Wait,
    Switch<Header>,
    Switch<Rate>,
    Switch<ResultLimit>
);

/// A single value, or a map of the shape `T`. Unlike an untagged enum, it keeps `T`'s own errors.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, inline, description = "")]
pub(crate) enum TextOr<T> {
    Text(String),
    Map(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

/// Takes numbers as text too, because serde's own complaint would quote them, and they may be secrets.
struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value, or `key: value` pairs")
    }

    fn visit_str<E>(self, text: &str) -> Result<TextOr<T>, E> {
        Ok(TextOr::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<TextOr<T>, E> {
        Ok(TextOr::Text(flag.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<TextOr<T>, E> {
        Ok(TextOr::Text(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<TextOr<T>, E> {
        Ok(TextOr::Text(number.to_string()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<TextOr<T>, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(map)).map(TextOr::Map)
    }
}

/// A duration, which may be zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait(pub(crate) Duration);

impl FromText for Wait {
    fn from_text(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= MAX_DURATION => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is too long; the most is ten years")),
            Err(_) => Err(format!(
                "`{}` is not a duration; write `500ms`, `10s`, `5m`, `24h` or `7d`",
                clip(text, 40)
            )),
        }
    }
}

/// A duration above zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(pub(crate) Duration);

impl FromText for Span {
    fn from_text(text: &str) -> Result<Self, String> {
        match Wait::from_text(text)? {
            Wait(duration) if duration < Duration::from_millis(1) => {
                Err(format!("`{text}` is too short; the least is `1ms`"))
            }
            Wait(duration) => Ok(Self(duration)),
        }
    }
}

/// A value, or `off`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch<T>(pub(crate) Option<T>);

impl<T: FromText> FromText for Switch<T> {
    fn from_text(text: &str) -> Result<Self, String> {
        if is_off(text) {
            return Ok(Self(None));
        }
        T::from_text(text).map(|value| Self(Some(value))).map_err(|why| format!("{why}, or `off`"))
    }
}

/// YAML 1.1 tools rewrite `off` as `false`.
pub(crate) fn is_off(text: &str) -> bool {
    ["off", "false"].iter().any(|off| text.eq_ignore_ascii_case(off))
}

/// At most `calls` within any `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    pub(crate) calls: usize,
    pub(crate) period: Duration,
}

impl FromText for Rate {
    fn from_text(text: &str) -> Result<Self, String> {
        let parse = || {
            let (calls, unit) = text.split_once('/')?;
            let calls =
                calls.trim().parse().ok().filter(|calls| (1..=1_000_000).contains(calls))?;
            let seconds = match unit.trim() {
                "s" => 1,
                "m" => 60,
                "h" => 3600,
                _ => return None,
            };
            Some(Self { calls, period: Duration::from_secs(seconds) })
        };
        parse().ok_or_else(|| {
            format!("`{}` is not a rate; write `16/s`, `100/m` or `1000/h`", clip(text, 40))
        })
    }
}

/// A number of bytes with room for a result's own fields.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResultLimit(pub(crate) usize);

impl FromText for ResultLimit {
    fn from_text(text: &str) -> Result<Self, String> {
        let bytes = text.parse().ok().filter(|bytes| *bytes >= 2000);
        bytes.map(Self).ok_or_else(|| {
            format!("`{}` is not a size; write a number of bytes from 2000 up", clip(text, 40))
        })
    }
}

/// The name of an agent, an approver, a tenant or a secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name(pub(crate) String);

impl FromText for Name {
    fn from_text(text: &str) -> Result<Self, String> {
        if (1..=64).contains(&text.len())
            && text.chars().all(|it| it.is_alphanumeric() || "_-.@".contains(it))
        {
            return Ok(Self(text.to_owned()));
        }
        let text = clip(text, 70);
        Err(format!("`{text}` is not a name; use up to 64 letters, digits, `_`, `-`, `.` and `@`"))
    }
}

/// The name of a source, which begins each of its tools' names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SourceName(pub(crate) String);

impl FromText for SourceName {
    fn from_text(text: &str) -> Result<Self, String> {
        let well_formed = text.len() <= 24
            && text.starts_with(|first: char| first.is_ascii_lowercase())
            && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        match text {
            "gate" => Err("the source name `gate` is reserved; choose another".into()),
            _ if well_formed => Ok(Self(text.to_owned())),
            _ => Err(format!(
                "`{}` is not a source name; use up to 24 lower-case letters and digits, a letter first",
                clip(text, 40)
            )),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listen(pub(crate) SocketAddr);

impl FromText for Listen {
    fn from_text(text: &str) -> Result<Self, String> {
        let on_localhost =
            || Some((Ipv4Addr::LOCALHOST, text.strip_prefix("localhost:")?.parse().ok()?).into());
        let address = text.parse().ok().or_else(on_localhost);
        address.map(Self).ok_or_else(|| {
            format!("`{}` is not an address and port; write `127.0.0.1:7710`", clip(text, 60))
        })
    }
}

/// An HTTP URL. The messages do not quote it, since it may hold a password.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint(pub(crate) Url);

impl FromText for Endpoint {
    fn from_text(text: &str) -> Result<Self, String> {
        let not_http = "this is not an HTTP URL; write it as `https://api.example.com/v1`";
        let url = as_url(text).ok_or(not_http)?;
        if !url.username().is_empty() || url.password().is_some() {
            let why = "a URL must not hold a user or password; move them to `auth: {basic: ...}`";
            return Err(why.into());
        }
        Ok(Self(url))
    }
}

/// An HTTP URL with no query or fragment.
#[derive(Clone, Debug)]
pub(crate) struct HttpUrl(pub(crate) Url);

impl FromText for HttpUrl {
    fn from_text(text: &str) -> Result<Self, String> {
        match Endpoint::from_text(text)? {
            Endpoint(url) if url.query().is_some() || url.fragment().is_some() => {
                Err("a base URL must end with its path; remove the part from `?` or `#` on".into())
            }
            Endpoint(url) => Ok(Self(url)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Header(pub(crate) HeaderName);

impl FromText for Header {
    fn from_text(text: &str) -> Result<Self, String> {
        let why = "this is not a header's name; write one such as `X-Api-Key`";
        text.parse().map(Self).map_err(|_| why.into())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct UserAgent(pub(crate) HeaderValue);

impl FromText for UserAgent {
    fn from_text(text: &str) -> Result<Self, String> {
        let why = "a user agent is one line of text, such as `acme/1.0`";
        text.parse().map(Self).map_err(|_| why.into())
    }
}

/// `location` as a URL, if it is not a path.
pub(crate) fn as_url(location: &str) -> Option<Url> {
    Url::parse(location).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
