"""An `Answer` as OpenAI's Responses API would send it."""

import json

from tests.support.services.answer import Call, Reasoning, Search, frame, new_id

INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}


def document(answer, body, issued):
    usage = answer.usage
    reason = INCOMPLETE.get(answer.stop)
    output = list(_items(answer, issued))
    if reason and output and "status" in output[-1]:
        output[-1]["status"] = "incomplete"
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1_800_000_000,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.output,
        },
    }


def frames(answer, body, issued):
    for number, (kind, fields) in enumerate(_events(answer, document(answer, body, issued))):
        yield frame({"type": f"response.{kind}", "sequence_number": number} | fields)


def _items(answer, issued):
    sources, reasoning_id = (), None
    for part in answer.parts:
        match part:
            case str():
                span = {"type": "url_citation", "start_index": 0, "end_index": len(part)}
                cited = [span | {"url": url, "title": title} for url, title in sources]
                sources = ()
                text = {"type": "output_text", "text": part, "annotations": cited}
                yield _item("message", "msg_", role="assistant", content=[text])
            case Reasoning(text, redacted):
                reasoning_id, ciphertext = new_id("rs_"), new_id("gAAAA-") + "=="
                issued[ciphertext] = reasoning_id
                summary = [{"type": "summary_text", "text": text}] if text and not redacted else []
                item = {"type": "reasoning", "id": reasoning_id, "summary": summary}
                yield item | {"encrypted_content": ciphertext}
            case Call():
                item = _call(part)
                if reasoning_id:
                    issued[item["id"]] = reasoning_id
                yield item
            case Search(query, sources):
                found = [{"type": "url", "url": url} for url, _ in sources]
                action = {"type": "search", "query": query, "sources": found}
                yield _item("web_search_call", "ws_", action=action)


def _item(kind, prefix, **fields):
    return {"type": kind, "id": new_id(prefix), "status": "completed", **fields}


def _call(call):
    fields = {"call_id": call.id or new_id("call_")}
    if call.tool_search:
        arguments = json.loads(call.text)
        return _item("tool_search_call", "tsc_", **fields, execution="client", arguments=arguments)
    fields["name"] = call.name
    if call.namespace:
        fields["namespace"] = call.namespace
    if call.custom:
        return _item("custom_tool_call", "ctc_", **fields, input=call.text)
    return _item("function_call", "fc_", **fields, arguments=call.text)


def _events(answer, response):
    opening = response | {"status": "in_progress", "output": []}
    opening |= {"usage": None, "incomplete_details": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(response["output"]):
        yield "output_item.added", {"output_index": index, "item": _unstarted(item)}
        for kind, fields in _inner_events(item, answer):
            yield kind, {"item_id": item["id"], "output_index": index} | fields
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _unstarted(item):
    blanks = {
        "message": {"content": []},
        # Only the finished item's ciphertext can be replayed.
        "reasoning": {"summary": [], "encrypted_content": "provisional"},
        "function_call": {"arguments": ""},
        "custom_tool_call": {"input": ""},
    }
    status = {"status": "in_progress"} if "status" in item else {}
    return item | blanks.get(item["type"], {}) | status


def _inner_events(item, answer):
    def spelled(kind, field, text, **fields):
        for piece in answer.pieces(text):
            yield f"{kind}.delta", fields | {"delta": piece}
        yield f"{kind}.done", fields | {field: text}

    match item:
        case {"type": "message", "content": [part]}:
            place = {"content_index": 0}
            yield "content_part.added", place | {"part": part | {"text": "", "annotations": []}}
            *deltas, done = spelled("output_text", "text", part["text"], **place, logprobs=[])
            yield from deltas
            for number, annotation in enumerate(part["annotations"]):
                fields = {"annotation_index": number, "annotation": annotation}
                yield "output_text.annotation.added", place | fields
            yield done
            yield "content_part.done", place | {"part": part}
        case {"type": "reasoning", "summary": [part]}:
            place = {"summary_index": 0}
            yield "reasoning_summary_part.added", place | {"part": part | {"text": ""}}
            yield from spelled("reasoning_summary_text", "text", part["text"], **place)
            yield "reasoning_summary_part.done", place | {"part": part}
        case {"type": "function_call"}:
            yield from spelled("function_call_arguments", "arguments", item["arguments"])
        case {"type": "custom_tool_call"}:
            yield from spelled("custom_tool_call_input", "input", item["input"])
        case {"type": "web_search_call"}:
            for stage in ("in_progress", "searching", "completed"):
                yield f"web_search_call.{stage}", {}
