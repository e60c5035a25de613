"""Fixtures, and the rule that CI skips nothing."""

import os
import shutil
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest

from support.browser import run_chromium
from support.coders import Coders
from support.gate import Gate
from support.gitea import run_gitea
from support.mcp_rig import KINDS, Rig
from support.network import private_network, why_no_network
from support.oauth import run_oauth
from support.postgres import new_database
from support.project import run_project
from support.recorder import run_recorder
from support.runs import HOSTS, Runs
from support.sandbox import Box, open_folder, why_no_sandbox
from support.upstream import run_upstream

ROOT = Path(__file__).resolve().parents[2]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped under CI=true: {report.longrepr}"
    return report


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def binary():
    """The program under test: `EFFECTGATE`, or else the debug build."""
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    path = Path(os.environ.get("EFFECTGATE") or target / "debug" / "effectgate").resolve()
    if not path.is_file():
        pytest.fail(f"{path} is missing; run `cargo build --workspace`", pytrace=False)
    return path


@pytest.fixture
def gate(binary, tmp_path):
    gate = Gate(binary, tmp_path)
    yield gate
    # Shown only when the test has failed.
    print(gate.log())


def program(variable, installer):
    """The program that an environment variable names. Without one, the test is skipped."""
    named = os.environ.get(variable)
    if not named:
        pytest.skip(
            f"no {variable.title()}: name it in {variable}, or give scripts/test {installer}"
        )
    found = shutil.which(named)
    if not found:
        pytest.fail(f"{variable} is {named}, which is not a program", pytrace=False)
    return Path(found).resolve()


def installed(variable, installer, *parts):
    """The folder with these `parts` that a variable names. Without one, the test is skipped."""
    named = os.environ.get(variable)
    if not named:
        pytest.skip(f"no {variable}: name its folder there, or give scripts/test {installer}")
    found = Path(named).resolve()
    for part in parts:
        if not (found / part).exists():
            pytest.fail(f"{variable} is {named}, where {part} is missing", pytrace=False)
    return found


@pytest.fixture(scope="session")
def gitea():
    with run_gitea(program("GITEA", "a micromamba")) as server:
        yield server


@pytest.fixture(scope="session")
def prism():
    return program("PRISM", "an npm")


@pytest.fixture(scope="session")
def oauth(tmp_path_factory):
    packages = installed("OAUTH_SERVERS", "an npm", "node_modules/oidc-provider")
    with run_oauth(packages, tmp_path_factory.mktemp("oauth")) as servers:
        yield servers


@pytest.fixture(scope="session")
def graphql_tools():
    """The folder with the `node_modules` of scripts/graphql."""
    return installed("GRAPHQL_TOOLS", "an npm", "node_modules/graphql-yoga")


@pytest.fixture(scope="session")
def mcp_tools():
    """The folder with the `node_modules` of scripts/mcp, and Node 22 as `node/bin/node`."""
    parts = ("node/bin/node", "node_modules/@modelcontextprotocol/conformance")
    return installed("MCP_TOOLS", "an npm and a micromamba", *parts)


@pytest.fixture
def rig(gate):
    with Rig(gate) as rig:
        yield rig


@pytest.fixture(params=KINDS, ids=str)
def kind(request):
    """Each era of MCP on each transport."""
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def cluster(request, gate):
    """A rig whose `start_pair` gives two nodes on PostgreSQL, and one node twice on SQLite."""
    with ExitStack() as stack:
        database = stack.enter_context(postgres()) if request.param == "postgres" else None
        yield stack.enter_context(Rig(gate, database))


@contextmanager
def runs_on(database, gate, *host):
    with (
        postgres() if database == "postgres" else nullcontext() as url,
        Runs(gate, url, *host) as rig,
    ):
        yield rig


@pytest.fixture(params=["sqlite", "postgres"])
def runs(request, gate):
    """A rig with a hosted agent, on each database."""
    with runs_on(request.param, gate) as rig:
        yield rig


@pytest.fixture(params=HOSTS, ids="-".join)
def any_runs(request, gate):
    """The same, with each kind of host."""
    database, *host = request.param
    with runs_on(database, gate, *host) as rig:
        yield rig


@pytest.fixture
def simple_runs(gate):
    """The same on SQLite alone, for what does not depend on the database."""
    with runs_on("sqlite", gate) as rig:
        yield rig


@pytest.fixture(params=["sqlite", "postgres"])
def boxed_runs(request, open_binary):
    """The same on each database, where the gate can start its agent in a sandbox."""
    with open_folder() as folder:
        gate = Gate(open_binary, folder)
        gate.env["PATH"] = os.path.dirname(shutil.which("bwrap"))
        with runs_on(request.param, gate) as rig:
            yield rig
        print(gate.log())


def postgres():
    server = os.environ.get("EFFECTGATE_TEST_POSTGRES")
    if not server:
        pytest.skip("no PostgreSQL: name a server in EFFECTGATE_TEST_POSTGRES")
    return new_database(server)


@pytest.fixture
def database():
    """The URL of an empty PostgreSQL database."""
    with postgres() as url:
        yield url


@pytest.fixture(scope="session")
def open_binary(binary):
    """A copy of the program that any user can run, on a machine that can have sandboxes."""
    if why := why_no_sandbox():
        pytest.skip(why)
    with open_folder() as folder:
        copy = Path(shutil.copyfile(binary, folder / "effectgate"))
        copy.chmod(0o755)
        yield copy


@pytest.fixture
def box(open_binary):
    """A rig with the sandbox source `box`, whose gate runs as pytest's own user."""
    with Box(open_binary) as box:
        yield box


@pytest.fixture(params=["root", "user"])
def as_user(request):
    """Whether the gate runs as an ordinary user. A test runs once as root, and once so."""
    if request.param == "root" and os.geteuid() != 0:
        pytest.skip("only root can run the gate as root")
    return request.param == "user"


@pytest.fixture
def either_box(as_user, open_binary):
    """The same, once with the gate as root and once as an ordinary user."""
    with Box(open_binary, as_user=as_user) as box:
        yield box


@pytest.fixture
def project(open_binary):
    """A project in a home folder, where `exec` runs as pytest's own user."""
    with run_project(open_binary) as project:
        yield project


@pytest.fixture
def either_project(as_user, open_binary):
    """A project where `exec` runs once as root, and once as an ordinary user."""
    with run_project(open_binary, as_user=as_user) as project:
        yield project


@pytest.fixture
def cluster_box(open_binary):
    """The same on PostgreSQL."""
    with postgres() as database, Box(open_binary, database=database) as box:
        yield box


@pytest.fixture(scope="module")
def network():
    """From here to the end of the file, tests run in a network that has only loopback."""
    if why := why_no_network():
        pytest.skip(why)
    with private_network() as network:
        yield network


@pytest.fixture(scope="module")
def private_gitea(network):
    """A Gitea inside the file's own network."""
    with run_gitea(program("GITEA", "a micromamba")) as server:
        yield server


@pytest.fixture(scope="module")
def coders(network, open_binary):
    """Claude Code, Codex and Gemini CLI, installed for any user of the file's own network."""
    named = os.environ.get("AGENTS")
    if not named:
        pytest.skip("no coding agents: name their folder in AGENTS, or give scripts/test an npm")
    if not (Path(named) / "node_modules" / "@openai" / "codex").is_dir():
        pytest.fail(f"AGENTS is {named}, where @openai/codex is missing", pytrace=False)
    with open_folder() as folder:
        yield Coders(network, Path(named).resolve(), open_binary, folder)


@pytest.fixture(scope="module")
def gh(network):
    """GitHub's own client, which may run only inside the file's own network."""
    return network.share(program("GH", "a micromamba").parent, "gh") / "gh"


@pytest.fixture(scope="session")
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found and not os.environ.get("CHROMIUM"):
        return Path(found)
    return program("CHROMIUM", "root and an apt-get")


@pytest.fixture(scope="module")
def browser(chromium):
    with run_chromium(chromium) as browser:
        yield browser


@pytest.fixture(scope="session")
def axe():
    """The file of axe-core's script."""
    if not os.environ.get("AXE"):
        pytest.skip("no axe-core: name its axe.min.js in AXE, or give scripts/test an npm")
    return Path(os.environ["AXE"])


@pytest.fixture(scope="session")
def corpus():
    """Vendors' descriptions, which are not ours to put in the repository."""
    folder = ROOT.parent / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip(f"no corpus of real descriptions at {folder}")
    return folder


@pytest.fixture
def recorder():
    with run_recorder() as server:
        yield server


@pytest.fixture
def upstream():
    with run_upstream() as server:
        yield server
