import pytest

from tests.support.services import Answer, FakeService
from tests.support.upstream import MockUpstream
from xdog_proxy import AnthropicMessages, OpenAIChatCompletions, OpenAIResponses

CLASSES = {
    "messages": AnthropicMessages,
    "responses": OpenAIResponses,
    "chat": OpenAIChatCompletions,
}


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def service():
    return FakeService(lambda request: Answer("Hello there"))


@pytest.fixture
def upstream(service):
    with MockUpstream(service) as upstream:
        yield upstream


@pytest.fixture(params=CLASSES)
def protocol(request):
    return request.param


@pytest.fixture
def make(upstream):
    def make(protocol, model="open", **options):
        options = {"api_key": "sk-test", "base_url": f"{upstream.url}/v1", **options}
        return CLASSES[protocol](model=model, **options)

    return make


@pytest.fixture
def provider(make, protocol):
    return make(protocol)
