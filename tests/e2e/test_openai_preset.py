"""With the file that `init` writes, OpenAI's SDK chats unasked, and waits where it can act."""

import gzip
import json

import openai
import pytest

from support.gate import Gate
from support.upstream import run_upstream

FUNCTION = {"type": "function", "name": "look_up", "parameters": {}, "strict": False}
MCP = {"type": "mcp", "server_label": "bank", "server_url": "https://bank.example"}
QUESTION = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def served(binary, corpus, tmp_path_factory):
    gate = Gate(binary, tmp_path_factory.mktemp("openai-preset"))
    description = gzip.decompress((corpus / "openai.yaml.gz").read_bytes())
    with run_upstream() as upstream, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        gate.init("openai", description, upstream.url + "/v1", "sk-test-credential")
        file = gate.folder / "effectgate.yaml"
        agent = "  assistant:\n    hold: 100ms\n    token: {env: AGENT_TOKEN}\n"
        file.write_text(file.read_text().replace("  assistant:\n", agent))
        gate.run("activate", "--yes")
        with (
            gate.serving() as (_, address),
            openai.OpenAI(base_url=f"{address}/proxy/openai", api_key=gate.agent_token) as client,
        ):
            yield client, upstream


def test_chats_and_function_tools_flow(served):
    client, upstream = served
    before = len(upstream.received)
    upstream.answer = lambda request: (200, {"id": "id-1", "status": "completed"})
    history = [
        QUESTION,
        {"type": "function_call", "call_id": "c", "name": "look_up", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "1"},
    ]
    tools = [{"type": "function", "function": {"name": "look_up"}}]

    assert client.chat.completions.create(model="m", messages=[QUESTION], tools=tools).id == "id-1"
    assert client.responses.create(model="m", input=history, tools=[FUNCTION]).id == "id-1"
    event = json.dumps({"type": "response.output_text.delta", "delta": "Hello"})
    upstream.answer = lambda request: (200, iter([event]))
    stream = client.responses.create(model="m", input="Hi", stream=True)
    assert [event.delta for event in stream] == ["Hello"]
    assert len(upstream.received) == before + 3


@pytest.mark.parametrize(
    "request_",
    [
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [MCP]}]},
        {"input": [{"type": "tool_search_output", "tools": [MCP]}]},
        {"input": "Hi", "tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
    ],
)
def test_a_request_that_can_act_is_held(served, request_):
    client, upstream = served
    before = len(upstream.received)
    upstream.answer = lambda request: (200, {"id": "id-1", "status": "completed"})
    with pytest.raises(openai.APIStatusError) as caught:
        client.responses.create(model="m", **request_)

    assert (caught.value.status_code, len(upstream.received)) == (428, before)
