//! How an agent finds a tool, and learns to call it.

use effectgate_core::error::{Code, Error, with_hint};
use effectgate_core::policy::LevelRule;
use effectgate_core::shape::size;
use effectgate_core::tool::{Effect, Level};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Catalog;
use crate::revision::describe;
use crate::revision::search::{Document, Index};
use crate::source::tool::CatalogTool;

/// The most that a description of a tool takes as JSON, and of that, its prose.
const DETAIL_BYTES: usize = 7600;
const PROSE_BYTES: usize = 1500;

/// The most that a tool takes in a list of all of an agent's tools, where it has no example.
const LISTED_SCHEMA_BYTES: usize = 16_000;

/// A tool, as lists show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolSummary {
    /// The tool's name.
    pub name: String,
    /// What the tool does, in one line.
    pub summary: String,
    /// The level that a call needs; none if the level is computed from the arguments.
    pub level: Option<Level>,
    /// Whether the tool changes anything.
    pub effect: Effect,
    /// The tool's HTTP method.
    pub method: Option<String>,
    /// The tool's path, as the description spells it.
    pub path: Option<String>,
}

/// All that an agent needs in order to call a tool, in under 8 kB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolDetail {
    /// What lists show.
    #[serde(flatten)]
    pub tool: ToolSummary,
    /// What the tool does, at more length.
    pub description: String,
    /// A JSON Schema of its arguments, or of one part of them. Where it is large, some parts are
    /// folded and say how to open them. Calls are checked against the whole.
    pub input_schema: Value,
    /// Arguments that the tool accepts.
    pub example: Option<Value>,
}

/// A tool that a search found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Hit {
    /// The tool.
    #[serde(flatten)]
    pub tool: ToolSummary,
    /// The ids that the tool needs, where other tools supply them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Need>,
}

/// An id that a tool needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Need {
    /// The argument.
    pub argument: String,
    /// The reads that are likely to give it, the best first.
    pub from: Vec<String>,
}

impl Catalog {
    /// The best of the tools that are `visible`. The first search builds the index, so it blocks.
    pub(crate) fn search(
        &self,
        query: &str,
        limit: usize,
        visible: impl Fn(&CatalogTool) -> bool,
    ) -> Vec<Hit> {
        let index = self.index.get_or_init(|| Index::build(self.iter().map(CatalogTool::document)));
        let visible = |number: usize| visible(&self.tools[number]);
        let hit = |number: usize| {
            let tool = &self.tools[number];
            let name = |number: usize| self.tools[number].policy.name.clone();
            let is_fixed = |argument: &str| tool.fixed().iter().any(|it| it.path == [argument]);
            let mut needs = index.needs(number, &visible);
            needs.retain(|(argument, from)| !from.is_empty() && !is_fixed(argument));
            let needs = needs.into_iter().map(|(argument, from)| Need {
                argument,
                from: from.into_iter().map(name).collect(),
            });
            Hit { tool: tool.summary(), needs: needs.collect() }
        };
        index.search(query, limit, &visible).into_iter().map(hit).collect()
    }

    /// A tool as a client is given it in advance: under its server's own name, if it is to have that and no
    /// other tool does.
    pub(crate) fn listing(&self, tool: &CatalogTool) -> ToolDetail {
        let is_its = |name: &&str| {
            self.get(tool.tenant.as_deref(), name).is_some_and(|found| std::ptr::eq(&**found, tool))
        };
        let own = tool.transparent_name().filter(is_its);
        let mut detail = tool.listing(own.is_some());
        own.into_iter().for_each(|own| own.clone_into(&mut detail.tool.name));
        detail
    }
}

impl CatalogTool {
    pub(crate) fn summary(&self) -> ToolSummary {
        let about = self.adapter.info();
        ToolSummary {
            name: self.policy.name.clone(),
            summary: about.summary.to_owned(),
            level: match self.policy.level {
                LevelRule::Fixed(level) => Some(level),
                LevelRule::ByEffect { .. } | LevelRule::Computed(_) => None,
            },
            effect: self.policy.effect,
            method: about.method.map(str::to_owned),
            path: about.path.map(str::to_owned),
        }
    }

    /// The tool with an example or, given a `part`, that part of its arguments.
    pub(crate) fn describe(&self, part: Option<&str>) -> Result<ToolDetail, Error> {
        let schema = self.advertised_schema();
        let mut detail = self.outline();
        match part {
            Some(_) => detail.description.clear(),
            None => {
                detail.example =
                    describe::example(&schema).filter(|example| size(example) < DETAIL_BYTES / 2)
            }
        }
        let unknown = |why| {
            with_hint(Code::NotFound, why, "Describe the tool without `part` to see its arguments.")
        };
        let max_bytes = DETAIL_BYTES.saturating_sub(size(&detail));
        detail.input_schema = describe::compact(&schema, part, max_bytes).map_err(unknown)?;
        Ok(detail)
    }

    /// The tool as a client is given it in advance.
    fn listing(&self, is_transparent: bool) -> ToolDetail {
        let mut detail = self.outline();
        let hides_some =
            self.overrides.as_ref().is_some_and(|it| !it.fixed.is_empty() || it.stamp.is_some());
        let own = (is_transparent && !hides_some).then(|| self.adapter.native_schema()).flatten();
        detail.input_schema = own.unwrap_or_else(|| {
            let schema = self.advertised_schema();
            describe::compact(&schema, None, LISTED_SCHEMA_BYTES).unwrap_or(schema)
        });
        detail
    }

    fn outline(&self) -> ToolDetail {
        let prose = self.adapter.info().description;
        let end = prose.floor_char_boundary(PROSE_BYTES);
        let mut description =
            if end < prose.len() { format!("{}…", &prose[..end]) } else { prose.to_owned() };
        for argument in self.secret_arguments() {
            let path = argument.path.join(".");
            description += &format!("\n`{path}` takes a `secretref_…` in place of the secret.");
        }
        ToolDetail { tool: self.summary(), description, input_schema: Value::Null, example: None }
    }

    fn document(&self) -> Document<'_> {
        let (about, terms) = (self.adapter.info(), self.adapter.search_terms());
        Document {
            name: &self.policy.name,
            source: &self.policy.source,
            id: terms.id,
            method: about.method,
            path: about.path,
            summary: about.summary,
            description: about.description,
            tags: terms.tags,
            arguments: terms.arguments,
            is_read: self.policy.effect == Effect::Read,
            deprecated: terms.deprecated,
        }
    }
}
