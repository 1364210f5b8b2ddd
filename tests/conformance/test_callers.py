"""Each language's caller, plain and multiplexed, under a server that stays up."""

import json

import pytest

import toolfan
from support.anthropic_rules import check_request
from support.mock_anthropic import message, stream_events, tool_use
from support.programs import CallerProgram, WorkerProgram, outcomes, texts
from support.server import Server


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def worker(server):
    with WorkerProgram("python", server.env) as program, toolfan.Client(server.url) as client:
        yield program.ready(client)


@pytest.fixture(scope="module")
def caller(language, multiplex, server, worker):
    with CallerProgram(language, server.env, multiplex) as program:
        yield program
        assert program.finish() == 0


def test_every_call_is_answered_in_order(caller):
    turn = message(
        {"type": "text", "text": "Half an emoji: \ud83e"},
        tool_use("echo", text="héllo 🌍"),
        tool_use("no_such_tool"),
        tool_use("fail", message="broken"),
        tool_use("echo", text="\ud83e"),
    )
    tools = caller.do(tools=["echo"])["tools"]
    answer = caller.do(turn=turn)
    assert outcomes(answer) == ["succeeded", "unknown_tool", "failed", "invalid_input"]
    assert texts(answer)[0] == "héllo 🌍"
    history = [{"role": "user", "content": "Go."}, turn, *answer["messages"]]
    check_request({"tools": tools, "messages": history})


def test_a_turn_without_calls_has_no_reply(caller):
    answer = caller.do(turn=message({"type": "text", "text": "Done."}))
    assert answer == {"messages": [], "results": []}


def test_a_cut_turn_runs_nothing_not_even_locally(caller):
    calls = [tool_use("echo", text="a"), tool_use("shout", text="b"), tool_use("big_write", size=1)]
    answer = caller.do(turn=message(*calls, stop_reason="max_tokens"), local=True, deny=[])
    assert outcomes(answer) == ["skipped"] * 3
    assert caller.reports == []


def test_a_malformed_turn_is_refused(caller):
    answer = caller.do(turn=message(tool_use("echo", "a", text=""), tool_use("echo", "a", text="")))
    assert (answer["code"], answer["messages"]) == ("INVALID_ARGUMENT", None)


def test_a_large_turn_gets_through(caller):
    text = "y" * 200_000
    assert texts(caller.do(turn=message(tool_use("echo", text=text)))) == [text]


def test_options_reach_the_server(caller, gate):
    turn = message(tool_use("describe"))
    call = json.loads(texts(caller.do(turn=turn, context={"user": "u7"}, call_timeout=9))[0])
    assert call["context"] == {"user": "u7"}
    assert call["seconds_left"] <= 9
    late = caller.do(turn=message(tool_use("hold_read", gate=str(gate))), timeout=0.2)
    assert outcomes(late) == ["timed_out"]


def test_progress_arrives_while_the_turn_runs(caller, gate):
    turn = message(
        tool_use("hold_read", "slow", gate=str(gate)), tool_use("echo", "quick", text="q")
    )
    caller.begin(turn=turn, watch=True)
    assert caller.report("progress") == {
        "tool_use_id": "slow",
        "message": "holding",
        "fraction": 0.5,
    }
    assert caller.report("finished") == "quick"
    gate.touch()
    assert texts(caller.end()) == ["python", "q"]


@pytest.mark.parametrize("keyed", [False, True], ids=["unkeyed", "keyed"])
def test_cancelling_stops_the_turn(caller, worker, gate, keyed):
    turn = message(tool_use("hold_read", gate=str(gate)))
    key = {"key": str(gate)} if keyed else {}
    assert caller.do(turn=turn, cancel=True, **key) == {"cancelled": True}
    worker.saw("stopped", gate)


def test_a_repeated_key_writes_once(caller, worker, gate):
    gate.touch()
    job = {"turn": message(tool_use("hold_write", gate=str(gate))), "key": str(gate)}
    assert texts(caller.do(**job)) == texts(caller.do(**job)) == ["python"]
    worker.saw("finished", gate)
    assert worker.count("started", gate) == 1


def test_local_tools_and_approval(caller, gate):
    gate.touch()
    batch = [{"name": "shout", "arguments": '{"text": "in a batch"}'}]
    batch += [{"name": "big_write", "arguments": '{"size": 1}'}]
    turn = message(
        tool_use("shout", text="hey"),
        tool_use("echo", text="read"),
        tool_use("batch_tool", invocations=batch),
        tool_use("hold_write", "refused", gate=str(gate)),
        tool_use("no_such_tool"),
    )
    answer = caller.do(turn=turn, local=True, deny=["refused"])

    assert [report["asked"] for report in caller.reports] == [
        "big_write",
        "hold_write",
        "no_such_tool",
    ]
    assert texts(answer)[:2] == ["HEY", "read"]
    assert [entry["output"] for entry in json.loads(texts(answer)[2])] == ["IN A BATCH", "x"]
    assert (outcomes(answer)[3], answer["results"][3]["attempts"]) == ("failed", 0)


def test_inspect_lists_the_calls_and_runs_none(caller, tmp_path):
    path = tmp_path / "lines"
    turn = message(
        tool_use("echo", "a", text="hi"),
        tool_use("append", "b", path=str(path), line="ran"),
        tool_use("batch_tool", "c", invocations=[{"name": "describe"}, {"name": "no_such_tool"}]),
    )
    fields = ["tool_use_id", "name", "answer_key", "effect", "runnable"]
    calls = [
        ["a", "echo", "a", "read", True],
        ["b", "append", "b", "write", True],
        ["c", "describe", "#2.0", "read", True],
        ["c", "no_such_tool", "#2.1", None, True],
    ]
    assert caller.do(inspect=turn) == {
        "calls": [dict(zip(fields, it, strict=True)) for it in calls]
    }
    cut_off = caller.do(inspect=turn | {"stop_reason": "max_tokens"})
    assert [call["runnable"] for call in cut_off["calls"]] == [False] * 4
    assert not path.exists()


def test_stop_cancels_another_clients_turn(caller, client, worker, gate, background):
    turn = message(tool_use("hold_read", gate=str(gate)))
    running = background(client.execute, turn, idempotency_key=str(gate))
    worker.saw("started", gate)
    assert caller.do(stop=str(gate)) == {"stopped": True}
    assert running.result().results[0].outcome == "cancelled"
    assert caller.do(stop="a key that no turn has") == {"stopped": False}


def test_answered_calls_are_not_dispatched(caller, tmp_path):
    path = tmp_path / "lines"
    turn = message(
        tool_use("append", "a", path=str(path), line="answered"),
        tool_use("append", "b", path=str(path), line="ran"),
        tool_use("batch_tool", invocations=[{"name": "no_such_tool"}]),
        tool_use("append", "d", path=str(path), line="refused"),
    )
    answers = {
        "a": {"text": "by the caller", "is_error": False},
        "#2.0": {"text": "by position", "is_error": False},
        "d": {"text": "Not approved.", "is_error": True},
    }
    answer = caller.do(turn=turn, answers=answers)
    assert outcomes(answer) == ["succeeded", "succeeded", "succeeded", "failed"]
    given, ran, batch, refused = texts(answer)
    assert (given, ran, refused) == ("by the caller", "ok", "Not approved.")
    assert json.loads(batch)[0]["output"] == "by position"
    assert path.read_text() == "ran\n"


def test_a_feed_runs_the_streamed_turn(caller):
    turn = message(tool_use("echo", text="streamed 🌍"), tool_use("big_write", size=3))
    assert texts(caller.do(feed=list(stream_events(turn)))) == ["streamed 🌍", "xxx"]


def test_a_broken_feed_runs_no_write(caller, worker, gate):
    gate.touch()
    *events, _stop = stream_events(message(tool_use("hold_write", gate=str(gate))))
    assert caller.do(feed=[*events, {"type": "error"}]) == {"raised": True}
    assert outcomes(caller.do(feed=events)) == ["skipped"]
    assert worker.count("started", gate) == 0
