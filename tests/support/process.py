"""A child process whose output a test can wait for."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Only a failing test waits this long.
PATIENCE = 30


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


class Process:
    """Starts at once, and is killed when its `with` ends. `env` adds to the test's own."""

    def __init__(self, *command, env=None, cwd=None):
        # How long to wait for a line of stdout.
        self.patience = PATIENCE
        self.lines = []
        self.error_lines = []
        self._taken = 0
        self._changed = threading.Condition()
        self._stdout_open = True
        self.popen = subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self._readers = [
            threading.Thread(target=read, daemon=True)
            for read in (self._read_stdout, self._read_stderr)
        ]
        for reader in self._readers:
            reader.start()

    @property
    def stderr(self):
        return "".join(self.error_lines)

    def send(self, line):
        self.popen.stdin.write(line + "\n")
        self.popen.stdin.flush()

    def next_line(self):
        """The first line of stdout that this method has not returned yet."""
        self._await(lambda: len(self.lines) > self._taken, "another line")
        self._taken += 1
        return self.lines[self._taken - 1]

    def expect(self, prefix):
        """Waits for a line of stdout that starts with `prefix`, and returns its rest."""

        def find():
            return next((line for line in self.lines if line.startswith(prefix)), None)

        return self._await(find, repr(prefix)).removeprefix(prefix)

    def wait(self, timeout=PATIENCE):
        """The exit status, once all output is read."""
        status = self.popen.wait(timeout)
        for reader in self._readers:
            reader.join(timeout)
        return status

    def finish(self):
        """Closes stdin and returns the exit status."""
        self.popen.stdin.close()
        return self.wait()

    def terminate(self):
        self.popen.terminate()

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.popen.stdin.close()

    def _await(self, condition, what):
        with self._changed:
            self._changed.wait_for(lambda: condition() or not self._stdout_open, self.patience)
            found = condition()
        assert found, f"{self.popen.args} did not print {what}: {self.lines[-5:]}\n{self.stderr}"
        return found

    def _read_stdout(self):
        with self.popen.stdout as stdout:
            for line in stdout:
                with self._changed:
                    self.lines.append(line.removesuffix("\n"))
                    self._changed.notify_all()
        with self._changed:
            self._stdout_open = False
            self._changed.notify_all()

    def _read_stderr(self):
        with self.popen.stderr as stderr:
            for line in stderr:
                self.error_lines.append(line)
                sys.stderr.write(line)
