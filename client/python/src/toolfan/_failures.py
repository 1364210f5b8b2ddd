"""What the model is told about an exception. Its text may hold secrets, so it goes to the log."""

import inspect
import logging
import secrets
import traceback
from collections.abc import AsyncIterable, Awaitable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ContextDecorator

from pydantic import ValidationError

from ._errors import OutcomeUnknown, ToolError
from ._signature import is_installed, package_of

log = logging.getLogger("toolfan")

# The errors whose text other frameworks mean for the model, as (package, class).
_FOR_THE_MODEL = {
    ("anthropic", "ToolError"),
    ("fastmcp", "ToolError"),
    ("mcp", "ToolError"),
    ("langchain_core", "ToolException"),
    ("pydantic_ai", "ModelRetry"),
}
# Such a value stands for work that is still to be done.
_UNFINISHED = (Awaitable, AsyncIterable, Future, ContextDecorator, AbstractAsyncContextManager)


class Unwritable(Exception):
    """The tool ran, but a value in its result has no JSON. `__cause__` may hold the reason."""

    def __init__(self, value: object, problem: str = "has no JSON form") -> None:
        kind = type(value)
        name = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
        super().__init__(f"a value of type {name} {problem}")
        self.is_unfinished = isinstance(value, _UNFINISHED)


def report_error(tool: str, error: BaseException, *, reveal: bool, is_write: bool) -> str:
    """The text for the model. Unless the tool wrote it, the error is logged under an id."""
    if (text := _meant_for_model(error)) is not None:
        return text
    error_id, full_text = secrets.token_hex(6), _full_text(error)
    log.warning("the tool %s failed (error id %s): %s", tool, error_id, full_text, exc_info=error)
    if isinstance(error, Unwritable):
        cause = f": {_full_text(error.__cause__)}" if reveal and error.__cause__ else ""
        advice = " It took effect, so do not repeat it." if is_write else ""
        if is_write and error.is_unfinished:
            advice = " Part of its work may not have run, so check before repeating it."
        return (
            f"The call ran, but its result cannot be sent: {error}{cause} "
            f"(error id {error_id}).{advice}"
        )
    if reveal:
        return full_text
    return (
        f"The tool failed with {type(error).__name__} (error id {error_id}). "
        "The details are in the application's log."
    )


def is_in_doubt(error: BaseException) -> bool:
    """Whether the tool said that it cannot tell if its work took effect."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_in_doubt, error.exceptions))
    return isinstance(error, OutcomeUnknown)


def validation_text(error: ValidationError) -> str:
    """Each field and what is wrong with it, without pydantic's links and its copy of the input."""
    problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
    return f"ValidationError: {'; '.join(problems)}"


def library_failure_in(error: ValidationError) -> BaseException | None:
    """A `ValueError` from an installed package that a validator called, such as an HTTP client.

    Pydantic reports it, with its text, as it does the validator's own verdict.
    """
    for problem in error.errors():
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, BaseException) and _meant_for_model(cause) is None:
            frames = [frame for frame, _ in traceback.walk_tb(cause.__traceback__)]
            packages = [package_of(frame.f_globals.get("__name__")) for frame in frames]
            callers = [package for package in packages if package != "pydantic"]
            if (
                callers
                and packages[-1] not in (callers[0], "pydantic")
                and is_installed(frames[-1].f_code)
            ):
                return cause
    return None


def _meant_for_model(error: BaseException) -> str | None:
    if isinstance(error, BaseExceptionGroup):
        # A task group wraps whatever its tasks raise.
        texts = [_meant_for_model(inner) for inner in error.exceptions]
        return None if None in texts else "\n".join(filter(None, texts))
    lineage = {(package_of(cls.__module__), cls.__name__) for cls in inspect.getmro(type(error))}
    return _text(error) if isinstance(error, ToolError) or lineage & _FOR_THE_MODEL else None


def _full_text(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return validation_text(error)
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        # The call must be answered even if the error's own `__str__` is broken.
        return "(the error has no text)"
