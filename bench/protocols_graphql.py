"""How soon GitHub's GraphQL schema is ready, and what the gate adds to a query."""

from __future__ import annotations

import json
import statistics
import subprocess
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from exec_speed import peak_mib
from protocols_rig import PATIENCE_SECONDS, Rig
from servers import BenchError, Server, filled, free_port

SCHEMA_PACKAGE = "@octokit/graphql-schema"
SCHEMA_VERSION = "16.0.0"
SMALL_FIELDS = 3
WARM_UP = 5
# nginx serves a file only to a GET, and its `error_page` makes one of a POST.
SERVER = """server {{
    listen 127.0.0.1:{port};
    root .;
    error_page 405 =200 $uri;
    client_max_body_size 0;
}}"""


def ask(connection: HTTPConnection, token: str, path: str, body: bytes | None = None) -> bytes:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection.request("POST" if body else "GET", path, body, headers)
    response = connection.getresponse()
    reply = response.read()
    if response.status != 200:
        raise BenchError(f"{path} gave {response.status}: {reply[:500]!r}")
    return reply


def connect(server: Server) -> closing[HTTPConnection]:
    return closing(HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_SECONDS))


def install_schema(folder: Path) -> Path:
    install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run([*install, "--prefix", folder, f"{SCHEMA_PACKAGE}@{SCHEMA_VERSION}"], check=True)
    return folder / "node_modules" / SCHEMA_PACKAGE


def time_schemas(rig: Rig, package: Path | None) -> None:
    package = package or install_schema(rig.folder)
    # Nothing is sent there.
    url = f"http://127.0.0.1:{free_port()}/graphql"

    def start(file: Path) -> list[float]:
        began = time.perf_counter()
        with rig.gate({"graphql": str(file), "url": url}) as gate, connect(gate) as connection:
            tools, query = [], {"limit": "1000"}
            while True:
                page = json.loads(ask(connection, rig.agent_token, f"/v1/tools?{urlencode(query)}"))
                tools += [tool for tool in page["tools"] if tool["name"].startswith("api_")]
                if not page.get("next_cursor"):
                    break
                query["cursor"] = page["next_cursor"]
            seconds = time.perf_counter() - began
            if not tools:
                raise BenchError(f"{file.name} gave no tools: {page}")
            return [seconds, len(tools), file.stat().st_size / 10**6, peak_mib(gate.pid)]

    files = {"SDL": package / "schema.graphql", "introspection JSON": package / "schema.json"}
    medians = rig.medians({label: partial(start, file) for label, file in files.items()})
    for label, (seconds, tools, megabytes, peak) in medians.items():
        listed = f"{tools:.0f} tools listed {seconds * 1000:.0f} ms after the start"
        print(f"GitHub's schema as {label}, {megabytes:.1f} MB: {listed}; peak {peak:.1f} MiB")


def time_query(rig: Rig, upstream: Server, fields: int, requests: int) -> None:
    """Asks for `fields` fields of one object, one request after another on one connection."""
    names = [f"field{number}" for number in range(fields)]
    schema, select = rig.folder / "schema.graphql", " ".join(names)
    members = " ".join(f"{name}: String" for name in names)
    schema.write_text(f"type Query {{ item(id: ID!): Item }} type Item {{ {members} }}")
    expected = {"data": {"item": {name: f"The value of {name}" for name in names}}}
    (rig.folder / "graphql.json").write_text(json.dumps(expected))
    query = f"query($id: ID!) {{ item(id: $id) {{ {select} }} }}"
    document = {"query": query, "variables": {"id": "1"}}
    call = {"tool": "api_item", "arguments": {"id": "1", "select": select}}

    def latency(server: Server, path: str, request: object) -> list[float]:
        body, times = json.dumps(request).encode(), []
        with connect(server) as connection:
            for _ in range(WARM_UP + requests):
                began = time.perf_counter()
                reply = ask(connection, rig.agent_token, path, body)
                times.append((time.perf_counter() - began) * 1000)
                read: dict[str, Any] = json.loads(reply)
                if read != expected and (read.get("result") or {}).get("body") != expected:
                    raise BenchError(f"{path} gave {reply[:500]!r}")
        return [statistics.median(times[WARM_UP:])]

    with rig.gate({"graphql": str(schema), "url": f"{upstream.url}/graphql.json"}) as gate:
        medians = rig.medians(
            {
                "direct": partial(latency, upstream, "/graphql.json", document),
                "through /proxy": partial(latency, gate, "/proxy/api", document),
                "as a typed REST call": partial(latency, gate, "/v1/calls", call),
            }
        )
    [direct] = medians.pop("direct")
    sizes = [len(json.dumps(it)) for it in (document, expected)]
    print("Query of {:,} fields, {:,} bytes out and {:,} back:".format(fields, *sizes))
    print(f"  direct: {direct:.2f} ms")
    for label, [median] in medians.items():
        print(f"  {label}: {median:.2f} ms, which adds {median - direct:.2f} ms")


def time_queries(rig: Rig, large: int, requests: int) -> None:
    folder, port = rig.folder, free_port()
    (folder / "api.server.conf").write_text(SERVER.format(port=port))
    (folder / "api.conf").write_text(filled("nginx.conf", {"role": "api"}))
    with Server(["nginx", "-p", f"{folder}/", "-c", "api.conf"], port, folder / "api.log") as nginx:
        for fields in [SMALL_FIELDS, large]:
            time_query(rig, nginx, fields, requests)
