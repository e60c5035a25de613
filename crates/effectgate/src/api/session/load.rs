//! What an interface needs of a session before it parses a large request.

use effectgate_core::error::Error;
use effectgate_core::question::ASK;
use effectgate_load::Account;

use super::Session;
use crate::pipeline::check::resolve;

impl Session {
    /// An empty account in the budget of bytes in flight, for one of this session's requests.
    #[doc(hidden)]
    pub fn account(&self) -> Account {
        Account::new(self.actor())
    }

    /// Refuses an agent a tool that it does not have, as a call would, with no need of the arguments.
    #[doc(hidden)]
    pub async fn require_tool(&self, tool: &str) -> Result<(), Error> {
        if !self.actor().is_agent() || tool == ASK {
            return Ok(());
        }
        let principal = self.identity.principal(self.node(), &[tool]).await?;
        let found = resolve(&principal, tool).map(drop);
        found.inspect_err(|refusal| self.node().metrics.count_refusal(refusal))
    }
}
