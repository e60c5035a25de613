//! Which subcommands only look, and which need the active configuration.

use crate::cli::{
    GrantCommand, PinCommand, PlanCommand, RunCommand, ScheduleCommand, TenantCommand, TokenCommand,
};
use crate::client::Purpose::{self, Call, Decide, Look, Manage};

pub(super) fn of_plan(command: &PlanCommand) -> Purpose {
    match command {
        PlanCommand::Submit { .. } => Call,
        PlanCommand::List { .. } | PlanCommand::Show { .. } => Look,
        _ => Decide,
    }
}

pub(super) fn of_grant(command: &GrantCommand) -> Purpose {
    match command {
        GrantCommand::List { .. } | GrantCommand::Budgets => Look,
        GrantCommand::Revoke { .. } => Decide,
    }
}

pub(super) fn of_pin(command: &PinCommand) -> Purpose {
    match command {
        PinCommand::List => Look,
        PinCommand::Accept { .. } => Decide,
    }
}

pub(super) fn of_tenant(command: &TenantCommand) -> Purpose {
    match command {
        TenantCommand::List => Look,
        TenantCommand::Add { .. } => Decide,
    }
}

/// A new token takes its settings, and the names that it may not have, from the configuration.
pub(super) fn of_token(command: &TokenCommand) -> Purpose {
    match command {
        TokenCommand::List => Look,
        TokenCommand::Create { .. } => Manage,
        _ => Decide,
    }
}

pub(super) fn of_run(command: &RunCommand) -> Purpose {
    match command {
        RunCommand::List { .. } | RunCommand::Show { .. } | RunCommand::Follow { .. } => Look,
        RunCommand::Cancel(_) => Decide,
        RunCommand::Start(_) => Manage,
    }
}

pub(super) fn of_schedule(command: &ScheduleCommand) -> Purpose {
    match command {
        ScheduleCommand::List { .. } | ScheduleCommand::Show(_) => Look,
        ScheduleCommand::Pause(_) | ScheduleCommand::Cancel(_) => Decide,
        ScheduleCommand::Create { .. }
        | ScheduleCommand::Update { .. }
        | ScheduleCommand::Resume(_) => Manage,
    }
}
