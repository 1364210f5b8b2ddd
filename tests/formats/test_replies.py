"""Turns of the four other providers, run on a real worker."""

import base64
import json
import threading

import pytest
from google.genai import types as gemini

import toolfan
from formats.providers import FORMATS, turn, validate

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "D"}}
LONG_NAME = "n" * 65

every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(scope="module")
def fan():
    worker, both = toolfan.Worker(), threading.Barrier(2, timeout=30)

    @worker.read
    def echo(input: str):
        """Says it back."""
        return input

    @worker.read
    def fail():
        raise toolfan.ToolError("no luck")

    @worker.read
    def picture(caption: str = ""):
        return [caption, toolfan.Image(PNG)]

    @worker.read
    def document():
        return toolfan.Block(DOCUMENT)

    @worker.read(toolset="crm", name="echo")
    def meet(input: str):
        both.wait()
        return f"crm {input}"

    loose = {"type": "object", "properties": {"tags": {"type": "array"}}, "not": {"const": {}}}
    worker.read(lambda **_: "", name="loose", input_schema=loose, extra={"strict": True})
    worker.read(lambda: "", name=LONG_NAME)
    worker.read(lambda: "", name="2fa")
    with toolfan.local(worker) as client:
        yield client


@every_format
def test_the_official_sdk_takes_every_kind_of_result(fan, format):
    invocations = [{"name": "picture"}, {"name": "fail"}]
    calls = [
        (("echo", {"input": 'say "é"'}), "succeeded"),
        (("echo", {"input": ""}), "succeeded"),
        (("picture", {}), "succeeded"),
        (("document", {}), "succeeded"),
        (("batch_tool", {"invocations": invocations}), "succeeded"),
        (("fail", {}), "failed"),
        (("echo", '{"input": "cut'), "invalid_input"),
        (("nothing", {}), "unknown_tool"),
    ]
    answer = fan.execute(turn(format, *(call for call, _ in calls)))
    assert [result.outcome for result in answer.results] == [outcome for _, outcome in calls]
    validate(format, messages=answer.messages)
    assert answer.messages_json.count(base64.b64encode(PNG).decode()) == 2


@every_format
def test_a_turn_that_was_cut_off_runs_nothing(fan, format):
    answer = fan.execute(turn(format, ("echo", {"input": "hi"}), cut_off=True))
    assert [(result.outcome, result.attempts) for result in answer.results] == [("skipped", 0)]
    validate(format, messages=answer.messages)


def reply(fan, format):
    """To a success with an image, and then a failure."""
    return fan.execute(turn(format, ("picture", {"caption": "Look"}), ("fail", {}))).messages


def test_chat_images_follow_the_last_tool_message(fan):
    *results, images = reply(fan, "openai_chat")
    assert results == [
        {"role": "tool", "tool_call_id": "call_0", "content": "Look"},
        {"role": "tool", "tool_call_id": "call_1", "content": "Error: no luck"},
    ]
    heading, image = images["content"]
    assert images["role"] == "user" and "call_0" in heading["text"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def test_responses_images_stand_in_the_output(fan):
    success, failure = reply(fan, "openai_responses")
    assert [part["type"] for part in success["output"]] == ["input_text", "input_image"]
    assert (failure["call_id"], failure["output"]) == ("call_1", "Error: no luck")


def test_gemini_responses_go_by_name_and_position(fan):
    [content] = reply(fan, "gemini")
    success, failure = (it.function_response for it in gemini.Content.model_validate(content).parts)
    assert (success.id, success.name, success.response) == (None, "picture", {"output": "Look"})
    assert success.parts[0].inline_data.data == PNG
    assert failure.response == {"error": "no luck"}


def test_bedrock_gets_an_images_bytes(fan):
    [message] = reply(fan, "bedrock_converse")
    image = {"image": {"format": "png", "source": {"bytes": PNG}}}
    assert [block["toolResult"] for block in message["content"]] == [
        {"toolUseId": "call_0", "content": [{"text": "Look"}, image]},
        {"toolUseId": "call_1", "content": [{"text": "no luck"}], "status": "error"},
    ]


def test_free_text_and_a_programs_calls_get_their_own_kind_of_answer(fan):
    caller = {"type": "program", "caller_id": "call_p"}
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "echo", "input": "SELECT {"}
    program = {"type": "function_call", "call_id": "b", "name": "picture", "caller": caller}
    messages = fan.execute({"status": "completed", "output": [custom, program]}).messages
    validate("openai_responses", messages=messages)
    assert messages[0] == {"type": "custom_tool_call_output", "call_id": "a", "output": "SELECT {"}
    assert messages[1]["caller"] == caller and "image omitted" in messages[1]["output"]


def test_a_namespace_routes_calls_and_does_not_order_them(fan):
    response = turn("openai_responses", *[("echo", {"input": "hi"})] * 3)
    for call, namespace in zip(response["output"], ["crm", "crm", "other"], strict=True):
        call["namespace"] = namespace
    assert [result.text for result in fan.execute(response).results] == ["crm hi", "crm hi", "hi"]
    results = fan.execute(response, allowed_tools=["crm/echo"]).results
    assert [result.outcome for result in results] == ["succeeded", "succeeded", "unknown_tool"]


def test_a_format_that_does_not_match_is_refused(fan):
    with pytest.raises(toolfan.Refused, match="Gemini's format, not OpenAI Chat's"):
        fan.execute(turn("gemini", ("fail", {})), format="openai_chat")


@every_format
def test_the_official_sdk_takes_the_tool_list(fan, format):
    tools = fan.tools(format=format, batch_tool=True)
    validate(format, tools=tools)
    listed = {name for name in ("echo", "batch_tool", LONG_NAME, "2fa") if name in str(tools)}
    assert listed == {"echo", "batch_tool", LONG_NAME if format == "gemini" else "2fa"}
    assert '"strict": true' not in json.dumps(tools)
    assert fan.tools(format=format, allowed_tools=["nothing"]) == []


def test_openai_gets_a_schema_that_it_takes(fan):
    [tool] = fan.tools(format="openai_responses", allowed_tools=["loose"])
    tags = {"type": "array", "items": {}}
    assert tool["parameters"] == {"type": "object", "properties": {"tags": tags}}


@every_format
def test_validation_notices_a_field_that_the_sdk_does_not_know(fan, format):
    with pytest.raises(Exception, match="novel"):
        validate(format, messages=[reply(fan, format)[0] | {"novel": 1}])
