use std::sync::Arc;

use super::*;
use crate::error::Code;
use crate::ledger::tests::{HOUR, Ledger, digest, intent};
use crate::ledger::{
    Admitted, ChangeSchedule, CreateSchedule, Event, Fire, InitialState, Intent, Recognise,
    Recognition, Requester, ScheduleChange, ScheduleRecord, ScheduleTerms,
};
use crate::run::{artifact, id_from_bits};
use crate::timing::{Timing, Written};
use crate::tool::Dedupe;

const SECOND: Duration = Duration::from_secs(1);

/// An attempt's, which lasts for as long as most tests.
const LEASE: Duration = Duration::from_secs(600);

fn owner() -> Owner {
    Owner { tenant: "default".into(), agent: "support".into(), profile: None }
}

fn new_run(id: u128, adjust: impl FnOnce(&mut RunTerms)) -> NewRun {
    let budget = RunBudget::default();
    let mut terms = RunTerms { owner: owner(), tool: None, schedule: None, ceiling: None, budget };
    adjust(&mut terms);
    NewRun { id: id_from_bits(id), terms, task: Arc::new([]), time: HOUR }
}

/// A write of a tool that takes asking again for a new intent.
fn write(what: &str, run: &RunRecord) -> Intent {
    Intent { dedupe: Dedupe::InFlight, ..retriable(what, run) }
}

fn retriable(what: &str, run: &RunRecord) -> Intent {
    Intent { attempt_token: Some(run.attempt_token()), ..intent(what) }
}

fn state(text: &str, is_last: bool) -> AttemptUpdate {
    let document = (artifact(CHECKPOINT, text.as_bytes()), Arc::from(text.as_bytes()));
    AttemptUpdate::Checkpoint { schema: "a/v1".into(), state: digest(text), document, is_last }
}

fn code<T>(result: Result<T, Error>) -> Option<Code> {
    result.err().map(|error| error.code)
}

impl Ledger {
    fn started(&mut self, run: NewRun) -> RunRecord {
        let start = StartRun { run, key: None, fingerprint: digest("task"), by: Actor::Operator };
        let (run, _) = self.run(start).unwrap();
        self.opened(run.id)
    }

    fn attend(&mut self, id: RunId) -> Begun {
        let window = digest(&format!("{id} {}", self.read(id).attempts()));
        let opening = Some(AttemptIdentity { seed: window, window, version: None });
        self.run(BeginAttempt { id, opening, revision: digest("revision"), lease: LEASE })
    }

    fn opened(&mut self, id: RunId) -> RunRecord {
        let run = self.attend(id).run.unwrap();
        self.report(&run, AttemptUpdate::Open).unwrap()
    }

    fn report(&mut self, run: &RunRecord, update: AttemptUpdate) -> Result<RunRecord, Error> {
        self.run(ReportAttempt { id: run.id, attempt: run.attempts(), update })
    }

    /// Ends the attempt in good order, and opens the next.
    fn resumed(&mut self, run: &RunRecord) -> RunRecord {
        self.report(run, AttemptUpdate::Leave { why: "stopped".into(), is_loss: false }).unwrap();
        self.opened(run.id)
    }

    /// Says whether it was stored.
    fn checkpoint(&mut self, run: &RunRecord, state: AttemptUpdate) -> bool {
        let before = self.report(run, AttemptUpdate::Pause(30 * SECOND)).unwrap();
        self.report(run, state).unwrap().epoch > before.epoch
    }

    fn read(&mut self, id: RunId) -> RunRecord {
        self.run(ReadRun { id, by: Actor::Operator }).unwrap()
    }

    /// Being recognised uses up what is owed, so only a new intent goes on, as in the engine.
    fn try_claim(&mut self, intent: Intent) -> Result<Admitted, Error> {
        match self.run(Recognise(intent.clone()))? {
            Recognition::Known(call) => Ok(Admitted::Known(call.into())),
            Recognition::New { .. } => self.admit(intent, InitialState::Claimed(LEASE)),
        }
    }

    /// Has a held call approved and sent, with its agent none the wiser.
    fn carry_through(&mut self, intent: Intent) -> Record {
        let approved = self.approved(intent);
        let claimed = self.take(&approved).unwrap();
        self.settle(&claimed, 200).unwrap()
    }

    fn scheduled(&mut self, ceiling: Level) -> ScheduleRecord {
        let timing =
            Timing::read(Written { every: Some("1m"), ..Written::default() }, None).unwrap();
        let terms =
            ScheduleTerms { name: None, timing, tool: None, ceiling, fingerprint: digest("") };
        let (id, task) = (crate::schedule::id_from_bits(1), Arc::from([]));
        let from = Requester { by: Actor::Operator, attempt_token: None };
        self.run(CreateSchedule { id, owner: owner(), terms, task, key: None, from }).unwrap().0
    }

    fn change(&mut self, of: &ScheduleRecord, change: Option<ScheduleChange>) -> ScheduleRecord {
        let from = Requester { by: Actor::Operator, attempt_token: None };
        self.run(ChangeSchedule { id: of.id, change, from }).unwrap()
    }

    fn fire(&mut self, it: &ScheduleRecord, run: u128) -> ScheduleRecord {
        let unattended = |terms: &mut RunTerms| {
            (terms.schedule, terms.ceiling) = (Some(it.id), Some(it.terms.ceiling));
        };
        self.run(Fire { id: it.id, version: it.version, run: new_run(run, unattended) });
        self.change(it, None)
    }
}

fn running() -> (Ledger, RunRecord) {
    let mut ledger = Ledger::new();
    let run = ledger.started(new_run(1, |_| {}));
    (ledger, run)
}

#[test]
fn a_window_is_open_only_between_the_start_and_the_attempts_end() {
    let (mut ledger, first) = running();
    let find = FindWindow(first.window().unwrap());
    assert_eq!(code(ledger.run(find.clone())), None);
    ledger.report(&first, AttemptUpdate::Shut).unwrap();
    assert_eq!(code(ledger.run(find.clone())), Some(Code::WindowClosed));
    assert_eq!(code(ledger.try_claim(write("a", &first))), Some(Code::WindowClosed));

    ledger.report(&first, AttemptUpdate::Open).unwrap();
    ledger.wait(LEASE);
    // Nobody has taken over yet.
    assert_eq!(code(ledger.run(find)), Some(Code::WindowClosed));
    assert_eq!(code(ledger.report(&first, AttemptUpdate::Renew(LEASE))), Some(Code::WindowClosed));
}

#[test]
fn the_third_loss_fails_a_run_and_leaving_in_good_order_is_none() {
    let (mut ledger, mut run) = running();
    for _ in 0..2 {
        ledger.resumed(&run);
        ledger.wait(LEASE);
        run = ledger.opened(run.id);
    }
    ledger.wait(LEASE);
    let Begun { run: claimed, superseded } = ledger.attend(run.id);
    assert_eq!((claimed, superseded.map(|it| it.window)), (None, run.window()));
    assert_eq!(ledger.read(run.id).error.unwrap().code, Code::AttemptsExhausted);
}

#[test]
fn a_run_has_at_most_32_attempts() {
    let (mut ledger, mut run) = running();
    while run.attempts() < 32 {
        run = ledger.resumed(&run);
    }
    let run = ledger
        .report(&run, AttemptUpdate::Leave { why: "stopped".into(), is_loss: false })
        .unwrap();
    assert_eq!(run.error.unwrap().code, Code::AttemptsExhausted);
}

#[test]
fn a_runs_end_cancels_its_unsent_calls_and_leaves_one_that_is_being_sent() {
    let (mut ledger, run) = running();
    let calls = [
        ledger.begin(write("a", &run), InitialState::Held),
        ledger.approved(write("b", &run)),
        ledger.begin(write("c", &run), InitialState::Claimed(LEASE)),
    ];
    assert_eq!(ledger.read(run.id).state, RunState::Waiting);
    let cancel = CancelRun { id: run.id, by: Actor::Operator, reason: None, is_restored: false };
    assert_eq!(ledger.run(cancel).unwrap().state, RunState::Cancelled);
    let states = calls.each_ref().map(|call| ledger.state(call));
    assert_eq!(states, [State::Cancelled, State::Cancelled, State::Sending]);
    assert_eq!(ledger.settle(&calls[2], 200).unwrap().state, State::Succeeded);
}

#[test]
fn an_approved_call_is_sent_between_attempts_but_not_after_the_deadline() {
    let mut ledger = Ledger::new();
    let run = ledger.started(NewRun { time: 2 * LEASE, ..new_run(1, |_| {}) });
    let calls = ["a", "b"].map(|what| ledger.approved(write(what, &run)));
    ledger.wait(LEASE);
    assert_eq!(code(ledger.take(&calls[0])), None);
    ledger.wait(LEASE);
    assert!(ledger.take(&calls[1]).is_err());
    assert_eq!(ledger.state(&calls[1]), State::Cancelled);
    assert!(ledger.attend(run.id).run.is_none());
    assert_eq!(ledger.read(run.id).error.unwrap().code, Code::DeadlineExceeded);
}

#[test]
fn a_stored_result_costs_nothing_and_a_call_beyond_the_budget_fails_the_run() {
    let mut ledger = Ledger::new();
    let first = ledger.started(new_run(1, |terms| terms.budget.writes = Some(1)));
    let call = ledger.send(write("a", &first), 200);
    let second = ledger.resumed(&first);
    assert_eq!(ledger.retry(write("a", &second)), Ok(Some(call.id)));
    assert_eq!(code(ledger.try_claim(write("b", &second))), Some(Code::BudgetExhausted));

    let third = ledger.resumed(&second);
    let read = Intent { effect: Effect::Read, ..write("c", &third) };
    assert_eq!(ledger.retry(read), Err(Code::RunBlocked));
    let ended = ledger.report(&third, AttemptUpdate::End { result: None, error: None }).unwrap();
    assert_eq!((ended.used.writes, ended.error.unwrap().code), (1, Code::BudgetExhausted));
}

#[test]
fn a_success_or_a_rejection_answers_only_within_its_own_run_and_the_rejection_asks_elsewhere() {
    let (mut ledger, run) = running();
    let sent = ledger.send(retriable("a", &run), 200);
    assert_eq!(ledger.retry(retriable("a", &run)), Ok(Some(sent.id)));
    let held = ledger.begin(retriable("b", &run), InitialState::Held);
    ledger.advance(held.id, Event::Reject).unwrap();

    let other = ledger.started(new_run(2, |_| {}));
    for what in ["a", "b"] {
        assert_eq!(ledger.retry(retriable(what, &other)), Ok(None));
        assert_eq!(ledger.retry(intent(what)), Ok(None));
    }
    assert_eq!(ledger.claim(retriable("a", &other)).state, State::Sending);
    assert_eq!(ledger.claim(retriable("b", &other)).repeats(), Some(held.id));
    let resumed = ledger.resumed(&run);
    assert_eq!(ledger.retry(retriable("b", &resumed)), Ok(Some(held.id)));
}

#[test]
fn unattended_work_does_not_repeat_a_write_that_threw_in_an_earlier_run() {
    let mut ledger = Ledger::new();
    let [first, second] =
        [1, 2].map(|id| ledger.started(new_run(id, |terms| terms.ceiling = Some(Level::High))));
    let call = ledger.claim(retriable("a", &first));
    let ending = crate::outcome::Outcome::tool_failure(Effect::Write, None).ending;
    ledger.advance(call.id, Event::Settle(call.fence.unwrap(), ending)).unwrap();
    assert_eq!(code(ledger.try_claim(retriable("a", &second))), Some(Code::NeedsInteraction));
}

#[test]
fn a_run_never_joins_the_write_of_another() {
    let (mut ledger, run) = running();
    let other = ledger.started(new_run(2, |_| {}));
    let sending = ledger.claim(retriable("a", &run));
    assert_eq!(ledger.retry(retriable("a", &other)), Err(Code::PossibleDuplicate));
    ledger.settle(&sending, 200).unwrap();
    ledger.claim(retriable("a", &other));
    assert_eq!(ledger.retry(retriable("a", &run)), Ok(Some(sending.id)));
}

#[test]
fn a_read_that_an_earlier_attempt_left_unanswered_is_made_again() {
    let (mut ledger, run) = running();
    let read = |what, key: Option<&str>, run: &RunRecord| Intent {
        effect: Effect::Read,
        key: key.map(str::to_owned),
        ..write(what, run)
    };
    ledger.claim(read("keyed", Some("k"), &run));
    let held = ledger.approved(read("held", None, &run));
    ledger.take(&held).unwrap();

    let run = ledger.resumed(&run);
    for wait in [Duration::ZERO, 60 * SECOND] {
        ledger.wait(wait);
        assert_eq!(ledger.retry(read("keyed", Some("k"), &run)), Ok(None));
        assert_eq!(ledger.retry(read("held", None, &run)), Ok(None));
    }
}

#[test]
fn a_write_that_a_checkpoint_may_lack_is_repeated_only_on_purpose() {
    let (mut ledger, run) = running();
    let first = ledger.send(write("a", &run), 200);
    for state_text in ["about to write a", "still about to"] {
        assert!(ledger.checkpoint(&run, state(state_text, false)));
    }
    let run = ledger.resumed(&run);
    for _ in 0..2 {
        assert_eq!(ledger.retry(write("a", &run)), Err(Code::PossibleDuplicate));
    }
    ledger.send(Intent { repeat_of: Some(first.id), ..write("a", &run) }, 200);
}

#[test]
fn a_resumed_attempts_retry_does_not_use_up_a_deliberate_repeat() {
    let (mut ledger, run) = running();
    let first = ledger.send(retriable("a", &run), 200);
    let repeat = |run| Intent { repeat_of: Some(first.id), ..retriable("a", run) };
    let second = ledger.send(repeat(&run), 200);

    let resumed = ledger.resumed(&run);
    for _ in 0..2 {
        assert_eq!(ledger.retry(retriable("a", &resumed)), Ok(Some(first.id)));
    }
    assert_eq!(ledger.retry(repeat(&resumed)), Ok(Some(second.id)));
}

#[test]
fn a_checkpoint_holds_new_writes_and_not_reads() {
    let (mut ledger, run) = running();
    ledger.report(&run, AttemptUpdate::Pause(30 * SECOND)).unwrap();
    assert_eq!(ledger.retry(write("a", &run)), Err(Code::Unavailable));
    assert_eq!(ledger.retry(Intent { effect: Effect::Read, ..write("a", &run) }), Ok(None));

    // Writes have gone on by now, so this state may lack some.
    ledger.wait(30 * SECOND);
    ledger.send(write("a", &run), 200);
    assert_eq!(ledger.report(&run, state("late", false)).unwrap().checkpoint, None);
}

#[test]
fn a_state_that_has_not_changed_does_not_stand_for_later_writes() {
    let (mut ledger, run) = running();
    ledger.send(write("a", &run), 200);
    assert!(ledger.checkpoint(&run, state("one", false)));
    let second = ledger.send(write("a", &run), 200);
    assert!(!ledger.checkpoint(&run, state("one", false)));

    let run = ledger.resumed(&run);
    assert_eq!(ledger.retry(write("a", &run)), Ok(Some(second.id)));
    assert_eq!(ledger.retry(write("a", &run)), Ok(None));
}

#[test]
fn identical_payments_on_both_sides_of_a_lagging_checkpoint_do_not_become_three() {
    let (mut ledger, run) = running();
    let pay = |key: &str, run: &RunRecord| Intent { key: Some(key.into()), ..retriable("a", run) };
    let first = ledger.send(pay("one", &run), 200);
    assert!(ledger.checkpoint(&run, state("about to pay twice", false)));
    let second = ledger.send(pay("two", &run), 200);

    let run = ledger.resumed(&run);
    assert_eq!(ledger.retry(pay("three", &run)), Ok(Some(second.id)));
    assert_eq!(ledger.retry(pay("four", &run)), Err(Code::PossibleDuplicate));

    // Neither another write nor another checkpoint shows that the agent knows of the first.
    ledger.send(write("b", &run), 200);
    assert!(ledger.checkpoint(&run, state("paid once", false)));
    let run = ledger.resumed(&run);
    let repeating = |call: &Record| Intent { repeat_of: Some(call.id), ..pay("five", &run) };
    let refusal = ledger.run(Recognise(repeating(&second))).unwrap_err();
    assert_eq!((refusal.code, refusal.call_id), (Code::PossibleDuplicate, Some(first.id)));
    ledger.send(repeating(&first), 200);
    assert_eq!(ledger.retry(pay("six", &run)), Ok(None));
}

#[test]
fn of_identical_writes_before_a_checkpoint_a_refusal_names_the_latest_success() {
    let (mut ledger, run) = running();
    let [_, _, latest, _] =
        [422, 200, 200, 422].map(|status| ledger.send(write("a", &run), status));
    assert!(ledger.checkpoint(&run, state("wrote a once", false)));

    let run = ledger.resumed(&run);
    let refusal = ledger.run(Recognise(write("a", &run))).unwrap_err();
    assert_eq!((refusal.code, refusal.call_id), (Code::PossibleDuplicate, Some(latest.id)));
}

#[test]
fn an_agent_that_resumes_from_before_its_checkpoints_last_writes_gets_their_results() {
    let (mut ledger, run) = running();
    let [a, b] = ["a", "b"].map(|what| ledger.send(write(what, &run), 200).id);
    assert!(ledger.checkpoint(&run, state("about to write a", false)));
    let c = ledger.send(write("c", &run), 200).id;

    let run = ledger.resumed(&run);
    let mut given = |what| match ledger.try_claim(write(what, &run)).unwrap() {
        Admitted::Known(call) => Some(call.id),
        Admitted::New(_) => None,
    };
    assert_eq!(["a", "b", "c", "a"].map(&mut given), [Some(a), Some(b), Some(c), None]);
}

#[test]
fn an_agent_that_resumes_where_it_was_may_make_an_earlier_write_again() {
    let (mut ledger, run) = running();
    ledger.send(write("a", &run), 200);
    assert!(ledger.checkpoint(&run, state("wrote a", false)));
    ledger.send(write("b", &run), 200);

    let run = ledger.resumed(&run);
    assert!(matches!(ledger.try_claim(write("b", &run)), Ok(Admitted::Known(_))));
    assert!(matches!(ledger.try_claim(write("a", &run)), Ok(Admitted::New(_))));
}

#[test]
fn no_checkpoint_stands_for_an_approved_write_until_its_agent_has_heard() {
    let (mut ledger, run) = running();
    ledger.carry_through(retriable("a", &run));
    assert!(!ledger.checkpoint(&run, state("waiting for a", false)));
    ledger.retry(retriable("a", &run)).unwrap();
    assert!(ledger.checkpoint(&run, state("a is done", false)));

    ledger.carry_through(write("b", &run));
    ledger.send(write("c", &run), 200);
    assert!(ledger.checkpoint(&run, state("c is done", false)));

    ledger.carry_through(write("d", &run));
    assert!(ledger.checkpoint(&run, state("all is done", true)));
}

#[test]
fn an_event_that_is_reported_twice_is_stored_once_and_their_number_is_bounded() {
    let (mut ledger, run) = running();
    let event = |sequence| {
        let payload = (artifact("event", b"{}"), Arc::from(&b"{}"[..]));
        Reported { sequence, kind: "step".into(), payload }
    };
    ledger.report(&run, AttemptUpdate::Events(vec![event(1), event(2)])).unwrap();
    let after = ledger.report(&run, AttemptUpdate::Events(vec![event(2), event(3)])).unwrap();
    assert_eq!(after.moments, run.moments + 3);
    assert_eq!(
        code(ledger.report(&run, AttemptUpdate::Events(vec![event(4097)]))),
        Some(Code::TooLarge)
    );
}

#[test]
fn a_key_gives_the_same_run_only_for_the_same_task() {
    let mut ledger = Ledger::new();
    let mut start = |id, task| {
        let (run, key) = (new_run(id, |_| {}), Some("key".into()));
        let reply =
            ledger.run(StartRun { run, key, fingerprint: digest(task), by: Actor::Operator });
        reply.map(|(run, is_replayed)| (run.id, is_replayed)).map_err(|error| error.code)
    };
    assert_eq!(start(1, "a"), Ok((id_from_bits(1), false)));
    assert_eq!(start(2, "a"), Ok((id_from_bits(1), true)));
    assert_eq!(start(3, "b"), Err(Code::IdempotencyConflict));
}

#[test]
fn missed_firings_become_one_and_those_that_overlap_are_skipped() {
    let mut ledger = Ledger::new();
    let schedule = ledger.scheduled(Level::Safe);
    ledger.wait(210 * SECOND);
    ledger.fire(&schedule, 1);
    let fired = ledger.fire(&schedule, 2);
    assert_eq!((fired.fired, fired.skipped), (1, 0));
    assert_eq!(fired.next_at.unwrap().as_second(), 240);

    ledger.wait(60 * SECOND);
    let skipped = ledger.fire(&schedule, 3);
    assert_eq!((skipped.skipped, skipped.last_run), (1, Some(id_from_bits(1))));
}

#[test]
fn lowering_a_ceiling_holds_for_the_run_under_way_and_raising_it_does_not() {
    let mut ledger = Ledger::new();
    let mut schedule = ledger.scheduled(Level::Medium);
    ledger.wait(60 * SECOND);
    let run = ledger.fire(&schedule, 1).last_run.unwrap();
    for ceiling in [Level::Low, Level::High] {
        let terms = ScheduleTerms { ceiling, ..schedule.terms.clone() };
        let update =
            ScheduleChange::Update { version: schedule.version, terms, task: Arc::new([]) };
        schedule = ledger.change(&schedule, Some(update));
        assert_eq!(ledger.read(run).terms.ceiling, Some(Level::Low));
    }
}

#[test]
fn unattended_work_does_not_join_a_call_that_waits_for_a_person() {
    let mut ledger = Ledger::new();
    let held = ledger.begin(intent("a"), InitialState::Held);
    let run = ledger.started(new_run(1, |terms| terms.ceiling = Some(Level::High)));
    assert_eq!(ledger.retry(retriable("a", &run)), Err(Code::PossibleDuplicate));
    let by_id = Intent { approval_id: Some(held.id), ..retriable("a", &run) };
    assert_eq!(ledger.retry(by_id), Err(Code::NeedsInteraction));
    assert_eq!(ledger.retry(retriable("b", &run)), Err(Code::RunBlocked));
    assert_eq!(ledger.state(&held), State::Pending);
}

#[test]
fn a_schedule_that_an_attempt_has_cancelled_is_made_anew_and_a_resumed_attempt_gets_it() {
    let (mut ledger, run) = running();
    let terms = ledger.scheduled(Level::Safe).terms;
    let create = |id, run: &RunRecord| CreateSchedule {
        id: crate::schedule::id_from_bits(id),
        owner: owner(),
        terms: ScheduleTerms { fingerprint: digest("own"), ..terms.clone() },
        task: Arc::from([]),
        key: None,
        from: Requester { by: Actor::Operator, attempt_token: Some(run.attempt_token()) },
    };
    let (first, _) = ledger.run(create(2, &run)).unwrap();
    ledger.change(&first, Some(ScheduleChange::Cancel));
    let (second, replayed) = ledger.run(create(3, &run)).unwrap();
    assert_eq!((second.state, replayed), (crate::schedule::ScheduleState::Active, false));

    ledger.change(&second, Some(ScheduleChange::Cancel));
    let run = ledger.resumed(&run);
    assert_eq!(ledger.run(create(4, &run)).unwrap().0.id, second.id);
}

#[test]
fn a_held_call_answers_the_first_repeat_after_its_end_unless_that_was_shown() {
    let (mut ledger, run) = running();
    let first = ledger.carry_through(write("a", &run));
    assert_eq!(ledger.retry(write("a", &run)), Ok(Some(first.id)));
    assert_eq!(ledger.retry(write("a", &run)), Ok(None));

    let second = ledger.carry_through(write("a", &run));
    ledger.run(NoteShown(second.id));
    assert_eq!(ledger.retry(write("a", &run)), Ok(None));
}

#[test]
fn a_resumed_attempt_that_has_set_another_state_is_not_answered_with_the_old_one() {
    let (mut ledger, run) = running();
    ledger.send(write("on", &run), 200);
    let run = ledger.resumed(&run);
    ledger.send(write("off", &run), 200);
    assert_eq!(code(ledger.try_claim(write("on", &run))), Some(Code::PossibleDuplicate));
    assert!(matches!(ledger.try_claim(write("on", &run)), Ok(Admitted::New(_))));
}

#[test]
fn a_new_key_does_not_silently_repeat_the_write_before_a_checkpoint() {
    let (mut ledger, run) = running();
    let keyed =
        |key: &str, run: &RunRecord| Intent { key: Some(key.into()), ..retriable("a", run) };
    ledger.send(keyed("one", &run), 200);
    assert!(ledger.checkpoint(&run, state("about to write a", false)));
    let run = ledger.resumed(&run);
    assert_eq!(code(ledger.try_claim(keyed("two", &run))), Some(Code::PossibleDuplicate));
}
