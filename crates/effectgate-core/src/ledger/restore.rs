//! What a restore does to the rows of a backup, and the operator's release of it.

use jiff::Timestamp;

use super::directory::{Directory, DirectoryEntry, Issued, MAX_TOKENS};
use super::{Actor, AuditAction, AuditEntry, Command, Need, Rows};
use crate::call::CallId;

/// Puts in doubt the calls that were unfinished when a backup was made, since any of them may have
/// been sent afterwards.
#[derive(Clone, Debug)]
pub struct DoubtCalls(pub Vec<CallId>);

impl Command for DoubtCalls {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        self.0.iter().copied().map(Need::Call).collect()
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        for id in &self.0 {
            rows.put_in_doubt(*id, now);
        }
    }
}

/// The last step of a restore. It holds writes, since a retry of a call that was made after the backup
/// would be sent again. It suspends issued tokens, since any of them may have been revoked after the backup.
#[derive(Clone, Debug)]
pub struct Restored {
    /// The tokens of the database that is being replaced, whose ends carry over.
    pub replaced: Directory,
    /// How many calls were put in doubt.
    pub unfinished: usize,
}

impl Command for Restored {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::AllTokens]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        rows.change_settings(|settings| settings.writes_held = true);
        let in_backup = rows.directory().tokens.clone();
        let (mut suspended, mut ended) = (0, 0);
        for mut issued in in_backup.values().cloned() {
            let before = issued.token.clone();
            self.carry_over(&mut issued, now);
            ended += usize::from(issued.token != before);
            issued.token.suspended = !issued.token.has_ended(now);
            suspended += usize::from(issued.token.suspended);
            rows.put_entry(DirectoryEntry::Token(issued));
        }
        // A newer backup that has these may be restored next.
        for (id, issued) in &self.replaced.tokens {
            if issued.token.has_ended(now) && !in_backup.contains_key(id) {
                rows.put_entry(DirectoryEntry::Token(issued.clone()));
            }
        }
        let what = format!(
            "unfinished calls: {}; tokens suspended: {suspended}; revocations and expiries carried over: {ended}",
            self.unfinished
        );
        rows.log(by_operator(AuditAction::Restored, Some(&what), now));
    }
}

impl Restored {
    fn carry_over(&self, Issued { token, .. }: &mut Issued, now: Timestamp) {
        let later = &self.replaced.tokens;
        let of_tenant = later.values().filter(|it| it.token.tenant == token.tenant);
        match later.get(&token.id) {
            Some(Issued { token: later, .. }) => {
                token.revoked_at = token.revoked_at.or(later.revoked_at);
                token.expires_at = token.expires_at.into_iter().chain(later.expires_at).min();
            }
            // A tenant that is full forgets its ended tokens, and no others.
            None if of_tenant.count() >= MAX_TOKENS => {
                token.revoked_at = token.revoked_at.or(Some(now));
            }
            None => {}
        }
    }
}

/// Lets writes go out and issued tokens work again after a restore.
#[derive(Clone, Debug)]
pub struct Release;

impl Command for Release {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::AllTokens]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        if !rows.settings().writes_held {
            return;
        }
        rows.change_settings(|settings| settings.writes_held = false);
        let suspended = rows.directory().tokens.values().filter(|it| it.token.suspended);
        for mut issued in suspended.cloned().collect::<Vec<_>>() {
            issued.token.suspended = false;
            rows.put_entry(DirectoryEntry::Token(issued));
        }
        rows.log(by_operator(AuditAction::Released, None, now));
    }
}

fn by_operator(action: AuditAction, why: Option<&str>, now: Timestamp) -> AuditEntry {
    AuditEntry::of_tenant(action, "*", Actor::Operator.name(), why, now)
}
