"""`/openapi.json`: true of the gate, safe to fuzz, and fit for the gate itself to import."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.gate import Gate
from support.shop import run_shop
from support.web import exchange

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


@pytest.fixture
def shop(gate):
    approvers = {
        "alice": {"token": {"env": "ALICE"}, "admin": True, "manages_tenants": True},
        "bob": {"token": {"env": "BOB"}},
    }
    agents = {"support": {"token": {"env": "SUPPORT"}, "rate": "off", "schedules": True}}
    with run_shop(gate, approvers=approvers, agents=agents) as shop:
        yield shop


def description(shop):
    status, body = exchange(f"{shop.url}/openapi.json", {})
    assert status == 200
    return body


def real_ids(shop):
    """One of each kind, so that requests get further than `not_found`."""
    once = {"agent": "support", "tool": "shop_get_order", "arguments": {"id": "A-1"}}
    schedule = shop.ask("/v1/schedules", {**once, "every": "1h"}, by="alice")
    grant = {"uses": 1, "when": "args.body.order == 'none'"}
    shop.ended(shop.approve(shop.refund("A-1"), grant=grant))
    return {
        "calls": shop.refund("A-2")["id"],
        "plans": shop.plan("A-3", "A-4")["id"],
        "grants": shop.ask("/v1/grants")["grants"][0]["id"],
        "schedules": schedule["id"],
    }


@pytest.mark.parametrize("who", ["support", "alice"])
def test_schemathesis_finds_no_server_error_and_no_untrue_reply(gate, shop, who):
    settings = ['[parameters]\n"query.wait" = 0\n"path.name" = "shop_create_refund"']
    for kind, real in real_ids(shop).items():
        only = f'include-path-regex = "^/v1/{kind}/"'
        settings.append(f'[[operations]]\n{only}\nparameters = {{"path.id" = "{real}"}}')
    (gate.folder / "schemathesis.toml").write_text("\n".join(settings))

    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{shop.url}/openapi.json"]
    command += ["--url", shop.url, "--header", f"Authorization: Bearer {shop.tokens[who]}"]
    command += ["--checks", f"{CHECKS},response_schema_conformance", "--seed", "1"]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "15"]
    command += ["--suppress-health-check", "all", "--request-timeout", "60"]
    done = subprocess.run(
        command, cwd=gate.folder, env={}, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    operations = sum(len(methods) for methods in json.loads(description(shop))["paths"].values())
    assert f"Tested: {operations}" in done.stdout


def test_one_gate_imports_another_and_calls_through_it(binary, shop, tmp_path_factory):
    outer = Gate(binary, tmp_path_factory.mktemp("outer"))
    outer.configure("inner", description(shop), shop.url, shop.tokens["support"], level="high")
    paths = json.loads(description(shop))["paths"]

    listed = outer.cli("tools")
    assert listed["skipped"] == []
    assert len(listed["tools"]) == sum(len(methods) for methods in paths.values())

    refund = {"tool": "shop_create_refund", "arguments": {"body": {"order": "A-1", "amount": 4900}}}
    held = outer.cli("call", "inner_create_call", "--args", json.dumps({"body": refund}))
    inner = held["result"]["body"]
    assert (held["result"]["status"], inner["state"], shop.received) == (202, "pending", [])
    shop.approve(inner)
    ended = outer.cli("call", "inner_get_call", f"id={inner['id']}", "wait=30")
    assert (ended["result"]["body"]["state"], len(shop.received)) == ("succeeded", 1)
