"""Calls from under `exec`, and the gate that serves them."""

import base64
import json
import re
import secrets

import pytest

from support.process import eventually
from support.project import REFUND
from support.upstream import run_upstream

STATUS = "curl -s -o /dev/null -w '%{http_code}'"


@pytest.mark.parametrize("how", ["", "env -i SHOP=$SHOP", "no_proxy= NO_PROXY="])
def test_a_request_to_the_sources_own_url_is_held_and_sent_once(project, how):
    project.shop.answer = lambda request: (201, {"echo": request.headers["Authorization"]})
    refund = f"{how} {REFUND}"
    with project.shell() as shell:
        assert shell.ask(refund) == shell.ask(refund) == "428"
        [call] = project.pending()
        assert project.shop.received == []
        assert project.cli("approve", call["id"])["state"] == "succeeded"
        assert shell.ask(refund) == "201"
        assert project.credential not in shell.ask(f"{how} curl -s $SHOP/orders")
        account = shell.end()
    write, read = project.shop.received
    assert (write.route, write.json, read.route) == ("POST /refunds", {"amount": 7}, "GET /orders")
    assert write.headers["Authorization"] == f"Bearer {project.credential}"
    assert re.search(r"changed +shop_create_refund", account)


def test_on_postgres_the_databases_secrets_stay_outside(project, database):
    project.env |= {"DATABASE": database, "KEY": base64.b64encode(secrets.token_bytes(32)).decode()}
    project.config |= {"database": {"env": "DATABASE"}, "master_key": {"env": "KEY"}}
    project.save()
    with project.shell() as shell:
        assert shell.ask(f"echo $DATABASE$KEY; {REFUND}") == "428"
        project.cli("approve", project.pending()[0]["id"])
        assert re.search(r"changed +shop_create_refund", shell.end())
    assert len(project.shop.received) == 1


def test_the_agent_has_the_gates_interfaces_but_cannot_decide(project):
    with project.shell() as shell:
        call = json.loads(shell.ask("effectgate --json call shop_create_refund body.amount:=1"))
        assert call["state"] == "pending"
        for command in (f"approve -y {call['id']}", "login", "token create approver me"):
            assert shell.ask(f"effectgate {command} >&- 2>&-; echo $?") == "1"
        local = f"EFFECTGATE_URL= effectgate approve -y {call['id']} >&- 2>&- || echo no"
        assert shell.ask(local) == "no"
        assert shell.ask(f"{STATUS} $EFFECTGATE_URL/proxy/shop/orders") == "200"
        assert shell.ask(f"{STATUS} $EFFECTGATE_URL/metrics") == "404"
    assert [request.route for request in project.shop.received] == ["GET /orders"]


def test_only_a_loopback_port_in_pass_is_reached_and_a_source_wins(project):
    with run_upstream() as passed, run_upstream() as other:
        ports = [passed.server_port, project.shop.server_port]
        project.save(**{"pass": [f"localhost:{port}" for port in ports]})
        ways = ["curl -sf", "curl -sf --noproxy ''", "curl -sf --noproxy '' --proxytunnel"]
        reaching = [f"{way} {passed.url}/a" for way in ways]
        blocked = [f"{way} {url}/a" for way in ways for url in (other.url, project.shop.url)]
        assert project.which_work(*reaching, *blocked) == reaching
    assert [request.route for request in passed.received] == ["GET /a"] * 3
    assert other.received == project.shop.received == []
    on_record = [(it["action"], it["why"]) for it in project.audit() if it["tool"]]
    assert any(action == "read" and f"{ports[0]} is passed" in why for action, why in on_record)
    assert any(action == "denied" and str(other.server_port) in why for action, why in on_record)


@pytest.mark.parametrize("way", ["", "--noproxy '' --proxytunnel"])
def test_a_tunnel_carries_large_bodies_whole_in_both_directions(project, upstream, way):
    upstream.answer = lambda request: (200, request.body[::-1])
    project.save(**{"pass": [f"localhost:{upstream.server_port}"]})
    sent = secrets.token_bytes(9_000_001)
    project.write({"sent": sent})
    project.exec(f"curl -sf {way} --data-binary @sent -o got {upstream.url}")
    assert (project.folder / "got").read_bytes() == sent[::-1]


def test_bytes_sent_ahead_of_the_tunnels_answer_are_not_lost(project, upstream):
    project.save(**{"pass": [f"localhost:{upstream.server_port}"]})
    program = rf"""import socket
proxy = socket.create_connection(("localhost", 7710))
proxy.sendall(b"CONNECT localhost:{upstream.server_port} HTTP/1.1\r\n\r\nGET /a HTTP/1.1\r\n\r\n")
print(proxy.makefile().read().count("200 OK"))"""
    assert project.exec(f"python3 -c '{program}'").stdout == "2\n"
    assert [request.route for request in upstream.received] == ["GET /a"]


def test_the_agents_own_servers_work(project):
    server = "python3 -m http.server 8000 -b 127.0.0.1 >/dev/null 2>&1 &"
    fetch = "curl -sf --retry 30 --retry-delay 1 --retry-connrefused localhost:8000/api.json"
    assert "openapi" in project.exec(f"{server} {fetch}").stdout


def test_each_exec_is_one_session_which_has_no_bearing_on_retries(project):
    project.config["policy"] = [
        {"tools": ["shop_list_orders"], "decision": "deny", "message": "No \x1b[2Jreading"}
    ]
    project.save()
    named = '{"tool": "shop_create_refund", "arguments": {"body": {}}, "session": "mine"}'
    script = f"{REFUND}; curl -s $SHOP/orders $SHOP/orders $SHOP/nowhere"
    account = project.exec(f"{script}; curl -s --json '{named}' $EFFECTGATE_URL/v1/calls").stderr

    session = re.search(r"exec_\w+", account)[0]
    [call] = project.cli("calls", "--session", session)["calls"]
    assert re.search(rf"held +shop_create_refund +effectgate \w+ {call['id']}", account)
    assert account.count("held ") == 2
    assert re.search(r"refused +shop_list_orders, 2 times +No", account)
    assert re.search(r"refused +GET /nowhere", account)
    assert "\x1b" not in account

    assert project.exec(REFUND).stdout == "428"
    assert len(project.pending()) == 2


def test_a_running_gate_serves_it_and_another_takes_over_when_that_stops(project):
    project.agent["level"] = "high"
    project.save()
    seen = lambda: project.shop.received[-1].headers["Authorization"]  # noqa: E731
    project.env["SHOP_KEY"] = "of-the-running-gate"
    with project.serving() as (serve, _):
        project.env["SHOP_KEY"] = "of-exec-itself"
        with project.shell() as shell:
            assert shell.ask(REFUND) == "200"
            assert seen() == "Bearer of-the-running-gate"
            serve.kill()
            serve.wait()
            assert shell.ask(f"{STATUS} $SHOP/orders") == "200"
            assert seen() == "Bearer of-exec-itself"
            assert re.search(r"changed +shop_create_refund", shell.end())
    assert len(project.shop.received) == 2


def test_taking_over_does_not_bring_back_the_policy_that_it_began_with(project):
    project.agent["level"] = "high"
    project.save()
    with project.serving() as (serve, _), project.shell() as shell:
        project.agent["read_only"] = True
        project.save()
        project.run("activate")
        serve.kill()
        serve.wait()
        assert shell.ask(REFUND) == "403"
    assert project.shop.received == []
    assert not project.cli("activate")["changed"]


def test_what_env_prints_leads_to_a_loopback_source_and_to_the_gate(project):
    with project.serving() as (_, url):
        variables = project.cli("env", "--proxy", url) | {"SHOP": project.shop.url}
        tools = '-H "Authorization: Bearer $EFFECTGATE_TOKEN" $EFFECTGATE_URL/v1/tools'
        project.env = variables
        assert project.outside(f"{STATUS} $SHOP/orders; {STATUS} {tools}") == "200200"
    assert project.shop.received[0].mentions(project.credential)
    assert variables["SHOP_KEY"] == "effectgate-adds-the-credential"


def test_once_exposed_the_file_changes_nothing_until_it_is_activated(project):
    project.exec("true")
    project.agent["level"] = "high"
    project.save()
    with project.shell() as shell:
        assert shell.ask(REFUND) == "428"
        project.run("activate")
        eventually(lambda: shell.ask(REFUND.replace("7", "8")) == "200")
    assert [request.json for request in project.shop.received] == [{"amount": 8}]


def test_a_key_has_a_placeholder_where_programs_look_for_it(project):
    keys = project.exec("echo $SHOP_KEY $SHOP_TOKEN $SHOP_API_KEY").stdout.split()
    assert keys == ["effectgate-adds-the-credential"] * 3
