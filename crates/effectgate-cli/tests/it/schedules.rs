//! Making and steering schedules, and when they fire.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::*;
use crate::harness::{Site, on_both_databases};

on_both_databases!(
    every_command_works_over_rest,
    every_command_works_on_the_command_line_with_and_without_a_gate,
    a_firing_is_a_run_that_can_be_listed_shown_and_followed,
    bad_input_is_refused_and_makes_or_changes_nothing,
    they_are_for_admins_and_another_tenants_read_as_missing,
    an_identical_one_is_replayed_unless_it_has_a_new_key,
    two_nodes_fire_each_time_once,
    three_missed_firings_become_one_and_the_rhythm_is_kept,
    a_firing_is_skipped_while_the_last_run_goes_on,
    pausing_drops_firings_and_leaves_the_run_that_has_begun,
    a_single_time_that_passes_in_a_pause_fires_on_resuming,
    a_gate_that_dies_in_a_firing_sends_it_once,
    following_outlasts_a_gate_that_is_killed_and_repeats_nothing,
    an_agent_schedules_only_itself_within_its_level_and_sees_only_its_own,
    the_tool_is_for_agents_that_may_schedule_and_has_every_command,
    a_restore_pauses_every_schedule_and_fails_every_unfinished_run,
    a_new_master_key_opens_runs_and_schedules,
    an_artifact_matches_its_checksum_until_retention_removes_it
);

const NEW_KEY: &str = "YW5vdGhlciBtYXN0ZXIga2V5IGZvciB0aGUgdGVzdHM=";

/// The options of `schedule create` that match [`refunding`].
const REFUNDING: &str =
    r#"trusted --tool shop_create_refund --args {"body":{"amount":7}} --ceiling medium"#;

fn ids(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect()
}

fn await_time(time: Timestamp) {
    eventually("a time to pass", || (Timestamp::now() > time).then_some(()));
}

#[track_caller]
fn assert_shows(run: Run, words: &[&str]) {
    assert!(words.iter().all(|word| run.stdout.contains(word)), "not all of {words:?}: {run:#?}");
}

fn every_command_works_over_rest(site: Site) {
    let site = with_admins(site);
    let gate = site.serve();
    let ops = gate.client("ops");
    let terms = json!({"cron": "0 3 1 1 *", "timezone": "Asia/Tokyo", "name": "yearly"});
    let yearly = ops.schedule(refunding(terms));
    assert!(yearly.text("/next_at").ends_with("-12-31T18:00:00Z"), "{yearly:?}");
    assert_eq!((yearly.text("/created_by"), &yearly["arguments"]), ("ops", &refund(7)));
    assert_eq!(*ops.show_schedule(&yearly), *yearly);

    let read = json!({"agent": "support", "every": "1h", "tool": "shop_get_order", "arguments": {"id": "1"}});
    let hourly = ops.schedule(read);
    assert_eq!((hourly.text("/ceiling"), hourly.text("/timezone")), ("safe", "UTC"));

    let changed = ops.update_schedule(&yearly, json!({"every": "2h", "arguments": refund(8)}));
    let found = ["every", "cron", "name", "ceiling", "arguments"].map(|it| changed[it].clone());
    assert_eq!(json!(found), json!(["2h", null, "yearly", "medium", refund(8)]));
    ops.update_schedule(&yearly, json!({"agent": "support"})).refused(400, "bad_request");

    assert_eq!(ops.steer("pause", &yearly).schedule_is("paused")["next_at"], json!(null));
    let first = ops.get("/v1/schedules?limit=1");
    assert_eq!(ids(&first["schedules"]), [hourly.id()]);
    assert_eq!(first["schedules"][0]["arguments"], json!(null));
    let rest = format!("cursor={}", first.text("/next_cursor"));
    for query in ["state=paused", "agent=trusted", &rest] {
        let page = ops.get(&format!("/v1/schedules?{query}"));
        assert_eq!(ids(&page["schedules"]), [yearly.id()], "{query}");
    }

    assert!(ops.steer("resume", &yearly).schedule_is("active")["next_at"].is_string());
    ops.steer("cancel", &yearly).schedule_is("cancelled");
    ops.steer("resume", &yearly).refused(409, "already_decided");
    ops.update_schedule(&yearly, json!({"every": "1s"})).refused(409, "already_decided");
    assert_eq!(site.shop.count(), 0);
}

fn every_command_works_on_the_command_line_with_and_without_a_gate(site: Site) {
    fn tour(cli: impl Fn(&str) -> Run, name: &str) {
        let create = format!("--json schedule create {REFUNDING} --every 1h --name {name}");
        let made = cli(&create).exits(0).json();
        let id = made["id"].as_str().unwrap();
        assert_eq!(cli(&format!("--json schedule show {id}")).exits(0).json(), made);
        let shown = cli(&format!("schedule show {id}")).exits(0);
        assert_shows(shown, &[name, "every 1h", REFUND, "medium", r#""amount": 7"#]);

        let update =
            format!("schedule update {id} --at 2999-01-04T09:00:00 --timezone Europe/Berlin");
        assert_shows(cli(&update).exits(0), &[name, "at 2999-01-04T08:00:00Z"]);
        assert_shows(cli(&format!("schedule pause {id}")).exits(0), &["is now paused"]);
        assert_shows(cli("schedule list --state paused --agent trusted").exits(0), &[id, name]);
        assert_shows(cli("schedule list --agent support").exits(0), &["no such schedules"]);
        assert_shows(cli(&format!("schedule resume {id}")).exits(0), &["active", "2999-01-04"]);
        assert_shows(cli(&format!("schedule cancel {id}")).exits(0), &["is now cancelled"]);

        let missing = cli("--json schedule show nothing").exits(1).json();
        assert_eq!(missing["error"]["code"], "not_found");
        cli("schedule create trusted --every 1h --tool shop_get_order --args {").exits(2);
    }
    let site = with_admins(site);
    tour(|line| site.cli(line), "local");
    let gate = site.serve();
    tour(|line| gate.cli("ops", line), "remote");
    assert_eq!(site.shop.count(), 0);
}

fn a_firing_is_a_run_that_can_be_listed_shown_and_followed(site: Site) {
    let site = with_admins(site);
    let (gate, reply) = (site.serve(), site.shop.stall());
    let ops = gate.client("ops");
    let schedule = ops.schedule_soon(refunding(json!({})));
    site.shop.await_count(1);
    let fired = ops.show_schedule(&schedule).schedule_is("finished");
    let id = fired.text("/last_run");
    assert_eq!(ops.get(&format!("/v1/runs/{id}")).status, 202);
    site.cli(&format!("run show {id}")).exits(3);

    let mut follower = Process::spawn(&mut site.command(&format!("--json run follow {id}")));
    follower.watch("a moment", |it| it.stdout().lines().next().map(drop));
    reply.open();
    let lines = follower.finish().exits(0).stdout;
    let moments: Vec<Value> = lines.lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!(json!(moments), ops.get(&format!("/v1/runs/{id}/timeline"))["moments"]);

    let call = &site.shop.delivered_calls()[0];
    assert_shows(gate.cli("ops", &format!("run follow {id}")).exits(0), &[call, "ended"]);
    assert_shows(site.cli(&format!("show {call}")).exits(0), &[id]);
    assert_shows(site.cli(&format!("run show {id}")).exits(0), &[schedule.id(), "succeeded"]);
    let list = format!("run list --agent trusted --schedule {}", schedule.id());
    assert_shows(gate.cli("ops", &list).exits(0), &[id]);
    assert_shows(site.cli("run list --state failed").exits(0), &["no such runs"]);
    assert_eq!(site.shop.only_delivery().json(), refund(7)["body"]);
}

fn bad_input_is_refused_and_makes_or_changes_nothing(site: Site) {
    let site = with_admins(site);
    let gate = site.serve();
    let ops = gate.client("ops");
    let good = ops.schedule(refunding(json!({"every": "1h"})));
    for bad in [
        json!({"cron": "61 * * * *"}),
        json!({"cron": "* * * *"}),
        json!({"cron": "* * * * * * *"}),
        json!({"cron": "0 0 30 2 *"}),
        json!({"cron": "0 3 * * *", "timezone": "Mars/Olympus"}),
        json!({"at": "2001-01-01T00:00:00Z"}),
        json!({"at": "tomorrow"}),
        json!({"every": "0s"}),
        json!({"every": "500ms"}),
        json!({"every": "often"}),
        json!({"every": "400000000000y"}),
        json!({"every": "1h", "cron": "0 3 * * *"}),
        json!({"every": "1h", "goal": "Both", "tool": REFUND}),
        json!({"every": "1h", "ceiling": "highest"}),
        json!({"every": "1h", "evry": "1h"}),
    ] {
        eprintln!("{bad}");
        ops.post("/v1/schedules", refunding(bad.clone())).refused(400, "bad_request");
        ops.update_schedule(&good, bad).refused(400, "bad_request");
    }
    for (bad, status, code) in [
        (json!({"every": null}), 400, "bad_request"),
        (json!({"agent": null}), 400, "bad_request"),
        (json!({"tool": null, "arguments": null}), 400, "bad_request"),
        (json!({"tool": null, "arguments": null, "goal": "No runtime"}), 400, "bad_request"),
        (json!({"agent": "nobody"}), 404, "not_found"),
        (json!({"tool": "shop_nothing"}), 404, "unknown_tool"),
        (json!({"tool": "gate_ask"}), 404, "unknown_tool"),
        (json!({"arguments": {"body": {"amount": "much"}}}), 422, "invalid_arguments"),
    ] {
        eprintln!("{bad}");
        let mut request = refunding(json!({"every": "1h"}));
        merge(&mut request, bad);
        ops.post("/v1/schedules", request).refused(status, code);
    }
    assert_eq!(ids(&ops.get("/v1/schedules")["schedules"]), [good.id()]);
    assert_eq!(*ops.show_schedule(&good), *good);
}

fn they_are_for_admins_and_another_tenants_read_as_missing(site: Site) {
    let mut site = with_admins(site);
    site.set_env("CLERK_TOKEN", token("clerk"));
    site.edit(json!({"approvers": {"clerk": {"token": {"env": "CLERK_TOKEN"}}}}));
    let gate = site.serve();
    let (ops, outsider) = (gate.client("ops"), gate.client("outsider"));
    let run = ops.first_firing(&ops.schedule_soon(refunding(json!({}))));
    let request = refunding(json!({"every": "1h"}));
    let schedule = ops.schedule(request.clone());
    let about = |client: &Client| {
        let path = format!("/v1/runs/{}", run.id());
        [
            client.post("/v1/schedules", &request),
            client.show_schedule(&schedule),
            client.update_schedule(&schedule, json!({"every": "1s"})),
            client.steer("pause", &schedule),
            client.steer("resume", &schedule),
            client.steer("cancel", &schedule),
            client.get(&path),
            client.get(&format!("{path}/timeline")),
            client.get(&format!("{path}/artifacts/result")),
            client.post(&format!("{path}/cancel"), ""),
        ]
    };

    for client in [gate.client("clerk"), gate.client("trusted")] {
        let lists = [client.get("/v1/schedules"), client.get("/v1/runs")];
        for answer in about(&client).into_iter().chain(lists) {
            answer.refused(403, "denied");
        }
    }
    for answer in about(&outsider) {
        answer.refused(404, "not_found");
    }
    let missing = |noun: &str| outsider.get(&format!("/v1/{noun}s/{noun}_{:032}", 0));
    assert_eq!(*outsider.show_schedule(&schedule), *missing("schedule"));
    assert_eq!(*outsider.get(&format!("/v1/runs/{}", run.id())), *missing("run"));
    assert_eq!(outsider.get("/v1/schedules")["schedules"], json!([]));
    assert_eq!(outsider.get("/v1/runs")["runs"], json!([]));
    assert_eq!(*ops.show_schedule(&schedule), *schedule);
}

fn an_identical_one_is_replayed_unless_it_has_a_new_key(site: Site) {
    let site = with_admins(site);
    let gate = site.serve();
    let (ops, request) = (gate.client("ops"), refunding(json!({"every": "1h"})));
    let first = ops.schedule(request.clone());
    ops.schedule(request.clone()).replays(&first);
    ops.steer("pause", &first);
    ops.post("/v1/schedules", &request).schedule_is("paused").replays(&first);

    let keyed = ops.with("idempotency-key", "k");
    let second = keyed.schedule(request.clone());
    assert_ne!(second.id(), first.id());
    ops.schedule(refunding(json!({"every": "1h", "idempotency_key": "k"}))).replays(&second);
    let other = refunding(json!({"every": "2h"}));
    keyed.post("/v1/schedules", other).refused(409, "idempotency_conflict");

    ops.steer("cancel", &first);
    ops.steer("cancel", &second);
    keyed.post("/v1/schedules", &request).schedule_is("cancelled").replays(&second);
    assert_eq!(ops.schedule(request)["replayed"], false);
}

fn two_nodes_fire_each_time_once(site: Site) {
    let site = with_admins(site);
    let (a, b) = (site.serve(), site.serve());
    let ops = a.client("ops");
    let schedule = ops.schedule(refunding(json!({"every": "1s"})));
    site.shop.await_count(4);
    let ended = b.client("ops").steer("cancel", &schedule).schedule_is("cancelled");
    let runs = ops.firings(&schedule);
    a.stop();
    b.stop();

    let beat = |run: &Answer| run.time("/created_at").duration_since(schedule.time("/next_at"));
    let beats: HashSet<_> = runs.iter().map(|run| beat(run).as_secs()).collect();
    assert!(runs.iter().all(|run| run["state"] == "succeeded"), "{runs:#?}");
    assert_eq!([beats.len(), site.shop.count()], [runs.len(); 2], "{runs:#?}");
    assert_eq!(ended["fired"], runs.len());
}

fn three_missed_firings_become_one_and_the_rhythm_is_kept(site: Site) {
    const EVERY: SignedDuration = SignedDuration::from_secs(2);
    let site = with_admins(site);
    let made = site.cli(&format!("--json schedule create {REFUNDING} --every 2s")).exits(0);
    let made = made.json();
    let first: Timestamp = made["next_at"].as_str().unwrap().parse().unwrap();
    await_time(first + EVERY * 2);
    let (back, gate) = (Timestamp::now(), site.serve());
    let ops = gate.client("ops");
    let schedule = ops.get(&format!("/v1/schedules/{}", made["id"].as_str().unwrap()));
    let next = ops.await_schedule(&schedule, "fired", 1).time("/next_at");
    assert!(next > back && next.duration_since(first).as_micros() % EVERY.as_micros() == 0);

    let ended = ops.steer("cancel", &schedule);
    let beat = |time: Timestamp| time.duration_since(first).as_secs() / EVERY.as_secs();
    let due_since = beat(Timestamp::now()) - beat(back);
    let [fired, skipped] = ["fired", "skipped"].map(|it| ended[it].as_i64().unwrap());
    assert!(fired + skipped <= 1 + due_since, "{ended:?}");
    ops.firings(&schedule);
    assert_eq!(ended["fired"], site.shop.count());
}

fn a_firing_is_skipped_while_the_last_run_goes_on(site: Site) {
    let site = with_admins(site);
    let (gate, reply) = (site.serve(), site.shop.stall());
    let ops = gate.client("ops");
    let schedule = ops.schedule(refunding(json!({"every": "1s"})));
    site.shop.await_count(1);
    assert_eq!(ops.await_schedule(&schedule, "skipped", 2)["fired"], 1);
    assert_eq!(site.shop.count(), 1);
    reply.open();
    site.shop.await_count(2);
}

fn pausing_drops_firings_and_leaves_the_run_that_has_begun(site: Site) {
    let site = with_admins(site);
    let (gate, reply) = (site.serve(), site.shop.stall());
    let ops = gate.client("ops");
    let schedule = ops.schedule(refunding(json!({"every": "1s"})));
    site.shop.await_count(1);
    let paused = ops.steer("pause", &schedule).schedule_is("paused");
    reply.open();
    assert_eq!(ops.first_firing(&schedule)["state"], "succeeded");

    // Another schedule shows that the clock goes on.
    let read = json!({"agent": "support", "every": "1s", "tool": "shop_get_order", "arguments": {"id": "1"}});
    ops.await_schedule(&ops.schedule(read), "fired", 2);
    let writes = || site.shop.deliveries().iter().filter(|it| it.line.contains("POST")).count();
    assert_eq!((&*ops.show_schedule(&schedule), writes()), (&*paused, 1));

    let now = Timestamp::now();
    assert!(ops.steer("resume", &schedule).schedule_is("active").time("/next_at") > now);
    eventually("another firing", || (writes() > 1).then_some(()));
}

fn a_single_time_that_passes_in_a_pause_fires_on_resuming(site: Site) {
    let site = with_admins(site);
    let gate = site.serve();
    let ops = gate.client("ops");
    let schedule = ops.schedule(refunding(json!({"at": "2999-01-01T00:00:00Z"})));
    ops.steer("pause", &schedule);
    let at = eventually("a time that is still to come", || {
        let at = Timestamp::now() + SignedDuration::from_secs(1);
        (ops.update_schedule(&schedule, json!({"at": at})).status == 200).then_some(at)
    });
    await_time(at + SignedDuration::from_secs(1));
    assert_eq!(ops.show_schedule(&schedule).schedule_is("paused")["fired"], 0);

    ops.steer("resume", &schedule);
    assert_eq!(ops.first_firing(&schedule)["state"], "succeeded");
    ops.show_schedule(&schedule).schedule_is("finished");
    assert_eq!(site.shop.count(), 1);
}

fn a_gate_that_dies_in_a_firing_sends_it_once(kind: &str) {
    for (point, state) in [
        ("before committing claimed", "succeeded"),
        ("after sending", "failed"),
        ("after committing succeeded", "succeeded"),
    ] {
        eprintln!("crashing {point}");
        let (site, _database) = Site::on(kind);
        let mut site = with_admins(site);
        site.edit(json!({"lease": "2s"}));
        let doomed = Server::start(&mut site.doomed("serve --listen 127.0.0.1:0", point));
        let schedule = doomed.client("ops").schedule_soon(refunding(json!({})));
        doomed.process.finish().aborted();

        let gate = site.serve();
        let ops = gate.client("ops");
        let run = ops.first_firing(&schedule);
        assert_eq!(run["state"], state, "{run:?}");
        assert_eq!(ops.show_schedule(&schedule).schedule_is("finished")["fired"], 1);
        gate.stop();
        assert_eq!(site.shop.count(), 1);
    }
}

fn following_outlasts_a_gate_that_is_killed_and_repeats_nothing(site: Site) {
    let mut site = with_admins(site);
    site.edit(json!({"lease": "2s"}));
    let (gate, reply) = (site.serve(), site.shop.stall());
    let ops = gate.client("ops");
    let schedule = ops.schedule_soon(refunding(json!({})));
    site.shop.await_count(1);
    let (fired, address) = (ops.show_schedule(&schedule), gate.address);
    let id = fired.text("/last_run");

    let mut follow = site.command(&format!("--url http://{address} --json run follow {id}"));
    let mut follower = Process::spawn(follow.env("EFFECTGATE_TOKEN", token("ops")));
    follower.watch("a moment", |it| it.stdout().lines().next().map(drop));
    gate.kill();
    follower.watch("it waited", |it| it.stderr().contains("out of reach").then_some(()));
    reply.open();
    let _gate = Server::start(&mut site.command(&format!("serve --listen {address}")));

    let lines = follower.finish().exits(1).stdout;
    let moments: Vec<Value> = lines.lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!(json!(moments), ops.get(&format!("/v1/runs/{id}/timeline"))["moments"]);
    assert_eq!(site.shop.count(), 1);
}

fn an_agent_schedules_only_itself_within_its_level_and_sees_only_its_own(site: Site) {
    let mut site = with_admins(site);
    site.edit(json!({"agents": {"support": {"schedules": true, "level": "low"}}}));
    let gate = site.serve();
    let (ops, agent) = (gate.client("ops"), gate.client("support"));
    let read = json!({"every": "1h", "tool": "shop_get_order", "arguments": {"id": "1"}});
    let reading = |patch: Value| {
        let mut request = read.clone();
        merge(&mut request, patch);
        request
    };
    for above in [
        reading(json!({"ceiling": "medium"})),
        reading(json!({"agent": "trusted"})),
        refunding(json!({"every": "1h", "agent": null, "ceiling": "low"})),
    ] {
        agent.post("/v1/schedules", above).refused(403, "denied");
    }
    assert_eq!(ops.get("/v1/schedules")["schedules"], json!([]));

    let admins = ops.schedule(reading(json!({"agent": "support"})));
    let own = agent.schedule(read.clone());
    assert_ne!(own.id(), admins.id());
    agent.update_schedule(&own, json!({"ceiling": "high"})).refused(403, "denied");
    let write = json!({"tool": REFUND, "arguments": refund(7)});
    agent.update_schedule(&own, write).refused(403, "denied");
    agent.show_schedule(&admins).refused(404, "not_found");
    agent.update_schedule(&admins, json!({"every": "1s"})).refused(404, "not_found");
    agent.steer("cancel", &admins).refused(404, "not_found");
    assert_eq!(ids(&agent.get("/v1/schedules")["schedules"]), [own.id()]);
    assert_eq!(ids(&ops.get("/v1/schedules")["schedules"]), [own.id(), admins.id()]);
}

fn the_tool_is_for_agents_that_may_schedule_and_has_every_command(site: Site) {
    const TOOL: &str = "gate_schedule";
    let code = |result: Value| result["_meta"]["dev.effectgate/error"]["code"].clone();
    let mut site = with_admins(site);
    site.edit(json!({"agents": {"support": {"schedules": true}}}));
    let gate = site.serve();
    let create = json!({"action": "create", "every": "1h", "cron": "", "goal": null, "tool": "shop_get_order", "arguments": {"id": "1"}});
    let mut other = Mcp::http(&gate.client("trusted"), Era::Modern);
    assert!(!other.tool_names().contains(&TOOL.into()));
    assert_eq!(code(other.call(TOOL, create.clone())), "denied");

    let mut mcp = Mcp::http(&gate.client("support"), Era::Modern);
    assert!(mcp.tool_names().contains(&TOOL.into()));
    let made = mcp.call(TOOL, create.clone());
    let id = &text(&made).parse::<Value>().unwrap()["id"];
    let keyed = json!({"name": TOOL, "arguments": create, "_meta": {"dev.effectgate/idempotency_key": "k"}});
    let [second, retry] =
        [(); 2].map(|()| data(&mcp.request("tools/call", keyed.clone())["result"]));
    assert_ne!(second["id"], *id);
    assert_eq!((&retry["id"], &retry["replayed"]), (&second["id"], &json!(true)));

    let above = json!({"action": "update", "id": id, "ceiling": "low"});
    assert_eq!(code(mcp.call(TOOL, above)), "denied");
    assert_eq!(code(mcp.call(TOOL, json!({"action": "pause"}))), "invalid_arguments");
    mcp.call(TOOL, json!({"action": "update", "id": id, "every": "1s"}));
    site.shop.await_count(1);
    for (action, state) in
        [("pause", "paused"), ("show", "paused"), ("resume", "active"), ("cancel", "cancelled")]
    {
        assert_eq!(data(&mcp.call(TOOL, json!({"action": action, "id": id})))["state"], state);
    }
    let active = data(&mcp.call(TOOL, json!({"action": "list", "state": "active"})));
    assert_eq!(ids(&active["schedules"]), [&second["id"]]);
}

fn a_restore_pauses_every_schedule_and_fails_every_unfinished_run(site: Site) {
    let site = with_admins(site);
    let (gate, reply) = (site.serve(), site.shop.stall());
    let schedule = gate.client("ops").schedule(refunding(json!({"every": "1s"})));
    site.shop.await_count(1);
    let file = site.path("backup.db").display().to_string();
    site.cli(&format!("backup {file}")).exits(0);
    gate.client("ops").steer("cancel", &schedule);
    reply.open();
    gate.stop();

    site.cli(&format!("restore {file} --replace")).exits(0);
    site.cli("restore --release").exits(0);
    let gate = site.serve();
    let ops = gate.client("ops");
    assert_eq!(ops.show_schedule(&schedule).schedule_is("paused")["arguments"], refund(7));
    assert_eq!(ops.first_firing(&schedule)["state"], "failed");
    assert_eq!(site.shop.count(), 1);

    ops.update_schedule(&schedule, json!({"arguments": refund(8)})).schedule_is("paused");
    ops.steer("resume", &schedule);
    site.shop.await_count(2);
    assert_eq!(site.shop.deliveries()[1].json(), refund(8)["body"]);
}

fn a_new_master_key_opens_runs_and_schedules(site: Site) {
    let mut site = with_admins(site);
    let gate = site.serve();
    let ops = gate.client("ops");
    let run = ops.first_firing(&ops.schedule_soon(refunding(json!({}))));
    let request = refunding(json!({"every": "1h", "arguments": refund(8)}));
    let schedule = ops.schedule(request.clone());
    let stored = |ops: &Client| {
        ["", "/timeline", "/artifacts/result"].map(|part| {
            let answer = ops.get(&format!("/v1/runs/{}{part}", run.id()));
            assert_eq!(answer.status, 200, "{answer:?}");
            answer.message.body
        })
    };
    let before = stored(&ops);
    gate.stop();

    if site.env.iter().any(|(name, _)| name == "MASTER_KEY") {
        site.cli_fed("secret rotate-key --stdin", NEW_KEY).exits(0);
        site.set_env("MASTER_KEY", NEW_KEY);
    } else {
        site.cli("secret rotate-key").exits(0);
    }
    let gate = site.serve();
    let ops = gate.client("ops");
    assert_eq!(stored(&ops), before);
    assert_eq!(*ops.show_schedule(&schedule), *schedule);
    ops.schedule(request).replays(&schedule);
    ops.update_schedule(&schedule, json!({"every": "1s"}));
    site.shop.await_count(2);
    assert_eq!(site.shop.deliveries()[1].json(), refund(8)["body"]);
}

fn an_artifact_matches_its_checksum_until_retention_removes_it(site: Site) {
    let mut site = with_admins(site);
    site.shop.always(Reply::json(200, json!({"note": "\u{202e}backwards"})));
    let gate = site.serve();
    let ops = gate.client("ops");
    let run = ops.first_firing(&ops.schedule_soon(refunding(json!({}))));
    let later = ops.schedule(refunding(json!({"every": "1h"})));
    let show = format!("run show {} --artifact result", run.id());
    let digest = Sha256::digest(gate.cli("ops", &show).exits(0).stdout);
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(run.text("/artifacts/0/sha256"), digest);

    site.edit(json!({"retention": "300ms"}));
    let gate = site.revise(gate);
    let (ops, path) = (gate.client("ops"), format!("/v1/runs/{}", run.id()));
    let artifact = format!("{path}/artifacts/result");
    eventually("it is removed", || (ops.get(&artifact).status == 404).then_some(()));
    let old = ops.get(&path);
    assert_eq!((old.text("/state"), &old["output"]), ("succeeded", &json!(null)));
    assert_eq!(ops.show_schedule(&later)["arguments"], refund(7));
}
