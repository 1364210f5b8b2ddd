"""What a tool returns, as the content of a result."""

import base64
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._errors import ToolError
from ._failures import Unwritable
from ._json import clean, provider_json
from ._values import RunningCall, is_model, read_all, read_file, result_json

# Each type of block, and a field that it must have. A row of data may have such a type too.
_BLOCKS = (
    ("text", "text"),
    ("image", "source"),
    ("document", "source"),
    ("search_result", "content"),
    ("tool_reference", "tool_name"),
    ("browser_state", "tabs"),
)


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
_MEDIA = (Image, Block)


# As the core takes and gives it: text, an image's bytes and media type, or a block's JSON.
Piece = str | tuple[bytes, str] | tuple[str]


class Pieces(list[Piece]):
    """Content that is ready to send. Its own type tells it from a list that a tool returned."""

    __slots__ = ()


# A finished result: nothing in it is left to run or to read.
Output = str | Pieces


def to_content(output: Output) -> Output:
    return output if isinstance(output, Pieces) else clean(output)


def answer_of(value: object) -> tuple[Output, bool]:
    """The content of one of a caller's `answers`, and whether it is an error."""
    if isinstance(value, ToolError):
        return clean(str(value)), True
    parts: Any = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, Part) for part in parts):
        raise TypeError("an answer is a str, an Image, a Block, a list of those, or a ToolError")
    return Pieces(clean(it) if isinstance(it, str) else _media(it) for it in parts), False


def to_output(value: object, call: RunningCall, *, has_blocks: bool = False) -> Output:
    """Text, images and blocks stay what they are, also in a list. Anything else becomes JSON.

    With `has_blocks`, the dicts in a list that look like content blocks are taken for them.
    An exception that is the whole result is raised, since it says that the work failed.
    """
    if type(value) is dict or is_model(type(value)):
        return result_json(value, call)
    if value is None:
        return Pieces()
    if isinstance(value, str):
        # The text itself, without the subclass that an enum or NumPy gives it.
        return str.__str__(value)
    if isinstance(value, Exception):
        raise value
    if isinstance(value, _MEDIA):
        value = [value]
    elif isinstance(value, io.IOBase):
        return to_output(read_file(value), call)
    elif isinstance(value, Iterator):
        value = list(read_all(value, call))
    if isinstance(value, list | tuple):
        if has_blocks and any(map(is_block, value)):
            value = [Block(item) if is_block(item) else item for item in value]
        if any(issubclass(kind, _MEDIA) for kind in set(map(type, value))):
            return Pieces(_piece(item, call) for item in value)
    return result_json(value, call)


def is_block(value: Any) -> bool:
    return isinstance(value, Mapping) and any(
        value.get("type") == kind and needed in value for kind, needed in _BLOCKS
    )


def _piece(value: object, call: RunningCall) -> Piece:
    if isinstance(value, str):
        return clean(value)
    if not isinstance(value, _MEDIA):
        return clean(result_json(value, call))
    try:
        return _media(value)
    except Exception as error:
        raise Unwritable(value, "is malformed") from error


def _media(value: Image | Block) -> Piece:
    if isinstance(value, Image):
        return bytes(value.data), ""
    match value.fields:
        case {"type": "text", "text": str(text)}:
            return clean(text)
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return _media(Image(base64.b64decode(data)))
    return (provider_json(value.fields),)


def from_piece(piece: Piece) -> Part:
    if isinstance(piece, str):
        return piece
    return Block(json.loads(piece[0])) if len(piece) == 1 else Image(*piece)
