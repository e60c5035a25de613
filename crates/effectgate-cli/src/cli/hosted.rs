//! `run` and `schedule`: work that the gate itself starts.
//!
//! No field here is called `agent`, which clap would take for the global `--agent`.

use std::time::Duration;

use clap::{Args, Subcommand};
use effectgate::{Level, RunState, ScheduleState};

use super::{IdAndReason, Page, duration, word};

#[derive(Subcommand)]
pub(crate) enum RunCommand {
    /// Give a hosted agent a task
    Start(NewRun),
    /// List runs, the newest first. Here `--agent` lists only that agent's
    List {
        /// Only runs in this state, such as `running` or `failed`
        #[arg(long, value_parser = word::<RunState>)]
        state: Option<RunState>,
        /// Only the runs that this schedule has started
        #[arg(long, value_name = "ID")]
        schedule: Option<String>,
        #[command(flatten)]
        page: Page,
    },
    /// Show a run, or one of its artifacts
    Show {
        /// The run's id
        id: String,
        /// Print this artifact instead: `result`, `checkpoint` or `log`
        #[arg(long, value_name = "NAME")]
        artifact: Option<String>,
    },
    /// Print a run's timeline so far, and then each new entry until the run ends
    Follow {
        /// The run's id
        id: String,
    },
    /// End a run, and withdraw its unsent calls
    Cancel(IdAndReason),
}

#[derive(Args)]
pub(crate) struct NewRun {
    /// The agent, which must have a `runtime`
    #[arg(value_name = "AGENT")]
    pub(crate) doer: String,
    /// What the agent is to do
    pub(crate) goal: String,
    /// The agent's input: JSON, or `@FILE` for a file that holds it
    #[arg(long, value_name = "JSON")]
    pub(crate) input: Option<String>,
    /// An idempotency key: the same key, agent, goal and input always give the same run
    #[arg(long)]
    pub(crate) key: Option<String>,
    /// Fail the run after this long, queueing included [default: the agent's `deadline`]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) deadline: Option<Duration>,
    /// The most calls that the run may make [default: the agent's `budget`]
    #[arg(long, value_name = "N")]
    pub(crate) max_calls: Option<u64>,
    /// The most writes among the run's calls [default: the agent's `budget`]
    #[arg(long, value_name = "N")]
    pub(crate) max_writes: Option<u64>,
    /// Follow the run until it ends
    #[arg(long)]
    pub(crate) follow: bool,
}

#[derive(Subcommand)]
pub(crate) enum ScheduleCommand {
    /// Schedule a run or a single call. It takes one of --at, --every and --cron, and one of --goal and --tool
    Create {
        /// The agent that does the work
        #[arg(value_name = "AGENT")]
        doer: String,
        /// An idempotency key. Creating an identical schedule again returns the first one, unless the key is new
        #[arg(long)]
        key: Option<String>,
        #[command(flatten)]
        terms: ScheduleArgs,
    },
    /// List schedules, the newest first. Here `--agent` lists only that agent's
    List {
        /// Only schedules in this state, such as `active` or `paused`
        #[arg(long, value_parser = word::<ScheduleState>)]
        state: Option<ScheduleState>,
        #[command(flatten)]
        page: Page,
    },
    /// Show a schedule
    Show(ScheduleRef),
    /// Change the given settings of a schedule, and leave the others
    Update {
        #[command(flatten)]
        schedule: ScheduleRef,
        #[command(flatten)]
        terms: ScheduleArgs,
    },
    /// Pause a schedule. It skips its times until it is resumed. A run that has begun goes on
    Pause(ScheduleRef),
    /// Resume a paused schedule
    Resume(ScheduleRef),
    /// End a schedule. A run that has begun goes on
    Cancel(ScheduleRef),
}

#[derive(Args)]
pub(crate) struct ScheduleRef {
    /// The schedule's id
    pub(crate) id: String,
}

#[derive(Args)]
pub(crate) struct ScheduleArgs {
    /// Fire once, at a time such as `2027-01-04T09:00:00Z`
    #[arg(long, value_name = "TIME")]
    pub(crate) at: Option<String>,
    /// Fire at an interval such as `15m`
    #[arg(long, value_name = "DURATION")]
    pub(crate) every: Option<String>,
    /// Fire by a pattern of five fields, such as '0 3 * * *'
    #[arg(long, value_name = "PATTERN")]
    pub(crate) cron: Option<String>,
    /// For --cron, and for an --at with no offset: a zone such as `Europe/Berlin` [at first: UTC]
    #[arg(long, value_name = "ZONE")]
    pub(crate) timezone: Option<String>,
    /// Start a run with this goal
    #[arg(long)]
    pub(crate) goal: Option<String>,
    /// The run's input: JSON, or `@FILE` for a file that holds it
    #[arg(long, value_name = "JSON")]
    pub(crate) input: Option<String>,
    /// Make one call to this tool
    #[arg(long)]
    pub(crate) tool: Option<String>,
    /// The call's arguments: a JSON object, or `@FILE` for a file that holds one
    #[arg(long, value_name = "JSON")]
    pub(crate) args: Option<String>,
    /// The highest level that the work may use: `safe`, `low`, `medium` or `high` [at first: safe]
    #[arg(long, value_name = "LEVEL", value_parser = word::<Level>)]
    pub(crate) ceiling: Option<Level>,
    /// A label, for people
    #[arg(long)]
    pub(crate) name: Option<String>,
}
