//! The values that a configuration's secrets have, and those that they have lately had.

use std::collections::HashMap;

use effectgate_core::secret::{
    MAX_RETIRED, MAX_RETIRED_PER_SECRET, RETIRED_FOR, Scrubber, Secret, TooLong,
};
use jiff::Timestamp;
use url::Url;

use super::SecretSource;

/// The master key has no source.
type Origin = Option<SecretSource>;

#[derive(Default)]
pub(super) struct Known {
    values: HashMap<Origin, Secret>,
    /// Newest first.
    retired: Vec<Retired>,
    of_values: Scrubber,
    of_retired: Scrubber,
}

/// A value that has been replaced, and may still work.
#[derive(Clone)]
pub(super) struct Retired {
    origin: Origin,
    value: Secret,
    until: Timestamp,
}

impl Known {
    /// A scrubber that removes every known secret.
    pub(super) fn scrubber(&mut self, now: Timestamp) -> Scrubber {
        if self.retired.last().is_some_and(|oldest| oldest.until <= now) {
            self.retired.retain(|it| now < it.until);
            self.index_retired();
        }
        self.of_values.clone().and(&self.of_retired)
    }

    pub(super) fn learn(
        &mut self,
        origin: Origin,
        value: &Secret,
        now: Timestamp,
    ) -> Result<(), TooLong> {
        match self.values.insert(origin.clone(), value.clone()) {
            Some(old) if old == *value => return Ok(()),
            old => self.retire(Vec::from_iter(old.map(|old| Retired::new(origin, old, now)))),
        }
        self.of_values = Scrubber::new(&to_remove(self.values.values()))?;
        Ok(())
    }

    /// Every value, as it would be if all were replaced now.
    pub(super) fn as_retired(&self, now: Timestamp) -> Vec<Retired> {
        let values = self.values.iter().map(|(at, it)| Retired::new(at.clone(), it.clone(), now));
        values.chain(self.retired.iter().cloned()).collect()
    }

    pub(super) fn retire(&mut self, mut all: Vec<Retired>) {
        all.append(&mut self.retired);
        all.sort_by_key(|it| std::cmp::Reverse(it.until));
        for next in all {
            let is_known = self.retired.iter().any(|it| it.value == next.value);
            let of_origin = self.retired.iter().filter(|it| it.origin == next.origin).count();
            if !is_known && of_origin < MAX_RETIRED_PER_SECRET && self.retired.len() < MAX_RETIRED {
                self.retired.push(next);
            }
        }
        self.index_retired();
    }

    /// A reload retires every value, and most come back. Those are not searched for twice.
    fn index_retired(&mut self) {
        let values = self.retired.iter().map(|it| &it.value);
        let gone = to_remove(values.filter(|old| !self.values.values().any(|it| it == *old)));
        self.of_retired = Scrubber::listing(gone.iter().map(Secret::expose));
    }
}

impl Retired {
    fn new(origin: Origin, value: Secret, now: Timestamp) -> Self {
        Self { origin, value, until: now.checked_add(RETIRED_FOR).unwrap_or(Timestamp::MAX) }
    }
}

/// The distinctive `values`, and the passwords of any that are URLs.
fn to_remove<'a>(values: impl Iterator<Item = &'a Secret>) -> Vec<Secret> {
    let password =
        |url: &Secret| Some(Secret::new(Url::parse(url.expose()).ok()?.password()?.to_owned()));
    let all = values.flat_map(|value| [Some(value.clone()), password(value)]).flatten();
    all.filter(Secret::is_distinctive).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_former_values_are_removed_until_their_time_is_up() {
        let (mut known, start) = (Known::default(), Timestamp::UNIX_EPOCH);
        for number in 10..=27 {
            known.learn(None, &Secret::new(format!("secret-{number}")), start).unwrap();
        }
        let mut shown = |now| known.scrubber(now).text("secret-10 secret-11 secret-27");
        let end = start + RETIRED_FOR;
        let last_second = end - std::time::Duration::from_secs(1);
        assert_eq!(shown(last_second), "secret-10 [redacted] [redacted]");
        assert_eq!(shown(end), "secret-10 secret-11 [redacted]");
    }
}
