"""The `resources` option: which part of the input says what a call touches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _schemas

Resources = Mapping[str, str | Sequence[str] | None]


def read_resources(
    resources: Resources, schema: Mapping[str, Any], tool: str
) -> Iterator[tuple[str, str]]:
    """Each scope and its pointer.

    Refuses a field that the input lacks, since its calls would not be ordered as meant.
    """
    if not isinstance(resources, Mapping):
        raise TypeError(f'{tool}: resources maps a scope to a parameter, as in {{"files": "path"}}')
    for scope, keys in resources.items():
        for key in [keys] if keys is None or isinstance(keys, str) else keys:
            pointer = key or ""
            if pointer and not pointer.startswith("/"):
                pointer = "/" + pointer.replace("~", "~0").replace("/", "~1")
            if problem := _why_unreachable(pointer, dict(schema)):
                raise ValueError(f"{tool}: resources names {key!r}, {problem}")
            yield scope, pointer


def _why_unreachable(pointer: str, root: _schemas.Schema) -> str | None:
    shapes, parent = _schemas.shapes([root], root), None
    for step in _schemas.pointer_steps(pointer):
        inner = _schemas.shapes(_inside(shapes, step), root)
        if not inner:
            known = ", ".join(name for shape in shapes for name in shape.get("properties", ()))
            choices = f" ({known})" if known else ""
            if parent is None:
                return f"which is not one of its parameters{choices}"
            return f"but {step!r} is not one of the fields of {parent!r}{choices}"
        shapes, parent = inner, step
    return None


def _inside(shapes: list[_schemas.Schema], step: str) -> Iterator[object]:
    lists_fields = any(shape.get("properties") for shape in shapes)
    for shape in shapes:
        if _schemas.allows(shape, "object"):
            yield from _schemas.named_members(shape, step)
            # Where fields are listed, another name is a slip even if the schema would let it in.
            if not lists_fields:
                yield shape.get("additionalProperties", True)
        if step.isdecimal() and _schemas.allows(shape, "array") and "properties" not in shape:
            yield _schemas.item(shape, int(step))
