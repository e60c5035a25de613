//! How a command ends.

use std::fmt::Display;
use std::io::ErrorKind;
use std::process::ExitCode;

use effectgate::{Error, PlanState, RunState, SetupError, State};
use http::StatusCode;
use serde_json::json;

use crate::render;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Succeeded,
    Failed,
    Usage,
    Waiting,
    Unknown,
    /// The code of the command that `exec` has run.
    Command(u8),
}

impl Exit {
    /// A command whose output was lost has not succeeded. A reader that has gone away, as `head` does, is no loss.
    pub(crate) fn unless_unwritten(self) -> Self {
        let Some(why) = render::unwritten().filter(|why| why.kind() != ErrorKind::BrokenPipe)
        else {
            return self;
        };
        render::tell(&format!(
            "error: the output cannot be written: {why}. Whatever the command did stays done."
        ));
        if self == Self::Succeeded { Self::Failed } else { self }
    }
}

impl From<State> for Exit {
    fn from(state: State) -> Self {
        match state {
            State::Succeeded => Self::Succeeded,
            State::Unknown => Self::Unknown,
            state if state.is_final() => Self::Failed,
            _ => Self::Waiting,
        }
    }
}

impl From<PlanState> for Exit {
    fn from(state: PlanState) -> Self {
        match state {
            PlanState::Succeeded => Self::Succeeded,
            PlanState::Paused => Self::Unknown,
            state if state.is_final() => Self::Failed,
            _ => Self::Waiting,
        }
    }
}

impl From<RunState> for Exit {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Succeeded => Self::Succeeded,
            state if state.is_final() => Self::Failed,
            _ => Self::Waiting,
        }
    }
}

impl From<Exit> for u8 {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Succeeded => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::Waiting => 3,
            Exit::Unknown => 4,
            Exit::Command(code) => code,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        u8::from(exit).into()
    }
}

/// How a command has ended, or why it could not run.
pub(crate) type Outcome = Result<Exit, Failure>;

/// Why a command could not do its job.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The command line or the configuration is wrong.
    Usage(String),
    /// What has answered, with this status, is not a gate.
    NotAGate(StatusCode),
    /// The gate refused.
    Refused(Error),
    /// A running gate has not said what became of something.
    NoAnswer(Error),
}

impl Failure {
    pub(crate) fn usage(message: impl ToString) -> Self {
        Self::Usage(message.to_string())
    }

    /// Puts what has gone wrong before a cause that does not say.
    pub(crate) fn because<E: Display>(what: &str) -> impl Fn(E) -> Self {
        move |why| Self::Usage(format!("{what}: {why}"))
    }

    pub(crate) fn report(self, json: bool) -> Exit {
        let (error, exit) = match self {
            Self::Refused(error) => (error, Exit::Failed),
            Self::NoAnswer(error) => (error, Exit::Unknown),
            Self::NotAGate(status) => return Self::Usage(not_a_gate(status)).report(json),
            Self::Usage(message) => {
                render::tell(&format!("error: {message}"));
                return Exit::Usage;
            }
        };
        if json {
            render::print_json(&json!({"error": error}));
        } else {
            render::tell(&format!("error: {}", render::error(&error)));
        }
        exit
    }
}

pub(crate) fn not_a_gate(status: StatusCode) -> String {
    format!("the answer ({status}) is not a gate's; check --url")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::usage(error)
    }
}
