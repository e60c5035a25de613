//! Which commands only look, and which need the active configuration.

use crate::cli::{
    Command, GrantCommand, PinCommand, PlanCommand, RunCommand, ScheduleCommand, TenantCommand,
    TokenCommand,
};
use crate::client::Purpose;

/// The purpose of a command that works through a [`Client`](crate::client::Client).
pub(super) fn of(command: &Command) -> Purpose {
    match command {
        Command::Tools | Command::Search { .. } | Command::Describe { .. } => Purpose::Browse,
        Command::Preview(_) => Purpose::Preview,
        Command::Call { .. } | Command::Plan(PlanCommand::Submit { .. }) => Purpose::Call,
        Command::Calls(_)
        | Command::Show { .. }
        | Command::Audit(_)
        | Command::Plan(PlanCommand::List { .. } | PlanCommand::Show { .. })
        | Command::Grant(GrantCommand::List { .. } | GrantCommand::Budgets)
        | Command::Pin(PinCommand::List)
        | Command::Tenant(TenantCommand::List)
        | Command::Token(TokenCommand::List)
        | Command::Run(RunCommand::List { .. } | RunCommand::Show { .. })
        | Command::Run(RunCommand::Follow { .. })
        | Command::Schedule(ScheduleCommand::List { .. } | ScheduleCommand::Show(_)) => {
            Purpose::Look
        }
        // A new token takes its settings, and the names that it may not have, from the configuration.
        Command::Token(TokenCommand::Create { .. })
        | Command::Run(RunCommand::Start(_))
        | Command::Schedule(ScheduleCommand::Create { .. } | ScheduleCommand::Update { .. })
        | Command::Schedule(ScheduleCommand::Resume(_)) => Purpose::Manage,
        _ => Purpose::Decide,
    }
}
