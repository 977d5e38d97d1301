"""Two replicas behind a real nginx, configured by the block in the deployment page."""

import contextlib
import json
import re
import ssl
import threading
from pathlib import Path

import anthropic
import openai
import pytest
import trustme

from tests.real.programs import locate, named_copies, server
from tests.support.proxy import Proxy, run_cli, scrubbed_environment
from tests.support.services import Answer, Call, FakeService, Reasoning
from tests.support.upstream import MockUpstream, Reply

SWITCH = "XDOG_TEST_NGINX"
PAGE = Path(__file__).parents[2] / "man" / "deployment.md"
URL, KEY = "https://localhost", "team-key"
SCHEMA = {"type": "object", "properties": {}}
MODELS = {"claude-sonnet-4.6": "anthropic-messages", "gpt-5.4": "openai-responses"}
# What the page leaves to the machine's own nginx.conf.
MAIN_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include xdog.conf;
}
"""


class Team:
    """Each replica has its own home, and tells the upstream which one it is."""

    def __init__(self, stack, folder):
        site = re.search(r"```nginx\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
        self.service = FakeService()
        self.upstream = stack.enter_context(MockUpstream(self.service, models=MODELS))
        self.replicas = [
            stack.enter_context(
                Proxy(folder / port, self._config(port), "--port", port, "--api-key", KEY)
            )
            for port in re.findall(r"server 127\.0\.0\.1:(\d+);", site)
        ]
        authority = trustme.CA()
        certificate = authority.issue_cert("localhost")
        certificate.cert_chain_pems[0].write_to_path(folder / "xdog.crt")
        certificate.private_key_pem.write_to_path(folder / "xdog.key")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        (folder / "xdog.conf").write_text(site)
        (folder / "nginx.conf").write_text(MAIN_CONFIG)
        nginx = [locate(named_copies("nginx")[0]), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
        stack.enter_context(server(nginx, 443, folder / "log", scrubbed_environment(folder)))
        tls = ssl.create_default_context(cafile=folder / "ca.pem")
        options = {"api_key": KEY, "max_retries": 0, "timeout": 10}
        self.anthropic = anthropic.Anthropic(
            base_url=URL, http_client=anthropic.DefaultHttpxClient(verify=tls), **options
        )
        self.openai = openai.OpenAI(
            base_url=f"{URL}/v1", http_client=openai.DefaultHttpxClient(verify=tls), **options
        )

    def _config(self, port):
        lines = [
            "[providers.work]",
            f'base_url = "{self.upstream.url}/v1"',
            f'headers = {{ x-replica = "{port}" }}',
        ]
        for model, protocol in MODELS.items():
            lines.append(f'models."{model}".protocols = ["{protocol}"]')
        return "\n".join(lines)

    def served_by(self):
        return [request.headers["x-replica"] for request in self.upstream.requests]


@pytest.fixture
def team(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Team(stack, tmp_path)


def messages_turn(team, model, history):
    with team.anthropic.messages.stream(
        model=model,
        messages=history,
        max_tokens=4000,
        thinking={"type": "adaptive"},
        tools=[{"name": "look", "input_schema": SCHEMA}],
    ) as events:
        content = [block.to_dict() for block in events.get_final_message().content]
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "seen"}
    return [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]


def responses_turn(team, model, history):
    reply = team.openai.responses.create(
        model=model,
        input=history,
        store=False,
        include=["reasoning.encrypted_content"],
        reasoning={"effort": "high"},
        tools=[{"type": "function", "name": "look", "parameters": SCHEMA, "strict": False}],
    )
    result = {"type": "function_call_output", "call_id": reply.output[-1].call_id, "output": "seen"}
    return [*(item.to_dict() for item in reply.output), result]


@pytest.mark.parametrize("turn", [messages_turn, responses_turn])
@pytest.mark.parametrize("model", MODELS)
def test_reasoning_moves_between_replicas(team, model, turn):
    team.service.script = lambda request: Answer(Reasoning("Look first."), Call("look"))
    history = [{"role": "user", "content": "Look around. " * 200_000}]  # Past nginx's defaults.
    for _ in range(3):
        history += turn(team, f"work/{model}", history)
    first, second, third = team.served_by()
    assert first != second != third
    # The fake refuses a signature or ciphertext that it did not issue.
    sent = json.dumps(team.upstream.requests[-1].json)
    assert len(re.findall(r'"(?:signature|encrypted_content)": "[^"]', sent)) == 2


def test_a_stopped_replica_is_passed_over(team):
    stopped, running = team.replicas
    stopped.process.terminate()
    stopped.process.wait()
    for _ in range(3):
        assert team.openai.responses.create(model="work/gpt-5.4", input="Hi").output_text == "ok"
    assert team.served_by() == [str(running.port)] * 3


def test_events_are_not_held_back(team):
    arrived = threading.Event()

    def slowly(request):
        first, *rest = team.service(request).body
        yield first
        assert arrived.wait(10)
        yield from rest

    team.upstream.handler = lambda request: Reply.sse(slowly(request))
    events = team.openai.responses.create(model="work/gpt-5.4", input="Hi", stream=True)
    assert next(events).type == "response.created"
    arrived.set()
    assert list(events)[-1].type == "response.completed"


def test_a_member_gets_settings_for_the_shared_address(team, tmp_path):
    env = {"XDOG_API_KEY": KEY, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    done = run_cli(tmp_path, "env", "claude", "--model", "work/gpt-5.4", "--url", URL, env=env)
    assert f"export ANTHROPIC_BASE_URL={URL};" in done.stdout, done.stderr
