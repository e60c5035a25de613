"""The median time of a call beside a crowd of things that are nothing to do with it.

The crowd is another agent's, but has the same tenant and tool where it can. A gate with the crowd
and one without take short turns, so that both see the same machine.
"""

from __future__ import annotations

import select
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial

from growth_client import LINES, Line, on_lines, requests
from growth_rig import READ, WRITE, Finding, Gate, Rig, note, until
from servers import BenchError

MOST_RATIO = 1.5
TURN_SECONDS = 0.25
# No rule allows such an order, so a write of it waits for a person.
UNALLOWED = "x-"
PENDING = "SELECT COUNT(*) FROM calls WHERE state = 'pending'"


def held(rig: Rig, count: int, seconds: int) -> Iterator[Finding]:
    with rig.gate(agents={"other": {"hold": "1ms"}}) as gate:
        writes = requests(gate, WRITE, UNALLOWED, "other")

        def hold(line: Line, number: int) -> list[str]:
            return [line.ask(next(writes)).expect("pending") for _ in range(number, count, LINES)]

        on_lines(gate, hold)
        findings = _compare(rig, gate, f"{count:,} held calls", seconds)
        if (found := gate.select(PENDING)) != count:
            raise BenchError(f"{found} calls are held, and not {count}")
    yield from findings


def rules(rig: Rig, count: int, seconds: int) -> Iterator[Finding]:
    depot = "depot_create_refund"
    others = [
        {"tools": [depot]},
        {"tools": ["depot_*"]},
        {"tools": ["depot:POST *"]},
        {"agents": ["other"]},
    ]
    yield from _beside_rules(rig, others, count, "rules for other tools and agents", seconds)
    # A call that every rule has to look at is not unrelated, but its cost is worth knowing.
    for finding in _beside_rules(rig, [{}], count, "rules whose conditions all run", seconds):
        yield Finding(finding.measure, finding.figure)


def _beside_rules(
    rig: Rig, scopes: Sequence[dict[str, list[str]]], count: int, kind: str, seconds: int
) -> list[Finding]:
    policy = [
        {"when": f"args.order.startsWith('o-{number}-')", "decision": "deny"}
        | scopes[number % len(scopes)]
        for number in range(count)
    ]
    with rig.gate(rules=policy) as gate:
        with closing(Line(gate)) as line:
            reply = line.ask(
                next(requests(gate, "depot_create_refund", f"o-{count - 1}-", "other"))
            )
        if reply.error.get("code") != "denied":
            raise BenchError(f"the last rule did not deny its call: {reply.body!r}")
        return _compare(rig, gate, f"{count:,} {kind}", seconds)


def tenants(rig: Rig, count: int, seconds: int) -> Iterator[Finding]:
    agents = {f"agent{number}": {"tenant": f"tenant{number}"} for number in range(count)}
    # Each makes a write, so that the gate has whatever it keeps for a tenant in use.
    with rig.gate(agents=agents, max_active_agents=2 * count + 2) as gate:
        with closing(Line(gate)) as line:
            writes = [next(requests(gate, WRITE, agent=name)) for name in agents]
            rig.check_delivered([line.ask(write).expect() for write in writes])
        yield from _compare(rig, gate, f"{count:,} tenants", seconds)


def waiting(rig: Rig, count: int, seconds: int) -> Iterator[Finding]:
    with rig.gate(agents={"other": {"hold": "10m"}}) as gate, ExitStack() as lines:
        writes, answers = requests(gate, WRITE, UNALLOWED, "other"), select.poll()

        def are_waiting(sent: int) -> bool:
            if answered := answers.poll(0):
                raise BenchError(f"{len(answered)} clients were answered, and should be waiting")
            return bool(gate.select(PENDING) == sent)

        # In groups, since a burst of them all would be an overload.
        for first in range(0, count, 250):
            sent = min(first + 250, count)
            for _ in range(first, sent):
                line = lines.enter_context(closing(Line(gate)))
                line.socket.sendall(next(writes))
                answers.register(line.socket, select.POLLIN)
            until(partial(are_waiting, sent), "the clients' calls were not all held")
        findings = _compare(rig, gate, f"{count:,} waiting clients", seconds)
        until(partial(are_waiting, count), "the clients' calls did not stay held")
    yield from findings


def _compare(rig: Rig, crowded: Gate, crowd: str, seconds: int) -> list[Finding]:
    """Takes `seconds` in all for reads, and the same for writes."""
    crowded.settle()
    # What it does at rest slows the other gate too, which a ratio would hide.
    rest = f"{crowded.core_share(seconds / 4):.1%} of a core, {crowded.resident_mib():.0f} MiB"
    note(f"{crowd} are in place")
    findings = []
    with rig.gate() as bare:
        for kind, tool in [("Read", READ), ("Write", WRITE)]:
            alone, beside = _medians_ms(rig, [bare, crowded], tool, seconds)
            figure = f"{beside / alone:.2f} times: {beside:.2f} against {alone:.2f} ms"
            is_met = beside / alone <= MOST_RATIO
            findings.append(
                Finding(f"{kind} p50, {crowd}", figure, f"at most {MOST_RATIO}", is_met)
            )
    return [*findings, Finding(f"At rest, {crowd}", rest)]


def _medians_ms(rig: Rig, gates: list[Gate], tool: str, seconds: int) -> list[float]:
    times: list[list[float]] = [[] for _ in gates]
    ids = []
    for _ in range(round(seconds / TURN_SECONDS / len(gates))):
        for gate, own in zip(gates, times, strict=True):
            calls, end = requests(gate, tool), time.monotonic() + TURN_SECONDS
            with closing(Line(gate)) as line:
                while time.monotonic() < end:
                    ids.append(line.ask(next(calls)).expect())
                    own.append(line.last_ms)
    rig.check_delivered(ids if tool == WRITE else [])
    return [statistics.median(own) for own in times]
