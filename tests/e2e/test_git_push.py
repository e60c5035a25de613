"""The stock git pushes through the proxy: what rules see, what is held, and what comes of it."""

import json
import re
import secrets

import pytest

from support.git_rig import MAIN, SERVERS, UNLIKE_SERVERS, run_git_rig
from support.git_server import is_push, is_upload
from support.process import PATIENCE, eventually
from support.web import Rest

POLICY = [
    {"tools": ["code_push"], "agents": ["ruled"], "decision": "allow"},
    {
        "tools": ["code_push"],
        "agents": ["barred"],
        "when": "args.repository.startsWith('team/app-')",
        "decision": "deny",
        "message": "Not the team's apps.",
    },
]


@pytest.fixture(scope="module")
def rig(binary, tmp_path_factory):
    agents = {"ruled": {"hold": "0s"}, "barred": {"level": "high"}}
    agents["medium"] = {"level": "medium", "hold": "0s"}
    with run_git_rig(binary, tmp_path_factory, POLICY, **agents) as rig:
        yield rig


@pytest.fixture
def repo(rig, tmp_path):
    return rig.repository(tmp_path)


@pytest.fixture(params=UNLIKE_SERVERS)
def any_repo(request, repo):
    return repo.served_by(request.param)


def kinds(repo, *words, git=None):
    """Makes a push that lands, and gives the kind of each of its updates."""
    (git or repo.work)("push", repo.url(), *words)
    call = repo.pushes()[0]
    assert call["state"] == "succeeded"
    assert not any("unverified" in update for update in call["arguments"]["updates"])
    return [update["kind"] for update in call["arguments"]["updates"]]


def test_each_update_has_the_kind_that_its_commits_show(repo):
    second = repo.work.commit("second")
    assert kinds(repo, "main") == ["update"]
    update = {"ref": MAIN, "old": repo.first, "new": second, "kind": "update"}
    assert repo.pushes()[0]["arguments"] == {"repository": repo.name, "updates": [update]}

    repo.work("tag", "v1")
    assert kinds(repo, "main:topic", "v1") == ["create", "create"]
    repo.work.commit("third")
    repo.work("tag", "--force", "v1")
    assert kinds(repo, "--force", "--atomic", "main", "v1") == ["update", "force"]
    assert repo.pushes()[0]["arguments"]["atomic"] is True
    amended = repo.work.commit("amended", None, "--amend")
    assert kinds(repo, "--force", "main") == ["force"]
    assert kinds(repo, ":topic", ":v1") == ["delete", "delete"]
    assert repo.bare.refs() == {MAIN: amended}


@pytest.mark.parametrize("any_repo", SERVERS, indirect=True)
def test_history_that_only_the_server_has_tells_an_update_from_a_force(any_repo):
    repo, git = any_repo, any_repo.work
    ahead = [git.commit(name) for name in ("a", "b", "c", "d")]
    git("push", "direct", "main:topic")
    assert kinds(repo, f"{ahead[1]}:main") == ["update"]
    assert repo.rig.server.pushes[-1].body[-24:-20] == bytes(4), "the pack is empty"

    git("switch", "--detach", repo.first)
    git.commit("aside")
    git("merge", "--no-edit", "main")
    assert kinds(repo, "HEAD:main") == ["update"]
    assert kinds(repo, "--force", f"{ahead[3]}:main") == ["force"]
    assert kinds(repo, "--force", f"{ahead[0]}:main") == ["force"]
    git("switch", "--orphan", "unrelated")
    git.commit("root")
    assert kinds(repo, "--force", "HEAD:main") == ["force"]


def test_a_shallow_clone_can_push_an_update(any_repo):
    repo = any_repo
    repo.work.commit("second")
    repo.work("push", "direct", "main")
    shallow = repo.clone("--depth=1")
    third = shallow.commit("third")
    assert kinds(repo, "main", git=shallow) == ["update"]
    assert "shallow" in repo.pushes()[0]["arguments"]
    assert repo.bare.refs() == {MAIN: third}


def test_a_sha_256_repository_is_cloned_judged_reviewed_and_pushed_to(rig, tmp_path):
    repo = rig.repository(tmp_path, "--object-format=sha256")
    clone = repo.clone()
    clone.commit("second")
    assert kinds(repo, "main", git=clone) == ["update"]
    amended = clone.commit("amended", {"second": "changed\n"}, "--amend")
    call = repo.hold("--force", "main", git=clone)
    [shown] = call["review"]["confirmation"]["updates"]
    assert (shown["kind"], shown["dropped"]["count"]) == ("force", 1)
    assert "+changed" in shown["changes"]["files"][0]["diff"]
    assert rig.approver.approve(call["id"])["state"] == "succeeded"
    assert (repo.bare.refs(), len(amended)) == ({MAIN: amended}, 64)


def test_forcing_and_deleting_need_a_higher_level_than_updating(repo):
    repo.work.commit("second")
    repo.work("push", repo.url("medium"), "main", "main:topic")
    for refspec in (":topic", f"+{repo.first}:main"):
        assert "the push is held" in repo.work.fails("push", repo.url("medium"), refspec)
    assert len(repo.rig.server.pushes) == 1


def test_an_unverified_push_waits_despite_a_rule_that_allows_it(rig, repo):
    repo.work.commit("second")
    third = repo.work.commit("third")
    repo.work("push", "direct", "main:topic")
    refusal = (403, "text/plain", b"No")
    rig.server.meddle = lambda request, serve: refusal if is_upload(request) else serve(request)
    assert "the push is held" in repo.work.fails("push", repo.url("ruled"), "main")

    [call] = repo.pushes()
    [update] = call["arguments"]["updates"]
    assert (update["kind"], update["unverified"], rig.server.pushes) == ("update", True, [])
    assert "unverified" in rig.gate.run("show", call["id"]).stdout
    assert rig.approver.approve(call["id"])["state"] == "succeeded"
    assert repo.bare.refs()[MAIN] == third


def test_a_push_with_options_waits_despite_a_rule_that_allows_it(rig, repo):
    repo.bare("config", "receive.advertisePushOptions", "true")
    repo.hook("post-receive", 'echo "got $GIT_PUSH_OPTION_0"')
    repo.work("push", repo.url("ruled"), "main:plain")
    said = repo.work.fails("push", "-o", "repo.private=false", repo.url("ruled"), "main:topic")
    assert "the push is held" in said

    call = repo.pushes()[0]
    assert call["arguments"]["options"] == ["repo.private=false"]
    result = rig.approver.approve(call["id"])["result"]["body"]
    assert "got repo.private=false" in result["messages"]


def test_no_spelling_of_a_repository_gets_round_a_rule(rig, repo):
    for path in (f"{repo.name}.git", repo.name, f"{repo.name.title()}.git", repo.name.upper()):
        said = repo.work.fails("push", rig.remote("barred", path), "main:topic")
        assert "Not the team's apps." in said
    assert rig.server.pushes == []

    repo.work("push", rig.remote("trusted", repo.name.title()), "main:topic")
    arguments = repo.pushes()[0]["arguments"]
    assert (arguments["repository"], arguments["path"]) == (repo.name, repo.name.title())
    assert [it.target for it in rig.server.pushes] == [f"/{repo.name.title()}/git-receive-pack"]


def test_a_direct_call_cannot_push(rig, repo):
    update = {"ref": MAIN, "old": repo.first, "new": "0" * 40, "kind": "update"}
    arguments = {"repository": repo.name, "updates": [update]}
    refusal = Rest(rig.url, rig.token("trusted")).call("code_push", arguments)
    assert "git push" in refusal["error"]["hint"]
    words = ["--agent", "trusted", "call", "code_push", "--args", json.dumps(arguments)]
    assert "git push" in rig.gate.run(*words, exits=(1, 2)).stderr
    assert repo.pushes() == rig.server.pushes == []


def test_a_signed_push_is_not_offered(rig, repo):
    repo.bare("config", "receive.certNonceSeed", "seed")
    assert "--signed" in repo.work.fails("push", "--signed", repo.url(), "main:topic")
    assert rig.server.pushes == []


def waiting_call(process):
    """The call whose link a running git prints."""
    line = process.stderr.readline()
    link = re.search(r"^remote: effectgate: .* http://\S+/calls/(call_\w+)", line)
    assert link, line
    return link[1]


def test_git_prints_the_link_at_once_and_succeeds_on_approval_within_the_hold(rig, repo):
    repo.hook("post-receive", "echo Deployed")
    second = repo.work.commit("second")
    with repo.work.started("push", repo.url("patient"), "main") as git:
        rig.approver.approve(waiting_call(git))
        assert "remote: Deployed" in git.stderr.read()
        assert git.wait(PATIENCE) == 0
    assert (repo.bare.refs(), len(rig.server.pushes)) == ({MAIN: second}, 1)


def test_a_waiting_git_is_told_of_a_rejection(rig, repo):
    repo.work.commit("second")
    with repo.work.started("push", repo.url("patient"), "main") as git:
        rig.gate.run("reject", waiting_call(git), "--reason", "Add a test first", exits=(0, 1))
        assert re.search(r"\[remote rejected\] main .*Add a test first", git.stderr.read())
        assert git.wait(PATIENCE) == 1
    assert (repo.pushes()[0]["state"], rig.server.pushes) == ("rejected", [])


def test_pushing_again_joins_the_call_and_other_commits_do_not(rig, repo):
    second = repo.work.commit("second")
    call = repo.hold("main")
    assert repo.hold("main")["id"] == call["id"]
    repo.work.commit("third")
    assert repo.hold("main")["id"] != call["id"]
    assert rig.server.pushes == []

    assert rig.approver.approve(call["id"])["state"] == "succeeded"
    assert (repo.bare.refs(), len(rig.server.pushes)) == ({MAIN: second}, 1)


def test_the_same_commits_in_another_pack_join_the_call(repo):
    repo.work.commit("second", {"text": "All work and no play.\n" * 100})
    call = repo.hold("main")
    repo.work("config", "pack.compression", "0")
    repo.work("repack", "-adF")
    assert repo.hold("main")["id"] == call["id"]


def test_a_push_that_has_landed_can_be_made_again_once_it_is_undone(repo):
    for refspec in ("main:topic", ":topic", "main:topic"):
        repo.work("push", repo.url(), refspec)
    assert "refs/heads/topic" in repo.bare.refs()


def test_an_approved_push_fails_if_its_ref_has_moved(rig, repo):
    repo.work.commit("second")
    call = repo.hold("main")
    theirs = repo.work.commit("theirs", None, "--amend")
    repo.work("push", "direct", "main")

    ended = rig.approver.approve(call["id"])
    assert (ended["state"], ended["result"]["body"]["refs"][0]["ok"]) == ("failed", False)
    assert repo.bare.refs() == {MAIN: theirs}


@pytest.mark.parametrize("others", [[], ["main:topic"]], ids=["all", "some"])
def test_refs_that_a_hook_refuses_fail_the_call_and_git_is_told_which(repo, others):
    repo.hook("update", f'[ "$1" != {MAIN} ] || {{ echo "Main is frozen"; exit 1; }}')
    repo.work.commit("second")
    said = repo.work.fails("push", repo.url(), "main", *others)
    assert "remote: Main is frozen" in said
    assert "[remote rejected] main -> main (hook declined)" in said
    assert ("[new branch]" in said) == bool(others)

    [call] = repo.pushes()
    assert (call["state"], call.get("possibly_effective", False)) == ("failed", bool(others))
    landed = [{"ref": "refs/heads/topic", "ok": True} for _ in others]
    refused = {"ref": MAIN, "ok": False, "reason": "hook declined"}
    assert call["result"]["body"]["refs"] == [refused, *landed]


def test_a_push_that_the_server_forbids_fails_with_its_status(rig, repo):
    refusal = (403, "text/plain", b"Read only")
    rig.server.meddle = lambda request, serve: refusal if is_push(request) else serve(request)
    assert "403" in repo.work.fails("push", repo.url(), "main:topic")
    [call] = repo.pushes()
    assert (call["state"], call.get("possibly_effective", False)) == ("failed", False)


def test_only_the_lost_pushes_that_landed_are_found_to_have_succeeded(rig, repo):
    def push(refspec):
        said = repo.work.fails("push", repo.url(), refspec)
        call_id = repo.pushes()[0]["id"]
        assert call_id in said
        return call_id

    def cut_report(request, serve):
        status, media_type, body = serve(request)
        return status, media_type, body[:20] if is_push(request) else body

    repo.work("push", "direct", "main:old", "main:done")
    repo.work.commit("second")
    rig.server.lose_pushes(after_serving=False)
    never_arrived = [push("main"), push(":refs/heads/old")]
    rig.server.lose_pushes(after_serving=True)
    landed = [push("main:topic"), push(":refs/heads/done")]
    rig.server.meddle = cut_report
    landed.append(push("main:other"))

    def states(calls):
        return {rig.approver.show(call)["state"] for call in calls}

    # Younger calls are looked up after older ones.
    eventually(lambda: states(landed) == {"succeeded"})
    assert (states(never_arrived), len(rig.server.pushes)) == ({"unknown"}, 5)


@pytest.mark.parametrize("agent", ["trusted", "asking"])
def test_a_large_push_is_one_call_although_git_probes_first(rig, repo, agent):
    large = repo.work.commit("large", {"noise": secrets.token_bytes(1_200_000)})
    done = repo.work.run("push", repo.url(agent), "main", GIT_TRACE_CURL="1")
    assert "Transfer-Encoding: chunked" in done.stderr
    [call] = repo.pushes()
    if agent == "asking":
        call = rig.approver.approve(call["id"])
    assert (done.returncode == 0, call["state"]) == (agent == "trusted", "succeeded")
    assert (repo.bare.refs(), len(rig.server.pushes)) == ({MAIN: large}, 1)


def test_the_credential_is_removed_from_what_a_hook_says(rig, repo):
    repo.hook("pre-receive", f"echo You are {rig.credential}; exit 1")
    said = repo.work.fails("push", repo.url(), "main:topic")
    assert "remote: You are " in said
    assert rig.credential not in said + json.dumps(repo.pushes()) + rig.gate.log()


def test_a_ref_whose_name_ends_in_white_space_is_not_taken_for_another(rig, repo):
    second, names = repo.work.commit("second"), ["refs/heads/x", "refs/heads/x\u00a0"]
    repo.work("push", repo.url(), f"{repo.first}:{names[0]}", f"{second}:{names[1]}")
    assert repo.pushes()[0]["state"] == "succeeded"
    asked = {"repository": repo.name, "refs": names}
    listed = Rest(rig.url, rig.token("trusted")).call("code_fetch", asked)
    assert listed["result"]["body"]["refs"] == dict(zip(names, [repo.first, second], strict=True))
