//! One tool: its policy, its schema, and what the operator has said of its replies.

use std::sync::OnceLock;

use effectgate_core::call::{CallResult, NextCall, next_call};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::expression::Expression;
use effectgate_core::policy::{Agent, ToolPolicy};
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::{self, ReplyRules};
use effectgate_core::schema::{Fault, Fixed, InputSchema};
use effectgate_core::tool::Dedupe;
use serde_json::Value;

use crate::adapter::Adapter;

pub(crate) struct Entry {
    pub(crate) policy: ToolPolicy,
    pub(crate) dedupe: Dedupe,
    pub(crate) adapter: Box<dyn Adapter>,
    /// What the operator has set; none for a Rust tool, which only the embedding program has.
    pub(crate) tuning: Option<Box<Tuning>>,
    /// Of thousands of tools, few are ever called.
    definition: OnceLock<Box<Definition>>,
}

#[derive(Default)]
pub(crate) struct Tuning {
    /// Each applies only if the tool has such an argument.
    pub(crate) fixed: Vec<Fixed>,
    pub(crate) replies: ReplyRules,
    pub(crate) next: Vec<Relation>,
}

/// A call that the operator says may follow a tool's success.
#[derive(Clone)]
pub(crate) struct Relation {
    pub(crate) tool: String,
    /// Dotted paths, and what to put there.
    pub(crate) arguments: Vec<(String, Expression)>,
    pub(crate) when: Option<Expression>,
    pub(crate) description: String,
}

struct Definition {
    schema: InputSchema,
    digest: Digest,
}

impl Entry {
    pub(crate) fn new(
        policy: ToolPolicy,
        dedupe: Dedupe,
        adapter: Box<dyn Adapter>,
        tuning: Option<Tuning>,
    ) -> Self {
        Self { policy, dedupe, adapter, tuning: tuning.map(Box::new), definition: OnceLock::new() }
    }

    /// Normalises and validates an agent's arguments, and builds their request.
    pub(crate) fn propose(
        &self,
        agent: &Agent,
        mut arguments: Value,
    ) -> Result<Proposal, Vec<Fault>> {
        if let Some(members) = arguments.as_object_mut() {
            for (own, advertised) in self.adapter.aliases() {
                if !members.contains_key(advertised) {
                    let value = members.shift_remove(own);
                    members.extend(value.map(|value| (advertised.to_owned(), value)));
                }
            }
        }
        let definition = self.definition();
        let arguments = definition.schema.accept(arguments)?;
        let request = self.adapter.request(&arguments)?;
        Ok(Proposal::new(agent, &self.policy, definition.digest, arguments, request))
    }

    /// The same for stored arguments, which hold what the gate has added.
    pub(crate) fn propose_again(
        &self,
        agent: &Agent,
        stored: Value,
    ) -> Result<Proposal, Vec<Fault>> {
        self.propose(agent, self.definition().schema.without_fixed(stored))
    }

    /// The schema as agents see it. Looking does not keep it in memory, as calling does.
    pub(crate) fn advertised_schema(&self) -> Value {
        self.schema().into_advertised()
    }

    /// The calls that may follow this result, whether or not their tools exist for the agent.
    pub(crate) fn next_calls(&self, arguments: &Value, result: &CallResult) -> Vec<NextCall> {
        let relations = self.tuning.as_ref().map_or(&[][..], |tuning| &tuning.next);
        let bindings = (!relations.is_empty()).then(|| reply::bindings(arguments, result));
        let declared = relations.iter().filter_map(|relation| {
            let bindings = bindings.as_ref()?;
            relation
                .when
                .as_ref()
                .is_none_or(|when| when.holds(bindings) == Ok(true))
                .then_some(())?;
            let mut filled = Value::Object(Default::default());
            for (path, value) in &relation.arguments {
                let path = path.split('.').map(str::to_owned).collect();
                Fixed { path, value: value.json(bindings).ok()? }.insert(&mut filled).ok()?;
            }
            Some(next_call(relation.tool.clone(), filled, relation.description.clone()))
        });
        declared.chain(self.adapter.links(arguments, result)).collect()
    }

    fn schema(&self) -> InputSchema {
        let document = self.adapter.input_schema();
        let fixed = self
            .tuning
            .iter()
            .flat_map(|tuning| &tuning.fixed)
            .filter(|fixed| fixed.is_declared_by(&document));
        let fixed = fixed.cloned().collect();
        InputSchema::new(document)
            .with_fixed(fixed)
            .guarding(self.tuning.as_ref().map_or(&[], |tuning| &tuning.fixed))
    }

    fn definition(&self) -> &Definition {
        self.definition.get_or_init(|| {
            let schema = self.schema();
            let digest = Hasher::new("tool")
                .text(&self.policy.effect.to_string())
                .digest(self.adapter.binding());
            Box::new(Definition { digest: digest.json(schema.document()).finish(), schema })
        })
    }
}
