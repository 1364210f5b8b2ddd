"""The tool that every setup serves, and what they all need to start."""

import json
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from support.process import Process, wait_until

# A tool_use block.
Call = dict[str, Any]


@dataclass
class Setup:
    # Runs a turn's calls and returns their texts in order.
    execute: Callable[[list[Call]], Awaitable[list[str]]]
    # The process between the caller and the worker.
    middle: Process | None = None
    # It runs only one turn at a time.
    blocks: bool = False


def answer(text: str) -> str:
    return json.dumps({"text": text}, separators=(",", ":"))


async def echo(text: str) -> str:
    """Answers with its input."""
    return answer(text)


def start_worker(module: str, *arguments: object) -> Process:
    return Process(sys.executable, "-m", module, *arguments)


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [taken.getsockname()[1] for taken in sockets]
    for taken in sockets:
        taken.close()
    return ports


def wait_for_port(port: int) -> None:
    def is_open() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    wait_until(is_open, f"port {port}", timeout=120)
