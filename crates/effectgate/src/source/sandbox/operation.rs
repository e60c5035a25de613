//! The sandbox's tools, as agents see them.

use std::time::Duration;

use effectgate_core::tool::Effect;
use serde::Deserialize;
use serde_json::{Value, json};

/// Under the minute after which most MCP clients give up.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Exec,
    StartProcess,
    ProcessLogs,
    StopProcess,
    PublishFiles,
    DiffFiles,
    ReadFile,
    ListFiles,
    SearchFiles,
}

/// The arguments of any of the sandbox's tools.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub(super) command: String,
    pub(super) cwd: String,
    pub(super) stdin: String,
    pub(super) timeout_ms: Option<u64>,
    pub(super) id: String,
    pub(super) cursor: String,
    pub(super) paths: Vec<String>,
    pub(super) path: String,
    pub(super) offset: u64,
    pub(super) pattern: String,
}

impl Operation {
    pub(super) const ALL: [Self; 9] = [
        Self::Exec,
        Self::StartProcess,
        Self::ProcessLogs,
        Self::StopProcess,
        Self::PublishFiles,
        Self::DiffFiles,
        Self::ReadFile,
        Self::ListFiles,
        Self::SearchFiles,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Exec => "exec",
            Self::StartProcess => "start_process",
            Self::ProcessLogs => "process_logs",
            Self::StopProcess => "stop_process",
            Self::PublishFiles => "publish_files",
            Self::DiffFiles => "diff_files",
            Self::ReadFile => "read_file",
            Self::ListFiles => "list_files",
            Self::SearchFiles => "search_files",
        }
    }

    /// The operation's name as a tool of `source`.
    pub(super) fn tool(self, source: &str) -> String {
        format!("{source}_{}", self.name())
    }

    pub(super) fn effect(self) -> Effect {
        match self {
            Self::Exec | Self::StartProcess | Self::StopProcess | Self::PublishFiles => {
                Effect::Write
            }
            _ => Effect::Read,
        }
    }

    /// Whether the operation is about the sandbox, and not the workspace alone.
    pub(super) fn needs_sandbox(self) -> bool {
        !matches!(self, Self::ReadFile | Self::ListFiles | Self::SearchFiles)
    }

    /// What agents are told of the operation. The first line is its summary.
    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Exec => {
                "Run a shell command in your sandbox\nIt starts in /workspace, a temporary copy of your workspace; /shared is read-only. \
                 There is no network, except for the gate at $EFFECTGATE_URL/proxy/SOURCE/ and $EFFECTGATE_URL/mcp. \
                 Whatever it starts ends with it. Files are lost unless you publish them."
            }
            Self::StartProcess => {
                "Start a command that keeps running in your sandbox\nUse it for a server or a long job. Later commands reach it on localhost."
            }
            Self::ProcessLogs => {
                "Read a started process's output and status\nGive the cursor of the last read to get only what is new."
            }
            Self::StopProcess => "Stop a started process, and all that it has started",
            Self::PublishFiles => {
                "Save files from your sandbox to your lasting workspace\nOnly published files outlast the sandbox. \
                 Do not change them again until the call has ended."
            }
            Self::DiffFiles => "Show what publishing files would change in the workspace",
            Self::ReadFile => {
                "Read a file of the lasting workspace\nIt does not see what is unpublished in your sandbox."
            }
            Self::ListFiles => {
                "List the files of the lasting workspace\nIt does not see what is unpublished in your sandbox."
            }
            Self::SearchFiles => {
                "Search the text files of the lasting workspace\nIt does not see what is unpublished in your sandbox."
            }
        }
    }

    pub(super) fn schema(self, max_timeout: Duration) -> Value {
        let (required, optional): (&[&str], &[&str]) = match self {
            Self::Exec => (&["command"], &["cwd", "stdin", "timeout_ms"]),
            Self::StartProcess => (&["command"], &["cwd", "stdin"]),
            Self::ProcessLogs => (&["id"], &["cursor"]),
            Self::StopProcess => (&["id"], &[]),
            Self::PublishFiles | Self::DiffFiles => (&["paths"], &[]),
            Self::ReadFile => (&["path"], &["offset"]),
            Self::ListFiles => (&[], &["path"]),
            Self::SearchFiles => (&["pattern"], &["path"]),
        };
        let names = required.iter().chain(optional);
        let properties: Value = names.map(|name| (*name, property(name, max_timeout))).collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }
}

fn property(name: &str, max_timeout: Duration) -> Value {
    let text = |least: u32, most: u32, about: &str| json!({"type": "string", "minLength": least, "maxLength": most, "description": about});
    match name {
        "command" => text(1, 32_768, "A line or a script for the shell."),
        "cwd" => text(0, 4096, "Where to run it; by default /workspace."),
        "stdin" => text(0, 65_536, "Its standard input."),
        "timeout_ms" => {
            let default = DEFAULT_TIMEOUT.min(max_timeout).as_millis();
            let about = format!("It is ended after this long; by default {default}.");
            json!({"type": "integer", "minimum": 1, "maximum": max_timeout.as_millis() as u64, "description": about})
        }
        "id" => text(1, 100, "The id that starting it gave."),
        "cursor" => text(0, 100, "The cursor that the last read gave."),
        "paths" => {
            json!({"type": "array", "minItems": 1, "maxItems": 100, "items": text(1, 4096, "A file or a folder, relative to /workspace.")})
        }
        "path" => text(0, 4096, "Relative to the top of the workspace."),
        "offset" => {
            json!({"type": "integer", "minimum": 0, "maximum": u32::MAX, "description": "The byte to begin at."})
        }
        _ => text(1, 4096, "A regular expression, which each line is matched against."),
    }
}
