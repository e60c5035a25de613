//! A restore brings no ended token back to life.

use serde_json::json;

use super::{Holder, audited, signed_in};
use crate::harness::{Client, Site, Sql, on_both_databases};

on_both_databases!(
    tokens_wait_for_the_release_and_revocations_carry_over,
    on_a_new_machine_the_operator_revokes_before_the_release,
    a_revocation_outlasts_the_restore_of_a_backup_from_before_its_token,
    tokens_that_cannot_be_read_stand_in_the_way_of_no_restore
);

fn back_up(site: &Site, name: &str) -> String {
    let file = site.path(name).display().to_string();
    site.cli(&format!("backup {file}")).exits(0);
    file
}

fn status(client: &Client) -> u16 {
    client.get("/v1/calls").status
}

fn tokens_wait_for_the_release_and_revocations_carry_over(site: Site) {
    let gate = site.serve();
    let [agent, admin, expired, kept] = ["agent bot", "admin gone", "approver late", "admin kept"]
        .map(|token| Holder::from_operator(&site, &gate, token));
    let link = kept.post("/v1/login", "{}");
    let file = back_up(&site, "gate.backup");
    agent.revoke(&site);
    admin.revoke(&site);
    site.cli(&format!("token expire {}", expired.id)).exits(0);
    gate.stop();

    site.cli(&format!("restore {file} --replace")).exits(0);
    let gate = site.serve();
    let statuses = || [&agent, &admin, &expired, &kept].map(|it| status(&it.at(&gate)));
    assert_eq!(statuses(), [401; 4]);
    kept.at(&gate).get("/v1/calls").saying("restored");
    let link = link.text("/url").split_once('#').unwrap().1;
    for proof in [json!({"token": kept.secret}), json!({"link": link})] {
        Client::anonymous(gate.address).post("/session", proof).refused(401, "unauthenticated");
    }
    assert_eq!(status(&gate.client("ops")), 200);
    assert_eq!(status(&Holder::from_operator(&site, &gate, "approver fresh")), 200);

    site.cli("restore --release").exits(0);
    assert_eq!(statuses(), [401, 401, 401, 200]);
    assert_eq!(status(&signed_in(&gate, json!({"token": kept.secret}))), 200);
    let new_admin = json!({"role": "admin", "name": "back"});
    admin.at(&gate).post("/v1/tokens", new_admin).refused(401, "unauthenticated");
    let (restored, released) = (audited(&site, "restored"), audited(&site, "released"));
    assert_eq!((restored.len(), released.len(), &restored[0]["by"]), (1, 1, &json!("operator")));
    assert!(restored[0]["why"].as_str().unwrap().ends_with("carried over: 3"), "{restored:?}");
    site.cli("audit verify").exits(0);
}

fn on_a_new_machine_the_operator_revokes_before_the_release(kind: &str) {
    let ((old, _old), (new, _new)) = (Site::on(kind), Site::on(kind));
    let gate = old.serve();
    let [gone, kept] = ["admin gone", "agent bot"].map(|it| Holder::from_operator(&old, &gate, it));
    let file = back_up(&old, "gate.backup");
    if kind == "sqlite" {
        new.write(".effectgate/master.key", &old.read(".effectgate/master.key"));
    }
    new.cli(&format!("restore {file}")).exits(0);
    new.cli("activate").exits(0);
    let gate = new.serve();
    assert_eq!([&gone, &kept].map(|it| status(&it.at(&gate))), [401, 401]);
    assert_eq!(new.cli("token list").exits(0).stdout.matches("suspended").count(), 2);
    gone.revoke(&new);
    new.cli("restore --release").exits(0);
    assert_eq!([&kept, &gone].map(|it| status(&it.at(&gate))), [200, 401]);
}

fn a_revocation_outlasts_the_restore_of_a_backup_from_before_its_token(site: Site) {
    let gate = site.serve();
    let older = back_up(&site, "older.backup");
    let gone = Holder::from_operator(&site, &gate, "admin gone");
    let newer = back_up(&site, "newer.backup");
    gone.revoke(&site);
    gate.stop();
    for file in [older, newer] {
        site.cli(&format!("restore {file} --replace")).exits(0);
    }
    site.cli("restore --release").exits(0);
    assert_eq!(status(&gone.at(&site.serve())), 401);
}

fn tokens_that_cannot_be_read_stand_in_the_way_of_no_restore(site: Site, sql: Sql<'_>) {
    site.cli("token create admin pat").exits(0);
    let file = back_up(&site, "gate.backup");
    sql("UPDATE directory SET record = 'damaged'");
    let restored = site.cli(&format!("restore {file} --replace")).exits(0);
    assert!(restored.stderr.contains("no revocation carries over"), "{restored:#?}");
    assert!(site.cli("token list").exits(0).stdout.contains("suspended"));
}
