//! The process's one budget of bytes in flight, and who may have how much of it.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The most bytes in flight. A tenant can have half of them, and an agent a quarter.
const CAPACITY: usize = 512 << 20;

/// A request and reply of up to this many bytes are not counted, so others' load never refuses them.
pub const SMALL: usize = 64 << 10;

/// How many requests may be overdrawn at once: of one agent, of one tenant, and in all.
const MAX_OVERDRAWN: [usize; 3] = [1, 2, 4];

pub(crate) static BUDGET: LazyLock<Budget> = LazyLock::new(|| Budget::new(CAPACITY));

/// The bytes of large requests and replies that this process holds.
pub fn bytes_in_flight() -> usize {
    BUDGET.total.load(Ordering::Relaxed)
}

/// Whose share a request takes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Holder {
    /// A tenant's agents, or its approvers.
    pub(crate) group: u64,
    /// One agent or approver of the group. No two groups have the same member.
    pub(crate) member: u64,
}

/// What one request has taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Taken {
    /// From its holder's share.
    counted: usize,
    /// Beyond the shares, so that it shrinks nobody else's.
    extra: usize,
    is_overdrawn: bool,
}

/// What becomes of bytes that do not fit their holder's share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Excess {
    /// They are refused.
    Refused,
    /// They are let in if few other requests are overdrawn. Requests that have filled a share may all need
    /// more before any can end, and this way one of them always can.
    Overdrawn,
    /// They are let in, because the caller bounds how many requests do this.
    Extra,
    /// They are counted all the same, because they are in memory already.
    Counted,
}

pub(crate) struct Budget {
    capacity: usize,
    uses: Mutex<Uses>,
    /// All bytes, counted and extra, for reading without the lock.
    total: AtomicUsize,
    /// Told whenever bytes are given back.
    pub(crate) released: Notify,
}

#[derive(Default)]
struct Uses {
    all: Use,
    groups: HashMap<u64, Use>,
    members: HashMap<u64, Use>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Use {
    bytes: usize,
    overdrawn: usize,
}

impl Budget {
    fn new(capacity: usize) -> Self {
        Self { capacity, uses: Mutex::default(), total: 0.into(), released: Notify::new() }
    }

    /// Changes what a request has `taken` to `bytes`, and says whether that was allowed. Less always is.
    pub(crate) fn resize(
        &self,
        holder: Holder,
        taken: &mut Taken,
        bytes: usize,
        excess: Excess,
    ) -> bool {
        let bytes = if bytes <= SMALL { 0 } else { bytes };
        let before = *taken;
        if bytes == 0 && before.bytes() == 0 {
            return true;
        }
        let mut uses = self.uses.lock();
        let used = uses.of(holder);
        let more = bytes.saturating_sub(before.counted);
        let may_overdraw = || used.iter().zip(MAX_OVERDRAWN).all(|(it, most)| it.overdrawn < most);
        let counted = Taken { counted: bytes, ..Taken::default() };
        *taken = match excess {
            _ if more == 0 || self.fits(used, more) => counted,
            _ if before.is_overdrawn => Taken { extra: more, ..before },
            Excess::Counted => counted,
            _ if more <= before.extra => Taken { extra: more, ..before },
            Excess::Extra => Taken { extra: more, ..before },
            Excess::Overdrawn if may_overdraw() => {
                Taken { extra: more, is_overdrawn: true, ..before }
            }
            Excess::Overdrawn | Excess::Refused => return false,
        };
        uses.replace(holder, before, *taken);
        let total = self.total.load(Ordering::Relaxed) + taken.bytes() - before.bytes();
        self.total.store(total, Ordering::Relaxed);
        drop(uses);
        if taken.bytes() < before.bytes() || (before.is_overdrawn && !taken.is_overdrawn) {
            self.released.notify_waiters();
        }
        true
    }

    /// Whether bytes that could not be refused have taken a holder well past the largest share.
    pub(crate) fn is_swamped(&self, holder: Holder) -> bool {
        let most = self.capacity / 4 + self.capacity / 16;
        self.total.load(Ordering::Relaxed) > most && self.uses.lock().of(holder)[0].bytes > most
    }

    /// A group may have only as much as stays free, and a member only as much as its group could still
    /// take. So whoever takes all that they can leaves some for the next.
    fn fits(&self, used: [Use; 3], more: usize) -> bool {
        let [member, group, all] = used.map(|it| it.bytes.saturating_add(more));
        let free = self.capacity.saturating_sub(all);
        member <= free.saturating_sub(group) / 2
    }
}

impl Taken {
    fn bytes(self) -> usize {
        self.counted + self.extra
    }
}

impl Uses {
    /// What the member uses, what its group does, and what all do.
    fn of(&self, Holder { group, member }: Holder) -> [Use; 3] {
        let of = |uses: &HashMap<u64, Use>, key| uses.get(&key).copied().unwrap_or_default();
        [of(&self.members, member), of(&self.groups, group), self.all]
    }

    fn replace(&mut self, Holder { group, member }: Holder, before: Taken, after: Taken) {
        let change = |it: &mut Use| {
            it.bytes = it.bytes + after.counted - before.counted;
            it.overdrawn =
                it.overdrawn + usize::from(after.is_overdrawn) - usize::from(before.is_overdrawn);
        };
        change(&mut self.all);
        for (uses, key) in [(&mut self.groups, group), (&mut self.members, member)] {
            let used = uses.entry(key).or_default();
            change(used);
            if *used == Use::default() {
                uses.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn agent(group: u64, number: u64) -> Holder {
        Holder { group, member: 100 * group + number }
    }

    /// Takes a MiB at a time until it is refused.
    fn flood(budget: &Budget, holder: Holder) -> Vec<Taken> {
        let take = || {
            let mut taken = Taken::default();
            budget.resize(holder, &mut taken, MIB, Excess::Refused).then_some(taken)
        };
        std::iter::from_fn(take).collect()
    }

    #[test]
    fn agents_and_tenants_that_take_all_they_can_leave_some_for_the_next() {
        let budget = Budget::new(CAPACITY);
        let holders = [agent(1, 1), agent(1, 2), agent(1, 3), agent(2, 1)];
        let floods = holders.map(|holder| flood(&budget, holder));
        assert_eq!(floods.each_ref().map(Vec::len), [128, 64, 32, 72]);
        assert!(budget.resize(agent(1, 1), &mut Taken::default(), SMALL, Excess::Refused));

        for (holder, flood) in holders.into_iter().zip(floods) {
            for mut taken in flood {
                assert!(budget.resize(holder, &mut taken, 0, Excess::Refused));
            }
        }
        let uses = budget.uses.lock();
        assert!(uses.groups.is_empty() && uses.members.is_empty());
        assert_eq!(budget.total.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn one_request_of_a_full_share_can_always_grow_and_takes_nothing_from_others() {
        let (budget, holder) = (Budget::new(CAPACITY), agent(1, 1));
        let [first, second, ..] = &mut flood(&budget, holder)[..] else { panic!("no room") };
        assert!(budget.resize(holder, first, 200 * MIB, Excess::Overdrawn));
        assert!(!budget.resize(holder, second, 2 * MIB, Excess::Overdrawn));
        assert!(budget.resize(holder, first, 250 * MIB, Excess::Overdrawn));
        assert_eq!(flood(&budget, agent(1, 2)).len(), 64);

        assert!(budget.resize(holder, first, 0, Excess::Refused));
        assert!(budget.resize(holder, second, 200 * MIB, Excess::Overdrawn));
    }

    #[test]
    fn bytes_that_cannot_be_refused_swamp_only_their_own_holder() {
        let budget = Budget::new(CAPACITY);
        assert!(budget.resize(agent(1, 1), &mut Taken::default(), 161 * MIB, Excess::Counted));
        assert!(budget.is_swamped(agent(1, 1)) && !budget.is_swamped(agent(1, 2)));
    }
}
