//! Who is acting, and which calls exist for them.

use super::record::Record;

/// Who is acting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Actor {
    /// An agent, which sees only its own calls.
    Agent {
        /// The agent's tenant.
        tenant: String,
        /// The agent's name.
        name: String,
    },
    /// An approver, who sees one tenant's calls.
    Approver {
        /// The person's tenant.
        tenant: String,
        /// The person's name.
        name: String,
    },
    /// Whoever can open the gate's files, and so sees everything.
    Operator,
    /// The gate's own worker.
    Gate,
}

impl Actor {
    /// Whether the call exists for this actor.
    pub fn sees(&self, record: &Record) -> bool {
        self.sees_agent(&record.tenant, &record.agent)
    }

    pub(super) fn sees_agent(&self, its_tenant: &str, agent: &str) -> bool {
        match self {
            Self::Agent { tenant, name } => tenant == its_tenant && name == agent,
            Self::Approver { tenant, .. } => tenant == its_tenant,
            Self::Operator | Self::Gate => true,
        }
    }

    /// Whether the actor is an agent.
    pub fn is_agent(&self) -> bool {
        matches!(self, Self::Agent { .. })
    }

    /// The actor's tenant, unless the actor belongs to all tenants.
    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Agent { tenant, .. } | Self::Approver { tenant, .. } => Some(tenant),
            Self::Operator | Self::Gate => None,
        }
    }

    /// The name that approvals and the audit log give.
    pub fn name(&self) -> &str {
        match self {
            Self::Agent { name, .. } | Self::Approver { name, .. } => name,
            Self::Operator => "operator",
            Self::Gate => "gate",
        }
    }
}
