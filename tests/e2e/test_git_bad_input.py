"""Requests that no git would make are refused in git's own format, and never reach the server."""

import gzip
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from support.git_packs import (
    NO_ID,
    commands,
    commit,
    deltas,
    entry,
    header,
    object_id,
    pack,
    packet,
    packets,
    varint,
    zeros,
)
from support.git_rig import MAIN, run_git_rig
from support.process import PATIENCE

MIB = 1 << 20
SOME_ID = "1" * 40
CREATE = f"{NO_ID} {SOME_ID} "
BLOB = entry("blob", b"hello")
SOUND = pack(BLOB)


@pytest.fixture(scope="module")
def rig(binary, tmp_path_factory):
    with run_git_rig(binary, tmp_path_factory) as rig:
        yield rig


@pytest.fixture(scope="module")
def repo(rig, tmp_path_factory):
    return rig.repository(tmp_path_factory.mktemp("repo"))


@pytest.fixture(autouse=True)
def forget_requests(rig):
    rig.server.reset()


def send(rig, path, body, agent="trusted", method="POST", headers=None):
    headers = {"Authorization": f"Bearer {rig.token(agent)}", **(headers or {})}
    with closing(HTTPConnection(urlsplit(rig.url).netloc, timeout=PATIENCE)) as connection:
        connection.request(method, f"/proxy/code/{path}", body, headers)
        reply = connection.getresponse()
        return reply.status, reply.getheader("Content-Type"), reply.read()


def report(repo, body, **options):
    """The lines of the report on a push."""
    status, media_type, reply = send(repo.rig, f"{repo.name}.git/git-receive-pack", body, **options)
    assert (status, media_type) == (200, "application/x-git-receive-pack-result"), reply
    data = b"".join(it[1:] for it in packets(reply) if it[0] == 1)
    return [line.decode().rstrip() for line in packets(data)]


def growing(size):
    return varint(5) + varint(size) + b"\x90\x05"


PACKS = {
    "no pack": (b"", "no header"),
    "a wrong checksum": (SOUND[:-1] + b"x", "checksum"),
    "cut short": (SOUND[:-5], "corrupt"),
    "an object cut short": (pack(BLOB[:-3]), "cannot be decompressed"),
    "bytes after the checksum": (SOUND + b"more", "checksum"),
    "a second pack": (SOUND * 2, "checksum"),
    "an uncounted object": (pack(BLOB, BLOB, count=1), "does not end with its last object"),
    "a missing object": (pack(BLOB, count=2), "corrupt"),
    "a huge count": (pack(BLOB, count=2**32 - 1), "more than 2000000 objects"),
    "a huge object": (pack(header("blob", 1 << 60) + BLOB[1:]), "more than 512 MiB"),
    "an endless size": (pack(b"\xbf" + b"\xff" * 40 + BLOB), "corrupt"),
    "an unknown kind": (pack(b"\x55" + BLOB[1:]), "corrupt"),
    "a lying zlib bomb": (pack(header("blob", 5) + zeros(500)), "cannot be decompressed"),
    "an honest zlib bomb": (
        pack(BLOB, *[header("blob", 512 * MIB) + zeros(512)] * 2),
        "decompresses to more than 1 GiB",
    ),
    "a huge delta": (pack(*deltas(BLOB, growing(513 * MIB), 1)), "more than 512 MiB"),
    "many large deltas": (pack(*deltas(BLOB, growing(500 * MIB), 33)), "more than 16 GiB"),
    "a long chain of deltas": (pack(*deltas(BLOB, growing(5), 4096)), "more than 4095 deltas"),
    "a delta on itself": (pack(deltas(b"", growing(5), 1)[1]), "corrupt"),
}


@pytest.mark.parametrize(("contents", "why"), PACKS.values(), ids=PACKS)
def test_a_bad_pack_is_refused(rig, repo, contents, why):
    _, line = report(repo, commands(f"{CREATE}refs/heads/new") + contents)
    assert line.startswith("ng refs/heads/new the pack ")
    assert why in line
    assert rig.server.received == []


NAMES = ["main", "HEAD", "refs/heads/../x", "refs/heads/a b", "refs/heads/a\nb", "refs/heads/"]
NAMES += ["refs//heads/main", "refs/heads/a.lock", "refs/heads/\x1b[2J", "refs/" + "a" * 1024]
COMMANDS = {
    **{repr(it[:20]): (commands(CREATE + it), "not the full name of a ref") for it in NAMES},
    "not UTF-8": (commands(CREATE.encode() + b"refs/heads/\xff"), "not UTF-8"),
    "a ref twice": (commands(CREATE + MAIN, CREATE + MAIN), "pushed twice"),
    "too many refs": (commands(*(f"{CREATE}{MAIN}{n}" for n in range(10_001))), "at most 10000"),
    "a short id": (commands(f"{NO_ID} 1234 {MAIN}"), "malformed"),
    "two hashes": (commands(f"{NO_ID} {'1' * 64} {MAIN}"), "mixes SHA-1 and SHA-256"),
    "a certificate": (commands("push-cert"), "no signed push"),
    "no packets": (b"hello", "malformed"),
    "no flush": (packet((CREATE + MAIN).encode()), "malformed"),
}


@pytest.mark.parametrize(("start", "why"), COMMANDS.values(), ids=COMMANDS)
def test_bad_commands_are_refused(rig, repo, start, why):
    [line] = report(repo, start + SOUND)
    assert line.startswith("unpack effectgate: ")
    assert why in line
    assert line.isprintable()
    assert rig.server.received == []


def test_a_push_over_the_limit_is_refused_before_it_is_read(rig, repo):
    start = commands(CREATE + MAIN) + SOUND
    [line] = report(repo, start, headers={"Content-Length": str(256 * MIB + 1)})
    assert "256 MiB" in line
    assert rig.server.received == []


def test_a_compressed_request_cannot_grow_without_limit(rig, repo):
    bomb = gzip.compress(bytes(40 * MIB), 1)
    for body, why in ((bomb, "at most"), (b"plain", "cannot be decompressed")):
        path = f"{repo.name}.git/git-upload-pack"
        _, _, reply = send(rig, path, body, headers={"Content-Encoding": "gzip"})
        [line] = packets(reply)
        assert line.startswith(b"ERR effectgate: ")
        assert why in line.decode()
    assert rig.server.received == []


def test_only_gits_own_endpoints_of_a_plain_path_are_served(rig, repo):
    refs = "info/refs?service=git-upload-pack"
    for method, path in [
        ("GET", f"{repo.name}.git/config"),
        ("GET", f"{repo.name}.git/info/refs"),
        ("GET", f"{repo.name}.git/{refs}&service=git-receive-pack"),
        ("POST", f"{repo.name}.git/info/lfs/objects/batch"),
        ("PUT", f"{repo.name}.git/git-receive-pack"),
        ("GET", f"other/../{repo.name}.git/{refs}"),
        ("GET", f"{repo.name.replace('a', '%61')}.git/{refs}"),
        ("GET", f"{repo.name.replace('/', '//')}.git/{refs}"),
    ]:
        assert send(rig, path, None, method=method)[0] in (400, 404, 405), path
    assert rig.server.received == []


def hold(repo, tree, *entries):
    """Pushes a commit of `tree` onto main, and gives the changes that its approver sees."""
    contents = commit(tree, repo.first)
    start = commands(f"{repo.first} {object_id('commit', contents)} {MAIN}")
    _, line = report(repo, start + pack(entry("commit", contents), *entries), agent="asking")
    assert "waits for a person" in line
    assert repo.rig.server.pushes == []
    return repo.pushes()[0]["review"]["confirmation"]["updates"][0]["changes"]


def tree(mode, names, target):
    return b"".join(b"%b %b\0%b" % (mode, name, bytes.fromhex(target)) for name in names)


@pytest.mark.parametrize("leaves", [[b"file"], []], ids=["of files", "of empty folders"])
def test_trees_that_name_billions_of_paths_are_still_held(repo, leaves):
    trees = [tree(b"100644", leaves, object_id("blob", b"hello"))]
    for _ in range(12):
        trees.append(tree(b"40000", [b"%d" % n for n in range(10)], object_id("tree", trees[-1])))
    changes = hold(repo, object_id("tree", trees[-1]), BLOB, *(entry("tree", it) for it in trees))
    assert changes["has_more_files"]


def test_a_tree_that_has_a_name_twice_is_not_shown_as_complete(repo):
    twice = tree(b"100644", [b"file", b"file"], object_id("blob", b"hello"))
    assert hold(repo, object_id("tree", twice), BLOB, entry("tree", twice))["has_more_files"]


def test_deltas_that_lie_about_their_size_are_held_and_not_applied(repo):
    files = tree(b"100644", [b"file"], SOME_ID)
    lies = [*deltas(BLOB, growing(500 * MIB), 30), *deltas(BLOB, growing(MIB), 30)]
    changes = hold(repo, object_id("tree", files), entry("tree", files), *lies)
    assert {"path": "file", "status": "added"} in changes["files"]


def test_a_commit_with_too_many_unknown_parents_is_unverified_and_costs_the_server_nothing(repo):
    contents = commit(SOME_ID, "\nparent ".join(f"{n:040x}" for n in range(1, 1002)))
    start = commands(f"{repo.first} {object_id('commit', contents)} {MAIN}")
    _, line = report(repo, start + pack(entry("commit", contents)))
    assert "waits for a person" in line
    assert repo.pushes()[0]["arguments"]["updates"][0]["unverified"] is True
    assert repo.rig.server.received == []
