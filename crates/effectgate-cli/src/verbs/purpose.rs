//! Which of each noun's verbs only look, and which need the active configuration.

use crate::cli::{GrantVerb, PinVerb, PlanVerb, RunVerb, ScheduleVerb, TenantVerb, TokenVerb};
use crate::client::Purpose::{self, Call, Decide, Look, Manage};

pub(super) fn of_plan(verb: &PlanVerb) -> Purpose {
    match verb {
        PlanVerb::Submit { .. } => Call,
        PlanVerb::List { .. } | PlanVerb::Show { .. } => Look,
        _ => Decide,
    }
}

pub(super) fn of_grant(verb: &GrantVerb) -> Purpose {
    match verb {
        GrantVerb::List { .. } | GrantVerb::Budgets => Look,
        GrantVerb::Revoke { .. } => Decide,
    }
}

pub(super) fn of_pin(verb: &PinVerb) -> Purpose {
    match verb {
        PinVerb::List => Look,
        PinVerb::Accept { .. } => Decide,
    }
}

pub(super) fn of_tenant(verb: &TenantVerb) -> Purpose {
    match verb {
        TenantVerb::List => Look,
        TenantVerb::Add { .. } => Decide,
    }
}

/// A new token takes its settings, and the names that it may not have, from the configuration.
pub(super) fn of_token(verb: &TokenVerb) -> Purpose {
    match verb {
        TokenVerb::List => Look,
        TokenVerb::Create { .. } => Manage,
        _ => Decide,
    }
}

pub(super) fn of_run(verb: &RunVerb) -> Purpose {
    match verb {
        RunVerb::List { .. } | RunVerb::Show { .. } | RunVerb::Follow { .. } => Look,
        RunVerb::Cancel(_) => Decide,
        RunVerb::Start(_) => Manage,
    }
}

pub(super) fn of_schedule(verb: &ScheduleVerb) -> Purpose {
    match verb {
        ScheduleVerb::List { .. } | ScheduleVerb::Show(_) => Look,
        ScheduleVerb::Pause(_) | ScheduleVerb::Cancel(_) => Decide,
        ScheduleVerb::Create { .. } | ScheduleVerb::Update { .. } | ScheduleVerb::Resume(_) => {
            Manage
        }
    }
}
