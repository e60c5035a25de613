"""A small shop that counts its writes, and a gate in front of it with two approvers."""

import json
import secrets
from contextlib import contextmanager

from .upstream import run_upstream
from .web import exchange

# The shop takes a refund of this order, and hangs up without a reply.
SILENT_ORDER = "A-0000"

TEXT = {"type": "string"}
ID = {"name": "id", "in": "path", "required": True, "schema": TEXT}


def operation(name, summary, parameters=(), **properties):
    described = {"operationId": name, "summary": summary, "parameters": list(parameters)}
    if properties:
        schema = {"type": "object", "required": list(properties)[:2], "properties": properties}
        content = {"application/json": {"schema": schema}}
        described["requestBody"] = {"required": True, "content": content}
    return described


CENTS = {"type": "integer", "description": "In cents"}
REFUND = operation("createRefund", "Refund an order", order=TEXT, amount=CENTS, reason=TEXT)
PAYOUT = operation("createPayout", "Pay a supplier", supplier=TEXT, amount=CENTS)
COUPON = operation("createCoupon", "Issue a coupon", customer=TEXT, amount=CENTS)
DESCRIPTION = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "paths": {
        "/orders/{id}": {"get": operation("getOrder", "Get an order", [ID])},
        "/refunds": {"post": REFUND},
        "/payouts": {"post": PAYOUT},
        "/coupons": {"post": COUPON},
    },
}
CONFIRM = {"tool": "getOrder", "arguments": {"id": "args.body.order"}}
POLICY = [
    {"tools": ["shop_create_payout"], "decision": "ask", "approvals": {"count": 2}},
    {
        "name": "Goodwill coupons",
        "tools": ["shop_create_coupon"],
        "decision": "allow",
        "budget": {"sum": "args.body.amount", "max": 50000, "per": "24h", "over": "ask"},
    },
]


def answer(request):
    if request.method == "GET":
        return 200, {"customer": "Maria Keller", "total": 12900, "status": "delivered"}
    if request.json.get("order") == SILENT_ORDER:
        return None
    return 201, {"id": "re_1", "amount": request.json["amount"]}


class Shop:
    """The gate's REST door, and the bodies that have reached the shop through it."""

    def __init__(self, url, tokens, upstream):
        self.url = url
        self.tokens = tokens
        self.upstream = upstream

    @property
    def received(self):
        return [request.json for request in self.upstream.received if request.method == "POST"]

    def ask(self, path, body=None, by="support"):
        headers = {"Authorization": f"Bearer {self.tokens[by]}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        status, reply = exchange(self.url + path, headers, data)
        assert status < 300, reply
        return json.loads(reply)

    def call(self, tool, arguments):
        return self.ask("/v1/calls", {"tool": tool, "arguments": arguments})

    def refund(self, order, amount=4900, **more):
        return self.call("shop_create_refund", {"body": {"order": order, **more, "amount": amount}})

    def payout(self):
        return self.call("shop_create_payout", {"body": {"supplier": "Acme", "amount": 250000}})

    def plan(self, *orders):
        bodies = [{"order": order, "amount": 300} for order in orders]
        calls = [{"tool": "shop_create_refund", "arguments": {"body": body}} for body in bodies]
        return self.ask("/v1/plans", {"calls": calls})

    def approve(self, call, by="bob", **more):
        body = {"digest": call["approval"]["digest"], **more}
        return self.ask(f"/v1/calls/{call['id']}/approve", body, by)

    def now(self, call):
        return self.ask(f"/v1/calls/{call['id']}")

    def ended(self, call):
        return self.ask(f"/v1/calls/{call['id']}?wait=30")


@contextmanager
def run_shop(gate, confirms=True, **settings):
    """The agent is `support`, and the approvers are `alice` and `bob`."""
    tokens = {name: secrets.token_hex(24) for name in ["support", "alice", "bob"]}
    gate.env.update({name.upper(): token for name, token in tokens.items()})
    with run_upstream() as server:
        server.answer = answer
        tools = {"createRefund": {"confirm": CONFIRM}} if confirms else {}
        config = {
            "listen": "127.0.0.1:0",
            "sources": {"shop": {"openapi": "api.json", "url": server.url, "tools": tools}},
            "agents": {"support": {"token": {"env": "SUPPORT"}, "rate": "off"}},
            "approvers": {
                "alice": {"token": {"env": "ALICE"}},
                "bob": {"token": {"env": "BOB"}},
            },
            "policy": POLICY,
            **settings,
        }
        (gate.folder / "api.json").write_text(json.dumps(DESCRIPTION))
        (gate.folder / "effectgate.yaml").write_text(json.dumps(config, indent=2))
        with gate.serving() as (_, url):
            yield Shop(url, tokens, server)
