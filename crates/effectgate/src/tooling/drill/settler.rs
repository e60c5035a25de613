//! Who could settle a call, were its reply lost. The drill waits for a lookup only where one can come.

use effectgate_core::call::id_from_bits;
use effectgate_core::expression::Bindings;
use effectgate_core::policy::Decision;
use effectgate_core::resource;
use jiff::Timestamp;
use serde_json::json;

use crate::pipeline::check::Checked;
use crate::pipeline::decide::Decided;
use crate::source::tool::recovery::RecoveryMethod;

/// Who could settle a call's unknown outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settler {
    /// The gate, by reading the resource that the call was addressed to, if the agent has read that first.
    Resource {
        /// The tool that reads the resource.
        read: String,
    },
    /// The gate, by the operator's lookup.
    Lookup,
    /// Only a person, for this reason.
    Person(String),
}

impl Settler {
    pub(super) fn of(call: &Checked<'_>) -> Self {
        Self::gate(call).unwrap_or_else(Self::Person)
    }

    fn gate(Checked { principal, tool, proposal, .. }: &Checked<'_>) -> Result<Self, String> {
        let arguments = proposal.arguments();
        let id = id_from_bits(0);
        let (settler, read, asked) = match (&tool.recovery, tool.adapter.info().method) {
            (Some(RecoveryMethod::Resource { read }), _)
                if tool.adapter.goal(arguments).is_some() =>
            {
                (Self::Resource { read: read.clone() }, read, resource::address(arguments))
            }
            (Some(RecoveryMethod::Resource { .. }), Some("DELETE")) => {
                return Err("a DELETE with a body may leave its resource in place".into());
            }
            (Some(RecoveryMethod::Resource { .. }), _) => {
                return Err("a PUT with an empty body, or none, gives nothing to look for".into());
            }
            (Some(RecoveryMethod::Lookup(lookup)), _) => {
                let call = json!({"id": id, "created_at": Timestamp::now()});
                let about = Bindings::default().with("call", &call).with("args", arguments);
                let asked = lookup.arguments.fill(json!({}), &about);
                let asked = asked.map_err(|why| format!("its lookup cannot be made: {why}"))?;
                (Self::Lookup, &lookup.tool, asked)
            }
            _ => return Err("it has no lookup".into()),
        };
        let read =
            principal.revision.catalog.get(None, read).ok_or("its lookup's read is missing")?;
        let checked = Checked::again(principal, read, None, asked, id)
            .map_err(|_| "its lookup's read refuses the arguments that it would be given")?;
        let may_read = principal.agent.policy.sees(&read.policy)
            && Decided::at(checked, Timestamp::now()).ruling.decision != Decision::Deny;
        match settler {
            Self::Resource { .. } if !may_read => {
                Err("its agent may not read the resource first, so no change could be seen".into())
            }
            settler => Ok(settler),
        }
    }
}
