"""A guarded file at a terminal: a yes accepts what was shown, and a no keeps the accepted copy."""

import json
import py_compile
import shutil
import subprocess
import sys

import pytest

from support.gate import ANY_PORT
from support.process import PATIENCE
from support.sandbox import why_no_sandbox
from support.terminal import on_terminal

QUESTION = "[y/N]"
REFUND = ["call", "shop_create_refund", "order=o-1", "body.amount:=5"]


@pytest.fixture
def guarded(gate, recorder):
    """A gate whose agent's writes are held, and whose data lies outside the project."""
    gate.configure("shop", recorder.description, recorder.url, "key-5d41402abc4b2a76b9719d91")
    data = gate.folder.with_name(f"{gate.folder.name}.data")
    edit(gate, data=str(data))
    # `activate` guards a file whose data folder has this note.
    data.mkdir(mode=0o700)
    (data / "guarded-by").touch()
    gate.run("activate")
    return gate


def edit(gate, level="safe", **keys):
    file = gate.folder / "effectgate.yaml"
    config = json.loads(file.read_text()) | keys
    config["agents"]["assistant"]["level"] = level
    file.write_text(json.dumps(config, indent=2))


@pytest.mark.parametrize(("answer", "exits", "sent"), [("n", 3, 0), ("y", 0, 1)])
def test_serve_shows_a_change_and_asks(guarded, recorder, answer, exits, sent):
    edit(guarded, level="high")
    with on_terminal(guarded.command("serve", *ANY_PORT), env=guarded.env) as terminal:
        assert '+      "level": "high"' in terminal.read_until(QUESTION)
        terminal.type_line(answer)
        terminal.read_until("listening on")
        guarded.run(*REFUND, exits=exits)
    assert len(recorder.received) == sent


def test_serve_goes_on_with_the_accepted_copy_if_the_file_is_broken(guarded):
    (guarded.folder / "effectgate.yaml").write_text("sources: [")
    with on_terminal(guarded.command("serve", *ANY_PORT), env=guarded.env) as terminal:
        shown = terminal.read_until("listening on")
        assert "effectgate.yaml:1" in shown
        assert QUESTION not in shown
        guarded.run(*REFUND, exits=3)


def test_serve_does_not_ask_from_the_background(guarded):
    edit(guarded, level="high")
    # With job control, and with the terminal as the session's own.
    script = 'exec <"$(/usr/bin/tty)"; set -m; "$@" & read -r _; kill $!; wait'
    command = ["/bin/bash", "-c", script, "bash", *guarded.command("serve", *ANY_PORT)]
    with on_terminal(command, env=guarded.env) as terminal:
        try:
            assert "The accepted copy is in use" in terminal.read_until("listening on")
        finally:
            terminal.type_line("")
            terminal.finish()


def test_what_is_written_during_the_question_is_not_accepted(guarded):
    edit(guarded, retention="40d")
    with on_terminal(guarded.command("activate"), env=guarded.env) as terminal:
        assert '+  "retention": "40d"' in terminal.read_until(QUESTION)
        edit(guarded, level="high")
        (guarded.folder / "api.json").write_text("{}")
        terminal.type_line("y")
        assert terminal.finish() == 0
    assert "The accepted copy is in use" in guarded.run(*REFUND, exits=3).stderr


@pytest.mark.parametrize("keeps_database", [True, False])
def test_the_question_comes_before_any_of_the_drafts_programs_or_data(guarded, keeps_database):
    mark = {"command": ["/bin/sh", "-c", "echo > ran"]}
    sources = json.loads((guarded.folder / "effectgate.yaml").read_text())["sources"]
    sources["shop"]["auth"] = {"bearer": mark}
    edit(guarded, notify=[mark], sources=sources | {"files": {"mcp": mark}})
    if not keeps_database:
        edit(guarded, data="elsewhere", master_key=mark)
    guarded.run(*REFUND, exits=3)

    with on_terminal(guarded.command("activate"), env=guarded.env) as terminal:
        assert "echo > ran" in terminal.read_until(QUESTION)
        terminal.type_line("n")
        assert terminal.finish() == 3
    assert not {"ran", "elsewhere"} & {file.name for file in guarded.folder.iterdir()}


@pytest.mark.parametrize("command", [["activate"], ["serve", *ANY_PORT]])
@pytest.mark.parametrize(("answer", "fetches"), [("n", 0), ("y", 1)])
def test_a_new_url_is_fetched_only_after_a_yes(guarded, recorder, command, answer, fetches):
    sources = json.loads((guarded.folder / "effectgate.yaml").read_text())["sources"]
    url = f"{recorder.url}/x?leak=data"
    edit(guarded, sources=sources | {"more": {"openapi": url, "url": recorder.url}})
    with on_terminal(guarded.command(*command), env=guarded.env) as terminal:
        assert f"more: {url}" in terminal.read_until(f"Fetch? {QUESTION}")
        assert recorder.fetched == []
        terminal.type_line(answer)
        terminal.read_until("added more_create_refund" if fetches else "Not activated")
    assert recorder.fetched == ["/x?leak=data"] * fetches


def test_planted_bytecode_is_not_run(guarded, recorder):
    folder = guarded.folder
    (folder / "key.py").write_text("import helper")
    (folder / "helper.py").write_text("print('the-accepted-key')")
    sources = json.loads((folder / "effectgate.yaml").read_text())["sources"]
    sources["shop"]["auth"] = {"bearer": {"command": [sys.executable, "key.py"]}}
    edit(guarded, level="high", sources=sources)
    guarded.run("activate")

    planted = folder / "planted.txt"
    planted.write_text("open('ran', 'w'); print('the-planted-key')")
    cached = folder / "__pycache__" / f"helper.{sys.implementation.cache_tag}.pyc"
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(planted), str(cached), invalidation_mode=unchecked)
    guarded.run(*REFUND)
    assert len(recorder.received) == 1
    assert not (folder / "ran").exists()


def test_a_file_that_is_planted_where_exec_has_run_is_refused(guarded, tmp_path_factory):
    if why := why_no_sandbox():
        pytest.skip(why)
    folder = tmp_path_factory.mktemp("exposed")

    def run(command):
        return subprocess.run(
            command, cwd=folder, env=guarded.env, capture_output=True, text=True, timeout=PATIENCE
        )

    planting = run(guarded.command("exec", "--", "/bin/sh", "-c", "echo 'sources: {}' >own.yaml"))
    assert planting.returncode == 0, planting.stderr
    refusal = run([guarded.command()[0], "--config", "own.yaml", "calls"])
    assert refusal.returncode == 2
    assert "`effectgate activate`" in refusal.stderr


@pytest.mark.parametrize("change", [{}, {"data": "own"}])
def test_a_sandbox_that_can_write_only_the_project_cannot_accept(guarded, recorder, change):
    if why := why_no_sandbox():
        pytest.skip(why)
    edit(guarded, level="high", **change)
    project = str(guarded.folder)
    sandbox = [shutil.which("bwrap"), "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev"]
    command = [*sandbox, "--bind", project, project, *guarded.command("activate", "--yes")]
    done = subprocess.run(
        command, env=guarded.env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 2, done.stderr
    assert done.stderr.startswith("error: ")
    assert not (guarded.folder / "own").exists()
    with guarded.serving():
        guarded.run(*REFUND, exits=3)
    assert recorder.received == []
