"""The three generation routes: a small request, reply and stream of each, and its error shape."""

import json
from typing import Any

from tests.support.raw_client import request_bytes

MODEL = "mock-model"
DONE = b"data: [DONE]\n\n"


def data_frame(payload: Any) -> bytes:
    return b"data: %s\n\n" % json.dumps(payload, ensure_ascii=False).encode()


def named_frame(name: str, **fields: Any) -> bytes:
    return b"event: %s\n%s" % (name.encode(), data_frame({"type": name, **fields}))


def payloads(stream: bytes) -> list[Any]:
    """The JSON of each `data:` line."""
    lines = (line[5:].strip() for line in stream.splitlines() if line.startswith(b"data:"))
    return [json.loads(line) for line in lines if line != b"[DONE]"]


class Route:
    """A stream is `opening()`, any number of `delta()`, then `closing()`."""

    name: str
    protocol: str
    path: str
    prompt: dict[str, Any]
    upstream_error_frame: bytes

    def __repr__(self) -> str:
        return self.name

    def request(self, model: Any = MODEL, **fields: Any) -> dict[str, Any]:
        return {"model": model, **self.prompt, **fields}

    def raw_request(self, headers: dict[str, str | None] | None = None, **fields: Any) -> bytes:
        return request_bytes("POST", self.path, self.request(**fields), headers)

    def stream(self, text: str = "Hello", model: str = MODEL) -> list[bytes]:
        return [self.opening(model), self.delta(text, model), self.closing(text, model)]

    def error(self, response: Any, status: int) -> dict[str, Any]:
        """The error object of a response, which must have this status and this route's shape."""
        assert response.status_code == status, response.content[:500]
        assert response.headers["content-type"].startswith("application/json")
        return self._error_in_body(response.json())

    def stream_error(self, frame: bytes) -> dict[str, Any]:
        """The error object of `frame`, which must be exactly one failure event."""
        assert frame.endswith(b"\n\n"), frame[-500:]
        assert frame.count(b"\n\n") == 1, frame[-500:]
        (payload,) = payloads(frame)
        return self._error_in_frame(frame, payload)

    def _error_in_body(self, body: dict[str, Any]) -> dict[str, Any]:
        assert set(body) == {"error"}
        assert set(body["error"]) == {"message", "type", "param", "code"}
        assert body["error"]["message"]
        return body["error"]


class Messages(Route):
    name, protocol, path = "messages", "anthropic-messages", "/v1/messages"
    prompt = {"max_tokens": 16, "messages": [{"role": "user", "content": "Hi"}]}  # noqa: RUF012
    upstream_error_frame = named_frame(
        "error", error={"type": "overloaded_error", "message": "Busy"}
    )

    def reply(self, text="Hello", model=MODEL):
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 3, "output_tokens": 2},
        }

    def opening(self, model=MODEL):
        message = self.reply(model=model) | {"content": [], "stop_reason": None}
        block = {"type": "text", "text": ""}
        return named_frame("message_start", message=message) + named_frame(
            "content_block_start", index=0, content_block=block
        )

    def delta(self, text, model=MODEL):
        delta = {"type": "text_delta", "text": text}
        return named_frame("content_block_delta", index=0, delta=delta)

    def closing(self, text="Hello", model=MODEL):
        delta = {"stop_reason": "end_turn", "stop_sequence": None}
        return (
            named_frame("content_block_stop", index=0)
            + named_frame("message_delta", delta=delta, usage={"output_tokens": 2})
            + named_frame("message_stop")
        )

    def _error_in_body(self, body):
        assert body["type"] == "error"
        assert body["error"]["type"].endswith(("_error", "request_too_large"))
        assert body["error"]["message"]
        return body["error"]

    def _error_in_frame(self, frame, payload):
        assert frame.startswith(b"event: error\n")
        return self._error_in_body(payload)


class Responses(Route):
    name, protocol, path = "responses", "openai-responses", "/v1/responses"
    prompt = {"input": "Hi"}  # noqa: RUF012
    upstream_error_frame = named_frame(
        "response.failed",
        response={"id": "resp_1", "error": {"code": "server_error", "message": "Busy"}},
    )

    def reply(self, text="Hello", model=MODEL):
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": model,
            "status": "completed",
            "output": [self._item([self._part(text)])],
            "usage": {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5},
        }

    def opening(self, model=MODEL):
        response = self.reply(model=model) | {"status": "in_progress", "output": [], "usage": None}
        return (
            named_frame("response.created", response=response)
            + named_frame("response.output_item.added", output_index=0, item=self._item([]))
            + self._part_frame("response.content_part.added", part=self._part(""))
        )

    def delta(self, text, model=MODEL):
        return self._part_frame("response.output_text.delta", delta=text, logprobs=[])

    def closing(self, text="Hello", model=MODEL):
        response = self.reply(text, model)
        return named_frame(
            "response.output_item.done", output_index=0, item=response["output"][0]
        ) + named_frame("response.completed", response=response)

    def _item(self, content):
        return {"id": "msg_1", "type": "message", "role": "assistant", "content": content}

    def _part(self, text):
        return {"type": "output_text", "text": text, "annotations": []}

    def _part_frame(self, name, **fields):
        return named_frame(name, item_id="msg_1", output_index=0, content_index=0, **fields)

    def _error_in_frame(self, frame, payload):
        # Codex shows only `response.failed`, and the SDK raises only for a top-level `error`.
        assert frame.startswith(b"event: response.failed\n")
        assert payload["response"]["error"]["message"]
        return payload["error"]


class Chat(Route):
    name, protocol, path = "chat", "openai-completions", "/v1/chat/completions"
    prompt = {"messages": [{"role": "user", "content": "Hi"}]}  # noqa: RUF012
    upstream_error_frame = data_frame({"error": {"code": 503, "message": "Busy"}})

    def reply(self, text="Hello", model=MODEL):
        message = {"role": "assistant", "content": text}
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5},
        }

    def chunk(self, delta, finish_reason=None, model=MODEL, index=0, **fields):
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
        return data_frame({**head, "model": model, "choices": [choice], **fields})

    def opening(self, model=MODEL):
        return self.chunk({"role": "assistant"}, model=model)

    def delta(self, text, model=MODEL):
        return self.chunk({"content": text}, model=model)

    def closing(self, text="Hello", model=MODEL):
        return self.chunk({}, "stop", model) + DONE

    def _error_in_frame(self, frame, payload):
        assert frame.startswith(b"data:")
        return self._error_in_body(payload)


MESSAGES, RESPONSES, CHAT = ROUTES = Messages(), Responses(), Chat()
