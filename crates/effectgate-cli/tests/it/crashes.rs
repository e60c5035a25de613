//! SIGKILL at random moments, while clients write and retry without keys.
//!
//! `EFFECTGATE_TEST_SEED` replays the test's own choices. The scheduler makes the rest.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};

use crate::harness::{Answer, REFUND, Reply, Server, Site, eventually, refund};

const KILLS: usize = 50;

/// One client each. `support` also has its held calls approved.
const AGENTS: [&str; 6] = ["trusted", "trusted", "trusted", "trusted", "trusted", "support"];

#[derive(Default)]
struct Storm {
    /// None while it is down, so that no client dials a port that another test may have been given.
    gate: RwLock<Option<Server>>,
    is_over: AtomicBool,
    /// Each refund has an amount of its own, by which the upstream's copies are counted.
    last_amount: AtomicU64,
    cut_off: AtomicU64,
    /// Every call that any client was told of, as it was told.
    acknowledged: Mutex<Vec<Value>>,
}

impl Storm {
    fn start(&self, site: &Site) {
        let gate = site.serve();
        *self.gate.write() = Some(gate);
    }

    fn start_and_kill(&self, site: &Site, random: &mut Rng) {
        let delivered = site.shop.count();
        self.start(site);
        site.shop.await_count(delivered + random.usize(1..=6));
        thread::sleep(Duration::from_micros(random.u64(..10_000)));
        let gate = self.gate.write().take();
        gate.unwrap().kill();
    }

    /// Repeats one request until some gate answers it.
    fn insist(&self, principal: &str, path: &str, body: &Value) -> Answer {
        let answer = eventually("an answer", || {
            let gate = self.gate.read();
            let request = gate.as_ref()?.client(principal).begin("POST", path, &body.to_string());
            drop(gate);
            let cut_off = |_: &_| _ = self.cut_off.fetch_add(1, Ordering::SeqCst);
            request.ok()?.answer().inspect_err(cut_off).ok()
        });
        match answer["error"]["code"].as_str().filter(|_| answer.status >= 400) {
            None => self.acknowledged.lock().push(answer.clone()),
            Some("possible_duplicate") => {
                let earlier = json!({"id": answer["error"]["call_id"], "state": "succeeded"});
                self.acknowledged.lock().push(earlier);
            }
            Some(code) => assert_eq!(code, "already_decided", "{answer:?}"),
        }
        answer
    }

    fn keep_refunding(&self, agent: &str) {
        while !self.is_over.load(Ordering::SeqCst) {
            let amount = self.last_amount.fetch_add(1, Ordering::SeqCst) + 1;
            let request = json!({"tool": REFUND, "arguments": refund(amount), "wait": 0});
            let call = self.insist(agent, "/v1/calls", &request);
            if call["state"] == "pending" {
                let path = format!("/v1/calls/{}/approve", call.id());
                self.insist("ops", &path, &json!({"digest": call["approval"]["digest"]}));
            }
            // A model also retries when it does not like the answer. This waits for the outcome.
            self.insist(
                agent,
                "/v1/calls",
                &json!({"tool": REFUND, "arguments": refund(amount), "wait": 20}),
            );
        }
    }
}

#[test]
fn fifty_kills_during_writes_duplicate_nothing_and_lose_nothing() {
    let seed = env::var("EFFECTGATE_TEST_SEED").map_or(fastrand::u64(..), |it| it.parse().unwrap());
    println!("EFFECTGATE_TEST_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let site = Site::with(json!({"lease": "250ms"}));
    // The shop takes a moment over each refund, as a real one does.
    site.shop.script(move |request| {
        let mut random = Rng::with_seed(seed ^ request.json()["amount"].as_u64().unwrap());
        thread::sleep(Duration::from_micros(random.u64(..10_000)));
        Reply::json(201, request.json())
    });

    let storm = Storm::default();
    thread::scope(|scope| {
        for agent in AGENTS {
            scope.spawn(|| storm.keep_refunding(agent));
        }
        let killer =
            scope.spawn(|| (0..KILLS).for_each(|_| storm.start_and_kill(&site, &mut random)));
        let killed = killer.join();
        storm.is_over.store(true, Ordering::SeqCst);
        storm.start(&site);
        killed.unwrap();
    });

    let gate = storm.gate.into_inner().unwrap();
    let calls = eventually("every call to come to rest", || {
        let is_moving = |call: &Value| call["state"] == "ready" || call["state"] == "sending";
        Some(gate.client("ops").calls()).filter(|calls| !calls.iter().any(is_moving))
    });
    gate.stop();
    let calls: HashMap<_, _> =
        calls.iter().map(|call| (call["id"].as_str().unwrap(), call)).collect();

    let mut amounts = HashSet::new();
    for request in site.shop.deliveries() {
        assert!(amounts.insert(request.json()["amount"].as_u64()), "sent twice: {request:?}");
    }
    let delivered: HashSet<String> = site.shop.delivered_calls().into_iter().collect();
    assert!(delivered.iter().all(|id| calls.contains_key(id.as_str())), "one was sent unrecorded");

    for (id, call) in &calls {
        match call["state"].as_str().unwrap() {
            "succeeded" => assert!(delivered.contains(*id), "never arrived: {call}"),
            // On a busy machine, a lease this short can run out before the first byte.
            "failed" => {
                assert!(call["delivery"] == "not_sent" && !delivered.contains(*id), "{call}")
            }
            "unknown" => assert_eq!(call["delivery"], "sent_outcome_unknown"),
            // Only the repeat of an approved call that failed so was left without its approval.
            "pending" => assert!(!delivered.contains(*id), "sent unapproved: {call}"),
            _ => panic!("{call}"),
        }
    }
    let acknowledged = storm.acknowledged.into_inner();
    for told in &acknowledged {
        let now = calls.get(told["id"].as_str().unwrap()).unwrap_or_else(|| panic!("lost: {told}"));
        match told["state"].as_str().unwrap() {
            "pending" => {}
            "succeeded" | "failed" => assert_eq!(now["state"], told["state"], "{told}"),
            _ => assert_ne!(now["state"], "pending", "its approval was lost: {told}"),
        }
    }

    let in_state = |state| calls.iter().filter(move |(_, call)| call["state"] == state);
    let [succeeded, unknown, failed] =
        ["succeeded", "unknown", "failed"].map(|it| in_state(it).count());
    let arrived = in_state("unknown").filter(|(id, _)| delivered.contains(**id)).count();
    let cut_off = storm.cut_off.into_inner();
    println!(
        "{KILLS} kills cut off {cut_off} requests; {} calls, {} delivered, {} acknowledgements; \
         {succeeded} succeeded, {failed} not sent, {unknown} unknown of which {arrived} arrived",
        calls.len(),
        delivered.len(),
        acknowledged.len(),
    );
    assert!(
        succeeded >= 5 && arrived >= 5,
        "the kills must hit some writes in flight, and miss some"
    );
}
