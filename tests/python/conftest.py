import pytest

import toolfan
from support.mock_anthropic import message, tool_use


@pytest.fixture
def worker():
    return toolfan.Worker()


@pytest.fixture
def call(worker):
    """Runs one call on `worker`, which must have its tools by then, and returns the result."""

    def run(name, /, **arguments):
        with toolfan.local(worker) as fan:
            return fan.execute(message(tool_use(name, **arguments))).results[0]

    return run
