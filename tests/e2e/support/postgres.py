"""A database of a test's own, in the server that scripts/test has started."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from .process import PATIENCE


@contextmanager
def new_database(server):
    """Gives its URL."""
    name = f"e2e_{secrets.token_hex(8)}"
    _run(server, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        _run(server, f"DROP DATABASE {name} WITH (FORCE)")


def dump(database):
    return _client("pg_dump", database)


def cut_connections(database):
    """Ends every other session of that database, as a failover does."""
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    _run(database, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")


def _run(server, statement):
    _client("psql", "-Xq", "-c", statement, server)


def _client(name, *words):
    program = os.path.join(os.environ.get("EFFECTGATE_TEST_PG_BIN", ""), name)
    done = subprocess.run([program, *words], check=True, stdout=subprocess.PIPE, timeout=PATIENCE)
    return done.stdout
