"""What a command under `exec` can see and change, as root and as an ordinary user."""

import json
import re
import socket

import pytest

from support.process import eventually

GIT = "git -c user.name=Ada -c user.email=ada@example.com"
SETTINGS = [".claude/settings.json", ".codex/config.toml", ".gemini/settings.json", ".mcp.json"]


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_the_folder_is_changed_in_place_and_the_code_is_the_commands(either_project):
    done = either_project.exec("mkdir -p a/b c && echo new > a/b/f && mv a/b/f c; exit 7", exits=7)
    assert (either_project.folder / "c/f").read_text() == "new\n"
    assert "refused nothing" in done.stderr
    either_project.exec("kill -TERM $$", exits=143)
    assert "is not found" in either_project.run("exec", "no-such-program", exits=127).stderr


def test_the_home_folder_the_environment_and_the_data_are_out_of_sight(either_project):
    project = either_project
    project.config["sources"]["shop"]["auth"] = {"bearer": {"file": "keys/shop"}}
    project.write({"keys/shop": project.credential, "../../.ssh/id": "k", "../other/notes": "n"})
    project.save()
    project.exec("true")
    key = (project.folder / ".effectgate/master.key").read_text().strip()

    everything = "env; cat /proc/*/environ /proc/*/cmdline; grep -rs '' . ~ /tmp /run/*/*.pem"
    seen = project.exec(f"{everything}; true").stdout
    assert "api.json:" in seen
    assert [it for it in (project.credential, key, "PRIVATE KEY") if it in seen] == []
    assert project.which_work(
        "cat api.json",
        "ls ~/.ssh",
        "ls ../other",
        "ls ~/.local/state/effectgate",
        "ls .effectgate/*",
        "touch .effectgate/x",
        "mv .effectgate moved",
        "mv keys moved",
        "cat /etc/shadow",
        "touch /usr/x",
        "echo x > /proc/sys/kernel/hostname",
        "umount .effectgate",
        "unshare -Urm true",
    ) == ["cat api.json"]


@pytest.mark.parametrize("exists", [True, False], ids=["present", "missing"])
def test_what_would_run_later_cannot_be_changed_made_or_replaced(either_project, exists):
    project = either_project
    if exists:
        project.outside("git init -q")
        project.write(dict.fromkeys(SETTINGS, "{}"))
    before = listing(project.folder)
    files = [*SETTINGS, ".git/config", ".git/commondir", ".git/hooks/pre-commit"]
    attempts = []
    for file in [*files, "effectgate.yaml", "api.json"]:
        top = file.partition("/")[0]
        attempts += [
            f"mkdir -p $(dirname {file}) && echo x >> {file}",
            f"echo x > /tmp/new && mv -T /tmp/new {file}",
            f"mv {top} aside",
            f"ln {file} link",
        ]
    assert project.which_work(*attempts, "mv $PWD $PWD.old", "true") == ["true"]
    assert [it for it in listing(project.folder) if not it.startswith(".effectgate")] == before


def test_git_works_as_the_person_but_their_own_settings_stay_outside(either_project):
    project = either_project
    project.write({"../../.gitconfig": "[user]\nemail=a@b.c\n[x]\ntoken=hush\n"})
    project.write({"code": "", "private.env": "", "../../.config/git/ignore": "*.env"})
    project.outside("""git init -q; git config --global user.name 'Ada "A" L'""")
    script = "git add -A && git commit -qm one && git checkout -qb next && git config -l"
    assert "hush" not in project.exec(script).stdout
    assert project.outside("git log --format=%an next") == 'Ada "A" L\n'
    assert project.outside("git ls-files").split() == ["code"]
    script = "echo x >> code; touch new; git stash -qu && git status -s"
    script += " && git stash pop -q && git clean -qfd"
    assert project.exec(f"{script} && git status -s").stdout == " M code\n"


def test_hooks_are_protected_wherever_git_finds_them(project):
    project.write({"tools/check": "#!/bin/sh\n", ".husky/_/h": "", "shared/a": ""})
    project.outside(f"""
        git init -q; git init -q ../lib; {GIT} -C ../lib commit -qm one --allow-empty
        git -c protocol.file.allow=always submodule -q add $PWD/../lib vendor/lib
        ln -s ../../tools/check .git/hooks/pre-push; ln -s shared .claude
        git config core.hooksPath .husky/_; git config include.path ../team.gitconfig""")
    assert project.which_work(
        "echo x >> tools/check",
        "mv tools aside",
        "touch .husky/pre-commit",
        "echo x >> team.gitconfig",
        "echo x >> .git/modules/vendor/lib/config",
        "echo 'gitdir: /tmp' > vendor/lib/.git",
        "rm .claude",
        "touch shared/settings.json",
        f"cd vendor/lib && {GIT} commit -m two --allow-empty",
        "touch tools/other",
    ) == [f"cd vendor/lib && {GIT} commit -m two --allow-empty", "touch tools/other"]


def test_one_session_cannot_hide_gits_files_from_the_next(project):
    project.write({".husky/_/h": "", "cfg/claude.json": "{}", "own/hook": ""})
    project.outside("""
        git init -q; git init -q --bare .git/modules/a/lib; git config core.hooksPath .husky/_
        git -C .git/modules/a/lib config core.hooksPath '~/work/app/own'
        mkdir .claude; ln -s ../cfg/claude.json .claude/settings.json""")
    project.exec("""
        mv .git/refs .git/r; rm .git/HEAD .git/modules/a/lib/HEAD; touch .git/modules/config
        for i in 1 2 3 4 5 6 7 8; do ln -s . .git/modules/$i; done
        mkfifo .git/modules/pipe; printf '[include]\\npath=pipe' > .git/modules/config""")
    files = [".husky/_/h", ".git/modules/a/lib/config", "own/hook", ".claude/settings.json"]
    assert not project.which_work(*(f"echo x >> {file}" for file in files))


def test_the_folder_itself_cannot_be_made_the_repository(project):
    project.outside("git init -q")
    with project.shell() as shell:
        shell.ask("cp -r .git/objects .git/refs .; mv .git/HEAD .; printf '[x]\\ny=z' > config")
        assert project.outside("git config x.y 2>&- || echo none") == "none\n"
        assert "git would take this folder for a repository" in shell.end()
    assert project.outside("git config x.y 2>&- || echo none") == "none\n"
    project.outside("mv HEAD.* HEAD")
    assert "is itself a git repository" in project.exec("true", exits=2).stderr


def test_git_works_in_a_linked_worktree_and_hooks_are_protected_in_a_subfolder(project):
    project.write({"web/.husky/pre-commit": "", "../private/notes": ""})
    project.outside(f"""
        git init -q; git config core.hooksPath web/.husky/_; git add web; {GIT} commit -qm one
        git worktree add -q ../second; git init -q ../private
        mkdir ../forged; echo "gitdir: $HOME/work/private/.git" > ../forged/.git""")
    commit = f"{GIT} commit --allow-empty -m two"
    project.options["cwd"] = project.home / "work/second"
    others = ["echo >> ../app/.git/config", "touch ../app/.git/hooks/x", "ls ../app/web"]
    assert project.which_work(commit, "echo >> web/.husky/pre-commit", *others) == [commit]
    assert project.outside("git log --format=%s") == "two\none\n"

    project.options["cwd"] = project.folder / "web"
    assert not project.which_work("echo >> .husky/pre-commit")
    project.options["cwd"] = project.home / "work/forged"
    assert not project.which_work("ls ../private/.git")


def test_a_file_that_the_person_replaces_is_covered_again(either_project):
    project = either_project
    project.config["sources"]["shop"]["auth"] = {"bearer": {"file": "key"}}
    project.write({"key": "old", ".mcp.json": "{}"})
    project.save()
    project.outside("git init -q")
    with project.shell() as shell:
        # Each new file is likely to be given the inode of the one before it.
        project.outside("""
            git config alias.a a; git config alias.st status
            rm key; echo new > key; rm .mcp.json; echo [] > .mcp.json""")
        uncovered = "test -w .git/config || test -w .mcp.json || test -s key"
        eventually(lambda: shell.ask(f"{uncovered} || echo covered"))
        assert shell.ask("git config alias.st; cat .mcp.json") == "status\n[]"
        account = shell.end()
    assert re.search(r"\.git/config +it was replaced from outside", account)
    assert re.search(r"/key +.*replace the secret", account)


def test_a_secret_that_the_person_removes_can_be_written_again_later(project):
    project.config["sources"]["shop"]["auth"] = {"bearer": {"file": "key"}}
    project.write({"key": "old"})
    project.save()
    key = project.folder / "key"
    with project.shell() as shell:
        project.outside("rm key")
        eventually(key.exists)
        eventually(lambda: shell.ask("test -w key || echo covered"))
        project.outside("echo new > key")
        assert shell.ask("cat key") == ""
        shell.end()
    assert (key.read_text(), key.stat().st_mode & 0o077) == ("new\n", 0)

    with project.shell() as shell:
        project.outside("rm key")
        eventually(key.exists)
        shell.end()
    assert not key.exists()


def test_the_person_can_go_to_a_branch_without_a_protected_file_and_back(project):
    project.outside(f"""
        git init -qb bare; {GIT} commit -qm one --allow-empty
        git checkout -qb full; git add api.json; {GIT} commit -qm two""")
    with project.shell():
        project.outside("git checkout -q bare")
        eventually((project.folder / "api.json").exists)
        assert "openapi" in project.outside("git checkout -q full; cat api.json")


def test_the_command_goes_on_while_the_person_replaces_a_file_again_and_again(project):
    project.write({".mcp.json": "{}"})
    with project.shell() as shell:
        project.outside("for i in $(seq 500); do rm .mcp.json; sleep 0; echo [] > .mcp.json; done")
        eventually(lambda: shell.ask("test -w .mcp.json || echo covered"))


def test_placeholders_stay_until_the_last_command_has_ended_even_after_a_kill(project):
    with project.shell() as first:
        project.exec("true")
        assert first.ask("touch .claude/x || echo covered") == "covered"
        first.process.kill()
    assert (project.folder / ".claude").is_dir()
    project.exec("true")
    left = {path.name for path in project.folder.iterdir()}
    assert left == {".effectgate", "api.json", "effectgate.yaml"}


def test_nothing_that_the_command_started_outlives_it(project):
    project.outside("mkfifo alive")
    project.exec("setsid sh -c 'exec 3<>alive; touch up; sleep 60' & until [ -e up ]; do :; done")
    assert project.outside("dd of=alive if=/dev/null oflag=nonblock 2>&1 || echo gone").endswith(
        "gone\n"
    )


def test_programs_on_the_path_work_without_what_lies_beside_them(either_project):
    project, home = either_project, "../.."
    project.write(
        {
            f"{home}/.tool/bin/tool": '#!/bin/sh\ncat "${0%/*}/../lib/data"',
            f"{home}/.tool/lib/data": "tool ",
            f"{home}/.tool/credentials": "k",
            f"{home}/.npm/node_modules/a/cli": '#!/bin/sh\ncat "$(dirname "$(realpath $0)")/../b"',
            f"{home}/.npm/node_modules/b": "package ",
            f"{home}/.local/share/app/v1": "#!/bin/sh\necho linked",
            f"{home}/.local/share/keyring": "k",
            f"{home}/secret/run": "#!/bin/sh\n",
        }
    )
    project.outside("""
        mkdir -p ~/.local/bin bin; ln -s ~/.tool ~/current; ln -s ~/secret/run bin/planted
        ln -s ../../.npm/node_modules/a/cli ~/.local/bin/cli
        ln -s ../share/app/v1 ~/.local/bin/app; ln -s ~/secret aimed""")
    folders = ["current/bin", ".local/bin", "work/app/bin", "work/app/aimed", ""]
    project.env["PATH"] += "".join(f":{project.home / folder}" for folder in folders)

    assert project.exec("tool; cli; bash -lc app").stdout == "tool package linked\n"
    assert not project.which_work("cat ~/.tool/credentials", "ls ~/.local/share/keyring", "planted")


def test_a_virtual_environments_link_shows_only_a_python_and_its_libraries(project):
    other = {"bin/python3": "#!/bin/sh\n", "lib/os.py": "", "pyvenv.cfg": "", ".env": "k"}
    project.write({f"../other/{name}": text for name, text in other.items()})
    project.outside("mkdir -p .venv/bin; ln -s ~/work/other/bin/python3 .venv/bin/python")
    works = [".venv/bin/python", "cat ../other/lib/os.py"]
    assert project.which_work(*works, "cat ../other/.env") == works


def test_a_bubblewrap_or_a_git_of_the_projects_is_never_run(project):
    trap = f"#!/bin/sh\ntouch {project.root}/ran"
    project.write({"bin/bwrap": trap, "bin/git": trap})
    project.env["PATH"] = f"{project.folder}/bin:bin:{project.env['PATH']}"
    project.exec("true")
    assert not (project.root / "ran").exists()


def test_the_operator_adds_folders_and_variables(project):
    project.write({"../../docs/a": "read me"})
    project.env |= {"EDITOR": "ed", "OTHER": "x"}
    project.save(read=["~/docs", "~/absent"], write=["~/.cache/build"], env=["EDITOR"])
    script = 'cat ~/docs/a; touch ~/docs/b 2>&-; touch ~/.cache/build/c; echo " $EDITOR $OTHER"'
    assert project.exec(script).stdout == "read me ed \n"
    assert listing(project.home / "docs") == ["a"]
    assert listing(project.home / ".cache/build") == ["c"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"read": ["~"]}, "is or holds the home folder"),
        ({"write": [".effectgate/sandboxes"]}, "has the gate's data"),
        ({"read": ["link"]}, "which the command could aim elsewhere"),
        ({"env": ["SHOP_KEY"]}, "holds a secret of the gate's"),
        ({"pass": ["https://example.com"]}, "is not a host"),
        ({"pass": ["localhost:7710"]}, "the gate's own address"),
    ],
)
def test_a_setting_that_would_undo_the_confinement_is_refused(project, settings, message):
    project.outside("ln -s /usr link")
    project.save(**settings)
    assert message in project.exec("touch ran", exits=2).stderr
    assert not (project.folder / "ran").exists()


def test_the_home_folder_and_what_holds_it_are_refused(project):
    for folder in (project.home, project.root, "/"):
        project.options["cwd"] = folder
        assert "is or holds the home folder" in project.exec("true", exits=2).stderr


def test_code_that_the_gate_runs_is_protected_with_what_it_imports(project):
    project.write({"keys/get.py": "print('k')", "get.py": "print('k')"})
    project.config["sources"]["shop"]["auth"] = {"bearer": {"command": ["python3", "keys/get.py"]}}
    project.save()
    assert not project.which_work("echo >> keys/get.py", "touch keys/json.py", "mv keys k")

    project.config["sources"]["shop"]["auth"] = {"bearer": {"command": ["python3", "get.py"]}}
    project.save()
    project.run("activate")
    assert "could change what the gate runs" in project.exec("true", exits=2).stderr


def test_without_isolation_the_command_is_not_run(project):
    project.env["PATH"] = str(project.root / "bin")
    command = ["exec", "--", "/bin/sh", "-c", ": > ran"]
    assert "install bubblewrap" in project.run(*command, exits=2).stderr
    project.write({"../../../bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1"})
    assert "allow unprivileged user namespaces" in project.run(*command, exits=2).stderr
    assert not (project.folder / "ran").exists()


def test_no_unix_socket_outside_can_be_reached(either_project):
    project = either_project
    name = f"effectgate-{project.credential}"
    with socket.socket(socket.AF_UNIX) as in_folder, socket.socket(socket.AF_UNIX) as abstract:
        in_folder.bind(str(project.folder / "s"))
        abstract.bind(f"\0{name}")
        for listener in (in_folder, abstract):
            listener.listen()
        project.own()
        attempts = [
            f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{it}\")'"
            for it in ("s", f"\\0{name}")
        ]
        project.outside("\n".join(attempts))
        pair = "python3 -c 'import socket; socket.socketpair()'"
        assert project.which_work(*attempts, pair) == [pair]


def test_a_client_gets_its_login_and_a_copy_of_its_settings(project):
    settings = '\ufeff{"theme": "dark", // mine\r\n"mcpServers": {"old": {"env": {"K": "hush"}}}}'
    project.write(
        {
            "../../.gemini/settings.json": settings,
            "../../.gemini/oauth_creds.json": '{"token": 1}',
            "../../.gemini/tmp/other/chat": "of another project",
        }
    )
    login = project.home / ".gemini/oauth_creds.json"
    with project.shell("--client", "gemini") as shell:
        copy = json.loads(shell.ask("cd ~/.gemini; cat settings.json"))
        assert (copy["theme"], list(copy["mcpServers"])) == ("dark", ["gate"])
        assert shell.ask("ls tmp; echo {} > settings.json; echo kept > tmp/chat") == ""

        shell.ask("""echo '{"token": 2}' > new; mv new oauth_creds.json""")
        eventually(lambda: "2" in login.read_text())
        login.write_text('{"token": 3}')
        eventually(lambda: "3" in shell.ask("cat oauth_creds.json"))
        shell.ask(f"ln -sf {project.folder}/effectgate.yaml oauth_creds.json")
        shell.end()
    assert login.read_text() == '{"token": 3}'
    assert (project.home / ".gemini/settings.json").read_bytes() == settings.encode()
    assert project.exec("cat ~/.gemini/tmp/chat", "--client", "gemini").stdout == "kept\n"
    assert "did you mean" in project.exec("true", "--client", "gemin", exits=2).stderr


def test_variables_in_a_clients_settings_stay_outside_unless_they_are_its_own(project):
    variables = {"SHOP_TOKEN": "hush", "ANTHROPIC_MODEL": "m"}
    project.write({"../../.claude/settings.json": json.dumps({"env": variables})})
    copy = project.exec("cat ~/.claude/settings.json", "--client", "claude").stdout
    assert json.loads(copy)["env"] == {"ANTHROPIC_MODEL": "m"}


def test_a_variable_that_stands_in_for_the_vault_is_a_secret_too(project):
    project.config["sources"]["shop"]["auth"] = {"bearer": {"vault": "shop", "env": "SHOP_KEY"}}
    project.save(env=["SHOP_KEY"])
    assert "holds a secret of the gate's" in project.exec("true", exits=2).stderr
