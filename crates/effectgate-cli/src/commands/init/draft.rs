//! The text of a first configuration.

use effectgate::internal::{Description, Scheme};

use super::preset::{Group, Preset};
use super::suppression::Suppression;
use super::yaml::quoted;
use crate::render::indented;

pub(super) struct Draft<'a> {
    pub(super) name: &'a str,
    /// The description's path or URL, as the configuration gives it.
    pub(super) location: &'a str,
    pub(super) description: &'a Description,
    pub(super) preset: Option<&'a Preset>,
    pub(super) suppression: &'a Suppression,
    pub(super) url_is_chosen: bool,
}

impl Draft<'_> {
    pub(super) fn yaml(&self) -> String {
        let settings = self.preset.map(|preset| format!("\n{}", preset.settings()));
        let settings = self.auth() + &settings.unwrap_or_default() + &self.tools();
        format!(
            include_str!("effectgate.yaml.in"),
            name = self.name,
            location = quoted(self.location),
            url = self.url(),
            settings = indented(&indented(&settings)),
            tool = quoted(&self.example_tool()),
        )
    }

    fn tools(&self) -> String {
        let groups = self.preset.iter().flat_map(|preset| &preset.tools).map(Group::yaml);
        let mut parts: Vec<_> = groups.chain([self.suppression.yaml.clone()]).collect();
        parts.retain(|part| !part.is_empty());
        match parts.is_empty() {
            true => String::new(),
            false => format!("\ntools:\n{}", indented(&parts.join("\n"))),
        }
    }

    pub(super) fn knows_server(&self) -> bool {
        self.description.server.is_some()
            || self.description.operations.iter().any(|it| it.server().is_some())
    }

    pub(super) fn needs_credential(&self) -> bool {
        self.preset.is_some() || !self.description.security.is_empty()
    }

    /// The environment variable of the credential.
    pub(super) fn variable(&self) -> String {
        let kind = match (self.preset, self.description.security.first()) {
            (None, Some(Scheme::Basic)) => "PASSWORD",
            _ => "TOKEN",
        };
        format!("{}_{kind}", self.name.to_uppercase())
    }

    fn url(&self) -> String {
        let Some(server) = &self.description.server else {
            if self.knows_server() {
                return "# url: https://api.example.com    # replaces the description's servers"
                    .into();
            }
            let placeholder = format!("https://change-me.invalid{}", self.description.base_path);
            return format!("url: {}    # CHANGE THIS", quoted(&placeholder));
        };
        let url = quoted(server.as_str());
        // An address on this machine or network is dialled only if the operator has written it.
        if self.url_is_chosen || server.domain().is_none_or(|name| name == "localhost") {
            return format!("url: {url}");
        }
        format!("# url: {url}    # replaces the description's servers")
    }

    fn auth(&self) -> String {
        if let Some(preset) = self.preset {
            return preset.auth(&self.variable());
        }
        let secret = format!("{{env: {}}}", self.variable());
        match self.description.security.first() {
            Some(Scheme::Bearer) => format!("auth: {{bearer: {secret}}}"),
            Some(Scheme::Basic) => {
                format!("auth: {{basic: {{username: CHANGE-ME, password: {secret}}}}}")
            }
            Some(Scheme::Header(header)) => {
                format!("auth: {{header: {}, prefix: \"\", secret: {secret}}}", quoted(header))
            }
            Some(Scheme::Query(query)) => {
                format!("auth: {{query: {}, secret: {secret}}}", quoted(query))
            }
            None => format!("# auth: {{bearer: {secret}}}"),
        }
    }

    /// By its route, since the description may have been read before the source had its name.
    fn example_tool(&self) -> String {
        let Self { name, description: Description { operations, .. }, .. } = self;
        match operations.iter().find(|it| it.method() == "POST").or(operations.first()) {
            Some(operation) => format!("{name}:{} {}", operation.method(), operation.path()),
            None => format!("{name}_*"),
        }
    }
}
