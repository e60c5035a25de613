//! Tools that are Rust closures.

pub(crate) mod call;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::ledger::Record;
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{LevelRule, Selector, ToolPolicy};
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::{Fault, InputSchema};
use effectgate_core::tool::{Dedupe, Effect, Level, MAX_NAME_LENGTH};
use effectgate_store::{Claim, Input};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use self::call::{ToolCall, ToolError};
use super::adapter::{Adapter, Job, Prepared, ToolInfo, Traits};
use super::host::Host;
use super::tool::CatalogTool;
use super::tool::recovery::{Finding, RecoveryMethod};
use crate::config::{DEFAULT_TENANT, FromText, SetupError, SourceName};
use crate::hooks::contained;

type Handler<T> =
    dyn Fn(ToolCall) -> Pin<Box<dyn Future<Output = Result<T, ToolError>> + Send>> + Send + Sync;

/// A tool written in Rust. It passes the same checks as any other, and a write's closure runs at
/// most once for each call.
///
/// | A write's closure | The call is |
/// |---|---|
/// | returns `Ok` | `succeeded` |
/// | returns [`ToolError::failed`], vouching that nothing happened | `failed` |
/// | returns any other error, panics or times out | `unknown`, until its [`Recovery`] settles it |
///
/// ```
/// use effectgate::{CallRequest, Code, Config, Gate, Tool};
/// use serde_json::json;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let schema = json!({"properties": {"email": {"type": "string"}}, "required": ["email"]});
/// let find = Tool::read("crm_find_customer", schema, |call| async move {
///     Ok(json!({"id": 7, "email": call.arguments["email"]}))
/// });
/// let find = find.description("Find a customer by their address");
/// let gate = Gate::builder(Config::parse("sources: {}")?).tool(find).temporary().open().await?;
///
/// let agent = gate.agent("local")?;
/// let request = |arguments| CallRequest::new("crm_find_customer", arguments);
/// let call = agent.call(request(json!({"email": "a@example.com"}))).await?;
/// assert_eq!(call.result.ok_or("no result")?.body["id"], 7);
///
/// // The closure never sees arguments that do not fit.
/// assert_eq!(agent.call(request(json!({}))).await.unwrap_err().code, Code::InvalidArguments);
/// # gate.close().await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    name: String,
    description: String,
    schema: Value,
    effect: Effect,
    level: Level,
    always_ask: bool,
    needs_attendance: bool,
    dedupe: Dedupe,
    tenants: Vec<String>,
    timeout: Duration,
    recovery: Recovery,
    confirm: Option<Arc<Handler<Value>>>,
    handler: Arc<Handler<Value>>,
}

impl Tool {
    /// A tool that changes nothing. Its level is `safe`.
    ///
    /// `name` is `<source>_<operation>` in lower case, as in `crm_find_customer`. `schema` is the JSON
    /// Schema of its arguments, which are an object.
    pub fn read<F>(
        name: impl Into<String>,
        schema: Value,
        run: impl Fn(ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let write = Self::write(name, schema, Recovery::by_person(), run);
        Self { effect: Effect::Read, level: Level::Safe, ..write }
    }

    /// A tool that may change something. Its level is `medium`. It must say how an unknown outcome is
    /// settled. See [`Tool::read`] for the other parameters.
    pub fn write<F>(
        name: impl Into<String>,
        schema: Value,
        recovery: Recovery,
        run: impl Fn(ToolCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        Self {
            name: name.into(),
            description: String::new(),
            schema,
            effect: Effect::Write,
            level: Level::Medium,
            always_ask: false,
            needs_attendance: false,
            dedupe: Dedupe::Window,
            tenants: vec![DEFAULT_TENANT.to_owned()],
            timeout: Duration::from_secs(30),
            recovery,
            confirm: None,
            handler: Arc::new(move |call| Box::pin(run(call))),
        }
    }

    /// What models are told of the tool. The first line is its summary.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// The level that an agent must hold to call it with nobody asked, where no rule applies.
    pub fn level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Holds every call for a person, whatever the levels and `allow` rules say.
    pub fn always_ask(self) -> Self {
        Self { always_ask: true, ..self }
    }

    /// Keeps the tool from schedules' work, as `unattended: forbidden` does.
    pub fn forbid_unattended(self) -> Self {
        Self { needs_attendance: true, ..self }
    }

    /// Has `read` look up what the call is about, once, when it is made. That is shown to whoever approves
    /// it, and given to the tool as [`ToolCall::confirmation`]. If it fails, the call is refused.
    pub fn confirm<F>(self, read: impl Fn(ToolCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        Self { confirm: Some(Arc::new(move |call| Box::pin(read(call)))), ..self }
    }

    /// For how long an identical write is taken for a retry. The default is [`Dedupe::Window`].
    pub fn dedupe(self, dedupe: Dedupe) -> Self {
        Self { dedupe, ..self }
    }

    /// The tenants that have it, or `"*"` for all. The default is `default`.
    pub fn tenants(self, tenants: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tenants: tenants.into_iter().map(Into::into).collect(), ..self }
    }

    /// After this long the tool's future is dropped, and a write's outcome is unknown. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn into_catalog_tool(mut self) -> Result<CatalogTool, SetupError> {
        let fail = |why: &str| SetupError::new(format!("the Rust tool `{}`: {why}", self.name));
        let well_formed = self.name.len() <= MAX_NAME_LENGTH
            && self.name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let Some((source, _)) =
            self.name.split_once('_').filter(|(_, rest)| well_formed && !rest.is_empty())
        else {
            return Err(fail(
                "name it `<source>_<operation>`, in at most 48 lower-case letters, digits and `_`",
            ));
        };
        let SourceName(source) = SourceName::from_text(source).map_err(|why| fail(&why))?;
        let root = self.schema.as_object_mut();
        if root.is_none_or(|root| *root.entry("type").or_insert("object".into()) != "object") {
            let why = r#"its schema must be that of an object; write `{"type": "object", "properties": ...}`"#;
            return Err(fail(why));
        }
        let schema = InputSchema::new(self.schema.clone());
        schema.check().map_err(|why| fail(&format!("its schema is faulty: {why}")))?;
        if let Some(pattern) = schema.unusable_pattern() {
            return Err(fail(&format!("its pattern `{pattern}` does not compile; correct it")));
        }

        let policy = ToolPolicy {
            name: self.name.clone(),
            route: None,
            source,
            tenants: Selector::new(&self.tenants),
            effect: self.effect,
            read_when: None,
            level: LevelRule::Fixed(self.level),
            always_ask: self.always_ask,
            asks_when: Vec::new(),
            is_composite: false,
            needs_attendance: self.needs_attendance,
            is_withheld: false,
        };
        let wait = self.timeout.saturating_add(self.recovery.absent_after);
        let method =
            self.recovery.lookup.is_some().then_some(RecoveryMethod::Adapter { wait, note: None });
        Ok(CatalogTool::new(policy, self.dedupe, Box::new(self), None, method))
    }

    async fn run(
        &self,
        proposal: &Proposal,
        Job { context, confirmation, host, .. }: Job,
    ) -> Outcome {
        if self.confirm.is_some() && confirmation.is_none() {
            let message = "the call was made before its tool had a `confirm`";
            let hint = "Nothing was run. Make a new call if it is still wanted.";
            return Outcome::not_sent(with_hint(Code::NotConfirmed, message, hint));
        }
        let mut call = ToolCall::of(context.id, proposal, host);
        call.confirmation = confirmation;
        let (handler, mut asking) = (Arc::clone(&self.handler), call.asking());
        // In a task of its own, a panic ends only the tool.
        let mut task = AbortOnDropHandle::new(tokio::spawn(async move { handler(call).await }));
        let ended = loop {
            // Its time starts again after each answer.
            let is_asking = *asking.borrow_and_update() > 0;
            tokio::select! {
                ended = &mut task => break Ok(ended),
                () = tokio::time::sleep(self.timeout), if !is_asking => break Err(()),
                Ok(()) = asking.changed() => {}
            }
        };
        let late = || format!("the tool did not finish within {:?}", self.timeout);
        let mut outcome = match ended {
            Ok(Ok(Ok(value))) => Outcome::value(value),
            Ok(Ok(Err(error))) => Outcome::tool_error(self.effect, &error.message, error.certain),
            Ok(Err(_)) => Outcome::no_reply(self.effect, "the tool panicked"),
            Err(_) => Outcome::no_reply(self.effect, &late()),
        };
        outcome.result.iter_mut().for_each(|result| context.scrubber.value(&mut result.body));
        outcome
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool")
            .field("name", &self.name)
            .field("effect", &self.effect)
            .finish_non_exhaustive()
    }
}

/// How a write's unknown outcome is settled.
#[derive(Clone)]
#[must_use]
pub struct Recovery {
    lookup: Option<Arc<Handler<Finding>>>,
    absent_after: Duration,
}

impl Recovery {
    /// A person checks, and resolves the call.
    pub fn by_person() -> Self {
        Self { lookup: None, absent_after: Duration::from_secs(5 * 60) }
    }

    /// `lookup` finds out, and must only observe. It is asked a second after the call became unknown,
    /// then ever more seldom for a day. An error counts as [`Finding::Unclear`].
    ///
    /// Have the write store [`ToolCall::key`] with its effect, so that the lookup can find it.
    ///
    /// ```
    /// use std::sync::Mutex;
    /// use std::time::Duration;
    ///
    /// use effectgate::{CallId, CallRequest, Config, Finding, Gate, Recovery, State, Tool, ToolError};
    /// use serde_json::json;
    ///
    /// static PAID: Mutex<Vec<CallId>> = Mutex::new(Vec::new());
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let recovery = Recovery::by_lookup(|call| async move {
    ///     let is_paid = PAID.lock()?.contains(&call.key);
    ///     Ok(if is_paid { Finding::Happened(json!("paid")) } else { Finding::Absent })
    /// });
    /// let pay = Tool::write("bank_pay", json!({}), recovery, |call| async move {
    ///     PAID.lock()?.push(call.key);
    ///     Err(ToolError::unknown("the line went dead"))
    /// });
    /// let config = Config::parse("{sources: {}, agents: {trusted: {level: high}}}")?;
    /// let gate = Gate::builder(config).tool(pay).temporary().open().await?;
    ///
    /// let agent = gate.agent("trusted")?;
    /// let call = agent.call(CallRequest::new("bank_pay", json!({}))).await?;
    /// assert_eq!(call.state, State::Unknown);
    ///
    /// let call = agent.wait(call.id, Duration::from_secs(30)).await?;
    /// assert_eq!(call.state, State::Succeeded);
    /// assert_eq!(PAID.lock()?.len(), 1);
    /// # gate.close().await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn by_lookup<F>(lookup: impl Fn(ToolCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Finding, ToolError>> + Send + 'static,
    {
        Self { lookup: Some(Arc::new(move |call| Box::pin(lookup(call)))), ..Self::by_person() }
    }

    /// For how long, once the lease and the tool's time-out have passed, the effect could still come
    /// about. Until then [`Finding::Absent`] does not count. The default is five minutes.
    pub fn absent_after(self, absent_after: Duration) -> Self {
        Self { absent_after, ..self }
    }
}

impl fmt::Debug for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_lookup = self.lookup.is_some();
        f.write_str(if has_lookup { "Recovery::by_lookup(..)" } else { "Recovery::by_person()" })
    }
}

#[async_trait]
impl Adapter for Tool {
    fn info(&self) -> ToolInfo<'_> {
        let summary = self.description.lines().next().unwrap_or(&self.name);
        ToolInfo { summary, description: &self.description, ..ToolInfo::default() }
    }

    fn input_schema(&self) -> Value {
        self.schema.clone()
    }

    fn binding(&self) -> Digest {
        Hasher::new("rust tool").finish()
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn action(&self, _: &Value) -> Result<Action, Vec<Fault>> {
        Ok(Action::Local)
    }

    async fn prepare<'a>(
        &'a self,
        _: &Proposal,
        job: Job,
    ) -> Result<Box<dyn Prepared + 'a>, Error> {
        Ok(Box::new((self, job)))
    }

    async fn read(&self, proposal: &Proposal, job: Job) -> Outcome {
        self.run(proposal, job).await
    }

    fn traits(&self) -> Traits {
        Traits { needs_confirmation: self.confirm.is_some(), ..Traits::PLAIN }
    }

    async fn confirm(&self, proposal: &Proposal, job: Job) -> Result<Value, String> {
        let call = ToolCall::of(job.context.id, proposal, job.host);
        let Some(read) = self.confirm.clone() else { return Ok(Value::Null) };
        let read = contained(self.timeout, async move { read(call).await }).await;
        read.unwrap_or_else(|| Err(ToolError::failed("it panicked, or took too long")))
            .map_err(|error| error.message)
    }

    async fn reconcile(&self, host: &Arc<dyn Host>, call: &Record, input: &Input) -> Finding {
        let Some(lookup) = self.recovery.lookup.clone() else { return Finding::Unclear };
        let Record { id, key, tenant, agent, .. } = call;
        let arguments = input.arguments.clone();
        let mut call = ToolCall::new(*id, *key, (tenant, agent), arguments, Arc::downgrade(host));
        call.confirmation.clone_from(&input.confirmation);
        let found = contained(self.timeout, async move { lookup(call).await }).await;
        found.and_then(Result::ok).unwrap_or(Finding::Unclear)
    }
}

#[async_trait]
impl Prepared for (&Tool, Job) {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        let (tool, job) = *self;
        match claim.spend() {
            Ok(proposal) => tool.run(&proposal, job).await,
            Err(error) => Outcome::not_sent(error),
        }
    }
}
