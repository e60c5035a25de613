//! A root field, and the tool that executes it.

use std::sync::Arc;
use std::time::Duration;

use apollo_compiler::ast::{FieldDefinition, OperationType, Selection};
use apollo_compiler::{Name, Node, Schema};
use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::call::ResultKind;
use effectgate_core::digest::Digest;
use effectgate_core::error::{Error, invalid_arguments};
use effectgate_core::outcome::Outcome;
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_load::metered;
use heck::{ToSnakeCase, ToTitleCase};
use serde_json::{Value, json};

use super::operation::{Batch, Invocation};
use super::reply::Reader;
use super::selection::{self, fields_of};
use super::{Service, arguments, default_selection};
use crate::source::adapter::{ANY_CHANGE, Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::tool::offer::Offer;

/// A mutation with one of these words in its name needs the level of an HTTP DELETE.
const DELETING: [&str; 6] = ["delete", "remove", "destroy", "purge", "erase", "drop"];

/// A mutation with one of these words, or of those above, sets a state that someone else may undo.
const SETTING: [&str; 10] = [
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

/// How many of a type's fields the description of `select` names.
const MAX_NAMED: usize = 80;

/// A field of the type `Query` or `Mutation`.
pub(super) struct RootField {
    pub(super) schema: Arc<Schema>,
    pub(super) operation: OperationType,
    pub(super) definition: Node<FieldDefinition>,
    /// The name of its tool.
    pub(super) tool: String,
    summary: String,
}

pub(super) struct FieldTool {
    pub(super) service: Arc<Service>,
    pub(super) field: Arc<RootField>,
}

impl RootField {
    pub(super) fn new(
        schema: Arc<Schema>,
        operation: OperationType,
        definition: Node<FieldDefinition>,
        tool: String,
    ) -> Self {
        let words: Vec<_> =
            definition.description.as_deref().unwrap_or_default().split_whitespace().collect();
        let sentence =
            words.split_inclusive(|word| word.ends_with('.')).next().map(|it| it.join(" "));
        let summary = sentence.unwrap_or_else(|| definition.name.to_title_case());
        Self { schema, operation, definition, tool, summary }
    }

    /// As in `Mutation.createIssue`, whatever the schema calls its root types.
    pub(super) fn coordinate(operation: OperationType, name: &str) -> String {
        format!("{}.{name}", operation.default_type_name())
    }

    /// The argument that has the selection. No field's own argument can have the second name.
    pub(super) fn select(&self) -> &'static str {
        if self.definition.argument_by_name("select").is_some() { "__select" } else { "select" }
    }

    /// What a call with these arguments asks of the field's result.
    pub(super) fn selection(&self, arguments: &Value) -> Result<Vec<Selection>, Vec<Fault>> {
        match arguments[self.select()].as_str().filter(|text| !text.trim().is_empty()) {
            Some(text) => selection::of_text(&self.schema, self.ty(), text)
                .map_err(|why| vec![Fault::new(self.select(), why)]),
            None => Ok(default_selection::of(&self.schema, self.ty())),
        }
    }

    fn ty(&self) -> &Name {
        self.definition.ty.inner_named_type()
    }

    fn is_named_with(&self, words: &[&str]) -> bool {
        self.definition.name.to_snake_case().split('_').any(|word| words.contains(&word))
    }

    fn input_schema(&self) -> Value {
        let mut schema = arguments::schema_of(&self.schema, &self.definition.arguments);
        let (ty, default) = (self.ty(), default_selection::of(&self.schema, self.ty()));
        if !default.is_empty() {
            let mut about = format!(
                "The fields of the {ty} to give, as a GraphQL selection. Default: `{}`.",
                selection::to_text(&default)
            );
            let names: Vec<_> =
                fields_of(&self.schema, ty).take(MAX_NAMED).map(|it| it.name.as_str()).collect();
            if !names.is_empty() {
                about += &format!(" It has {}.", names.join(", "));
            }
            schema["properties"][self.select()] = json!({"type": "string", "description": about});
        }
        schema
    }
}

impl FieldTool {
    fn batch<'a>(&'a self, arguments: &'a Value) -> Result<Batch<'a>, Vec<Fault>> {
        Ok(Batch(vec![vec![Invocation::new(&self.field, None, arguments)?]]))
    }

    /// `job`, with what reads the reply to `proposal`.
    async fn reading(&self, proposal: &Proposal, mut job: Job) -> Result<Job, Error> {
        let reader =
            metered(|_| self.batch(proposal.arguments()).map(|batch| Reader::of(&batch))).await;
        job.context.reader = Some(Arc::new(reader.map_err(|faults| invalid_arguments(&faults))?));
        Ok(job)
    }
}

#[async_trait]
impl Adapter for FieldTool {
    fn info(&self) -> ToolInfo<'_> {
        let description = self.field.definition.description.as_deref().unwrap_or_default();
        ToolInfo {
            summary: &self.field.summary,
            description,
            server: Some(&self.service.url),
            ..ToolInfo::default()
        }
    }

    fn search_terms(&self) -> SearchTerms<'_> {
        let FieldDefinition { name, arguments, directives, .. } = &*self.field.definition;
        SearchTerms {
            id: Some(name),
            tags: Vec::new(),
            arguments: arguments.iter().map(|it| (it.name.as_str(), it.is_required())).collect(),
            deprecated: directives.has("deprecated"),
        }
    }

    fn traits(&self) -> Traits {
        Traits { result_kind: ResultKind::Http, has_imported_schema: true, ..Traits::PLAIN }
    }

    fn change_phrase(&self) -> &'static str {
        if self.field.is_named_with(&DELETING) { "delete something in" } else { ANY_CHANGE }
    }

    fn input_schema(&self) -> Value {
        self.field.input_schema()
    }

    fn binding(&self) -> Digest {
        self.service.binding
    }

    fn timeout(&self) -> Duration {
        self.service.upstream.settings().limits.timeout
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        Ok(Action::Http(self.service.request(&self.batch(arguments)?.body())))
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        let Job { context, .. } = self.reading(proposal, job).await?;
        Ok(Box::new(self.service.upstream.prepare(proposal, context).await?))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        match self.reading(proposal, job).await {
            Ok(job) => self.service.upstream.read(proposal, job.context).await,
            Err(error) => Outcome::not_sent(error),
        }
    }
}

impl Offer for Arc<RootField> {
    fn name(&self) -> &str {
        &self.tool
    }

    fn route(&self) -> Option<String> {
        Some(RootField::coordinate(self.operation, &self.definition.name))
    }

    fn id(&self) -> Option<&str> {
        Some(&self.definition.name)
    }

    fn spellings(&self) -> Vec<(&str, &str)> {
        let own = self.definition.arguments.iter().map(|it| it.name.as_str());
        own.chain([self.select()]).map(|name| (name, name)).collect()
    }

    /// No name in GraphQL has a dot, so each dot separates keys.
    fn keys_of(&self, path: &[String]) -> Vec<String> {
        path.iter().flat_map(|it| it.split('.')).map(str::to_owned).collect()
    }

    fn input_schema(&self) -> Value {
        RootField::input_schema(self)
    }

    fn effect(&self) -> Effect {
        if self.operation.is_mutation() { Effect::Write } else { Effect::Read }
    }

    fn level(&self, effect: Effect) -> Level {
        match effect {
            Effect::Read => Level::Safe,
            _ if self.is_named_with(&DELETING) => Level::High,
            _ => Level::Medium,
        }
    }

    fn dedupe(&self) -> Dedupe {
        match self.is_named_with(&SETTING) || self.is_named_with(&DELETING) {
            true => Dedupe::UntilAnswered,
            false => Dedupe::Window,
        }
    }
}
