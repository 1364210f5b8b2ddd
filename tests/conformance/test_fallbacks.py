"""Each language's fallback replies, and the server's own, against fallbacks.json.

There `{error}` stands for the text of a call that has no result. The `half_done` turns lose their
connection once all their calls but the last have finished.
"""

import json
import re
from pathlib import Path

import pytest

import toolfan
from support.ports import closed_port
from support.programs import IN_DOUBT, NOT_EXECUTED, CallerProgram, WorkerProgram
from support.relay import Relay
from support.server import Server

FIXTURES = json.loads(Path(__file__).with_name("fallbacks.json").read_text())
UNSENT, HALF_DONE = FIXTURES["unsent"], FIXTURES["half_done"]


def filled(fixture, error):
    return json.loads(json.dumps(fixture["messages"]).replace("{error}", error))


@pytest.fixture(scope="module")
def server():
    with (
        Server() as running,
        WorkerProgram("python", running.env) as worker,
        toolfan.Client(running.url) as client,
    ):
        worker.ready(client)
        yield running


@pytest.fixture(scope="module")
def stranded(language):
    with (
        closed_port() as address,
        CallerProgram(language, {"TOOLFAN_SERVER": f"http://{address}"}, retry_for=0) as caller,
    ):
        yield caller


@pytest.fixture(scope="module")
def relayed(language, server):
    with Relay(server.address) as relay, CallerProgram(language, relay.env, retry_for=0) as caller:
        yield relay, caller


@pytest.mark.parametrize("name", UNSENT)
def test_an_unsent_turn(stranded, name):
    fixture = UNSENT[name]
    answer = stranded.do(turn=fixture["turn"])
    assert (answer["code"], answer["messages"]) == ("UNAVAILABLE", filled(fixture, NOT_EXECUTED))
    assert stranded.do(turn=fixture["turn"], key="own")["messages"] == filled(fixture, IN_DOUBT)


@pytest.mark.parametrize("name", HALF_DONE)
def test_the_results_that_were_seen_are_kept(relayed, name):
    fixture, (relay, caller) = HALF_DONE[name], relayed
    caller.begin(turn=fixture["turn"], watch=True)
    finished = 0
    while finished < 2:
        line = json.loads(caller.next_line())
        assert line.keys() & {"finished", "progress"}, line
        finished += "finished" in line
    relay.cut()
    assert caller.end()["messages"] == filled(fixture, IN_DOUBT)
    # The next turn must not meet this cut.
    assert "tools" in caller.do(tools=["echo"])


def assert_fits(reply, expected):
    """Equal, but for the text in place of `{error}` and Anthropic's two ways to give a text."""
    match expected, reply:
        case str(), [{"type": "text", "text": text}]:
            assert_fits(text, expected)
        case str(), str():
            assert re.fullmatch(re.escape(expected).replace(r"\{error\}", ".+"), reply, re.DOTALL)
        case dict(), dict():
            assert reply.keys() == expected.keys()
            for key in expected:
                assert_fits(reply[key], expected[key])
        case list(), list():
            for given, wanted in zip(reply, expected, strict=True):
                assert_fits(given, wanted)
        case _:
            assert reply == expected


@pytest.mark.parametrize("name", UNSENT | HALF_DONE)
def test_the_server_answers_the_same_calls_in_the_same_shape(client, name):
    fixture = (UNSENT | HALF_DONE)[name]
    turn = client.execute(fixture["turn"], call_timeout=1)
    assert_fits(turn.messages, fixture["messages"])
