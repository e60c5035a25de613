"""`activate` at a terminal: what a person is shown is what becomes active."""

import json

from support.terminal import on_terminal

QUESTION = "[y/N]"
CHANGED = "have just changed"
API_TOKEN = "key-5d41402abc4b2a76b9719d91"


def set_policy(gate, *rules):
    file = gate.folder / "effectgate.yaml"
    file.write_text(json.dumps({**json.loads(file.read_text()), "policy": rules}))


def hold(gate, amount):
    words = ["order=o-1", f"body.amount:={amount}"]
    return gate.cli("call", "shop_create_refund", *words, exits=3)["id"]


def activations(gate):
    entries = map(json.loads, gate.run("audit", "export").stdout.splitlines())
    return [entry["why"] for entry in entries if entry["action"] == "activated"]


def test_activate_asks_and_activates_the_file_as_it_was_shown(gate, recorder):
    gate.configure("shop", recorder.description, recorder.url, API_TOKEN)
    small, large = hold(gate, 5), hold(gate, 500)
    set_policy(gate, {"name": "cap", "when": "args.body.amount > 100", "decision": "deny"})

    with on_terminal(gate.command("activate"), env=gate.env) as terminal:
        shown = terminal.read_until(QUESTION)
        assert "added rule cap" in shown
        assert large in shown
        assert small not in shown
        terminal.type_line("n")
        assert terminal.finish() == 3
    assert gate.cli("show", large)["state"] == "pending"
    assert len(activations(gate)) == 1

    with on_terminal(gate.command("activate"), env=gate.env) as terminal:
        terminal.read_until(QUESTION)
        set_policy(gate, {"name": "slipped-in", "decision": "allow"})
        terminal.type_line("y")
        assert terminal.finish() == 0
    assert [gate.cli("show", it)["state"] for it in (small, large)] == ["pending", "cancelled"]
    assert activations(gate)[-1].endswith(": added rule cap")

    with on_terminal(gate.command("activate", "--yes"), env=gate.env) as terminal:
        assert terminal.finish() == 0
        assert "added rule slipped-in" in terminal.screen
        assert QUESTION not in terminal.screen
    assert recorder.received == []


def test_activate_asks_again_if_it_would_now_cancel_another_call(gate, recorder):
    gate.configure("shop", recorder.description, recorder.url, API_TOKEN)
    set_policy(gate)
    hold(gate, 5)
    set_policy(gate, {"name": "freeze", "decision": "deny"})

    with on_terminal(gate.command("activate"), env=gate.env) as terminal:
        terminal.read_until(QUESTION)
        set_policy(gate)
        late = hold(gate, 6)
        terminal.type_line("y")
        assert CHANGED in terminal.read_until(late)
        terminal.type_line("n")
        assert terminal.finish() == 3
    assert [call["state"] for call in gate.cli("calls")["calls"]] == ["pending", "pending"]


def test_activate_asks_again_if_another_configuration_has_become_active(gate, recorder):
    gate.configure("shop", recorder.description, recorder.url, API_TOKEN)
    gate.cli("activate")
    set_policy(gate, {"name": "mine", "decision": "ask"})

    with on_terminal(gate.command("activate"), env=gate.env) as terminal:
        terminal.read_until(QUESTION)
        set_policy(gate, {"name": "theirs", "decision": "deny"})
        gate.cli("activate")
        terminal.type_line("y")
        assert CHANGED in terminal.read_until("removed rule theirs")
        terminal.type_line("y")
        assert terminal.finish() == 0
    assert activations(gate)[-1].endswith(": added rule mine; removed rule theirs")
