//! A call's sealed parts, which are its input, its attachment and its result, and the commands that carry them.

use effectgate_core::action::Action;
use effectgate_core::call::{CallId, CallResult};
use effectgate_core::digest::Digest;
use effectgate_core::error::Error;
use effectgate_core::http::RequestView;
use effectgate_core::json;
use effectgate_core::ledger::{
    Conclude, Continuation, Decider, Draft, Found, Part, PlannedCall, Record, Respond, Sealed,
    StoreRead,
};
use effectgate_core::mcp::InputRequest;
use effectgate_core::proposal::{Attachment, Proposal};
use effectgate_core::shape::size;
use effectgate_load::{self as load, heavy};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::driver::Transaction;
use crate::error::{DbError, DbResult};
use crate::seal::{parse, part_row};
use crate::store::Store;
use crate::tables::{self, find};

/// What an agent asked for, as it is stored and as approvers see it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Input<Arguments = Value, Request = RequestView> {
    /// The normalised arguments.
    pub arguments: Arguments,
    /// The request that was made of the arguments.
    pub request: Option<Request>,
    /// What its tool's `confirm` read.
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    // A `confirm` that read null has still been read.
    #[serde(deserialize_with = "effectgate_core::json::even_null")]
    pub confirmation: Option<Arguments>,
    /// The digest of the call's attachment, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachment: Option<Digest>,
    /// For a server's question, all that the server has asked. Nobody is shown it.
    #[serde(rename = "demand", default, skip_serializing_if = "Option::is_none")]
    pub input_request: Option<InputRequest>,
    /// For a call that continues another, the parameters that it gains. Nobody is shown them.
    #[serde(rename = "continuation", default, skip_serializing_if = "Map::is_empty")]
    pub extra_params: Map<String, Value>,
}

impl Default for Input {
    fn default() -> Self {
        Self {
            arguments: Value::Null,
            request: None,
            confirmation: None,
            attachment: None,
            input_request: None,
            extra_params: Map::new(),
        }
    }
}

/// What is stored as a [`RequestView`].
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum StoredRequest<'a> {
    /// A JSON body goes in as the text that it is. A second tree of the arguments would double a call's memory.
    Json {
        method: String,
        url: String,
        headers: Map<String, Value>,
        body: &'a RawValue,
    },
    Other(RequestView),
}

impl<'a> StoredRequest<'a> {
    fn of(action: &'a Action) -> Option<Self> {
        let Some(body) = action.json_payload().and_then(|it| serde_json::from_slice(it).ok())
        else {
            return action.view().map(Self::Other);
        };
        let RequestView { method, url, headers, .. } = action.view_of_head()?;
        Some(Self::Json { method, url, headers, body })
    }
}

impl<'a> Input<&'a Value, StoredRequest<'a>> {
    pub(crate) fn of(proposal: &'a Proposal, confirmation: Option<&'a Value>) -> Self {
        Self {
            arguments: proposal.arguments(),
            request: StoredRequest::of(proposal.action()),
            confirmation,
            attachment: proposal.attachment().map(Attachment::digest),
            input_request: None,
            extra_params: Map::new(),
        }
    }
}

impl Store {
    /// Stores a read that has ended, with its whole result or with what follows it.
    pub async fn keep(
        &self,
        record: Record,
        proposal: &Proposal,
        result: Option<&CallResult>,
        continuation: Option<Continuation>,
    ) -> Result<Record, Error> {
        let _turn = load::Part::Reply.turn_to_store().await;
        let input = heavy(|| self.seal(record.id, Part::Input, &Input::of(proposal, None))).await?;
        let result = self.seal_result(record.id, result).await?;
        self.execute(StoreRead { record, input, result, continuation }).await
    }

    /// The input of the call `id`, which is about to follow another.
    pub fn seal_input(&self, id: CallId, input: &Input) -> Result<Sealed, Error> {
        Ok(self.seal(id, Part::Input, input)?)
    }

    /// Answers a question with `result`. See [`Respond::continuation`].
    pub async fn respond(
        &self,
        id: CallId,
        by: Decider,
        result: &CallResult,
        continuation: Option<(CallId, Continuation)>,
    ) -> Result<Record, Error> {
        self.execute(Respond { id, by, result: self.seal(id, Part::Result, result)?, continuation })
            .await?
    }

    /// A call as a step of a plan that is about to be submitted.
    pub fn plan_call(
        &self,
        draft: Draft,
        proposal: &Proposal,
        confirmation: Option<&Value>,
    ) -> Result<PlannedCall, Error> {
        let input = self.seal(draft.id, Part::Input, &Input::of(proposal, confirmation))?;
        let bytes_out = proposal.action().size().unwrap_or_else(|| size(proposal.arguments()));
        Ok(PlannedCall { draft, digest: proposal.digest(), input, bytes_out: bytes_out as u64 })
    }

    /// A stored call's arguments and request, unless they have been removed.
    pub async fn input(&self, id: CallId) -> Result<Option<Input>, Error> {
        self.unseal(id, Part::Input, load::Part::Request).await
    }

    /// A held call's attachment, unless the call has ended.
    pub async fn attachment(&self, id: CallId) -> Result<Option<Attachment>, Error> {
        let plain = self.unseal_bytes(id, Part::Attachment, load::Part::Request).await?;
        Ok(heavy(|| plain.map(|it| Attachment::new(it.into()))).await)
    }

    /// How many bytes of attachments are stored for an agent's calls that have not ended.
    pub async fn attached_bytes(&self, tenant: &str, agent: &str) -> Result<u64, Error> {
        let (tenant, agent) = (tenant.to_owned(), agent.to_owned());
        let bytes =
            self.read(move |transaction| find::attached_bytes(transaction, &tenant, &agent));
        Ok(bytes.await?.unsigned_abs())
    }

    pub(crate) fn seal_attachment(
        &self,
        id: CallId,
        attachment: &Attachment,
    ) -> Result<Sealed, Error> {
        Ok(self.key().seal(&row_name(id, Part::Attachment), attachment.contents()?)?.into())
    }

    /// The arguments and requests of many calls, leaving out those that take more than `max_bytes`.
    pub async fn inputs(
        &self,
        ids: Vec<CallId>,
        max_bytes: u32,
    ) -> Result<Vec<Option<Input>>, Error> {
        let store = self.clone();
        let read = move |transaction: &mut Transaction<'_>| {
            let found = find::inputs(transaction, &ids, max_bytes.into())?;
            let bytes: usize = found.iter().flatten().map(|sealed| sealed.len()).sum();
            let inputs = found.into_iter().zip(ids).map(|(sealed, id)| {
                sealed.map(|it| store.open_part(id, Part::Input, &it)).transpose()
            });
            Ok((inputs.collect::<Result<_, _>>()?, bytes))
        };
        let (inputs, bytes) = self.read(read).await?;
        load::Part::Reply.note(bytes);
        Ok(inputs)
    }

    /// Settles an unknown call by what a lookup found, and says whether that was enough.
    pub async fn conclude(
        &self,
        id: CallId,
        found: Found,
        result: Option<CallResult>,
    ) -> Result<bool, Error> {
        let result = result.map(|result| self.seal(id, Part::Result, &result)).transpose()?;
        self.execute(Conclude { id, found, result }).await
    }

    /// A call's result, if it has one.
    pub async fn result(&self, id: CallId) -> Result<Option<CallResult>, Error> {
        self.unseal(id, Part::Result, load::Part::Reply).await
    }

    pub(crate) fn seal(&self, id: CallId, part: Part, value: &impl Serialize) -> DbResult<Sealed> {
        let plain = serde_json::to_vec(value).map_err(DbError::other)?;
        Ok(self.key().seal(&row_name(id, part), &plain)?.into())
    }

    pub(crate) async fn seal_result(
        &self,
        id: CallId,
        result: Option<&CallResult>,
    ) -> DbResult<Option<Sealed>> {
        heavy(|| result.map(|result| self.seal(id, Part::Result, result)).transpose()).await
    }

    /// A stored part, which counts as `held` in the budget of bytes in flight.
    async fn unseal<T: DeserializeOwned>(
        &self,
        id: CallId,
        part: Part,
        held: load::Part,
    ) -> Result<Option<T>, Error> {
        let Some(plain) = self.unseal_bytes(id, part, held).await? else { return Ok(None) };
        held.hold(heavy(|| json::weight(&plain, usize::MAX)).await).await?;
        Ok(Some(heavy(|| parse(&row_name(id, part), &plain)).await?))
    }

    async fn unseal_bytes(
        &self,
        id: CallId,
        part: Part,
        held: load::Part,
    ) -> Result<Option<Vec<u8>>, Error> {
        let fetch = || self.read(move |transaction| find::part(transaction, id, part));
        let mut found = fetch().await?;
        // Only a read tells the size. A wait for room must hold no bytes, so they are read again after it.
        let bytes = found.as_ref().map_or(0, |sealed| sealed.len());
        if held.grow_now(bytes).is_err() {
            drop(found);
            held.hold(bytes).await?;
            found = fetch().await?;
        }
        let Some(sealed) = found else { return Ok(None) };
        Ok(Some(heavy(move || self.key().unseal(&row_name(id, part), &sealed)).await?))
    }

    fn open_part<T: DeserializeOwned>(&self, id: CallId, part: Part, sealed: &[u8]) -> DbResult<T> {
        let row = row_name(id, part);
        parse(&row, &self.key().unseal(&row, sealed)?)
    }
}

fn row_name(id: CallId, part: Part) -> String {
    part_row(id, tables::part_name(part))
}
