"""TLS on the gate's own listener."""

import json
import shutil
import signal
import socket
import ssl
from http.client import HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.certificates import Authority
from support.process import PATIENCE, eventually
from support.recorder import Recorder
from support.web import exchange


@pytest.fixture
def authority(gate, recorder):
    gate.configure("shop", Recorder.description, recorder.url, "sk-0123456789abcdef")
    file = gate.folder / "effectgate.yaml"
    tls = {"certificate": {"file": "gate.pem"}, "key": {"file": "gate.key"}}
    file.write_text(json.dumps({**json.loads(file.read_text()), "tls": tls}))
    return install(gate, "first")


def install(gate, name):
    authority = Authority(gate.folder, name)
    identity = authority.issue("localhost")
    shutil.copy(identity.certificate, gate.folder / "gate.pem")
    shutil.copy(identity.key, gate.folder / "gate.key")
    return authority


def is_ready(url, authority):
    context = ssl.create_default_context(cafile=authority.file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = HTTPSConnection("localhost", urlsplit(url).port, context=context, timeout=PATIENCE)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except ssl.SSLCertVerificationError:
        return False
    finally:
        connection.close()


def test_a_write_is_proposed_and_approved_over_tls(gate, authority, recorder):
    approver = gate.add_approver()
    with gate.serving() as (_, url):
        named = ["--url", url.replace("127.0.0.1", "localhost")]
        gate.env |= {"SSL_CERT_FILE": authority.file, "EFFECTGATE_TOKEN": gate.agent_token}
        call = gate.cli(*named, "call", "shop_create_refund", "order=A", "body:={}", exits=3)
        assert call["approval"]["url"].startswith(f"https://{urlsplit(url).netloc}/")
        gate.env["EFFECTGATE_TOKEN"] = approver
        assert gate.cli(*named, "approve", call["id"])["state"] == "succeeded"
    assert len(recorder.received) == 1


def test_plain_http_is_told_so_and_silence_holds_nobody_up(gate, authority):
    with gate.serving() as (_, url), socket.create_connection(("127.0.0.1", urlsplit(url).port)):
        status, body = exchange(url.replace("https", "http") + "/readyz", {})
        assert (status, json.loads(body)["error"]["hint"]) == (400, "Use https://.")
        assert is_ready(url, authority)


def test_a_renewed_certificate_is_taken_up_and_a_faulty_one_is_not(gate, authority):
    with gate.serving() as (_, url):
        (gate.folder / "gate.pem").write_text("half-written")
        eventually(lambda: "kept the old certificate" in gate.log())
        assert is_ready(url, authority)

        renewed = install(gate, "second")
        eventually(lambda: is_ready(url, renewed))
        assert not is_ready(url, authority)


def test_files_that_windows_has_saved_serve_too(gate, authority):
    for name, encoding in [("gate.pem", "utf-16"), ("gate.key", "utf-8-sig")]:
        file = gate.folder / name
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    with gate.serving() as (_, url):
        assert is_ready(url, authority)


def test_a_key_of_another_certificate_stops_the_start(gate, authority):
    other = Path(authority.issue("other").key)
    (gate.folder / "gate.key").write_bytes(other.read_bytes())
    fault = "`tls.key` does not go with `tls.certificate`"
    assert fault in gate.run("serve", exits=2).stderr
    assert fault in gate.run("doctor", exits=(1, 2)).stdout


def test_a_reload_says_that_switching_it_off_takes_a_restart(gate, authority, recorder):
    with gate.serving() as (process, url):
        gate.configure("shop", Recorder.description, recorder.url, "sk-0123456789abcdef")
        process.send_signal(signal.SIGHUP)
        eventually(lambda: "`tls` has changed, which takes a restart" in gate.log())
        assert is_ready(url, authority)
