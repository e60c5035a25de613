"""Holds what the gate says, and said, against what the upstream saw."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from clients import Write
from settle import OPEN_STATES
from upstream import PROPER, Delivery, Upstream
from wire import Json


class Breach(Enum):
    DUPLICATE = "duplicate effects"
    RESENT = "calls delivered twice"
    LOST = "acknowledged calls lost"
    CHANGED = "final states changed"
    WRONG = "wrong verdicts"
    UNAPPROVED = "sent without approval"
    UNSETTLED = "calls left unsettled"


@dataclass
class Findings:
    counts: Counter[str] = field(default_factory=Counter)
    breaches: list[tuple[Breach, str]] = field(default_factory=list)


FOUND = "unknown, then found by lookup"
ABSENT = "unknown, then found absent"
BITTEN = "  of both, with the shop blameless"


def judge(writes: dict[str, Write], calls: dict[str, list[Json]], upstream: Upstream) -> Findings:
    findings = Findings(Counter(dict.fromkeys(["succeeded", "failed", FOUND, ABSENT, BITTEN], 0)))
    for order, write in writes.items():
        deliveries, effects = upstream.deliveries[order], upstream.effects[order]
        for breach in _breaches(write, calls[order], deliveries, effects):
            story = f"{write}\n  calls: {calls[order]}\n  {deliveries}\n  effects: {effects}"
            findings.breaches.append((breach, story))
        for call in calls[order]:
            findings.counts[call["state"]] += 1
            if resolution := call.get("resolution"):
                findings.counts[{"lookup": FOUND, "absence": ABSENT}[resolution["evidence"]]] += 1
                findings.counts[BITTEN] += all(sent.manner in PROPER for sent in deliveries)
    return findings


def _breaches(
    write: Write, calls: list[Json], deliveries: list[Delivery], effects: list[Json]
) -> Iterator[Breach]:
    states = {call["id"]: call["state"] for call in calls}
    if len(effects) > 1:
        yield Breach.DUPLICATE
    # Without a key, a write whose call has failed may become a new call. With one, it may not.
    stamps = {delivery.stamp for delivery in deliveries}
    if len(deliveries) > (1 if write.keyed else len(stamps)):
        yield Breach.RESENT
    if any(call not in states for call, _ in write.told):
        yield Breach.LOST
    if any(
        told not in (None, *OPEN_STATES) and states.get(call, told) != told
        for call, told in write.told
    ):
        yield Breach.CHANGED
    if write.held and any(
        write.approved_at is None or sent.at < write.approved_at for sent in deliveries
    ):
        yield Breach.UNAPPROVED
    if any(state in OPEN_STATES for state in states.values()):
        yield Breach.UNSETTLED
    elif not _verdicts_hold(write, calls, deliveries, effects):
        yield Breach.WRONG


def _verdicts_hold(
    write: Write, calls: list[Json], deliveries: list[Delivery], effects: list[Json]
) -> bool:
    """Each success has its own effect, no effect is without one, and `not_sent` is true."""
    # A key's second try, after `not_sent`, is a new call with a stamp of its own.
    succeeded = Counter(call["id"] for call in calls if call["state"] == "succeeded")
    sent = {call["id"] for call in calls if call["delivery"] != "not_sent"}
    return (
        succeeded == Counter(effect["reference"] for effect in effects)
        and all(delivery.stamp in sent for delivery in deliveries)
        and all(call["state"] in ("succeeded", "failed") for call in calls)
    )
