"""Installs the peers under target/, at the versions that programs/ pins."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from measure import TARGET
from servers import BenchError

PROGRAMS = Path(__file__).resolve().parent / "programs"
VENV, NPM, NODE = (TARGET / "bench" / name for name in ["python", "npm", "node"])
PYTHON = VENV / "bin" / "python"
NODE_VERSION = 22
FASTMCP_ENV = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
_REQUIREMENTS = PROGRAMS / "requirements.txt"
_PINS = {
    **dict(re.findall(r"(\S+)==(\S+)", _REQUIREMENTS.read_text())),
    **json.loads((PROGRAMS / "package.json").read_text())["dependencies"],
}


def version(package: str) -> str:
    return str(_PINS[package])


def install_python_peers() -> None:
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    steps = [[sys.executable, "-m", "venv", VENV], [*pip, "--no-deps", "-r", _REQUIREMENTS]]
    _install(VENV, _REQUIREMENTS.read_text(), *steps)


def install_restate() -> None:
    if not find_node():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        if not shutil.which(create[0]):
            raise BenchError(
                f"Restate's SDK needs Node {NODE_VERSION} or later; put that or micromamba on the "
                "PATH, or leave Restate out with --only"
            )
        _install(NODE, str(NODE_VERSION), [*create, "--prefix", NODE, f"nodejs={NODE_VERSION}"])
    manifest, lock = PROGRAMS / "package.json", PROGRAMS / "package-lock.json"
    # One of the packages has a script that reports its installation.
    npm = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", NPM]
    _install(NPM, lock.read_text(), ["mkdir", NPM], ["cp", manifest, lock, NPM], npm)


def find_node() -> str | None:
    """One that is new enough."""
    for node in filter(None, [shutil.which(NODE / "bin" / "node"), shutil.which("node")]):
        said = subprocess.check_output([node, "--version"], text=True)
        if int(said.removeprefix("v").partition(".")[0]) >= NODE_VERSION:
            return str(node)
    return None


def _install(folder: Path, pins: str, *steps: Sequence[object]) -> None:
    # A virtual environment stops working when it is moved, so its place is part of the stamp.
    stamp, wanted = folder / "stamp", f"{folder}\n{pins}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    for step in steps:
        subprocess.run(list(map(str, step)), stdout=sys.stderr, check=True)
    stamp.write_text(wanted)
