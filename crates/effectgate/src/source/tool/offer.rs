//! What a source offers, as far as the operator's `tools` are concerned.

use effectgate_core::policy::Selector;
use effectgate_core::tool::{Dedupe, Effect, Level};
use serde_json::Value;

/// A tool, before the operator has had their say.
pub(crate) trait Offer {
    /// The gate's name for the tool.
    fn name(&self) -> &str;

    /// The source's own name for the tool, as in `POST /refunds`.
    fn route(&self) -> Option<String>;

    /// Another name that the source has for the tool, such as an operationId.
    fn id(&self) -> Option<&str> {
        None
    }

    /// The source's name for each top-level argument, with the advertised one.
    fn spellings(&self) -> Vec<(&str, &str)>;

    fn input_schema(&self) -> Value;

    fn effect(&self) -> Effect;

    /// The level that the tool needs if it has this effect.
    fn level(&self, effect: Effect) -> Level;

    fn dedupe(&self) -> Dedupe {
        Dedupe::Window
    }

    /// The keys that lead to the argument which the operator has written as `path`.
    fn keys_of(&self, path: &[String]) -> Vec<String> {
        path.to_vec()
    }

    /// Whether the tool reads one resource, so that a 404 is an answer.
    fn reads_one(&self) -> bool {
        false
    }

    /// Whether the tool has an argument of this name, in either spelling.
    fn takes(&self, name: &str) -> bool {
        name.starts_with("body")
            || self.spellings().iter().any(|(own, advertised)| [*own, *advertised].contains(&name))
    }

    /// Every name that a key of `tools` may use.
    fn names(&self) -> Vec<String> {
        let (source, route) = (self.name().split('_').next().unwrap_or_default(), self.route());
        let qualified = route.as_ref().map(|route| format!("{source}:{route}"));
        let others = [Some(self.name()), self.id()].map(|name| name.map(str::to_owned));
        [qualified, route].into_iter().chain(others).flatten().collect()
    }

    fn is_selected_by(&self, selector: &Selector) -> bool {
        self.names().iter().any(|name| selector.selects(name))
    }
}

/// Stands for any tool of a server that has not been asked yet, so that all else in an entry can be checked.
pub(super) struct Unseen;

impl Offer for Unseen {
    fn name(&self) -> &str {
        ""
    }

    fn route(&self) -> Option<String> {
        None
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn input_schema(&self) -> Value {
        Value::Null
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    fn level(&self, _: Effect) -> Level {
        Level::Safe
    }

    fn takes(&self, _: &str) -> bool {
        true
    }

    fn is_selected_by(&self, _: &Selector) -> bool {
        true
    }
}
