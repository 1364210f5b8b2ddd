"""The JSON of whatever a tool returns."""

import base64
import collections
import dataclasses
import datetime
import enum
import importlib
import io
import itertools
import json
import marshal
import math
import os
import subprocess
import sys
import types
import uuid
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, Protocol

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from . import _tables
from ._failures import Unwritable
from ._signature import package_of

# Pydantic writes these as they are. A subclass may hold more, such as pandas' nanoseconds.
_SIMPLE = frozenset(
    {str, int, bool, type(None), Decimal, uuid.UUID}
    | {datetime.datetime, datetime.date, datetime.time, datetime.timedelta}
)
# The methods by which Polars, Arrow, tensors and many API clients give their contents.
_EXPORTS = ("to_dicts", "to_pylist", "as_py", "tolist", "to_dict")
# An iterator may never end, and more items than this cannot fit in a result.
MOST_ITEMS = 1 << 24
_MOST_BYTES = 1 << 26

_encode_surrogates = json.JSONEncoder(separators=(",", ":"), default=to_jsonable_python).encode


class RunningCall(Protocol):
    """What writing a result needs of its call."""

    def _stop_if_unwanted(self) -> None: ...
    def _error_text(self, error: BaseException) -> str: ...


def result_json(value: Any, call: RunningCall) -> str:
    """Reads each lazy iterator in the value once. The call may stop that between two items.

    Raises:
        Unwritable: Something in the value has no JSON.
        Exception: Whatever an iterator raised. That is the tool's own failure.
    """
    if not is_model(type(value)):
        try:
            # A quick proof that it holds only built-in values, since marshal refuses the others.
            # Pydantic would start on an iterator, and lose its items if anything later failed.
            marshal.dumps(value)
            return to_json(value, inf_nan_mode="strings").decode()
        except (ValueError, BufferError):
            pass
    try:
        plain = _Simplifier(call).plain(value)
    except _IteratorFailed as failed:
        raise failed.error from failed.error.__cause__
    except RecursionError:
        raise Unwritable(value, "holds itself, or is nested too deeply") from None
    try:
        return to_json(plain, inf_nan_mode="strings").decode()
    except (PydanticSerializationError, UnicodeError):
        return _encode_surrogates(plain)


def is_model(kind: type) -> bool:
    """Whether it is a pydantic model, or a dataclass of pydantic's."""
    return hasattr(kind, "__pydantic_serializer__")


def read_all(items: Iterable[object], call: RunningCall) -> Iterator[object]:
    iterator = iter(items)
    try:
        for count, item in enumerate(iterator):
            if count == MOST_ITEMS:
                raise Unwritable(items, f"has more than {MOST_ITEMS} items")
            yield item
            call._stop_if_unwanted()
    finally:
        if isinstance(iterator, types.GeneratorType):
            iterator.close()


def read_file(file: Any) -> str:
    """All that is left in a file. Its lines would split binary data at random."""
    data = file.read(_MOST_BYTES + 1)
    # A raw file may give less than it was asked for.
    while len(data) <= _MOST_BYTES and (more := file.read(_MOST_BYTES + 1 - len(data))):
        data += more
    if len(data) > _MOST_BYTES:
        raise Unwritable(file, f"has more than {_MOST_BYTES} bytes")
    return data if isinstance(data, str) else _bytes_text(data)


class _IteratorFailed(BaseException):
    """Carries an iterator's error past the handlers that would blame the value's type."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Simplifier:
    """Turns a value into dicts, lists and simple values."""

    def __init__(self, call: RunningCall) -> None:
        self._call = call

    def plain(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SIMPLE:
            return value
        if kind is float:
            # JSON has no such numbers, and null would hide which it was.
            return value if math.isfinite(value) else json.dumps(value)
        if kind is dict:
            return self._object(value.items())
        if kind is _tables.Fields:
            return self._object(value)
        try:
            if kind is list or kind is tuple:
                return self._list(value)
            return self._model(value) if is_model(kind) else self._convert(value)
        except (Unwritable, RecursionError):
            raise
        except Exception as error:
            raise Unwritable(value, f"failed with {type(error).__name__} as JSON") from error

    def _list(self, items: Any) -> Any:
        # Most long results are rows or models, and those need no visit one by one.
        kinds = set(map(type, items))
        if kinds <= _SIMPLE or (kinds == {dict} and _are_simple_rows(items)):
            return items
        if all(map(is_model, kinds)):
            try:
                return to_jsonable_python(items, fallback=self.plain)
            except Exception as error:
                for model in items:
                    _read_again(model, error)
        return [self.plain(item) for item in items]

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return self.plain(value.value)
        if isinstance(value, BaseException):
            # Its text may hold secrets, also where a tool returns it.
            return self._call._error_text(value)
        if isinstance(value, type):
            raise Unwritable(value)
        if isinstance(value, io.IOBase):
            return read_file(value)
        if isinstance(value, Iterator):
            return self._items(value)
        packages = {package_of(cls.__module__) for cls in kind.__mro__}
        if "pandas" in packages and (simpler := _tables.from_pandas(value)) is not value:
            return self.plain(simpler)
        if "numpy" in packages and _tables.is_numpy_value(value):
            return self.plain(_tables.from_numpy(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return _bytes_text(bytes(value))
        if (fields := _fields(value)) is not None:
            return self._object(fields)
        if isinstance(value, list | tuple | set | frozenset | collections.deque):
            return self.plain(list(value))
        return to_jsonable_python(value, fallback=self._unknown_to_pydantic)

    def _unknown_to_pydantic(self, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, Fraction | collections.UserString | datetime.tzinfo):
            return str(value)
        if isinstance(value, getattr(sys.modules.get("google.protobuf.message"), "Message", ())):
            writer = importlib.import_module("google.protobuf.json_format")
            return writer.MessageToDict(value, preserving_proto_field_name=True)
        for method in _EXPORTS:
            if callable(getattr(type(value), method, None)):
                return self.plain(getattr(value, method)())
        if isinstance(value, Iterable):
            return self._items(value)
        raise Unwritable(value)

    def _model(self, model: Any) -> Any:
        """A pydantic model's own serialisers decide, so that its excluded fields stay out."""
        serializer = model.__pydantic_serializer__
        try:
            return serializer.to_python(model, mode="json", by_alias=True, fallback=self.plain)
        except Exception as error:
            return self.plain(_read_again(model, error))

    def _items(self, items: Iterable[object]) -> list[Any]:
        plain: list[Any] = []
        reader = read_all(items, self._call)
        while True:
            try:
                item = next(reader)
            except StopIteration:
                return plain
            except Exception as error:
                raise _IteratorFailed(error) from None
            plain.append(self.plain(item))

    def _object(self, fields: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key, value in fields:
            name = key if type(key) is str else self._name(key)
            if name in plain:
                # The rows of a join often have two columns of one name.
                name = next(
                    it for n in range(2, len(plain) + 2) if (it := f"{name}_{n}") not in plain
                )
            plain[name] = value if type(value) in _SIMPLE else self.plain(value)
        return plain

    def _name(self, key: object) -> str:
        """As pydantic spells a key, so that it does not matter what else is in the value."""
        if isinstance(key, tuple):
            return ",".join(map(self._name, key))
        plain = to_jsonable_python(self.plain(key))
        return str(plain) if plain is None or isinstance(plain, str) else _encode_surrogates(plain)


def _read_again(model: Any, error: Exception) -> Any:
    """The fields of a model that pydantic could not write as JSON, for a second attempt."""
    if isinstance(error, Unwritable):
        raise error
    fields = model.__pydantic_serializer__.to_python(model, by_alias=True, warnings=False)
    # The second attempt would miss the items that the first one took.
    if _holds_iterator(fields):
        raise _IteratorFailed(error)
    return fields


def _are_simple_rows(rows: list[dict[object, object]]) -> bool:
    cells = itertools.chain.from_iterable(map(dict.values, rows))
    names = set().union(*rows)
    return set(map(type, cells)) - {float} <= _SIMPLE and set(map(type, names)) <= {str}


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a mapping, a database row or a record."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if any(cls.__module__ == "sqlite3" and cls.__name__ == "Row" for cls in kind.__mro__):
        return zip(value.keys(), value, strict=True)
    if isinstance(value, types.SimpleNamespace):
        return vars(value).items()
    # The command and the request are left out of these two, since they often hold a key.
    if isinstance(value, subprocess.CompletedProcess):
        return [(name, getattr(value, name)) for name in ("returncode", "stdout", "stderr")]
    if hasattr(kind, "raise_for_status") and hasattr(value, "status_code"):  # requests, httpx
        return [("status", value.status_code), ("body", value.content)]
    if hasattr(kind, "_mapping") and hasattr(kind, "_fields"):  # SQLAlchemy's Row
        return zip(value._fields, value, strict=True)
    if hasattr(kind, "__mapper__"):  # An object of SQLAlchemy's ORM
        names = [column.key for column in kind.__mapper__.column_attrs]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):  # msgspec
        names = kind.__struct_fields__
    elif hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1
        return dict(value.dict(by_alias=True)).items()
    elif hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        return [(key, value[key]) for key in value.keys()]  # noqa: SIM118
    else:
        return None
    return [(name, getattr(value, name)) for name in names]


def _bytes_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return base64.urlsafe_b64encode(data).decode()


def _holds_iterator(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_iterator, value.values()))
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return any(map(_holds_iterator, value))
    return isinstance(value, Iterator)
