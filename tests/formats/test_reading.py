"""Turns that a provider did not write, or wrote in an unusual way."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toolfan
from formats.providers import FORMATS, turn, validate
from support.mock_anthropic import message, tool_use

# One call to `refund`, as each framework's own classes write it, without nulls and usage figures.
SHAPES = json.loads((Path(__file__).parent / "framework_shapes.json").read_text())

REFUND = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
TEXT = {"type": "text", "text": "On it."}
AGNO_CALL = {"tool_name": "refund", "tool_args": {}}
HIDDEN_CALLS = [
    {"parts": [{"part_kind": "tool-call", "tool_name": "refund", "args": {}, "tool_call_id": "1"}]},
    {"role": "assistant", "content": "", "toolInvocations": [{"toolName": "refund", "args": {}}]},
    {"role": "assistant", "content": [{"type": "tool-refund", "toolCallId": "c1", "input": {}}]},
    {"type": "ai", "content": "", "tool_calls": [], "invalid_tool_calls": [{"name": "refund"}]},
    {"content": "", "additional_kwargs": {"tool_calls": [REFUND]}},
    {"choices": [{"finishReason": "stop", "message": {"content": "", "toolCalls": [REFUND]}}]},
    {"stop_reason": "tool_use", "content": [{"type": "act", "what": "refund"}]},
    {"message": {"role": "assistant", "content": "Let me"}, "done": False},
    [{"type": "agent.custom_tool_use", "id": "a", "name": "refund", "input": {}}],
    message(tool_use("refund"), tool_use("refund") | {"type": "client_tool_use"}),
    {"choices": [{"finish_reason": "tool_calls", "message": {"content": "<tool_call>refund"}}]},
    message(TEXT, stop_reason="tool_use"),
    {"content": [TEXT], "finishReason": "tool-calls"},
    {"role": "assistant", "content": "", "finish_reason": "stop", "tools": [AGNO_CALL]},
    message(TEXT) | {"tools": [AGNO_CALL]},
    [TEXT | {"toolCalls": [{"id": "c1"}]}],
    message({"type": "server_tool_use", "toolCalls": [REFUND]}),
    {"object": "response", "status": "in_progress", "output": []},
    {"object": "chat.completion.chunk", "choices": []},
]

# A structured answer, which has the fields of a call.
PUMP = {"name": "Pump", "parameters": {"volts": 12}}
ANSWER = {"role": "assistant", "content": json.dumps(PUMP)}
OUTPUT = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]}
RESPONSE = {"object": "response", "status": "completed", "output": [OUTPUT]}
CANDIDATE = {"finishReason": "STOP", "content": {"role": "model", "parts": [{"text": "A"}]}}
FIELDS = {"name": {"type": "string"}, "input": {"type": "string"}}
HOSTED = {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {}, "id": "a"}}
LAST_ANSWERS = [
    RESPONSE | {"text": {"format": {"schema": {"properties": FIELDS, "examples": [PUMP]}}}},
    RESPONSE | {"prompt": {"id": "p", "variables": PUMP}, "tools": [PUMP], "metadata": PUMP},
    RESPONSE | {"output_parsed": PUMP},
    RESPONSE | {"output": [OUTPUT | {"content": [{"type": "output_text", "parsed": PUMP}]}]},
    {"choices": [{"finish_reason": "stop", "message": ANSWER | {"parsed": PUMP}}]},
    {"choices": [{"message": ANSWER}], "response_format": {"properties": FIELDS}},
    {"candidates": [CANDIDATE], "parsed": [PUMP]},
    {"candidates": [CANDIDATE | {"content": {"role": "model", "parts": [HOSTED]}}]},
    message(TEXT | {"parsed_output": PUMP}) | {"parsed_output": PUMP},
    message({"type": "novel_tool_use", "id": "srvtoolu_1", "name": "look", "input": {}}),
    ANSWER | {"parsed": PUMP},
    ANSWER | {"extra_content": {"google": {"thought_signature": "abc"}}},
    ANSWER | {"provider_specific_fields": {"citations": None}},
    {"stopReason": "tool_use", "output": {"message": {"content": [{"text": "Done."}]}}},
]


@pytest.fixture(scope="module")
def fan():
    worker = toolfan.Worker()
    worker.write(lambda **_: "refunded", name="refund")
    with toolfan.local(worker) as client:
        yield client


def outcomes(fan, response):
    return [result.outcome for result in fan.execute(response).results]


@pytest.mark.parametrize("name", SHAPES)
def test_a_frameworks_call_is_answered_or_refused(fan, name):
    try:
        assert outcomes(fan, SHAPES[name]) == ["succeeded"]
    except toolfan.Refused as refusal:
        assert refusal.code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("shape", HIDDEN_CALLS, ids=range(len(HIDDEN_CALLS)))
def test_a_foreign_shape_is_refused_with_its_place(fan, shape):
    with pytest.raises(toolfan.Refused, match=r"(\w|\]): .*(format|chunk|content block|finished)"):
        fan.execute(shape)


@pytest.mark.parametrize("shape", LAST_ANSWERS, ids=range(len(LAST_ANSWERS)))
def test_a_providers_last_answer_has_no_calls(fan, shape):
    assert fan.execute(shape).messages == []


def word(*usual):
    return st.sampled_from(usual) | st.from_regex("x[a-z]{1,8}", fullmatch=True)


@st.composite
def foreign_turns(draw):
    """A call in no provider's form, somewhere in a message that may have a stop reason."""
    name, arguments = draw(st.sampled_from([("name", "input"), ("toolName", "args")]))
    call = {"id": "c1", name: "refund", arguments: {"order": 1}}
    if draw(st.booleans()):
        call["type"] = draw(word("agent.custom", "client")) + draw(word("_tool_use", "_tool_call"))
    key = draw(word("tools", "toolCalls", "items", "metadata", "instructions"))
    places = [{"content": [TEXT, call]}, {"content": [TEXT | {key: [call]}]}]
    places += [{"content": content, key: [call]} for content in ("", [TEXT])]
    reasons = st.dictionaries(
        st.sampled_from(["stop_reason", "finish_reason", "finishReason", "done_reason"]),
        st.sampled_from(["stop", "end_turn", "tool_use", "tool-calls", "length"]),
        max_size=1,
    )
    return {"role": "assistant", **draw(st.sampled_from(places)), **draw(reasons)}


@settings(max_examples=500, deadline=None, database=None)
@given(shape=foreign_turns())
def test_no_tag_or_stop_reason_hides_a_foreign_call(fan, shape):
    with pytest.raises(toolfan.Refused):
        fan.execute(shape)


@pytest.mark.parametrize(
    "events",
    [
        [{"object": "chat.completion.chunk", "choices": [{"delta": {"tool_calls": [REFUND]}}]}],
        [{"type": "response.created"}, {"type": "response.output_item.done", "item": {}}],
        SHAPES["vercel.fullStream"],
        [],
    ],
    ids=["chat", "responses", "vercel", "used up"],
)
def test_a_stream_that_is_not_anthropics_is_refused(fan, events):
    with pytest.raises(toolfan.Refused, match="Anthropic"):
        fan.feed(iter(events)).result()


def chat(calls, **choice):
    return {"choices": [{"message": {"role": "assistant", "tool_calls": calls}, **choice}]}


def ollama(reason):
    return {"message": {"tool_calls": [REFUND]}, "done": True, "done_reason": reason}


def test_whole_calls_run_under_every_reason_that_means_complete(fan):
    responses = [
        message(tool_use("refund")) | {"stop_reason": "end_turn"},
        turn("bedrock_converse", ("refund", {})) | {"stopReason": "end_turn"},
        *(chat([REFUND], finish_reason=it) for it in ("", "tool_call", "TOOL_CALL", "eos")),
        *(chat([REFUND], finish_reason=it) for it in ("tool-calls", "toolCalls", "endTurn")),
        # vLLM names the token that ended the message.
        *(chat([REFUND], finish_reason=it, stop_reason=2) for it in ("", "tool_calls")),
        chat([REFUND], finish_reason="tool_calls", native_finish_reason="completed"),
        ollama("stop"),
    ]
    assert [outcomes(fan, response) for response in responses] == [["succeeded"]] * len(responses)


def test_a_fed_turn_runs_under_end_turn(fan):
    events = [
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": tool_use("refund")},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ]
    assert [result.text for result in fan.feed(iter(events)).result().results] == ["refunded"]


@pytest.mark.parametrize(
    "response",
    [
        ollama("length"),
        chat([REFUND], finish_reason="tool_calls", native_finish_reason="max_output_tokens"),
        chat([REFUND], finish_reason="model_length"),
        chat([REFUND], finish_reason="", stop_reason="max_tokens"),
        chat([REFUND], finish_reason="stop", stop_reason="max_tokens"),
        {"role": "assistant", "tool_calls": [REFUND], "stop_reason": "max_tokens"},
        {"role": "assistant", "content": [tool_use("refund")], "finish_reason": "length"},
    ],
    ids=["ollama", "openrouter", "mistral", "blank", "second", "chat message", "blocks"],
)
def test_calls_that_were_cut_off_are_skipped(fan, response):
    (result,) = fan.execute(response).results
    assert result.outcome == "skipped"
    assert "cut off" in result.text


def test_the_calls_in_a_chunk_of_ollamas_stream_are_skipped(fan):
    assert outcomes(fan, {"message": {"tool_calls": [REFUND]}, "done": False}) == ["skipped"]


@pytest.mark.parametrize("name", ["", None])
@pytest.mark.parametrize("format", ["anthropic", *FORMATS])
def test_a_blank_name_is_one_unknown_tool(fan, format, name):
    response = turn(format, ("refund", {}), (name, {}))
    if format == "anthropic":
        response = message(tool_use("refund"), tool_use("") | {"name": name})
    answer = fan.execute(response)
    assert [result.outcome for result in answer.results] == ["succeeded", "unknown_tool"]
    validate(format, messages=answer.messages)
    assert '"name":""' not in answer.messages_json


def test_hosted_items_are_passed_over(fan):
    response = turn("openai_responses", ("refund", {}))
    hosted = [
        {"type": "multi_agent_call", "call_id": "m", "action": "spawn_agent", "arguments": "{}"},
        {"type": "agent_message", "id": "a", "content": [{"type": "encrypted_content"}]},
    ]
    assert outcomes(fan, response | {"output": hosted + response["output"]}) == ["succeeded"]
    assert outcomes(fan, response | {"output": hosted}) == []
