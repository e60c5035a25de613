"""What reaches the workspace, what an approval covers, and reading the workspace."""

import base64
import fcntl
import hashlib
import os
import stat

import pytest

from support.process import eventually
from support.sandbox import Sleeper, body, contents, failures, fill, refusal, unpublished


def test_files_and_folders_are_published_and_nothing_is_deleted(either_box):
    box = either_box
    fill(box.workspace, {"same": "same", "edited": "old", "removed": "kept"})
    shell = box.shell()
    shell.out("printf new > edited; rm removed; mkdir -p bin/sub; printf x > bin/sub/run")
    shell.out("chmod 6777 bin/sub/run")
    with (box.workspace / "edited").open() as reader:
        published = shell.publish(".")
        assert reader.read() == "old", "the file was rewritten in place"
    assert sorted(published["files"]) == ["bin/sub/run", "edited"]
    assert (published["skipped"], published["failed"], published["bytes"]) == (["same"], [], 4)
    expected = {"same": "same", "edited": "new", "removed": "kept", "bin/sub/run": "x"}
    assert contents(box.workspace) == expected
    made = (box.workspace / "bin/sub/run").stat()
    assert (stat.S_IMODE(made.st_mode), made.st_uid) == (0o755, box.workspace.stat().st_uid)

    # Its own publishing is no conflict.
    shell.out("printf newer > edited")
    again = shell.publish("/workspace/edited", "bin")
    assert (again["files"], again["skipped"]) == (["edited"], ["bin/sub/run"])
    assert (
        box.shell(shell.node, session="later").out("test -x bin/sub/run && cat edited") == "newer"
    )


def test_a_path_that_fails_does_so_alone_and_with_its_own_code(either_box):
    box = either_box
    outside = fill(box.folder / "outside", {"private": "the host's"})
    fill(box.folder / "handbook", {"x": "x"})
    box.settings["shared"] = "handbook"
    fill(box.workspace, {"edited": "old"})
    shell = box.shell()
    shell.out(
        f"ln -s {outside}/private link; ln -s {outside} folder; ln -s good inner; mkfifo pipe;"
        "mkdir many swapped; touch many/{0..1000};"
        "for file in good edited added swapped/new /tmp/x; do printf agent > $file; done"
    )
    fill(box.workspace, {"edited": "a person's", "added": "a person's"})
    (box.workspace / "swapped").symlink_to(outside)
    expected = {
        "../x": "outside_workspace",
        "many/../../x": "outside_workspace",
        "/tmp/x": "outside_workspace",
        "/shared/x": "read_only",
        "link": "symlink",
        "inner": "symlink",
        "folder/private": "symlink",
        "swapped/new": "symlink",
        "absent": "not_found",
        "pipe": "not_a_file",
        "n" * 300: "io_error",
        "edited": "conflict",
        "added": "conflict",
        "many": "too_many_files",
    }
    assert failures(shell.use("diff_files", paths=[*expected, "good"])) == expected
    published = shell.publish(*expected, "good")
    assert (published["files"], failures(published)) == (["good"], expected)
    assert contents(box.workspace) == {
        "good": "agent",
        "edited": "a person's",
        "added": "a person's",
    }
    assert contents(outside) == {"private": "the host's"}
    assert not (box.folder / "x").exists()
    assert shell.use("read_file", path="edited")["text"] == "a person's"


def test_the_second_of_two_sandboxes_to_publish_a_file_has_a_conflict(box):
    fill(box.workspace, {"a": "old"})
    node = box.start()
    one, two = (box.shell(node, session=name) for name in "12")
    one.out("printf one > a")
    two.out("printf two > a")
    first, second = one.hold("a"), two.hold("a")
    assert first != second, "calls in different sandboxes were taken for one"
    assert body(node.admin.approve(first))["files"] == ["a"]
    assert failures(unpublished(node.admin.approve(second))) == {"a": "conflict"}
    assert contents(box.workspace) == {"a": "one"}


@pytest.mark.parametrize("change", ["printf bad > b", "rm b", "rm b; ln -s a b"])
def test_an_approval_covers_the_contents(either_box, change):
    shell = either_box.shell()
    shell.out("printf one > a; printf two > b")
    held = shell.hold("a", "b")
    shell.out(change)
    assert "`b`" in refusal(shell.node.admin.approve(held), "invalid_approval")
    assert contents(either_box.workspace) == {}
    shell.out("rm -f b; printf three > b")
    assert shell.publish("a", "b")["files"] == ["a", "b"]
    assert contents(either_box.workspace) == {"a": "one", "b": "three"}


def test_an_approval_covers_what_it_replaces(box):
    shell = box.shell()
    shell.out("printf one > a")
    held = shell.hold("a")
    shell.out("printf two > a")
    shell.publish("./a")
    shell.out("printf one > a")
    assert failures(unpublished(shell.node.admin.approve(held))) == {"a": "conflict"}
    assert contents(box.workspace) == {"a": "two"}


def test_publishing_again_is_a_retry_only_while_the_files_are_the_same(box):
    shell = box.shell()
    admin = shell.node.admin
    shell.out("printf one > a")
    first = shell.hold("a")
    assert shell.hold("a") == first
    shell.out("printf two > a")
    second = shell.hold("a")
    assert (second != first, admin.show(first)["state"]) == (True, "cancelled")

    admin.post(f"/v1/calls/{second}/reject")
    for key in (None, "old"):
        assert shell.send("publish_files", key, paths=["a"])["id"] == second
    shell.out("printf three > a")
    assert shell.send("publish_files", "old", paths=["a"])["id"] == second
    third = shell.send("publish_files", "new", paths=["a"])["id"]
    assert shell.hold("a") == third
    admin.approve(third)
    assert contents(box.workspace) == {"a": "three"}


def test_a_held_call_keeps_its_sandbox(box):
    box.settings["idle"] = "2s"
    shell = box.shell()
    shell.out("printf one > a")
    held = shell.hold("a")
    # This sandbox is used later, so once it has gone the first has been idle for long enough.
    sleeper = Sleeper()
    box.shell(shell.node, session="later").start(str(sleeper))
    sleeper.started()
    sleeper.ended()
    assert body(shell.node.admin.approve(held))["files"] == ["a"]


def test_no_path_is_published_that_would_spoil_the_workspace(box):
    paths = {
        "z/" * 129 + "deep": "path_too_long",
        "/".join(["n" * 200] * 6): "path_too_long",
        "d/.effectgate-unfinished/x": "not_a_file",
    }
    shell = box.shell()
    for path, code in paths.items():
        shell.out(f"mkdir -p $(dirname {path}); touch {path}")
        call = shell.node.admin.approve(shell.hold(path))
        assert list(failures(unpublished(call)).values()) == [code]
    assert list(box.workspace.iterdir()) == []


def test_an_approval_of_a_folder_covers_only_what_was_shown(box):
    shell = box.shell()
    shell.out("mkdir out; printf a > out/shown")
    held = shell.hold("out")
    shell.out("printf b > out/unseen; chmod +x out/shown")
    shell.node.admin.approve(held)
    assert contents(box.workspace) == {"out/shown": "a"}
    assert not (box.workspace / "out/shown").stat().st_mode & stat.S_IXUSR


def test_a_plans_step_covers_the_contents_at_its_submission(box):
    shell = box.shell()
    shell.out("printf shown > a")
    calls = [
        {"tool": "box_exec", "arguments": {"command": "printf unseen > a"}},
        {"tool": "box_publish_files", "arguments": {"paths": ["a"]}},
    ]
    plan = shell.door.post("/v1/plans", calls=calls)
    box.cli("plan", "approve", plan["id"], "--yes", exits=1)
    step = shell.door.get(f"/v1/plans/{plan['id']}")["calls"][1]
    refusal(shell.door.show(step["id"]), "invalid_approval")
    assert contents(box.workspace) == {}


def test_a_file_that_changes_while_it_is_being_published_is_left_out(box):
    shell = box.shell()
    shell.out("printf one > a; printf two > b")
    held = shell.hold("a", "b")
    # Publishing waits for this lock, as it would for another sandbox's.
    lock = os.open(box.workspace, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shell.node.admin.let_go(held)
        shell.door.once(held, "sending")
        shell.out("printf bad > b")
    finally:
        os.close(lock)
    published = body(shell.door.once(held, "succeeded"))
    assert (published["files"], failures(published)) == (["a"], {"b": "changed"})
    assert contents(box.workspace) == {"a": "one"}


def test_the_approver_sees_diffs_of_text_and_digests_of_the_rest(box):
    fill(box.workspace, {"text": "one\ntwo\n"})
    shell = box.shell()
    shell.out(r"sed -i s/two/2/ text; printf '\0\1' > binary; yes | head -c 1048577 > large")
    paths = ["text", "binary", "large"]
    held = shell.hold(*paths)
    shown = shell.node.admin.show(held)["review"]["confirmation"]["files"]
    assert shown == shell.use("diff_files", paths=paths)["files"]
    text, binary, large = shown
    assert (text["status"], text["diff"][-3:]) == ("modified", [" one", "-two", "+2"])
    assert (binary["status"], binary["bytes"], binary["diff"]) == ("added", 2, None)
    assert binary["sha256"].endswith(hashlib.sha256(b"\0\1").hexdigest())
    assert (large["bytes"], large["diff"]) == (1048577, None)
    shell.node.admin.post(f"/v1/calls/{held}/reject")
    assert contents(box.workspace) == {"text": "one\ntwo\n"}


def test_an_approval_that_outlasts_its_sandbox_publishes_nothing(box):
    box.config["lease"] = "1s"
    shell = box.shell()
    shell.out("printf one > a")
    held = shell.hold("a")
    shell.node.kill()
    node = box.start()
    node.admin.approve(held)
    call = eventually(lambda: (call := node.admin.show(held))["state"] == "failed" and call)
    assert call["error"]["code"] in ("sandbox_lost", "invalid_approval")
    assert contents(box.workspace) == {}


def test_the_safe_tools_read_the_workspace_and_not_the_copy(box):
    long = "€" * 20_000
    fill(box.workspace, {"long": long, "src/deep/a.py": "one\nneedle\n", "blob": b"\0needle"})
    shell = box.shell()
    shell.out("echo needle > draft; rm -r src")
    first = shell.use("read_file", path="long")
    assert (first["bytes"], first["next_offset"]) == (60_000, 48 << 10)
    rest = shell.use("read_file", path="long", offset=first["next_offset"])
    assert (first["text"] + rest["text"], rest["next_offset"]) == (long, None)
    assert base64.b64decode(shell.use("read_file", path="blob")["base64"]) == b"\0needle"
    refusal(shell.send("read_file", path="draft"), "not_found")

    listed = [entry["path"] for entry in shell.use("list_files")["files"]]
    assert (sorted(listed[:3]), listed[3:]) == (
        ["blob", "long", "src"],
        ["src/deep", "src/deep/a.py"],
    )
    [file] = shell.use("list_files", path="src/deep")["files"]
    assert file == {"path": "src/deep/a.py", "kind": "file", "bytes": 11}
    [match] = shell.use("search_files", pattern="ne+dle")["matches"]
    assert match == {"path": "src/deep/a.py", "line": 2, "text": "needle"}


def test_lists_and_searches_are_cut(box):
    fill(box.workspace, {str(n): "needle" for n in range(1001)})
    shell = box.shell()
    listed, found = shell.use("list_files"), shell.use("search_files", pattern="needle")
    assert (len(listed["files"]), listed["truncated"]) == (1000, True)
    assert (len(found["matches"]), found["truncated"]) == (200, True)


def test_a_search_says_when_it_has_passed_over_part_of_a_line(box):
    fill(box.workspace, {"long": "first" + "€" * 4000 + "last"})
    shell = box.shell()
    assert not shell.use("search_files", pattern="first")["truncated"]
    assert shell.use("search_files", pattern="last") == {"matches": [], "truncated": True}


def test_no_link_in_the_workspace_is_followed_out_of_it(either_box):
    box = either_box
    outside = fill(box.folder / "outside", {"private": "the host's"})
    (box.workspace / "link").symlink_to(outside / "private")
    (box.workspace / "folder").symlink_to("../outside")
    shell = box.shell()
    for path in ("link", "folder/private", "../outside/private", str(outside / "private")):
        refusal(shell.send("read_file", path=path), "invalid_arguments")
    refusal(shell.send("list_files", path=".."), "invalid_arguments")
    assert {entry["kind"] for entry in shell.use("list_files")["files"]} == {"link"}
    assert shell.use("search_files", pattern="host")["matches"] == []
    assert shell.exec("cat link folder/private")["stdout"] == ""
