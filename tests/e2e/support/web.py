"""Plain HTTP to the servers that a test has started."""

import json
import urllib.error
import urllib.request

from .process import PATIENCE

# It ignores the developer's proxy settings.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def exchange(url, headers, data=None):
    """The status and the body of a GET or, with `data`, of a POST."""
    try:
        reply = DIRECT.open(urllib.request.Request(url, data, headers), timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.read()


class Rest:
    """An agent at a gate's REST door."""

    def __init__(self, url, token):
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def example(self, tool):
        return self._ask(f"/v1/tools/{tool}")["example"]

    def call(self, tool, arguments):
        return self._ask("/v1/calls", json.dumps({"tool": tool, "arguments": arguments}).encode())

    def _ask(self, path, data=None):
        return json.loads(exchange(self._url + path, self._headers, data)[1])
