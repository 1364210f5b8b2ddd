"""What a tool returns or raises, as the content of a result."""

import base64
import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from ._errors import ToolError
from ._json import clean, provider_json, result_json
from .v1 import tool_pb2

log = logging.getLogger("toolfan")


@dataclass(frozen=True)
class Image:
    """The bytes of an image file. The server tells the media type from them."""

    data: bytes = field(repr=False)
    media_type: str = ""


@dataclass(frozen=True)
class Block:
    """An Anthropic content block, such as a `document` or a `search_result`."""

    fields: Mapping[str, Any]


Part = str | Image | Block


def to_content(value: object) -> list[tool_pb2.Content]:
    """Text, images and blocks stay what they are, also in a list. Anything else becomes JSON."""
    if value is None:
        return []
    if isinstance(value, list | tuple) and any(isinstance(item, Image | Block) for item in value):
        return [_piece(item) for item in value]
    return [_piece(value)]


def _piece(value: object) -> tool_pb2.Content:
    match value:
        case str():
            return tool_pb2.Content(text=clean(value))
        case Image(data):
            return tool_pb2.Content(image=tool_pb2.Image(data=bytes(data)))
        case Block({"type": "text", "text": str(text)}):
            return _piece(text)
        case Block({"type": "image", "source": {"type": "base64", "data": str(data)}}):
            return _piece(Image(base64.b64decode(data)))
        case Block(fields):
            return tool_pb2.Content(block_json=provider_json(fields))
    return tool_pb2.Content(text=result_json(value))


def as_blocks(value: object) -> object:
    """Marks the content blocks that a `@beta_tool` returns, so that they are not taken for data."""
    if isinstance(value, str | Mapping | BaseModel) or not isinstance(value, Iterable):
        return value
    return [Block(item) if isinstance(item, Mapping) and "type" in item else item for item in value]


def from_content(content: tool_pb2.Content) -> Part:
    if content.HasField("image"):
        return Image(content.image.data, content.image.media_type)
    return Block(json.loads(content.block_json)) if content.block_json else content.text


def report_error(tool: str, error: BaseException) -> str:
    """The text for the model. The stack trace goes to the log alone."""
    kind = type(error).__name__
    # By name, the Anthropic SDK's own ToolError counts too.
    if isinstance(error, ToolError) or kind == "ToolError":
        return str(error)
    log.warning("the tool %s failed", tool, exc_info=error)
    if isinstance(error, ValidationError):
        problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
        return f"{kind}: {'; '.join(problems)}"
    return f"{kind}: {error}".removesuffix(": ")
