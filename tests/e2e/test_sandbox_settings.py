"""The operator's side: what a sandbox is made of, mistakes, and machines that cannot have one."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.process import eventually
from support.sandbox import USER, Sleeper, contents, fill, refusal


def errors(report):
    return [found["message"] for found in report["findings"] if found["severity"] == "error"]


def mistake(box):
    box.write()
    return box.gate.run("serve", exits=2).stderr


def test_without_bubblewrap_nothing_runs_and_the_cure_is_given(box):
    box.gate.env["PATH"] = str(fill(box.folder / "empty", {}))
    shop = box.add_shop()
    shell = box.shell()
    command = {"command": f"echo > {box.folder}/ran"}
    for tool, arguments in [("exec", command), ("start_process", command)]:
        assert "install bubblewrap" in refusal(shell.send(tool, **arguments), "sandbox_unavailable")
    for tool, arguments in [("list_files", {}), ("publish_files", {"paths": ["a"]})]:
        refusal(shell.send(tool, **arguments), "sandbox_unavailable")
    assert not (box.folder / "ran").exists()
    assert shell.door.call("shop_list_orders", {})["state"] == "succeeded"
    assert len(shop.received) == 1
    [error] = errors(box.cli("doctor", exits=1))
    assert "install bubblewrap" in error


def test_a_bubblewrap_that_is_denied_namespaces_is_quoted_with_the_cure(box):
    said = "bwrap: No permissions to create new namespace"
    folder = fill(box.folder / "bin", {"bwrap": f"#!/bin/sh\necho '{said}' >&2\nexit 1\n"})
    (folder / "bwrap").chmod(0o755)
    box.gate.env["PATH"] = str(folder)
    refused = refusal(box.shell().send("exec", command="true"), "sandbox_unavailable")
    for message in (refused, *errors(box.cli("doctor", exits=1))):
        assert said in message
        assert "allow unprivileged user namespaces" in message


def test_doctor_says_which_limits_are_in_force(either_box):
    either_box.settings |= {"disk": "3MiB", "memory": "70MiB", "max_processes": 77}
    report = json.dumps(either_box.cli("doctor"))
    for words in ("seccomp", "cgroup", str(3 << 20), str(70 << 20), "77"):
        assert words in report


def test_a_named_cgroup_must_work(box):
    box.settings["cgroup"] = str(fill(box.folder / "cgroup", {"cgroup.controllers": "cpu\n"}))
    assert "cgroup" in refusal(box.shell().send("exec", command="true"), "sandbox_unavailable")


def test_a_root_file_system_replaces_the_systems_folders(either_box):
    box = either_box
    linked = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True).stdout
    programs = {
        path[1:]: Path(path).read_bytes() for path in ["/bin/sh", *re.findall(r"/\S+", linked)]
    }
    root = fill(box.folder / "image", {**programs, "etc/issue": "an image\n"})
    for path in programs:
        (root / path).chmod(0o755)
    fill(box.workspace, {"a": "from the workspace\n"})
    box.settings["root"] = "image"
    shell = box.shell()
    read = "for file in /etc/issue a; do read -r line < $file; echo $line; done"
    assert shell.out(read) == "an image\nfrom the workspace\n"
    assert not shell.exec("command -v bash || test -e /usr/bin/python3")["success"]
    assert "Read-only" in shell.exec("echo > /etc/issue")["stderr"]
    shell.out("echo made > b")
    assert shell.publish("b")["files"] == ["b"]


def test_a_root_without_a_shell_is_refused(box):
    fill(box.folder / "image", {"etc/issue": ""})
    box.settings["root"] = "image"
    assert "/bin/sh" in refusal(box.shell().send("exec", command="true"), "sandbox_unavailable")


def test_system_names_what_is_there(box):
    tools = fill(box.folder / "tools", {"version": "7"})
    box.settings["system"] = ["/usr", "/bin", "/lib", "/lib64", str(tools)]
    shell = box.shell()
    assert shell.out(f"cat {tools}/version; ls {box.folder}") == "7tools\n"
    assert not shell.exec("test -e /etc/alternatives")["success"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run the gate as root")
def test_roots_commands_run_as_the_configured_user(box):
    box.settings["user"] = USER
    sleeper = Sleeper()
    box.shell().start(str(sleeper))
    [process] = eventually(sleeper.running)
    status = (process / "status").read_text()
    assert f"Uid:\t{USER}\t" in status
    assert f"Gid:\t{USER}\t" in status


def test_by_default_each_agent_has_a_workspace_in_the_data_folder(box):
    del box.settings["workspace"]
    box.add_agent("other")
    shell = box.shell()
    shell.out("printf one > a")
    shell.publish("a")
    assert contents(box.folder / ".effectgate/workspaces") == {"box/default/assistant/a": "one"}
    assert box.shell(shell.node, agent="other").out("ls") == ""


@pytest.mark.parametrize(
    "settings",
    [
        {"workspace": "."},
        {"workspace": ".effectgate"},
        {"workspace": "keys"},
        {"shared": "."},
        {"shared": "keys"},
        {"shared": "alias"},
        {"system": ["/usr", "/tmp"]},
        {"root": "/"},
    ],
    ids=str,
)
def test_a_folder_that_holds_the_gates_files_stops_the_start(box, settings):
    fill(box.folder / "keys", {"ops": box.tokens["ops"]})
    box.config["approvers"]["ops"]["token"] = {"file": "keys/ops"}
    (box.folder / "alias").symlink_to(box.folder)
    box.settings |= settings
    assert "a sandbox would see" in mistake(box)


@pytest.mark.parametrize(
    "settings",
    [
        {"root": "project", "system": ["/usr"]},
        {"env": {"KEY": {"env": "OPS_TOKEN"}}},
        {"user": 0},
        {"disk": "plenty"},
        {"disk": 0},
        {"max_sandboxes": 0},
        {"network": True},
    ],
    ids=str,
)
def test_a_wrong_setting_is_reported_with_its_line(box, settings):
    box.cli("calls")
    box.settings |= settings
    assert re.search(r"effectgate\.yaml:\d+: ", mistake(box))


def test_several_tenants_cannot_share_a_workspace(box):
    box.config["sources"]["box"]["tenants"] = ["*"]
    assert "{tenant}" in mistake(box)
