"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Iterator

from compare.kills import KILLS, Kills, Tally
from compare.results import Results, write_floor
from compare.speed import Speed
from compare.starts import STARTS


def markdown(results: Results) -> str:
    return "\n\n".join(_paragraphs(results))


def _paragraphs(results: Results) -> Iterator[str]:
    yield f"{results.machine}. wrk, the upstream and the contender share the cores."
    for count in sorted({it.connections for it in results.speeds}, reverse=True):
        yield f"## {count} connection{'s' if count > 1 else ''}, {results.seconds} s a row"
        yield _speeds([it for it in results.speeds if it.connections == count])
    if results.speeds:
        yield (
            "Every reply was right, and every call that was answered was delivered once.\n"
            "A ratio is to nginx, as one process, just before and after that row: a read's to its "
            "reads.\nnginx's own rows are its medians. "
            "Every call of the gate's is in its audit chain.\n"
            "Memory is resident, at the highest of two samples a second. PostgreSQL's counts "
            "shared pages once.\n"
            "One agent makes all the calls, without keys. Two nodes have half the connections each."
        )
    if alone := results.speed("mcp-write", 1):
        floor = write_floor(alone)
        yield (
            f"The floor for a durable write is {floor.ms:.3f} ms: one nginx hop of "
            f"{floor.hop_ms:.3f} ms, and two SQLite commits of {floor.commit_ms:.3f} ms."
        )
    if results.kills:
        yield "## Duplicates under kills"
        yield _kills(results.kills)
        yield (
            f"The sender is killed {KILLS} times with `kill -9`, after the upstream's effects and "
            "before its replies.\nEach call is then retried with the same key. Restate and DBOS "
            "promise that a step runs at least once,\nso a repeat is their documented behaviour; "
            "nginx and FastMCP promise nothing.\nAn unknown outcome is left for a lookup or a "
            "person to settle. Restate's sender is its Node worker."
        )
    yield "## Targets, for MCP over HTTP"
    yield _targets(results)
    if results.starts:
        yield f"A start is the median of {STARTS}, up to the reply to a durable write."


def _speeds(speeds: list[Speed]) -> str:
    head = ["", "Durable", "Calls/s", "Of nginx", "p50 ms", "p99 ms", "CPU ms a call", "MiB"]
    rows = [[*head, "PostgreSQL's CPU ms, MiB"]]
    for speed in speeds:
        it = speed.sample
        figures = [it.rate, speed.of_nginx, it.p50_ms, it.p99_ms, it.cpu_ms, it.mib]
        postgres = [it.postgres_cpu_ms, it.postgres_mib] if it.postgres_mib else []
        cells = [*map(rounded, figures), ", ".join(map(rounded, postgres))]
        rows.append([speed.label, "yes" if speed.durable else "no", *cells])
    return _table(rows)


def _kills(kills: list[Kills]) -> str:
    def cells(tally: Tally) -> list[str]:
        told = ", ".join(f"{word} ({count})" for word, count in sorted(tally.told.items()))
        return [f"{tally.duplicated} of {tally.calls}", told]

    head = [
        "",
        "Upstream ignores keys",
        "Client is told",
        "Upstream honours keys",
        "Client is told",
    ]
    rows = [[it.label, *cells(it.key_ignored), *cells(it.key_honoured)] for it in kills]
    return _table([head, *rows])


def _targets(results: Results) -> str:
    rows = [["Measure", "Target", "Figure", "Verdict"]]
    for it in results.targets():
        bound = f"at {'least' if it.is_minimum else 'most'} {it.bound:g} {it.unit}"
        rows.append(
            [it.measure, bound, "" if it.figure is None else rounded(it.figure), it.verdict]
        )
    return _table(rows)


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 99.95 else f"{figure:#.3g}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)
