//! What a mutation does, as far as its names tell. A schema says only that it is a mutation.

use apollo_compiler::Node;
use apollo_compiler::ast::FieldDefinition;
use heck::ToSnakeCase;

use super::field::RootField;
use super::selection::fields_of;

/// Verbs, by what they do.
const DELETING: &[&str] = &["delete", "remove", "destroy", "purge", "erase", "drop"];
const SETTING: &[&str] = &[
    "update",
    "set",
    "edit",
    "close",
    "reopen",
    "enable",
    "disable",
    "archive",
    "unarchive",
    "mark",
];
const OTHER: &[&str] = &["create", "add", "insert", "send", "cancel", "revoke"];

/// How the name of a type ends that is a mutation's result, and of one that groups other mutations.
const PAYLOADS: [&str; 4] = ["Payload", "Result", "Response", "Output"];
const NAMESPACES: [&str; 6] = ["Mutation", "Mutations", "Ops", "Operations", "Actions", "Commands"];

impl RootField {
    pub(super) fn deletes(&self) -> bool {
        self.is_named_with(DELETING)
    }

    /// Whether the mutation leaves a state that someone else may undo, and makes nothing new.
    pub(super) fn sets_state(&self) -> bool {
        self.is_named_with(SETTING) || self.deletes()
    }

    /// Whether the mutation looks like a group of others, which are its result's fields, as in `account { delete }`.
    /// Selecting one of those executes it.
    pub(super) fn is_namespace(&self) -> bool {
        let is_verb = |field: &Node<FieldDefinition>| {
            let words = field.name.to_snake_case();
            words.split('_').next().is_some_and(|first| {
                [DELETING, SETTING, OTHER].iter().any(|it| it.contains(&first))
            })
        };
        let fields = || fields_of(&self.schema, self.ty());
        let has_verbs = || fields().all(|it| it.name != "id") && fields().any(is_verb);
        self.could_group() && (NAMESPACES.iter().any(|it| self.ty().ends_with(it)) || has_verbs())
    }

    /// Whether the mutation [is a namespace](RootField::is_namespace), or that cannot be ruled out.
    pub(super) fn may_be_namespace(&self) -> bool {
        self.is_namespace() || (self.definition.arguments.is_empty() && self.could_group())
    }

    fn could_group(&self) -> bool {
        let has_fields = fields_of(&self.schema, self.ty()).next().is_some();
        self.operation.is_mutation()
            && has_fields
            && !PAYLOADS.iter().any(|it| self.ty().ends_with(it))
    }

    fn is_named_with(&self, verbs: &[&str]) -> bool {
        self.definition.name.to_snake_case().split('_').any(|word| verbs.contains(&word))
    }
}
