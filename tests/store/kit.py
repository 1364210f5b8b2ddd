"""What the tests of the store share."""

import asyncio
import io
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal

import PIL.Image

import toolfan
from support.nats import Nats
from support.ports import closed_port
from support.process import PATIENCE, wait_until
from support.scene import sample, turn
from support.server import BINARY, Server


def png():
    file = io.BytesIO()
    PIL.Image.new("RGB", (8, 8), "red").save(file, "PNG")
    return file.getvalue()


def receipt(to, size=0):
    return f"paid {to}".ljust(size, ".")


class Bank:
    """An SDK worker, and its own list of the writes that it began."""

    def __init__(self, url, **options):
        self.runs, self.calls = [], []
        self.gate = threading.Event()
        self.worker = toolfan.Worker(url, name="bank", **options)
        self.worker.read(self.look, self.watch)
        self.worker.write(self.pay, self.decline, self.lose, self.hold)

    async def look(self) -> str:
        """Read something."""
        return "seen"

    async def watch(self) -> str:
        """Read something once the gate is open."""
        self.calls.append(toolfan.current_call())
        await self._opened()
        return "seen"

    async def pay(self, to: str = "", size: int = 0, memo: object = None) -> str:
        """Succeed, with a receipt of at least `size` bytes."""
        self._begin(to)
        return receipt(to, size)

    async def decline(self, to: str = "") -> str:
        """Fail."""
        self._begin(to)
        raise toolfan.ToolError(f"declined {to}")

    async def lose(self, to: str = "") -> str:
        """End in doubt."""
        self._begin(to)
        raise toolfan.OutcomeUnknown(f"no word of {to}")

    async def hold(self, to: str = "", then: str = "pay") -> object:
        """End once the gate is open, whatever the deadline: with `pay`, `decline` or `show`."""
        self._begin(to)
        await self._opened()
        if then == "decline":
            raise toolfan.ToolError(f"declined {to}")
        return toolfan.Image(png()) if then == "show" else receipt(to)

    @contextmanager
    def serving(self):
        """Ends without a drain, which would wait for a server that a test has killed."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(self.worker.serve())

        def run():
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)

        (thread := threading.Thread(target=run, daemon=True)).start()
        try:
            yield
        finally:
            self.gate.set()
            loop.call_soon_threadsafe(task.cancel)
            thread.join(PATIENCE)
            loop.close()

    def await_run(self, to):
        wait_until(lambda: to in self.runs, f"the write to {to}")

    def _begin(self, to):
        self.calls.append(toolfan.current_call())
        self.runs.append(to)

    async def _opened(self):
        while not self.gate.is_set():
            await asyncio.sleep(0.01)


class Site(ExitStack):
    """A store, and the servers, workers and clients on it. They all end with its `with`."""

    def __init__(self, kind, folder, *nats_flags, **nats_options):
        super().__init__()
        self.folder = folder / "data"
        if kind == "nats":
            self.nats = self.enter_context(Nats(self.folder, *nats_flags, **nats_options))
            self.flags = ["--nats", f"nats://{self.nats.address}"]
        else:
            self.flags = ["--data-dir", self.folder]
        self.address = self.enter_context(closed_port())
        self.url = f"http://{self.address}"

    def serve(self, *flags, **options):
        """Starts the server at `url`."""
        self.server = self.replica(*flags, listen=self.address, **options)
        return self.server

    def replica(self, *flags, **options):
        return self.enter_context(Server(*self.flags, *flags, **options))

    def start(self, *flags):
        """Starts the server with a worker, and returns a client and that worker."""
        self.serve(*flags)
        return self.client(), self.bank()

    def restart(self, *flags):
        self.server.kill()
        self.serve(*flags)

    def bank(self, server=None, **options):
        server = server or self.server
        bank = Bank(server.url, **options)
        before = sample(server, "toolfan_workers")
        self.enter_context(bank.serving())
        wait_until(lambda: sample(server, "toolfan_workers") > before, "the worker")
        return bank

    def client(self, server=None, **options):
        return toolfan.Client(server.url if server else self.url, **options)

    def cli(self, *arguments):
        return run(*arguments, "--server", self.url)

    def rows(self, *flags):
        """What `toolfan writes --json` prints."""
        done = self.cli("writes", "--json", *flags)
        assert done.returncode == 0, done.stderr
        return [json.loads(line, parse_float=Decimal) for line in done.stdout.split("\n")[:-1]]

    def payees(self, *flags):
        return [row["input"]["to"] for row in self.rows(*flags)]


def run(*arguments, command=(BINARY,), **options):
    return subprocess.run(
        [*command, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )


def send(fan, tool, to, given=None, **options):
    """The result of a turn of one write, whose key is `to`."""
    calls = turn((tool, {"to": to, **(given or {})}))
    (result,) = fan.execute(calls, **{"idempotency_key": to, **options}).results
    return result


def abandon(fan, bank, to, given=None, **options):
    """Leaves a `hold` in doubt and running, by cancelling its turn once it has begun."""
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send, fan, "hold", to, given, **options)
        bank.await_run(to)
        assert fan.cancel(idempotency_key=to)
    assert sent.result().may_have_taken_effect
    wait_until(lambda: bank.calls[-1].cancelled, "the stop signal")


def look(fan):
    return fan.execute(turn("look")).results[0].text


def pay_many(fan, names, **given):
    """One turn with a write to each name, all at once."""
    calls = turn(*(("pay", {"to": name, **given}) for name in names))
    assert {it.outcome for it in fan.execute(calls, policy="parallel").results} == {"succeeded"}


def await_row(fan, **wanted):
    """The ledger's only row, once it has these values."""

    def find():
        rows = fan.writes()
        assert len(rows) <= 1
        return next(
            (row for row in rows if all(getattr(row, k) == wanted[k] for k in wanted)), None
        )

    return wait_until(find, f"a row with {wanted}")


def contents(folder):
    """Without empty files, since SQLite creates its log whenever it opens a database."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.stat().st_size}
