"""A caller and a worker without an SDK, by the field numbers in proto/."""

import json
import queue

import grpc

from support.process import PATIENCE
from support.wire import encode, field, repeated

SUCCEEDED = 1
_WRITE = 2


def connect(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def ask(address, method, fields):
    with connect(address) as channel:
        call = channel.unary_unary(f"/toolfan.v1.{method}")
        return call(encode(fields), timeout=PATIENCE, wait_for_ready=True)


def record_id(address):
    return field(ask(address, "ExecutorService/DescribeServer", {}), 2).decode()


def is_durable(address):
    return bool(field(ask(address, "ExecutorService/DescribeServer", {}), 4))


def execute(address, calls, key="", record_id=""):
    """The outcome and the text of the turn's last result. The turn is sent once."""
    request = {1: json.dumps(calls), 3: {9: key, 14: record_id}}
    result = field(ask(address, "ExecutorService/ExecuteTurn", request), 2)
    return field(result, 5), field(result, 3, 1).decode()


class RawWorker:
    """Offers the write `wire`, and knows nothing of recalls."""

    def __init__(self, address):
        self._channel, self._outbox = connect(address), queue.SimpleQueue()
        tool = {1: "wire", 2: "Wire money.", 3: '{"type":"object"}', 4: _WRITE}
        self._outbox.put(encode({1: {1: "raw", 2: tool}}))
        work = self._channel.stream_stream("/toolfan.v1.WorkerService/Work")
        self._frames = work(iter(self._outbox.get, None), timeout=2 * PATIENCE)
        next(self._frames)

    def next_call(self):
        return next(call for frame in self._frames for call in repeated(frame, 2))

    def answer(self, call, text):
        self._outbox.put(encode({3: {1: field(call, 1), 2: {1: text}}}))

    def close(self):
        self._channel.close()
        self._outbox.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
