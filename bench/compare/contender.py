"""What every contender looks like to the measurements."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from measure import Row, plain_row
from servers import Server, Shop, nginx


@dataclass(frozen=True)
class Stage:
    """What a contender is given: the gate's binary, a folder on the real disk, and an upstream."""

    binary: Path
    folder: Path
    shop: Shop

    @contextmanager
    def fresh(self) -> Iterator[Stage]:
        """With an empty folder, so that nobody inherits another's data."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            # Root's PostgreSQL runs as `nobody`, who has to get through.
            Path(folder).chmod(0o711)
            yield replace(self, folder=Path(folder))


@dataclass(frozen=True)
class Running:
    # The first is the one that sends to the upstream, and so the one to kill.
    servers: list[Server]
    # Makes the request for an order, with an idempotency key or none.
    request: Callable[[str, str | None], Row]
    postgres_pid: int | None = None
    # Waits until all of its audit log is chained, and says how many entries that has.
    count_audited: Callable[[], int] | None = None


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    start: Callable[[Stage], AbstractContextManager[Running]]
    durable: bool
    # Finds or installs what it needs. This alone runs with the network in reach.
    prepare: Callable[[], object] = lambda: None


@contextmanager
def _plain_proxy(writes: bool, stage: Stage) -> Iterator[Running]:
    with nginx("proxy", stage.folder, stage.shop) as proxy:
        yield Running([proxy], lambda order, key: plain_row(proxy.url, order, key, writes=writes))


NGINX = Contender("nginx", "nginx, plain proxy, write", partial(_plain_proxy, True), False)
# The upstream logs only writes, so a read has a floor of its own.
NGINX_READ = Contender(
    "nginx-read", "nginx, plain proxy, read", partial(_plain_proxy, False), False
)
