//! Which process has each sandbox. Only that one can run its calls.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Command;
use super::batch::Need;
use super::rows::Rows;
use super::time::after;
use crate::digest::Digest;

/// A process's lease on a sandbox, which is stored under the digest of its source, agent and session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Berth {
    /// The sandbox's tenant.
    pub tenant: String,
    /// The process.
    pub node: String,
    /// When the lease ends.
    pub until: Timestamp,
}

/// Where a sandbox is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// There is none.
    Nowhere,
    /// This process has it.
    At(String),
    /// The process that had it has let its lease run out.
    Lost,
}

fn whereabouts(berth: Option<Berth>, now: Timestamp) -> Whereabouts {
    match berth {
        None => Whereabouts::Nowhere,
        Some(berth) if now < berth.until => Whereabouts::At(berth.node),
        Some(_) => Whereabouts::Lost,
    }
}

/// Finds a sandbox.
#[derive(Clone, Debug)]
pub struct Locate {
    /// The sandbox.
    pub key: Digest,
    /// The agent is about to be told if it is lost, which it then no longer is.
    pub reports_loss: bool,
}

impl Command for Locate {
    type Reply = Whereabouts;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Berth(self.key)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Whereabouts {
        let found = whereabouts(rows.berth(self.key), now);
        if found == Whereabouts::Lost && self.reports_loss {
            rows.set_berth(self.key, None);
        }
        found
    }
}

/// Takes or renews a process's leases, and gives the sandboxes that are not its to have.
#[derive(Clone, Debug)]
pub struct Occupy {
    /// The process.
    pub node: String,
    /// The sandboxes, each with its tenant.
    pub sandboxes: Vec<(Digest, String)>,
    /// They have just been made. An old one whose lease has gone has been reported as lost, and must stay so.
    pub are_new: bool,
    /// The length of the leases.
    pub lease: Duration,
}

impl Command for Occupy {
    type Reply = Vec<Digest>;

    fn needs(&self) -> Vec<Need> {
        self.sandboxes.iter().map(|(key, _)| Need::Berth(*key)).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Vec<Digest> {
        let mut refused = Vec::new();
        for (key, tenant) in self.sandboxes.iter().cloned() {
            if rows.berth(key).map_or(self.are_new, |berth| berth.node == self.node) {
                rows.set_berth(
                    key,
                    Some(Berth { tenant, node: self.node.clone(), until: after(now, self.lease) }),
                );
            } else {
                refused.push(key);
            }
        }
        refused
    }
}

/// Gives up a process's leases on sandboxes that it has removed.
#[derive(Clone, Debug)]
pub struct Vacate {
    /// The process.
    pub node: String,
    /// The sandboxes.
    pub keys: Vec<Digest>,
}

impl Command for Vacate {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        self.keys.iter().copied().map(Need::Berth).collect()
    }

    fn decide(&self, rows: &mut Rows, _: Timestamp) {
        for key in &self.keys {
            if rows.berth(*key).is_some_and(|berth| berth.node == self.node) {
                rows.set_berth(*key, None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Hasher;

    #[test]
    fn a_node_that_wakes_after_its_loss_was_reported_does_not_get_its_sandbox_back() {
        let (rows, key, lease) =
            (&mut Rows::default(), Hasher::new("box").finish(), Duration::from_secs(10));
        let occupy = |node: &str, are_new| Occupy {
            node: node.into(),
            sandboxes: vec![(key, "default".into())],
            are_new,
            lease,
        };
        let (start, locate) = (Timestamp::UNIX_EPOCH, Locate { key, reports_loss: true });
        assert_eq!(occupy("a", true).decide(rows, start), []);
        assert_eq!(occupy("b", true).decide(rows, start), [key]);
        assert_eq!(locate.decide(rows, start), Whereabouts::At("a".into()));

        let later = start + lease;
        assert_eq!(locate.decide(rows, later), Whereabouts::Lost);
        assert_eq!(occupy("a", false).decide(rows, later), [key]);
        assert_eq!(locate.decide(rows, later), Whereabouts::Nowhere);
    }
}
