//! Reading runs and schedules, and sealing their artifacts.

use std::fmt::Display;

use effectgate_core::error::Error;
use effectgate_core::json::long;
use effectgate_core::ledger::{RunRecord, ScheduleRecord, Sealed, TASK};
use effectgate_core::run::{self, Artifact, Moment, RunId};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{DbError, DbResult};
use crate::seal::{parse, part_row};
use crate::store::Store;
use crate::tables::list::{self, RunFilter, ScheduleFilter};
use crate::tables::runs;

/// What a run or a schedule is to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    /// The agent's goal; none for a single call.
    pub goal: Option<String>,
    /// The agent's input, or the arguments of the single call.
    pub input: Value,
}

impl Store {
    /// Up to `limit` runs, the newest first.
    pub async fn runs(&self, filter: RunFilter, limit: usize) -> Result<Vec<RunRecord>, Error> {
        Ok(self.read(move |transaction| list::runs(filter).newest(transaction, limit)).await?)
    }

    /// Up to `limit` schedules, the newest first.
    pub async fn schedules(
        &self,
        filter: ScheduleFilter,
        limit: usize,
    ) -> Result<Vec<ScheduleRecord>, Error> {
        Ok(self.read(move |transaction| list::schedules(filter).newest(transaction, limit)).await?)
    }

    /// Up to `limit` moments of a run, from the one after `after`.
    pub async fn moments(&self, id: RunId, after: u64, limit: usize) -> Result<Vec<Moment>, Error> {
        let found =
            self.read(move |transaction| runs::moments(transaction, id, after, limit)).await?;
        let whole = found.into_iter().map(|(mut moment, payload)| {
            if let Some((name, sealed)) = payload {
                let row = part_row(id, &name);
                let bytes = self.key().unseal(&row, &sealed)?;
                verify(&row, &bytes, moment.sha256.as_deref().unwrap_or_default())?;
                moment.payload = parse(&row, &long::mark(&bytes))?;
            }
            Ok(moment)
        });
        Ok(whole.collect::<DbResult<_>>()?)
    }

    /// `value` as the artifact with this name, of the run or schedule with the id `owner`.
    pub fn seal_artifact(
        &self,
        owner: impl Display,
        name: &str,
        value: &impl Serialize,
    ) -> Result<(Artifact, Sealed), Error> {
        let bytes = serde_json::to_string(value).map_err(DbError::other)?;
        // These very bytes are handed out, so long numbers are stored as numbers.
        let bytes = long::restore(&bytes).into_owned().into_bytes();
        Ok((run::artifact(name, &bytes), self.key().seal(&part_row(owner, name), &bytes)?.into()))
    }

    /// The task of the run or schedule with this id, unless it has been removed.
    pub async fn task(&self, owner: impl Display) -> Result<Option<Task>, Error> {
        let owner = owner.to_string();
        let row = part_row(&owner, TASK);
        let Some(sealed) = self.read(move |it| runs::artifact(it, &owner, TASK)).await? else {
            return Ok(None);
        };
        Ok(Some(parse(&row, &self.key().unseal(&row, &sealed)?)?))
    }

    /// The bytes of a run's artifact, if it has one of this name, checked against their checksum.
    pub async fn artifact(&self, id: RunId, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let (row, name) = (part_row(id, name), name.to_owned());
        let found =
            self.read(move |transaction| runs::listed_artifact(transaction, id, &name)).await?;
        let Some((artifact, sealed)) = found else { return Ok(None) };
        let bytes = self.key().unseal(&row, &sealed)?;
        verify(&row, &bytes, &artifact.sha256)?;
        Ok(Some(bytes))
    }

    /// A run's artifact as JSON, if the run has an artifact of this name.
    pub async fn document(&self, id: RunId, name: &str) -> Result<Option<Value>, Error> {
        let Some(bytes) = self.artifact(id, name).await? else { return Ok(None) };
        Ok(Some(parse(&part_row(id, name), &long::mark(&bytes))?))
    }
}

fn verify(row: &str, bytes: &[u8], sha256: &str) -> DbResult<()> {
    if run::artifact(row, bytes).sha256 != sha256 {
        return Err(DbError::other(format!("{row} does not match its checksum")));
    }
    Ok(())
}
