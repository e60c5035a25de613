"""`/metrics`, read by Prometheus's own parser."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.process import eventually
from support.shop import SILENT_ORDER, run_shop
from support.web import exchange

PUBLIC = {"public": True}


@pytest.fixture
def shop(gate):
    with run_shop(gate, confirms=False, metrics=PUBLIC) as shop:
        yield shop


def scrape(shop):
    status, body = exchange(f"{shop.url}/metrics", {})
    assert status == 200
    return body.decode()


def value(shop, name, **labels):
    families = text_string_to_metric_families(scrape(shop))
    samples = [sample for family in families for sample in family.samples]
    return sum(
        sample.value
        for sample in samples
        if sample.name == f"effectgate_{name}" and labels.items() <= sample.labels.items()
    )


def test_the_counts_agree_with_the_upstream(shop):
    shop.call("shop_get_order", {"id": "A-1"})
    _, lost, done = shop.refund("A-2"), shop.refund(SILENT_ORDER), shop.refund("A-1")
    shop.approve(lost)
    shop.approve(done)
    assert shop.ended(done)["state"] == "succeeded"
    eventually(lambda: shop.now(lost)["state"] == "unknown")
    assert shop.refund("A-2")["replayed"]
    bearer = {"Authorization": f"Bearer {shop.tokens['support']}"}
    assert exchange(f"{shop.url}/v1/calls", bearer, b'{"tool": "shop_none"}')[0] == 404
    assert exchange(f"{shop.url}/v1/plans", bearer, b'{"calls": [{"tool": "none"}]}')[0] == 404
    assert exchange(f"{shop.url}/v1/calls", {"Authorization": "Bearer wrong"})[0] == 401

    assert value(shop, "upstream_seconds_count", effect="write") == len(shop.received) == 2
    assert value(shop, "upstream_seconds_count", effect="read") == 1
    assert value(shop, "calls_total", origin="rest", state="pending", replayed="false") == 3
    assert value(shop, "calls_total", replayed="true") == 1
    assert value(shop, "refusals_total", code="unknown_tool") == 2
    assert value(shop, "refusals_total", code="unauthenticated") == 1
    assert value(shop, "events_total", action="approved") == 2
    assert value(shop, "events_total", action="unknown") == 1
    eventually(lambda: value(shop, "open_calls", state="unknown") == 1)
    assert value(shop, "open_calls", state="pending") == 1
    assert value(shop, "open_calls") == 2
    assert value(shop, "ready") == value(shop, "build_info") == 1


def test_a_stranger_learns_no_name(shop):
    shop.ended(shop.approve(shop.refund("A-1")))
    text = scrape(shop)
    assert "effectgate_calls_total" in text
    assert [name for name in ["shop", "support", "bob", "default", "A-1"] if name in text] == []


def test_by_default_only_an_admin_reads_them(gate):
    approvers = {
        "alice": {"token": {"env": "ALICE"}},
        "bob": {"token": {"env": "BOB"}, "admin": True},
    }
    with run_shop(gate, approvers=approvers) as shop:
        tokens = ["", *(shop.tokens[name] for name in ["support", "alice", "bob"])]
        asked = [{}, *({"Authorization": f"Bearer {token}"} for token in tokens)]
        answers = [exchange(f"{shop.url}/metrics", headers) for headers in asked]
        assert [status for status, _ in answers] == [401] * 4 + [200]
        assert [b"effectgate_ready" in body for _, body in answers] == [False] * 4 + [True]
        assert b"metrics.token" in answers[0][1]


def test_with_a_token_of_their_own_they_are_kept_from_agents_and_approvers(gate):
    gate.env["METRICS"] = "a-token-for-prometheus"
    with run_shop(gate, metrics={"token": {"env": "METRICS"}}) as shop:
        tokens = [*shop.tokens.values(), "", gate.env["METRICS"]]
        asked = [{"Authorization": f"Bearer {token}"} for token in tokens]
        statuses = [exchange(f"{shop.url}/metrics", headers)[0] for headers in [{}, *asked]]
        assert statuses == [401] * 5 + [200]
        assert exchange(f"{shop.url}/v1/calls", asked[-1])[0] == 401


def test_writes_that_a_restore_has_held_show(gate):
    with run_shop(gate, metrics=PUBLIC) as shop:
        assert value(shop, "writes_held") == 0
        gate.run("backup", str(gate.folder / "backup.db"))
    gate.run("restore", str(gate.folder / "backup.db"), "--replace")
    with run_shop(gate, metrics=PUBLIC) as shop:
        assert (value(shop, "writes_held"), value(shop, "ready")) == (1, 1)
