//! The life of a fixture's gate, which leaves every kind of record behind.

use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use effectgate_core::digest::Hasher;
use effectgate_core::ledger::{Holder, IssueTicket, SecretId, SecretKind};
use effectgate_core::secret::Secret;
use effectgate_store::{Contents, Registration, TokenTerms};
use serde_json::{Value, json};

use super::host::{DOOMED, QUEUED};
use super::services::{ACME_KEY, LOST, NO_SUCH_DAY, NOT_OK, REFUSED, SHOP_KEY, STALLED};
use super::world::World;
use crate::harness::{Answer, Client, REFUND, Server, eventually, meta, refund, refunding, token};

pub(super) const LABEL: &str = "shop_create_label";
pub(super) const INTERRUPTED: &str = "Be interrupted";
pub(super) const DISCOVERED: &str = "oauth2:discovered";

pub(super) fn text(text: &str) -> Value {
    json!({"body": {"text": text}})
}

/// The requests that are made with a key, each with its route and whose it is.
pub(super) fn keyed(name: &str) -> (&'static str, &'static str, Value) {
    let exact = json!({"body": {"amount": 700, "customer": 9007199254740993_u64}});
    let (route, by, mut request) = match name {
        "call" => ("/v1/calls", "trusted", json!({"tool": REFUND, "arguments": exact})),
        "forgotten" => ("/v1/calls", "trusted", json!({"tool": REFUND, "arguments": refund(701)})),
        "plan" => ("/v1/plans", "support", plan(&[1001, 1002], json!({"requests": 2}))),
        "run" => ("/v1/runs", "ops", json!({"agent": "filer", "goal": "Succeed", "input": [1]})),
        "schedule" => ("/v1/schedules", "ops", refunding(json!({"every": "7d", "name": "Weekly"}))),
        _ => panic!("{name}"),
    };
    request["idempotency_key"] = format!("the key of the {name}").into();
    (route, by, request)
}

/// Asks the forward proxy for a host whose name no resolver knows.
pub(super) fn ask_for_host(gate: &Server, token: &str) -> Answer {
    let client = Client::anonymous(gate.address);
    client.with("proxy-authorization", format!("Bearer {token}")).get("http://files.invalid/")
}

/// A pack of no objects, with its checksum.
pub(super) fn empty_pack() -> Vec<u8> {
    [
        &b"PACK\0\0\0\x02\0\0\0\0"[..],
        &hex::decode("029d08823bd8a8eab510ad6ac75c823cfd3ed31e").unwrap(),
    ]
    .concat()
}

/// Pushes a new branch, at a commit that the server has.
pub(super) fn push(agent: &Client) -> Answer {
    let command = format!("{} {} refs/heads/topic\0report-status", "0".repeat(40), "a".repeat(40));
    let (commands, pack) = (format!("{:04x}{command}0000", command.len() + 4), empty_pack());
    let agent = agent.with("content-length", (commands.len() + pack.len()).to_string());
    let request =
        agent.begin_unframed("POST", "/proxy/code/team/app.git/git-receive-pack", &commands);
    request.unwrap().and(pack).answer().unwrap()
}

fn plan(amounts: &[u64], budget: Value) -> Value {
    let calls = amounts.iter().map(|amount| json!({"tool": REFUND, "arguments": refund(*amount)}));
    json!({"calls": calls.collect::<Value>(), "budget": budget})
}

/// Gives the gate, which is in the middle of its work, and the facts that tests will need.
pub(super) fn play(world: &mut World) -> (Server, Value) {
    world.site.cli_fed("secret set shop", "a-key-that-is-replaced").exits(0);
    world.site.cli_fed("secret set shop", SHOP_KEY).exits(0);

    world.site.edit(json!({"retention": "1s"}));
    let mut long_ago = Scenario::new(world);
    long_ago.forget();
    let Scenario { gate, facts, .. } = long_ago;
    gate.stop();
    let backup = world.site.path("long-ago.backup").display().to_string();
    for line in [format!("backup {backup}"), format!("restore {backup} --replace")] {
        world.site.cli(&line).exits(0);
    }
    world.site.cli("restore --release").exits(0);
    what_a_provider_would_leave(world);
    world.site.edit(json!({"retention": null}));
    world.services.has_changed.store(true, SeqCst);

    let mut scenario = Scenario { facts, ..Scenario::new(world) };
    scenario.approvals();
    scenario.protocols();
    scenario.outcomes();
    scenario.grants_and_budgets();
    scenario.questions_and_pins();
    scenario.plans();
    scenario.secrets_and_people();
    scenario.schedules();
    scenario.runs();
    scenario.lookups();
    scenario.unfinished_work();
    (scenario.gate, scenario.facts)
}

/// These two would take an identity provider to come by, so the store is given them directly.
fn what_a_provider_would_leave(world: &World) {
    let secret = |text: &str| Secret::new(text.to_owned());
    let registration = Registration {
        issuer: "https://issuer.invalid".into(),
        token_url: "https://issuer.invalid/token".into(),
        resource: "https://desk.invalid/mcp".into(),
        scopes: vec!["desk".into()],
        client_id: "registered".into(),
        client_secret: Some(secret("the-clients-secret")),
        secret_in_body: true,
    };
    let (digest, time) = (Hasher::new("a fixture").finish(), "2030-01-01T00:00:00Z".parse().ok());
    let terms = TokenTerms {
        basis: digest,
        refresh_token: Some(secret("the-refresh-token")),
        renew_at: time,
        expires_at: time,
        registration: Some(registration),
    };
    let contents = Contents { value: secret("the-discovered-token"), token: Some(terms) };
    let id = SecretId { tenant: "default".into(), name: DISCOVERED.into() };
    let ticket = IssueTicket {
        digest,
        holder: Holder::Email("finance@example.com".into()),
        tenant: "default".into(),
        ttl: Duration::from_secs(3600),
        signs_in: Some("finance".into()),
    };
    let store = world.store();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        store.put_secret(id, SecretKind::Token, "ops", &contents, None).await.unwrap();
        store.execute(ticket).await.unwrap();
    });
}

struct Scenario<'w> {
    world: &'w World,
    gate: Server,
    support: Client,
    trusted: Client,
    ops: Client,
    facts: Value,
}

impl<'w> Scenario<'w> {
    fn new(world: &'w World) -> Self {
        let gate = world.site.serve();
        let [support, trusted, ops] = ["support", "trusted", "ops"].map(|name| gate.client(name));
        Self { world, gate, support, trusted, ops, facts: json!({}) }
    }

    fn note(&mut self, name: &str, answer: Answer) -> Answer {
        self.facts[name] = answer.id().into();
        answer
    }

    fn post_keyed(&mut self, name: &str) -> Answer {
        let (route, by, request) = keyed(name);
        self.note(name, self.gate.client(by).post(route, request))
    }

    /// What is at `route`, once `pointer` leads to `wanted` in it.
    #[track_caller]
    fn await_value(&self, route: &str, pointer: &str, wanted: impl Into<Value>) -> Answer {
        let wanted = Some(wanted.into());
        eventually(&format!("{route}{pointer} to be {wanted:?}"), || {
            Some(self.ops.get(&format!("/v1/{route}")))
                .filter(|it| it.pointer(pointer) == wanted.as_ref())
        })
    }

    #[track_caller]
    fn await_state(&self, kind: &str, of: &Answer, state: &str) -> Answer {
        self.await_value(&format!("{kind}/{}", of.id()), "/state", state)
    }

    fn forget(&mut self) {
        let call = self.post_keyed("forgotten").succeeded();
        let run = self.ops.first_firing(&self.ops.schedule_soon(refunding(json!({}))));
        eventually("the pins", || {
            (self.trusted.get("/v1/tools/desk_wipe").status == 200).then_some(())
        });
        self.await_value(&format!("calls/{}", call.id()), "/result/truncated", true);
        self.await_value(&format!("runs/{}", run.id()), "/input", Value::Null);
    }

    fn approvals(&mut self) {
        let labelled =
            json!({"tool": REFUND, "arguments": refund(200), "session": "s", "turn": "t"});
        self.note("held", self.support.post("/v1/calls", labelled).held());

        let approved =
            self.note("approved", self.support.call("shop_close_shop", json!({})).held());
        self.ops.approve(&approved);
        self.ops.outcome(approved.id()).succeeded();

        let endorsed = self.note("endorsed", self.trusted.call(REFUND, refund(200_000)).held());
        self.ops.approve(&endorsed).held();
        for (amount, command) in [(201, "reject"), (202, "cancel")] {
            let held = self.support.call(REFUND, refund(amount)).held();
            assert_eq!(self.ops.act(command, held.id(), json!({"reason": "No"})).status, 200);
        }

        let rejected = self.support.call(REFUND, refund(203)).held();
        self.ops.act("reject", rejected.id(), json!({}));
        let again = json!({"tool": REFUND, "arguments": refund(203), "repeat_of": rejected.id()});
        self.support.post("/v1/calls", again).held();
    }

    fn protocols(&mut self) {
        let push = push(&self.support);
        self.facts["push"] = push.message.header("effectgate-call").unwrap().into();
        let document = self
            .support
            .post("/proxy/tracker", json!({"query": "mutation { a: bump(by: 1) b: bump(by: 2) }"}));
        self.facts["document"] = document.text("/errors/0/extensions/call_id").into();
    }

    fn outcomes(&mut self) {
        self.post_keyed("call").succeeded();
        self.trusted.call("shop_get_order", json!({"id": "A-1"})).succeeded();
        self.trusted.call("shop_chat", json!({})).succeeded();
        self.trusted.call(REFUND, refund(666)).refused(403, "denied");
        self.trusted.call("late_close_shop", json!({})).is("failed", "not_sent");
        for amount in [REFUSED, NOT_OK] {
            self.trusted.call(REFUND, refund(amount)).is("failed", "response_received");
        }
        // An MCP server's error does not show that its tool had no effect.
        self.trusted
            .call("desk_book", json!({"day": NO_SUCH_DAY}))
            .is("failed", "response_received");
        self.note("unknown", self.trusted.call(REFUND, refund(LOST[0])));
        for (amount, outcome) in [(LOST[1], "happened"), (LOST[2], "did_not_happen")] {
            let (lost, verdict) = (
                self.trusted.call(REFUND, refund(amount)),
                json!({"outcome": outcome, "reason": "I looked"}),
            );
            assert_eq!(self.ops.act("resolve", lost.id(), verdict).status, 200);
        }
        self.note("found", self.trusted.call("notes_create_note", text("found")));
        self.note("absent", self.trusted.call("notes_create_note", text("absent")));
        self.trusted.call("shop_get_order", json!({"id": "gone"})).succeeded();
        self.note("observed", self.trusted.call("shop_delete_order", json!({"id": "gone"})));
    }

    /// They take a while, so they have been under way since [`Scenario::outcomes`].
    fn lookups(&self) {
        for (name, state) in
            [("found", "succeeded"), ("observed", "succeeded"), ("absent", "failed")]
        {
            self.ops.await_state(self.facts[name].as_str().unwrap(), state);
        }
    }

    fn grants_and_budgets(&mut self) {
        let grant = |label: &str, grant: Value| {
            let call =
                json!({"tool": LABEL, "arguments": text(label), "session": "s", "turn": label});
            let held = self.support.post("/v1/calls", call).held();
            let approval = json!({"digest": held["approval"]["digest"], "grant": grant});
            self.ops.act("approve", held.id(), approval);
            self.ops.outcome(held.id()).succeeded();
        };
        grant("to be used up", json!({"uses": 1}));
        self.support.call(LABEL, text("using it up")).succeeded();
        grant("to be revoked", json!({"raise": true}));
        let active = self.ops.get("/v1/grants");
        self.ops.post(&format!("/v1/grants/{}/revoke", active.text("/grants/0/id")), "");
        grant("to last", json!({"uses": 2, "ttl": "7d", "when": "args.body.text != 'rude'"}));
        self.support.call(LABEL, text("the first use")).succeeded();

        self.support.call(REFUND, refund(60)).succeeded();
        self.support.call(REFUND, refund(70)).held();
    }

    fn questions_and_pins(&mut self) {
        let ask = |question: Value| self.support.call("gate_ask", question).held();
        let answered = ask(json!({"question": "Why?"}));
        self.ops.act("respond", answered.id(), json!({"answer": "Because"})).succeeded();
        self.await_state("calls", &ask(json!({"question": "Quick?", "ttl": 1})), "expired");
        self.note("question", ask(json!({"question": "Which?", "choices": ["this", "that"]})));

        let book = |day: u8| self.trusted.call("desk_book", json!({"day": day}));
        let answer = json!({"answer": {"room": "north"}});
        let answered = self.ops.act("respond", book(1).text("/followed_by"), answer);
        self.ops.outcome(answered.text("/followed_by")).succeeded();
        self.facts["servers question"] = book(2)["followed_by"].clone();

        let withheld = self.await_value("pins", "/changes/1/tool", "desk_wipe");
        let accepted = json!({"digest": withheld["changes"][0]["digest"]});
        assert_eq!(self.ops.post("/v1/pins/desk_move/accept", accepted).status, 200);
    }

    fn plans(&mut self) {
        let succeeded = self.post_keyed("plan");
        let submit = |plan: Value| self.support.post("/v1/plans", plan).plan_is("pending");
        let by_agent = |mut plan: Value| {
            plan["run"] = "agent".into();
            submit(plan)
        };
        let running = by_agent(plan(&[1003, 1004], json!({"bytes_in": 100_000})));
        for (plan, state) in [
            (&succeeded, "succeeded"),
            (&running, "running"),
            (&submit(plan(&[REFUSED, 1005], json!({}))), "failed"),
            (&submit(plan(&[LOST[3], 1006], json!({}))), "paused"),
            (&by_agent(plan(&[1007], json!({"deadline": 1}))), "expired"),
        ] {
            self.ops.approve_plan(plan);
            self.await_state("plans", plan, state);
        }
        for (amount, command) in [(1008, "reject"), (1009, "cancel")] {
            let ended = submit(plan(&[amount], json!({})));
            assert_eq!(
                self.ops.post(&format!("/v1/plans/{}/{command}", ended.id()), "{}").status,
                200
            );
            self.support.plan(&ended);
        }
        self.support.call(REFUND, refund(1003)).succeeded();
        self.await_value(&format!("plans/{}", running.id()), "/done", 1);
        let pending = submit(plan(&[1010, 1011], json!({})));
        self.note("running plan", running);
        self.note("held plan", pending);
    }

    fn secrets_and_people(&mut self) {
        let captured = self.trusted.call("shop_create_key", text("a key")).succeeded();
        self.facts["reference"] = captured["result"]["body"]["secret"].clone();
        self.note("misplaced", self.trusted.call("shop_create_key", text("misplaced")).succeeded());

        let post = |route: &str, body: Value| {
            let answer = self.ops.post(&format!("/v1/{route}"), body);
            assert!(answer.status < 300, "{answer:?}");
            answer
        };
        post("tenants", json!({"name": "acme"}));
        post("secrets", json!({"name": "shop", "value": ACME_KEY, "tenant": "acme"}));
        post("secrets", json!({"name": "old", "value": "to-be-removed"}));
        post("secrets/old/remove", json!({}));
        post("tokens", json!({"role": "admin", "name": "owner", "tenant": "acme", "ttl": 86_400}));
        let revoked = post("tokens", json!({"role": "approver", "name": "gone"}));
        self.world.site.cli(&format!("token confirm {}", revoked.id())).exits(0);
        let mut unsent = plan(&[1900], json!({}));
        unsent["run"] = "agent".into();
        let unsent = self.support.post("/v1/plans", unsent);
        let bearer = format!("Bearer {}", revoked.text("/token"));
        Client::anonymous(self.gate.address).with("authorization", bearer).approve_plan(&unsent);
        post(&format!("tokens/{}/revoke", revoked.id()), json!({}));
        post(&format!("plans/{}/cancel", unsent.id()), json!({}));
        let agent = post("tokens", json!({"role": "agent", "name": "trusted", "tenant": "acme"}));

        let stranger = Client::anonymous(self.gate.address);
        let acme = stranger.with("authorization", format!("Bearer {}", agent.text("/token")));
        acme.call(LABEL, text("of acme")).succeeded();
        self.facts["host"] = ask_for_host(&self.gate, agent.text("/token")).refused(428, "pending")
            ["error"]["call_id"]
            .clone();
        let session = stranger.post("/session", json!({"token": token("ops")}));
        self.world.site.cli("login").exits(0);
        self.facts["acme's token"] = agent["token"].clone();
        self.facts["revoked token"] = revoked["token"].clone();
        self.facts["cookie"] =
            session.message.header("set-cookie").unwrap().split(';').next().into();
        self.facts["csrf"] = session["csrf"].clone();
    }

    fn schedules(&mut self) {
        self.post_keyed("schedule").schedule_is("active");
        let cron = refunding(json!({"cron": "0 3 29 2 *", "timezone": "Europe/Berlin"}));
        self.ops.steer("pause", &self.ops.schedule(cron)).schedule_is("paused");
        let cancelled = self.ops.schedule(refunding(json!({"every": "8d"})));
        self.ops.steer("cancel", &cancelled).schedule_is("cancelled");

        let goal = "Go too far";
        let blocked = self.ops.schedule_soon(json!({"agent": "filer", "goal": goal}));
        self.world.host.agent(&self.gate, goal).call(LABEL, text("unattended"));
        self.world.host.finish(goal);
        assert_eq!(self.ops.first_firing(&blocked)["error"]["code"], "level_exceeded");
    }

    fn runs(&mut self) {
        let (host, succeeded) = (&self.world.host, self.post_keyed("run"));
        let call = |goal: &str, tool: &str, arguments: Value| {
            host.agent(&self.gate, goal)
                .call("gate_call", json!({"tool": tool, "arguments": arguments}))
        };
        let start = |goal: &str| {
            self.ops
                .post("/v1/runs", json!({"agent": "filer", "goal": goal, "input": {"for": goal}}))
        };
        call("Succeed", LABEL, text("in a run"));
        let own = json!({"action": "create", "every": "9d", "goal": "Again"});
        assert_eq!(host.agent(&self.gate, "Succeed").call("gate_schedule", own)["isError"], false);
        host.finish("Succeed");
        self.await_state("runs", &succeeded, "succeeded");
        self.await_state("runs", &start(DOOMED), "failed");

        let cancelled = start("Be cancelled");
        call("Be cancelled", "shop_close_shop", json!({}));
        self.ops.post(&format!("/v1/runs/{}/cancel", cancelled.id()), "{}");
        let waiting = start("Wait for a person");
        call("Wait for a person", "shop_close_shop", json!({}));
        self.await_state("runs", &waiting, "waiting");

        let (running, queued) = (start(INTERRUPTED), start(QUEUED));
        self.await_value(&format!("runs/{}", running.id()), "/artifacts/0/name", "checkpoint");
        let write = call(INTERRUPTED, LABEL, text("after the checkpoint"));
        self.facts["write of the run"] = meta(&write)["id"].clone();
        self.note("running run", running);
        self.note("queued run", queued);
    }

    /// It comes last, since a journal is swept and a command times out.
    fn unfinished_work(&mut self) {
        let ready = self.note("ready", self.support.call("late_close_shop", json!({})).held());
        self.ops.approve(&ready);
        self.await_value(&format!("calls/{}", ready.id()), "/error/code", "unreachable");

        let exec = |command: &str| json!({"command": command, "timeout_ms": 60_000});
        self.trusted.call("box_exec", exec("echo hello > note")).succeeded();
        self.trusted.call("box_publish_files", json!({"paths": ["note"]})).succeeded();
        // Another process hands its call to the one that has the sandbox.
        self.world.site.cli("--agent trusted call box_exec command=true").exits(0);
        let interrupted = self.begin("box_exec", exec("sleep 59"));
        self.trusted.act("cancel", interrupted.id(), json!({}));
        self.trusted.outcome(interrupted.id());

        let command = self.begin("box_exec", exec("sleep 58"));
        let journal = format!(".effectgate/sandboxes/{}", command.id());
        eventually("its start", || {
            self.world.site.read(&journal).contains("started").then_some(())
        });
        self.note("command", command);
        self.note("sending", self.begin(REFUND, refund(STALLED)));
    }

    /// A call that is being sent, and whose answer nobody waits for.
    fn begin(&self, tool: &str, arguments: Value) -> Answer {
        mem::forget(self.trusted.begin_call(tool, arguments).unwrap());
        let route = format!("calls?state=sending&tool={tool}");
        self.ops.show(self.await_value(&route, "/calls/0/tool", tool).text("/calls/0/id"))
    }
}
