"""Where the server is, and how to connect and authenticate to it."""

import os
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, Unpack
from urllib.parse import urlsplit

import grpc

MAX_MESSAGE_BYTES = 32 << 20

Metadata = tuple[tuple[str, str], ...]

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise a new channel reuses the open connection, which may lead to a draining server.
    ("grpc.use_local_subchannel_pool", 1),
    # A turn may be silent for minutes, and only pings tell that from a dead connection.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Credentials(TypedDict, total=False):
    """Each defaults to the variable of its name: TOOLFAN_TOKEN, TOOLFAN_TOKEN_FILE and so on."""

    token: str | None
    token_file: str | os.PathLike[str] | None
    ca_file: str | os.PathLike[str] | None
    cert_file: str | os.PathLike[str] | None
    key_file: str | os.PathLike[str] | None


class Endpoint:
    def __init__(self, address: str | None, **given: Unpack[Credentials]) -> None:
        reject_unknown(given.keys() - Credentials.__optional_keys__)
        self.address = address or os.environ.get("TOOLFAN_SERVER") or "http://127.0.0.1:50051"
        url = urlsplit(self.address if "://" in self.address else f"http://{self.address}")
        if url.scheme not in ("http", "https") or not url.hostname or url.path.strip("/"):
            raise ValueError(f"{self.address!r} is not an address such as http://127.0.0.1:50051")
        self._tls = url.scheme == "https"
        self._target = url.netloc if url.port else f"{url.netloc}:{443 if self._tls else 80}"
        self._loopback = url.hostname in ("127.0.0.1", "::1", "localhost")

        tls_names = ("ca_file", "cert_file", "key_file")
        if not self._tls and any(given.get(name) for name in tls_names):
            raise ValueError(f"TLS files need an https:// address, not {self.address!r}")
        self._tls_files = [given.get(name) or _variable(name) for name in tls_names]
        if self._tls:
            self._read_tls()

        token, token_file = given.get("token"), given.get("token_file")
        if not token and not token_file:
            token, token_file = _variable("token"), _variable("token_file")
        self._token_file = None if token else token_file
        self._token_version = (0, 0, 0)
        self._metadata = _bearer(token) if token else ()
        self._read_token()

    def open_channel(self) -> grpc.aio.Channel:
        """A channel on a connection of its own."""
        options = [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not self._loopback))]
        if not self._tls:
            return grpc.aio.insecure_channel(self._target, options)
        # A file that is being replaced may be missing for a moment.
        with suppress(OSError):
            self._read_tls()
        return grpc.aio.secure_channel(self._target, self._tls_credentials, options)

    def metadata(self) -> Metadata:
        if self._token_file:
            with suppress(OSError, ValueError):
                self._read_token()
        return self._metadata

    def _read_tls(self) -> None:
        ca, cert, key = (Path(str(file)).read_bytes() if file else None for file in self._tls_files)
        if (cert is None) != (key is None):
            raise ValueError("a client certificate needs both cert_file and key_file")
        self._tls_credentials = grpc.ssl_channel_credentials(ca, key, cert)

    def _read_token(self) -> None:
        if not self._token_file:
            return
        stat = os.stat(self._token_file)
        version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        if version != self._token_version:
            lines = map(str.strip, Path(self._token_file).read_text("utf-8-sig").splitlines())
            tokens = (line for line in lines if line and not line.startswith("#"))
            self._metadata = _bearer(next(tokens, ""))
            self._token_version = version


def _variable(name: str) -> str | None:
    return os.environ.get(f"TOOLFAN_{name.upper()}")


def _bearer(token: str) -> Metadata:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("the token must be one line of printable ASCII")
    return (("authorization", f"Bearer {token}"),)


def reject_unknown(names: set[str]) -> None:
    """Python does not check keywords that are declared by a TypedDict."""
    if names:
        raise TypeError(f"unknown option: {', '.join(sorted(names))}")


def backoff() -> Iterator[float]:
    """Seconds to wait between attempts, with jitter."""
    ceiling = 0.05
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, 2.0)
