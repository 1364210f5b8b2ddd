"""JSON text for whatever a provider's SDK hands over."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    return to_jsonable_python(value, bytes_mode="base64")


# Slower than pydantic's, but it writes a lone surrogate as an escape where that one raises.
_encode = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def provider_json(value: object) -> str:
    """A provider's response or event as the provider wrote it."""
    if isinstance(value, str):
        # Inside a JSON string, Python's escape for a lone surrogate is JSON's too.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, bytes):
        return value.decode()
    if type(value) is dict:
        try:
            return to_json(value, bytes_mode="base64").decode()
        except (PydanticSerializationError, UnicodeError):
            pass
    return _encode(value)


def clean(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
