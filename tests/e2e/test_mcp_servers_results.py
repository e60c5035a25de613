"""What an upstream MCP server gives reaches the agent whole, filtered and within its rights."""

import json

import pytest

from support.mcp_rig import LEGACY_STDIO, MODERN_HTTP, SUCCEEDED, outcome, schema, text, tool
from support.mcp_server import MODERN
from support.mcp_wire import CALL, LEGACY

ERAS = pytest.mark.parametrize("version", [LEGACY, MODERN])


def rich(token):
    return {
        "content": [
            text("Paid 2 €"),
            {"type": "image", "data": "aW1hZ2U=", "mimeType": "image/png", "x-note": "kept"},
            {"type": "resource_link", "uri": "bank://receipts/1", "name": "receipt"},
        ],
        "structuredContent": {"id": 2**63 - 1, "token": token},
        "_meta": {"com.example/trace": "t-1"},
        "x-unknown": {"nested": [1, None]},
    }


def stock(server, scheme):
    server.set(
        resources=[{"uri": f"{scheme}://terms", "name": "terms"}],
        resourceTemplates=[{"uriTemplate": f"shared://{scheme}/{{id}}", "name": "one"}],
        prompts=[{"name": "brief", "arguments": [{"name": "topic"}]}],
    )


@ERAS
def test_every_part_of_a_result_survives_on_every_path(rig, kind, version):
    pay = {"dedupe": "window", "response": {"suppress": ["$..token"]}}
    server = rig.server(kind, tools={"pay": pay})
    server.on("tools/call pay", result=rich("t0ken"))
    node = rig.start()
    wire = node.wire(version)
    first = wire.call("gate_call", {"tool": "bank_pay", "arguments": {}})
    call_id = first["_meta"][CALL]["id"]
    replay = wire.call("bank_pay")
    assert replay["_meta"][CALL]["replayed"]
    waited = wire.call("gate_wait", {"call_id": call_id})

    wanted = rich("[redacted]")
    for result in (first, replay, waited, node.agent.show(call_id)["result"]["body"]):
        # A replay adds a note for the model.
        assert result["content"][:3] == wanted["content"]
        assert result["structuredContent"] == wanted["structuredContent"]
        assert result["_meta"]["com.example/trace"] == "t-1"
        assert result.get("x-unknown") == wanted["x-unknown"]
    assert len(first["content"]) == 3
    assert first.get("resultType") == ("complete" if version == MODERN else None)
    assert len(server.deliveries()) == 1


def test_filters_pass_into_text_that_holds_json(rig):
    filters = {
        "pay": {"response": {"suppress": ["$..token"]}},
        "status": {"effect": "read", "response": {"suppress": ["$.structuredContent.token"]}},
    }
    server = rig.server(tools=filters)
    wire = rig.start().wire()
    data = {"id": 1, "token": "t0ken"}
    clean = {"id": 1, "token": "[redacted]"}
    server.on("tools/call pay", say=json.dumps({"keys": [data]}))
    assert json.loads(wire.call("bank_pay")["content"][0]["text"]) == {"keys": [clean]}

    twice = {"content": [text(json.dumps(data, indent=2))], "structuredContent": data}
    server.on("tools/call status", result=twice)
    result = wire.call("bank_status")
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"] == clean


def test_a_result_is_cut_only_for_an_agent_with_a_limit(rig):
    rig.server().on("tools/call", say="x" * 200_000)
    rig.add_agent("small", max_result_bytes=4000)
    node = rig.start()
    assert node.wire().call("bank_status")["content"] == [text("x" * 200_000)]
    assert len(json.dumps(node.wire(agent="small").call("bank_status"))) < 10_000


def test_output_schemas_are_not_advertised(rig):
    rig.server(lists=[tool("pay", outputSchema=schema(id="integer"))])
    assert "outputSchema" not in rig.start().wire().tools()["bank_pay"]


@ERAS
def test_resources_and_prompts_go_to_the_server_that_has_them(rig, kind, version):
    trusted = {"trusted": True}
    bank, shop = rig.server(kind, mcp=trusted), rig.server(MODERN_HTTP, "shop", mcp=trusted)
    stock(bank, "money")
    stock(shop, "goods")
    rig.hold_writes()
    node = rig.start()
    wire = node.wire(version)
    assert {"resources", "prompts", "completions"} <= set(wire.offered)

    listed = wire.result("resources/list")["resources"]
    assert {resource["uri"] for resource in listed} == {"money://terms", "goods://terms"}
    assert len(wire.result("resources/templates/list")["resourceTemplates"]) == 2
    for uri, owner in [
        ("money://terms", "bank"),
        ("goods://terms", "shop"),
        ("shared://money/7", "bank"),
        ("shared://goods/7", "shop"),
        ("goods://unlisted", "shop"),
    ]:
        [contents] = wire.result("resources/read", uri=uri)["contents"]
        assert (contents["uri"], contents["text"]) == (uri, f"{uri} at {owner}")
    assert (len(bank.received("resources/read")), len(shop.received("resources/read"))) == (2, 3)
    missing = wire.ask("resources/read", uri="nobody://has/this")["error"]
    assert missing["code"] == (-32602 if version == MODERN else -32002)

    prompts = wire.result("prompts/list")["prompts"]
    assert {prompt["name"] for prompt in prompts} == {"bank_brief", "shop_brief"}
    got = wire.result("prompts/get", name="bank_brief", arguments={"topic": "fees"})
    assert "fees" in got["messages"][0]["content"]["text"]
    ref, argument = {"type": "ref/prompt", "name": "bank_brief"}, {"name": "topic", "value": "fee"}
    completed = wire.result("completion/complete", ref=ref, argument=argument)
    assert completed["completion"]["values"] == ["fees"]
    assert bank.received("prompts/get")[0]["params"]["name"] == "brief"
    assert bank.received("completion/complete")[0]["params"]["ref"]["name"] == "brief"
    assert shop.received("prompts/get", "completion/complete") == []


def test_resources_and_prompts_are_reads_under_the_agents_permissions(rig):
    server = rig.server(LEGACY_STDIO)
    stock(server, "money")
    rig.add_agent("narrow", tools=["bank_status"])
    rig.add_agent("foreign", tenant="acme")
    rule = {"tools": ["bank_mcp_resources_read"], "when": "args.uri.endsWith('/private')"}
    rig.config["policy"] = [{**rule, "decision": "deny"}]
    rig.agent["read_only"] = True
    node = rig.start("bank_status")

    for agent in ("narrow", "foreign"):
        wire = node.wire(agent=agent)
        assert wire.ask("resources/list").get("result", {}).get("resources", []) == []
        assert wire.ask("prompts/list").get("result", {}).get("prompts", []) == []
        assert "error" in wire.ask("resources/read", uri="money://terms")
        assert "error" in wire.ask("prompts/get", name="bank_brief")
    assert "error" in node.wire().ask("resources/read", uri="shared://money/private")
    assert server.received("resources/read", "prompts/get") == []

    for name, arguments, key in [
        ("resources_list", {}, "resources"),
        ("resources_templates_list", {}, "resourceTemplates"),
        ("resources_read", {"uri": "money://terms"}, "contents"),
        ("prompts_list", {}, "prompts"),
        ("prompts_get", {"name": "brief", "arguments": {"topic": "fees"}}, "messages"),
    ]:
        call = node.agent.call(f"bank_mcp_{name}", arguments)
        assert (outcome(call), len(call["result"]["body"][key])) == (SUCCEEDED, 1)
    assert not [name for name in node.wire().tools() if "_mcp_" in name]


def test_a_stalled_server_is_left_out_of_a_list(rig):
    bank, shop = rig.server(), rig.server(name="shop", timeout="2m")
    stock(bank, "money")
    stock(shop, "goods")
    shop.on("resources/list", stall=None)
    listed = rig.start().wire().result("resources/list")["resources"]
    assert [resource["uri"] for resource in listed] == ["money://terms"]


def test_a_transparent_server_keeps_its_names_and_schemas(rig):
    written = {
        "type": "object",
        "properties": {"to": {"$ref": "#/$defs/place"}},
        "$defs": {"place": {"type": "string"}},
    }
    server = rig.server(lists=[tool("sendMoney", written)], mcp={"transparent": True})
    stock(server, "money")
    wire = rig.start("bank_send_money").wire()
    tools = wire.tools()
    assert tools["sendMoney"]["inputSchema"] == written
    assert "bank_send_money" not in tools
    assert not wire.call("sendMoney", {"to": "eu"}).get("isError")
    assert [prompt["name"] for prompt in wire.result("prompts/list")["prompts"]] == ["brief"]
    assert wire.result("prompts/get", name="brief")["messages"]


def test_logging_is_not_passed_on_and_subscriptions_are_not_offered(rig):
    server = rig.server(LEGACY_STDIO)
    stock(server, "money")
    server.on("tools/call", notify=["notifications/message", {"level": "error", "data": "x"}])
    wire = rig.start().wire(LEGACY)
    wire.call("bank_pay")
    assert wire.told("notifications/message") == []
    assert "logging" not in wire.offered
    assert not wire.offered["resources"].get("subscribe")
    assert wire.ask("resources/subscribe", uri="money://terms")["error"]["code"] == -32601
