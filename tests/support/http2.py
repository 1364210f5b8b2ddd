"""Both ends of a gRPC connection, with the control over frames that a faulty proxy needs.

It never waits for a flow-control window, so it is only for small messages.
"""

import asyncio
from contextlib import suppress

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import StreamClosedError
from hyperframe.frame import GoAwayFrame

# What a stream yields once its peer has finished sending.
END = object()


class Stream:
    """Iterating gives dicts of headers, the bytes of messages, and END. A reset ends that."""

    def __init__(self, connection, number):
        self.connection = connection
        self.number = number
        self.has_sent_headers = False
        self._arrived = asyncio.Queue()
        self._partial = b""

    def __aiter__(self):
        return self

    async def __anext__(self):
        part = await self._arrived.get()
        if part is None:
            self._arrived.put_nowait(None)
            raise StopAsyncIteration
        return part

    def send(self, part):
        """Takes what iterating gives. Headers that hold a gRPC status end the stream."""
        h2 = self.connection.h2
        if isinstance(part, dict):
            self.has_sent_headers = True
            last = "grpc-status" in part
            self.connection.do(h2.send_headers, self.number, list(part.items()), last)
        elif part is END:
            self.send_body(b"", last=True)
        else:
            self.send_body(b"\0" + len(part).to_bytes(4, "big") + part)

    def send_body(self, data, last=False):
        self.connection.do(self.connection.h2.send_data, self.number, data, last)

    def reset(self, code):
        self.connection.do(self.connection.h2.reset_stream, self.number, code)
        self.arrive(None)

    def arrive(self, part):
        self._arrived.put_nowait(part)

    def arrive_data(self, data):
        self._partial += data
        while len(self._partial) >= (end := 5 + int.from_bytes(self._partial[1:5], "big")):
            self.arrive(self._partial[5:end])
            self._partial = self._partial[end:]


class _Graceful(H2Connection):
    def _receive_goaway_frame(self, frame):
        # h2 would end the open streams too, which HTTP/2 lets go on.
        return [], []


class Connection(asyncio.Protocol):
    """The server's end if `on_request` is given, which gets each stream and its headers."""

    def __init__(self, on_request=None):
        self.h2 = _Graceful(H2Configuration(client_side=not on_request, header_encoding="utf-8"))
        self._on_request = on_request
        self._streams = {}
        self._transport = None
        self._is_going_away = False

    def request(self, headers):
        number = self.h2.get_next_available_stream_id()
        stream = self._streams[number] = Stream(self, number)
        stream.send(headers)
        return stream

    def go_away_before(self, stream):
        """Says that this request and all later ones are not processed, and serves on."""
        self._is_going_away = True
        frame = GoAwayFrame(last_stream_id=max(stream.number - 2, 0))
        self._transport.write(frame.serialize())

    def close(self):
        if self._transport:
            self._transport.close()

    def do(self, action, *arguments):
        """Sends what this method of h2 produces, unless the peer has gone meanwhile."""
        if not self._transport.is_closing():
            with suppress(StreamClosedError):
                action(*arguments)
            self._transport.write(self.h2.data_to_send())

    def connection_made(self, transport):
        self._transport = transport
        self.do(self.h2.initiate_connection)

    def connection_lost(self, _error):
        for stream in self._streams.values():
            stream.arrive(None)

    def data_received(self, data):
        for event in self.h2.receive_data(data):
            self._handle(event)
        self._transport.write(self.h2.data_to_send())

    def _handle(self, event):
        match event:
            case events.RequestReceived(stream_id=number):
                stream = self._streams[number] = Stream(self, number)
                if not self._is_going_away:
                    self._on_request(stream, dict(event.headers))
            case events.ResponseReceived() | events.TrailersReceived():
                self._streams[event.stream_id].arrive(dict(event.headers))
            case events.DataReceived(stream_id=number):
                self.h2.acknowledge_received_data(event.flow_controlled_length, number)
                self._streams[number].arrive_data(event.data)
            case events.StreamEnded(stream_id=number):
                self._streams[number].arrive(END)
            case events.StreamReset(stream_id=number):
                self._streams[number].arrive(None)
