"""A private server for scripts and tests."""

import asyncio
import importlib.metadata
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from ._background import block_on
from ._caller import RETRY_FOR, Caller
from ._client import AsyncClient, Client
from ._endpoint import Endpoint
from ._worker import Worker

_START_SECONDS = 30
_STOP_SECONDS = 5


def local(
    *workers: Worker, multiplex: bool = True, args: Sequence[str] = (), reveal_errors: bool = False
) -> "LocalServer":
    """A server on a free loopback port, with these workers connected to it.

    `with` gives a `Client`, and `async with` an `AsyncClient`. The server ends with the block, or
    with this process however that ends. `args` are further flags for `toolfan serve`.
    `multiplex` and `reveal_errors` go to the client.
    """
    return LocalServer(workers, multiplex, args, reveal_errors)


class LocalServer:
    """While it is entered, other processes can join it with `address` and the two tokens."""

    address: str
    admin_address: str

    def __init__(
        self,
        workers: Sequence[Worker],
        multiplex: bool,
        args: Sequence[str],
        reveal_errors: bool = False,
    ) -> None:
        # Loopback is open to every user of the machine, so even this server wants tokens.
        self.caller_token = secrets.token_hex(16)
        self.worker_token = secrets.token_hex(16)
        self._workers = workers
        self._multiplex = multiplex
        self._args = args
        self._reveal_errors = reveal_errors

    def __enter__(self) -> Client:
        with ExitStack() as stack:
            stack.enter_context(self._server())
            workers = AsyncExitStack()
            stack.callback(block_on, workers.aclose)
            block_on(lambda: self._connect_workers(workers))
            client = stack.enter_context(Client._of(self._caller()))
            self._stack = stack.pop_all()
        return client

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def __aenter__(self) -> AsyncClient:
        async with AsyncExitStack() as stack:
            server = ExitStack()
            stack.push_async_callback(asyncio.to_thread, server.close)
            await asyncio.to_thread(server.enter_context, self._server())
            await self._connect_workers(stack)
            client = await stack.enter_async_context(AsyncClient._of(self._caller()))
            self._async_stack = stack.pop_all()
        return client

    async def __aexit__(self, *_: object) -> None:
        await self._async_stack.aclose()

    def _caller(self) -> Caller:
        return Caller(
            Endpoint(self.address, token=self.caller_token),
            multiplex=self._multiplex,
            retry_for=RETRY_FOR,
            reveal_errors=self._reveal_errors,
        )

    async def _connect_workers(self, stack: AsyncExitStack) -> None:
        for worker in self._workers:
            endpoint = Endpoint(self.address, token=self.worker_token)
            await stack.enter_async_context(_serving(worker, endpoint))

    @contextmanager
    def _server(self) -> Iterator[None]:
        command = [_find_binary(), "serve", "--exit-with-stdin"]
        command += ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", *self._args]
        # Settings meant for a production server must not reach this one.
        env = {name: value for name, value in os.environ.items() if not name.startswith("TOOLFAN_")}
        env.setdefault("RUST_LOG", "warn")
        # Nor must it open the store that a config file names.
        env["TOOLFAN_DATA_DIR"] = ":memory:"
        with tempfile.TemporaryDirectory(prefix="toolfan-") as folder:
            for role, token in (("caller", self.caller_token), ("worker", self.worker_token)):
                Path(folder, role).write_text(token)
                command += [f"--{role}-token-file", str(Path(folder, role))]
            # In a session of its own Ctrl-C does not reach it, so it can still answer a cancel.
            with subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as process:
                try:
                    self.address = _read_address(process, "listening on ")
                    self.admin_address = _read_address(process, "admin on ")
                    yield
                finally:
                    _stop(process)


@asynccontextmanager
async def _serving(worker: Worker, endpoint: Endpoint) -> AsyncIterator[None]:
    session = worker._open(endpoint)
    running = asyncio.create_task(session.run())
    running.add_done_callback(lambda _: session.welcomed.set())
    try:
        await asyncio.wait_for(session.welcomed.wait(), _START_SECONDS)
        if not running.done():
            yield
    finally:
        session.drain()
        await running


def _read_address(process: subprocess.Popen[str], prefix: str) -> str:
    for line in process.stdout or ():
        if line.startswith(prefix):
            return f"http://{line.removeprefix(prefix).strip()}"
    raise RuntimeError(
        f"toolfan serve exited with status {process.wait()}; its reason is on stderr"
    )


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def _find_binary() -> str:
    if path := os.environ.get("TOOLFAN_BIN") or _installed_binary() or shutil.which("toolfan"):
        return path
    raise FileNotFoundError(
        "no toolfan server found: install the wheel that carries it, or set TOOLFAN_BIN"
    )


def _installed_binary() -> str | None:
    """The wheel's own binary, which is not on PATH unless its environment is activated."""
    for distribution in importlib.metadata.distributions(name="toolfan"):
        for file in distribution.files or ():
            if file.name in ("toolfan", "toolfan.exe") and os.path.isfile(file.locate()):
                return str(file.locate())
    return None
