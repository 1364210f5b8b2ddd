"""The Java and Go examples, built on generated stubs alone, against the real server."""

import json
import subprocess

import pytest

from support.mock_anthropic import message, result_text, tool_use
from support.process import PATIENCE, ROOT, Process


@pytest.fixture(scope="module", params=["go", "java"])
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    subprocess.run([ROOT / "client/examples" / request.param / "build.sh", folder], check=True)
    return folder


def call(built, server, turn):
    return subprocess.run(
        [built / "caller", server.address],
        input=turn,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )


def test_the_worker_answers_the_caller_and_ends_with_the_server(built, server):
    # More calls than the worker has slots, and one that the schema refuses.
    calls = [tool_use("count_words", text="né " * words) for words in range(100)]
    calls.append(tool_use("count_words", text=7))
    with Process(built / "worker", server.address) as worker:
        worker.expect("ready")
        done = call(built, server, json.dumps(message(*calls), ensure_ascii=False))
        assert done.returncode == 0, done.stderr
        [reply] = json.loads(done.stdout)
        *counts, refused = reply["content"]
        assert [result["tool_use_id"] for result in reply["content"]] == [c["id"] for c in calls]
        assert [result_text(result) for result in counts] == [str(words) for words in range(100)]
        assert refused["is_error"]

        server.terminate()
        assert worker.wait() == 0


def test_the_caller_reports_a_refused_turn(built, server):
    repeated = tool_use("count_words", "toolu_twice", text="")
    done = call(built, server, json.dumps(message(repeated, repeated)))
    assert (done.returncode, done.stdout) == (1, "")
    assert "toolu_twice" in done.stderr
