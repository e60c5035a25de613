//! Whom each of the configuration's bearer tokens belongs to.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use effectgate_core::digest::Digest;
use effectgate_core::ledger::Actor;
use effectgate_egress::Secrets;

use super::tenant;
use crate::config::{Config, SetupError};
use crate::tokens::digest;

/// Tokens are held and looked up only as digests, so the time that a lookup takes tells nothing
/// about them.
#[derive(Default)]
pub(crate) struct Tokens {
    /// `None` stands for a token that two principals share, and so neither has.
    owners: HashMap<Digest, Option<Actor>>,
    /// Why some principals cannot authenticate.
    pub(crate) problems: Vec<SetupError>,
}

impl Tokens {
    pub(crate) async fn fetch(config: &Config, secrets: &Secrets) -> Self {
        let mut principals = Vec::new();
        for (name, agent) in &config.file.agents {
            let actor =
                Actor::Agent { tenant: tenant(agent.tenant.as_ref()), name: name.0.clone() };
            principals.extend(agent.token.as_ref().map(|token| (actor, token)));
        }
        for (name, approver) in &config.file.approvers {
            let tenant = tenant(approver.tenant.as_ref());
            let actor = Actor::Approver { tenant, name: name.value.0.clone() };
            principals.extend(approver.token.as_ref().map(|token| (actor, token)));
        }

        let mut tokens = Self::default();
        for (actor, token) in principals {
            let name = actor.name().to_owned();
            let problem = match secrets.fetch(&token.value.resolve(&config.folder)).await {
                Ok(secret) => tokens.add(secret.expose(), actor).err(),
                Err(why) => Some(format!(
                    "is missing: {why}; supply a long random one, as from `openssl rand -hex 24`"
                )),
            };
            let message = problem.map(|problem| format!("the token of `{name}` {problem}"));
            tokens.problems.extend(message.map(|message| config.error(token, message)));
        }
        tokens
    }

    pub(crate) fn owner(&self, token: Digest) -> Option<&Actor> {
        self.owners.get(&token)?.as_ref()
    }

    fn add(&mut self, token: &str, owner: Actor) -> Result<(), String> {
        match self.owners.entry(digest(token)) {
            Entry::Vacant(free) => {
                free.insert(Some(owner));
                Ok(())
            }
            Entry::Occupied(mut taken) => {
                let other = taken.insert(None);
                let other = other.map_or("another".into(), |other| format!("`{}`", other.name()));
                Err(format!("is also that of {other}; give each agent and approver their own"))
            }
        }
    }
}
