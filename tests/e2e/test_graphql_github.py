"""The tools that GitHub's published schema makes, called at GraphQL Yoga with that schema."""

from collections import Counter

import pytest

from support.gate import Gate
from support.graphql import configure, github_schema, run_yoga, serving


@pytest.fixture(scope="module")
def yoga(graphql_tools, tmp_path_factory):
    schema = github_schema(graphql_tools, "schema.json").read_text()
    with run_yoga(graphql_tools, tmp_path_factory.mktemp("yoga"), schema) as yoga:
        yield yoga


@pytest.fixture(scope="module")
def roots(yoga):
    """The names of the queries, and of the mutations."""
    fields = "{ fields(includeDeprecated: true) { name } }"
    data = yoga.ask(f"{{ __schema {{ queryType {fields} mutationType {fields} }} }}").data
    return [{it["name"] for it in root["fields"]} for root in data["__schema"].values()]


@pytest.fixture(scope="module", params=["schema.json", "schema.graphql"])
def doors(request, binary, graphql_tools, yoga, tmp_path_factory):
    gate = Gate(binary, tmp_path_factory.mktemp("gate"))
    schema = str(github_schema(graphql_tools, request.param))
    url = yoga.url.removesuffix("/graphql")
    configure(gate, url, agents={"assistant": {"level": "high"}}, graphql=schema)
    with serving(gate) as doors:
        yield doors


def test_every_root_field_is_a_tool(doors, roots):
    queries, mutations = roots
    effects = Counter(tool["effect"] for tool in doors.get("/v1/tools?limit=1000")["tools"])
    # `relay` leads back to the root fields.
    reads = queries - {"relay"} | {"__schema", "__type"}
    assert effects == {"read": len(reads), "write": len(mutations)}


def test_a_tool_can_be_found_and_described(doors):
    def best(words):
        return doors.get(f"/v1/tools?q={words}")["tools"][0]["name"]

    assert best("create+an+issue") == best("createIssue") == "tracker_create_issue"
    assert best("merge+pull+request") == "tracker_merge_pull_request"
    assert doors.get("/v1/tools/tracker_delete_issue")["level"] == "high"

    arguments = doors.get("/v1/tools/tracker_repository")["input_schema"]
    assert set(arguments["required"]) == {"owner", "name"}
    _, default, others = arguments["properties"]["select"]["description"].split("`")[:3]
    assert "nameWithOwner" in default
    assert "tempCloneToken" not in default
    assert "defaultBranchRef" in others


def test_an_interface_that_the_query_type_also_has_can_be_selected(doors, yoga):
    query = '{ node(id: "I_1") { id ... on Node { same: id } } }'
    assert doors.client().ask(query).data == yoga.ask(query).data


# The longer way, since the gate makes SDL of it.
@pytest.mark.parametrize("doors", ["schema.json"], indirect=True)
def test_the_server_accepts_each_tools_example_and_default_selection(doors, yoga, roots):
    rest = doors.rest()
    for tool in doors.get("/v1/tools?limit=1000")["tools"]:
        call = rest.call(tool["name"], rest.example(tool["name"]))
        assert call.get("state") == "succeeded", call
        assert list(call["result"]["body"]) == ["data"], call
    assert sorted(name for name, _ in yoga.executed()) == sorted(roots[1])
