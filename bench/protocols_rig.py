"""What the measurements of git and of GraphQL share."""

from __future__ import annotations

import json
import secrets
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from servers import Server, free_port

PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Rig:
    binary: Path
    folder: Path
    runs: int
    agent_token: str = field(default_factory=lambda: secrets.token_hex(24))
    # The source has a credential, so the gate searches replies for it.
    api_token: str = field(default_factory=lambda: secrets.token_hex(24))

    @contextmanager
    def gate(self, source: Mapping[str, object], *policy: object) -> Iterator[Server]:
        """A new one, whose source is `api`. Its peak memory is that of what it is then given."""
        config = {
            "sources": {"api": {**source, "auth": {"bearer": {"env": "API_TOKEN"}}}},
            "agents": {"bench": {"token": {"env": "AGENT_TOKEN"}, "rate": "off"}},
            "policy": policy,
        }
        env = {"AGENT_TOKEN": self.agent_token, "API_TOKEN": self.api_token}
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            Path(name, "effectgate.yaml").write_text(json.dumps(config))
            port = free_port()
            serve = [str(self.binary), "serve", "--listen", f"127.0.0.1:{port}"]
            with Server(serve, port, Path(name, "gate.log"), env) as gate:
                yield gate

    def medians(self, ways: Mapping[str, Callable[[], list[float]]]) -> dict[str, list[float]]:
        """Runs the ways in turns, and gives the median of each figure of each."""
        rounds = [{label: run() for label, run in ways.items()} for _ in range(self.runs)]
        figures = {label: zip(*(each[label] for each in rounds), strict=True) for label in ways}
        return {label: [statistics.median(it) for it in figures[label]] for label in ways}
