"""Multiplies the real calls in a stopped gate's database, with all that each has left there.

It knows no table or column by name. Whatever table has a row for each call is copied, and how a
column's values differ among the real rows says how they differ among the copies. Indexes stay in
place meanwhile, so their pages are as full as use would leave them. The gate can list the copies,
but their sealed parts are noise, and their audit entries lie before the start of the chain.
"""

from __future__ import annotations

import os
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from growth_rig import note
from servers import BenchError

# Within the default retention, so that the gate has nothing to remove.
SPAN_MS = 20 * 24 * 3600 * 1000
STEPS = 50
# What the measurement itself will write.
SPARE_BYTES = 10**9
CALL_ID = re.compile(r"call_[0-9a-f]{32}")


def created_ms(call_id: str) -> int:
    """An id is a UUID of version 7, which starts with its time."""
    return int(call_id.removeprefix("call_")[:12], 16)


def multiply(file: Path, real: int, total: int) -> None:
    """Adds earlier copies of the `real` calls, as a block, until there are `total`."""
    blocks = total // real - 1
    with closing(sqlite3.connect(file)) as database:
        # The gate sets its own journal again. The cache holds the pages of random keys.
        for setting in ["journal_mode = OFF", "synchronous = OFF", "cache_size = -1000000"]:
            database.execute(f"PRAGMA {setting}")
        listed = database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        counts = {
            name: database.execute(f"SELECT COUNT(*) FROM {name}").fetchone()[0]
            for (name,) in listed
        }
        tables = [name for name, count in counts.items() if count >= real]
        note("rows for each call: " + ", ".join(f"{it} {counts[it] / real:g}" for it in tables))
        inserts = [_set_aside(database, table, SPAN_MS // blocks) for table in tables]
        empty, step = file.stat().st_size, -(-blocks // STEPS)
        for oldest in range(blocks, 0, -step):
            newest = max(oldest - step + 1, 1)
            for insert in inserts:
                database.execute(insert, [oldest, newest])
            database.commit()
            _check_room(file, (file.stat().st_size - empty) * (newest - 1) // (blocks - newest + 1))
        for table in tables:
            database.execute(f"INSERT INTO {table} SELECT * FROM real_{table}")
        database.commit()
    with file.open("rb") as written:
        os.fsync(written)


def _set_aside(database: sqlite3.Connection, table: str, block_ms: int) -> str:
    """Moves the real rows out, since they belong last. Gives the SQL that adds blocks of copies."""
    database.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table}")
    database.execute(f"DELETE FROM {table}")
    found = database.execute(f"SELECT * FROM real_{table}")
    names, rows = [f'"{column[0]}"' for column in found.description], found.fetchall()
    ids = [next(iter(CALL_ID.findall(repr(row))), None) for row in rows]
    if not any(ids):
        raise BenchError(f"no row of {table} has a call's id as text; adapt {Path(__file__).name}")
    database.execute(f"CREATE TEMP TABLE model_{table} (real_id, real_ms, {', '.join(names)})")
    database.executemany(
        f"INSERT INTO model_{table} VALUES (?, ?{', ?' * len(names)})",
        [(it or "", created_ms(it) if it else 0, *row) for it, row in zip(ids, rows, strict=True)],
    )
    columns = zip(names, zip(*rows, strict=True), strict=True)
    copied = ", ".join(_copied(name, values, block_ms) for name, values in columns)
    return f"""
        INSERT INTO {table}
        WITH RECURSIVE blocks (age) AS (
            SELECT ?1 UNION ALL SELECT age - 1 FROM blocks WHERE age > ?2
        )
        SELECT {copied} FROM blocks CROSS JOIN model_{table}"""


def _copied(column: str, values: tuple[Any, ...], block_ms: int) -> str:
    """SQL for the column's value in the copy that is `age` blocks older than the real row."""
    distinct = {value for value in values if value is not None}
    if len(distinct) < 10:
        return column
    least, most = min(distinct), max(distinct)
    if isinstance(least, bytes):
        changed = f"randomblob(length({column}))"
    elif isinstance(least, str) and least.startswith("sha256:"):
        changed = "'sha256:' || lower(hex(randomblob(32)))"
    elif isinstance(least, str):
        new_id = f"printf('call_%012x', real_ms - age * {block_ms}) || substr(real_id, 18)"
        changed = f"replace({column}, real_id, {new_id})"
    elif abs(least / 10**6 - time.time()) < 3600:
        changed = f"{column} - age * {block_ms * 1000}"
    elif most - least < 10 * len(values):
        changed = f"{column} - age * {most}"
    else:
        changed = "random()"
    return f"iif({column} IS NULL, NULL, {changed})"


def _check_room(file: Path, bytes_to_come: int) -> None:
    if (short := bytes_to_come + SPARE_BYTES - shutil.disk_usage(file).free) > 0:
        raise BenchError(
            f"the disk is {short / 10**9:.1f} GB too small for the stored calls; "
            "free some, name another in CARGO_TARGET_DIR, or lower --stored"
        )
