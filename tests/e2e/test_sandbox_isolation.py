"""What a command can see and reach, and its one way out."""

import json
import os
import secrets

from support.mcp_wire import CALL, LEGACY
from support.process import eventually
from support.sandbox import USER, VISIT, Sleeper, body, contents, fill

# Every file that is not the system's or the kernel's.
OWN_FILES = "find / -regex '/\\(usr\\|proc\\|lib[^/]*\\|s?bin\\)' -prune -o ! -type d -print"
STATUS = "curl -s -o /dev/null -w '%{http_code}'"
REFUND = """curl -s $EFFECTGATE_URL/proxy/shop/refunds --json '{"amount": 7}'"""


def test_the_gates_environment_configuration_and_data_cannot_be_seen(either_box):
    box = either_box
    box.add_shop()
    box.settings["env"] = {"STAGE": "test"}
    # As a wrapper script may leave one open.
    inherited = os.open(__file__, os.O_RDONLY)
    box.stack.callback(os.close, inherited)
    box.gate.options["pass_fds"] = [inherited]
    shell = box.shell()
    variables = dict(line.split("=", 1) for line in shell.out("env").splitlines())
    given = {"PATH", "HOME", "LANG", "USER", "EFFECTGATE_URL", "STAGE"}
    assert set(variables) - {"PWD", "OLDPWD", "SHLVL", "_"} == given
    assert (variables["HOME"], variables["STAGE"]) == ("/home/agent", "test")

    processes = shell.out("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true")
    for hidden in [*box.tokens.values(), box.gate.env["SHOP_TOKEN"], str(box.folder)]:
        assert hidden not in processes
    for path in (box.folder / "effectgate.yaml", box.folder / ".effectgate", box.gate.binary):
        assert path.exists()
        assert not shell.exec(f"test -e {path}")["success"], path
    files = set(shell.out(f"{OWN_FILES} | grep -v -e ^/dev/ -e ^/etc/alternatives/").split())
    assert files <= {"/etc/group", "/etc/hosts", "/etc/ld.so.cache", "/etc/passwd"}
    # The last is the listing's own.
    assert shell.out("ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_another_agents_or_sessions_sandbox_cannot_be_seen(either_box):
    box, sleeper = either_box, Sleeper()
    box.add_agent("other")
    box.settings["workspace"] = "project/{agent}"
    fill(box.workspace, {"assistant/own.txt": "assistant's", "other/own.txt": "other's"})
    shell = box.shell(session="one")
    marks = [f"{folder}/mark" for folder in ("/dev/shm", "/home/agent", "/tmp", "/workspace")]
    shell.start(f"touch {' '.join(marks)}; {sleeper}")
    sleeper.started()
    assert set(marks) <= set(shell.out(OWN_FILES).split())

    for agent, session in [("other", "one"), ("assistant", "two"), ("assistant", None)]:
        stranger = box.shell(shell.node, agent=agent, session=session)
        assert "mark" not in stranger.out(OWN_FILES)
        assert "sleep" not in stranger.out("cat /proc/[0-9]*/cmdline")
        assert stranger.out("cat *") == f"{agent}'s"
        assert stranger.use("read_file", path="own.txt")["text"] == f"{agent}'s"


def test_a_listener_on_the_hosts_loopback_cannot_be_reached(either_box):
    shop = either_box.add_shop()
    shell = either_box.shell()
    could_not_connect = 7
    for url in (f"{shop.url}/orders", f"{shell.node.url}/healthz"):
        assert shell.exec(f"curl -s {url}")["exit_code"] == could_not_connect
    assert shop.received == []
    # Some kernels put tunnels that are down in every namespace, so this looks at the routes.
    assert shell.out("tail -n +2 /proc/net/route") == ""
    shell.out(VISIT)
    assert [request.route for request in shop.received] == ["GET /orders"]


def test_a_command_has_no_privileges_and_cannot_change_the_system(either_box):
    box, sleeper = either_box, Sleeper()
    shell = box.shell()
    status = dict(line.split(":\t", 1) for line in shell.out("cat /proc/self/status").splitlines())
    assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert "not permitted" in shell.exec("unshare --user true")["stderr"]
    other_socket = shell.python("import socket as s; s.socket(s.AF_ALG, s.SOCK_SEQPACKET)")
    assert "PermissionError" in body(other_socket)["stderr"]
    name = f"effectgate-test-{secrets.token_hex(8)}"
    for folder in ("", "/usr", "/etc", "/dev", "/shared"):
        assert "Read-only" in shell.exec(f"touch {folder}/{name}")["stderr"], folder

    shell.start(str(sleeper))
    [process] = eventually(sleeper.running)
    expected = USER if "user" in box.gate.options else os.geteuid() or 65534
    assert f"Uid:\t{expected}\t{expected}\t" in (process / "status").read_text()


def test_a_write_through_the_proxy_is_held_and_then_sent_once(either_box):
    box = either_box
    shop, credential = box.add_shop(), box.gate.env["SHOP_TOKEN"]
    shop.answer = lambda request: (200, {"id": "re_1", "saw": request.headers["Authorization"]})
    shell = box.shell()
    refund = f"{REFUND} -H 'Authorization: Bearer any' -H 'Idempotency-Key: k'"
    held = json.loads(shell.out(refund))
    assert held["error"]["code"] == "pending"
    call = shell.node.admin.show(held["call"]["id"])
    assert (call["agent"], call["tool"]) == ("assistant", "shop_create_refund")
    assert shop.received == []

    shell.node.admin.approve(call["id"])
    reply = shell.out(refund)
    assert json.loads(reply)["id"] == "re_1"
    assert credential not in reply
    [sent] = shop.received
    assert (sent.route, sent.json) == ("POST /refunds", {"amount": 7})
    assert sent.headers.get_all("Authorization") == [f"Bearer {credential}"]


def test_the_door_has_no_other_route_whatever_the_token(either_box):
    box = either_box
    shop = box.add_shop()
    shell = box.shell()
    call = json.loads(shell.out(REFUND))["call"]["id"]
    digest = json.dumps({"digest": shell.node.admin.show(call)["approval"]["digest"]})
    paths = ["/v1/calls", "/v1/tools", "/v1/me", "/session", "/healthz", "/", "/proxy/../v1/me"]
    for token in ("", f"-H 'Authorization: Bearer {box.tokens['ops']}'"):
        gets = "; ".join(f"{STATUS} --path-as-is {token} $EFFECTGATE_URL{path}" for path in paths)
        assert shell.out(gets) == "404" * len(paths)
        approve = f"{STATUS} {token} $EFFECTGATE_URL/v1/calls/{call}/approve -d '{digest}'"
        assert shell.out(approve) == "404"
    assert shell.node.admin.pending() == {call}
    assert shop.received == []


def test_the_door_acts_as_the_sandboxs_agent_whatever_the_token(box):
    shop = box.add_shop()
    box.add_agent("trusted", level="high")
    box.add_agent("narrow", tools=["box_*"])
    shell = box.shell()
    borrowed = f"-H 'Authorization: Bearer {box.tokens['trusted']}'"
    held = json.loads(shell.out(f"{REFUND} {borrowed}"))["call"]
    assert (held["agent"], held["state"]) == ("assistant", "pending")

    params = {"name": "shop_create_refund", "arguments": {"body": {"amount": 7}}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    mcp = (
        f"curl -s $EFFECTGATE_URL/mcp -d @- -H 'MCP-Protocol-Version: {LEGACY}' "
        "-H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream'"
    )
    for command in (mcp, f"{mcp} {borrowed}"):
        reply = shell.out(command, stdin=json.dumps(message))
        result = json.loads(reply[reply.index("{") :])["result"]
        assert result["_meta"][CALL]["id"] == held["id"]
    narrow = box.shell(shell.node, agent="narrow")
    assert narrow.out(f"{STATUS} $EFFECTGATE_URL/proxy/shop/orders") == "404"
    assert shop.received == []


def test_the_shared_folder_is_read_only(either_box):
    shared = fill(either_box.folder / "handbook", {"rules.txt": "be kind"})
    # So that only the mount is in the way.
    shared.chmod(0o777)
    (shared / "rules.txt").chmod(0o666)
    either_box.settings["shared"] = "handbook"
    shell = either_box.shell()
    assert shell.out("cat /shared/rules.txt") == "be kind"
    for command in ("echo > /shared/rules.txt", "touch /shared/new", "rm /shared/rules.txt"):
        assert "Read-only" in shell.exec(command)["stderr"]
    assert contents(shared) == {"rules.txt": "be kind"}
