"""Which host a run goes to, and how the gate and that host know each other."""

import base64

import pytest

from support.certificates import Authority
from support.runs import read, write


@pytest.fixture
def runs(simple_runs):
    return simple_runs


def pin_key(runs, stranger):
    del runs.tls["ca"]
    runs.tls["key_sha256"] = runs.served.key_sha256.hex()


def pin_both(runs, stranger):
    runs.tls["key_sha256"] = base64.b64encode(runs.served.key_sha256).decode()


def wrong_ca(runs, stranger):
    runs.tls["ca"] = stranger.file


def wrong_ca_though_the_system_trusts_the_right_one(runs, stranger):
    runs.gate.env["SSL_CERT_FILE"] = runs.tls["ca"]
    wrong_ca(runs, stranger)


def wrong_ca_and_right_key(runs, stranger):
    pin_both(runs, stranger)
    wrong_ca(runs, stranger)


def right_ca_and_wrong_key(runs, stranger):
    runs.tls["key_sha256"] = stranger.issue("other.test").key_sha256.hex()


def wrong_key(runs, stranger):
    del runs.tls["ca"]
    right_ca_and_wrong_key(runs, stranger)


def wrong_name(runs, stranger):
    runs.tls["server_name"] = "other.test"


def wrong_client(runs, stranger):
    client = stranger.issue("gate.test")
    runs.tls |= {"certificate": {"file": client.certificate}, "key": {"file": client.key}}


@pytest.mark.parametrize("pin", [pin_key, pin_both])
def test_a_host_is_known_by_its_key(runs, pin):
    host = runs.use_tls()
    pin(runs, None)
    runs.start()
    runs.begin(write("a")).succeeded()
    assert len(host.seen("start")) == 1
    assert runs.effects() == ["a"]


@pytest.mark.parametrize(
    "mistake",
    [
        wrong_ca,
        wrong_ca_though_the_system_trusts_the_right_one,
        wrong_ca_and_right_key,
        right_ca_and_wrong_key,
        wrong_key,
        wrong_name,
        wrong_client,
    ],
)
def test_nothing_is_sent_unless_each_side_knows_the_other(runs, mistake):
    host = runs.use_tls()
    mistake(runs, Authority(runs.gate.folder, "strangers"))
    runs.runtime["patience"] = "100ms"
    runs.start()
    runs.begin(write("a")).failed("attempts_exhausted")
    assert host.requests == runs.host.requests == []


def test_two_bindings_to_one_host_do_not_share_an_identity(runs):
    host = runs.use_tls()
    [binding] = bindings = runs.config["runtimes"]["bindings"]
    bindings.append(binding | {"version": "other@*", "tls": dict(runs.tls)})
    runs.config["agents"]["other"] = runs.filer | {"runtime": {"version": "other@1"}}
    wrong_client(runs, Authority(runs.gate.folder, "strangers"))
    runs.runtime["patience"] = "100ms"
    runs.start()
    runs.begin(read(), agent="other").succeeded()
    runs.begin(read()).failed("attempts_exhausted")
    assert [start.body["agentVersionRef"] for start in host.seen("start")] == ["other@1"]


def test_an_exact_binding_beats_a_wildcard_which_beats_the_agents_own_endpoint(runs):
    exact, wildcard = runs.add_host(), runs.add_host()
    bindings = [("filer@*", wildcard), ("filer@1.0.0", exact)]
    runs.config["runtimes"] = {
        "bindings": [{"version": version, "endpoint": host.url} for version, host in bindings]
    }
    for agent, version in [("newer", "filer@2.0.0"), ("unbound", "filers@1.0.0")]:
        runtime = runs.runtime | {"version": version}
        runs.config["agents"][agent] = runs.filer | {"runtime": runtime}
    runs.start()
    for agent in ("filer", "newer", "unbound"):
        runs.begin(read(), agent=agent).succeeded()
    started = [[start.body["agentVersionRef"] for start in h.seen("start")] for h in runs.hosts]
    assert started == [["filers@1.0.0"], ["filer@1.0.0"], ["filer@2.0.0"]]


def test_an_override_beats_a_binding_but_only_on_a_dedicated_node(runs):
    bound, override = runs.add_host(), runs.add_host()
    runs.config["runtimes"] = {
        "bindings": [{"version": "filer@1.0.0", "endpoint": bound.url}],
        "override": {"endpoint": override.url},
    }
    runs.write()
    assert "dedicated" in runs.gate.run("tools", exits=2).stderr

    runs.config["runtimes"]["dedicated"] = True
    runs.start()
    runs.begin(read()).succeeded()
    assert [len(host.seen("start")) for host in runs.hosts] == [0, 0, 1]


def test_a_malformed_binding_is_refused_when_the_configuration_is_read(runs):
    url = runs.host.url
    good = {"version": "filer@*", "endpoint": url}
    half_an_identity = {"certificate": {"file": Authority(runs.gate.folder, "agents").file}}
    for bindings in [
        [good, good],
        [good | {"version": "filer"}],
        [good | {"weigth": 1}],
        [good | {"endpoint": f"{url}/v1"}],
        [good | {"endpoint": f"{url}?a=b"}],
        [good | {"endpoint": url.replace("//", "//user:word@")}],
        [good | {"endpoint": url.replace("http", "https"), "tls": half_an_identity}],
    ]:
        runs.config["runtimes"] = {"bindings": bindings}
        runs.write()
        runs.gate.run("tools", exits=2)
