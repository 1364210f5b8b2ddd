"""Tokens and TLS, in each language."""

import json
import os
import re
import subprocess
import time

import pytest

from support.certificates import write_certificates
from support.mock_anthropic import message, result_text, tool_use
from support.process import PATIENCE, wait_until
from support.programs import COMMANDS, CallerProgram, WorkerProgram, texts
from support.relay import Relay
from support.server import Server

CALLER_TOKEN = "caller-0123456789abcdef"
WORKER_TOKEN = "worker-0123456789abcdef"


@pytest.fixture
def server(tmp_path):
    write_certificates(tmp_path)
    (tmp_path / "caller").write_text(CALLER_TOKEN + "\n")
    (tmp_path / "worker").write_text(WORKER_TOKEN + "\n")
    files = {
        "--tls-cert-file": "server.pem",
        "--tls-key-file": "server.key",
        "--tls-client-ca-file": "ca.pem",
        "--caller-token-file": "caller",
        "--worker-token-file": "worker",
    }
    flags = [part for flag, name in files.items() for part in (flag, tmp_path / name)]
    with Server(*flags) as running:
        running.env |= {
            "TOOLFAN_CA_FILE": tmp_path / "ca.pem",
            "TOOLFAN_CERT_FILE": tmp_path / "client.pem",
            "TOOLFAN_KEY_FILE": tmp_path / "client.key",
        }
        yield running


def test_a_turn_over_mutual_tls_once_the_token_file_is_right(language, server, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text("an-expired-token-0123456789\n")
    turn = message(tool_use("echo", text="secret"))
    with (
        WorkerProgram(language, server.env | {"TOOLFAN_TOKEN": WORKER_TOKEN}),
        CallerProgram(language, server.env | {"TOOLFAN_TOKEN_FILE": token_file}) as caller,
    ):
        assert caller.do(turn=turn)["code"] == "UNAUTHENTICATED"
        token_file.write_text(CALLER_TOKEN + "\n")
        wait_until(lambda: "tools" in caller.do(tools=["echo"]), "the new token to be read")
        assert result_text(caller.do(turn=turn)["messages"][0]["content"][0]) == "secret"


def test_a_worker_with_a_callers_token_gives_up(language, server):
    with WorkerProgram(language, server.env | {"TOOLFAN_TOKEN": CALLER_TOKEN}) as worker:
        assert worker.wait() == 1
        assert "token" in worker.stderr or "credential" in worker.stderr
        assert CALLER_TOKEN not in worker.stderr


@pytest.mark.parametrize(
    "text",
    [
        "# callers\n\n  # rotated\n{}\nan-older-token-0123456789\n",
        "\ufeff# new\r\n{}\r\n",
        "\ufeff{}",
    ],
    ids=["comments", "bom_and_crlf", "bom_before_the_token"],
)
def test_a_token_file_is_read_as_the_server_reads_it(language, server, tmp_path, text):
    def env_with(token):
        path = tmp_path / f"file-of-{token[:6]}"
        path.write_bytes(text.format(token).encode())
        return server.env | {"TOOLFAN_TOKEN_FILE": path}

    with (
        WorkerProgram(language, env_with(WORKER_TOKEN)),
        CallerProgram(language, env_with(CALLER_TOKEN)) as caller,
    ):
        assert "error" not in caller.do(tools=["echo"])
        assert texts(caller.do(turn=message(tool_use("echo", text="hi")))) == ["hi"]


@pytest.mark.parametrize(
    ("role", "scheme", "names"),
    [
        ("caller", "http://", ["TOOLFAN_CA_FILE"]),
        ("caller", "", ["TOOLFAN_CA_FILE"]),
        ("caller", "http://", ["TOOLFAN_CERT_FILE", "TOOLFAN_KEY_FILE"]),
        ("worker", "http://", ["TOOLFAN_CA_FILE"]),
    ],
    ids=["ca", "ca_and_no_scheme", "certificate", "worker"],
)
def test_tls_files_without_https_are_refused(language, server, role, scheme, names):
    with Relay(server.address) as relay:
        env = {name: str(server.env[name]) for name in names}
        env["TOOLFAN_SERVER"] = relay.url.replace("http://", scheme)
        env["TOOLFAN_TOKEN"] = CALLER_TOKEN
        ended = subprocess.run(
            [*COMMANDS[language], *(["worker", "w"] if role == "worker" else ["caller"])],
            input=json.dumps({"turn": message(tool_use("echo", text="hi"))}) + "\n",
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    # An SDK may refuse when its client is made, or when that is first used.
    assert "https://" in ended.stdout + ended.stderr
    assert relay.connections == 0


NAMED_CLIENTS = """
tls_cert_file = "server.pem"
tls_key_file = "server.key"
tls_client_ca_file = "ca.pem"

[[credentials]]
role = "caller"
client_name = "caller.test"

[[credentials]]
role = "worker"
client_name = "worker.test"
"""
# The client's scheme and files, and patterns for what it and the server say.
HANDSHAKES = {
    "no_client_certificate": (
        "https",
        {"CA": "ca.pem"},
        "client certificate",
        "it sent no certificate",
    ),
    "untrusted_server": (
        "https",
        {"CA": "other/ca.pem", "CERT": "client.pem", "KEY": "client.key"},
        "(?i)certificate.*(issuer|signature|trust)|(trust|verify).*certificate",
        "it broke the handshake off",
    ),
    "unknown_client_name": (
        "https",
        {"CA": "ca.pem", "CERT": "client.pem", "KEY": "client.key"},
        "client_name.*localhost",
        "client_name.*localhost",
    ),
    "http_to_a_tls_port": ("http", {}, "https://", "it does not speak TLS"),
}


@pytest.mark.parametrize("name", HANDSHAKES)
def test_a_failed_handshake_names_its_cause_at_both_ends(language, tmp_path, name):
    scheme, files, client_says, server_says = HANDSHAKES[name]
    (tmp_path / "other").mkdir()
    write_certificates(tmp_path / "other")
    write_certificates(tmp_path)
    (tmp_path / "toolfan.toml").write_text(NAMED_CLIENTS)
    with Server("--config", tmp_path / "toolfan.toml") as server:
        env = {f"TOOLFAN_{kind}_FILE": tmp_path / file for kind, file in files.items()}
        env["TOOLFAN_SERVER"] = f"{scheme}://{server.address}"
        with (
            CallerProgram(language, env, retry_for=0) as caller,
            WorkerProgram(language, env) as worker,
        ):
            # Less than an SDK's 10 s for connecting, which a failed handshake must not use up.
            caller.patience = 8
            assert re.search(client_says, caller.do(turn=message())["error"])
            # The server's alert races the client's first request, so one try may be luck.
            until = time.monotonic() + 0.3
            while time.monotonic() < until:
                assert re.search(client_says, caller.do(turn=message())["error"])
            wait_until(lambda: re.search(client_says, worker.stderr), "the worker's log", 8)
        wait_until(lambda: re.search(server_says, server.stderr), "the server's log", 5)
