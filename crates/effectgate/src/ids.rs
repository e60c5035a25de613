//! New ids. Their bits are a version 7 UUID's, so they sort by the time of their making.

use effectgate_core::call::{self, CallId};
use effectgate_core::grant::{self, GrantId};
use effectgate_core::plan::{self, PlanId};
use effectgate_core::run::{self, RunId};
use effectgate_core::schedule::{self, ScheduleId};
use uuid::Uuid;

pub(crate) fn call() -> CallId {
    call::id_from_bits(bits())
}

pub(crate) fn grant() -> GrantId {
    grant::id_from_bits(bits())
}

pub(crate) fn plan() -> PlanId {
    plan::id_from_bits(bits())
}

pub(crate) fn run() -> RunId {
    run::id_from_bits(bits())
}

pub(crate) fn schedule() -> ScheduleId {
    schedule::id_from_bits(bits())
}

fn bits() -> u128 {
    Uuid::now_v7().as_u128()
}
