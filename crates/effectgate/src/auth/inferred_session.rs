//! A session that the gate knows of without the client's help, such as one `exec`. It only groups the record, and
//! has no bearing on retries or sandboxes.

use effectgate_core::error::Error;
use effectgate_core::text::clip;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// How many different refusals a session remembers, and how many characters of each.
const MAX_REFUSALS: usize = 100;
const MAX_TEXT: usize = 120;

pub(crate) struct InferredSession {
    pub(crate) name: String,
    /// How often each thing was refused for each reason. A refusal makes no call that could be listed.
    refusals: Mutex<IndexMap<(String, String), u64>>,
}

/// Something that an agent asked for in vain.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refused {
    /// A tool, a request or a host, in the agent's own words.
    pub what: String,
    /// What the agent was told.
    pub why: String,
    /// How often.
    pub times: u64,
}

impl InferredSession {
    pub(crate) fn new(name: String) -> Self {
        Self { name, refusals: Mutex::default() }
    }

    pub(crate) fn note_refusal(&self, what: &str, Error { message, .. }: &Error) {
        let mut refusals = self.refusals.lock();
        let mut key = (clip(what, MAX_TEXT).into_owned(), clip(message, MAX_TEXT).into_owned());
        if refusals.len() >= MAX_REFUSALS && !refusals.contains_key(&key) {
            key = ("other requests".to_owned(), "various reasons".to_owned());
        }
        *refusals.entry(key).or_default() += 1;
    }

    pub(crate) fn refusals(&self) -> Vec<Refused> {
        let all = self.refusals.lock().clone().into_iter();
        all.map(|((what, why), times)| Refused { what, why, times }).collect()
    }
}
