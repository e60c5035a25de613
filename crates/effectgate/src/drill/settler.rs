//! Who could settle a call, were its reply lost. The drill waits for a lookup only where one can come.

use effectgate_core::call::id_from_bits;
use effectgate_core::expression::Bindings;
use effectgate_core::policy::{self, Agent, Case, Decision, Origin};
use effectgate_core::resource;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::adapter::http::goal;
use crate::catalog::{Entry, Means};
use crate::revision::Revision;

/// Who could settle a call's unknown outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settler {
    /// The gate, by reading the resource that the call was addressed to, if the agent has read that first.
    Resource {
        /// The tool that reads it.
        read: String,
    },
    /// The gate, by the operator's lookup.
    Lookup,
    /// Only a person, for this reason.
    Person(String),
}

impl Settler {
    /// `arguments` are normalised.
    pub(super) fn of(revision: &Revision, tool: &Entry, agent: &Agent, arguments: &Value) -> Self {
        Self::gate(revision, tool, agent, arguments).unwrap_or_else(Self::Person)
    }

    fn gate(
        revision: &Revision,
        tool: &Entry,
        agent: &Agent,
        arguments: &Value,
    ) -> Result<Self, String> {
        let id = id_from_bits(0);
        let (settler, read, asked) = match (&tool.recovery, tool.adapter.operation()) {
            (Some(Means::Resource { read }), Some(write)) if goal(write, arguments).is_some() => {
                (Self::Resource { read: read.clone() }, read, resource::address(arguments))
            }
            (Some(Means::Resource { .. }), Some(write)) if write.method() == "DELETE" => {
                return Err("a DELETE with a body may leave its resource in place".into());
            }
            (Some(Means::Resource { .. }), _) => {
                return Err("a PUT with an empty body, or none, gives nothing to look for".into());
            }
            (Some(Means::Lookup(lookup)), _) => {
                let call = json!({"id": id, "created_at": Timestamp::now()});
                let about = Bindings::default().with("call", &call).with("args", arguments);
                let asked = lookup.arguments.fill(json!({}), &about);
                let asked = asked.map_err(|why| format!("its lookup cannot be made: {why}"))?;
                (Self::Lookup, &lookup.tool, asked)
            }
            _ => return Err("it has no lookup".into()),
        };
        let read = revision.catalog.get(None, read).ok_or("its lookup's read is missing")?;
        let proposal = read
            .propose_again(agent, None, asked, id)
            .map_err(|_| "its lookup's read refuses the arguments that it would be given")?;
        let case = Case {
            agent,
            tool: &read.policy,
            arguments: proposal.arguments(),
            origin: Origin::Rest,
            now: Timestamp::now(),
        };
        let may_read = agent.sees(&read.policy)
            && policy::decide(&revision.rules, case).decision != Decision::Deny;
        match settler {
            Self::Resource { .. } if !may_read => {
                Err("its agent may not read the resource first, so no change could be seen".into())
            }
            settler => Ok(settler),
        }
    }
}
