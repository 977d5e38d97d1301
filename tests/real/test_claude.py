"""The real Claude Code."""

import json

import pytest

from tests.real.agents import (
    OUTPUT_LIMIT,
    PROTOCOLS,
    READ_NOTE,
    Agent,
    Compaction,
    Desk,
    RoundTrip,
)
from tests.real.programs import named_copies
from tests.support.copilot import MODEL_FOR
from tests.support.services import call_to

SWITCH = "XDOG_TEST_CLAUDE_CLI"
THEIR_OWN = {
    "ANTHROPIC_BASE_URL": "DECOY",
    "ANTHROPIC_API_KEY": "sk-ant-their-own",
    "ANTHROPIC_AUTH_TOKEN": "their-own",
    "ANTHROPIC_MODEL": "their-own",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "999",
    "CLAUDE_CODE_USE_BEDROCK": "1",
    "HTTP_PROXY": "DECOY",
    "NO_PROXY": "localhost",
}
CLAUDE = Agent(
    "claude",
    ("-p", "--permission-mode", "default", "--allowedTools", "Bash", "--", "Read the note."),
    {**THEIR_OWN, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ".claude/settings.json",
    json.dumps({"model": "their-own", "apiKeyHelper": "echo their-own", "env": THEIR_OWN}),
)
# It sends newer features to a model that it does not know.
each_shape = pytest.mark.parametrize("name", ["plain", "claude-sonnet-4.6"])
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture(params=named_copies("claude"))
def desk(request, tmp_path):
    with Desk(CLAUDE, request.param, tmp_path) as desk:
        yield desk


def read_note(request):
    return call_to(request, "Bash", {"command": READ_NOTE})


@each_shape
@each_protocol
def test_tool_round_trip(desk, protocol, name):
    desk.service.script = model = RoundTrip(read_note)
    assert desk.run(f"{protocol}/{name}").returncode == 0
    model.check(protocol)
    sent = model.requests[0].json
    assert sent.get("max_tokens", sent.get("max_output_tokens")) == OUTPUT_LIMIT


@pytest.mark.parametrize("overflow", [False, True], ids=["usage", "overflow"])
@each_shape
@each_protocol
def test_compaction(desk, protocol, name, overflow):
    desk.service.script = model = Compaction(read_note, "create a detailed summary", overflow)
    assert desk.run(f"{protocol}/{name}").returncode == 0
    model.check()


@each_protocol
def test_tool_round_trip_on_copilot(desk, protocol):
    desk.use_copilot()
    desk.service.script = model = RoundTrip(read_note)
    assert desk.run(f"copilot/{MODEL_FOR[protocol]}").returncode == 0
    model.check(protocol)
    assert [request.headers["x-initiator"] for request in model.requests] == ["user", "agent"]


def test_tool_round_trip_after_env(desk):
    desk.service.script = model = RoundTrip(read_note)
    assert desk.run_after_env("chat/plain").returncode == 0
    model.check("chat")
