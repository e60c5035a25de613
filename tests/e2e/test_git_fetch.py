"""The stock git clones and fetches through the proxy."""

import base64
import re
import secrets
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.git_rig import MAIN, UNLIKE_SERVERS, run_git_rig
from support.git_server import is_upload
from support.process import PATIENCE, eventually
from support.web import DIRECT, Rest

POLICY = [
    {
        "tools": ["code_fetch"],
        "agents": ["frugal"],
        "decision": "allow",
        # A clone is three requests.
        "budget": {"count": 4, "per": "24h", "over": "deny"},
        "message": "Enough for today.",
    },
    {"tools": ["code_fetch"], "agents": ["patient"], "decision": "ask"},
]


@pytest.fixture(scope="module")
def rig(binary, tmp_path_factory):
    with run_git_rig(binary, tmp_path_factory, POLICY, frugal={}) as rig:
        yield rig


@pytest.fixture
def repo(rig, tmp_path):
    return rig.repository(tmp_path)


@pytest.fixture(params=UNLIKE_SERVERS)
def any_repo(request, repo):
    return repo.served_by(request.param)


def test_a_clone_arrives_whole_and_the_server_sees_only_its_own_credential(rig, any_repo):
    noise = secrets.token_bytes(500_000)
    any_repo.work.commit("noise", {"noise": noise})
    any_repo.work("push", "direct", "main")
    assert (any_repo.clone().folder / "noise").read_bytes() == noise

    basic = base64.b64encode(f"agent:{rig.credential}".encode()).decode()
    assert {it.headers["Authorization"] for it in rig.server.received} == {f"Basic {basic}"}
    assert not any(it.mentions(rig.token("trusted")) for it in rig.server.received)


def test_identical_fetches_at_the_same_time_each_get_their_reply(rig, repo):
    together = threading.Barrier(3, timeout=PATIENCE / 6)

    def meddle(request, serve):
        together.wait()
        return serve(request)

    rig.server.meddle = meddle
    with ThreadPoolExecutor(3) as pool:
        clones = list(pool.map(lambda _: repo.clone(), range(3)))
    assert [clone("rev-parse", "HEAD") for clone in clones] == [repo.first] * 3


def test_a_fetch_whose_request_git_compresses_works(any_repo):
    repo = any_repo
    second = repo.work.commit("second")
    repo.work("push", "direct", "main")
    repo.work("reset", "--hard", repo.first)
    own = "commit refs/heads/own\ncommitter Ada <ada@example.invalid> 4000000000 +0000\ndata 0\n"
    assert repo.work.run("fast-import", feed=own * 100).returncode == 0
    repo.work("remote", "remove", "direct")
    repo.work("reflog", "expire", "--expire=now", "--all")
    (repo.work.folder / ".git" / "ORIG_HEAD").unlink()
    repo.work("prune")

    done = repo.work.run("fetch", repo.url(), "main", GIT_TRACE_CURL="1")
    assert "Content-Encoding: gzip" in done.stderr
    assert repo.work("rev-parse", "FETCH_HEAD") == second


def test_shallow_and_partial_clones_fetch_the_rest_later(any_repo):
    repo = any_repo
    repo.bare("config", "uploadpack.allowFilter", "true")
    repo.bare("config", "uploadpack.allowAnySHA1InWant", "true")
    repo.work.commit("second", {"first": None})
    repo.work("push", "direct", "main")

    shallow = repo.clone("--depth=1")
    assert shallow("rev-list", "--count", "HEAD") == "1"
    shallow("fetch", "--unshallow")
    assert shallow("rev-list", "--count", "HEAD") == "2"

    partial = repo.clone("--filter=blob:none")
    assert "?" in partial("rev-list", "--objects", "--missing=print", "HEAD")
    assert partial("show", "HEAD~:first") == "first"


def test_each_request_of_a_fetch_spends_the_budget_and_git_is_told_when_that_is_gone(rig, repo):
    repo.clone(agent="frugal")
    # The first is refused in mid-conversation, and the second at once.
    for _ in range(2):
        assert "Enough for today." in repo.work.fails("ls-remote", repo.url("frugal"))
    assert len(rig.server.received) == 4


def test_a_held_fetch_goes_on_as_each_request_is_approved(rig, repo):
    def approve_any():
        for call_id in rig.approver.pending():
            rig.approver.approve(call_id)
        return git.poll() is not None

    with repo.work.started("clone", repo.url("patient"), "copy") as git:
        eventually(approve_any)
        assert git.returncode == 0, git.stderr.read()
    assert (repo.work.folder / "copy" / "first").exists()


def test_a_direct_call_lists_the_refs(rig, repo):
    repo.work("push", "direct", "main:topic")
    agent, arguments = Rest(rig.url, rig.token("asking")), {"repository": repo.name}
    listed = agent.call("code_fetch", arguments)["result"]["body"]
    assert listed == {"head": MAIN, "refs": repo.bare.refs()}
    narrowed = agent.call("code_fetch", {**arguments, "refs": [MAIN]})["result"]["body"]
    assert narrowed["refs"] == {MAIN: repo.first}


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ((401, "text/plain"), r"answered 401 You are .*credential"),
        ((404, "text/plain"), r"answered 404 You are .*repository's name"),
        ((301, "text/plain"), r"answered 301 You are .*new name"),
        ((200, "text/html"), r"not git's smart HTTP protocol"),
    ],
    ids=["401", "404", "moved", "a web page"],
)
def test_git_shows_why_the_server_refused_and_what_to_do(rig, repo, reply, advice):
    rig.server.meddle = lambda *_: (*reply, f"You are {rig.credential}".encode())
    said = repo.work.fails("fetch", repo.url())
    assert re.search(f"remote: effectgate: .*{advice}", said, re.DOTALL), said
    assert rig.credential not in said + rig.gate.log()


def test_the_credential_is_removed_from_messages_amid_a_fetch(rig, repo):
    def meddle(request, serve):
        status, media_type, body = serve(request)
        text = f"\x02You are {rig.credential}\n".encode()
        said = b"packfile\n%04x%b" % (len(text) + 4, text)
        return status, media_type, body.replace(b"packfile\n", said)

    rig.server.meddle = meddle
    done = repo.work.run("clone", repo.url(), "copy")
    assert (done.returncode, "remote: You are " in done.stderr) == (0, True)
    assert rig.credential not in done.stderr


def test_a_clone_that_the_server_cuts_short_fails(rig, repo):
    def meddle(request, serve):
        status, media_type, body = serve(request)
        return status, media_type, body[:-60] if is_upload(request) and b"PACK" in body else body

    rig.server.meddle = meddle
    repo.work.fails("clone", repo.url(), "copy")


def test_without_a_valid_token_git_is_challenged_and_the_server_hears_nothing(rig, repo):
    url = f"{rig.url}/proxy/code/{repo.name}.git"
    with pytest.raises(urllib.error.HTTPError) as refusal:
        DIRECT.open(f"{url}/info/refs?service=git-upload-pack", timeout=PATIENCE)
    with refusal.value as reply:
        assert (reply.status, reply.headers["WWW-Authenticate"].split()[0]) == (401, "Basic")
    assert "Authentication failed" in repo.work.fails("fetch", url.replace("//", "//agent:wrong@"))
    assert rig.server.received == []
