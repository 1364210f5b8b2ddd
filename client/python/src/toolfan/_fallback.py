"""A full reply without the server."""

import json
from typing import Any

from . import _core
from ._json import clean, provider_json


def fallback_messages(turn: object, text: str = _core.UNKNOWN) -> list[Any]:
    """Messages that answer every call of a turn with an error: for a turn that was cancelled."""
    return list(json.loads(_core.fallback_messages(provider_json(turn), clean(text)) or "[]"))
