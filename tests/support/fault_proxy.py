"""An HTTP/2 proxy that makes chosen attempts fail. conformance/failures.toml names the faults."""

import asyncio
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

from h2.errors import ErrorCodes

from .http2 import END, Connection
from .ports import closed_port
from .wire import encode, field

_GRPC = {":status": "200", "content-type": "application/grpc"}
# The server's refusals, as a gRPC code and its text.
_REFUSALS = {
    "invalid": (3, "the request is not valid"),
    "denied": (7, "this is the credential of another role"),
    "full": (8, "the server is at its limit of 1 (max_turns); try again shortly"),
    "draining": (14, "the server is shutting down"),
    "bad token": (16, "the token is not valid"),
}
# These strike once the server has run the turn. The others keep it from the server.
_AFTER_RUNNING = {"cut", "late cut", "restart", "crash", "silence", "502", "504"}
_AFTER_RUNNING |= {"reset", "refused stream", "bare status", "no result"}
_LATE_SECONDS = 1.5
# The numbers of `ServerFrame.calls` and `WorkerFrame.results`.
_WORK_FIELDS = {"call": 2, "result": 3}
_TURN_METHODS = {"ExecuteTurn", "StreamTurn", "FeedTurn", "MultiplexTurns"}


@dataclass
class Attempt:
    """One sending of a turn, or one stream of a worker."""

    method: str
    fault: str | None
    at: float
    # The turn's TurnOptions.
    options: bytes = b""

    @property
    def key(self):
        return field(self.options, 9)

    @property
    def record_id(self):
        return field(self.options, 14)

    @property
    def key_is_new(self):
        return bool(field(self.options, 15))

    @property
    def timeout(self):
        return field(self.options, 3, 1, default=0) + field(self.options, 3, 2, default=0) / 1e9


class FaultProxy:
    """Forwards to `target` while it is entered. Like nginx, it connects anew for each request."""

    def __init__(self, target):
        self.target = target
        # Where the faults `restart` and `other record` lead.
        self.successor = None
        # An iterator of the faults of the next attempts.
        self.faults = iter(())
        self.attempts = []
        # When each DescribeServer came.
        self.described = []
        # The `held_slots` of each hello, in a list for each stream that reached the server.
        self.held_slots = []
        # "call" or "result": the next frame of a worker's stream that holds one is lost. Then None.
        self.drops = None
        self._reserved = ExitStack()
        self.address = self._reserved.enter_context(closed_port())
        self.url = f"http://{self.address}"
        self.env = {"TOOLFAN_SERVER": self.url}
        self._listener = None
        self._connections = []
        self._exchanges = {}
        self._errors = []
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def listen(self):
        async def start():
            self._listener = self._listener or await self._loop.create_server(
                self._accept, *self.address.split(":")
            )

        asyncio.run_coroutine_threadsafe(start(), self._loop).result()

    def strike(self, fault):
        """Makes this fault happen now, to every open stream."""

        async def now():
            if fault == "crash":
                self.crash()
            elif fault == "cut":
                self.cut()
            else:
                for exchange in list(self._exchanges.values()):
                    exchange.fail(fault)

        asyncio.run_coroutine_threadsafe(now(), self._loop).result()

    def cut(self):
        """This and `crash` are for the proxy's own thread. A test calls `strike`."""
        while self._connections:
            self._connections.pop().close()

    def crash(self):
        self.cut()
        if self._listener:
            self._listener.close()
            self._listener = None

    def _accept(self):
        self._connections.append(Connection(self._serve))
        return self._connections[-1]

    def _serve(self, stream, headers):
        exchange = _Exchange(self, stream, headers)
        task = self._loop.create_task(exchange.run())
        self._exchanges[task] = exchange
        task.add_done_callback(lambda done: (self._exchanges.pop(done), done.result()))

    def __enter__(self):
        self._thread.start()
        self.listen()
        return self

    def __exit__(self, *_):
        async def finish():
            await asyncio.gather(*self._exchanges, return_exceptions=True)

        self.strike("crash")
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reserved.close()
        assert not self._errors, f"the proxy itself failed: {self._errors}"


class _Exchange:
    """One request and its response. A multiplexed stream may carry one turn at a time."""

    def __init__(self, proxy, near, headers):
        self._proxy = proxy
        self._near = near
        self._headers = headers
        self._method = headers[":path"].rsplit("/", 1)[1]
        self._is_multiplexed = self._method == "MultiplexTurns"
        self._attempt = None
        self._turn_id = None
        self._fault = None
        self._is_over = False

    async def run(self):
        if self._method == "DescribeServer":
            self._proxy.described.append(time.monotonic())
        elif self._method in {*_TURN_METHODS, "Work"} and not self._is_multiplexed:
            self._begin_attempt()
            if self._fault == "goaway" or (self._fault and self._method == "Work"):
                return self.fail(self._fault)
        host, port = self._proxy.target.rsplit(":", 1)
        try:
            _, upstream = await asyncio.get_running_loop().create_connection(Connection, host, port)
        except OSError:
            return self.fail("502")
        far = upstream.request(self._headers)
        answering = asyncio.create_task(self._pass_responses(far))
        await self._pass_requests(far)
        upstream.close()
        await answering

    def _begin_attempt(self):
        self._fault = next(self._proxy.faults, None)
        self._attempt = Attempt(self._method, self._fault, time.monotonic())
        self._proxy.attempts.append(self._attempt)
        if self._fault == "other record":
            self._proxy.target, self._fault = self._proxy.successor, None

    async def _pass_requests(self, far):
        held_slots = []
        if self._method == "Work":
            self._proxy.held_slots.append(held_slots)
        async for part in self._near:
            is_whole = False
            if part is not END and self._method in _TURN_METHODS:
                is_whole = self._read_turn(part)
            elif part is not END and self._method == "Work" and field(part, 1):
                held_slots.append(field(part, 1, 9, default=0))
            if self._fault and self._fault not in _AFTER_RUNNING:
                if is_whole:
                    self.fail(self._fault)
            elif not self._is_over and not self._drop("result", part):
                far.send(part)

    def _drop(self, kind, part):
        is_frame = self._method == "Work" and isinstance(part, bytes)
        if is_frame and self._proxy.drops == kind and field(part, _WORK_FIELDS[kind]):
            self._proxy.drops = None
            return True
        return False

    def _read_turn(self, message):
        """Notes the options. True if the turn has all arrived with this message."""
        if self._method == "FeedTurn":
            self._attempt.options += field(message, 1)
            return b"message_stop" in field(message, 2)
        if self._is_multiplexed:
            if not field(message, 1):
                return False
            self._begin_attempt()
            self._turn_id = field(message, 1, 1, default=0)
            message = field(message, 1, 2)
        self._attempt.options = field(message, 3)
        return True

    async def _pass_responses(self, far):
        async for part in far:
            # An idle multiplexed stream gets its headers whatever becomes of its turns.
            if not self._is_over and (not self._fault or self._opens_multiplexing(part)):
                if part is not END and not self._drop("call", part):
                    self._near.send(part)
            elif self._fault in _AFTER_RUNNING and self._ends_turn(part):
                if self._fault == "late cut":
                    await asyncio.sleep(_LATE_SECONDS)
                self.fail(self._fault)
            if part is END:
                return
        self.fail("reset" if self._near.has_sent_headers else "502")

    def _opens_multiplexing(self, part):
        return self._is_multiplexed and isinstance(part, dict)

    def _ends_turn(self, part):
        if self._is_multiplexed:
            return part is END or bool(field(part, 1, 2, 5) or field(part, 1, 3))
        return part is END

    def fail(self, fault):
        if self._is_over:
            return
        near, proxy = self._near, self._proxy
        if fault in _REFUSALS and self._turn_id is not None:
            code, text = _REFUSALS[fault]
            self._fault = None
            return near.send(encode({1: {1: self._turn_id, 3: {1: code, 2: text}}}))
        self._is_over = True
        match fault:
            case "cut" | "late cut" | "early cut":
                near.connection.close()
            case "restart":
                proxy.target = proxy.successor
                proxy.cut()
            case "crash":
                proxy.crash()
            case "goaway":
                near.connection.go_away_before(near)
            case "reset":
                near.reset(ErrorCodes.INTERNAL_ERROR)
            case "refused stream":
                near.reset(ErrorCodes.REFUSED_STREAM)
            case "bare status":
                self._end_with(14, "upstream connect error")
            case "no result":
                self._end_with(0, "")
            case "silence":
                pass
            case _ if fault in _REFUSALS:
                # The server marks neither a rejected credential nor a bad hello.
                is_marked = fault not in ("denied", "bad token") and self._method != "Work"
                self._end_with(*_REFUSALS[fault], {"toolfan-refused": "true"} if is_marked else {})
            case _:
                near.send({":status": str(int(fault)), "content-type": "text/html"})
                near.send_body(f"<html><h1>{fault}</h1></html>".encode(), last=True)

    def _end_with(self, code, text, trailers=None):
        status = {"grpc-status": str(code), "grpc-message": text, **(trailers or {})}
        self._near.send(status if self._near.has_sent_headers else _GRPC | status)
