import json
import re
import subprocess

import httpx

from tests.support.proxy import COMMAND, Proxy, scrubbed_environment
from tests.support.services import error_reply
from tests.support.upstream import Reply

ROUTES = ["messages", "responses", "chat/completions"]


def request_lines(proxy):
    return [line for line in proxy.stderr().splitlines() if "/v1/" in line]


def test_each_request_gets_one_line_with_its_counts_and_no_secret(tmp_path, config, ask):
    with Proxy(tmp_path, config) as proxy:
        for route in ROUTES:
            ask(proxy, route, stream=False)
            ask(proxy, route, stream=True)
        ask(proxy, model="fast", top_k=3)
    counts = r"200 first=\d+ms total=\d+ms in=100 cached=80 out=7"
    expected = [rf"POST /v1/{route} all/open native {counts}" for route in ROUTES for _ in "12"]
    expected.append(rf"POST /v1/messages fast -> chat/open translated {counts} ignored=top_k")
    for line, pattern in zip(request_lines(proxy), expected, strict=True):
        assert re.fullmatch(rf"\S+ {pattern}", line)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.*") if path.suffix != ".toml")
    assert "secret" not in proxy.stderr() + stored.decode("latin-1")


def test_failures_are_logged_as_such_without_the_upstreams_words(
    tmp_path, config, ask, service, upstream
):
    with Proxy(tmp_path, config, "--log-format", "json") as proxy:
        service.script = lambda request: error_reply(request, 429, "About secret prompt")
        ask(proxy)
        upstream.handler = lambda request: Reply.sse([b'data: {"error":{"message":"secret"}}\n\n'])
        ask(proxy, "chat/completions", stream=True)
        ask(proxy, model="fast", stream=True)
    records = [json.loads(line) for line in proxy.stderr().splitlines()]
    outcomes = [(r["mode"], r["status"], bool(r["error"])) for r in records if "route" in r]
    assert outcomes == [("native", 429, True), ("native", 200, True), ("translated", 200, True)]
    assert "secret" not in proxy.stderr()


def test_a_clients_text_cannot_forge_a_line_or_drive_the_terminal(tmp_path, config, ask):
    with Proxy(tmp_path, config) as proxy:
        ask(proxy, model="x\n\x1b[2J POST /v1/forged")
        ask(proxy, model="fast", **{"a\nb": 1})
    first, second = request_lines(proxy)
    assert " x%0A%1B[2J%20POST%20/v1/forged 400 " in first
    assert second.endswith(" ignored=a%0Ab")


def test_quiet_logs_nothing(tmp_path, config, ask):
    with Proxy(tmp_path, config, "--quiet") as proxy:
        assert ask(proxy).status_code == 200
    assert proxy.stderr() == ""


def test_a_stderr_that_nobody_reads_stalls_neither_requests_nor_the_exit(tmp_path):
    command = [*COMMAND, "proxy", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=scrubbed_environment(tmp_path), **pipes) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline().decode())[0]
            with httpx.Client(base_url=url, trust_env=False) as client:
                for _ in range(400):  # Several times what a pipe holds.
                    client.post("/v1/responses", json={"model": "m" * 500})
                body = {"model": "demo/echo", "input": "still here", "stream": True}
                assert "response.completed" in client.post("/v1/responses", json=body).text
        finally:
            process.terminate()
        assert process.wait(20) == 0


def test_a_path_is_escaped_once_and_the_demo_has_counts(tmp_path, config, ask):
    with Proxy(tmp_path, config) as proxy:
        proxy.http.get("/v1/models/demo%2Fecho")
        ask(proxy, model="demo/echo")
    listing, echo = request_lines(proxy)
    assert "GET /v1/models/demo/echo 200" in listing
    assert re.search(r" in=[1-9]", echo)
