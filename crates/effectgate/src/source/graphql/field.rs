//! A root field, and the tool that executes it.

use effectgate_core::expression::Expression;
use effectgate_core::reply::ReplyRules;
use std::sync::{Arc, OnceLock};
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
use heck::ToTitleCase;
use serde_json::{Value, json};

use super::operation::{Batch, Invocation};
use super::reply::Reader;
use super::selection::{self, TYPENAME, fields_of, has_field, plain_field};
use super::{Service, arguments, default_selection};
use crate::source::adapter::{ANY_CHANGE, Adapter, Job, Prepared, SearchTerms, ToolInfo, Traits};
use crate::source::tool::offer::Offer;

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
    /// The fields of its result that its tool's conditions read. A call that left one out would pass for a success.
    judged_by: OnceLock<Vec<Node<FieldDefinition>>>,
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
        Self { schema, operation, definition, tool, summary, judged_by: OnceLock::new() }
    }

    /// Has every write select the fields that the conditions among `rules` read.
    pub(super) fn judge_by(&self, rules: &ReplyRules) {
        let conditions = [&rules.failed_when, &rules.unknown_when];
        let names = |condition: &Expression, field: &str| {
            let words: Vec<_> =
                condition.source().split(|it: char| !it.is_alphanumeric() && it != '_').collect();
            words.array_windows().any(|pair| *pair == [self.definition.name.as_str(), field])
        };
        let is_read = |field: &&Node<FieldDefinition>| {
            conditions.into_iter().flatten().any(|it| names(it, &field.name))
        };
        self.judged_by
            .get_or_init(|| fields_of(&self.schema, self.ty()).filter(is_read).cloned().collect());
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
        let Some(text) = arguments[self.select()].as_str().filter(|text| !text.trim().is_empty())
        else {
            return Ok(self.default_selection());
        };
        let fault = |why| vec![Fault::new(self.select(), why)];
        let selection = selection::of_text(&self.schema, self.ty(), text).map_err(fault)?;
        let lacking = self.judged_by().find(|field| !has_field(&selection, &field.name));
        match lacking {
            Some(field) => Err(fault(format!(
                "it must have `{}`, by which the gate tells whether the call has failed",
                field.name
            ))),
            None => Ok(selection),
        }
    }

    fn default_selection(&self) -> Vec<Selection> {
        let mut selection = match self.may_be_namespace() {
            true => vec![plain_field(Name::new_static_unchecked(TYPENAME), Vec::new())],
            false => default_selection::of(&self.schema, self.ty()),
        };
        for field in self.judged_by() {
            if !has_field(&selection, &field.name) {
                selection.push(plain_field(
                    field.name.clone(),
                    default_selection::of(&self.schema, field.ty.inner_named_type()),
                ));
            }
        }
        selection
    }

    fn judged_by(&self) -> impl Iterator<Item = &Node<FieldDefinition>> {
        self.judged_by.get().filter(|_| self.operation.is_mutation()).into_iter().flatten()
    }

    /// `arguments` without the selection, unless that may say what the call does.
    pub(super) fn effective(&self, arguments: &Value) -> Value {
        let is_kept =
            |(name, _): &(&String, &Value)| *name != self.select() || self.may_be_namespace();
        arguments
            .as_object()
            .into_iter()
            .flatten()
            .filter(is_kept)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// The type of its result, or of the items of that.
    pub(super) fn ty(&self) -> &Name {
        self.definition.ty.inner_named_type()
    }

    fn input_schema(&self) -> Value {
        let mut schema = arguments::schema_of(&self.schema, &self.definition.arguments);
        let (ty, default) = (self.ty(), self.default_selection());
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
        if self.field.deletes() { "delete something in" } else { ANY_CHANGE }
    }

    fn input_schema(&self) -> Value {
        self.field.input_schema()
    }

    fn effective(&self, arguments: &Value) -> Option<Value> {
        Some(self.field.effective(arguments))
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
            _ if self.deletes() || self.is_namespace() => Level::High,
            _ => Level::Medium,
        }
    }

    fn dedupe(&self) -> Dedupe {
        match self.sets_state() {
            true => Dedupe::UntilAnswered,
            false => Dedupe::Window,
        }
    }
}
