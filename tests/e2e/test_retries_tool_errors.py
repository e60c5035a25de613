"""An MCP tool acts and then throws, which the official server SDKs report as `isError`."""

import sys
from pathlib import Path

import pytest

from support.mcp_rig import FAILED, HELD, outcome
from support.mcp_wire import CALL

SUPPORT = Path(__file__).parent / "support"
DECLINED = "result.body.content[0].text.contains('declined')"


class Bank:
    """The source `bank`, whose tools the policy allows."""

    def __init__(self, rig, command, ledger):
        self._rig = rig
        self._ledger = ledger
        self.source = rig.config["sources"]["bank"] = {"mcp": {"command": list(map(str, command))}}

    def start(self, **budget):
        if budget:
            limit = {"sum": "args.amount", "per": "24h", **budget}
            self._rig.config["policy"] = [
                {"tools": ["bank_*"], "decision": "allow", "budget": limit}
            ]
        self.node = self._rig.start()

    def call(self, tool, amount, **more):
        request = {"tool": f"bank_{tool}", "arguments": {"amount": amount}, **more}
        return self.node.agent.post("/v1/calls", **request)

    def effects(self):
        return self._ledger.read_text().splitlines()


@pytest.fixture(params=["python", "typescript"])
def bank(request, cluster):
    ledger = cluster.gate.folder / "ledger.txt"
    ledger.touch()
    if request.param == "python":
        return Bank(cluster, [sys.executable, "-IB", SUPPORT / "sdk_bank.py", ledger], ledger)
    tools = request.getfixturevalue("mcp_tools")
    return Bank(cluster, [tools / "node/bin/node", SUPPORT / "sdk_bank.mjs", ledger, tools], ledger)


def test_a_tool_that_pays_and_then_throws_cannot_overdraw_a_budget(bank):
    bank.start(max=700)
    wire = bank.node.wire()
    first, second, third = (wire.call("bank_pay", {"amount": 700})["_meta"][CALL] for _ in range(3))
    assert bank.effects() == ["pay 700"]
    assert [outcome(call) for call in (first, second, third)] == [FAILED, HELD, HELD]
    assert bank.node.admin.pending() == {second["id"]}

    assert bank.node.admin.show(first["id"])["possibly_effective"] is True
    settled = bank.node.admin.post(f"/v1/calls/{first['id']}/resolve", outcome="did_not_happen")
    assert settled["error"]["code"] == "already_decided"
    # This one repeats nothing, so only the budget can be what holds it.
    assert outcome(bank.call("pay", 1)) == HELD
    assert bank.effects() == ["pay 700"]


def test_repeating_a_write_that_threw_asks_a_person_who_is_shown_the_first(bank):
    bank.start()
    first = bank.call("pay", 700, idempotency_key="first")
    assert outcome(first) == FAILED
    assert bank.call("pay", 700, idempotency_key="first")["id"] == first["id"]

    for way in [{}, {"idempotency_key": "new"}, {"session": "other"}, {"repeat_of": first["id"]}]:
        repeat = bank.call("pay", 700, **way)
        assert bank.effects() == ["pay 700"], way
        assert outcome(repeat) == HELD, way
        assert bank.node.admin.show(repeat["id"])["approval"]["repeats"]["id"] == first["id"]
        # Withdrawing a repeat does not clear the way for the next.
        assert bank.node.agent.post(f"/v1/calls/{repeat['id']}/cancel")["state"] == "cancelled"

    assert outcome(bank.node.admin.approve(bank.call("pay", 700)["id"])) == FAILED
    assert bank.effects() == ["pay 700"] * 2


def test_a_tool_hinted_read_only_or_idempotent_is_repeated_unasked_within_its_budget(bank):
    bank.start(max=400)
    tools = ["set_limit", "set_limit", "quote", "quote"]
    assert [outcome(bank.call(tool, 100)) for tool in tools] == [FAILED] * 4
    assert outcome(bank.call("set_limit", 100)) == HELD
    assert bank.effects() == [f"{tool} 100" for tool in tools]


def test_failed_when_makes_an_error_certain_and_leaves_the_others_in_doubt(bank):
    bank.source["tools"] = {"pay": {"failed_when": DECLINED}}
    bank.start(max=700, over="deny")
    declined = [bank.call("pay", 13) for _ in range(2)]
    assert [outcome(call) for call in declined] == [FAILED] * 2
    assert declined[0]["id"] != declined[1]["id"]
    assert not any(call.get("possibly_effective") for call in declined)

    # The whole budget is still there.
    paid = bank.call("pay", 700)
    refused = bank.call("pay", 1)
    assert bank.effects() == ["pay 700"]
    assert (outcome(paid), paid["possibly_effective"]) == (FAILED, True)
    assert refused["error"]["code"] == "budget_exhausted"
