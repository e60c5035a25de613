//! `approve` with no id, and the beginning of an id in place of the whole.

use serde_json::json;

use crate::harness::{REFUND, Reply, Site, refund};
use crate::plans::{amounts, refunds, submit};

/// The arguments of the command in the row that has `words`, after the option that names the gate.
#[track_caller]
fn command_for(list: &str, words: &str) -> String {
    let row = list.lines().find(|row| row.contains(words)).unwrap_or_else(|| panic!("{list}"));
    row.strip_prefix("effectgate ")
        .unwrap()
        .splitn(3, ' ')
        .nth(2)
        .unwrap()
        .split("  ")
        .next()
        .unwrap()
        .to_owned()
}

#[test]
fn each_row_has_the_command_that_decides_it_here_and_from_afar() {
    let site = Site::new();
    assert_eq!(site.cli("approve").exits(0).stdout, "Nothing is waiting.\n");
    let gate = site.serve();
    site.shop.always(Reply::hang_up());
    gate.client("trusted").call(REFUND, refund(5)).is("unknown", "sent_outcome_unknown");
    site.shop.always(Reply::json(200, json!({})));
    let agent = gate.client("support");
    let [_, other] = [7, 8].map(|amount| agent.call(REFUND, refund(amount)).held());
    agent.call("gate_ask", json!({"question": "Which\u{1b}[2J?"})).held();
    submit(&gate, &refunds([1, 2], json!({}))).plan_is("pending");

    let list = site.cli("approve").exits(0).stdout;
    let rows = |list: &str, start: String| -> Vec<String> {
        list.lines().skip(1).map(|row| row.strip_prefix(&start).unwrap().to_owned()).collect()
    };
    let from_afar = gate.cli("ops", "approve").exits(0).stdout;
    assert_eq!(
        rows(&from_afar, format!("effectgate --url http://{} ", gate.address)),
        rows(&list, format!("effectgate --config {} ", site.path("effectgate.yaml").display()))
    );
    assert!(list.lines().count() == 6 && !list.contains('\u{1b}'), "{list}");
    assert_eq!(gate.cli("outsider", "approve").exits(0).stdout, "Nothing is waiting.\n");
    assert_eq!(site.cli("approve --json").json()["plans"][0]["steps"], 2);

    gate.cli("ops", &command_for(&list, "amount=7")).exits(0);
    gate.cli("ops", &command_for(&list, "Which")).exits(0);
    site.cli(&command_for(&list, "2 calls: shop_create_refund")).exits(0);
    site.cli(&command_for(&list, "amount=5").replace("|did_not_happen", "")).exits(0);
    let short = command_for(&list, "amount=8").replace("approve ", "");
    gate.cli("outsider", &format!("show {short}")).exits(1);
    gate.cli("support", &format!("wait call_{short} --timeout 0")).exits(3);
    assert_eq!(site.cli(&format!("reject {short} --json")).exits(0).json()["id"], other.id());

    assert_eq!(amounts(&site), [5, 7, 1, 2]);
    assert_eq!(site.cli("approve").exits(0).stdout, "Nothing is waiting.\n");
}

#[test]
fn a_beginning_that_several_ids_have_decides_nothing_even_if_only_one_still_waits() {
    let site = Site::new();
    let gate = site.serve();
    let [first, second] = [7, 8].map(|it| gate.client("support").call(REFUND, refund(it)).held());
    site.cli(&format!("cancel {}", &first.id()[5..])).exits(0);
    for line in ["approve 0 --yes", "reject call_0", "cancel 0", "show 0"] {
        let said = site.cli(line).exits(2).stderr;
        assert!(said.contains(first.id()) && said.contains(second.id()), "{said}");
    }
    for id in ["f", "call_", "xyz", &"f".repeat(31)] {
        assert!(site.cli(&format!("approve {id}")).exits(1).stderr.contains("not_found"));
    }
    // A script whose variable is empty must not take a list for an approval.
    site.cli("approve --yes").exits(2);
    for run in [site.cli("approve "), gate.cli("ops", "approve ")] {
        assert!(run.exits(2).stderr.contains("that is no call's id"));
    }
    site.cli("approve --uses 3").exits(2);
    gate.client("ops").show(second.id()).held();
    assert_eq!(site.shop.count(), 0);
}
