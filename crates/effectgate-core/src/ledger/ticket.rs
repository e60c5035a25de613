//! Tickets into the console: one-time links, and the sessions of those who have signed in.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::after;
use super::{AuditAction, AuditEntry, Command, Need, Rows};
use crate::digest::Digest;

/// A ticket, which is stored under the digest of its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// Whose ticket it is.
    pub holder: Holder,
    /// The holder's tenant.
    pub tenant: String,
    /// When the ticket was made.
    pub created_at: Timestamp,
    /// When the ticket stops working.
    pub expires_at: Timestamp,
}

/// How a ticket's holder proved who they are. It works only for as long as that would.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    /// By opening the gate's own files.
    Operator,
    /// By the token with this digest.
    Token(Digest),
    /// By the identity provider's word for this address.
    Email(String),
}

/// Stores a ticket.
#[derive(Clone, Debug)]
pub struct IssueTicket {
    /// The digest of its secret.
    pub digest: Digest,
    /// Whose ticket it is.
    pub holder: Holder,
    /// The holder's tenant.
    pub tenant: String,
    /// For how long it works.
    pub ttl: Duration,
    /// The holder's name, if this ticket signs them in.
    pub signs_in: Option<String>,
}

impl Command for IssueTicket {
    type Reply = ();

    fn needs(&self) -> Vec<Need> {
        vec![Need::Ticket(self.digest)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) {
        let Self { digest, holder, tenant, ttl, signs_in } = self.clone();
        if let Some(name) = signs_in {
            rows.log(AuditEntry::of_tenant(AuditAction::SignedIn, &tenant, &name, None, now));
        }
        let ticket = Ticket { holder, tenant, created_at: now, expires_at: after(now, ttl) };
        rows.tables.tickets.put(digest, Some(ticket));
    }
}

/// Says whose a ticket is, if it still works.
#[derive(Clone, Debug)]
pub struct ShowTicket {
    /// The digest of its secret.
    pub digest: Digest,
    /// The ticket never works again.
    pub spend: bool,
}

impl Command for ShowTicket {
    type Reply = Option<Holder>;

    fn needs(&self) -> Vec<Need> {
        vec![Need::Ticket(self.digest)]
    }

    fn decide(&self, rows: &mut Rows, now: Timestamp) -> Self::Reply {
        let ticket =
            rows.tables.tickets.find(&self.digest).filter(|ticket| now < ticket.expires_at)?;
        if self.spend {
            rows.tables.tickets.put(self.digest, None);
        }
        Some(ticket.holder)
    }
}
