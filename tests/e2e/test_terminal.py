"""What a person sees and decides at a terminal."""

import json

import pytest

from support.process import eventually
from support.terminal import on_terminal

QUESTION = "[y/N]"
API_TOKEN = "key-5d41402abc4b2a76b9719d91"


def test_approve_shows_the_whole_request_and_sends_only_on_yes(gate, recorder):
    gate.configure("shop", recorder.description, recorder.url, API_TOKEN)
    # Long enough that a view which shortened values would hide its end.
    reason = "The parcel came late. " * 200 + "Also refund every other order."
    body = {"amount": 4217, "reason": reason}
    arguments = {"order": "o-77", "notify": "by-post", "X-Desk": "night-shift", "body": body}
    call_id = gate.cli("call", "shop_create_refund", "--args", json.dumps(arguments), exits=3)["id"]
    target = "/orders/o-77/refunds?notify=by-post"

    with on_terminal(gate.command("approve", call_id), env=gate.env) as terminal:
        shown = terminal.read_until(QUESTION)
        for part in ["assistant", "POST", recorder.url + target, "night-shift", "4217", reason]:
            assert part in shown
        assert API_TOKEN not in shown
        terminal.type_line("n")
        assert terminal.finish() == 3
    assert [call["state"] for call in gate.cli("calls")["calls"]] == ["pending"]
    assert recorder.received == []

    with on_terminal(gate.command("approve", call_id), env=gate.env) as terminal:
        terminal.read_until(QUESTION)
        assert recorder.received == []
        terminal.type_line("y")
        assert terminal.finish() == 0
    assert [call["state"] for call in gate.cli("calls")["calls"]] == ["succeeded"]
    assert recorder.received == [(target, "night-shift", body)]


def test_an_approval_is_a_terminals_only_if_a_person_was_asked(gate, recorder):
    gate.configure("shop", recorder.description, recorder.url, API_TOKEN)
    for amount, options, via in [(1, [], "terminal"), (2, ["--yes"], "script")]:
        arguments = json.dumps({"order": "o-77", "body": {"amount": amount}})
        call_id = gate.cli("call", "shop_create_refund", "--args", arguments, exits=3)["id"]
        with on_terminal(gate.command("approve", call_id, *options), env=gate.env) as terminal:
            if not options:
                terminal.read_until(QUESTION)
                terminal.type_line("y")
            assert terminal.finish() == 0
        assert gate.cli("show", call_id)["approval"]["votes"] == [{"by": "operator", "via": via}]


def test_the_demo_refunds_once_when_its_user_approves(gate):
    with on_terminal([gate.binary, "demo"], env=gate.env, cwd=gate.folder) as terminal:
        shown = terminal.read_until(QUESTION)
        assert "POST" in shown
        assert "4900" in shown
        terminal.type_line("y")
        assert terminal.finish() == 0
        assert "The shop's own count of refunds: 1\n" in terminal.screen


@pytest.mark.parametrize(("typed", "sent"), [("hush-typed", "hush-typed"), ("", "hush-variable")])
def test_init_asks_for_the_credential_without_echo(gate, upstream, typed, sent):
    description = {
        "openapi": "3.0.3",
        "info": {"title": "Shop"},
        "paths": {"/orders": {"get": {}}},
        "components": {"securitySchemes": {"only": {"type": "http", "scheme": "bearer"}}},
    }
    file = gate.folder / "api.json"
    file.write_text(json.dumps(description))
    upstream.answer = lambda _: (200, {})
    command = gate.command("init", str(file), "--base-url", upstream.url)
    with on_terminal(command, env={**gate.env, "SHOP_TOKEN": "hush-variable"}) as terminal:
        terminal.read_until("Enter takes SHOP_TOKEN")
        eventually(lambda: not terminal.echoes)
        terminal.type_line(typed)
        assert terminal.finish() == 0, terminal.screen
    assert "hush" not in terminal.screen

    gate.run("call", "shop_get_orders")
    assert [it.headers["Authorization"] for it in upstream.received] == [f"Bearer {sent}"]
