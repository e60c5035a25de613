"""The example host keeps to the Agent Runtime Interface, on which the other tests rely."""

import json

import pytest

from support.process import eventually
from support.web import exchange

NO_GRANTS = {"tools": [], "models": [], "memory": [], "secrets": []}
START = {"executionId": "e1", "agentVersionRef": "a@1", "goal": "Try", "input": {}}
START |= {"capabilities": NO_GRANTS}


@pytest.mark.parametrize(("name", "version"), [("fenced", "v1"), ("agentos", "v1alpha1")])
def test_the_example_host_is_acceptable(simple_runs, name, version):
    host = simple_runs.add_host(name=name)

    def ask(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        status, reply = exchange(f"{host.url}/{version}{path}", {}, data)
        return status, json.loads(reply)

    assert ask("/health")[1]["protocolVersions"] == [f"{name}.runtime.interface/{version}"]
    start = START | {"input": {"calls": []}}
    assert ask("/executions:start", start)[0] == 202
    assert ask("/executions:start", start)[1]["replayed"]
    assert ask("/executions:start", start | {"goal": "Other"})[0] == 409
    assert ask("/executions:start", start | {"extra": 1})[0] == 400
    assert (
        ask("/executions:start", start | {"capabilities": NO_GRANTS | {"secrets": None}})[0] == 422
    )
    eventually(lambda: ask("/executions/e1/result")[1]["status"] == "SUCCEEDED")
    assert ask("/executions/e1/events")[1]["nextAfter"] == 1
    assert ask("/executions/e1/events?after=1")[1]["events"] == []
    assert ask("/executions/e1/events?after=-1")[1]["code"] == "INVALID_CURSOR"
    lost = {"fenced": "EXECUTION_NOT_FOUND", "agentos": "ROUTE_NOT_FOUND"}[name]
    assert ask("/executions/e2/events/stream")[1]["code"] == lost

    restore = ask("/executions/e1:checkpoint", {})[1] | {"executionId": "e2"}
    assert ask("/executions/e2:restore", restore)[1]["restored"]
    assert ask("/executions/e2/result")[0] == 404
    blocking = {"calls": [], "blockUntilStopped": True}
    ask("/executions:start", START | {"executionId": "e2", "input": blocking})
    assert ask("/executions/e2/result")[0] == ask("/executions/e2:stop", {})[0] == 202
    assert ask("/executions/e2/result")[1]["status"] == "CANCELLED"
