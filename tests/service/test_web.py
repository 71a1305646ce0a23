"""The HTTP side, without a browser."""

import asyncio
import json
import signal
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest
from support.pictures import snapshot
from support.programs import eventually
from support.users import USERS, access_file, token
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.websocket import websocket_connect

from rackfit.service.dashboard.site import MAX_VIEWERS


def status(url, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


async def viewer(client, token="", **headers):
    stream = await websocket_connect(HTTPRequest(f"ws{client.process.url[4:]}/frames", headers=headers))
    await stream.write_message(token)
    return stream


async def refusal_on(stream):
    while isinstance(message := await stream.read_message(), bytes):
        pass
    return json.loads(message)["status"]


def test_only_the_page_itself_is_open_to_strangers_and_refusals_are_logged(serve, tmp_path):
    with (tmp_path / "log").open("w") as log:
        client = serve(snapshot("aa.."), "--access", access_file(tmp_path), "--log-level", "warning", stderr=log)
    paths = ("/", "/main.js", "/ask?about=queue", "/history?name=a", "/metrics", "/none.js")
    assert [status(client.process.url + path) for path in paths] == [200, 200, 401, 401, 401, 404]

    async def view():
        assert [await refusal_on(await viewer(client, one)) for one in ("", "guess", token("vision"))] == [
            401,
            401,
            403,
        ]
        stream = await viewer(client, token("eyes"))
        assert isinstance(await stream.read_message(), bytes)
        access_file(tmp_path, {"ops": USERS["ops"]})
        client.process.send_signal(signal.SIGHUP)
        assert await refusal_on(stream) == 401

    asyncio.run(view())
    text = (tmp_path / "log").read_text()
    refused = [(line["path"], line["status"], line["peer"]) for line in map(json.loads, text.splitlines())]
    assert refused[:3] == [(path, 401, "127.0.0.1") for path in ("/ask", "/history", "/metrics")]
    assert [one[:2] for one in refused[3:]] == [("/frames", code) for code in (401, 401, 403, 401)]
    assert "guess" not in text and "secret" not in text


def test_other_sites_and_bad_questions_are_refused_and_viewers_and_connections_are_limited(serve):
    client = serve(snapshot("aa.."))
    url = client.process.url
    questions = ("about=queue", "about=all", "about=queue&first=-1", "about=queue&first=x", "about=job&name=%ff%00")
    assert [status(f"{url}/ask?{one}") for one in questions] == [200, 400, 400, 400, 200]

    async def view():
        for headers in (
            {"Origin": "http://other.invalid"},
            {"Host": "other.invalid", "Origin": "http://other.invalid"},
        ):
            with pytest.raises(HTTPClientError, match="403"):
                await viewer(client, **headers)
        proxied = {"Origin": "https://proxy.invalid", "X-Forwarded-Host": "proxy.invalid"}
        streams = [await viewer(client, **proxied) for _ in range(MAX_VIEWERS)]
        assert {type(await stream.read_message()) for stream in streams} == {bytes}
        assert await refusal_on(await viewer(client)) == 429
        for stream in streams:
            stream.close()
            while await stream.read_message():
                pass
        assert isinstance(await (await viewer(client)).read_message(), bytes)

    asyncio.run(view())
    with ExitStack() as stack:
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        *_, last = (stack.enter_context(socket.create_connection(address, 10)) for _ in range(257))
        assert last.recv(1) == b""
        assert client.job("a").status == "placed"

    def answers():
        try:
            return status(url) == 200
        except OSError:
            return False

    eventually(answers)
