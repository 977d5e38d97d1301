"""What library users construct. Each survives `model_dump_json` and `model_validate_json`."""

from typing import Annotated, Any, Literal, Self, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, model_validator


@dataclass_transform(field_specifiers=(Field,))
class _Value(BaseModel):
    """A model whose fields also go by position, in calls and in class patterns."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        type.__setattr__(cls, "__match_args__", tuple(cls.model_fields))

    def __init__(self, /, *values: Any, **named: Any) -> None:
        names = list(type(self).model_fields) if values else []
        if len(values) > len(names):
            raise TypeError(f"{type(self).__name__} takes at most {len(names)} values")
        super().__init__(**dict(zip(names, values, strict=False)), **named)


class TextPart(_Value):
    text: str
    type: Literal["text"] = "text"


class ThinkPart(_Value):
    """A model's reasoning. Keep it in the history unchanged, and it goes back to its issuer."""

    text: str
    signature: str | None = None
    origin: dict[str, Any] = Field(default={}, repr=False)
    """Who issued it, and whatever else they need to take it back."""
    type: Literal["think"] = "think"


class ImagePart(_Value):
    data: str
    """Base64."""
    mime_type: str
    type: Literal["image"] = "image"


class DocumentPart(_Value):
    data: str
    """Base64."""
    mime_type: str = "application/pdf"
    filename: str | None = None
    type: Literal["document"] = "document"


ContentPart = Annotated[
    TextPart | ThinkPart | ImagePart | DocumentPart, Field(discriminator="type")
]


class ToolCall(_Value):
    id: str
    name: str
    arguments: str
    """JSON, exactly as the model wrote it."""


class TokenUsage(_Value):
    input_tokens: int = 0
    """The whole prompt, cached tokens included, whichever the provider."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Source(_Value):
    url: str
    title: str = ""


class Message(_Value):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[ContentPart] = []
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    is_error: bool = False
    sources: list[Source] = []
    usage: TokenUsage | None = None
    stop_reason: Literal["stop", "length", "tool_use", "error"] | None = None

    @classmethod
    def tool_result(
        cls, tool_call_id: str, content: str | list[ContentPart], *, is_error: bool = False
    ) -> Self:
        return cls(role="tool", content=content, tool_call_id=tool_call_id, is_error=is_error)

    @property
    def parts(self) -> list[ContentPart]:
        return [TextPart(self.content)] if isinstance(self.content, str) else self.content

    def extract_text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, TextPart))

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("a tool message, and no other, needs a tool_call_id")
        kinds = set() if isinstance(self.content, str) else {part.type for part in self.content}
        if self.role != "assistant" and (self.tool_calls or "think" in kinds):
            raise ValueError("only an assistant message can hold tool calls or thinking")
        if self.role in ("system", "assistant") and kinds & {"image", "document"}:
            raise ValueError("only a user or tool message can hold images or documents")
        return self


class Tool(_Value):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    """A JSON Schema for the arguments."""
    strict: bool = False


class Context(_Value):
    messages: list[Message] = []
    system: str | None = None
    tools: list[Tool] = []
