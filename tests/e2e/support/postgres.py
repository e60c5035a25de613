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


def _run(server, statement):
    psql = os.path.join(os.environ.get("EFFECTGATE_TEST_PG_BIN", ""), "psql")
    subprocess.run([psql, "-Xq", "-c", statement, server], check=True, timeout=PATIENCE)
