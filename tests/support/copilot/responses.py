"""How Copilot's Responses differ from OpenAI's: above all, no id is ever sent twice."""

import base64
import secrets

from tests.support.services.rules import require

_TOOLS = ("function", "custom", "namespace", "tool_search", "web_search", "web_search_preview")


class Responses:
    def __init__(self):
        self.id_bytes = 320
        self._stale_ids = set()
        self._ids = set()
        self._reasoning = {}

    def change_connection(self):
        """As after a change of credentials: every id issued so far is refused from now on."""
        self._stale_ids |= self._ids

    def admit(self, body, headers):
        for name, refused in {
            "store": body.get("store"),
            "service_tier": "service_tier" in body,
            "previous_response_id": body.get("previous_response_id"),
        }.items():
            require(not refused, f"{name} is not supported", code="unsupported_value", param=name)
        for tool in body.get("tools") or []:
            message = f"The requested tool {tool['type']} is not supported."
            require(tool["type"] in _TOOLS, message, code="unsupported_value", param="tools")
        for item in body["input"] if isinstance(body.get("input"), list) else []:
            require(
                item.get("id") not in self._stale_ids,
                "input item ID does not belong to this connection",
                status=401,
            )
            if item.get("type") == "reasoning" and item.get("encrypted_content") in self._reasoning:
                paired_id, original = self._reasoning[item["encrypted_content"]]
                require(
                    item.get("id") == paired_id,
                    "Encrypted content item_id did not match the target item id.",
                    code="invalid_request_body",
                )
                item.update(original)

    def document(self, response):
        output = [self._item(item) for item in response.get("output", [])]
        return response | {"id": self._new_id(), "output": output}

    def events(self, event):
        if "response" in event:
            event["response"] = self.document(event["response"])
        if "item" in event:
            event["item"] = self._item(event["item"])
        if "item_id" in event:
            event["item_id"] = self._new_id()
        yield event

    def _new_id(self):
        self._ids.add(new_id := base64.b64encode(secrets.token_bytes(self.id_bytes)).decode())
        return new_id

    def _item(self, item):
        disguised = item | {"id": self._new_id()}
        if item["type"] == "reasoning":
            disguised["encrypted_content"] = ciphertext = secrets.token_urlsafe(48)
            original = {key: item[key] for key in ("id", "encrypted_content")}
            self._reasoning[ciphertext] = disguised["id"], original
        return disguised
