import itertools
from contextlib import ExitStack

import pytest

import toolfan
from backends.client_kit import User
from backends.kit import Mock, write_config
from support.process import Process
from support.server import BINARY, Server


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def mock(tmp_path, stack):
    """Makes a mock MCP server. One with the quirk `http` is started."""
    numbers = itertools.count()

    def make(**quirks):
        made = Mock(tmp_path / f"mock{next(numbers)}.log", **quirks)
        if "http" in quirks:
            made.listen()
            stack.callback(lambda: made.process.__exit__())
        return made

    return make


@pytest.fixture
def serve(tmp_path, stack):
    """Starts a server on a config of these tables, and gives a client once it has `tools`."""

    def start(tools=("look",), flags=(), env=None, **tables):
        config = write_config(tmp_path, **tables)
        server = stack.enter_context(Server("--config", config, *flags, env=env))
        fan = stack.enter_context(toolfan.Client(server.url, retry_for=2))
        fan.tools(wait_for=tools)
        fan.service = server
        return fan

    return start


@pytest.fixture
def beside(stack):
    """Runs `toolfan mcp` or `toolfan backends` for a client's server, until it is serving."""

    def start(fan, command, *arguments, **options):
        process = Process(BINARY, command, "--server", fan.service.url, *arguments, **options)
        stack.enter_context(process).expect("serving ")
        return process

    return start


@pytest.fixture(
    params=[
        {"version": "2024-11-05"},
        {"version": "2026-07-28"},
        {"version": "2025-06-18", "http": "sse"},
        {"version": "2025-11-25", "http": "json"},
        {"version": "2026-07-28", "http": "sse"},
    ],
    ids=lambda kind: f"{kind.get('http', 'stdio')}-{kind['version']}",
)
def kind(request):
    """The quirks of each transport and generation of the protocol."""
    return request.param
