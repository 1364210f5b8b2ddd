"""Each provider's turn, and a check of a request's parts against its official SDK's types."""

import functools
import json
from collections.abc import Iterator

import botocore.session
from botocore.validate import validate_parameters
from google.genai import types as gemini
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolUnionParam
from openai.types.responses import ResponseInputItemParam, ToolParam
from pydantic import TypeAdapter

FORMATS = ["openai_chat", "openai_responses", "gemini", "bedrock_converse"]


def turn(format, *calls, cut_off=False):
    """A whole response. Each call is a name and its input."""
    numbered = [(f"call_{at}", name, arguments) for at, (name, arguments) in enumerate(calls)]
    match format:
        case "openai_chat":
            entries = [
                {"id": id, "type": "function", "function": _function(name, arguments)}
                for id, name, arguments in numbered
            ]
            message = {"role": "assistant", "content": None, "tool_calls": entries}
            reason = "length" if cut_off else "tool_calls"
            return {"choices": [{"finish_reason": reason, "message": message}]}
        case "openai_responses":
            entries = [
                {"type": "function_call", "call_id": id, **_function(name, arguments)}
                for id, name, arguments in numbered
            ]
            return {"status": "incomplete" if cut_off else "completed", "output": entries}
        case "gemini":
            entries = [{"functionCall": {"name": name, "args": args}} for name, args in calls]
            content = {"role": "model", "parts": entries}
            reason = "MAX_TOKENS" if cut_off else "STOP"
            return {"candidates": [{"finishReason": reason, "content": content}]}
    entries = [
        {"toolUse": {"toolUseId": id, "name": name, "input": arguments}}
        for id, name, arguments in numbered
    ]
    output = {"message": {"role": "assistant", "content": entries}}
    return {"stopReason": "max_tokens" if cut_off else "tool_use", "output": output}


def _function(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": name, "arguments": text}


def validate(format, *, messages=(), tools=()):
    """Raises unless the SDK takes these as they are, with no field that it does not know."""
    match format:
        case "openai_chat":
            _fits(ChatCompletionMessageParam, messages)
            _fits(ChatCompletionToolUnionParam, tools)
        case "openai_responses":
            _fits(ResponseInputItemParam, messages)
            _fits(ToolParam, tools)
        case "gemini":
            TypeAdapter(list[gemini.Content]).validate_python(messages)
            TypeAdapter(list[gemini.Tool]).validate_python(tools)
        case "bedrock_converse":
            request = {"modelId": "mock", "messages": list(messages)}
            request |= {"toolConfig": {"tools": tools}} if tools else {}
            validate_parameters(request, _converse_input())


@functools.cache
def _converse_input():
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    return service.operation_model("Converse").input_shape


_adapter = functools.cache(TypeAdapter)


def _fits(kind, values):
    # Pydantic drops unknown fields, and checks an `Iterable` only as it is read.
    for value in values:
        assert _read_out(_adapter(kind).validate_python(value)) == value, value


def _read_out(value):
    if isinstance(value, dict):
        return {key: _read_out(item) for key, item in value.items()}
    return [_read_out(item) for item in value] if isinstance(value, list | Iterator) else value
