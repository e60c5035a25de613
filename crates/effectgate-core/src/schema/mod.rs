//! A tool's input schema, and the one value that policy, approver, digest and request all share.

mod dialect;
mod explain;
mod fixed;
mod metered;
mod normalise;
mod outline;
mod pattern;
mod validator;

use std::fmt;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::fixed::Fixed;
pub use self::outline::Outline;
pub use self::pattern::is_plain_pattern;
pub use self::validator::UNCHECKABLE;
use self::validator::Validator;
use crate::cost;
use crate::json::{self, JsonError};
use crate::secret::each_reference;
use crate::text::clip;

/// The most faults that are reported for one set of arguments.
const MAX_FAULTS: usize = 10;

/// How much of a faulty value a message quotes.
const SHOWN_CHARACTERS: usize = 60;

/// The most [steps](crate::cost) of one pass over a call's arguments. There are up to three: to mend
/// them, to validate them, and to say what is wrong.
pub const MAX_STEPS: usize = 20_000_000;

/// A JSON Schema (2020-12) for a tool's arguments, compiled when it is first used.
///
/// It must stand alone: every `$ref` is a pointer into itself, such as `#/$defs/Order`.
#[derive(Debug)]
pub struct InputSchema {
    document: Value,
    fixed: Vec<Fixed>,
    /// Places that an agent must leave empty, though nothing is put there.
    barred: Vec<Fixed>,
    /// Places that take a reference to a secret; none if that is for another schema to say.
    secret_places: Option<Vec<Vec<String>>>,
    validator: OnceLock<Result<Validator, String>>,
}

impl InputSchema {
    /// Wraps a schema, without compiling it.
    pub fn new(document: Value) -> Self {
        let validator = OnceLock::new();
        Self { document, fixed: Vec::new(), barred: Vec::new(), secret_places: None, validator }
    }

    /// Has these arguments set by the gate, and refused from an agent.
    #[must_use]
    pub fn with_fixed(self, fixed: Vec<Fixed>) -> Self {
        Self { fixed, ..self }
    }

    /// Takes references to secrets at these places, or in lists there. Elsewhere they are refused.
    #[must_use]
    pub fn with_secrets(self, secret_places: Vec<Vec<String>>) -> Self {
        Self { secret_places: Some(secret_places), ..self }
    }

    /// Refuses what an agent could use to get round these fixed arguments in an open body: each of them
    /// where it is not declared, and a member named like a fixed parameter.
    #[must_use]
    pub fn guarding(self, fixed: &[Fixed]) -> Self {
        let in_body = fixed.iter().filter(|it| it.path.len() == 1).map(|it| Fixed {
            path: [&["body".to_owned()], &it.path[..]].concat(),
            value: Value::Null,
        });
        let all = fixed.iter().cloned().chain(in_body);
        let barred = all.filter(|place| !place.is_declared_by(&self.document));
        Self { barred: barred.collect(), ..self }
    }

    /// The schema as agents see it, without the fixed arguments.
    pub fn into_advertised(self) -> Value {
        if self.fixed.is_empty() {
            return self.document;
        }
        let mut advertised = self.document.clone();
        self.fixed.iter().for_each(|fixed| fixed.hide(&mut advertised, &self.document));
        advertised
    }

    /// What the agent gave, of arguments that [`InputSchema::accept`] returned.
    pub fn without_fixed(&self, mut arguments: Value) -> Value {
        self.fixed.iter().for_each(|fixed| fixed.remove(&mut arguments));
        arguments
    }

    /// The schema as JSON.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// Compiles the schema now, and says what is wrong with it.
    pub fn check(&self) -> Result<(), &str> {
        self.validator().map(drop)
    }

    /// The first of its patterns that does not compile. A value that needs such a pattern is refused.
    pub fn unusable_pattern(&self) -> Option<String> {
        validator::unusable_pattern(&self.document)
    }

    /// Validates arguments that another schema has accepted, and mends nothing.
    pub fn validate(&self, arguments: &Value) -> Result<(), Vec<Fault>> {
        let (mut references, mut faults) = (Vec::new(), Vec::new());
        each_reference(&mut arguments.clone(), &mut |path, _| references.push(path.to_string()));
        self.add_faults(arguments, &references, &mut faults);
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }

    /// Mends what models predictably get wrong (`"7"` for `7`, an object sent as JSON text) adds the
    /// fixed arguments, and validates.
    pub fn accept(&self, mut arguments: Value) -> Result<Value, Vec<Fault>> {
        let check = |arguments: &Value| {
            json::check_given(arguments).map_err(|why| match why {
                JsonError::Ambiguous { path, problem } => vec![Fault::new(path, problem)],
                why => vec![Fault::new("", why.to_string())],
            })
        };
        check(&arguments)?;
        let mut faults =
            cost::within(MAX_STEPS, || normalise::normalise(&self.document, &mut arguments))
                .finished()
                .ok_or_else(|| vec![Fault::too_costly()])?;
        faults.extend(self.barred.iter().filter_map(|place| place.refuse(&arguments)));
        faults.extend(self.fixed.iter().filter_map(|fixed| fixed.insert(&mut arguments).err()));
        // Text that was parsed just now may have made it deeper.
        check(&arguments)?;
        let references = self.references(&mut arguments, &mut faults);
        self.add_faults(&arguments, &references, &mut faults);
        if faults.is_empty() { Ok(arguments) } else { Err(faults) }
    }

    /// Adds what the validator finds, but for the places where `references` stand for secrets.
    fn add_faults(&self, arguments: &Value, references: &[String], faults: &mut Vec<Fault>) {
        let found = match self.validator() {
            Ok(validator) => validator.faults(arguments),
            Err(why) => vec![Fault::new("", format!("the tool's own schema is faulty: {why}"))],
        };
        // A length or a pattern is meant for the secret, and not for what stands in for it. But a
        // list that was cut may hide other faults. A fault of the whole is never waived, since it may
        // say that the check was not finished.
        let waived = if found.len() < MAX_FAULTS { references } else { &[] };
        for fault in found {
            let is_waived = !fault.path.is_empty() && waived.contains(&fault.path);
            if !is_waived && faults.iter().all(|known| known.path != fault.path) {
                faults.push(fault);
            }
        }
        faults.truncate(MAX_FAULTS);
    }

    /// The places where `arguments` rightly have a reference. Any other is a fault.
    fn references(&self, arguments: &mut Value, faults: &mut Vec<Fault>) -> Vec<String> {
        let Some(marked) = &self.secret_places else { return Vec::new() };
        let mut places = Vec::new();
        each_reference(arguments, &mut |path, _| {
            if marked.iter().any(|place| *place == path.names()) {
                places.push(path.to_string());
            } else if faults.len() < MAX_FAULTS {
                faults
                    .push(Fault::new(path, "this argument does not take a reference to a secret"));
            }
        });
        places
    }

    fn validator(&self) -> Result<&Validator, &str> {
        let compile = || Validator::compile(&self.document);
        self.validator.get_or_init(compile).as_ref().map_err(String::as_str)
    }
}

/// One thing that is wrong with a call's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fault {
    /// Where, as in `body.items[0].id`; empty for the arguments as a whole.
    pub path: String,
    /// What is wrong there.
    pub message: String,
}

impl Fault {
    /// A fault at `path`. Both texts are cut to a readable length, since they may quote an agent.
    #[doc(hidden)]
    pub fn new(path: impl fmt::Display, message: impl AsRef<str>) -> Self {
        Self {
            path: clip(&path.to_string(), 200).into_owned(),
            message: clip(message.as_ref(), 500).into_owned(),
        }
    }

    /// The fault of arguments that pass the limit on the cost of validation.
    #[doc(hidden)]
    pub fn too_costly() -> Self {
        let millions = MAX_STEPS / 1_000_000;
        let message = format!(
            "checking them against the tool's schema takes more than {millions} million steps; send fewer values, or nest them less deeply"
        );
        Self::new("", message)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.path.is_empty() { "arguments" } else { &self.path };
        write!(f, "{path}: {}", self.message)
    }
}

#[cfg(test)]
mod tests;
