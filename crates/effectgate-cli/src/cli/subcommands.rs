//! The commands that have subcommands of their own, such as `plan` and `token`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Subcommand, ValueEnum};
use effectgate::{CallId, PlanState, Role};

use super::{Approval, IdAndReason, Page, call_id, duration, word};

#[derive(Subcommand)]
pub(crate) enum PlanCommand {
    /// Submit a plan, as an agent
    Submit {
        /// A JSON file: `{"calls": [{"tool": ..., "arguments": {...}}]}`, as the REST API takes it
        file: String,
        /// How long to wait for it to end
        #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = duration)]
        wait: Duration,
    },
    /// List plans, the newest first
    List {
        /// Only plans in this state, such as `pending` or `paused`
        #[arg(long, value_parser = word::<PlanState>)]
        state: Option<PlanState>,
        #[command(flatten)]
        page: Page,
    },
    /// Show a plan, with the whole request of each call
    Show {
        /// The plan's id
        id: String,
    },
    /// Wait until a plan has ended, or is paused
    Wait {
        /// The plan's id
        id: String,
        /// Give up after this long
        #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
    },
    /// Approve a plan, and wait for it if the gate runs it. On a terminal, it asks first
    Approve(Approval),
    /// Reject a plan
    Reject(IdAndReason),
    /// Withdraw a plan's unsent calls
    Cancel(IdAndReason),
}

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Set what `{vault: NAME}` means. The value is asked for, or read from standard input
    Set {
        /// The secret's name
        name: String,
    },
    /// List the secrets, without their values
    List,
    /// Remove a secret
    Remove {
        /// The secret's name
        name: String,
    },
    /// Get a source's OAuth 2 tokens, by a person's consent
    Login {
        /// The source's name
        source: String,
        /// Ask an MCP server for these scopes too, besides those of the last login
        #[arg(long = "scope", value_name = "SCOPES", value_delimiter = ' ')]
        scopes: Vec<String>,
    },
    /// Print the reply that was withheld from a call because a secret could not be captured from it
    Salvage {
        /// The call's id
        #[arg(value_parser = call_id)]
        call: CallId,
    },
    /// Seal everything with a new master key. Stop every gate first
    RotateKey {
        /// Read the new key from standard input, as is needed where the configuration has `master_key`
        #[arg(long)]
        stdin: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum TenantCommand {
    /// Add a tenant. It has every source whose `tenants` match its name
    Add {
        /// The tenant's name
        name: String,
    },
    /// List the tenants
    List,
}

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token, and print it this once
    Create {
        /// `agent`, `approver` or `admin`
        #[arg(value_parser = word::<Role>)]
        role: Role,
        /// Its holder. An agent has the settings of the configured agent of this name, or else of `local`
        name: String,
        /// The holder's tenant [default: your own, or `default`]
        #[arg(long)]
        tenant: Option<String>,
        /// For how long it works [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// List the tokens that were made so
    List,
    /// Vouch that a token's holder is another person than the admin who made it
    Confirm {
        /// The token's id
        id: String,
    },
    /// Have a token stop working, perhaps once its holder has had time to move to a new one
    Expire {
        /// The token's id
        id: String,
        /// After this long
        #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = duration)]
        after: Duration,
    },
    /// Revoke a token
    Revoke {
        /// The token's id
        id: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum GrantCommand {
    /// List the grants that can still be used
    List {
        /// Those that have ended too
        #[arg(long)]
        all: bool,
        /// Go on from where an earlier list ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Revoke a grant
    Revoke {
        /// The grant's id
        id: String,
    },
    /// Show what is left of each budget
    Budgets,
}

#[derive(Subcommand)]
pub(crate) enum PolicyCommand {
    /// Decide each case in a file, and compare that with what it expects
    Test {
        /// A YAML list. Each case has `tool`, `arguments` and `expect`, and may have `name`, `agent`, `origin` and `now`
        file: PathBuf,
    },
    /// Show which past calls this configuration decides differently. It is not activated
    Replay {
        /// How far back to go
        #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = duration)]
        since: Duration,
    },
}

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print the entries, the oldest first
    Export {
        /// JSON, one entry a line, or a table
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        /// Only those after this position
        #[arg(long, value_name = "POSITION")]
        after: Option<u64>,
    },
    /// Check the hash chain, and print its head
    Verify {
        /// A head that it printed earlier, and that you have kept elsewhere
        #[arg(long)]
        head: Option<String>,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Jsonl,
    Csv,
}

#[derive(Subcommand)]
pub(crate) enum PinCommand {
    /// List the tools that are withheld because their MCP server changed them, with the differences
    List,
    /// Accept a tool's new definition. On a terminal, it asks first
    Accept {
        /// The tool's name
        tool: String,
        /// Whose tool, if it is withheld in several tenants
        #[arg(long)]
        tenant: Option<String>,
        /// Accept only if the new definition has this digest
        #[arg(long)]
        digest: Option<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}
