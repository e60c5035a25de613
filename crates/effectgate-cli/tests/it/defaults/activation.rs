//! A configuration becomes active only on purpose, and the audit log says who changed what.

use effectgate::{Config, Gate};
use serde_json::{Value, json};

use crate::harness::{
    Client, Era, Process, REFUND, Reply, Run, Server, Site, Sql, Upstream, effectgate, eventually,
    on_both_databases, on_postgres, refund,
};

on_both_databases!(
    looking_with_a_draft_disturbs_neither_the_gate_nor_its_held_calls,
    looking_activates_nothing_even_in_a_new_database,
    a_draft_does_not_describe_a_held_call_or_take_its_notice,
    a_command_that_needs_the_configuration_refuses_a_changed_file_and_names_activate,
    deciding_and_revoking_work_while_the_file_is_being_edited,
    an_approval_is_never_sent_or_cancelled_under_a_changed_file,
    activate_shows_what_changes_and_which_calls_it_cancels,
    an_activation_is_logged_with_names_and_no_values_or_not_made_at_all,
    a_configuration_that_was_stored_without_names_is_not_compared_with,
);

on_postgres!(a_node_that_starts_on_a_draft_sends_no_notice_by_it);

const NOT_ACTIVE: &str = "is not the active configuration";

fn deny_all() -> Value {
    json!({"policy": [{"name": "freeze", "decision": "deny"}]})
}

/// The `why` of each activation in the audit log.
fn activations(site: &Site) -> Vec<String> {
    let export = site.cli("audit export").exits(0).stdout;
    let entries = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let entries = entries.filter(|entry| entry["action"] == "activated");
    entries.map(|entry| entry["why"].as_str().unwrap().to_owned()).collect()
}

/// What an activation's entry says after the occasion and the user.
fn changes(why: &str) -> Vec<&str> {
    why.split_once(": ").unwrap().1.split("; ").collect()
}

#[track_caller]
fn names_activate(run: &Run) {
    let says = |words| run.screen().contains(words);
    assert!(says(NOT_ACTIVE) && says("`effectgate activate`"), "{run:#?}");
}

/// Expects that the gate still takes calls under the configuration that it started with.
#[track_caller]
fn is_undisturbed(gate: &Server) {
    gate.client("trusted").call(REFUND, refund(999)).succeeded();
}

fn looking_with_a_draft_disturbs_neither_the_gate_nor_its_held_calls(mut site: Site) {
    let gate = site.serve();
    let agent = gate.client("support");
    let held = [1, 2, 3, 4, 5].map(|amount| agent.call(REFUND, refund(amount)).held());
    // The draft lies beside the gate's own file.
    let own = site.read("effectgate.yaml");
    site.edit(deny_all());
    site.write("draft.yaml", &site.read("effectgate.yaml"));
    site.write("effectgate.yaml", &own);
    let on_draft = |line: &str| {
        let mut command = effectgate();
        command.envs(site.env.clone()).current_dir(site.path("")).args(["--config", "draft.yaml"]);
        Process::run(command.args(line.split(' '))).exits(0)
    };

    let listed = on_draft("--json calls --state pending");
    assert_eq!(listed.json()["calls"].as_array().unwrap().len(), 5);
    assert!(listed.stderr.contains("added rule freeze"), "{listed:#?}");
    let show = format!("show {}", held[0].id());
    let of_the_record = "calls,--agent support calls,plan list,grant list,grant budgets,pin list,\
        tenant list,token list,secret list,run list,schedule list,audit export,audit verify";
    of_the_record.split(',').chain([&*show]).for_each(|line| names_activate(&on_draft(line)));
    site.write("cases.yaml", "[{tool: shop_get_order, arguments: {id: o1}, expect: deny}]");
    let of_the_file = "tools,search refund,describe shop_get_order,doctor,policy replay,\
        policy test cases.yaml,backup copy.db";
    of_the_file.split(',').for_each(|line| drop(on_draft(line)));

    held.iter().for_each(|call| drop(agent.show(call.id()).held()));
    is_undisturbed(&gate);
    assert_eq!((activations(&site).len(), site.shop.count()), (1, 1));
}

fn looking_activates_nothing_even_in_a_new_database(mut site: Site) {
    let looked = site.cli("calls").exits(0);
    assert!(!looked.stderr.contains(NOT_ACTIVE), "{looked:#?}");
    site.cli_fed("secret set shop", "a-value-for-later").exits(0);
    assert_eq!(activations(&site), [""; 0]);

    // So the first command that needs a configuration still finds the database new.
    site.edit(json!({"agents": {"rival": null}}));
    site.cli("--agent support call shop_create_refund body.amount=1").exits(3);
    let [first] = &activations(&site)[..] else { panic!("not one activation") };
    assert!(first.starts_with("command start, as uid "), "{first}");
    assert_eq!(
        changes(first),
        [
            "the first configuration of this database",
            "has source shop",
            "has agent support",
            "has agent trusted",
            "has approver ops",
            "has approver outsider",
        ]
    );
}

/// Holds a call whose notice is still owed, because the only gate has been killed before it got through.
fn hold_with_a_notice_owed(site: &mut Site, sql: Sql<'_>) -> String {
    let away = Upstream::up();
    away.always(Reply::json(503, json!({})));
    site.edit(json!({"notify": [{"slack": {"env": "CHANNEL"}}]}));
    site.set_env("CHANNEL", away.url());
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(1)).held();
    away.await_count(1);
    gate.kill();
    sql("UPDATE calls SET notice = 0");
    held.id().to_owned()
}

fn a_draft_does_not_describe_a_held_call_or_take_its_notice(mut site: Site, sql: Sql<'_>) {
    let id = hold_with_a_notice_owed(&mut site, sql);
    site.edit(json!({"notify": [{"slack": {"env": "CHANNEL"}, "tenants": ["other"]}]}));
    site.cli("calls").exits(0);
    site.edit_source(json!({"url": "https://elsewhere.invalid"}));

    let shown = site.cli(&format!("--json show {id}")).exits(0);
    assert_eq!(shown.json()["state"], "pending");
    assert!(shown.stdout.contains(&site.shop.url()), "{shown:#?}");
    assert!(!shown.stdout.contains("elsewhere"), "{shown:#?}");
    assert_eq!(sql("SELECT count(*) FROM calls WHERE notice IS NOT NULL"), Some(1));
}

fn a_node_that_starts_on_a_draft_sends_no_notice_by_it() {
    let (mut site, _database) = Site::on_postgres();
    let (right, wrong) = (Upstream::up(), Upstream::up());
    let channel = |name| json!({"notify": [{"slack": {"env": name}}]});
    site.set_env("RIGHT", right.url());
    site.set_env("WRONG", wrong.url());
    site.edit(channel("RIGHT"));
    let active = site.serve();
    site.edit(channel("WRONG"));
    site.edit(deny_all());
    let drafts = [site.serve(), site.serve()];

    (1..=8).for_each(|n| drop(active.client("support").call(REFUND, refund(n)).held()));
    eventually("every notice", || (right.count() + wrong.count() == 8).then_some(()));
    drop(drafts.map(Server::stop));
    assert_eq!(wrong.count(), 0);
}

fn a_command_that_needs_the_configuration_refuses_a_changed_file_and_names_activate(
    mut site: Site,
) {
    let gate = site.serve();
    let held = gate.client("support").call(REFUND, refund(1)).held();
    site.edit(json!({"agents": {"support": {"level": "high"}}}));
    site.write(
        "plan.json",
        &json!({"calls": [{"tool": REFUND, "arguments": refund(2)}]}).to_string(),
    );

    let plan = format!("--agent support plan submit {}", site.path("plan.json").display());
    for line in [
        "--agent support call shop_create_refund body.amount=2",
        "--agent support call shop_get_order id=o1",
        &plan,
        "token create agent support",
        "run start support anything",
        "schedule create support --every 1h --tool shop_get_order",
        "secret login shop",
    ] {
        let refused = site.cli(line).exits(1);
        names_activate(&refused);
        assert!(refused.stderr.contains("changed agent support (level)"), "{refused:#?}");
    }
    assert_eq!((site.shop.connections(), activations(&site).len()), (0, 1));
    gate.client("support").show(held.id()).held();
    gate.client("support").call(REFUND, refund(2)).held();

    site.cli("activate --yes").exits(0);
    site.cli("--agent support call shop_create_refund body.amount=3").exits(0);
}

fn deciding_and_revoking_work_while_the_file_is_being_edited(mut site: Site) {
    let gate = site.serve();
    let agent = gate.client("support");
    let [approved, rejected, left] = [1, 2, 3].map(|n| agent.call(REFUND, refund(n)).held());
    let token = site.cli("--json token create agent temp").exits(0).json();
    let elsewhere = Upstream::up();
    site.edit(deny_all());
    site.edit_source(json!({"url": elsewhere.url()}));

    for line in [
        format!("approve {}", approved.id()),
        format!("reject {}", rejected.id()),
        format!("token revoke {}", token["id"].as_str().unwrap()),
        "login".to_owned(),
    ] {
        names_activate(&site.cli(&line).exits(0));
    }
    assert_eq!(site.shop.delivered_calls(), [approved.id()]);
    assert_eq!(elsewhere.connections(), 0);
    agent.show(rejected.id()).is("rejected", "not_sent");
    agent.show(left.id()).held();
    let bearer = format!("Bearer {}", token["token"].as_str().unwrap());
    let revoked = Client::anonymous(gate.address).with("authorization", bearer);
    eventually("the revocation", || (revoked.get("/v1/calls").status == 401).then_some(()));
    is_undisturbed(&gate);
}

fn an_approval_is_never_sent_or_cancelled_under_a_changed_file(mut site: Site) {
    let held = site.cli("--json --agent support call shop_create_refund body.amount=1").exits(3);
    let id = held.json()["id"].as_str().unwrap().to_owned();
    // No gate is running, and the draft would deny the call.
    site.edit(deny_all());
    let approved = site.cli(&format!("--json approve {id} --wait 1s")).exits(3);
    names_activate(&approved);
    assert_eq!(approved.json()["state"], "ready");
    // This one would send it as it is.
    site.edit(json!({"policy": [{"tools": ["shop_get_order"], "decision": "deny"}]}));
    site.cli(&format!("wait {id} --timeout 1s")).exits(3);
    assert_eq!(site.shop.connections(), 0);

    site.edit(json!({"policy": null}));
    site.cli(&format!("wait {id}")).exits(0);
    assert_eq!(site.shop.delivered_calls(), [id]);
}

fn activate_shows_what_changes_and_which_calls_it_cancels(mut site: Site) {
    let gate = site.serve();
    let agent = gate.client("support");
    let [small, large, larger] = [7, 700, 7000].map(|n| agent.call(REFUND, refund(n)).held());
    let over = |most| json!({"policy": [{"when": format!("args.body.amount > {most}"), "decision": "deny"}]});

    site.edit(over(1000));
    let shown = site.cli("activate").exits(0).stdout;
    for words in ["added rule 1", larger.id(), "the call is now denied"] {
        assert!(shown.contains(words), "no `{words}` in {shown}");
    }
    assert!(!shown.contains(large.id()), "{shown}");

    site.edit(over(100));
    let done = site.cli("--json activate --yes").exits(0).json();
    let edit = json!({"change": "changed", "kind": "rule", "name": "1", "keys": ["when"]});
    assert_eq!((&done["active"], &done["changes"]), (&json!(true), &json!([edit])));
    let cancelled: Vec<_> =
        done["cancelled"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
    assert_eq!(cancelled, [large.id()]);
    let state = |id| site.cli(&format!("--json show {id}")).json()["state"].take();
    assert_eq!(
        [small.id(), large.id(), larger.id()].map(state),
        ["pending", "cancelled", "cancelled"]
    );

    assert_eq!(site.cli("--json activate").exits(0).json()["changed"], false);
    assert_eq!(activations(&site).len(), 3);
}

fn an_activation_is_logged_with_names_and_no_values_or_not_made_at_all(
    mut site: Site,
    sql: Sql<'_>,
) {
    let rules = [
        json!({"tools": ["shop_get_order"], "decision": "ask"}),
        json!({"name": "cap", "decision": "allow"}),
    ];
    site.edit(json!({"policy": rules, "approvers": {"ops": {"admin": true}}}));
    site.describe(
        json!({"/a": {"get": {"operationId": "getOrder"}}, "/b": {"post": {"operationId": "b"}}}),
    );
    site.cli("activate").exits(0);

    site.describe(
        json!({"/a": {"get": {"operationId": "getOrder"}}, "/c": {"post": {"operationId": "c"}}}),
    );
    site.edit_source(
        json!({"user_agent": "a-private-value", "tools": {"getOrder": {"level": "high"}}}),
    );
    site.add_source("depot", json!({}));
    site.edit(json!({
        "agents": {"rival": null, "support": {"level": "low"}, "intern": {}},
        "approvers": {"outsider": null},
        // The first rule only moves.
        "policy": [{"agents": ["intern"], "decision": "deny"}, rules[0], {"name": "cap", "decision": "ask"}],
    }));

    // If the entry cannot be written, the configuration does not become active.
    sql("ALTER TABLE audit RENAME COLUMN entry TO broken");
    assert_ne!(site.cli("activate").code, Some(0));
    sql("ALTER TABLE audit RENAME COLUMN broken TO entry");
    names_activate(&site.cli("calls").exits(0));

    site.cli("activate").exits(0);
    let why = activations(&site).remove(1);
    assert!(why.starts_with("activate, as uid "), "{why}");
    assert_eq!(
        changes(&why),
        [
            "changed source shop (openapi, tools, user_agent)",
            "added source depot",
            "removed tool shop_b",
            "added tool shop_c",
            "changed tool shop_get_order",
            "changed agent support (level)",
            "added agent intern",
            "removed agent rival",
            "removed approver outsider",
            "added rule 1",
            "changed rule cap (decision)",
        ]
    );
    assert_eq!(sql("SELECT count(*) FROM settings WHERE value LIKE '%a-private-value%'"), Some(0));
    site.cli("audit verify").exits(0);
    // The entry names every tenant's agents.
    let gate = site.serve();
    assert_eq!(gate.client("ops").get("/v1/audit")["entries"], json!([]));
}

/// Leaves of the active configuration only its digest, as format 1 does.
fn forget_names(sql: Sql<'_>) {
    sql("DELETE FROM settings WHERE name = 'outline'");
    sql(r#"UPDATE settings SET value = replace(value, '"has_outline":true,', '')"#);
}

fn a_configuration_that_was_stored_without_names_is_not_compared_with(
    mut site: Site,
    sql: Sql<'_>,
) {
    site.cli("activate").exits(0);
    forget_names(sql);
    site.edit(deny_all());
    let shown = site.cli("activate").exits(0).stdout;
    let why = activations(&site).remove(1);
    for text in [shown, why] {
        assert!(text.contains("is not known") && text.contains("has rule freeze"), "{text}");
        assert!(!text.contains("added"), "{text}");
    }

    // A start on the same configuration learns its names, and is no change.
    forget_names(sql);
    site.serve().stop();
    site.edit(json!({"policy": null}));
    site.cli("activate").exits(0);
    let all = activations(&site);
    assert_eq!((all.len(), changes(&all[2])), (3, vec!["removed rule freeze"]));
}

#[test]
fn starting_and_reloading_on_sqlite_are_logged_as_such_when_they_change_something() {
    let mut site = Site::new();
    site.serve().stop();
    let mut gate = site.serve();
    site.edit(deny_all());
    gate.process.signal("HUP");
    gate.process.watch("the reload", |it| it.stderr().contains("reloaded").then_some(()));
    gate.stop();
    site.edit(json!({"policy": null}));
    let _client = site.mcp("support", Era::Modern);

    let all = eventually("three entries", || Some(activations(&site)).filter(|it| it.len() >= 3));
    let occasions: Vec<_> = all.iter().map(|why| why.split_once(',').unwrap().0).collect();
    assert_eq!(occasions, ["serve start", "serve reload", "mcp start"]);
    assert_eq!(
        [changes(&all[1]), changes(&all[2])],
        [["added rule freeze"], ["removed rule freeze"]]
    );
}

#[test]
fn a_library_gate_logs_its_start_its_reload_and_its_activation() {
    let mut site = Site::new();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let config = Config::load(site.path("effectgate.yaml")).unwrap();
        let gate = Gate::open(config).await.unwrap();
        site.edit(deny_all());
        gate.reload().await.unwrap();
        // Another file takes over, which this gate's own does not match.
        let own = site.read("effectgate.yaml");
        let other = own.replace("freeze", "thaw");
        site.write("other.yaml", &other);
        Gate::open(Config::load(site.path("other.yaml")).unwrap()).await.unwrap().close().await;
        gate.activate().await.unwrap();
        gate.close().await;
    });
    let all = activations(&site);
    let occasions: Vec<_> = all.iter().map(|why| why.split_once(',').unwrap().0).collect();
    assert_eq!(occasions, ["library start", "library reload", "library start", "library activate"]);
    assert_eq!(changes(&all[3]), ["added rule freeze", "removed rule thaw"]);
}
