"""A Python function as a tool: its definition, and how to call it with JSON input."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from ._content import as_blocks
from ._endpoint import reject_unknown
from ._options import set_duration
from .v1 import tool_pb2


class ToolOptions(TypedDict, total=False):
    """What a function's signature and docstring do not say. docs/python.md explains each."""

    name: str
    description: str
    input_schema: Mapping[str, Any]
    timeout: float | None
    resources: Mapping[str, str | Sequence[str] | None]
    toolset: str
    stateful: bool
    hedge: bool
    extra: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Tool:
    """`invoke` takes the input's JSON text. Unless `is_async`, it may block."""

    definition: dict[str, Any]
    invoke: Callable[[str], Any]
    is_async: bool


def definition(function: object) -> dict[str, Any]:
    """The Anthropic definition of a function, for listing a `local=` tool to the model."""
    return read_tool(function, {}).definition


def read_tool(function: Any, options: ToolOptions) -> Tool:
    reject_unknown(options.keys() - ToolOptions.__optional_keys__)
    is_beta_tool = hasattr(function, "to_dict") and hasattr(function, "call")
    tool = _read_beta_tool(function) if is_beta_tool else _read_function(function)
    fields = tool.definition
    fields.update(options.get("extra", {}))
    fields.update(
        {k: v for k, v in options.items() if k in ("name", "description", "input_schema")}
    )
    return tool


def _read_beta_tool(tool: Any) -> Tool:
    def invoke(input_json: str) -> object:
        return as_blocks(tool.call(json.loads(input_json)))

    async def invoke_async(input_json: str) -> object:
        return as_blocks(await tool.call(json.loads(input_json)))

    is_async = inspect.iscoroutinefunction(tool.call)
    return Tool(dict(tool.to_dict()), invoke_async if is_async else invoke, is_async)


class _WithoutTitles(GenerateJsonSchema):
    """A title that repeats a parameter's name only costs tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _read_function(function: Any) -> Tool:
    named = function.func if isinstance(function, functools.partial) else function
    if not inspect.isroutine(named):
        raise TypeError(f"a tool must be a function, a method or a @beta_tool, not {function!r}")
    name = named.__name__
    if named is not function and function.keywords:
        bound = ", ".join(function.keywords)
        raise TypeError(f"{name}: bind {bound} by position, or the model could override it")
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"{name}: the model names its arguments, so it cannot fill {parameter}")
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(function)
        schema = adapter.json_schema(schema_generator=_WithoutTitles)
    except PydanticUserError as error:
        raise TypeError(f"{name}: a parameter's type has no JSON schema: {error}") from error

    properties = schema.setdefault("properties", {})
    doc = docstring_parser.parse(inspect.getdoc(named) or "")
    for documented in doc.params:
        if documented.description and documented.arg_name in properties:
            properties[documented.arg_name].setdefault("description", documented.description)
    description = "\n\n".join(filter(None, [doc.short_description, doc.long_description]))
    return Tool(
        {"name": name, "description": description, "input_schema": schema},
        # A function's validator parses the arguments and then calls it.
        adapter.validator.validate_json,
        inspect.iscoroutinefunction(function),
    )


def declare(tool: Tool, options: ToolOptions, *, is_write: bool) -> tool_pb2.Tool:
    """The tool as a worker's hello lists it."""
    extra = dict(tool.definition)
    schema = extra.pop("input_schema", {})
    declared = tool_pb2.Tool(
        name=extra.pop("name"),
        description=extra.pop("description", ""),
        input_schema_json=json.dumps(schema) if schema else "",
        extra_json=json.dumps(extra) if extra and schema else "",
        effect=tool_pb2.EFFECT_WRITE if is_write else tool_pb2.EFFECT_READ,
        toolset=options.get("toolset", ""),
        stateful=options.get("stateful", False),
        hedge=options.get("hedge", False),
    )
    if (timeout := options.get("timeout")) is not None:
        set_duration(declared.timeout, timeout)
    for scope, keys in options.get("resources", {}).items():
        for key in [keys] if keys is None or isinstance(keys, str) else keys:
            declared.resources.add(scope=scope, key_pointer=_pointer(key, schema, declared.name))
    return declared


def _pointer(key: str | None, schema: Mapping[str, Any], tool: str) -> str:
    if not key or key.startswith("/"):
        return key or ""
    if schema.get("additionalProperties") is False and key not in schema.get("properties", {}):
        raise ValueError(f"{tool}: resources names {key!r}, which is not one of its parameters")
    return "/" + key.replace("~", "~0").replace("/", "~1")
