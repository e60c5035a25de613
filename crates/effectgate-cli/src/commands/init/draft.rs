//! The text of the source for a description.

use std::collections::BTreeSet;

use effectgate::internal::{Description, is_write_like_get};
use serde_json::json;

use super::preset::{Group, Preset};
use super::suppression::{Section, Suppression, key_of};
use super::yaml::{quoted, scalar};
use crate::render::indented;

const ABOUT_AUTH: &str = "\
# The gate adds the credential, and the agent never sees it.
# A secret is {vault: NAME}, {env: NAME}, {file: PATH} or {command: [PROGRAM, ARGUMENT]}.
";

pub(super) struct Draft<'a> {
    pub(super) name: &'a str,
    /// The description's path or URL, as the configuration gives it.
    pub(super) location: &'a str,
    pub(super) description: &'a Description,
    pub(super) preset: Option<&'a Preset>,
    pub(super) suppression: &'a Suppression,
    /// The lines of the source's `auth`.
    pub(super) auth: &'a str,
    pub(super) url_is_chosen: bool,
}

impl Draft<'_> {
    /// The source's entry under `sources`.
    pub(super) fn yaml(&self) -> String {
        let (location, url, auth) = (quoted(self.location), self.url(), self.auth);
        let preset = self.preset.map(|preset| format!("\n{}", preset.settings()));
        let rest = preset.unwrap_or_default() + &self.tools();
        let settings = format!("openapi: {location}\n{url}\n{ABOUT_AUTH}{auth}{rest}");
        format!("{}:\n{}", scalar(self.name), indented(&settings))
    }

    /// The indices of the GETs that seem to change something, and whose effect no preset has settled.
    pub(super) fn write_like_gets(&self) -> BTreeSet<usize> {
        let settled = self.preset.map(|preset| preset.with_effect(self.description));
        let (settled, operations) =
            (settled.unwrap_or_default(), self.description.operations.iter());
        let suspects = operations.enumerate().filter(|(_, it)| is_write_like_get(it));
        suspects.map(|(index, _)| index).filter(|index| !settled.contains(index)).collect()
    }

    fn tools(&self) -> String {
        let taken = self.preset.map(Preset::keys).unwrap_or_default();
        let mut hidden = self.suppression.sections.clone();
        let mut writes = Section::new(
            "These GETs sound like writes, so they wait for a person. If one changes nothing, give it `effect: read`.",
        );
        for index in self.write_like_gets() {
            let key = key_of(&self.description.operations[index], &taken);
            // YAML allows no key twice.
            let earlier = hidden.iter_mut().find_map(|section| section.entries.shift_remove(&key));
            writes.entries.entry(key).or_insert(earlier.unwrap_or_default())["effect"] =
                json!("write");
        }

        let groups = self.preset.iter().flat_map(|preset| &preset.tools).map(Group::yaml);
        let sections = [writes.yaml(), hidden.iter().map(Section::yaml).collect()];
        let parts: Vec<_> = groups.chain(sections).filter(|part| !part.is_empty()).collect();
        match parts.is_empty() {
            true => String::new(),
            false => format!("\ntools:\n{}", indented(&parts.join("\n"))),
        }
    }

    pub(super) fn knows_server(&self) -> bool {
        self.description.server.is_some()
            || self.description.operations.iter().any(|it| it.server().is_some())
    }

    /// Where the API is, or a placeholder for that.
    pub(super) fn api_url(&self) -> String {
        let Description { server, operations, base_path, .. } = self.description;
        let server = server.as_ref().or_else(|| operations.iter().find_map(|it| it.server()));
        server.map_or_else(|| format!("https://change-me.invalid{base_path}"), ToString::to_string)
    }

    fn url(&self) -> String {
        let Some(server) = &self.description.server else {
            if self.knows_server() {
                return "# url: https://api.example.com    # replaces the description's servers"
                    .into();
            }
            return format!("url: {}    # CHANGE THIS", quoted(&self.api_url()));
        };
        let url = quoted(server.as_str());
        // An address on this machine or network is dialled only if the operator has written it.
        if self.url_is_chosen || server.domain().is_none_or(|name| name == "localhost") {
            return format!("url: {url}");
        }
        format!("# url: {url}    # replaces the description's servers")
    }

    /// By its route, since the description may have been read before the source had its name.
    pub(super) fn example_tool(&self) -> String {
        let Self { name, description: Description { operations, .. }, .. } = self;
        match operations.iter().find(|it| it.method() == "POST").or(operations.first()) {
            Some(operation) => format!("{name}:{} {}", operation.method(), operation.path()),
            None => format!("{name}_*"),
        }
    }
}
