//! Who could settle a call, were its reply lost. The drill waits for a lookup only where one can come.

use effectgate_core::call::id_from_bits;
use effectgate_core::expression::Bindings;
use effectgate_core::lookup;
use effectgate_core::policy::Agent;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::catalog::{Catalog, Entry, Means};

/// Who could settle a call's unknown outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Settler {
    /// The gate, by reading the resource that the call was addressed to.
    Resource,
    /// The gate, by the operator's lookup.
    Lookup,
    /// Only a person, for this reason.
    Person(String),
}

impl Settler {
    /// `arguments` are normalised.
    pub(super) fn of(catalog: &Catalog, tool: &Entry, agent: &Agent, arguments: &Value) -> Self {
        Self::gate(catalog, tool, agent, arguments).unwrap_or_else(Self::Person)
    }

    fn gate(
        catalog: &Catalog,
        tool: &Entry,
        agent: &Agent,
        arguments: &Value,
    ) -> Result<Self, String> {
        let (id, mut address) = (id_from_bits(0), arguments.clone());
        let body = address.as_object_mut().and_then(|members| members.shift_remove("body"));
        let (settler, read, asked) = match (&tool.recovery, body) {
            (Some(Means::Gone { read }), None) => (Self::Resource, read, address),
            (Some(Means::Gone { .. }), Some(_)) => {
                return Err("a DELETE with a body may leave its resource in place".into());
            }
            (Some(Means::Holds { read }), Some(body)) if lookup::holds(&body, &body) => {
                (Self::Resource, read, address)
            }
            (Some(Means::Holds { .. }), _) => {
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
        let proposal = catalog.get(None, read).map(|it| it.propose_again(agent, None, asked, id));
        match proposal {
            Some(Ok(_)) => Ok(settler),
            _ => Err("its lookup's read refuses the arguments that it would be given".into()),
        }
    }
}
