"""A `graphql` source before GraphQL Yoga, whose resolvers say which mutations were executed."""

import json
import re
import subprocess

import pytest

from support.gate import Gate
from support.graphql import SCHEMA, Client, configure, run_yoga, serving
from support.process import eventually, free_port
from support.project import run_host
from support.upstream import run_upstream

HELD, DENIED = (428, "pending"), (403, "denied")
MALFORMED, INVALID = (400, "bad_request"), (422, "invalid_arguments")
CREDENTIAL = "tracker-credential-5d41402abc4b"
HIDDEN = "[redacted]"


def budgeted(name, tools, **limit):
    rule = {"name": name, "tools": tools, "agents": ["spender"], "decision": "allow"}
    return {**rule, "budget": {**limit, "per": "24h", "over": "deny"}}


AGENTS = {
    "assistant": {},
    "trusted": {"level": "high"},
    "reader": {"level": "high", "read_only": True},
    "narrow": {"level": "high", "tools": ["tracker_viewer", "tracker_comment"]},
    "granted": {},
    "spender": {},
}
POLICY = [
    {
        "tools": ["tracker:Mutation.createIssue"],
        "when": "args.input.repositoryId == 'R_sandbox'",
        "decision": "allow",
    },
    {"tools": ["tracker_close_issues"], "when": "'13' in args.ids", "decision": "deny"},
    {"tools": ["tracker_issue"], "when": "args.id == '13'", "decision": "deny"},
    {"tools": ["tracker_payroll"], "decision": "ask"},
    budgeted("money", ["tracker_pay", "tracker_tip"], sum="args.amount", max=100),
    budgeted("comments", ["tracker_comment"], count=2),
]
TOOLS = {
    "hits": {"response": {"suppress": ["$..email"]}},
    "issues": {"response": {"suppress": ["$.data.issues[*].watchers[*].email"]}},
    "Query.key": {"response": {"forward": ["$.data.key.id"]}},
    "createKey": {"response": {"capture": ["$.data.createKey.secret"]}},
    "fileReport": {"fixed": {"input.repositoryId": "R_reports"}},
    "createProduct": {"failed_when": "size(result.body.data.createProduct.userErrors) > 0"},
    "crash": {"failed_when": "result.body.errors.all(e, e.message == 'no such thing')"},
}


@pytest.fixture(scope="module")
def yoga(graphql_tools, tmp_path_factory):
    with run_yoga(graphql_tools, tmp_path_factory.mktemp("yoga"), SCHEMA) as yoga:
        yield yoga


@pytest.fixture(scope="module")
def front():
    with run_upstream() as front:
        yield front


@pytest.fixture(autouse=True)
def _fresh(front, yoga):
    front.reset()
    front.answer = yoga.answer
    yoga.executed()


@pytest.fixture(scope="module")
def shared(binary, front, tmp_path_factory):
    gate = Gate(binary, tmp_path_factory.mktemp("gate"))
    gate.env["KEY"] = CREDENTIAL
    configure(gate, front.url, POLICY, AGENTS, tools=TOOLS, auth={"bearer": {"env": "KEY"}})
    with serving(gate) as doors:
        yield doors


@pytest.fixture
def doors(shared, front):
    start = len(shared.gate.log())
    yield shared
    # Shown only when the test has failed.
    print(shared.gate.log()[start:], *(request.body[:2000] for request in front.received))
    for request in front.received:
        assert request.headers.get_all("Authorization") == [f"Bearer {CREDENTIAL}"]


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def send(client, case):
    """`case` is a document, a list of them for a batch, or a request's body."""
    if isinstance(case, list):
        return client.batch(*case)
    return client.ask(case) if isinstance(case, str) else client.post(case)


def last_call(doors):
    return doors.get("/v1/calls?limit=1")["calls"][0]


DELETE = "deleteIssue(id: 1)"
BOTH = f"query Read {{ viewer {{ id }} }} mutation Write {{ {DELETE} }}"


@cases(
    {
        "picked by name": {"query": BOTH, "operationName": "Write"},
        "named like a query": f"mutation query {{ {DELETE} }}",
        "aliased like a query": f"mutation {{ viewer: {DELETE} }}",
        "aliased like __typename": f"mutation {{ __typename: {DELETE} }}",
        "fragment": f"fragment query on Mutation {{ {DELETE} }} mutation {{ ...query }}",
        "inline fragment": f"mutation {{ __typename ... {{ ... on Mutation {{ {DELETE} }} }} }}",
        "fragment on an interface": f"mutation {{ ... on Actions {{ {DELETE} }} }}",
        "comment": f"# query {{ viewer {{ id }} }}\nmutation {{ {DELETE} }}",
        "comment to a carriage return": f"\ufeff,#\rmutation {{ {DELETE} }} #\n",
        "batch": ["{ viewer { id } }", f"mutation {{ {DELETE} }}"],
        "@include": {
            "query": f"mutation($on: Boolean = false) {{ __typename {DELETE} @include(if: $on) }}",
            "variables": {"on": True},
        },
        "@skip": f"mutation($off: Boolean = false) {{ __typename {DELETE} @skip(if: $off) }}",
        "skipped only once": f"mutation {{ {DELETE} @skip(if: true) {DELETE} }}",
    }
)
def test_a_mutation_is_a_write_however_it_is_written(doors, front, case):
    assert send(doors.client(), case).refusal == HELD
    assert send(doors.client("reader"), case).refusal == DENIED
    assert front.received == []


@cases(
    {
        "no operationName": BOTH,
        "a wrong operationName": {"query": BOTH, "operationName": "Other"},
        "two of one name": {"query": BOTH.replace("Write", "Read"), "operationName": "Read"},
        "two queries in the JSON": b'{"query": "{viewer{id}}", "query": "mutation{crashWhole}"}',
        "within a query": f"{{ {DELETE} }}",
        "fragment in a query": f"{{ ...F }} fragment F on Mutation {{ {DELETE} }}",
        "through a query's type": f"{{ admin {{ {DELETE} }} }}",
        "through a nested type": f"{{ account {{ admin {{ {DELETE} }} }} }}",
        "through an interface": f"{{ actions {{ {DELETE} }} }}",
        "through a union": f"{{ anything {{ ... on Mutation {{ {DELETE} }} }} }}",
        "through both": f"{{ anything {{ ... on Actions {{ {DELETE} }} }} }}",
        "a query below the top": "{ relay { payroll } }",
        "a query further below": "{ account { query { payroll } } }",
        "an id for a document": {"documentId": "sha256:1f", "id": "1"},
        "a subscription": "subscription { issueCreated { id } }",
        "another directive": "{ viewer @live { id } }",
        "a field that is not in the schema": "{ viewer { shoeSize } }",
        "one key for two fields": 'mutation { a: comment(text: "") a: crashWhole }',
    }
)
def test_a_document_that_leaves_doubt_is_refused(doors, front, yoga, case):
    reply = send(doors.client("trusted"), case)
    assert yoga.executed() == []
    assert reply.refusal == MALFORMED
    assert front.received == []


def test_what_would_not_be_executed_is_not_sent(doors, front):
    reader = doors.client("reader")
    assert reader.ask(BOTH, "Read").data == {"viewer": {"id": "U_1"}}
    skipped = f"mutation($off: Boolean!) {{ __typename {DELETE} @skip(if: $off) }}"
    assert reader.ask(skipped, off=True).data == {"__typename": "Mutation"}
    assert [request.mentions("deleteIssue") for request in front.received] == [False]


def test_a_get_can_only_read(doors, front):
    client = doors.client("trusted")
    assert client.get(query=BOTH, operationName="Write").refusal == MALFORMED
    assert front.received == []
    reply = client.get(query="query($id: ID!) { issue(id: $id) { id } }", variables='{"id": 4}')
    assert reply.data == {"issue": {"id": "4"}}


def test_a_document_in_another_form_is_judged_too(doors, front):
    document = f"mutation {{ {DELETE} }}".encode()
    assert doors.client().post(document, {"Content-Type": "application/graphql"}).refusal == HELD
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert doors.client().post(b"query=" + document, form).refusal == MALFORMED
    assert front.received == []


def test_a_persisted_query_needs_its_document_and_its_hash_is_not_passed_on(doors, front):
    persisted = {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "1f" * 32}}}
    assert doors.client().post(persisted).error["message"] == "PersistedQueryNotFound"
    assert doors.client().post({"query": "{ viewer { id } }", **persisted}).data
    assert [request.mentions("persistedQuery") for request in front.received] == [False]


@pytest.mark.parametrize(
    ("tool", "select"),
    [
        ("viewer", f"id }} }} mutation {{ {DELETE} #"),
        ("viewer", "id } payroll viewer { id"),
        ("viewer", f"{{ id }} mutation {{ {DELETE} }}"),
        ("viewer", f"{{ ...F }} fragment F on Mutation {{ {DELETE} }}"),
        ("viewer", f"... on Mutation {{ {DELETE} }}"),
        ("account", f"admin {{ {DELETE} }}"),
        ("anything", f"... on Actions {{ {DELETE} }}"),
    ],
)
def test_select_cannot_reach_another_root_field(doors, front, yoga, tool, select):
    answer = doors.rest("reader").call(f"tracker_{tool}", {"select": select})
    assert yoga.executed() == []
    assert answer["error"]["code"] == "invalid_arguments"
    assert front.received == []


@pytest.mark.parametrize(
    "variables",
    [
        {"filter": {"states": "OPEN}) } payroll issue(id: 1) { a: echo(filter: {states: OPEN"}},
        {"filter": {"owner: 1}) } payroll issue(id: 1) { a: echo(filter: {owner": 1}},
        {"any": {"a: 1}) } payroll issue(id: 1) { a: echo(any: {a": 1}},
    ],
    ids=["enum", "input's key", "scalar's key"],
)
def test_a_variable_cannot_break_out_of_a_selection(doors, front, variables):
    query = "query($filter: Filter, $any: JSON) { issue(id: 1) { echo(filter: $filter any: $any) }}"
    assert doors.client().ask(query, **variables).refusal == MALFORMED
    assert front.received == []


def test_the_tools_for_several_fields_cannot_be_called_by_name(doors, front):
    member = {"tool": "tracker_delete_issue", "as": "a", "arguments": {"id": "1"}}
    for tool in ("tracker__reads", "tracker__writes"):
        answer = doors.rest("trusted").call(tool, {"operations": [[member]]})
        assert list(answer) == ["error"]
    assert front.received == []


@cases(
    {
        "literal": 'mutation { closeIssues(ids: ["12", "13"]) }',
        "escape": r'mutation { closeIssues(ids: ["1\u0033"]) }',
        "block string": 'mutation { closeIssues(ids: ["""\n    13\n  """]) }',
        "number for an id": "mutation { closeIssues(ids: [13]) }",
        "item for a list": "mutation { closeIssues(ids: 13) }",
        "variable": {
            "query": "mutation($ids: [ID!]!) { closeIssues(ids: $ids) }",
            "variables": {"ids": 13},
        },
        "variable in a list": {
            "query": "mutation($id: ID!) { closeIssues(ids: [1, $id]) }",
            "variables": '{"id": 13}',
        },
        "default": "mutation($ids: [ID!] = 13) { closeIssues(ids: $ids) }",
        "query": "query($id: ID = 13) { ...F } fragment F on Query { issue(id: $id) { id } }",
    }
)
def test_a_rule_sees_the_value_that_the_server_would(doors, front, case):
    assert send(doors.client("trusted"), case).refusal == DENIED
    assert front.received == []


def test_a_rule_allows_by_a_variable_within_an_input(doors, yoga):
    create = """mutation($in: ID = "R_sandbox") {
        createIssue(input: {repositoryId: $in, title: "Ruled"}) { issue { title } } }"""
    assert doors.client().ask(create, **{"in": "R_main"}).refusal == HELD
    assert doors.client().ask(create).data == {"createIssue": {"issue": {"title": "Ruled"}}}
    assert yoga.executed() == [
        ("createIssue", {"input": {"repositoryId": "R_sandbox", "title": "Ruled"}})
    ]


def sandboxed(title):
    return f'createIssue(input: {{repositoryId: "R_sandbox", title: "{title}"}}) {{ issue {{id}} }}'


@pytest.fixture(params=["one operation", "a batch"])
def together(request):
    """Sends several mutations in one request."""

    def send(client, *fields):
        if request.param == "a batch":
            return client.batch(*(f"mutation {{ {field} }}" for field in fields))
        return client.ask(f"mutation {{ {' '.join(f'f{n}: {f}' for n, f in enumerate(fields))} }}")

    return send


def test_the_strictest_decision_holds_for_all_fields(doors, front, yoga, together):
    allowed, asks, denied = sandboxed("Strict"), 'comment(text: "Strict")', "closeIssues(ids: 13)"
    assert together(doors.client(), allowed, asks, denied).refusal == DENIED
    assert together(doors.client("narrow"), asks, DELETE).refusal == (404, "unknown_tool")
    held = together(doors.client(), allowed, asks)
    assert held.refusal == HELD
    assert front.received == []

    assert doors.ops.approve(held.error["call_id"])["state"] == "succeeded"
    assert together(doors.client(), allowed, asks).status == 200
    assert together(doors.client(), allowed, sandboxed("Other")).status == 200
    names = [name for name, _ in yoga.executed()]
    assert sorted(names) == ["comment", *["createIssue"] * 3]
    assert len(front.received) == 2


def test_the_strictest_decision_holds_for_queries_too(doors, front):
    assert doors.client().ask("{ viewer { id } issue(id: 13) { id } }").refusal == DENIED
    assert doors.client("narrow").ask("{ viewer { id } hits { __typename } }").status == 404
    held = doors.client().ask("{ viewer { id } payroll }")
    assert held.refusal == HELD
    assert front.received == []
    assert doors.ops.approve(held.error["call_id"])["result"]["body"]["data"]["payroll"] == 0


def test_each_field_is_charged_to_its_budgets(doors, yoga):
    client, exhausted = doors.client("spender"), (429, "budget_exhausted")
    assert client.ask("mutation { pay(amount: 60) tip(amount: 60) }").refusal == exhausted
    assert client.batch(*["mutation { pay(amount: 60) }"] * 2).refusal == exhausted
    assert client.ask('mutation { pay(amount: 30) tip(amount: 40) comment(text: "Paid") }').data
    used = {it["name"]: it["used"] for it in doors.gate.cli("grant", "budgets")["budgets"]}
    assert used == {"money": 70, "comments": 1}

    comments = 'a: comment(text: "a") b: comment(text: "b")'
    assert client.ask(f"mutation {{ pay(amount: 1) {comments} }}").refusal == exhausted
    assert client.ask("mutation { pay(amount: 31) }").refusal == exhausted
    # Under one key, it is executed once.
    assert client.ask("mutation { tip(amount: 30) tip(amount: 30) }").data == {"tip": 30}
    assert [name for name, _ in yoga.executed()] == ["pay", "tip", "comment", "tip"]


def test_a_grant_covers_a_field_only_when_it_is_alone(doors, yoga):
    client = doors.client("granted")
    held = client.ask('mutation { comment(text: "1") }')
    doors.gate.cli("approve", held.error["call_id"], "--grant", "--yes")
    assert client.ask('mutation { comment(text: "2") }').data
    several = client.ask('mutation { a: comment(text: "3") b: comment(text: "4") }')
    assert several.refusal == HELD
    refused = doors.gate.cli("approve", several.error["call_id"], "--grant", "--yes", exits=1)
    assert refused["error"]["code"] == "invalid_approval"
    assert [args["text"] for _, args in yoga.executed()] == ["1", "2"]


@pytest.mark.parametrize("schema", ["schema.graphql", "introspect"])
def test_held_fields_are_sent_once_after_a_restart(gate, front, yoga, schema):
    configure(gate, front.url, graphql=schema)
    document = "mutation { first: pay(amount: 1) __typename second: tip(amount: 2) }"
    with serving(gate) as doors:
        held = doors.client().ask(document).error
    assert f"/calls/{held['call_id']}" in held["message"]
    with serving(gate) as doors:
        assert yoga.executed() == []
        assert doors.ops.approve(held["call_id"])["state"] == "succeeded"
        data = doors.client().ask(document).data
    assert list(data.items()) == [("first", 1), ("__typename", "Mutation"), ("second", 2)]
    assert yoga.executed() == [("pay", {"amount": 1}), ("tip", {"amount": 2})]


ECHO = "echo(text: $text, ratio: $ratio, filter: {states: OPEN, not: $not}, any: $any)"


@cases(
    {
        "alias": "{ me: viewer { name: login kind: __typename } }",
        "swapped names": "{ issue: viewer { id: login login: id } viewer: issue(id: 1) { id } }",
        "__typename alone": "{ __typename kind: __typename }",
        "__typename beside one": "{ a: __typename me: viewer { id } __typename }",
        "merged": "{ viewer { id } issue(id: 1) { id } viewer { login } }",
        "union": """{ hits { __typename ...I ... on User { name: login } } }
            fragment I on Issue { name: title author { id } }""",
        "all skipped": "{ viewer @skip(if: true) { id } }",
        "error at the root": "{ mine: broken }",
        "error within": "{ mine: issues(ids: [1, 2]) { id part: broken } }",
        "errors among several": "{ a: broken b: issue(id: 1) { c: parent { d: broken } } }",
        "batch": ["{ a: viewer { id } }", "{ __typename }", "{ a: broken }"],
        "batch of one": ["{ a: viewer { id } }"],
        "batch with one to send": ["{ __typename }", "{ a: broken }"],
        "introspection": '{ t: __type(name: "Key") { fields { name } } __schema {types {name}} }',
        "an argument named select": '{ report(select: "all") { title } }',
        "absent or null": "query($t: String, $r: Float = 2) { echo(text: $t ratio: $r any: null) }",
        "values": {
            "query": f"""query($text: String, $ratio: Float, $not: Filter, $any: JSON) {{
                {ECHO} issue(id: 1) {{ {ECHO} }} }}""",
            "variables": {
                "text": '") } mutation { """ \\u0041 \\ \n\r\t\0\u2028 é 😀 $x #',
                "ratio": 1e-7,
                "not": {"states": ["CLOSED"], "owner": 5, "not": None},
                "any": {"list": [1, "OPEN", None, {"b": 1.5}]},
            },
        },
        "JSON with any keys": {
            "query": "query($any: JSON) { echo(any: $any) }",
            "variables": {"any": {"content-type": "text", "1": {"a b": []}}},
        },
        "mutation": f"mutation {{ made: {sandboxed('Same')} __typename }}",
    }
)
def test_a_reply_is_what_the_server_would_give_directly(doors, yoga, case):
    def plain(reply):
        """`locations` are those of the document that the gate has written."""
        for one in reply.body if isinstance(reply.body, list) else [reply.body]:
            assert "data" in one, reply
            one["data"] = json.dumps(one["data"])
            for error in one.get("errors", []):
                error.pop("locations", None)
        return reply

    assert plain(send(doors.client(), case)) == plain(send(yoga, case))


WATCHERS = "list: issues(ids: [1, 2]) { w: watchers { a: email b: email name: login } }"
HITS = "found: hits { ... on Issue { who: author { e: email } } ... on User { email } }"


@pytest.mark.parametrize("form", ["alone", "several", "batch"])
def test_suppress_goes_by_the_fields_own_names(doors, form):
    client = doors.client()
    if form == "alone":
        data = client.ask(f"{{ {WATCHERS} }}").data | client.ask(f"{{ {HITS} }}").data
    elif form == "several":
        data = client.ask(f"{{ {WATCHERS} {HITS} }}").data
    else:
        first, second = client.batch(f"{{ {WATCHERS} }}", f"{{ {HITS} }}").body
        data = first["data"] | second["data"]
    watchers = [{"a": HIDDEN, "b": HIDDEN, "name": login} for login in ("ann", "bob")]
    assert data["list"] == [{"w": watchers}] * 2
    assert data["found"] == [{"who": {"e": HIDDEN}}, {"email": HIDDEN}]


@cases(
    {
        "a path from the root": "{ viewer { id } a: issues(ids: 1) { watchers { e: email } } }",
        "a path in a batch": ["{ a: viewer { id } }", "{ a: issues(ids: 1) { watchers {email} } }"],
        "merged parents": "{ issues(ids: 1) { w: watchers { id } w: watchers { id2: email } } }",
        "one key, secret last": "{ hits { ... on Issue { x: title } ... on User { x: email } } }",
        "one key, secret first": "{ hits { ... on User { x: email } ... on Issue { x: title } } }",
    }
)
def test_no_choice_of_keys_shows_a_suppressed_field(doors, case):
    reply = send(doors.client(), case)
    assert reply.status == 200
    assert HIDDEN in str(reply.body)
    assert "@mail.example" not in str(reply.body)


def test_suppress_also_hides_an_alias_with_a_suppressed_name(doors):
    reply = doors.client().ask("{ hits { ... on User { email: login } } }")
    assert reply.data == {"hits": [{}, {"email": HIDDEN}]}


def test_forward_goes_by_the_fields_own_names(doors):
    assert doors.client().ask("{ k: key { id: secret n: id name } }").data == {"k": {"n": "K_1"}}


def test_capture_goes_by_the_fields_own_names(doors):
    document = 'mutation { k: createKey(name: "deploys") { a: secret b: secret secret: id } }'
    key = doors.client("trusted").ask(document).data["k"]
    assert re.fullmatch(r"secretref_\w{32} secretref_\w{32} K_1", " ".join(key.values()))
    assert b"key-4f9Q" not in doors.gate.stored()


def test_a_field_with_forward_or_capture_needs_a_request_of_its_own(doors, front):
    client = doors.client("trusted")
    for reply in [
        client.ask("{ key { secret } viewer { id } }"),
        client.batch('mutation { createKey(name: "") { secret } }', "{ viewer { id } }"),
    ]:
        assert reply.refusal == INVALID
        assert "a request of its own" in reply.error["message"]
    assert front.received == []


def test_a_fixed_part_of_an_input_cannot_be_changed(doors, yoga):
    client = doors.client("trusted")
    field = 'fileReport(input: {{title: "{}", repositoryId: "{}"}}) {{ __typename }}'.format
    assert client.ask(f"mutation {{ {field('No', 'R_main')} }}").refusal == INVALID
    assert client.ask(f"mutation {{ pay(amount: 1) {field('No', 'R_main')} }}").refusal == INVALID
    assert client.ask(f"mutation {{ {field('A', 'R_reports')} }}").data
    assert client.ask(f"mutation {{ b: {field('B', 'R_reports')} {field('C', 'R_reports')} }}").data
    doors.rest("trusted").call("tracker_file_report", {"input": {"title": "D"}})
    assert [args["input"] for _, args in yoga.executed()] == [
        {"repositoryId": "R_reports", "title": title} for title in "ABCD"
    ]


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ('comment(text: "Outcome")', "succeeded"),
        ('createIssue(input: {repositoryId: 1, title: ""}) { issue { broken } }', "unknown"),
        ('crash(message: "half done")', "unknown"),
        ('crash(message: "with a status", status: 400)', "unknown"),
        ("crashWhole", "unknown"),
        ("pay(amount: 2) crashWhole", "unknown"),
        ('crash(message: "no such thing")', "failed"),
        ('pay(amount: 2) crash(message: "no such thing")', "unknown"),
        ('createProduct(name: "Hat") { e: userErrors }', "succeeded"),
        ('p: createProduct(name: "") { userErrors }', "failed"),
        ('createProduct(name: "") { e: userErrors }', "failed"),
        ('pay(amount: 2) p: createProduct(name: "Hat") { userErrors }', "succeeded"),
        ('pay(amount: 2) p: createProduct(name: "") { userErrors }', "unknown"),
        ('pay(amount: 3) p: createProduct(name: "") { e: userErrors }', "unknown"),
    ],
)
def test_the_reply_to_a_mutation_decides_its_outcome(doors, front, yoga, fields, state):
    document = f"mutation {{ {fields} }}"
    direct, once = yoga.ask(document), yoga.executed()
    reply = doors.client("trusted").ask(document)
    assert last_call(doors)["state"] == state
    assert reply.body["data"] == direct.body["data"]
    added = len(reply.body.get("errors", [])) - len(direct.body.get("errors", []))
    assert added == (state == "unknown")
    if state == "unknown":
        assert reply.error["code"] == "outcome_unknown"
        assert doors.client("trusted").ask(document) == reply
    assert yoga.executed() == once
    assert len(front.received) == 1


def test_a_mutation_that_the_server_refuses_has_failed(doors, yoga):
    # Only the server checks that fields under one key can be merged.
    document = 'mutation { createProduct(name: "Cap") { a: userErrors a: __typename } }'
    reply = doors.client("trusted").ask(document)
    assert list(reply.body) == ["errors"]
    assert last_call(doors)["state"] == "failed"
    assert yoga.executed() == []


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        ((200, {"errors": [{"message": "not now"}]}), "failed"),
        ((403, b"<html>"), "failed"),
        ((200, b"<html>"), "unknown"),
        ((200, {"ok": True}), "unknown"),
        ((502, b"<html>"), "unknown"),
        (None, "unknown"),
    ],
    ids=str,
)
def test_a_reply_without_data_is_no_success(doors, front, answer, state):
    front.answer = lambda request: answer
    call = doors.rest("trusted").call("tracker_comment", {"text": str(answer)})
    assert call["state"] == state
    if state == "unknown":
        repeat = doors.client("trusted").ask(
            "mutation($text: String!) { comment(text: $text) }", text=str(answer)
        )
        assert repeat.refusal == (424, "outcome_unknown")
    assert len(front.received) == 1


def test_a_query_fails_only_if_no_field_has_a_result(doors):
    rest = doors.rest()
    assert rest.call("tracker_broken", {})["state"] == "failed"
    assert rest.call("tracker_issue", {"id": "1", "select": "broken"})["state"] == "succeeded"


def test_a_typed_call_gets_its_selection_or_a_default_without_secrets(doors):
    def data(*words):
        return doors.gate.cli("--agent", "assistant", "call", *words)["result"]["body"]["data"]

    selected = data("tracker_issue", "id=3", "select=title by: author { login }")
    assert selected == {"issue": {"title": "Issue 3", "by": {"login": "ann"}}}
    assert data("tracker_report", "select=own", "__select={title}") == {"report": {"title": "own"}}
    viewer = data("tracker_viewer")["viewer"]
    assert (viewer["id"], viewer["login"]) == ("U_1", "ann")
    assert "password" not in viewer
    assert "password" in doors.gate.run("describe", "tracker_viewer").stdout


def test_a_query_and_a_mutation_of_one_name_are_different_tools(doors, yoga):
    rest, name = doors.rest(), {"name": "bug"}
    assert rest.call("tracker_label", name)["error"]["code"] == "unknown_tool"
    assert rest.call("tracker_query_label", name)["state"] == "succeeded"
    assert rest.call("tracker_mutation_label", name)["state"] == "pending"
    assert doors.client().ask('{ label(name: "bug") }').data
    assert doors.client().ask('mutation { label(name: "bug") }').refusal == HELD
    assert yoga.executed() == []


def test_a_schema_is_introspected_with_the_vaults_credential_and_then_pinned(
    gate, yoga, graphql_tools, tmp_path_factory
):
    address, archive = ("127.0.0.1", free_port()), "mutation { archive }"
    auth = {"bearer": {"vault": "tracker"}}
    agents = {"assistant": {"level": "high"}}
    url = "http://{}:{}".format(*address)
    configure(gate, url, agents=agents, graphql="introspect", auth=auth)
    store = gate.command("secret", "set", "tracker")
    subprocess.run(store, env=gate.env, input=CREDENTIAL.encode(), check=True)
    with serving(gate) as doors:
        assert doors.client().ask("{ viewer { id } }").refusal == (424, "unreachable")
        listed = gate.run("tools")
        assert "its schema cannot be had: could not connect" in listed.stdout
        with run_host(address) as front:
            front.answer = yoga.answer
            eventually(lambda: doors.client().ask("{ viewer { id } }").status == 200)
    assert {it.headers["Authorization"] for it in front.received} == {f"Bearer {CREDENTIAL}"}
    with serving(gate) as doors:
        assert doors.rest().example("tracker_issue")
        assert doors.client().ask("{ viewer { shoeSize } }").refusal == MALFORMED

    changed = SCHEMA + "extend type Mutation { archive: Boolean! }"
    with (
        run_yoga(graphql_tools, tmp_path_factory.mktemp("changed"), changed) as newer,
        run_host(address) as front,
        serving(gate) as doors,
    ):
        front.answer = newer.answer
        assert doors.client().ask("{ viewer { id } }").data
        eventually(lambda: "archive" in gate.run("pin", "list").stdout)
        assert doors.client().ask("{ viewer { id } }").data
        assert doors.client().ask(archive).refusal == MALFORMED
        gate.cli("pin", "accept", "tracker__schema", "--yes")
        eventually(lambda: doors.client().ask(archive).status == 200)
        assert newer.executed() == [("archive", {})]


def test_asking_for_another_reply_does_not_send_a_mutation_again(doors, yoga):
    client = doors.client("trusted")
    for document in [
        "mutation { flaky(n: 1) { id } }",
        "mutation { again: flaky(n: 1) { id title } }",
        "mutation { flaky(n: 2) { id } x: flaky(n: 3) { id } }",
        "mutation { y: flaky(n: 2) { title } z: flaky(n: 3) { id } }",
    ]:
        reply = client.ask(document)
        assert reply.error["code"] == "outcome_unknown"
    assert reply.body["data"] == {"y": None, "z": None}
    assert [error["path"] for error in reply.body["errors"][:2]] == [["y"], ["z"]]
    assert [args["n"] for _, args in yoga.executed()] == [1, 2, 3]


def test_a_mutation_must_select_what_its_failure_is_known_by(doors, front):
    reply = doors.client("trusted").ask('mutation { createProduct(name: "") { __typename } }')
    assert reply.refusal == INVALID
    assert "must have `userErrors`" in reply.error["message"]
    assert front.received == []


def test_a_group_of_mutations_executes_none_by_default_and_needs_the_highest_level(doors, front):
    doors.rest("trusted").call("tracker_member", {"id": "1"})
    assert front.received[0].json["query"].endswith("member(id: $id) { __typename } }")
    assert doors.get("/v1/tools/tracker_member")["level"] == "high"
    # Here the selection says what is done, so another one is no retry.
    for field in ("deleteMember", "revokeSessions"):
        assert doors.client("trusted").ask(f"mutation {{ member(id: 1) {{ {field} }} }}").data
    assert len(front.received) == 3


@cases(
    {
        "a filter": ({"tools": {"*": {"response": {"suppress": ["$..[?@.secret]"]}}}}, "filter"),
        "the endpoint as the schema": ({"graphql": "http://127.0.0.1:9/graphql"}, "introspect"),
    }
)
def test_a_setting_that_could_not_work_is_refused(binary, tmp_path, case):
    (source, why), gate = case, Gate(binary, tmp_path)
    configure(gate, "http://127.0.0.1:9", **source)
    assert why in gate.run("tools", exits=2).stderr


def test_a_field_of_an_undefined_type_is_no_tool(binary, tmp_path):
    gate = Gate(binary, tmp_path)
    configure(gate, "http://127.0.0.1:9")
    (tmp_path / "schema.graphql").write_text("type Query { a: Elsewhere, b: Int }")
    [skipped] = gate.cli("tools")["skipped"]
    assert (skipped["path"], "does not define Elsewhere" in skipped["reason"]) == ("Query.a", True)


def nested(depth):
    """A document with this many fields one within another."""
    return "{ issue(id: 1) {" + " parent {" * (depth - 2) + " id" + " }" * depth


def wide(count):
    return "{" + "".join(f" f{n}: echo" for n in range(count)) + " }"


BOMB = "".join(f"fragment F{n} on Issue {{ ...F{n + 1} ...F{n + 1} }} " for n in range(40))
COPIES = "".join(f" f{n}: echo(text: $text)" for n in range(200))


@cases(
    {
        "too deep": (nested(31), "too deep"),
        "too deep to parse": (nested(20_000), "too deep"),
        "a value too deep": ("{ echo(any: " + "[" * 20_000 + "]" * 20_000 + ") }", "too deep"),
        "too many roots": (wide(501), "too wide"),
        "too many in a batch": ([wide(2)] * 251, "too wide"),
        "too many fields": ("{ viewer {" + " id" * 20_001 + " } }", "too wide"),
        "too many tokens": ("{ echo(any: [" + "1 " * 200_001 + "]) }", "too large"),
        "fragment bomb": (
            f"{{ issue(id: 1) {{ ...F0 }} }} {BOMB} fragment F40 on Issue {{ id }}",
            "too wide",
        ),
        "fragment cycle": ("{ ...F } fragment F on Query { ...F }", "spreading itself"),
        "cycle by a field": (
            "{ issue(id: 1) { ...F } } fragment F on Issue { parent { ...F } }",
            "too deep",
        ),
        "amplified variable": (
            {"query": f"query($text: String) {{{COPIES} }}", "variables": {"text": "a" * 100_000}},
            "too large",
        ),
        "a long alias": ("{ viewer { " + "a" * 257 + ": id } }", "over 256 bytes"),
        "a long fragment": ("{ viewer { ..." + "F" * 257 + " } }", "over 256 bytes"),
        "malformed JSON": (b'{"query": "{ viewer { id } }"', "must be JSON"),
        "malformed document": ("{ viewer { id }", ""),
        "empty batch": ([], "empty"),
        "missing variable": ("query($id: ID!) { issue(id: $id) { id } }", "required"),
    }
)
def test_a_request_that_is_malformed_or_beyond_a_limit_is_refused(doors, front, case):
    request, why = case
    reply = send(doors.client("trusted"), request)
    assert reply.refusal == MALFORMED
    assert why in reply.error["message"]
    assert front.received == []


def test_a_request_at_a_limit_is_answered(doors, yoga):
    for document in (nested(30), wide(500)):
        assert doors.client().ask(document).data == yoga.ask(document).data


def test_a_stranger_is_refused_in_graphqls_form(doors, front):
    reply = Client(doors.client().url, "wrong").ask("{ viewer { id } }")
    assert reply.refusal == (401, "unauthenticated")
    assert front.received == []
