"""The example host in this process, with faults to inject, and agents that a test plays itself."""

import threading
from collections import defaultdict, deque
from typing import NamedTuple

import agent_host
from agent_host import Refusal

from .process import PATIENCE, eventually


class Seen(NamedTuple):
    route: str
    id: str
    body: object
    path: str


class Puppet:
    """An execution whose agent does only what the test does for it."""

    def __init__(self, host, execution):
        self._host = host
        self.execution = execution
        self.id = execution.id
        self.restored = execution.state
        self.emit = execution.emit
        self.tools = host.tools(self.id)

    def call(self, tool, arguments=None):
        return self.tools.call(tool, arguments or {})

    def finish(self, output=None):
        self.execution.end("SUCCEEDED", output=output)

    def fail(self, error="it went wrong"):
        self.execution.end("FAILED", errorCode="ADAPTER_FAILED", error=error)

    def vanish(self):
        """The host forgets it, as after a restart."""
        del self._host.executions[self.id]
        self.execution.end("CANCELLED")

    def is_stopped(self):
        return self.execution.stopped.is_set()

    def ticks(self, count):
        """Waits for that many more requests for a checkpoint: the gate's own clock."""
        goal = len(self._host.seen("checkpoint", self.id)) + count
        eventually(lambda: len(self._host.seen("checkpoint", self.id)) >= goal)


class FaultyHost(agent_host.Host):
    """An input with `calls` gets the sample agent, and any other a puppet."""

    max_events = 10_000

    def __init__(self, name="fenced", streams=True):
        super().__init__("", name, streams)
        self.requests = []
        self.faults = defaultdict(deque)
        self._puppets = deque()

    def work(self, execution):
        if "calls" in execution.input:
            return super().work(execution)
        self._puppets.append(Puppet(self, execution))
        with execution.changed:
            execution.changed.wait_for(lambda: execution.ending)

    def puppet(self):
        """The next that has been started."""
        return eventually(lambda: self._puppets).popleft()

    def seen(self, route, execution_id=None):
        return [r for r in self.requests if r.route == route and execution_id in (None, r.id)]

    def inject(self, route, *faults):
        """Each takes one request: it is given the handler, and the usual answer to call."""
        self.faults[route].extend(faults)

    def has_spent_its_faults(self):
        return not any(self.faults.values())

    def close(self):
        for execution in list(self.executions.values()):
            self.stop(execution.id)


class FaultyHandler(agent_host.Handler):
    frames_left = None

    def answer(self, route, execution_id, body):
        host = self.server.host
        self.execution_id = body["executionId"] if route == "start" else execution_id
        host.requests.append(Seen(route, self.execution_id, body, self.path))
        usual = super().answer
        try:
            fault = host.faults[route].popleft()
        except IndexError:
            usual(route, execution_id, body)
        else:
            fault(self, lambda: usual(route, execution_id, body))

    def frame(self, name, document):
        if self.execution_id not in self.server.host.executions:
            raise ConnectionAbortedError
        if self.frames_left == 0:
            self.wfile.write(b'event: event\ndata: {"sequence":')
            raise ConnectionAbortedError
        if self.frames_left:
            self.frames_left -= 1
        super().frame(name, document)


def refuse(status, code):
    def fault(handler, usual):
        raise Refusal(status, code, "the test says so")

    return fault


def hang_up(handler, usual):
    """The request has no effect, and gets no reply."""


def lose_reply(handler, usual):
    handler.reply = lambda *_: None
    usual()


def drop_after(frames):
    """The stream ends in the middle of the next frame."""

    def fault(handler, usual):
        handler.frames_left = frames
        usual()

    return fault


def alter(change):
    """The reply's document passes through `change`."""

    def fault(handler, usual):
        reply = handler.reply
        handler.reply = lambda status, document: reply(status, change(document))
        usual()

    return fault


class Stall:
    """Keeps whoever comes until the test lets go. As a fault, it keeps a reply that is ready."""

    def __init__(self):
        self._reached = threading.Event()
        self._released = threading.Event()

    def __call__(self, handler, usual):
        alter(self.keep)(handler, usual)

    def keep(self, value=None):
        self._reached.set()
        self._released.wait(PATIENCE)
        return value

    def reached(self):
        eventually(self._reached.is_set)

    def release(self):
        self._released.set()
