//! Taking a request that an SDK wrote for a source's own API as a call to one of its tools.

use effectgate_core::cost;
use effectgate_core::error::{Code, Error, invalid_arguments, with_hint};
use effectgate_core::policy::Agent;
use effectgate_core::schema::{self, Fault};
use effectgate_openapi::{Fit, Incoming};
use serde_json::Value;
use std::sync::Arc;

use super::{Catalog, unknown_tool};
use crate::source::tool::CatalogTool;

/// The most operations that are tried for one request, where several share a method and path.
const MAX_TRIED: usize = 256;

/// The most steps of all those tries together. Each also costs a step for every byte of the body.
const MAX_STEPS: usize = 4 * schema::MAX_STEPS;

impl Catalog {
    /// The tool that `incoming` is for, and its arguments. It blocks.
    pub(crate) fn translate(
        &self,
        agent: &Agent,
        source: &str,
        incoming: &Incoming<'_>,
    ) -> Result<(&CatalogTool, Value), Error> {
        let fitting: Vec<_> = self.fitting(source, incoming).collect();
        // A hidden tool's path must not be taken for a looser one that is not hidden.
        let best = fitting.iter().map(|(fit, _)| fit).max();
        let closest = fitting.iter().filter(|(fit, _)| Some(fit) == best);
        let closest: Vec<_> = closest.filter(|(_, tool)| agent.sees(&tool.policy)).collect();

        let mut readings = closest
            .iter()
            .take(MAX_TRIED)
            .take_while(|_| cost::spend(incoming.body.len()))
            .map(|(_, tool)| (*tool, tool.read(incoming)));
        let is_valid = |(tool, arguments): &(&CatalogTool, Result<Value, _>)| {
            closest.len() == 1
                || arguments.as_ref().is_ok_and(|it| tool.full_schema().accept(it.clone()).is_ok())
        };
        let choose = || {
            let first = readings.next()?;
            Some(if is_valid(&first) { first } else { readings.find(is_valid).unwrap_or(first) })
        };
        let hint = "Only the described operations that you may use are served. List the tools to see which.";
        let (tool, arguments) = (cost::within(MAX_STEPS, choose).finished())
            .ok_or_else(|| invalid_arguments(&[Fault::too_costly()]))?
            .ok_or_else(|| with_hint(Code::UnknownTool, unknown_tool().message, hint))?;
        Ok((tool, arguments.map_err(|faults| invalid_arguments(&faults))?))
    }

    /// Whether `source` has a tool that `incoming` could be for.
    pub(crate) fn fits(&self, source: &str, incoming: &Incoming<'_>) -> bool {
        match self.sources.get(source).and_then(|it| Arc::clone(&it.source).protocol()) {
            Some(protocol) => protocol.fits(incoming),
            None => self.fitting(source, incoming).next().is_some(),
        }
    }

    fn fitting<'c>(
        &'c self,
        source: &str,
        incoming: &Incoming<'_>,
    ) -> impl Iterator<Item = (Fit, &'c CatalogTool)> {
        let prefix = format!("{source}_");
        let first = self.tools.partition_point(|tool| tool.policy.name < prefix);
        let of_source = self.tools[first..]
            .iter()
            .take_while(move |tool| tool.policy.name.starts_with(&prefix));
        of_source.filter_map(|tool| Some((tool.adapter.fit(incoming)?, &**tool)))
    }
}

impl CatalogTool {
    fn read(&self, incoming: &Incoming<'_>) -> Result<Value, Vec<Fault>> {
        let mut arguments = self.adapter.arguments_of(incoming, self.full_schema().document())?;
        // An SDK sends its API version, say, whatever the operator has fixed. In the body, it means what it says.
        self.fixed()
            .iter()
            .filter(|it| it.path.len() == 1)
            .for_each(|it| it.remove(&mut arguments));
        self.drop_agreeing(&mut arguments);
        Ok(arguments)
    }
}
