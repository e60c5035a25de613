//! The gate's own tool, whose calls ask a person whether an agent may reach a host. Approving one sends nothing:
//! the forward proxy reads the answer.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use effectgate_core::action::Action;
use effectgate_core::digest::{Digest, Hasher};
use effectgate_core::error::Error;
use effectgate_core::outcome::Outcome;
use effectgate_core::policy::{GATE, LevelRule, Selector, ToolPolicy};
use effectgate_core::proposal::Proposal;
use effectgate_core::schema::Fault;
use effectgate_core::tool::{Dedupe, Effect, Level};
use effectgate_store::Claim;
use serde_json::{Value, json};

use super::adapter::{Adapter, Job, Prepared, ToolInfo, Traits, Wording};
use super::tool::CatalogTool;

/// The tool whose held calls ask whether an agent may reach a host.
pub(crate) const CONNECT: &str = "gate_connect";

pub(crate) fn tool() -> Arc<CatalogTool> {
    let policy = ToolPolicy {
        name: CONNECT.to_owned(),
        route: None,
        source: GATE.to_owned(),
        tenants: Selector::default(),
        effect: Effect::Read,
        read_when: None,
        level: LevelRule::Fixed(Level::High),
        always_ask: true,
        asks_when: Vec::new(),
        is_composite: false,
        needs_attendance: true,
        is_withheld: false,
    };
    Arc::new(CatalogTool::new(policy, Dedupe::InFlight, Box::new(Connect), None, None))
}

struct Connect;

#[async_trait]
impl Adapter for Connect {
    fn info(&self) -> ToolInfo<'_> {
        ToolInfo { summary: "Connect to a host", ..ToolInfo::default() }
    }

    fn wording(&self) -> Option<Wording> {
        Some(Wording {
            action: "connect to a host that is neither a source nor in its `pass`",
            if_approved: "it can send that host anything for the rest of its session, unseen by the gate",
        })
    }

    fn traits(&self) -> Traits {
        Traits::PLAIN
    }

    fn input_schema(&self) -> Value {
        json!({
            "type": "object",
            "properties": {"host": {"type": "string", "maxLength": 253}, "port": {"type": "integer"}},
            "required": ["host", "port"],
            "additionalProperties": false,
        })
    }

    fn binding(&self) -> Digest {
        Hasher::new("connect").finish()
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn action(&self, _: &Value) -> Result<Action, Vec<Fault>> {
        Ok(Action::Local)
    }

    async fn prepare<'a>(&'a self, _: &Proposal, _: Job) -> Result<Box<dyn Prepared + 'a>, Error> {
        Ok(Box::new(Self))
    }

    async fn read(&self, proposal: &Proposal, _: Job) -> Outcome {
        allowed(proposal)
    }
}

#[async_trait]
impl Prepared for Connect {
    async fn execute(self: Box<Self>, claim: Claim) -> Outcome {
        claim.spend().map_or_else(Outcome::not_sent, |proposal| allowed(&proposal))
    }
}

fn allowed(proposal: &Proposal) -> Outcome {
    Outcome::value(json!({"allowed": proposal.arguments()}))
}
