//! The tools that the gate itself offers. Their size does not depend on the catalog's.

use std::sync::LazyLock;

use effectgate::Error;
use effectgate::internal::{ASK, InputSchema, invalid_arguments};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::shape::{Fields, split_fields};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GateTool {
    Search,
    Describe,
    Read,
    Call,
    Wait,
    Cancel,
    Plan,
    Ask,
    Schedule,
}

/// The arguments of any of the gate's own tools.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub(super) query: String,
    pub(super) tool: String,
    pub(super) part: Option<String>,
    pub(super) arguments: Map<String, Value>,
    pub(super) repeat_of: Option<String>,
    pub(super) call_id: String,
    pub(super) fields: Option<Fields>,
    pub(super) offset: Option<usize>,
    pub(super) limit: Option<usize>,
}

impl GateTool {
    pub(crate) const ALL: [Self; 9] = [
        Self::Search,
        Self::Describe,
        Self::Read,
        Self::Call,
        Self::Wait,
        Self::Cancel,
        Self::Plan,
        Self::Ask,
        Self::Schedule,
    ];

    /// Whether this tool is listed for an agent whose own tools are, or are not, listed `directly`.
    pub(super) fn is_listed(self, directly: bool, may_schedule: bool) -> bool {
        match self {
            Self::Search | Self::Describe | Self::Read => !directly,
            Self::Schedule => may_schedule,
            Self::Call | Self::Wait | Self::Cancel | Self::Plan | Self::Ask => true,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Search => "gate_search",
            Self::Describe => "gate_describe",
            Self::Read => "gate_read",
            Self::Call => "gate_call",
            Self::Wait => "gate_wait",
            Self::Cancel => "gate_cancel",
            Self::Plan => "gate_plan",
            Self::Ask => ASK,
            Self::Schedule => "gate_schedule",
        }
    }

    pub(crate) fn listing(self) -> Value {
        let is_read = !matches!(self, Self::Call | Self::Cancel | Self::Plan | Self::Schedule);
        let annotations = json!({"readOnlyHint": is_read, "destructiveHint": matches!(self, Self::Call | Self::Plan | Self::Schedule)});
        json!({"name": self.name(), "description": self.description(), "inputSchema": self.schema(), "annotations": annotations})
    }

    pub(super) fn accept(self, mut arguments: Value) -> Result<Value, Error> {
        static SCHEMAS: LazyLock<[InputSchema; GateTool::ALL.len()]> =
            LazyLock::new(|| GateTool::ALL.map(|tool| InputSchema::new(tool.schema())));
        if let Some(members) = arguments.as_object_mut() {
            // Some models must fill in every property, and so send null or "" for none.
            members.retain(|_, value| !value.is_null() && value != "");
            if let Some(Value::String(joined)) =
                members.get("fields").filter(|it| !it.to_string().starts_with("\"["))
            {
                members["fields"] = split_fields(joined).collect();
            }
        }
        SCHEMAS[self as usize].accept(arguments).map_err(|faults| invalid_arguments(&faults))
    }

    fn description(self) -> &'static str {
        match self {
            Self::Search => {
                "Find tools among the connected APIs. Start here. Each hit says whether it is a read or a write, and \
                 which other tools supply the ids that it needs."
            }
            Self::Describe => {
                "Get a tool's arguments and an example call. Use it before calling a tool for the first time."
            }
            Self::Read => {
                "Call a tool that only reads. It refuses writes, so it never changes anything."
            }
            Self::Call => {
                "Call any tool by name. An identical write is taken for a retry and is not sent again; to repeat one \
                 on purpose, set repeat_of."
            }
            Self::Wait => {
                "Wait for a call that is pending approval or has an unknown outcome, and get its result. Also gives \
                 further pages of a result that was cut, without sending anything again."
            }
            Self::Cancel => "Withdraw a call that has not been sent yet, or the rest of a plan.",
            Self::Ask => {
                "Ask a person a question, and wait for the answer: free text, or one of choices, or a form. Never ask for a secret."
            }
            Self::Plan => {
                "Submit many calls for one approval. They are then sent in order, each once, until one fails. \
                 Follow it with gate_wait."
            }
            Self::Schedule => {
                "Have work done later or regularly, as you and with nobody watching. To create a schedule, give one of \
                 at, every and cron, and either a goal or a tool. Whatever would need a person, or a level above \
                 ceiling, is then refused. update takes id and the fields that change."
            }
        }
    }

    fn schema(self) -> Value {
        let names: &[&str] = match self {
            Self::Search => &["query", "limit"],
            Self::Describe => &["tool", "part"],
            Self::Read => &["tool", "arguments", "fields", "offset", "limit"],
            Self::Call => &["tool", "arguments", "repeat_of", "fields", "offset", "limit"],
            Self::Wait => &["call_id", "fields", "offset", "limit"],
            Self::Cancel => &["call_id"],
            Self::Ask => &["question", "choices", "schema"],
            Self::Plan => &["calls", "run", "read_only", "budget", "repeat_of"],
            Self::Schedule => &[
                "action",
                "id",
                "at",
                "every",
                "cron",
                "timezone",
                "goal",
                "input",
                "tool",
                "arguments",
                "ceiling",
                "name",
                "state",
                "cursor",
                "limit",
            ],
        };
        let properties: Map<_, _> =
            names.iter().map(|name| ((*name).to_owned(), property(name))).collect();
        json!({"type": "object", "properties": properties, "required": names[..1], "additionalProperties": false})
    }
}

fn property(name: &str) -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let object = |description: &str| json!({"type": "object", "additionalProperties": true, "description": description});
    let number = |least: u8, description: &str| json!({"type": "integer", "minimum": least, "description": description});
    let word = |words: &[&str], description: &str| json!({"type": "string", "enum": words, "description": description});
    match name {
        "query" => text("What you want to do, in a few words; or an operation's id or path."),
        "tool" => text("The tool's name."),
        "part" => text("A folded part of the arguments to open, such as body.items."),
        "repeat_of" => {
            text("Only to do the same thing once more on purpose: the id of the earlier one.")
        }
        "call_id" => text("The id of a call or a plan, which begins with call_ or plan_."),
        "calls" => {
            let step = json!({"tool": property("tool"), "arguments": property("arguments")});
            json!({"type": "array", "items": {"type": "object", "properties": step, "required": ["tool"]}})
        }
        "run" => word(
            &["gate", "agent"],
            "Who makes the calls once it is approved; by default the gate.",
        ),
        "action" => word(
            &["create", "list", "show", "update", "pause", "resume", "cancel"],
            "All but create and list need id.",
        ),
        "id" => text("The id of a schedule, which begins with schedule_."),
        "at" => text("Fire once, at a time such as 2027-01-04T09:00:00Z."),
        "every" => text("Fire at an interval such as 15m."),
        "cron" => text("Fire by a pattern of five fields, such as 0 3 * * *."),
        "timezone" => text("For cron, and an at with no offset: an IANA name; by default UTC."),
        "goal" => text("The task to start you on."),
        "input" => object("What you are given with the goal."),
        "ceiling" => word(
            &["safe", "low", "medium", "high"],
            "The highest level that the work may use, up to your own; by default safe.",
        ),
        "name" => text("A label, for people."),
        "state" => word(&["active", "paused", "finished", "cancelled"], "List only these."),
        "cursor" => text("The next_cursor of the list before."),
        "question" => text("What you want to know."),
        "choices" => json!({"type": "array", "items": {"type": "string"}}),
        "schema" => object("For a form: the JSON Schema of a flat object."),
        "read_only" => json!({"type": "boolean"}),
        "budget" => {
            let limits = ["requests", "bytes_out", "bytes_in", "deadline"]
                .map(|name| (name, json!({"type": "integer"})));
            json!({"type": "object", "properties": Value::from_iter(limits), "description": "Optional limits. deadline is in seconds."})
        }
        "arguments" => object("The tool's arguments."),
        "fields" => json!({
            "type": "array",
            "items": {"type": "string"},
            "description": "Give only these dotted paths of the result's body, such as items.id. They pass through lists.",
        }),
        "offset" => number(0, "How many items of the result's list to skip."),
        "limit" => number(1, "The most items to give."),
        // A name that is missing here takes no value at all, which the first test of its tool shows.
        _ => false.into(),
    }
}
