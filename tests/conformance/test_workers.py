"""Each language's worker, under a server that stays up."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import toolfan
from support.anthropic_rules import check_request
from support.mock_anthropic import message, tool_use
from support.programs import PNG_BASE64, WorkerProgram
from support.server import Server


@pytest.fixture(scope="module")
def server(language):
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def worker(language, server):
    with WorkerProgram(language, server.env) as program, toolfan.Client(server.url) as client:
        yield program.ready(client)


@pytest.fixture
def run(client, worker):
    return lambda *calls, **options: client.execute(message(*calls), **options).results


def test_its_definitions_and_results_are_what_the_api_accepts(client, worker):
    turn = message(
        tool_use("echo", text="héllo 🌍"),
        tool_use("add", a=2, b=40),
        tool_use("fail", message="no such city"),
        tool_use("picture", base64=PNG_BASE64),
        tool_use("echo", text=""),
    )
    answer = client.execute(turn)
    echo, add, fail, picture, empty = answer.results

    assert (echo.text, json.loads(add.text)) == ("héllo 🌍", {"sum": 42})
    assert fail.outcome == "failed"
    assert "no such city" in fail.text
    assert "\n" not in fail.text, "a stack trace reached the model"
    assert picture.text == "a picture"
    assert picture.content[1].media_type == "image/png"
    assert (empty.outcome, empty.content) == ("succeeded", [])
    history = [{"role": "user", "content": "Go."}, turn, *answer.messages]
    check_request({"tools": client.tools(), "messages": history})


def test_its_schemas_keep_bad_input_away(run):
    wrong_type, missing = run(tool_use("add", a="two", b=2), tool_use("echo"))
    assert (wrong_type.outcome, wrong_type.attempts) == ("invalid_input", 0)
    assert (missing.outcome, missing.attempts) == ("invalid_input", 0)


def test_a_tool_can_read_every_digit(client, worker):
    text = '{"n":9223372036854775001.10}'
    turn = client.execute(f'[{{"type":"tool_use","id":"a","name":"raw","input":{text}}}]')
    assert turn.results[0].text == text


def test_a_tool_knows_its_call(run):
    [result] = run(tool_use("describe", "toolu_x"), context={"user": "u7"}, call_timeout=20)
    call = json.loads(result.text)
    assert (call["context"], call["tool_use_id"]) == ({"user": "u7"}, "toolu_x")
    assert call["idempotency_key"]
    assert 1 < call["seconds_left"] <= 20


def test_calls_run_at_once_and_report_progress(run, gate):
    reports = []

    def open_once_all_hold(progress):
        reports.append((progress.message, progress.fraction))
        if len(reports) == 64:
            gate.touch()

    calls = [tool_use("hold_read", gate=str(gate)) for _ in range(64)]
    results = run(*calls, on_progress=open_once_all_hold)
    assert [result.outcome for result in results] == ["succeeded"] * 64
    assert set(reports) == {("holding", 0.5)}


def test_no_result_goes_to_the_wrong_turn(run):
    def turn(number):
        texts = [f"{number}.{call}" for call in range(40)]
        return [r.text for r in run(*(tool_use("echo", text=text) for text in texts))] == texts

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(turn, range(32)))


def test_an_oversized_result_is_replaced_and_spares_the_others(run):
    size = 33 << 20
    read, write, fits, echo = run(
        tool_use("big_read", size=size),
        tool_use("big_write", size=size),
        tool_use("big_read", size=5 << 20),
        tool_use("echo", text="still here"),
    )
    assert (read.outcome, read.attempts) == ("failed", 1)
    assert (write.outcome, write.may_have_taken_effect) == ("succeeded", False)
    assert "ran" in write.text
    assert (fits.outcome, fits.truncated) == ("succeeded", True)
    assert (echo.text, echo.attempts) == ("still here", 1)


def test_a_late_read_is_stopped(run, worker, gate):
    [result] = run(tool_use("hold_read", gate=str(gate)), call_timeout=1.5)
    assert result.outcome == "timed_out"
    worker.saw("stopped", gate)


def test_a_late_write_is_told_and_left_to_finish(run, worker, gate):
    [result] = run(tool_use("hold_write", gate=str(gate)), call_timeout=1.5)
    assert (result.outcome, result.may_have_taken_effect) == ("timed_out", True)
    worker.saw("signalled", gate)
    gate.touch()
    worker.saw("finished", gate)


def test_cancelled_calls_give_their_slots_back(client, run, gate):
    calls = [tool_use("hold_read", gate=str(gate)) for _ in range(64)]
    holding = []

    def cancel_once_full(progress):
        holding.append(progress)
        if len(holding) == 64:
            assert client.cancel(idempotency_key="full")

    results = run(*calls, idempotency_key="full", on_progress=cancel_once_full)
    assert {result.outcome for result in results} == {"cancelled"}
    assert run(tool_use("echo", text="free"), timeout=20)[0].text == "free"
