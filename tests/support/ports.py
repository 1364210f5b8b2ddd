"""Loopback ports that a test keeps to itself."""

import socket
from contextlib import contextmanager


@contextmanager
def closed_port():
    """A `host:port` that refuses connections, and that the system gives to nobody else.

    A program that is told the address can listen on it, as often as it likes.
    """
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def is_listening(address):
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0
