"""One setup's processes."""

import os
import signal
import subprocess
import threading
from contextlib import suppress
from tempfile import TemporaryFile
from typing import NoReturn, Self

from .groups import Command

LONGEST_LIFE = 1800
EXIT_WAIT = 10


class SetupFailed(Exception):
    pass


class Running:
    """In a process group of its own, so that nothing of it outlives it."""

    def __init__(self, name: str, command: Command) -> None:
        self.name = name
        self._errors = TemporaryFile("w+")  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._errors, text=True, process_group=0
        )
        self._watchdog = threading.Timer(LONGEST_LIFE, self._kill)
        self._watchdog.start()

    def measure(self, load: str) -> str:
        """Has the setup measure one window of a load, and returns its line of figures."""
        with suppress(BrokenPipeError):
            print(load, file=self._process.stdin, flush=True)
        return self._process.stdout.readline() or self._fail()

    def finish(self) -> list[str]:
        """The lines of a setup that needs no pacing."""
        output, _ = self._process.communicate()
        return self._fail() if self._process.returncode else output.splitlines()

    def _fail(self) -> NoReturn:
        self._errors.seek(0)
        raise SetupFailed(f"{self.name}: {self._errors.read()}")

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._watchdog.cancel()
        # The end of its input lets it remove its files.
        with suppress(BrokenPipeError, subprocess.TimeoutExpired):
            self._process.stdin.close()
            self._process.wait(EXIT_WAIT)
        self._kill()
        self._process.wait()
        self._errors.close()
