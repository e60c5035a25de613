//! The promises hold in every schedule, and each is reported broken when its rule is.

use std::collections::BTreeMap;
use std::env;
use std::time::Instant;

use crate::oracle::Promise;
use crate::world::{Flaw, Load, Seen, run};

const SCHEDULES: u64 = 10_000;

/// Fewer schedules than this need not reach every rare state.
const ENOUGH: u64 = 2_000;

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn replay(load: Load, seed: u64) {
    let report = run(load, seed, None, true);
    println!("{}", report.trace.unwrap().join("\n"));
    assert!(report.breaches.is_empty(), "EFFECTGATE_SIM_SEED={seed}: {:#?}", report.breaches);
}

#[test]
fn the_promises_hold_in_every_schedule() {
    assert_promises_hold(Load::Calls, 1);
}

#[test]
fn the_promises_of_runs_hold_in_every_schedule() {
    assert_promises_hold(Load::Runs, 5);
}

/// A schedule of this load is as much work as `weight` of the lightest, so fewer of them are run.
fn assert_promises_hold(load: Load, weight: u64) {
    if let Some(seed) = setting("EFFECTGATE_SIM_SEED") {
        return replay(load, seed);
    }
    let schedules = setting("EFFECTGATE_SIM_SCHEDULES").unwrap_or(SCHEDULES) / weight;
    let (started, mut counts) = (Instant::now(), BTreeMap::<Seen, u64>::new());
    let mut broken = Vec::new();
    for seed in 0..schedules {
        let report = run(load, seed, None, false);

        broken.extend(report.breaches.first().map(|breach| (seed, breach.what)));
        for (seen, count) in report.counts {
            *counts.entry(seen).or_default() += count;
        }
    }
    println!("{schedules} schedules in {:.1?}: {counts:#?}", started.elapsed());

    if let Some(&(seed, _)) = broken.first() {
        println!("{} broke a promise, first {:?}", broken.len(), &broken[..broken.len().min(20)]);
        replay(load, seed);
        panic!("EFFECTGATE_SIM_SEED={seed} broke a promise, but not when it was replayed");
    }
    let reached = counts.keys().filter(|seen| load.kinds().contains(&(**seen as usize))).count();
    assert!(schedules < ENOUGH || reached == load.kinds().count(), "some state was never reached");
}

#[test]
fn a_seed_always_gives_the_same_schedule() {
    for (load, seed) in (0..20).flat_map(|seed| [(Load::Calls, seed), (Load::Runs, seed)]) {
        assert_eq!(run(load, seed, None, true), run(load, seed, None, true));
    }
}

fn assert_caught(load: Load, flaw: Flaw, promise: Promise) {
    let breaks =
        |seed, flaw| run(load, seed, flaw, false).breaches.iter().any(|it| it.promise == promise);
    let seed = (0..SCHEDULES).find(|seed| breaks(*seed, Some(flaw)));
    let seed = seed.unwrap_or_else(|| panic!("{flaw:?} never broke {promise:?}"));
    assert!(!breaks(seed, None), "seed {seed} breaks {promise:?} without the flaw too");
    println!("{flaw:?} broke {promise:?} at seed {seed}");
}

#[test]
fn a_claim_that_ignores_the_digest_breaks_p2() {
    assert_caught(Load::Calls, Flaw::ClaimIgnoresDigest, Promise::P2);
}

#[test]
fn a_lapsed_claim_that_is_ready_again_breaks_p3() {
    assert_caught(Load::Calls, Flaw::LapsedClaimIsReadyAgain, Promise::P3);
}

#[test]
fn absence_that_counts_at_once_breaks_p4() {
    assert_caught(Load::Calls, Flaw::AbsenceCountsAtOnce, Promise::P4);
}

#[test]
fn a_reply_before_its_commit_breaks_p5() {
    assert_caught(Load::Calls, Flaw::ReplyPrecedesCommit, Promise::P5);
}

#[test]
fn a_resumed_attempt_that_is_owed_nothing_repeats_an_effect() {
    assert_caught(Load::Runs, Flaw::ResumedAttemptIsOwedNothing, Promise::Once);
}

#[test]
fn trusting_a_checkpoint_that_lags_repeats_an_effect() {
    assert_caught(Load::Runs, Flaw::CheckpointsAreTrusted, Promise::Once);
}

#[test]
fn runs_that_share_their_calls_are_told_of_one_anothers_successes() {
    assert_caught(Load::Runs, Flaw::RunsShareTheirCalls, Promise::OwnEffect);
}

#[test]
fn sessions_that_are_ignored_are_told_of_one_anothers_successes() {
    assert_caught(Load::Calls, Flaw::SessionsAreIgnored, Promise::OwnEffect);
}

#[test]
fn a_window_for_every_tool_passes_an_old_success_off_as_new() {
    assert_caught(Load::Calls, Flaw::EveryToolIsWindowed, Promise::OwnEffect);
}

#[test]
fn an_answer_that_is_not_noted_is_passed_off_as_new() {
    assert_caught(Load::Calls, Flaw::AnswersAreNotNoted, Promise::OwnEffect);
}

#[test]
fn an_open_call_that_is_overlooked_is_repeated_unasked() {
    assert_caught(Load::Calls, Flaw::OpenCallsAreOverlooked, Promise::RepeatAsks);
}

#[test]
fn a_tools_error_that_counts_as_proof_overdraws_a_budget() {
    assert_caught(Load::Calls, Flaw::ToolErrorIsProof, Promise::Budget);
}
