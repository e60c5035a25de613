//! A tool's arguments, from the command line.

use std::fs::File;
use std::io::Read;

use effectgate::internal::json::{self, JsonError, MAX_BYTES, MAX_DEPTH};
use effectgate::internal::{invalid_arguments, text};
use serde_json::{Value, json};

use crate::cli::CallArgs;
use crate::exit::Failure;

/// The body of `POST /v1/calls`.
///
/// The value of `name=value` is always text. The gate gives it the type that the tool's schema asks
/// for, so `id=007` stays a string where the id is one.
pub(super) fn body(CallArgs { tool, pairs, args }: &CallArgs) -> Result<Value, Failure> {
    let mut arguments = json_option("--args", args.as_deref())?.unwrap_or_else(|| json!({}));
    if !arguments.is_object() && !pairs.is_empty() {
        let message = "--args is not a JSON object; write it as `{\"name\": \"value\"}`";
        return Err(Failure::usage(message));
    }
    for pair in pairs {
        let how = "write `name=value`, or use --args for JSON";
        let misshapen = || Failure::usage(format!("`{pair}` is not an argument; {how}"));
        let (name, text) = pair.split_once('=').ok_or_else(misshapen)?;
        let (name, value) = match name.strip_suffix(':') {
            Some(name) => (name, parse(name, text)?),
            None => (name, text.into()),
        };
        if name.split('.').any(str::is_empty) || name.split('.').count() > MAX_DEPTH {
            return Err(misshapen());
        }
        let why = "is given twice, or within a value that is no object; give it once";
        set(&mut arguments, name, value)
            .ok_or_else(|| Failure::usage(format!("`{name}` {why}")))?;
    }
    Ok(json!({"tool": tool, "arguments": arguments}))
}

/// The value of an option that takes JSON, or `@FILE` for a file that holds it.
pub(super) fn json_option(option: &str, text: Option<&str>) -> Result<Option<Value>, Failure> {
    text.map(|text| text.strip_prefix('@').map_or_else(|| parse(option, text), json_file))
        .transpose()
}

pub(super) fn json_file(file: &str) -> Result<Value, Failure> {
    parse(file, &read(file).map_err(|why| Failure::usage(format!("{file}: {why}")))?)
}

/// Puts `value` at the dotted `path`, unless something is there or in the way.
fn set(within: &mut Value, path: &str, value: Value) -> Option<()> {
    let members = within.as_object_mut()?;
    match path.split_once('.') {
        Some((name, rest)) => set(members.entry(name).or_insert_with(|| json!({})), rest, value),
        None => members.insert(path.to_owned(), value).is_none().then_some(()),
    }
}

fn parse(what: &str, text: &str) -> Result<Value, Failure> {
    json::parse(text.as_bytes()).map_err(|why| match why {
        JsonError::Syntax(_) => Failure::usage(match text::pasting_accident(text) {
            Some((line, accident)) => format!("{what}: at line {line}, {accident}"),
            None => format!("{what} is {why}"),
        }),
        JsonError::Ambiguous { path, problem } if path.is_empty() => {
            invalid_arguments(&[format!("{what}: {problem}")]).into()
        }
        _ => invalid_arguments(&[why]).into(),
    })
}

fn read(file: &str) -> Result<String, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    if File::open(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(format!("it is over the limit of {} MiB", MAX_BYTES >> 20).into());
    }
    Ok(text::decode(&bytes)?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(args: Option<&str>, pairs: &[&str]) -> Result<Value, Failure> {
        let pairs = pairs.iter().map(|pair| pair.to_string()).collect();
        body(&CallArgs { tool: "t".into(), pairs, args: args.map(Into::into) })
            .map(|body| body["arguments"].clone())
    }

    #[test]
    fn pairs_nest_by_dots_and_add_to_the_json() {
        let arguments =
            arguments(Some(r#"{"body": {"a": 1}}"#), &["id=007", "body.b=x=y", "body.c:=[null]"]);
        let expected = json!({"body": {"a": 1, "b": "x=y", "c": [null]}, "id": "007"});
        assert_eq!(arguments.unwrap(), expected);
    }

    #[test]
    fn nothing_is_overwritten_or_guessed() {
        for pairs in [&["a=1", "a=2"][..], &["a=1", "a.b=2"], &["a"], &["a..b=1"], &["a:=nope"]] {
            assert!(matches!(arguments(None, pairs), Err(Failure::Usage(_))), "{pairs:?}");
        }
    }
}
