"""Traces, as an OTLP collector gets them, and JSON logs."""

import json
import signal
from contextlib import closing

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.mcp_wire import LEGACY, HttpWire
from support.process import PATIENCE, eventually, free_port
from support.recorder import Recorder
from support.upstream import run_upstream
from support.web import Rest, exchange

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"
PRIVATE, CREDENTIAL = "zebra-crossing", "sk-credential-0123456789"
TOOL, ARGUMENTS = "shop_create_refund", {"order": PRIVATE, "body": {"note": PRIVATE}}


@pytest.fixture
def collector(gate, upstream):
    upstream.answer = lambda request: (201, {"echo": PRIVATE})
    gate.configure("shop", Recorder.description, upstream.url, CREDENTIAL, level="high")
    with run_upstream() as collector:
        collector.answer = lambda request: (200, b"")
        gate.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        gate.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=payments"
        gate.env["OTEL_BSP_SCHEDULE_DELAY"] = "20"
        yield collector


def resources(collector):
    exports = [ExportTraceServiceRequest.FromString(it.body) for it in collector.received]
    return [resource for export in exports for resource in export.resource_spans]


def spans(collector, name):
    scopes = [scope for resource in resources(collector) for scope in resource.scope_spans]
    return [span for scope in scopes for span in scope.spans if span.name == name]


def attributes(of):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in of.attributes}


def post(gate, url, body, **headers):
    headers |= {"Authorization": f"Bearer {gate.agent_token}", "Content-Type": "application/json"}
    return exchange(url, headers, json.dumps(body).encode())[0]


def by_rest(gate, url):
    call = {"tool": TOOL, "arguments": ARGUMENTS}
    post(gate, f"{url}/v1/calls", call, traceparent=TRACEPARENT, tracestate=f"a={PRIVATE}")


def by_proxy(gate, url):
    target = f"{url}/proxy/shop/orders/{PRIVATE}/refunds"
    post(gate, target, {"note": PRIVATE}, traceparent=TRACEPARENT)


def by_mcp_header(gate, url):
    params = {"name": TOOL, "arguments": ARGUMENTS}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    post(gate, f"{url}/mcp", message, traceparent=TRACEPARENT)


def by_mcp_meta(gate, url):
    with closing(HttpWire(url, gate.agent_token, LEGACY, None)) as wire:
        wire.open()
        wire.call(TOOL, ARGUMENTS, meta={"traceparent": TRACEPARENT})


@pytest.mark.parametrize(
    ("origin", "write"),
    [("rest", by_rest), ("proxy", by_proxy), ("mcp", by_mcp_header), ("mcp", by_mcp_meta)],
)
def test_a_write_continues_its_callers_trace(gate, collector, upstream, origin, write):
    with gate.serving() as (_, url):
        write(gate, url)
        [call] = eventually(lambda: spans(collector, "call"))
        [send] = eventually(lambda: spans(collector, "send"))

    [delivery] = upstream.received
    assert (call.trace_id.hex(), call.parent_span_id.hex()) == (TRACE, PARENT)
    assert (send.trace_id.hex(), send.parent_span_id) == (TRACE, call.span_id)
    assert attributes(call) == {
        "effectgate.origin": origin,
        "effectgate.tenant": "default",
        "effectgate.agent": "assistant",
        "effectgate.tool": TOOL,
        "effectgate.call": delivery.headers["Idempotency-Key"],
        "effectgate.state": "succeeded",
        "effectgate.delivery": "response_received",
        "effectgate.replayed": False,
    }
    assert attributes(send)["http.response.status_code"] == 201
    assert attributes(resources(collector)[0].resource)["service.name"] == "effectgate"
    assert {(it.target, it.headers["x-team"]) for it in collector.received} == {
        ("/v1/traces", "payments")
    }
    assert not any(it.mentions(PRIVATE) or it.mentions(CREDENTIAL) for it in collector.received)


def test_a_failure_gives_its_code_and_none_of_its_text(gate, collector, upstream):
    upstream.answer = lambda request: (400, {"message": PRIVATE})
    gate.env["EFFECTGATE_LOG"] = "trace"
    with gate.serving() as (_, url):
        agent = Rest(url, gate.agent_token)
        agent.call(PRIVATE, {})
        agent.call(TOOL, {PRIVATE: PRIVATE})
        agent.call(TOOL, ARGUMENTS)
        eventually(lambda: len(spans(collector, "call")) == 3)

    calls = spans(collector, "call")
    codes = {attributes(call)["error.type"] for call in calls}
    assert codes == {"unknown_tool", "invalid_arguments", "upstream_error"}
    assert all(call.status.code == call.status.STATUS_CODE_ERROR for call in calls)
    assert len({call.trace_id for call in calls}) == 3
    assert not any(request.mentions(PRIVATE) for request in collector.received)
    assert PRIVATE not in gate.log()


def test_a_plan_continues_its_callers_trace(gate, collector):
    with gate.serving() as (_, url):
        plan = {"calls": [{"tool": TOOL, "arguments": ARGUMENTS}]}
        post(gate, f"{url}/v1/plans", plan, traceparent=TRACEPARENT)
        [span] = eventually(lambda: spans(collector, "plan"))
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert attributes(span)["effectgate.plan"].startswith("plan_")
    assert not any(request.mentions(PRIVATE) for request in collector.received)


def test_stopping_sends_the_last_spans(gate, collector):
    gate.env["OTEL_BSP_SCHEDULE_DELAY"] = "3600000"
    with gate.serving() as (process, url):
        by_rest(gate, url)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
    assert len(spans(collector, "call")) == 1


@pytest.mark.parametrize(
    ("variable", "value", "warning"),
    [
        ("ENDPOINT", "http://127.0.0.1:{closed}", "the collector takes no traces"),
        ("ENDPOINT", "localhost:4318", "not an HTTP URL"),
        ("PROTOCOL", "grpc", "must be `http/protobuf`"),
    ],
)
def test_a_faulty_collector_stops_no_call(gate, collector, upstream, variable, value, warning):
    gate.env[f"OTEL_EXPORTER_OTLP_{variable}"] = value.format(closed=free_port())
    with gate.serving() as (_, url):
        by_rest(gate, url)
        eventually(lambda: warning in gate.log())
    assert len(upstream.received) == 1


def test_each_line_of_the_log_can_be_json(gate, upstream):
    gate.configure("shop", Recorder.description, upstream.url, CREDENTIAL)
    gate.env["EFFECTGATE_LOG_FORMAT"] = "json"
    with gate.serving() as (_, url):
        call = Rest(url, gate.agent_token).call(TOOL, ARGUMENTS)
        eventually(lambda: call["id"] in gate.log())

    lines = [json.loads(line) for line in gate.log().splitlines()]
    assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
    assert any(call["id"] in line["message"] for line in lines)
    assert PRIVATE not in gate.log()


def test_a_gate_that_cannot_start_says_so_in_json_too(gate):
    done = gate.run("serve", "--log-format", "json", exits=2)
    line = json.loads(done.stderr)
    assert line["level"] == "ERROR"
    assert "there is no such file" in line["message"]
    gate.env["EFFECTGATE_LOG"] = "off"
    assert "there is no such file" in gate.run("serve", "--log-format", "json", exits=2).stderr
