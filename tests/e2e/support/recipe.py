"""A recipe or the tutorial, followed from top to bottom as a reader would.

| Block | What is done with it |
|---|---|
| `sh` | Run, all in one bash. A command must succeed, unless its line ends in `# exits with N` |
| `python`, `yaml` | Saved under the name in its first line, which is a comment |
| `diff` | Applied to the file that its first line names likewise |
| `text` | Its lines must be among what the last `sh` printed, in order. `...` is any text |
| `json` | Given to the test, which stands in for a program that is not here |

Only addresses are replaced. Three things keep a page from any other: its blocks are checked before
the first is run, the gate's configuration after each, and all other programs are given a proxy that
leads nowhere.
"""

import gzip
import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .process import PATIENCE, eventually
from .upstream import run_upstream

PAGES = Path(__file__).resolve().parents[3] / "docs" / "guides" / "recipes"
DOWNLOADS = "https://raw.githubusercontent.com"
# Where each vendor publishes its description, and our copy in the corpus.
DESCRIPTIONS = {
    "/github/rest-api-description/main/descriptions/api.github.com/api.github.com.json": (
        "github.json.gz"
    ),
    "/openai/openai-openapi/HEAD/openapi.yaml": "openai.yaml.gz",
    "/stripe/openapi/master/openapi/spec3.yaml": "stripe.yaml.gz",
}

OWN_ADDRESS = re.compile(r"\b127\.0\.0\.1:\d+")
# The authority of any URL, and whatever else looks like a host.
ADDRESS = re.compile(
    r"""(?<=://)[^/\s"']+
      | \b(?:\d+(?:\.\d+){3}|localhost)\b(?::\d+)?
      | (?<![\w./-])(?:[\w-]+\.)+(?:com|org|net|io|dev|ai|example|internal)\b(?::\d+)?""",
    re.VERBOSE,
)
COMMENT = re.compile(r"(?:^|\s)#.*")
EXIT = re.compile(r"# exits with (\d+)$")


@dataclass
class Block:
    place: str
    section: str
    language: str
    text: str


def read_blocks(page):
    blocks, section, block = [], "", None
    for number, line in enumerate(page.read_text().splitlines(), 1):
        if block and line == "```":
            blocks.append(block)
            block = None
        elif block:
            block.text += line + "\n"
        elif line.startswith("```"):
            block = Block(f"{page.name}:{number}", section, line[3:], "")
        elif line.startswith("## "):
            section = line[3:]
        else:
            is_code = line.startswith(("    ", "\t")) or line.lstrip().startswith(("```", "~~~"))
            assert not is_code, f"{page.name}:{number}: this kind of block would not be run"
    assert not block, f"{block.place}: the block never ends"
    return blocks


@dataclass
class Addresses:
    """What stands in for each of the gate's own addresses, and for each vendor's origin."""

    own: dict
    mocks: dict

    def move(self, block):
        text = OWN_ADDRESS.sub(lambda found: self.own[found[0]], block.text)
        for origin, url in self.mocks.items():
            text = text.replace(origin, url)
        self.check(text, block.place)
        return replace(block, text=text)

    def check(self, text, place):
        ours = {*self.own.values(), *(url.removeprefix("http://") for url in self.mocks.values())}
        strays = set(ADDRESS.findall(text)) - ours
        assert not strays, f"{place}: no mock stands in for {sorted(strays)}"
        # A description names real hosts of its own, which only a source's `url` replaces.
        # `openapi: 3.1.0` is not a source, but the first line of a description.
        sources = re.findall(r"\bopenapi:(?! 3\.\d+\.\d+\n)|\bgraphql: |\beffectgate init\b", text)
        urls = re.findall(r"""(?:^ *url:|--base-url) "?http://127\.0\.0\.1:""", text, re.MULTILINE)
        assert len(urls) == len(sources), f"{place}: each description needs a `url`"


@contextmanager
def reserved():
    """An address at which a gate can listen much later, since the kernel gives it to no other."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Shell:
    """One bash, so that a block has the folder, variables and jobs of those before it."""

    def __init__(self, folder, scratch, env):
        self.home = folder
        self._scratch = scratch
        self._log = scratch / "shell.log"
        with self._log.open("ab") as log:
            self._bash = subprocess.Popen(
                ["bash", "--noprofile", "--norc", "-u", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=env,
                text=True,
                umask=0o022,
                start_new_session=True,
            )

    def run(self, script):
        """Gives what it printed, on both streams."""
        file, failures, done = (self._scratch / name for name in ("block", "failures", "done"))
        file.write_text(f"{script}\n:\n")
        failures.write_text("")
        done.unlink(missing_ok=True)
        start = len(self._log.read_bytes())
        trap = f"""trap 'echo "$LINENO $?" >>"{failures}"' ERR"""
        print(f'{trap}; . "{file}" </dev/null; : >"{done}"', file=self._bash.stdin, flush=True)
        eventually(lambda: done.exists() or self._bash.poll() is not None, 2 * PATIENCE)

        printed = self._log.read_bytes()[start:].decode()
        assert done.exists(), f"the shell ended in:\n{script}\n{printed}"
        lines = enumerate(script.splitlines(), 1)
        wanted = [f"{number} {found[1]}" for number, line in lines if (found := EXIT.search(line))]
        failed = failures.read_text().splitlines()
        assert failed == wanted, f"other lines and exit codes than written:\n{script}\n{printed}"
        return printed

    def transcript(self):
        return self._log.read_text()

    def close(self):
        """Ends its jobs too, which are in its process group."""
        with suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGKILL)
        self._bash.communicate(timeout=PATIENCE)


class Recipe:
    def __init__(self, blocks, addresses, shell):
        self.left = deque(blocks)
        self.shell = shell
        self._addresses = addresses
        self._printed = ""

    def follow(self, section):
        """Does that section, which must be the next, up to any JSON. Gives what it printed."""
        assert self._is_at(section), f"{section!r} is not next, but {self.left and self.left[0]}"
        printed = ""
        while self._is_at(section) and self.left[0].language != "json":
            block = self.left.popleft()
            if block.language == "sh":
                self._printed = self.shell.run(block.text)
                printed += self._printed
            elif block.language == "text":
                self._compare(block)
            else:
                self._write(block)
            for file in self.shell.home.rglob("effectgate.yaml"):
                self._addresses.check(COMMENT.sub("", file.read_text()), block.place)
        return printed

    def take_json(self):
        block = self.left.popleft()
        assert block.language == "json", f"{block.place} is not JSON"
        return json.loads(block.text)

    def value(self, variable):
        return self.shell.run(f'printf %s "${variable}"')

    def url(self, port=7710):
        """Where the server is that the page puts on that port."""
        return "http://" + self._addresses.own[f"127.0.0.1:{port}"]

    def _is_at(self, section):
        return bool(self.left) and self.left[0].section == section

    def _compare(self, block):
        printed = (" ".join(line.split()) for line in self._printed.splitlines())
        for line in filter(None, (" ".join(line.split()) for line in block.text.splitlines())):
            pattern = ".*".join(map(re.escape, line.split("...")))
            found = any(re.fullmatch(pattern, each) for each in printed)
            assert found, f"{block.place}: {line!r} was not printed:\n{self._printed}"

    def _write(self, block):
        assert block.language in ("diff", "python", "yaml"), f"{block.place}: nothing runs this"
        name = re.match(r"# ([\w/-]+\.\w+)\n", block.text)
        assert name, f"{block.place}: its first line names no file"
        file, text = Path(self.value("PWD"), name[1]), block.text
        if block.language == "diff":
            lines = text.splitlines(keepends=True)[1:]
            old, new = ("".join(it[1:] for it in lines if it[0] != sign) for sign in "+-")
            text = file.read_text()
            assert text.count(old) == 1, f"{block.place}: it does not fit {file.name}:\n{text}"
            text = text.replace(old, new)
        file.write_text(text)
        # A sandbox may run as another user.
        file.chmod(0o644)


@contextmanager
def following(page, binary, folder, mocks, env):
    """`mocks` has a URL for each vendor's origin, and `env` what the page says a reader needs."""
    blocks = read_blocks(page)
    home, scratch = folder / "home", folder / "scratch"
    for each in (home, scratch):
        each.mkdir()
        each.chmod(0o755)
    (scratch / "effectgate").symlink_to(binary)
    # The `python3` beside pytest has the SDKs.
    path = os.pathsep.join([str(scratch), str(Path(sys.executable).parent), os.environ["PATH"]])

    # An SDK that is given no address has its vendor's built in. It would be sent here instead.
    with run_upstream() as outside, ExitStack() as ports:
        own = {found for block in blocks for found in OWN_ADDRESS.findall(block.text)}
        addresses = Addresses({it: ports.enter_context(reserved()) for it in own}, mocks)
        blocks = [addresses.move(block) for block in blocks]
        proxies = {"http_proxy": outside.url, "https_proxy": outside.url, "no_proxy": "127.0.0.1"}
        places = {"PATH": path, "HOME": str(home), "XDG_STATE_HOME": str(folder / "state")}
        shell = Shell(home, scratch, {**places, **proxies, **env})
        recipe = Recipe(blocks, addresses, shell)
        try:
            yield recipe
        finally:
            shell.close()
            # Shown only when the test has failed.
            print(shell.transcript(), *(log.read_text() for log in home.rglob("*.log")))
    assert not outside.received, "the page tried to reach beyond loopback"
    assert not recipe.left, f"never used: {[block.place for block in recipe.left]}"


@contextmanager
def run_downloads(corpus):
    def answer(request):
        name = DESCRIPTIONS.get(request.target)
        return (200, gzip.decompress((corpus / name).read_bytes())) if name else (404, {})

    with run_upstream() as server:
        server.answer = answer
        yield server
