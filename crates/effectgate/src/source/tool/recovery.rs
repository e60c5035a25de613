//! How a write's unknown outcome can be settled without a person.

use std::time::Duration;

use effectgate_core::call::{CallId, id_from_bits};
use effectgate_core::expression::Variable;
use effectgate_core::lookup::{LOOKUP_VARIABLES, Lookup, Template};
use effectgate_core::schema::{Fault, Fixed};
use indexmap::IndexMap;
use serde_json::Value;

use super::argument_path;
use super::offer::Offer;
use crate::config::{Config, ReconcileEntry, SetupError, Spanned, StampEntry, TextOr};

/// Where the call's id goes in an appended stamp.
const ID: &str = "{id}";

#[derive(Clone)]
pub(crate) enum RecoveryMethod {
    /// The operator's lookup.
    Lookup(Box<Lookup>),
    /// A PUT or a DELETE has had its effect once this read shows that its resource has changed to suit.
    Resource { read: String },
    /// The tool's own code finds out, in [`Adapter::reconcile`](crate::source::adapter::Adapter::reconcile).
    Adapter {
        /// For how long after the lease the effect could still come about.
        wait: Duration,
        /// What the agent is told beside a result that was found so.
        note: Option<&'static str>,
    },
}

impl RecoveryMethod {
    pub(crate) fn compile(
        config: &Config,
        entry: &ReconcileEntry,
        read: &dyn Offer,
    ) -> Result<Self, SetupError> {
        let expression = |text: &Spanned<String>| config.expression(text, LOOKUP_VARIABLES);
        let template = |arguments| template(config, arguments, read, LOOKUP_VARIABLES);
        let next_page = entry.next_page.as_ref();
        let next_page = next_page.map(|it| Ok((expression(&it.when)?, template(&it.arguments)?)));
        Ok(Self::Lookup(Box::new(Lookup {
            tool: read.name().to_owned(),
            is_single: read.reads_one(),
            arguments: template(&entry.arguments)?,
            happened: expression(&entry.happened)?,
            absent: entry.absent.as_ref().map(expression).transpose()?,
            result: entry.result.as_ref().map(expression).transpose()?,
            next_page: next_page.transpose()?,
            absent_after: entry.absent_after.0,
        })))
    }
}

/// The arguments of a `read` that the gate makes itself, as expressions over `variables`.
pub(super) fn template(
    config: &Config,
    arguments: &IndexMap<String, Spanned<String>>,
    read: &dyn Offer,
    variables: &[Variable],
) -> Result<Template, SetupError> {
    let argument = |(name, value): (&String, &Spanned<String>)| {
        if !read.takes(name) {
            let tool = read.name();
            let message =
                format!("{tool} has no argument `{name}`; `effectgate describe` shows them");
            return Err(config.error(value, message));
        }
        Ok((name.clone(), config.expression(value, variables)?))
    };
    arguments.iter().map(argument).collect::<Result<_, _>>().map(Template)
}

/// Where the gate writes a call's key into its request, so that a lookup can find it again.
#[derive(Clone)]
pub(crate) struct Stamp {
    pub(crate) path: Vec<String>,
    /// What is added to the agent's own text there. Without it, the place is the gate's alone.
    suffix: Option<String>,
}

impl Stamp {
    pub(crate) fn compile(
        config: &Config,
        entry: &Spanned<TextOr<StampEntry>>,
    ) -> Result<Self, SetupError> {
        let (path, suffix) = match &entry.value {
            TextOr::Text(path) => (path, None),
            TextOr::Map(StampEntry { text, .. }) if !text.contains(ID) => {
                return Err(config
                    .error(entry, format!("`text` must hold `{ID}`, where the call's id goes")));
            }
            TextOr::Map(StampEntry { append_to, text }) => (append_to, Some(text.clone())),
        };
        Ok(Self { path: argument_path(path), suffix })
    }

    /// This stamp, at the place that its name has in `operation`.
    pub(super) fn within(&self, operation: &dyn Offer) -> Self {
        Self { path: operation.keys_of(&self.path), ..self.clone() }
    }

    /// Whether `schema` declares its place or, for one in a map such as `body.metadata`, that map.
    pub(super) fn fits(&self, schema: &Value) -> bool {
        Fixed { path: self.path.iter().take(2).cloned().collect(), value: Value::Null }
            .is_declared_by(schema)
    }

    /// What holds its place while arguments are validated, if that place is the gate's alone.
    pub(super) fn placeholder(&self) -> Option<Fixed> {
        self.suffix
            .is_none()
            .then(|| Fixed { path: self.path.clone(), value: id_from_bits(0).to_string().into() })
    }

    pub(super) fn apply(&self, mut arguments: Value, key: CallId) -> Result<Value, Fault> {
        let stamp = self.suffix.as_deref().unwrap_or(ID).replace(ID, &key.to_string());
        let text = match self.path.iter().try_fold(&arguments, |within, name| within.get(name)) {
            None | Some(Value::Null) => stamp.trim_start().to_owned(),
            Some(Value::String(own)) => format!("{own}{stamp}"),
            Some(_) => return Err(Fault::new(self.path.join("."), "must be a string")),
        };
        let stamped = Fixed { path: self.path.clone(), value: text.into() };
        stamped.remove(&mut arguments);
        stamped.insert(&mut arguments).map(|()| arguments)
    }
}

/// What a [`Recovery`](crate::Recovery)'s lookup found.
#[derive(Debug)]
#[non_exhaustive]
pub enum Finding {
    /// The write had its effect, and this is its result.
    Happened(Value),
    /// There is no trace of the write.
    Absent,
    /// The lookup cannot tell yet.
    Unclear,
}
