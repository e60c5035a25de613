//! The tool for a request with several root fields, which is one call and is sent whole or not at all.
//!
//! It is in no list, and no rule is about it. Each of its fields is checked and judged as a call to that field's own tool.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use apollo_compiler::Name;
use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::call::{CallResult, ResultKind, State};
use effectgate_core::digest::Digest;
use effectgate_core::error::{Code, Error, error, invalid_arguments};
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{LevelRule, Selector, ToolPolicy};
use effectgate_core::proposal::Proposal;
use effectgate_core::reply::{self, Filter, Head, ReplyRules};
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_egress::{Context, ReplyReader};
use effectgate_load::metered;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Service;
use super::field::RootField;
use super::operation::{Batch, Invocation};
use super::reply::Reader;
use crate::source::adapter::{Adapter, Job, Prepared, Subcall, ToolInfo, Traits};
use crate::source::tool::{CatalogTool, ToolOverrides};

/// Each root field with its tool, by the tool's name.
pub(super) type Fields = HashMap<String, (Arc<RootField>, Arc<CatalogTool>)>;

/// The arguments of a composite call.
#[derive(Serialize, Deserialize)]
pub(super) struct Arguments {
    pub(super) operations: Vec<Vec<Member>>,
}

/// One root field of an operation.
#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) tool: String,
    /// Its member in the reply's `data`.
    #[serde(rename = "as")]
    pub(super) key: String,
    pub(super) arguments: Value,
}

struct CompositeTool {
    service: Arc<Service>,
    fields: Arc<Fields>,
    effect: Effect,
}

/// A member whose tool has accepted its arguments.
#[derive(Clone)]
struct Accepted {
    field: Arc<RootField>,
    key: Name,
    call: Subcall,
}

/// The name of a source's composite tool with this `effect`. GraphQL keeps names with `__` for itself.
pub(super) fn name(source: &str, effect: Effect) -> String {
    match effect {
        Effect::Read => format!("{source}__reads"),
        _ => format!("{source}__writes"),
    }
}

pub(super) fn tool(
    service: &Arc<Service>,
    fields: &Arc<Fields>,
    effect: Effect,
    tenants: &Selector,
) -> CatalogTool {
    let policy = ToolPolicy {
        name: name(&service.name, effect),
        route: None,
        source: service.name.clone(),
        tenants: tenants.clone(),
        effect,
        read_when: None,
        level: LevelRule::Fixed(Level::High),
        always_ask: false,
        asks_when: Vec::new(),
        is_composite: true,
        needs_attendance: false,
        is_withheld: false,
    };
    let adapter =
        CompositeTool { service: Arc::clone(service), fields: Arc::clone(fields), effect };
    // Whatever its fields do, this neither sends a repeat unasked nor replays what may have been undone.
    CatalogTool::new(
        policy,
        Dedupe::UntilAnswered,
        Box::new(adapter),
        Some(ToolOverrides::default()),
        None,
    )
}

/// The setting that keeps `tool` out of a request with others, since it is about a whole request or a whole reply.
fn lone_setting(tool: &CatalogTool) -> Option<&'static str> {
    let settings = [
        ("response.forward", tool.replies().response.forward.is_some()),
        ("response.capture", tool.captures()),
        ("secret_arguments", tool.takes_secrets()),
        ("confirm", tool.confirm().is_some()),
        ("stamp", tool.overrides.as_ref().is_some_and(|it| it.stamp.is_some())),
    ];
    settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
}

impl CompositeTool {
    fn accept(&self, arguments: &Value) -> Result<Vec<Vec<Accepted>>, Vec<Fault>> {
        let Arguments { operations } = Arguments::deserialize(arguments)
            .map_err(|why| vec![Fault::new("", why.to_string())])?;
        let operation = |members: Vec<Member>| {
            let members: Vec<_> =
                members.into_iter().map(|it| self.accept_member(it)).collect::<Result<_, _>>()?;
            let (mut keys, kind) = (HashSet::new(), members.first().map(|it| it.field.operation));
            match members.iter().all(|it| keys.insert(&it.key) && Some(it.field.operation) == kind)
            {
                true => Ok(members),
                false => Err(vec![Fault::new(
                    "operations",
                    "each has only queries or only mutations, under different keys",
                )]),
            }
        };
        operations.into_iter().map(operation).collect()
    }

    fn accept_member(
        &self,
        Member { tool, key, arguments }: Member,
    ) -> Result<Accepted, Vec<Fault>> {
        let fault = |message: String| vec![Fault::new(&key, message)];
        let (field, tool) =
            self.fields.get(&tool).ok_or_else(|| fault("there is no such tool".into()))?;
        if let Some(setting) = lone_setting(tool) {
            return Err(fault(format!(
                "{} has `{setting}`, and so needs a request of its own",
                field.tool
            )));
        }
        let within =
            |it: Fault| Fault::new(format!("{key}.{}", it.path).trim_end_matches('.'), it.message);
        let arguments = tool
            .accept(arguments)
            .map_err(|faults| faults.into_iter().map(within).collect::<Vec<_>>())?;
        if self.effect == Effect::Read && tool.policy.effect_of(&arguments) != Effect::Read {
            return Err(fault("it is a write".into()));
        }
        let call = Subcall { tool: Arc::clone(tool), arguments: Arc::new(arguments) };
        Ok(Accepted {
            field: Arc::clone(field),
            key: Name::new(&key).map_err(|_| fault("it is not a name".into()))?,
            call,
        })
    }

    /// The context of `job`, with all that any member's tool removes from replies.
    async fn context(&self, proposal: &Proposal, job: Job) -> Result<Context, Error> {
        let read = |_| {
            let operations = self.accept(proposal.arguments())?;
            Ok::<_, Vec<Fault>>(CompositeReader {
                whole: Reader::of(&batch(&operations)?),
                operations,
            })
        };
        let reader = metered(read).await.map_err(|faults| invalid_arguments(&faults))?;
        let (mut rules, mut seen) = (ReplyRules::default(), HashSet::new());
        for Accepted { field, call, .. } in reader.operations.iter().flatten() {
            if seen.insert(&field.tool) {
                rules
                    .response
                    .suppress
                    .extend(call.tool.replies().response.suppress.iter().cloned());
                rules.patterns.extend(call.tool.replies().patterns.iter().cloned());
            }
        }
        Ok(Context { rules: Arc::new(rules), reader: Some(Arc::new(reader)), ..job.context })
    }
}

fn batch(operations: &[Vec<Accepted>]) -> Result<Batch<'_>, Vec<Fault>> {
    let operations = operations.iter().map(|members| {
        members
            .iter()
            .map(|it| Invocation::new(&it.field, Some(it.key.clone()), &it.call.arguments))
            .collect()
    });
    operations.collect::<Result<_, _>>().map(Batch)
}

#[async_trait]
impl Adapter for CompositeTool {
    fn info(&self) -> ToolInfo<'_> {
        let summary = match self.effect {
            Effect::Read => "Several queries in one request",
            _ => "Several operations in one request, of which some are writes",
        };
        ToolInfo { summary, server: Some(&self.service.url), ..ToolInfo::default() }
    }

    fn traits(&self) -> Traits {
        let needs_protocol =
            Some("Nothing was sent. Call each field's own tool, or submit a plan.");
        Traits { result_kind: ResultKind::Http, needs_protocol, ..Traits::PLAIN }
    }

    fn input_schema(&self) -> Value {
        let list = |items: Value| json!({"type": "array", "items": items, "minItems": 1});
        json!({"type": "object", "properties": {"operations": list(list(json!({"type": "object"})))}, "required": ["operations"]})
    }

    fn binding(&self) -> Digest {
        self.service.binding
    }

    fn timeout(&self) -> Duration {
        self.service.upstream.settings().limits.timeout
    }

    fn action(&self, arguments: &Value) -> Result<Action, Vec<Fault>> {
        Ok(Action::Http(self.service.request(&batch(&self.accept(arguments)?)?.body())))
    }

    fn effective(&self, arguments: &Value) -> Option<Value> {
        let operations = self.accept(arguments).ok()?;
        let member = |it: &Accepted| json!([it.field.tool, it.field.effective(&it.call.arguments)]);
        Some(
            operations
                .iter()
                .map(|members| members.iter().map(member).collect::<Value>())
                .collect(),
        )
    }

    fn subcalls(&self, arguments: &Value) -> Result<Vec<Subcall>, Vec<Fault>> {
        Ok(self.accept(arguments)?.into_iter().flatten().map(|member| member.call).collect())
    }

    async fn prepare<'a>(
        &'a self,
        proposal: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        Ok(Box::new(
            self.service.upstream.prepare(proposal, self.context(proposal, job).await?).await?,
        ))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        match self.context(proposal, job).await {
            Ok(context) => self.service.upstream.read(proposal, context).await,
            Err(error) => Outcome::not_sent(error),
        }
    }
}

/// Also applies each member's `failed_when` and `unknown_when`. Neither vouches for the other members, so both only
/// leave doubt.
struct CompositeReader {
    whole: Reader,
    operations: Vec<Vec<Accepted>>,
}

impl ReplyReader for CompositeReader {
    fn outcome(
        &self,
        filter: Filter,
        proposal: &Proposal,
        head: Head,
        body: Result<Vec<u8>, String>,
    ) -> Outcome {
        let outcome = self.whole.outcome(filter, proposal, head, body);
        let is_open = proposal.effect() == Effect::Write && outcome.ending.state != State::Unknown;
        let is_success = outcome.ending.state == State::Succeeded;
        match outcome.result.as_ref().filter(|_| is_open) {
            Some(result) if self.is_doubtful(result, is_success) => outcome.doubted_for(error(
                Code::UpstreamError,
                "the service's reply does not show a success of every field",
            )),
            _ => outcome,
        }
    }
}

impl CompositeReader {
    fn is_doubtful(&self, result: &CallResult, is_success: bool) -> bool {
        let mut empty = result.clone();
        empty.body = Value::Null;
        self.operations.iter().enumerate().any(|(index, members)| {
            let reply = result.body.get(index).unwrap_or(&result.body);
            members.iter().filter(|it| it.call.tool.replies().has_conditions()).any(|member| {
                let (mut alone, call) = (empty.clone(), &member.call);
                let aliases =
                    batch(&[vec![member.clone()]]).map(|it| it.aliases()).unwrap_or_default();
                alone.body = aliases.first().map(|it| it.plain(reply)).unwrap_or_default();
                let (rules, bindings) =
                    (call.tool.replies(), reply::bindings(&call.arguments, &alone));
                let mut conditions = rules
                    .unknown_when
                    .iter()
                    .chain(rules.failed_when.iter().filter(|_| is_success));
                conditions.any(|when| when.holds(&bindings) == Ok(true) || result.truncated)
            })
        })
    }
}
