//! Which process has each sandbox. Only that one can run its calls.
//!
//! A sandbox that goes with unpublished work keeps its row, so that its agent can be told.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::after;
use super::{Command, Need, Rows};
use crate::digest::Digest;
use crate::run::RunId;

/// A process's lease on a sandbox, which is stored under the digest of its source, agent and session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SandboxLease {
    /// The sandbox's tenant.
    pub tenant: String,
    /// The process.
    pub node: String,
    /// When the lease ends.
    pub until: Timestamp,
    /// When the sandbox was made.
    #[serde(default)]
    made_at: Timestamp,
    /// When the process last showed that it has it.
    #[serde(default)]
    renewed_at: Timestamp,
    /// What goes with the sandbox, if the lease ends.
    #[serde(default)]
    lost: LostFiles,
    /// The sandbox has gone, and the next command may have a new one without being refused first.
    #[serde(default)]
    is_replaceable: bool,
}

/// The unpublished files of a sandbox that has gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LostFiles {
    /// Any of the sandbox's files may have been lost.
    #[default]
    Unknown,
    /// The digests of the lost files' paths, and of the folders above them.
    Paths(BTreeSet<Digest>),
}

/// Where a sandbox is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SandboxLocation {
    /// There is no such sandbox.
    Nowhere,
    /// This process has the sandbox.
    At(String),
    /// The sandbox has gone, and its agent must be told before anything more is run.
    Lost,
    /// The sandbox has gone with these files, and a new one may be made.
    Gone(LostFiles),
}

/// Finds a sandbox.
#[derive(Clone, Debug)]
pub struct LocateSandbox {
    /// The sandbox.
    pub key: Digest,
    /// The agent is about to be told if it is lost, which it then no longer is.
    pub reports_loss: bool,
    /// The run that the sandbox is of. An attempt that begins again from before the sandbox has lost nothing.
    pub run: Option<RunId>,
}

impl Command for LocateSandbox {
    type Reply = SandboxLocation;

    fn needs(&self) -> Vec<Need> {
        self.run.map(Need::Run).into_iter().chain([Need::SandboxLease(self.key)]).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> SandboxLocation {
        let leases = &mut rows.tables.sandbox_leases;
        let lease = match leases.find(&self.key) {
            None => return SandboxLocation::Nowhere,
            Some(lease) if lease.is_replaceable => return SandboxLocation::Gone(lease.lost),
            Some(lease) if now < lease.until => return SandboxLocation::At(lease.node),
            Some(_) if !self.reports_loss => return SandboxLocation::Lost,
            Some(lease) => lease,
        };
        leases.put(self.key, Some(SandboxLease { is_replaceable: true, ..lease.clone() }));
        let run = self.run.and_then(|id| rows.run(id));
        let starts_over = run.is_some_and(|run| run.starts_over(lease.made_at, lease.renewed_at));
        if starts_over { SandboxLocation::Gone(lease.lost) } else { SandboxLocation::Lost }
    }
}

/// Says since when a run's sandbox has existed. If there is none, that is the present.
///
/// An attempt is often resumed because its node has died, whose lease on the sandbox can last a little longer.
/// So there is no answer while a lease holds that has not been renewed since the attempt began.
#[derive(Clone, Debug)]
pub struct SandboxCreatedAt {
    /// The sandbox.
    pub key: Digest,
    /// The sandbox's run.
    pub run: RunId,
}

impl Command for SandboxCreatedAt {
    type Reply = Option<Timestamp>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Run(self.run), Need::SandboxLease(self.key)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let lease = rows.tables.sandbox_leases.find(&self.key);
        let held = lease.filter(|lease| !lease.is_replaceable && now < lease.until);
        let (Some(lease), Some(run)) = (held, rows.run(self.run)) else { return Some(now) };
        (lease.renewed_at >= run.resumed_at()).then_some(lease.made_at)
    }
}

/// Takes or renews a process's leases, and gives the sandboxes that are not its to have.
#[derive(Clone, Debug)]
pub struct LeaseSandboxes {
    /// The process.
    pub node: String,
    /// The sandboxes, each with its tenant.
    pub sandboxes: Vec<(Digest, String)>,
    /// The sandboxes are new. An old sandbox whose lease has gone has been reported as lost, and must stay so.
    pub are_new: bool,
    /// The length of the leases.
    pub lease: Duration,
}

impl Command for LeaseSandboxes {
    type Reply = Vec<Digest>;

    fn needs(&self) -> Vec<Need> {
        self.sandboxes.iter().map(|(key, _)| Need::SandboxLease(*key)).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Vec<Digest> {
        let mut refused = Vec::new();
        for (key, tenant) in self.sandboxes.iter().cloned() {
            let held = rows.tables.sandbox_leases.find(&key).filter(|lease| !lease.is_replaceable);
            if !held.as_ref().map_or(self.are_new, |lease| lease.node == self.node) {
                refused.push(key);
                continue;
            }
            let sandbox_lease = SandboxLease {
                tenant,
                node: self.node.clone(),
                until: after(now, self.lease),
                made_at: held.filter(|_| !self.are_new).map_or(now, |lease| lease.made_at),
                renewed_at: now,
                lost: LostFiles::Unknown,
                is_replaceable: false,
            };
            rows.tables.sandbox_leases.put(key, Some(sandbox_lease));
        }
        refused
    }
}

/// Gives up a process's leases on sandboxes that it has removed.
#[derive(Clone, Debug)]
pub struct ReleaseSandboxes {
    /// The process.
    pub node: String,
    /// The sandboxes.
    pub sandboxes: Vec<Removed>,
}

/// A sandbox that its process has removed.
#[derive(Clone, Debug)]
pub struct Removed {
    /// The sandbox.
    pub key: Digest,
    /// What the sandbox had not published; none if nothing is lost that anyone could miss.
    pub lost: Option<LostFiles>,
    /// The next call is refused for that loss, as it is after a crash.
    pub refuses_next_call: bool,
}

impl Command for ReleaseSandboxes {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        self.sandboxes.iter().map(|it| Need::SandboxLease(it.key)).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        for Removed { key, lost, refuses_next_call } in self.sandboxes.iter().cloned() {
            let held = rows.tables.sandbox_leases.find(&key);
            let Some(lease) = held.filter(|lease| lease.node == self.node) else { continue };
            let is_replaceable = lease.is_replaceable || !refuses_next_call;
            let ended = lost.map(|lost| SandboxLease { until: now, lost, is_replaceable, ..lease });
            rows.tables.sandbox_leases.put(key, ended);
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
        let occupy = |node: &str, are_new| LeaseSandboxes {
            node: node.into(),
            sandboxes: vec![(key, "default".into())],
            are_new,
            lease,
        };
        let (start, locate) =
            (Timestamp::UNIX_EPOCH, LocateSandbox { key, reports_loss: true, run: None });
        assert_eq!(occupy("a", true).decide(rows, start), []);
        assert_eq!(occupy("b", true).decide(rows, start), [key]);
        assert_eq!(locate.decide(rows, start), SandboxLocation::At("a".into()));

        let later = start + lease;
        assert_eq!(locate.decide(rows, later), SandboxLocation::Lost);
        assert_eq!(occupy("a", false).decide(rows, later), [key]);
        assert_eq!(locate.decide(rows, later), SandboxLocation::Gone(LostFiles::Unknown));
        assert_eq!(occupy("b", true).decide(rows, later), []);
    }
}
