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
        /// How long to wait for the plan to end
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
    /// Approve a plan and, if the gate makes its calls, wait for it to end. On a terminal, it asks first
    Approve(Approval),
    /// Reject a plan
    Reject(IdAndReason),
    /// Withdraw a plan's unsent calls
    Cancel(IdAndReason),
}

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Store the secret that `{vault: NAME}` refers to. The value is asked for, or read from standard input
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
    /// Log in to a source with OAuth 2, and store its tokens in the vault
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
    /// Encrypt everything with a new master key. Stop every gate first
    RotateKey {
        /// Read the new key from standard input. This is required if the configuration has `master_key`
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
    /// Issue a token, and print it. It is never shown again
    Create {
        /// `agent`, `approver` or `admin`
        #[arg(value_parser = word::<Role>)]
        role: Role,
        /// The holder's name. An agent has the settings of the configured agent of this name, or else of `local`
        name: String,
        /// The holder's tenant [default: your own, or `default`]
        #[arg(long)]
        tenant: Option<String>,
        /// For how long the token works [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// List the issued tokens
    List,
    /// Confirm that a token's holder is not the admin who made it, so that the two count as separate approvers
    Confirm {
        /// The token's id
        id: String,
    },
    /// Make a token stop working, now or after a while
    Expire {
        /// The token's id
        id: String,
        /// How long the token goes on working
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
        /// Also list the grants that have ended
        #[arg(long)]
        all: bool,
        /// Continue from the cursor that an earlier list ended with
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
    /// Decide each case in a file, and compare the decision with what the case expects
    Test {
        /// A YAML list. Each case has `tool`, `arguments` and `expect`, and may have `name`, `agent`, `origin` and `now`
        file: PathBuf,
    },
    /// Show which past calls this configuration would decide differently, without activating it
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
        /// JSON Lines or CSV
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        /// Only the entries after this position
        #[arg(long, value_name = "POSITION")]
        after: Option<u64>,
    },
    /// Check the hash chain, and print its head
    Verify {
        /// A head that an earlier check printed. The log must be unchanged up to that head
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
    /// List the MCP tools and GraphQL schemas that their servers have changed, with the differences
    List,
    /// Accept a tool's new definition. On a terminal, it asks first
    Accept {
        /// The tool's name
        tool: String,
        /// The tenant, if the tool is withheld in several
        #[arg(long)]
        tenant: Option<String>,
        /// Accept only if the new definition has this digest
        #[arg(long)]
        digest: Option<String>,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
}
