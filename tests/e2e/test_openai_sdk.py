"""OpenAI's official SDK, with only its base URL and key changed, works through the proxy."""

import json
import secrets
import threading

import openai
import pytest

from support.gate import Gate
from support.process import PATIENCE
from support.proxy import run_bad_line, run_proxy

TOOLS = {
    "createChatCompletion": {"effect": "read"},
    "createResponse": {"level": "low", "dedupe": "in_flight"},
    "createTranscription": {"effect": "read"},
    "createFile": {"level": "low"},
}
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Où est la gare ?"}]}
FILE = {"id": "file-1", "object": "file"}


@pytest.fixture(scope="module")
def proxy(binary, corpus, tmp_path_factory):
    gate = Gate(binary, tmp_path_factory.mktemp("openai"))
    description = corpus / "openai.yaml.gz"
    with run_proxy(gate, "openai", description, "/v1", TOOLS, form_brackets=True) as proxy:
        yield proxy


@pytest.fixture
def api(proxy):
    with proxy.for_one_test() as upstream:
        yield upstream


def connect(proxy, url=None):
    return openai.OpenAI(base_url=url or proxy.url, api_key=proxy.gate.agent_token)


@pytest.fixture
def client(proxy):
    with connect(proxy) as client:
        assert client.max_retries > 0
        yield client


def chunk(text):
    return json.dumps({"choices": [{"index": 0, "delta": {"content": text}}]})


def delta(text):
    return json.dumps({"type": "response.output_text.delta", "delta": text})


def upload(client):
    return client.files.create(file=("a.jsonl", secrets.token_bytes(8)), purpose="batch")


def test_a_chat_arrives_as_it_was_written(api, client):
    choice = {"index": 0, "message": {"role": "assistant", "content": "À gauche."}}
    api.answer = lambda request: (200, {"id": "chatcmpl-1", "choices": [choice]})
    function = {"name": "look_up", "parameters": {"type": "object", "properties": {}}}
    chat = {**CHAT, "temperature": 0.2, "tools": [{"type": "function", "function": function}]}
    completion = client.chat.completions.create(**chat)

    assert completion.choices[0].message.content == "À gauche."
    assert completion._request_id == "req_upstream"
    [request] = api.received
    assert (request.route, request.json) == ("POST /v1/chat/completions", chat)


@pytest.mark.parametrize(
    ("status", "raised"), [(400, openai.BadRequestError), (404, openai.NotFoundError)]
)
def test_the_services_errors_are_the_sdks_own(api, client, status, raised):
    error = {
        "type": "invalid_request_error",
        "code": "some_code",
        "param": "model",
        "message": "No",
    }
    api.answer = lambda request: (status, {"error": error})
    with pytest.raises(raised) as caught:
        client.chat.completions.create(**CHAT)

    assert (caught.value.code, caught.value.body) == ("some_code", error)
    assert len(api.received) == 1


def test_the_gates_refusals_are_the_sdks_errors(api, client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="sk-wrong").models.list()
    with pytest.raises(openai.UnprocessableEntityError, match="temperature"):
        client.chat.completions.create(**CHAT, temperature="warm")
    assert api.received == []


def test_a_list_is_paged_to_its_end(api, client):
    ids = [f"file-{number}" for number in range(5)]

    def page(request):
        after = request.query.get("after")
        rest = ids[ids.index(after) + 1 :] if after else ids
        data = [{**FILE, "id": each} for each in rest[:2]]
        return 200, {"object": "list", "data": data, "has_more": len(rest) > 2}

    api.answer = page
    assert [file.id for file in client.files.list(limit=2)] == ids
    later = [{"limit": "2", "after": after} for after in ["file-1", "file-3"]]
    assert [request.query for request in api.received] == [{"limit": "2"}, *later]


def test_an_upload_arrives_byte_for_byte(api, client):
    api.answer = lambda request: (200, FILE)
    file = ("café till.jsonl", b"\x00\xff\r\n--\r\n\r\n" + bytes(range(256)) * 200)

    assert client.files.create(file=file, purpose="batch").id == "file-1"
    [request] = api.received
    assert request.route == "POST /v1/files"
    assert request.parts == {"purpose": (None, b"batch"), "file": file}


def test_an_uploads_nested_fields_arrive_as_the_sdk_sends_them(api, client):
    api.answer = lambda request: (200, FILE)
    expiry = {"anchor": "created_at", "seconds": 3600}
    client.files.create(file=("a.jsonl", b"{}"), purpose="batch", expires_after=expiry)

    [request] = api.received
    assert request.parts == {
        "purpose": (None, b"batch"),
        "file": ("a.jsonl", b"{}"),
        "expires_after[anchor]": (None, b"created_at"),
        "expires_after[seconds]": (None, b"3600"),
    }


def test_an_uploads_list_arrives_as_the_sdk_sends_it(api, client):
    api.answer = lambda request: (200, {"text": "Hi"})
    fields = {"model": "whisper-1", "timestamp_granularities": ["word"]}
    client.audio.transcriptions.create(file=("a.wav", b"RIFF"), **fields)

    [request] = api.received
    assert request.parts == {
        "model": (None, b"whisper-1"),
        "file": ("a.wav", b"RIFF"),
        "timestamp_granularities[]": (None, b"word"),
    }


@pytest.mark.parametrize("effect", ["read", "write"])
def test_the_first_token_arrives_before_the_second_is_sent(api, client, effect):
    allowed, second_sent = threading.Event(), threading.Event()

    def events():
        token = chunk if effect == "read" else delta
        yield token("Hello")
        allowed.wait(PATIENCE)
        second_sent.set()
        yield token(" there")
        yield "[DONE]"

    api.answer = lambda request: (200, events())
    if effect == "read":
        stream = client.chat.completions.create(**CHAT, stream=True)
        tokens = (event.choices[0].delta.content for event in stream)
    else:
        stream = client.responses.create(model="gpt-4o", input="Hi", stream=True)
        tokens = (event.delta for event in stream)

    assert (next(tokens), second_sent.is_set()) == ("Hello", False)
    allowed.set()
    assert list(tokens) == [" there"]


def test_a_stream_that_is_cut_short_raises(api, client):
    api.answer = lambda request: (200, iter([chunk("Hello"), None]))
    stream = client.chat.completions.create(**CHAT, stream=True)

    assert next(stream).choices[0].delta.content == "Hello"
    with pytest.raises(openai.APIError) as caught:
        next(stream)
    assert not isinstance(caught.value, openai.APIConnectionError)


def test_a_held_deletion_has_a_link_and_its_id_gets_it_after_approval(proxy, api, client):
    api.answer = lambda request: (200, {**FILE, "deleted": True})
    with pytest.raises(openai.APIStatusError) as caught:
        client.files.delete("file-1")

    reply = caught.value.response
    call = reply.json()["call"]
    assert (reply.status_code, reply.request.headers["X-Stainless-Retry-Count"]) == (428, "0")
    assert call["approval"]["url"] in str(caught.value)
    assert api.received == []

    proxy.approver.approve(call["id"])
    assert client.files.delete("file-1", extra_headers={"Effectgate-Call": call["id"]}).deleted
    assert [request.route for request in api.received] == ["DELETE /v1/files/file-1"]


@pytest.mark.parametrize(
    "answer",
    [None, (500, {"error": {"message": "Oops."}})],
    ids=["dropped reply", "500"],
)
def test_an_upload_in_doubt_is_not_sent_again(api, client, answer):
    api.answer = lambda request: answer
    with pytest.raises(openai.APIStatusError) as caught:
        upload(client)

    assert caught.value.status_code == 424
    assert len(api.received) == 1


def test_an_upload_whose_reply_is_lost_after_the_gate_is_replayed(proxy, api):
    api.answer = lambda request: (200, FILE)
    # This SDK sends no key, and a new boundary each time.
    with run_bad_line(proxy.url) as line, connect(proxy, line.url) as client:
        assert upload(client).id == "file-1"

    assert (line.connections, len(api.received)) == (2, 1)
