import os
import tempfile

import pytest

from support.mock_anthropic import MockAnthropic
from support.otlp import OtlpReceiver
from support.server import BINARY, Server

# A developer's own settings must not steer a test to a real server, collector or model.
for name in list(os.environ):
    is_setting = name.startswith(("TOOLFAN_", "OTEL_", "ANTHROPIC_"))
    if is_setting and not name.endswith("_BIN"):
        del os.environ[name]
os.environ["TOOLFAN_BIN"] = str(BINARY)
# For the servers that start outside any one test. It is removed at exit.
STATE_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_STATE_HOME"] = STATE_HOME.name


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """A server on a fixed port keeps its store here, and so not among a developer's own."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def model():
    with MockAnthropic() as running:
        yield running


@pytest.fixture
def collector():
    with OtlpReceiver() as running:
        yield running
