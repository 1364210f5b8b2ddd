"""Functions as tools: their definitions, arguments and results."""

import base64
import dataclasses
import datetime
import functools
import json
import sys
from typing import Literal

import anthropic
import pydantic
import pytest
from anthropic.lib.tools import ToolError

import toolfan
from support.mock_anthropic import message, tool_use
from support.programs import PNG_BASE64


class Guest(pydantic.BaseModel):
    name: str
    age: int = 30


def book(guest: Guest, day: datetime.date, room: Literal["single", "double"] = "single"):
    """Book a room.

    It costs money.

    Args:
        day: The day of arrival.
    """
    return {"guest": guest, "weekday": day.weekday(), "room": room}


def test_hints_and_docstring_make_the_definition():
    found = toolfan.definition(book)
    schema = found["input_schema"]
    assert (found["name"], found["description"]) == ("book", "Book a room.\n\nIt costs money.")
    assert schema["required"] == ["guest", "day"]
    assert schema["properties"]["day"] == {
        "type": "string",
        "format": "date",
        "description": "The day of arrival.",
    }
    assert schema["properties"]["room"]["enum"] == ["single", "double"]


def test_arguments_arrive_as_their_types(worker, call):
    worker.write(book)
    result = call("book", guest={"name": "A"}, day="2027-01-04")
    expected = {"guest": {"name": "A", "age": 30}, "weekday": 0, "room": "single"}
    assert json.loads(result.text) == expected

    bad_date = call("book", guest={"name": "A"}, day="soon")
    assert bad_date.is_error
    assert "day" in bad_date.text
    assert "https://" not in bad_date.text


def test_methods_partials_and_decorated_functions(worker, call):
    class Shop:
        async def price(self, json: int, _item: str = ""):
            return json * 2

    def scaled(factor, number: int):
        return factor * number

    async def hidden(text: str):
        return text

    worker.read(Shop().price, functools.partial(scaled, 3))
    worker.read(functools.wraps(hidden)(lambda **arguments: hidden(**arguments)))
    assert call("price", json=2**70).text == str(2**71)
    assert call("scaled", number=2).text == "6"
    assert call("hidden", text="found").text == "found"


def test_beta_tools_work_as_they_are(worker, call):
    source = {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}

    @anthropic.beta_tool(strict=True)
    def draw(label: str):
        """Draw something."""
        return [{"type": "text", "text": label}, {"type": "image", "source": source}]

    @anthropic.beta_async_tool
    async def refuse():
        """Refuse."""
        raise ToolError("not today")

    worker.read(draw, refuse)
    with toolfan.local(worker) as fan:
        assert fan.tools() == [draw.to_dict(), refuse.to_dict()]
    image = toolfan.Image(base64.b64decode(PNG_BASE64), "image/png")
    assert call("draw", label="dot").content == ["dot", image]
    assert call("refuse").text == "not today"


def test_a_providers_own_tool_has_no_schema(worker):
    worker.write(lambda **action: action["command"], name="bash", input_schema={}, stateful=True)
    worker.read(lambda: "shot", name="screenshot", input_schema={}, toolset="browser")
    member = tool_use("screenshot") | {"toolset_name": "browser"}
    with toolfan.local(worker) as fan:
        assert fan.tools() == []
        turn = fan.execute(message(tool_use("bash", command="ls"), member))
    assert [result.text for result in turn.results] == ["ls", "shot"]


@dataclasses.dataclass
class Point:
    x: int


DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "d"}}


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, []),
        (0, ["0"]),
        ("cut \ud83e", ["cut \ufffd"]),
        (["é", Point(1)], ['["é",{"x":1}]']),
        ([{"type": "text", "text": "data", "id": 7}], ['[{"type":"text","text":"data","id":7}]']),
        ({"cut": "\ud83e"}, ['{"cut":"\\ud83e"}']),
        (["see", toolfan.Block(DOCUMENT)], ["see", toolfan.Block(DOCUMENT)]),
    ],
    ids=ascii,
)
def test_return_values(worker, call, value, content):
    worker.read(lambda: value, name="give")
    result = call("give")
    assert (result.outcome, result.content) == ("succeeded", content)


def test_a_write_whose_result_cannot_be_sent_says_that_it_ran(worker, call):
    worker.write(lambda: object(), name="opaque")
    result = call("opaque")
    assert result.is_error
    assert "It took effect" in result.text


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("city"), "KeyError: 'city'"),
        (TimeoutError(), "TimeoutError"),
        (toolfan.ToolError("Try a city."), "Try a city."),
        (SystemExit(2), "SystemExit: 2"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (StopIteration(), "RuntimeError: the tool raised StopIteration"),
        (GeneratorExit(), "RuntimeError: the tool raised GeneratorExit"),
    ],
)
def test_exceptions_become_errors(worker, call, error, text):
    @worker.read(reveal_errors=True)
    def fail():
        raise error

    result = call("fail")
    assert (result.outcome, result.text) == ("failed", text)


def test_a_write_can_say_that_it_does_not_know(worker, call):
    @worker.write
    def charge():
        raise toolfan.OutcomeUnknown("the bank hung up")

    assert call("charge").may_have_taken_effect


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (lambda *names: 0, {}, r"cannot fill \*names"),
        (sys, {}, "must be a function"),
        (book, {"resources": {"rooms": "rom"}}, "'rom', which is not one of its parameters"),
        (book, {"timeout": 0}, "positive"),
        (book, {"timout": 1}, "unknown option: timout"),
    ],
)
def test_mistakes_are_named_when_a_tool_is_added(worker, function, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        worker.write(function, **options)


def test_a_tool_that_the_server_rejects_stops_the_worker(worker):
    worker.read(book, name="two words")
    with pytest.raises(toolfan.Refused, match="two words"), toolfan.local(worker):
        pass
