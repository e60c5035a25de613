//! Nothing that is written in a guarded project changes what the gate allows or runs until a person accepts it.

mod downloads;
mod files;
mod folders;
mod programs;
mod record;

use serde_json::{Value, json};

use crate::harness::{
    Era, Process, REFUND, Run, Site, effectgate, eventually, meta, refund, state_home,
};

const NOTE: &str = "The accepted copy is in use; `effectgate activate` shows the change.";
const FILE: &str = "effectgate.yaml";
const HELD_CALL: &str = "--agent support call shop_create_refund body.amount=1";

/// Guards the site's file as it is. `activate` does so for a file whose data folder says that it is guarded.
fn guard(site: &Site) {
    let file = site.path("effectgate.yaml").canonicalize().unwrap();
    site.write(".effectgate/guarded-by", file.to_str().unwrap());
    site.cli("activate").exits(0);
}

fn guarded(patch: Value) -> Site {
    let site = Site::with(patch);
    guard(&site);
    site
}

/// Runs a command on another file than the site's own.
fn on(site: &Site, file: impl AsRef<std::ffi::OsStr>, line: &str) -> Run {
    let mut command = effectgate();
    Process::run(command.envs(site.env.clone()).arg("--config").arg(file).args(line.split(' ')))
}

fn raise_level() -> Value {
    json!({"agents": {"support": {"level": "high"}}})
}

#[track_caller]
fn says(run: &Run, words: &[&str]) {
    words.iter().for_each(|it| assert!(run.screen().contains(it), "no {it:?} in {run:#?}"));
}

/// Expects that a command and a newly started gate both hold `support`'s writes, and say why.
#[track_caller]
fn still_holds(site: &Site) {
    says(&site.cli(HELD_CALL).exits(3), &[NOTE]);
    let gate = site.serve();
    gate.client("support").call(REFUND, refund(2)).held();
    says(&gate.stop(), &[NOTE]);
    assert_eq!(site.shop.count(), 0);
}

#[test]
fn a_raised_level_waits_for_activate_through_a_reload_and_a_restart() {
    let mut site = guarded(json!({}));
    assert_eq!(site.cli("calls").exits(0).stderr, "");
    let mut gate = site.serve();
    site.edit(raise_level());

    gate.process.signal("HUP");
    gate.process.watch("the reload", |it| it.stderr().contains("reloaded").then_some(()));
    assert!(gate.process.stderr().contains("the accepted copy stays in use"));
    gate.client("support").call(REFUND, refund(3)).held();
    still_holds(&site);
    assert_eq!(meta(&site.mcp("support", Era::Legacy).call(REFUND, refund(4)))["state"], "pending");

    let shown = site.cli("activate").exits(0);
    says(
        &shown,
        &["-      \"level\": \"safe\"", "+      \"level\": \"high\"", "agent support (level)"],
    );
    let agent = gate.client("support");
    eventually("the gate to take it up", || {
        (agent.preview(REFUND, refund(5))["decision"] == "allow").then_some(())
    });
    agent.call(REFUND, refund(5)).succeeded();
    assert_eq!(site.shop.count(), 1);
    assert_eq!(site.cli("calls").exits(0).stderr, "");
}

#[test]
fn an_edit_to_data_is_neither_opened_nor_made_until_it_is_accepted() {
    let mut site = guarded(json!({}));
    site.edit(json!({"data": "elsewhere", "agents": {"support": {"level": "high"}}}));
    still_holds(&site);
    says(&site.cli("policy replay").exits(0), &["2 of 2 stored calls"]);
    site.cli("doctor").exits(0);
    assert!(!site.path("elsewhere").exists());

    says(
        &site.cli("activate").exits(0),
        &["+  \"data\": \"elsewhere\"", "Its data folder becomes"],
    );
    site.cli(HELD_CALL).exits(0);
    assert!(site.path("elsewhere/effectgate.db").exists());
}

#[test]
fn settings_outside_the_revision_are_shown_with_their_values_and_escaped() {
    let site = guarded(json!({}));
    let edited = site.read("effectgate.yaml").replace("127.0.0.1:0", "0.0.0.0:0");
    site.write("effectgate.yaml", &format!("# fine\u{202e}\r# forged\n{edited}"));
    let shown = site.cli("--json activate").exits(0);
    says(&shown, &["+  \"listen\": \"0.0.0.0:0\""]);
    assert!(!shown.screen().contains(['\u{202e}', '\r']), "{shown:#?}");
    assert!(shown.stderr.lines().any(|it| it.starts_with("  +# fine") && it.ends_with("forged")));
    assert_eq!(shown.json()["changed"], true);
    assert_eq!(site.cli("--json activate").exits(0).json()["changed"], false);
}

#[test]
fn a_file_that_is_only_saved_again_has_not_changed() {
    let site = guarded(json!({}));
    let resaved = format!("\u{feff}{}", site.read("effectgate.yaml").replace('\n', "\r\n"));
    site.write("effectgate.yaml", &resaved);
    site.write("shop.yaml", &site.read("shop.yaml"));
    assert_eq!(site.cli(HELD_CALL).exits(3).stderr.matches(NOTE).count(), 0);
}

#[test]
fn doctor_and_the_policys_tests_try_the_draft_and_other_commands_use_the_accepted_copy() {
    let mut site = guarded(json!({}));
    site.edit(json!({"policy": [{"name": "freeze", "decision": "deny"}, {"tools": ["shop_nope"], "decision": "deny"}]}));
    site.write("cases.yaml", "[{tool: shop_get_order, arguments: {id: o1}, expect: deny}]");
    let cases = format!("policy test {}", site.path("cases.yaml").display());
    says(&site.cli(&cases).exits(0), &["1 passed", "as it is now"]);
    says(&site.cli("doctor").exits(0), &["shop_nope", "as it is now"]);
    let preview = site.cli("--json --agent support preview shop_get_order id=o1").exits(0);
    assert_eq!(preview.json()["decision"], "allow");
    assert_eq!(preview.stderr.matches(NOTE).count(), 1);
}

#[test]
fn activate_changes_nothing_if_it_cannot_write_the_accepted_copy() {
    let mut site = guarded(json!({}));
    site.edit(json!({"agents": {"support": {"level": "high"}}, "data": "elsewhere"}));
    // As in a sandbox, nothing can be written in the state folder. A limit on the size of files holds for root too.
    let mut limited = site.in_shell("trap '' XFSZ; ulimit -f 0; exec \"$@\"", "activate --yes");
    says(&Process::run(&mut limited).exits(2), &["the accepted copy cannot be written"]);
    assert!(!site.path("elsewhere").exists());
    still_holds(&site);
}

#[test]
fn a_file_that_is_not_guarded_needs_no_state_folder() {
    let mut site = Site::new();
    site.cli("activate").exits(0);
    assert_eq!(state_home().path().read_dir().unwrap().count(), 0);

    site.set_env("XDG_STATE_HOME", "/dev/null");
    site.edit(raise_level());
    site.serve().client("support").call(REFUND, refund(1)).succeeded();
    assert_eq!(site.shop.count(), 1);
}
