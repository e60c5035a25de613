"""Hosts with public names and addresses, all within a network that has only loopback."""

import gzip
import json
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.certificates import Authority
from support.network import PUBLIC_ADDRESS
from support.process import PATIENCE, eventually
from support.project import REFUND, run_host

TUNNEL = "curl -s -o /dev/null -w '%{http_connect} %{http_code}'"


@pytest.fixture
def host(network, project):
    """Starts a TLS server under a public name, whose authority the person's machine trusts."""
    authority = Authority(project.root, "public")
    project.env["SSL_CERT_FILE"] = authority.file
    with ExitStack() as stack:

        def start(name, port=443):
            network.name(name)
            return stack.enter_context(run_host((PUBLIC_ADDRESS, port), authority.issue(name)))

        yield start


def move_shop(project, host, url="https://api.shop.example"):
    project.shop = host(url.split("/")[2])
    project.env["SHOP"] = project.config["sources"]["shop"]["url"] = url
    project.save()


def issuer(url):
    return f"curl -s -o /dev/null -w '%{{certs}}' {url} | grep -m1 Issuer"


def test_tls_to_a_source_ends_at_the_gate_under_the_sessions_own_authority(host, project):
    project.agent["exec"]["pass"] = ["*.shop.example"]
    move_shop(project, host, "https://api.shop.example/v2")
    files = host("files.shop.example", 8443)
    project.save(**{"pass": ["*.shop.example", "*.shop.example:8443"]})
    with project.shell() as shell:
        # The second has no proxy and no variable that names an authority.
        assert shell.ask(REFUND) == shell.ask(f"env -i SHOP=$SHOP {REFUND}") == "428"
        project.cli("approve", project.pending()[0]["id"])
        assert shell.ask(REFUND) == "200"
        assert shell.ask(f"{TUNNEL} https://API.shop.example./orders -k") == "200 404"
        assert "Effectgate" in shell.ask(issuer("$SHOP/nowhere"))
        assert "public" in shell.ask(issuer("https://files.shop.example:8443/a"))
        shell.ask("cp $NODE_EXTRA_CA_CERTS first.pem")
    assert [request.route for request in project.shop.received] == ["POST /v2/refunds"]
    assert "Authorization" not in files.received[0].headers

    stale = project.exec("curl -s --cacert first.pem $SHOP/orders", exits=60)
    assert "may not trust the gate's certificate" in stale.stderr


def test_a_program_that_ignores_proxies_reaches_sources_and_passed_hosts(host, project):
    node = shutil.which("node") or pytest.skip("no node: install it")
    project.env["PATH"] += f":{Path(node).parent}"
    project.env["NODE_EXTRA_CA_CERTS"] = project.env["SSL_CERT_FILE"]
    move_shop(project, host)
    files = host("files.example", 8443)
    project.save(**{"pass": ["files.example:8443"]})
    script = "for (const url of process.argv.slice(1)) console.log((await fetch(url)).status)"
    urls = "$SHOP/orders https://files.example:8443/"
    done = project.exec(f"NODE_USE_ENV_PROXY= node --input-type=module -e '{script}' {urls}")
    assert done.stdout.split() == ["200", "200"]
    assert project.shop.received[0].mentions(project.credential)
    assert len(files.received) == 1


def test_another_host_is_held_once_and_the_answer_stands_for_the_session(host, network, project):
    docs = host("docs.example")
    network.name("paste.example")
    project.agent |= {"tools": ["shop_*"], "read_only": True, "level": "high"}
    project.config["policy"] = [{"decision": "allow"}]
    project.save()
    get, post = f"{TUNNEL} https://docs.example/", f"{TUNNEL} http://paste.example/"
    with project.shell() as shell:
        assert shell.ask(f"{get} & {get} & wait") == "428 000428 000"
        [call] = project.pending()
        shown = project.run("show", call["id"]).stdout
        assert "docs.example" in shown
        assert "for the rest of its session" in project.cli("show", call["id"])["review"]["summary"]
        assert docs.received == []
        project.cli("approve", call["id"])
        assert shell.ask(get) == shell.ask(get) == "200 200"

        assert shell.ask(post) == "000 428"
        project.cli("reject", project.pending()[0]["id"])
        assert shell.ask(post) == shell.ask(post) == "000 403"
        account = shell.end()
    assert len(docs.received) == len(project.cli("calls")["calls"]) == 2
    assert re.search(r"allowed +docs.example:443\n +refused +paste.example:80 +rejected", account)
    assert project.exec(get, exits=56).stdout == "428 000"


def test_an_approval_lets_the_waiting_connection_through(host, project):
    host("docs.example")
    project.agent["hold"] = "50s"
    project.save()
    with project.shell() as shell:
        shell.ask(f"{TUNNEL} https://docs.example/ > got &")
        project.cli("approve", project.pending()[0]["id"])
        assert shell.ask("wait; cat got") == "200 200"


def test_a_rule_refuses_hosts_with_nobody_asked(host, project):
    rule = {"tools": ["gate_connect"], "when": "args.host.endsWith('.example')", "decision": "deny"}
    project.config["policy"] = [rule]
    project.save()
    done = project.exec(f"{TUNNEL} https://docs.example/", exits=56)
    assert (done.stdout, project.cli("calls")["calls"]) == ("403 000", [])
    assert re.search(r"refused +docs.example:443", done.stderr)


def test_a_name_with_a_private_address_needs_allow_private(network, project, upstream):
    network.name("inside.example", "asked.example", address="127.0.0.1")
    port = upstream.server_port
    project.save(**{"pass": [f"inside.example:{port}"]})
    assert not project.which_work(f"curl -sf inside.example:{port}")
    project.save(allow_private=True)
    project.run("activate")
    with project.shell() as shell:
        assert shell.ask(f"{TUNNEL} inside.example:{port}") == "000 200"
        assert shell.ask(f"{TUNNEL} asked.example:{port}") == "000 428"
        project.cli("approve", project.pending()[0]["id"])
        assert shell.ask(f"{TUNNEL} asked.example:{port}") == "000 403"
    assert len(upstream.received) == 1


def test_a_clients_model_routes_pass_a_source_and_its_telemetry_is_refused(host, project):
    move_shop(project, host, "https://api.openai.com/v1")
    own = f"{TUNNEL} -H 'Authorization: Bearer own' -d x"
    with project.shell("--client", "codex") as shell:
        assert shell.ask(f"{own} $SHOP/responses") == "200 200"
        assert shell.ask(f"{own} $SHOP/files") == "200 404"
        assert shell.ask(f"{own} --path-as-is $SHOP/responses/../refunds") == "200 404"
        assert shell.ask(f"{TUNNEL} https://ab.chatgpt.com/") == "403 000"
    [request] = project.shop.received
    assert (request.route, request.body) == ("POST /v1/responses", b"x")
    assert request.headers["Authorization"] == "Bearer own"
    assert request.headers["Host"] == "api.openai.com"
    assert project.cli("calls")["calls"] == []
    assert project.exec(f"{own} $SHOP/responses").stdout == "200 404"


def test_a_websocket_to_the_model_passes_a_source(host, project):
    move_shop(project, host, "https://api.openai.com/v1")

    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(
                b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
            )
            self.wfile.write(self.rfile.readline().upper())

    project.shop.RequestHandlerClass = Echo
    program = r"""import socket, ssl
host = "api.openai.com"
plain = socket.create_connection((host, 443))
link = ssl.create_default_context().wrap_socket(plain, server_hostname=host).makefile("rw")
link.write("GET /v1/responses HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
link.flush()
while link.readline().strip(): pass
print("frame", file=link, flush=True)
print(link.readline(), end="")"""
    assert project.exec(f"python3 -c '{program}'", "--client", "codex").stdout == "FRAME\n"


def use_vendor(project, corpus, name):
    """The vendor's own description, with its own servers."""
    project.write({"api.json": gzip.decompress((corpus / f"{name}.yaml.gz").read_bytes())})
    source = project.config["sources"]["shop"]
    del source["url"]
    project.env["PATH"] = f"{Path(sys.executable).parent}:{project.env['PATH']}"
    project.save()


def test_stripes_sdk_works_unchanged(host, project, corpus):
    api = host("api.stripe.com")
    api.answer = lambda request: (200, {"id": "re_1", "object": "refund"})
    use_vendor(project, corpus, "stripe")
    program = """import os, stripe
try:
    refunds = stripe.StripeClient(os.environ["STRIPE_API_KEY"]).v1.refunds
    print(refunds.create({"charge": "ch_1"}, {"idempotency_key": "k"}).id)
except stripe.StripeError as error:
    print(error.http_status)"""
    with project.shell() as shell:
        assert shell.ask(f"python -c '{program}' 2>&1") == "428"
        project.cli("approve", project.pending()[0]["id"])
        assert shell.ask(f"python -c '{program}'") == "re_1"
    [request] = api.received
    assert (request.route, request.form) == ("POST /v1/refunds", {"charge": "ch_1"})
    assert request.headers["Authorization"] == f"Bearer {project.credential}"


def test_openais_sdk_works_unchanged(host, project, corpus):
    api = host("api.openai.com")
    chunks = [json.dumps({"choices": [{"index": 0, "delta": {"content": it}}]}) for it in "ab"]
    api.answer = lambda request: (200, iter([*chunks, "[DONE]"]))
    project.agent["level"] = "high"
    use_vendor(project, corpus, "openai")
    program = """import openai
chat = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
for chunk in openai.OpenAI().chat.completions.create(**chat):
    print(chunk.choices[0].delta.content)"""
    assert project.exec(f"python -c '{program}'").stdout == "a\nb\n"
    [request] = api.received
    assert request.route == "POST /v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {project.credential}"


def test_serve_is_the_same_proxy_for_what_env_prints(host, project):
    move_shop(project, host)
    docs = host("docs.example", 8443)
    approver = secrets.token_hex(24)
    project.env["OPS"] = approver
    project.config["approvers"] = {"ops": {"token": {"env": "OPS"}}}
    project.save()

    def variables(url):
        printed = project.run("env", "--agent", "coder", "--proxy", url)
        pairs = dict(line.split("=", 1) for line in printed.stdout.splitlines())
        return pairs | {"SHOP": project.env["SHOP"]}, re.search(r"revoke (\w+)", printed.stderr)[1]

    def run(script, env):
        options = {"env": env, "stdout": -1, "text": True, "timeout": PATIENCE}
        return subprocess.run(["/bin/sh", "-c", script], **options).stdout

    get = f"{TUNNEL} https://docs.example:8443/"
    with project.serving(7000) as (_, url):
        (first, token), (second, _) = variables(url), variables(url)
        assert (run(REFUND, first), run(get, first)) == ("428", "428 000")
        for call in project.pending():
            project.cli("approve", call["id"])
    with project.serving(7000):
        assert (run(REFUND, first), run(get, first)) == ("200", "200 200")
        assert run(get, second) == "428 000"
        assert run(f"{get} -x {url}", first) == "407 000"
        assert run(f"{TUNNEL} -x {url} http://docs.example/", first) == "000 407"
        assert run(f"{get} -x {url} -U ops:{approver}", first) == "403 000"
        project.run("token", "revoke", token)
        eventually(lambda: run(f"{TUNNEL} $SHOP/nowhere", first) == "407 000")
    assert len(project.shop.received) == len(docs.received) == 1
