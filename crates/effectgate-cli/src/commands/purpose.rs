//! Which commands only look, and which need the active configuration.

use crate::cli::{
    Approval, Command, GrantCommand, PinCommand, PlanCommand, RunCommand, ScheduleCommand,
    TenantCommand, TokenCommand,
};
use crate::client::Purpose;

/// The purpose of a command that works through a [`Client`](crate::client::Client).
pub(super) fn of(command: &Command) -> Purpose {
    match command {
        Command::Tools | Command::Search { .. } | Command::Describe { .. } => Purpose::Browse,
        Command::Preview(_) => Purpose::Preview,
        Command::Call { .. } | Command::Plan(PlanCommand::Submit { .. }) => Purpose::Call,
        Command::Calls(_)
        | Command::Approve { approval: Approval { id: None, .. }, .. }
        | Command::Plan(PlanCommand::Approve(Approval { id: None, .. }))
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
        Command::Wait { .. }
        | Command::Approve { .. }
        | Command::Respond { .. }
        | Command::Reject(_)
        | Command::Cancel(_)
        | Command::Resolve { .. }
        | Command::Login { .. }
        | Command::Plan(_)
        | Command::Grant(_)
        | Command::Pin(_)
        | Command::Tenant(_)
        | Command::Run(RunCommand::Cancel(_))
        | Command::Schedule(ScheduleCommand::Pause(_) | ScheduleCommand::Cancel(_)) => {
            Purpose::Decide
        }
        // A new token takes its settings, and the names that it may not have, from the configuration.
        Command::Token(TokenCommand::Create { .. }) => Purpose::Manage,
        Command::Token(_) => Purpose::Decide,
        // Starting a run, changing a schedule, and any command that is added need the active configuration.
        _ => Purpose::Manage,
    }
}
