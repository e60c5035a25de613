//! Checking the audit log against its chain.

use std::collections::VecDeque;

use serde_json::Value;

use super::{ChainKey, ChainKeys, Head, KeyEpoch, Tip};

/// An entry as it is stored. Nothing in it is trusted.
#[derive(Clone, Debug)]
pub struct Link {
    /// The entry's place in the chain, from 1.
    pub position: u64,
    /// The hash that the entry claims.
    pub hash: String,
    /// The entry's tenant.
    pub tenant: String,
    /// The call in whose timeline the entry is shown.
    pub call: Option<String>,
    /// The entry's JSON.
    pub entry: String,
}

/// Follows a chain from its start. Each method's error says what is wrong with the log.
#[derive(Debug)]
pub struct Verifier<'k> {
    keys: &'k ChainKeys,
    /// The epochs that it has yet to enter.
    ahead: VecDeque<&'k KeyEpoch>,
    /// The key of the present epoch. The entries that format 1 wrote have none.
    key: Option<&'k ChainKey>,
    tip: Tip,
    head: Head,
    sound: Head,
    /// The tip that the database has, which the chain must reach.
    recorded: Tip,
    /// A head that was kept elsewhere, which the chain must pass through.
    kept: Option<Head>,
}

impl<'k> Verifier<'k> {
    /// The chain must reach the `recorded` tip, and pass through the head that was `kept`.
    pub fn new(keys: &'k ChainKeys, recorded: Tip, kept: Option<Head>) -> Self {
        let ahead = keys.retired.iter().chain([&keys.current]).collect();
        let head = Head::default();
        Self { keys, ahead, key: None, tip: Tip::default(), head, sound: head, recorded, kept }
    }

    /// How many entries have been checked.
    pub fn position(&self) -> u64 {
        self.head.position
    }

    /// The last entry that a key, or the kept head, vouches for.
    pub fn sound(&self) -> Head {
        self.sound
    }

    /// Takes the next entry.
    pub fn follow(&mut self, link: &Link) -> Result<(), String> {
        self.check_place()?;
        let head @ Head { position, hash } = self.tip.extend(self.key, &link.tenant, &link.entry);
        if link.position != position {
            return Err(format!("entry {position} has been removed"));
        }
        if link.hash != hash.to_string() {
            return Err(format!("entry {position} has been changed or moved"));
        }
        let entry: Value = serde_json::from_str(&link.entry).unwrap_or_default();
        // A plain read has no stored call, and so no timeline.
        let call = entry["call"].as_str().filter(|_| entry["action"] != "read");
        if call != link.call.as_deref() {
            return Err(format!("entry {position} has been moved out of its call's timeline"));
        }
        let kept = self.kept.filter(|kept| kept.position == position);
        if kept.is_some_and(|kept| kept != head) {
            return Err(rewritten(position));
        }
        self.head = head;
        if self.key.is_some() || kept.is_some() {
            self.sound = head;
        }
        Ok(())
    }

    /// Takes the end of the log.
    pub fn finish(&mut self) -> Result<(), String> {
        let lengths = [self.recorded.0, self.keys.current.after.0].into_iter().chain(self.kept);
        let (had, has) = (lengths.map(|it| it.position).max(), self.position());
        let checked = self.check_place();
        match had.filter(|had| *had > has) {
            Some(had) => Err(format!("the log has been cut: it had {had} entries, and has {has}")),
            None => checked,
        }
    }

    /// Enters the epochs that begin after the last entry taken, and compares the recorded tip if it is there.
    fn check_place(&mut self) -> Result<(), String> {
        if self.keys.is_replacement {
            return Err("the chain's key has been removed or altered".to_owned());
        }
        let position = self.position();
        while let Some(epoch) = self.ahead.pop_front_if(|it| it.after.0.position == position) {
            if epoch.after != self.tip {
                // An earlier key may be the very thing that was stolen.
                self.sound = Head::default();
                return Err(rewritten(position));
            }
            (self.key, self.tip, self.sound) = (Some(&epoch.key), epoch.start(), self.head);
        }
        if self.recorded.0.position == position && self.recorded != self.tip {
            return Err(format!("the log has been cut after entry {position}, or its end forged"));
        }
        Ok(())
    }
}

fn rewritten(position: u64) -> String {
    format!("the entries up to {position} have been rewritten")
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    /// Two entries with no key, two under the key of ones, and two under the key of twos.
    /// `second` is the text of the second entry under the key of ones.
    fn chain(second: &str) -> (ChainKeys, Vec<Link>, Tip) {
        let (mut tip, mut links, mut epochs) = (Tip::default(), Vec::new(), Vec::<KeyEpoch>::new());
        for (index, entry) in ["a", "b", "c", second, "e", "f"].into_iter().enumerate() {
            if matches!(index, 2 | 4) {
                let key = [index as u8 / 2; 32].into();
                epochs.push(KeyEpoch { key, after: tip, since: Timestamp::UNIX_EPOCH });
                tip = epochs[epochs.len() - 1].start();
            }
            let Head { position, hash } = tip.extend(epochs.last().map(|it| &it.key), "t", entry);
            let (hash, tenant, entry) = (hash.to_string(), "t".into(), entry.into());
            links.push(Link { position, hash, tenant, call: None, entry });
        }
        let current = epochs.pop().unwrap();
        (ChainKeys { retired: epochs, current, is_replacement: false }, links, tip)
    }

    /// How many entries are sound, and the fault.
    fn verify(keys: &ChainKeys, links: &[Link], recorded: Tip) -> (u64, Option<String>) {
        let mut verifier = Verifier::new(keys, recorded, None);
        let followed = links.iter().try_for_each(|link| verifier.follow(link));
        let fault = followed.and_then(|()| verifier.finish()).err();
        (verifier.sound().position, fault)
    }

    #[test]
    fn a_chain_cannot_be_cut_anywhere_with_what_its_rows_show() {
        let (keys, links, tip) = chain("d");
        assert_eq!(verify(&keys, &links, tip), (6, None));
        for length in 0..links.len() {
            let shown = |it: &Link| Head { position: it.position, hash: it.hash.parse().unwrap() };
            let mended = Tip(links[..length].last().map(shown).unwrap_or_default());
            let (_, fault) = verify(&keys, &links[..length], mended);
            assert!(fault.is_some_and(|it| it.contains("has been cut")), "{length}");
        }
    }

    #[test]
    fn a_retired_key_cannot_rewrite_even_its_own_entries() {
        let (keys, mut links, tip) = chain("d");
        links[3] = chain("forged").1.swap_remove(3);
        assert_eq!(verify(&keys, &links, tip), (0, Some(rewritten(4))));
    }
}
