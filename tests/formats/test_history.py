"""`CheckHistory` and `toolfan history`, judged by the mock of the Messages API."""

import json
import os
import re
import subprocess
import sys

import anthropic
import pytest
from hypothesis import HealthCheck, given, settings

import toolfan
from formats.conversations import THINKING, damaged_requests, result, valid_requests, words
from support.anthropic_rules import check_request
from support.mock_anthropic import message, tool_use
from support.server import BINARY, Server

many = settings(
    max_examples=int(os.environ.get("HISTORY_EXAMPLES", "300")),
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)

BROKEN = [
    {"role": "user", "content": "Look twice."},
    {"role": "assistant", "content": [tool_use("look", "a"), tool_use("look", "b")]},
    {"role": "user", "content": [{"type": "text", "text": "Café:"}, result("b", {"content": "B"})]},
]


@pytest.fixture(scope="module")
def fan():
    with Server() as server, toolfan.Client(server.url) as client:
        yield client


@many
@given(request=valid_requests)
def test_a_valid_conversation_is_left_alone(fan, request):
    check_request(request)
    report = fan.check_history(request)
    assert (report.findings, report.repaired) == ([], request)


@many
@given(request=damaged_requests())
def test_one_mend_gives_what_the_api_accepts_and_loses_nothing(fan, request):
    mended = fan.check_history(request).repaired
    check_request(mended, [THINKING])
    again = fan.check_history(mended)
    assert (again.findings, again.repaired) == ([], mended)
    assert words(mended) == words(request)
    assert str(mended).count(str(THINKING)) == str(request).count(str(THINKING))
    assert not re.search("not (executed|run)", str(mended), re.IGNORECASE)


def test_the_official_sdk_gets_through_once_its_messages_are_mended(fan, model):
    model.model = lambda _: message({"type": "text", "text": "Thanks."})
    claude = anthropic.Anthropic(base_url=model.url, api_key="mock")
    with pytest.raises(anthropic.BadRequestError, match="without `tool_result`"):
        claude.messages.create(model="mock", max_tokens=1, messages=BROKEN)
    report = fan.check_history(BROKEN)
    assert [(it.rule, it.pointer) for it in report.findings] == [
        ("missing_result", "/1/content/0"),
        ("text_before_results", "/2/content/0"),
    ]
    assert report.calls_per_turn == 2
    assert claude.messages.create(model="mock", max_tokens=1, messages=report.repaired).content


def test_another_providers_conversation_is_refused(fan):
    with pytest.raises(toolfan.Refused, match="/0/role: only Anthropic"):
        fan.check_history([{"role": "tool", "tool_call_id": "a", "content": "A"}])


def history(text, *flags, encoding="utf-8"):
    command = [BINARY, "history", "-", *flags]
    return subprocess.run(command, input=text.encode(encoding), capture_output=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_fails_on_findings_until_they_are_mended(encoding):
    text = json.dumps(BROKEN, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    checked = history(text, encoding=encoding)
    assert checked.returncode == 1
    assert b"/1/content/0: missing_result" in checked.stdout
    assert b"calls per turn: 2.00" in checked.stdout

    mended = history(text, "--repair", encoding=encoding)
    assert mended.returncode == 0 and b"2 findings mended" in mended.stderr
    assert json.loads(mended.stdout)[2]["content"][2]["text"] == "Café:"
    assert history(mended.stdout.decode()).returncode == 0


def test_the_command_says_what_holds_calls_at_one():
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    checked = history(json.dumps({"messages": exchanges(1, 1, 1), "tool_choice": choice}))
    assert checked.returncode == 0
    assert b"disable_parallel_tool_use holds calls per turn at 1" in checked.stdout


def test_the_command_does_not_pass_control_characters_to_a_terminal():
    text = json.dumps(
        [{"role": "user", "content": [result("\x1b[2J\x9b", {})]}], ensure_ascii=False
    )
    mended = history(text, "--repair")
    assert not re.search("[\x1b\x9b]", (mended.stdout + mended.stderr).decode())


def exchanges(turns, calls, size):
    """Turns that all use the same ids, and whose results come in one message each."""
    turn = {"role": "assistant", "content": [tool_use("look", f"c{at}") for at in range(calls)]}
    replies = [
        {"role": "user", "content": [result(f"c{at}", {"content": "x" * size})]}
        for at in range(calls)
    ]
    return [turn, *replies] * turns


# A child's peak memory starts from its parent's, so a small process in between measures it.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""

SHAPES = {
    "many turns": lambda megabytes: exchanges(megabytes * 500, 2, 850),
    "one wide turn": lambda megabytes: exchanges(1, megabytes * 1000, 850),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_work_and_memory_grow_in_proportion_up_to_30_mb(shape, tmp_path):
    def cost(megabytes):
        file = tmp_path / "history.json"
        file.write_text(json.dumps(SHAPES[shape](megabytes)))
        command = [sys.executable, "-c", MEASURE, BINARY, "history", "--repair", file]
        seconds, memory = map(float, subprocess.check_output(command).split())
        return seconds / file.stat().st_size, memory / file.stat().st_size

    (small_work, _), (work, memory) = cost(3), cost(30)
    # Processor time, which a busy machine leaves alone. Quadratic work would make this 10.
    assert work / small_work < 4
    assert memory < 10


def test_the_server_mends_a_30_mb_conversation(fan):
    messages = exchanges(150, 2, 100_000)
    report = fan.check_history(messages)
    assert {it.rule for it in report.findings} == {"split_results", "repeated_call_id"}
    check_request({"messages": report.repaired})
