//! Finding the recorded reply to a request, or saying why there is none.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{Cassette, Interaction, Request};
use crate::digest::Digest;
use crate::error::{Code, Error, error};
use crate::text::clip;
use crate::tool::Effect;

/// A cassette that is being replayed. Identical requests get their replies in the recorded order.
pub struct Player {
    interactions: Vec<Interaction>,
    /// For each request, where its interactions are, and how many have been played.
    tracks: HashMap<Digest, (Vec<usize>, usize)>,
}

impl Player {
    /// Starts at the beginning.
    pub fn new(Cassette { interactions, .. }: Cassette) -> Self {
        let mut tracks: HashMap<_, (Vec<_>, _)> = HashMap::new();
        for (index, interaction) in interactions.iter().enumerate() {
            tracks.entry(interaction.request.digest()).or_default().0.push(index);
        }
        Self { interactions, tracks }
    }

    /// The interaction that is next for `request`. A read gets the last one again and again.
    pub fn find(
        &self,
        request: &Request,
        response_policy: &Value,
        effect: Effect,
    ) -> Result<&Interaction, Error> {
        let miss = |why: String| error(Code::NotRecorded, why);
        let (track, played) =
            self.tracks.get(&request.digest()).ok_or_else(|| miss(self.nearest(request)))?;
        let index = track.get(*played).or(track.last().filter(|_| effect == Effect::Read));
        let Some(&index) = index else {
            let times = track.len();
            let why = format!(
                "this write is made more often than the {times} times that it was recorded"
            );
            return Err(miss(why));
        };
        let interaction = &self.interactions[index];
        if interaction.response_policy != *response_policy {
            return Err(miss("the cassette has this request, but the tool's response policy has changed since it was recorded".into()));
        }
        Ok(interaction)
    }

    /// Moves on to the next interaction for `request`.
    pub fn advance(&mut self, request: &Request) {
        self.tracks.entry(request.digest()).and_modify(|(_, played)| *played += 1);
    }

    fn nearest(&self, request: &Request) -> String {
        let words: HashSet<_> = request.words().into_iter().collect();
        let closeness = |other: &&Request| {
            let (shared, own): (Vec<_>, Vec<_>) =
                other.words().into_iter().partition(|it| words.contains(it));
            let is_same_route = other.method == request.method && other.path == request.path;
            (is_same_route, shared.len() as isize - own.len() as isize)
        };
        let recorded = self.interactions.iter().rev().map(|it| &it.request);
        let show = |request: &Request| clip(&json!(request).to_string(), 1000).into_owned();
        match recorded.filter(|other| other.tenant == request.tenant).max_by_key(closeness) {
            Some(nearest) => {
                let [wanted, nearest] = [request, nearest].map(show);
                format!("the cassette has no request {wanted}\nthe nearest is {nearest}")
            }
            None => format!("the cassette has no requests of the tenant `{}`", request.tenant),
        }
    }
}
