"""Runs a model's tool calls concurrently and returns the message to send back to it."""

from ._call import Call, current_call
from ._client import AsyncClient, Client
from ._content import Block, Image
from ._endpoint import Credentials
from ._errors import ConnectionLost, OutcomeUnknown, Refused, ToolError, ToolfanError
from ._fallback import fallback_messages
from ._feed import AsyncFeed, Feed
from ._history import Finding, HistoryReport
from ._ledger import Write, WriteFilter
from ._local import LocalServer, local
from ._options import ExecuteOptions, TurnOptions
from ._tool import ToolOptions, definition
from ._turn import Accepted, Event, InspectedCall, Progress, ProposedCall, Result, Started, Turn
from ._worker import Worker

__all__ = [
    "Accepted",
    "AsyncClient",
    "AsyncFeed",
    "Block",
    "Call",
    "Client",
    "ConnectionLost",
    "Credentials",
    "Event",
    "ExecuteOptions",
    "Feed",
    "Finding",
    "HistoryReport",
    "Image",
    "InspectedCall",
    "LocalServer",
    "OutcomeUnknown",
    "Progress",
    "ProposedCall",
    "Refused",
    "Result",
    "Started",
    "ToolError",
    "ToolOptions",
    "ToolfanError",
    "Turn",
    "TurnOptions",
    "Worker",
    "Write",
    "WriteFilter",
    "current_call",
    "definition",
    "fallback_messages",
    "local",
]
