//! How a verb ends.

use std::process::ExitCode;

use effectgate::{Error, PlanState, RunState, SetupError, State};
use serde_json::json;

use crate::render;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Succeeded = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
    Unknown = 4,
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

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Why a verb could not do its job.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The command line or the configuration is wrong.
    Usage(String),
    /// The gate refused.
    Refused(Error),
    /// A running gate has not said what became of something.
    NoAnswer(Error),
}

impl Failure {
    pub(crate) fn usage(message: impl ToString) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn report(self, json: bool) -> Exit {
        let (error, exit) = match self {
            Self::Refused(error) => (error, Exit::Failed),
            Self::NoAnswer(error) => (error, Exit::Unknown),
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
