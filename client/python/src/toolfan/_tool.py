"""A Python function as a tool: its definition, and what it takes to call it with JSON input."""

import copy
import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import docstring_parser

from . import _signature
from ._arguments import Arguments
from ._digits import exact_loads
from ._docstring import describe
from ._endpoint import reject_unknown
from ._injection import Inject, plan_injection
from ._markers import find_mark
from ._options import seconds
from ._resources import Resources, read_resources
from ._schemas import without_properties
from ._sources import Injection


class ToolOptions(TypedDict, total=False):
    """What a function's signature and docstring do not say. docs/python.md explains each."""

    name: str
    description: str
    input_schema: Mapping[str, Any]
    timeout: float | None
    resources: Resources
    toolset: str
    stateful: bool
    hedge: bool
    extra: Mapping[str, Any]
    inject: Inject
    reveal_errors: bool


@dataclass(slots=True)
class Tool:
    """`parse` turns the input's JSON text into the keyword arguments of `function`."""

    definition: dict[str, Any]
    function: Callable[..., Any]
    parse: Callable[[str], dict[str, Any]]
    injection: Injection | None
    # Anthropic's tools return content blocks as plain dicts.
    has_blocks: bool
    is_coroutine: bool
    is_generator: bool
    # The function under any decorators and partials.
    code: Callable[..., Any]


def definition(function: object) -> dict[str, Any]:
    """The Anthropic definition of a function, for listing a `local=` tool to the model."""
    if _has_own_call(function):
        return _read_object(function, {}).definition
    return _Function(function, {}).definition


def read_tool(function: Any, options: ToolOptions) -> Tool:
    reject_unknown(options.keys() - ToolOptions.__optional_keys__)
    if _has_own_call(function):
        return _read_object(function, options)
    return _Function(function, options).tool()


def _is_anthropic_tool(tool: object) -> bool:
    return hasattr(tool, "to_dict") and hasattr(tool, "call")


def _has_own_call(tool: Any) -> bool:
    """False of a `@beta_tool`, whose `call` only validates and then calls its `func`."""
    return _is_anthropic_tool(tool) and not (
        hasattr(tool, "func")
        and _signature.package_of(getattr(tool.call, "__module__", None)) == "anthropic"
    )


def _read_object(tool: Any, options: ToolOptions) -> Tool:
    """An object that reads its own input, such as Anthropic's memory tool."""
    fields = dict(tool.to_dict()) | _overrides(options)
    if options.get("inject"):
        raise TypeError(f"{fields['name']}: inject needs a function, but this tool is an object")
    hidden: list[str] = []
    if hasattr(tool, "func"):
        hidden = [it.name for it in _signature.parameters(tool.func) if _is_marked(it)]
    if hidden and fields.get("input_schema"):
        fields["input_schema"] = without_properties(fields["input_schema"], hidden)

    def parse(input_json: str) -> dict[str, Any]:
        return {"input": {k: v for k, v in exact_loads(input_json).items() if k not in hidden}}

    return _tool(fields, lambda input: tool.call(input), parse, None, tool.call, has_blocks=True)


class _Function:
    """A function, a method, a partial or a `@beta_tool`."""

    def __init__(self, source: Any, options: ToolOptions) -> None:
        self._beta_tool = source if _is_anthropic_tool(source) else None
        self._function = function = source.func if self._beta_tool else source
        self._inject = options.get("inject", {})
        layers = list(_signature.layers(function))
        if not any(map(inspect.isroutine, layers)):
            raise TypeError(f"a tool must be a function, a method or a @beta_tool, not {source!r}")
        named = next(it for it in layers if not isinstance(it, functools.partial))
        self._name: str = getattr(named, "__name__", None) or layers[-1].__name__
        self._docstring = inspect.getdoc(named) or ""

        parameters = self._parameters()
        bound = _signature.bound_keywords(function)
        self._hidden = bound | {it.name for it in parameters if _is_marked(it)} | {*self._inject}
        self._injected = [it for it in parameters if it.name in self._hidden]
        listed = [it for it in parameters if it.name not in self._hidden]
        self._arguments = Arguments(self._name, listed)
        # A partial, or a decorator such as dishka's, takes what it fills out of the signature.
        filled = _signature.signature(layers[-1]).parameters.keys() - {it.name for it in parameters}
        self.definition = self._define(_overrides(options), self._hidden | filled)

    def tool(self) -> Tool:
        function = self._function
        injection = plan_injection(self._name, function, self._injected, self._inject)
        parse = self._arguments.parser(self._hidden)
        has_blocks = self._beta_tool is not None
        return _tool(self.definition, function, parse, injection, function, has_blocks=has_blocks)

    def _parameters(self) -> list[inspect.Parameter]:
        parameters = _signature.parameters(self._function)
        for it in parameters:
            if it.kind in (it.POSITIONAL_ONLY, it.VAR_POSITIONAL):
                spelt = it.replace(annotation=it.empty)
                raise TypeError(
                    f"{self._name}: the model names its arguments, so it cannot fill {spelt}"
                )
        names = {it.name for it in parameters if it.kind is not it.VAR_KEYWORD}
        for name, source in self._inject.items():
            if name not in names:
                raise ValueError(
                    f"{self._name}: inject names {name!r}, which is not one of its parameters"
                )
            if not isinstance(source, str) and not callable(source):
                raise TypeError(
                    f"{self._name}: inject[{name!r}] must be a key of the context, "
                    "or a function of the call"
                )
        return parameters

    def _define(self, overrides: dict[str, Any], undocumented: set[str]) -> dict[str, Any]:
        names: dict[str, str] = {}
        if self._beta_tool:
            fields = _without_docstring(self._beta_tool, self._arguments)
            if fields.get("description"):
                # Its author wrote a description in place of the docstring.
                overrides = {"description": fields["description"]} | overrides
        else:
            fields = {"name": self._name, "description": ""}
            if "input_schema" not in overrides:
                fields["input_schema"], names = self._arguments.schema()
        # A schema given as an option is listed as it is, so the docstring keeps its entries.
        listed = {} if "input_schema" in overrides else fields["input_schema"].get("properties", {})
        properties = listed | {name: listed[key] for name, key in names.items() if key in listed}
        editable = {name: it for name, it in properties.items() if isinstance(it, dict)}
        fields["description"] = describe(self._docstring, editable, undocumented)
        fields |= overrides
        if self._hidden and fields["input_schema"]:
            fields["input_schema"] = without_properties(fields["input_schema"], self._hidden)
        return fields


def _is_marked(parameter: inspect.Parameter) -> bool:
    return find_mark(parameter.annotation, parameter.default) is not None


def _without_docstring(beta_tool: Any, arguments: Arguments) -> dict[str, Any]:
    """Its definition, less what `@beta_tool` took from the docstring, which is not all of it."""
    fields = copy.deepcopy(dict(beta_tool.to_dict()))
    fields["input_schema"] = arguments.corrected(fields["input_schema"])
    parsed = docstring_parser.parse(beta_tool.func.__doc__ or "")
    opening = "\n\n".join(filter(None, [parsed.short_description, parsed.long_description]))
    if fields.get("description") == opening:
        fields["description"] = ""
    properties = fields["input_schema"].get("properties", {})
    for entry in parsed.params:
        listed = properties.get(entry.arg_name)
        if isinstance(listed, dict) and listed.get("description", "") == entry.description:
            listed.pop("description", None)
    return fields


def _overrides(options: ToolOptions) -> dict[str, Any]:
    replaced = {k: v for k, v in options.items() if k in ("name", "description", "input_schema")}
    return {**options.get("extra", {}), **replaced}


def _tool(
    fields: dict[str, Any],
    function: Callable[..., Any],
    parse: Callable[[str], dict[str, Any]],
    injection: Injection | None,
    called: Callable[..., Any],
    *,
    has_blocks: bool,
) -> Tool:
    """`called` is the function whose kind counts: `function` itself, or the one that it calls."""
    code = _signature.innermost(called)
    is_generator = inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code)
    is_coroutine = inspect.iscoroutinefunction(called)
    return Tool(fields, function, parse, injection, has_blocks, is_coroutine, is_generator, code)


@dataclass(frozen=True, slots=True)
class Declaration:
    """A tool as a worker's hello lists it. The core reads these fields."""

    name: str
    description: str
    input_schema_json: str
    extra_json: str
    is_write: bool
    toolset: str
    stateful: bool
    hedge: bool
    timeout: float | None
    resources: list[tuple[str, str]]


def declare(tool: Tool, options: ToolOptions, *, is_write: bool) -> Declaration:
    extra = dict(tool.definition)
    name, schema = extra.pop("name"), extra.pop("input_schema", {})
    timeout = options.get("timeout")
    return Declaration(
        name=name,
        description=extra.pop("description", None) or "",
        input_schema_json=json.dumps(schema) if schema else "",
        extra_json=json.dumps(extra) if extra and schema else "",
        is_write=is_write,
        toolset=options.get("toolset") or "",
        stateful=bool(options.get("stateful")),
        hedge=bool(options.get("hedge")),
        timeout=None if timeout is None else seconds(timeout),
        resources=list(read_resources(options.get("resources", {}), schema, name)),
    )
