//! One tool: its policy, its schema, and what the operator has said of its replies.

pub(crate) mod offer;
pub(super) mod overrides;
pub(crate) mod recovery;
mod references;
mod settings;

use std::sync::{Arc, LazyLock, OnceLock};

use effectgate_core::action::Action;
use effectgate_core::call::{CallId, CallResult, NextCall, next_call};
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::expression::Expression;
use effectgate_core::lookup::Template;
use effectgate_core::policy::{Agent, ToolPolicy};
use effectgate_core::proposal::{Proposal, ProposalParts};
use effectgate_core::reply::{self, ReplyRules};
use effectgate_core::schema::{Fault, Fixed, InputSchema};
use effectgate_core::tool::{Dedupe, Effect};
use serde_json::{Value, json};
use url::Url;

use self::recovery::{RecoveryMethod, Stamp};
use self::references::SecretArgument;
use super::adapter::{Adapter, Traits};

/// A tool as the gate offers it: its source's adapter, under the operator's settings.
pub(crate) struct CatalogTool {
    pub(crate) policy: ToolPolicy,
    /// The one tenant that has it, if each has its own definition.
    pub(crate) tenant: Option<String>,
    pub(crate) dedupe: Dedupe,
    pub(crate) adapter: Box<dyn Adapter>,
    pub(crate) traits: Traits,
    /// What the operator has set; none for a Rust tool, which only the embedding program has.
    pub(crate) overrides: Option<Box<ToolOverrides>>,
    /// How an unknown outcome is settled, if not by a person.
    pub(crate) recovery: Option<RecoveryMethod>,
    /// Of thousands of tools, few are ever called.
    definition: OnceLock<Box<Definition>>,
}

/// What a source's `tools` settings add to one tool.
#[derive(Default)]
pub(crate) struct ToolOverrides {
    /// Each applies only if the tool has such an argument.
    pub(crate) fixed: Vec<Fixed>,
    /// The stamp applies only if the tool has a place for it.
    pub(crate) stamp: Option<Stamp>,
    pub(crate) replies: Arc<ReplyRules>,
    pub(crate) secret_arguments: Vec<SecretArgument>,
    pub(crate) next: Vec<Relation>,
    pub(crate) confirm: Option<Confirm>,
}

/// A call that the operator says may follow a tool's success.
#[derive(Clone)]
pub(crate) struct Relation {
    pub(crate) tool: String,
    pub(crate) arguments: Template,
    pub(crate) when: Option<Expression>,
    pub(crate) description: String,
}

/// The read whose answer is shown to whoever approves a call.
#[derive(Clone)]
pub(crate) struct Confirm {
    pub(crate) tool: String,
    pub(crate) arguments: Template,
}

/// The keys that lead to the argument `name`. Only within `body` does a dot separate keys.
fn argument_path(name: &str) -> Vec<String> {
    match name.starts_with("body.") {
        true => name.split('.').map(str::to_owned).collect(),
        false => vec![name.to_owned()],
    }
}

struct Definition {
    schema: InputSchema,
    stamp: Option<Stamp>,
    digest: Digest,
}

impl CatalogTool {
    pub(crate) fn new(
        policy: ToolPolicy,
        dedupe: Dedupe,
        adapter: Box<dyn Adapter>,
        overrides: Option<ToolOverrides>,
        recovery: Option<RecoveryMethod>,
    ) -> Self {
        Self {
            policy,
            tenant: None,
            dedupe,
            traits: adapter.traits(),
            adapter,
            overrides: overrides.map(Box::new),
            recovery,
            definition: OnceLock::new(),
        }
    }

    /// Normalises and validates an agent's arguments, and adds the fixed ones.
    pub(crate) fn accept(&self, mut arguments: Value) -> Result<Value, Vec<Fault>> {
        if let Some(members) = arguments.as_object_mut() {
            for (own, advertised) in self.adapter.aliases() {
                if !members.contains_key(advertised) {
                    let value = members.shift_remove(own);
                    members.extend(value.map(|value| (advertised.to_owned(), value)));
                }
            }
        }
        let Definition { schema, stamp, .. } = self.definition();
        let mut arguments = schema.accept(arguments)?;
        stamp.iter().filter_map(Stamp::placeholder).for_each(|it| it.remove(&mut arguments));
        Ok(arguments)
    }

    /// [Accepts](CatalogTool::accept) an agent's arguments, and builds their action, stamped with `key`.
    pub(crate) fn propose(
        &self,
        agent: &Agent,
        session: Option<&str>,
        arguments: Value,
        key: CallId,
    ) -> Result<Proposal, Vec<Fault>> {
        let (Definition { schema, digest, .. }, arguments) =
            (self.definition(), self.accept(arguments)?);
        let action = self.action(&arguments, key)?;
        let given = (!self.fixed().is_empty()).then(|| schema.without_fixed(arguments.clone()));
        let is_write = |_: &Value| self.policy.effect_of(&arguments) == Effect::Write;
        let effective =
            self.adapter.effective(given.as_ref().unwrap_or(&arguments)).filter(is_write);
        let given = effective.as_ref().or(given.as_ref());
        let parts = ProposalParts { definition: *digest, key, given, arguments, action };
        let proposal = Proposal::new(agent, &self.policy, parts);
        Ok(match session.filter(|_| self.traits.is_stateful) {
            Some(session) => proposal.within(session),
            None => proposal,
        })
    }

    /// [`CatalogTool::propose`], for stored arguments, which hold what the gate has added.
    pub(crate) fn propose_again(
        &self,
        agent: &Agent,
        session: Option<&str>,
        stored: Value,
        key: CallId,
    ) -> Result<Proposal, Vec<Fault>> {
        self.propose(agent, session, self.definition().schema.without_fixed(stored), key)
    }

    /// The action for accepted arguments. The stamp differs from call to call, so it is in that alone.
    pub(crate) fn action(&self, arguments: &Value, key: CallId) -> Result<Action, Vec<Fault>> {
        let Some(stamp) = &self.definition().stamp else { return self.adapter.action(arguments) };
        self.adapter.action(&stamp.apply(arguments.clone(), key).map_err(|fault| vec![fault])?)
    }

    /// The arguments that the operator has fixed.
    pub(crate) fn fixed(&self) -> &[Fixed] {
        self.overrides.as_ref().map_or(&[], |overrides| &overrides.fixed)
    }

    /// Removes each fixed argument that a client has given too, with the operator's value.
    pub(crate) fn drop_agreeing(&self, arguments: &mut Value) {
        for fixed in self.fixed() {
            let given = fixed.path.iter().try_fold(&*arguments, |within, name| within.get(name));
            let agrees = |given: &Value| {
                *given == fixed.value || given.as_str() == Some(&fixed.value.to_string())
            };
            if given.is_some_and(agrees) {
                fixed.remove(arguments);
            }
        }
    }

    /// The whole schema, with the fixed arguments.
    pub(crate) fn full_schema(&self) -> &InputSchema {
        &self.definition().schema
    }

    /// What a grant is bound to: all that an approval is, short of the agent's own arguments.
    pub(crate) fn identity(&self) -> Digest {
        let server = self.adapter.info().server.map(Url::as_str);
        let fixed: Vec<_> = self.fixed().iter().map(|it| (&it.path, &it.value)).collect();
        let rest = json!([self.policy.name, self.policy.route, server, fixed]);
        Hasher::new("tool identity").digest(self.definition().digest).json(&rest).finish()
    }

    /// What orders the catalog.
    pub(crate) fn sort_key(&self) -> (&str, Option<&str>) {
        (&self.policy.name, self.tenant.as_deref())
    }

    /// The server's own name for the tool, if that is the one that MCP clients are to see.
    pub(crate) fn transparent_name(&self) -> Option<&str> {
        let (_source, own) = self.policy.route.as_deref()?.split_once(':')?;
        (self.traits.is_transparent && !own.starts_with("gate_")).then_some(own)
    }

    /// What the operator says of the tool's replies.
    pub(crate) fn replies(&self) -> &Arc<ReplyRules> {
        static NONE: LazyLock<Arc<ReplyRules>> = LazyLock::new(Arc::default);
        self.overrides.as_ref().map_or(&NONE, |overrides| &overrides.replies)
    }

    /// The read that the operator has named as its `confirm`.
    pub(crate) fn confirm(&self) -> Option<&Confirm> {
        self.overrides.as_ref()?.confirm.as_ref()
    }

    /// Whether something is read for the person who decides a held call, which an allowed call does without.
    pub(crate) fn confirms_when_held(&self) -> bool {
        self.confirm().is_some() || self.traits.confirms_with_commits
    }

    /// Whether the tool's replies have secrets to keep, so that even a read must be stored.
    pub(crate) fn captures(&self) -> bool {
        !self.replies().response.capture.is_empty()
    }

    /// How a repeat of it is recognised, if it is a read.
    ///
    /// An earlier result would be stale, so an agent collects a held read by its id. MCP's own methods for
    /// resources and prompts have no place for an id, so there a repeat collects the result, once.
    pub(crate) fn dedupe_of_read(&self) -> Dedupe {
        match self.traits.feature {
            Some(_) => Dedupe::UntilAnswered,
            None => Dedupe::InFlight,
        }
    }

    /// The schema as agents see it. Looking does not keep it in memory, as calling does.
    pub(crate) fn advertised_schema(&self) -> Value {
        self.schema().0.into_advertised()
    }

    /// The calls that may follow this result, whether or not their tools exist for the agent.
    pub(crate) fn next_calls(&self, arguments: &Value, result: &CallResult) -> Vec<NextCall> {
        let relations = self.overrides.as_ref().map_or(&[][..], |overrides| &overrides.next);
        let bindings = (!relations.is_empty()).then(|| reply::bindings(arguments, result));
        let declared = relations.iter().filter_map(|relation| {
            let bindings = bindings.as_ref()?;
            if relation.when.as_ref().is_some_and(|when| when.holds(bindings) != Ok(true)) {
                return None;
            }
            let filled = relation.arguments.fill(json!({}), bindings).ok()?;
            Some(next_call(relation.tool.clone(), filled, relation.description.clone()))
        });
        declared.chain(self.adapter.links(arguments, result)).collect()
    }

    fn schema(&self) -> (InputSchema, Option<Stamp>) {
        let document = self.adapter.input_schema();
        let Some(overrides) = &self.overrides else {
            return (InputSchema::new(document).with_secrets(Vec::new()), None);
        };
        let stamp = overrides.stamp.clone().filter(|stamp| stamp.fits(&document));
        let fixed = overrides.fixed.iter().filter(|fixed| fixed.is_declared_by(&document)).cloned();
        let fixed = fixed.chain(stamp.as_ref().and_then(Stamp::placeholder)).collect();
        let places = overrides.secret_arguments.iter().map(|it| it.path.clone()).collect();
        let schema = InputSchema::new(document).with_fixed(fixed).guarding(&overrides.fixed);
        (schema.with_secrets(places), stamp)
    }

    fn definition(&self) -> &Definition {
        self.definition.get_or_init(|| {
            let (schema, stamp) = self.schema();
            let digest = Hasher::new("tool")
                .text(&self.policy.effect.to_string())
                .digest(self.adapter.binding());
            let digest = if self.traits.has_imported_schema {
                digest.json(&effectgate_openapi::schema_identity(schema.document().clone()))
            } else {
                digest.json(schema.document())
            };
            Box::new(Definition { digest: digest.finish(), schema, stamp })
        })
    }
}
