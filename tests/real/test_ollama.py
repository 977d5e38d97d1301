"""A real model on a real server: SmolLM2-135M on Ollama, which speaks all three protocols."""

import hashlib
import json
import math
import os
from pathlib import Path

import httpx
import pytest

import xdog_proxy
from tests.real.programs import free_port, locate, named_copies, server
from tests.support.proxy import Proxy, run_cli, scrubbed_environment

SWITCH = "XDOG_TEST_OLLAMA"
PROTOCOLS = {
    "messages": "anthropic-messages",
    "responses": "openai-responses",
    "chat": "openai-completions",
}
QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]
# The first two mean the same.
SENTENCES = ["A cat sat on the mat.", "The kitten rests on a rug.", "Interest rates rose again."]
each_upstream = pytest.mark.parametrize("upstream", PROTOCOLS)


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("ollama"), free_port()
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    command = [locate(named_copies("ollama")[0]), "serve"]
    with server(command, port, home / "log", scrubbed_environment(home, settings)):
        url = f"http://127.0.0.1:{port}"
        # Greedy, whatever the temperature; and its threads would spin on a busy machine.
        create_model(url, "smol", parameters={"top_k": 1, "num_predict": 12, "num_thread": 1})
        create_model(url, "minilm")
        yield url


def create_model(url, name, **fields):
    """Through the API, since `ollama create` confuses the two config.json files of MiniLM."""
    variable = f"XDOG_TEST_{name.upper()}_DIR"
    assert variable in os.environ, f"{variable} is not set; see tests/real/conftest.py"
    folder, files = Path(os.environ[variable]), {}
    for pattern in ("*.json", "*.safetensors", "1_Pooling/*.json"):
        for path in folder.glob(pattern):
            content = path.read_bytes()
            digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
            httpx.post(f"{url}/api/blobs/{digest}", content=content, timeout=60).raise_for_status()
            files[path.relative_to(folder).as_posix()] = digest
    body = {"model": name, "files": files, "stream": False, **fields}
    created = httpx.post(f"{url}/api/create", json=body, timeout=100)
    assert created.is_success, created.text


@pytest.fixture(scope="module")
def proxy(ollama, tmp_path_factory):
    config = "".join(
        f'[providers.{name}]\npreset = "ollama"\nbase_url = "{ollama}/v1"\n'
        f'protocols = ["{protocol}"]\nmodels.smol.max_output_tokens = 16\n'
        for name, protocol in PROTOCOLS.items()
    )
    with Proxy(tmp_path_factory.mktemp("home"), config, "--translate-chat") as proxy:
        yield proxy


def ask_messages(proxy, model, stream):
    messages, fields = proxy.anthropic().messages, {"max_tokens": 16, "messages": ASKED}
    if stream:
        with messages.stream(model=model, **fields) as events:
            reply = events.get_final_message()
    else:
        reply = messages.create(model=model, **fields)
    return reply.content[0].text, reply.usage.output_tokens


def ask_responses(proxy, model, stream):
    reply = proxy.openai().responses.create(model=model, input=QUESTION, stream=stream)
    if stream:
        reply = list(reply)[-1].response
    return reply.output_text, reply.usage.output_tokens


def ask_chat(proxy, model, stream):
    create = proxy.openai().chat.completions.create
    if not stream:
        reply = create(model=model, messages=ASKED)
        return reply.choices[0].message.content, reply.usage.completion_tokens
    options = {"include_usage": True}
    chunks = list(create(model=model, messages=ASKED, stream=True, stream_options=options))
    text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    return text, chunks[-1].usage.completion_tokens


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", [ask_messages, ask_responses, ask_chat])
@each_upstream
def test_every_client_gets_the_answer(proxy, upstream, ask, stream):
    text, output_tokens = ask(proxy, f"{upstream}/smol", stream)
    assert "Paris" in text
    assert 0 < output_tokens <= 16


@each_upstream
def test_a_request_like_claude_codes_is_served_by_a_model_that_cannot_think(proxy, upstream):
    cached = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    with proxy.anthropic().beta.messages.stream(
        model=f"{upstream}/smol",
        max_tokens=16,
        system=[{"type": "text", "text": "x-anthropic-billing-header: cc_version=2;"}, cached],
        messages=ASKED,
        metadata={"user_id": json.dumps({"device_id": "d" * 180})},
        betas=["interleaved-thinking-2025-05-14", "effort-2025-11-24"],
        extra_body={
            "thinking": {"type": "adaptive", "display": "omitted"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        },
    ) as events:
        assert "Paris" in events.get_final_text()
        is_translated = "x-xdog-upstream-protocol" in events.response.headers
    assert is_translated == (upstream != "messages")


@pytest.mark.parametrize("name", ["AnthropicMessages", "OpenAIResponses", "OpenAIChatCompletions"])
async def test_the_library_gets_the_answer(ollama, name):
    provider = getattr(xdog_proxy, name)(
        "smol", base_url=f"{ollama}/v1", api_key="-", max_tokens=16
    )
    context = xdog_proxy.Context(messages=[xdog_proxy.Message(role="user", content=QUESTION)])
    *events, done = [event async for event in xdog_proxy.stream(provider, context)]
    text = "".join(e.delta for e in events if isinstance(e, xdog_proxy.TextDeltaEvent))
    assert "Paris" in text
    assert done.message.extract_text() == text
    assert (await xdog_proxy.complete(provider, context)).extract_text() == text


@each_upstream
def test_the_chat_command_gets_the_answer(proxy, upstream):
    done = run_cli(proxy.home, "chat", upstream, "smol", QUESTION)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout


def test_a_login_is_all_the_set_up_needed(ollama, tmp_path):
    login = run_cli(tmp_path, "login", "ollama", "--base-url", f"{ollama}/v1")
    assert login.returncode == 0, login.stderr
    assert "smol:latest" in run_cli(tmp_path, "models").stdout
    assert "Paris" in run_cli(tmp_path, "chat", "ollama", "smol", QUESTION).stdout


def assert_meaning_is_kept(vectors):
    cat, kitten, rates = vectors
    assert len(cat) == 384
    assert math.dist(cat, kitten) < 0.8 * math.dist(cat, rates)


def test_embeddings_through_the_proxy(proxy):
    reply = proxy.openai().embeddings.create(model="chat/minilm", input=SENTENCES)
    assert_meaning_is_kept([item.embedding for item in reply.data])


async def test_embeddings_from_the_library(ollama):
    provider = xdog_proxy.OpenAIChatCompletions("minilm", base_url=f"{ollama}/v1", api_key="dummy")
    assert_meaning_is_kept(await xdog_proxy.embed(provider, SENTENCES))


def test_embeddings_from_the_command(proxy):
    done = run_cli(proxy.home, "embed", "chat", "minilm", *SENTENCES)
    assert done.returncode == 0, done.stderr
    assert_meaning_is_kept([json.loads(line) for line in done.stdout.splitlines()])
