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
    """An agent or an approver at a gate's REST door."""

    def __init__(self, url, token):
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def example(self, tool):
        return self._ask(f"/v1/tools/{tool}")["example"]

    def call(self, tool, arguments):
        return self._ask("/v1/calls", json.dumps({"tool": tool, "arguments": arguments}).encode())

    def pending(self):
        return {call["id"] for call in self._ask("/v1/calls?state=pending")["calls"]}

    def show(self, call_id):
        return self._ask(f"/v1/calls/{call_id}")

    def approve(self, call_id):
        """Gives the call once it has ended."""
        digest = self.show(call_id)["approval"]["digest"]
        self._ask(f"/v1/calls/{call_id}/approve", json.dumps({"digest": digest}).encode())
        return self._ask(f"/v1/calls/{call_id}?wait={PATIENCE // 2}")

    def _ask(self, path, data=None):
        return json.loads(exchange(self._url + path, self._headers, data)[1])
