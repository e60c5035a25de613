"""Has Python trust the gate's authority even where a library names its own, as Stripe's SDK does.

Python runs this file as it starts, since `effectgate exec` puts its folder on PYTHONPATH.
"""

import importlib.machinery
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)
AUTHORITY = os.path.join(os.path.dirname(HERE), "authority.pem")


def _trust(ssl: "Any") -> None:
    load = ssl.SSLContext.load_verify_locations

    def load_verify_locations(context: "Any", *args: "Any", **kwargs: "Any") -> None:
        load(context, *args, **kwargs)
        load(context, AUTHORITY)

    ssl.SSLContext.load_verify_locations = load_verify_locations


class _WhenImported:
    """Waits for `ssl`, which most programs never need, and which is slow to import."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        spec: Any = importlib.machinery.PathFinder.find_spec(name) if name == "ssl" else None
        if spec is not None:
            run = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                run(module)
                _trust(module)

            spec.loader.exec_module = exec_module
        return spec


def _run_hidden_file() -> None:
    """Runs the installation's own file of this name, if it has one."""
    others = [folder for folder in sys.path if folder != HERE]
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None:
        exec(spec.loader.get_code(spec.name), {"__name__": spec.name, "__file__": spec.origin})


if "ssl" in sys.modules:
    _trust(sys.modules["ssl"])
else:
    sys.meta_path.insert(0, _WhenImported())
_run_hidden_file()
