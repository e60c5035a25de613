//! Looking up calls whose outcome is unknown. Only reads are ever sent from here.

use effectgate_core::proposal::Attachment;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use effectgate_core::call::{CallId, CallResult, ResultKind};
use effectgate_core::error::Error;
use effectgate_core::expression::Bindings;
use effectgate_core::ledger::{BeginLookup, Found, Record, WasRepeated};
use effectgate_core::lookup::{Lookup, Reading};
use effectgate_core::outcome::{Outcome, found_result};
use effectgate_core::policy::Agent;
use effectgate_core::reply::Filter;
use effectgate_core::resource::{self, Goal, Snapshot};
use effectgate_store::Input;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::node::Node;
use crate::pipeline::internal_read::{bare_agent, internal_read, propose_internal_read};
use crate::revision::Revision;
use crate::source::tool::CatalogTool;
use crate::source::tool::recovery::{Finding, RecoveryMethod};

/// How many lookups one tenant has under way at once, and how many more may wait. A call that finds
/// no place has its next turn as usual.
const AT_ONCE: usize = 16;
const MAX_WAITING: usize = 4096;

/// The most pages of one lookup.
const MAX_PAGES: usize = 20;

/// The calls that this process is looking up, by tenant.
#[derive(Default)]
struct Lookups(HashMap<String, (HashSet<CallId>, Arc<Semaphore>)>);

impl Lookups {
    fn enter(&mut self, call: &Record) -> Option<Arc<Semaphore>> {
        let fresh = || (HashSet::new(), Arc::new(Semaphore::new(AT_ONCE)));
        let (calls, turns) = self.0.entry(call.tenant.clone()).or_insert_with(fresh);
        (calls.len() < MAX_WAITING && calls.insert(call.id)).then(|| Arc::clone(turns))
    }

    fn leave(&mut self, call: &Record) {
        if self
            .0
            .get_mut(&call.tenant)
            .is_some_and(|(calls, _)| calls.remove(&call.id) && calls.is_empty())
        {
            self.0.remove(&call.tenant);
        }
    }
}

/// Settles the calls whose outcome is unknown, where their tools say how.
pub(crate) struct Reconciler {
    node: Arc<Node>,
    under_way: Mutex<Lookups>,
}

impl Reconciler {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { node, under_way: Mutex::default() }
    }

    /// Takes a call's turn to be looked up, and starts on that.
    pub(super) async fn begin_lookup(self: Arc<Self>, id: CallId) {
        let Ok(Some((call, began))) = self.node.store.execute(BeginLookup(id)).await else {
            return;
        };
        let Some(turns) = self.under_way.lock().enter(&call) else { return };
        Arc::clone(&self.node).spawn_until_closing(async move {
            let _turn = turns.acquire().await;
            if let Err(error) = self.look_up(&call, began).await {
                tracing::debug!(call = %call.id, %error, "a lookup must be made again");
            }
            self.under_way.lock().leave(&call);
        });
    }

    /// A lookup goes by the loaded revision even if another is active, and by no policy: whatever has been
    /// withdrawn since, the truth is still owed.
    async fn look_up(&self, call: &Record, began: Timestamp) -> Result<(), Error> {
        let revision = self.node.revision();
        let Some(tool) = revision.catalog.get(Some(&call.tenant), &call.tool) else {
            return Ok(());
        };
        let Some(method) = &tool.recovery else { return Ok(()) };
        let Some(input) = self.node.store.input(call.id).await? else { return Ok(()) };
        let investigation =
            Investigation { node: &self.node, revision: &revision, tool, call, input, began };
        if let Some((found, mut result)) = investigation.make(method).await {
            if matches!(found, Found::State(_))
                && self.node.store.query(WasRepeated(call.clone())).await?
            {
                return Ok(());
            }
            let scrubber =
                self.node.scrubber(&revision, &*self.node.store.vault(&call.tenant).await?).await;
            if let Some(result) = &mut result {
                Filter::new(Arc::clone(tool.replies()), scrubber, None).found(result);
            }
            self.node.store.conclude(call.id, found, result).await?;
        }
        Ok(())
    }
}

/// One try at finding out about one call.
struct Investigation<'a> {
    node: &'a Node,
    revision: &'a Revision,
    tool: &'a CatalogTool,
    call: &'a Record,
    input: Input,
    began: Timestamp,
}

type Conclusion = Option<(Found, Option<CallResult>)>;

impl Investigation<'_> {
    async fn make(&self, method: &RecoveryMethod) -> Conclusion {
        match method {
            RecoveryMethod::Lookup(lookup) => self.by_lookup(lookup).await,
            RecoveryMethod::Resource { read } => self.by_resource(read).await,
            RecoveryMethod::Adapter { wait, note } => {
                match self
                    .tool
                    .adapter
                    .reconcile(&self.node.host().ok()?, self.call, &self.input)
                    .await
                {
                    Finding::Happened(value) => {
                        let mut result = found_result(ResultKind::Value, value);
                        result.note = note.map(str::to_owned);
                        Some((Found::Effect, Some(result)))
                    }
                    Finding::Absent => self.absent(*wait),
                    Finding::Unclear => None,
                }
            }
        }
    }

    async fn by_lookup(&self, lookup: &Lookup) -> Conclusion {
        let call = json!({"id": self.call.key, "created_at": self.call.created_at});
        let about = || Bindings::default().with("call", &call).with("args", &self.input.arguments);
        let asked = lookup.arguments.fill(json!({}), &about());
        let mut asked = asked.inspect_err(|why| self.complain(why)).ok()?;
        for _ in 0..MAX_PAGES {
            let outcome = self.read(&lookup.tool, asked.clone()).await?;
            match lookup.read(&outcome, asked, about()) {
                Reading::NextPage(next) => asked = next,
                Reading::Absent if self.is_unchanged() && self.sees_all_of(&lookup.tool) => {
                    return self
                        .absent(self.tool.adapter.timeout().saturating_add(lookup.absent_after));
                }
                Reading::Absent | Reading::Unclear => return None,
                Reading::Faulty(why) => {
                    self.complain(&format!("`happened` cannot be evaluated: {why}"));
                    return None;
                }
                Reading::Happened(body) => {
                    return Some((
                        Found::Effect,
                        Some(found_result(self.tool.traits.result_kind, body)),
                    ));
                }
            }
        }
        None
    }

    /// Settles a PUT or a DELETE whose resource was seen in another state before, and is now as the call
    /// would leave it.
    async fn by_resource(&self, read: &str) -> Conclusion {
        let goal = self.tool.adapter.goal(&self.input.arguments)?;
        let address = resource::address(&self.input.arguments);
        let has_baseline = self.call.doubt.as_ref()?.has_baseline
            || (matches!(goal, Goal::Gone) && self.was_confirmed_by(read, &address));
        if !has_baseline || !self.is_unchanged() {
            return None;
        }
        let rules = self.revision.catalog.get(Some(&self.call.tenant), read)?.replies();
        let now = Snapshot::of(&self.read(read, address).await?, rules, u64::MAX)?;
        let change = match goal {
            Goal::Gone => "the resource was there before, and is gone",
            Goal::Replaced { .. } => "the resource has changed to what was sent",
        };
        let result = found_result(ResultKind::Http, Value::Null);
        goal.is_met_by(&now)?.then_some((Found::State(change), Some(result)))
    }

    /// Whether the call's `confirm` has read its own resource, which shows that the credential could see it.
    fn was_confirmed_by(&self, read: &str, address: &Value) -> bool {
        let confirm = self.tool.confirm().filter(|_| self.input.confirmation.is_some());
        confirm.is_some_and(|confirm| {
            let about = Bindings::default().with("args", &self.input.arguments);
            confirm.tool == read
                && confirm.arguments.fill(json!({}), &about).as_ref() == Ok(address)
        })
    }

    async fn read(&self, name: &str, arguments: Value) -> Option<Outcome> {
        let Self { node, revision, call, .. } = *self;
        let (agent, session) = (self.agent(), call.session.as_deref());
        let read = propose_internal_read(revision, &agent, session, call.id, name, arguments);
        let (tool, proposal) = read.inspect_err(|why| self.complain(why)).ok()?;
        let why = "to settle an unknown outcome";
        Some(internal_read(node, revision, tool, &proposal, call.id, why).await)
    }

    /// What `forward` has dropped from a read's reply would look absent.
    fn sees_all_of(&self, name: &str) -> bool {
        self.revision
            .catalog
            .get(Some(&self.call.tenant), name)
            .is_some_and(|tool| tool.replies().response.forward.is_none())
    }

    /// Whether the write would still be made just as it was. If its `url`, credential or stamp has changed
    /// since, then that a read finds nothing says nothing.
    fn is_unchanged(&self) -> bool {
        let (session, stored) = (self.call.session.as_deref(), self.input.arguments.clone());
        let again = self.tool.propose_again(&self.agent(), session, stored, self.call.key);
        let attachment = self.input.attachment.map(Attachment::unloaded);
        again.is_ok_and(|write| write.attaching(attachment).digest() == self.call.digest)
    }

    fn agent(&self) -> Agent {
        bare_agent(&self.call.tenant, &self.call.agent)
    }

    /// There is no trace of the call, which counts once the lease has been over for `wait`.
    fn absent(&self, wait: Duration) -> Conclusion {
        Some((Found::Nothing { at: self.began, wait }, None))
    }

    /// Says, once for each call, that the operator's lookup cannot be made.
    fn complain(&self, why: &str) {
        if self.call.doubt.as_ref().is_some_and(|doubt| doubt.lookups == 1) {
            tracing::warn!(call = %self.call.id, "cannot look up {}: {why}", self.call.tool);
        }
    }
}
