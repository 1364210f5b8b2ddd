"""Tokens and TLS, in each language."""

import pytest

from support.certificates import write_certificates
from support.mock_anthropic import message, result_text, tool_use
from support.process import wait_until
from support.programs import CallerProgram, WorkerProgram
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
