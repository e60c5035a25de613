//! The command line.

mod calls;
mod drill;
mod exec;
mod hosted;
mod setup;
mod subcommands;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use effectgate::{CallId, Verdict};
use serde::de::{DeserializeOwned, IntoDeserializer, value};

pub(crate) use self::calls::{
    Approval, CallArgs, GrantArgs, IdAndReason, Listing, Page, ShapeArgs,
};
pub(crate) use self::drill::Drill;
pub(crate) use self::exec::{EnvArgs, ExecArgs};
pub(crate) use self::hosted::{NewRun, RunCommand, ScheduleArgs, ScheduleCommand, ScheduleRef};
pub(crate) use self::setup::{ClientChoice, Import, SecretPlace};
pub(crate) use self::subcommands::{
    AuditCommand, Format, GrantCommand, PinCommand, PlanCommand, PolicyCommand, SecretCommand,
    TenantCommand, TokenCommand,
};

pub(crate) const DEFAULT_CONFIG: &str = "effectgate.yaml";

/// A gate between AI agents and what they can change.
#[derive(Parser)]
#[command(name = "effectgate", version)]
#[command(
    after_help = "Exit codes: 0 succeeded, 1 failed or refused, 2 usage or configuration, 3 still waiting, 4 unknown."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    pub(crate) global: Global,
}

#[derive(Args)]
pub(crate) struct Global {
    /// The configuration file
    #[arg(
        long,
        global = true,
        env = "EFFECTGATE_CONFIG",
        default_value = DEFAULT_CONFIG,
        value_parser = OsStringValueParser::new().map(config_path),
        value_name = "FILE",
        value_hint = ValueHint::FilePath
    )]
    pub(crate) config: PathBuf,
    /// Use the running gate at this URL, with the token in `EFFECTGATE_TOKEN`, and do not open the database
    #[arg(long, global = true, env = "EFFECTGATE_URL")]
    pub(crate) url: Option<String>,
    /// Act as this agent [default for calls: the only agent, or `local`]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) agent: Option<String>,
    /// Print JSON, in the shapes of the REST API
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// How the log is written to standard error
    #[arg(
        long,
        global = true,
        env = "EFFECTGATE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    // A variable that is empty is one that is not set.
    #[value(alias = "")]
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show a read, an approval, a lost reply and a retry on a bundled shop service, with no set-up
    Demo,
    /// Write a configuration for an API description or a client's MCP servers, keep their credentials in the
    /// vault, and print the snippet for an MCP client. It never overwrites a file
    Init {
        #[command(flatten)]
        import: Import,
        #[command(flatten)]
        client: ClientChoice,
    },
    /// Add an API description or a client's MCP servers to the configuration, and make their tools available
    Add(Import),
    /// Print the snippet with which an MCP client starts this gate
    Snippet(ClientChoice),
    /// Move the data folder, and set `data` in the configuration. It is refused while a gate is running
    MoveData {
        /// The new folder, which must be missing or empty [default: one in your state folder]
        #[arg(value_hint = ValueHint::DirPath)]
        folder: Option<PathBuf>,
    },
    /// Check the configuration for what cannot work or is unsafe, and change nothing
    Doctor,
    /// Check the gate's promises on this configuration, with a mock in place of every API
    Drill(Drill),
    /// Run a command, such as a coding agent, in this folder and with the gate as its only way out. It exits with the command's code
    Exec(ExecArgs),
    /// Print the variables that make `serve` the proxy of an agent in a container or on another machine
    Env(EnvArgs),
    /// Serve REST, MCP, the proxy and the console over HTTP
    Serve {
        /// Listen at this address, in place of the configuration's `listen`
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Serve MCP on standard input and output, and HTTP whenever `listen` is free
    Mcp {
        /// Listen at this address, in place of the configuration's `listen`
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// List the tools
    Tools,
    /// Find tools by words, an identifier or a path
    Search {
        /// What the tool should do
        #[arg(required = true)]
        words: Vec<String>,
        /// The most tools to list
        #[arg(long, default_value_t = 10)]
        limit: usize,
    },
    /// Show one tool, its arguments and an example
    Describe {
        /// The tool's name, or its route as in "shop:POST /refunds"
        tool: String,
        /// Show one part of the arguments in full, such as `body.items`
        #[arg(long)]
        part: Option<String>,
    },
    /// Show the decision and the request that a call would get, and send nothing
    Preview(CallArgs),
    /// Propose a call
    Call {
        #[command(flatten)]
        call_args: CallArgs,
        /// An idempotency key: the same key, tool and arguments always give the same call
        #[arg(long)]
        key: Option<String>,
        /// Make the same write again on purpose, as a repeat of this earlier call
        #[arg(long, value_name = "ID", value_parser = call_id)]
        repeat_of: Option<CallId>,
        /// How long to wait for a person, if the call is held
        #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = duration)]
        wait: Duration,
        /// Refuse the call unless the tool is a read
        #[arg(long)]
        read_only: bool,
        #[command(flatten)]
        shape: ShapeArgs,
    },
    /// List calls, the newest first
    Calls(Listing),
    /// Show a call, with its whole request and its result
    Show {
        /// The call's id, or a beginning that no other id has
        id: String,
        #[command(flatten)]
        shape: ShapeArgs,
    },
    /// Wait until a call has ended, or its outcome is unknown
    Wait {
        /// The call's id, or a beginning that no other id has
        id: String,
        /// Give up after this long
        #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
    },
    /// Approve a held call, and wait for its outcome. On a terminal, it asks first. With no id, list what waits
    Approve {
        #[command(flatten)]
        approval: Approval,
        #[command(flatten, next_help_heading = "Leaving a grant")]
        grant: GrantArgs,
    },
    /// Answer a question
    Respond {
        /// The question's id, or a beginning that no other id has
        id: String,
        /// One of its choices, free text, or a JSON object for its form
        answer: String,
    },
    /// Reject a held call
    Reject(IdAndReason),
    /// Withdraw a call that has not been sent
    Cancel(IdAndReason),
    /// Record what became of a call whose outcome is unknown
    Resolve {
        #[command(flatten)]
        call: IdAndReason,
        /// What you found at the service: `happened` or `did_not_happen`
        #[arg(value_parser = word::<Verdict>)]
        outcome: Verdict,
    },
    /// Submit, list and decide plans: many calls with one approval
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Start, follow and cancel the tasks of hosted agents
    #[command(subcommand)]
    #[command(
        after_help = "`start`, `show` and `follow` exit with 0 if the run has succeeded, 1 if it has failed or was cancelled, and 3 while it goes on."
    )]
    Run(RunCommand),
    /// Start runs and single calls at set times, with nobody there to approve
    #[command(subcommand)]
    Schedule(ScheduleCommand),
    /// Manage a tenant's vault, log in to a source, or rotate the master key
    Secret {
        #[command(subcommand)]
        command: SecretCommand,
        /// The tenant whose vault to use [default: your own, or `default`]
        #[arg(long, global = true)]
        tenant: Option<String>,
    },
    /// Print a one-time link into the console
    Login {
        /// Also print the link as a QR code, for a phone
        #[arg(long)]
        qr: bool,
    },
    /// List and revoke grants, and see what is left of budgets
    #[command(subcommand)]
    Grant(GrantCommand),
    /// See and accept what servers have changed in their tools or schemas
    #[command(subcommand)]
    Pin(PinCommand),
    /// Try the policy on your own cases, or on past calls
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Export the audit log, or check that it has not been altered
    #[command(subcommand)]
    Audit(AuditCommand),
    /// Add and list tenants
    #[command(subcommand)]
    Tenant(TenantCommand),
    /// Issue, list and end the tokens of agents and approvers
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show what this configuration changes, and make it the active one. On a terminal, it asks first
    Activate {
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
        /// Show long diffs and lists whole
        #[arg(long)]
        full: bool,
    },
    /// Copy the database, and the workspaces in `data`, to a new file. Gates may go on serving
    Backup {
        /// The file to make
        file: PathBuf,
    },
    /// Put a backup in the database's place, and hold writes and issued tokens until they are released
    Restore {
        /// A file that `backup` wrote
        #[arg(required_unless_present = "release")]
        file: Option<PathBuf>,
        /// Replace a database that already has data, and set the present workspaces aside
        #[arg(long)]
        replace: bool,
        /// Let writes go out and issued tokens work again, after a restore
        #[arg(long, conflicts_with_all = ["file", "replace"])]
        release: bool,
    },
    /// Print the configuration's JSON Schema, for editors
    Schema,
    /// Print a shell's script for completing commands and options
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// A word of the REST API, with `-` for `_` if that comes more naturally.
fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.to_lowercase().replace('-', "_").into_deserializer())
}

/// A variable that is empty is one that is not set.
fn config_path(given: OsString) -> PathBuf {
    if given.is_empty() { DEFAULT_CONFIG.into() } else { given.into() }
}

fn call_id(text: &str) -> Result<CallId, &'static str> {
    text.to_owned().try_into()
}

/// A bare number is seconds, as in the REST API.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration.ok_or("write a duration as `500ms`, `10s` or `5m`")
}
