//! What a query wants done, and which operations do that.

use super::words::is_among;

/// The things that REST does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Get,
    List,
    Create,
    Update,
    Delete,
}

impl Action {
    /// What a verb asks for. A question asks to read.
    pub(super) fn asked_by(word: &str) -> Option<Self> {
        let verbs = [
            (Self::Get, "get show fetch retrieve read view what who when where"),
            (Self::List, "list find search browse which"),
            (Self::Create, "create add new make post"),
            (Self::Update, "update edit change modify set rename put patch"),
            (Self::Delete, "delete remove destroy erase"),
        ];
        verbs.into_iter().find(|(_, verbs)| is_among(word, verbs)).map(|(action, _)| action)
    }

    /// What an operation does, as far as its shape tells. `on_item`: its path ends in a variable.
    pub(super) fn done_by(method: Option<&str>, is_read: bool, on_item: bool) -> Option<Self> {
        let method_in = |list| method.is_some_and(|method| is_among(method, list));
        match (is_read, on_item) {
            (true, true) => Some(Self::Get),
            (true, false) => Some(Self::List),
            (false, false) if method_in("POST") => Some(Self::Create),
            _ if method_in("POST PUT PATCH") => Some(Self::Update),
            _ if method_in("DELETE") => Some(Self::Delete),
            _ => None,
        }
    }

    /// The verb that descriptions mostly use.
    pub(super) fn usual_verb(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// The factor on the score of an operation, for what is asked and what it does.
pub(super) fn fit(asked: Option<Action>, done: Option<Action>) -> f32 {
    use Action::*;
    match (asked, done) {
        (Some(asked), Some(done)) if asked == done => 1.3,
        // People say "get" of many things and "find" of one, and a PUT often creates.
        (Some(Get), Some(List)) | (Some(List), Some(Get)) | (Some(Create), Some(Update)) => 1.2,
        // Whoever wants something deleted says so.
        (_, Some(Delete)) => 0.9,
        _ => 1.0,
    }
}
