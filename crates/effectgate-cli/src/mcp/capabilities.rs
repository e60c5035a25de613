//! What a client has said that it can do.

use effectgate::internal::mcp::{LEGACY_VERSIONS, meta};

use super::message::{Era, Request};

/// The name of MCP's tasks extension.
pub(super) const TASKS: &str = "io.modelcontextprotocol/tasks";

/// What begins the session id of a legacy client that can open links, and of any other.
const WITH_LINKS: &str = "links-";
const PLAIN: &str = "plain-";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ClientCapabilities {
    pub(super) tasks: bool,
    /// The client can have its user fill in a form.
    pub(super) forms: bool,
    /// The client can have its user open a URL.
    pub(super) links: bool,
}

impl ClientCapabilities {
    /// What `request` declares, if it declares capabilities. A legacy client declares them once, in `initialize`.
    pub(super) fn declared_by(request: &Request) -> Option<Self> {
        let Request { method, params, era, .. } = request;
        if *era == Era::Legacy {
            let links = params["capabilities"]["elicitation"]["url"].is_object()
                && params["protocolVersion"] == LEGACY_VERSIONS[0];
            return (method == "initialize").then_some(Self { links, ..Self::default() });
        }
        let declared = &params["_meta"][meta::CAPABILITIES];
        let elicitation = &declared["elicitation"];
        Some(Self {
            tasks: declared["extensions"][TASKS].is_object(),
            forms: elicitation["form"].is_object()
                || elicitation.as_object().is_some_and(|it| it.is_empty()),
            links: elicitation["url"].is_object(),
        })
    }

    /// A session id that encodes these capabilities, so that any node knows them. It carries no authority.
    pub(super) fn session_id(self) -> Option<String> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).ok()?;
        Some(format!("{}{}", if self.links { WITH_LINKS } else { PLAIN }, hex::encode(random)))
    }

    pub(super) fn of_session(id: &str) -> Self {
        Self { links: id.starts_with(WITH_LINKS), ..Self::default() }
    }
}
