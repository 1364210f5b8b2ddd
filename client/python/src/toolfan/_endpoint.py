"""Where the server is, and the credentials for it."""

import os
from dataclasses import dataclass, field
from typing import TypedDict, Unpack

File = str | os.PathLike[str]


class Credentials(TypedDict, total=False):
    """Each defaults to the variable of its name: TOOLFAN_TOKEN, TOOLFAN_TOKEN_FILE and so on."""

    token: str | None
    token_file: File | None
    ca_file: File | None
    cert_file: File | None
    key_file: File | None


@dataclass(frozen=True)
class Endpoint:
    """The core reads these fields, and checks them."""

    address: str
    token: str | None = field(default=None, repr=False)
    token_file: File | None = None
    ca_file: File | None = None
    identity: tuple[File, File] | None = None


def find_endpoint(address: str | None, **given: Unpack[Credentials]) -> Endpoint:
    """Takes from the environment what is not given."""
    reject_unknown(given.keys() - Credentials.__optional_keys__)
    token, token_file = given.get("token"), given.get("token_file")
    if not token and not token_file:
        token, token_file = _variable("token"), _variable("token_file")
    cert_file = given.get("cert_file") or _variable("cert_file")
    key_file = given.get("key_file") or _variable("key_file")
    if bool(cert_file) != bool(key_file):
        raise ValueError("a client certificate needs both cert_file and key_file")
    return Endpoint(
        address or _variable("server") or "http://127.0.0.1:50051",
        token or None,
        token_file or None,
        given.get("ca_file") or _variable("ca_file"),
        (cert_file, key_file) if cert_file and key_file else None,
    )


def _variable(name: str) -> str | None:
    return os.environ.get(f"TOOLFAN_{name.upper()}") or None


def reject_unknown(names: set[str]) -> None:
    """Python does not check keywords that are declared by a TypedDict."""
    if names:
        raise TypeError(f"unknown option: {', '.join(sorted(names))}")
