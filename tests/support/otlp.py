"""A loopback receiver of OTLP traces, over gRPC and over HTTP with protobuf."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from .process import wait_until


@dataclass
class Span:
    """Ids are hex, and a root's `parent_id` is empty. `proto` is the span as it was sent."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict
    resource: dict
    proto: object


class OtlpReceiver:
    """Serves while it is entered. Give a process `http_env` or `grpc_env` to export here."""

    def __init__(self):
        self.spans = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.receiver = self
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        self.http_env = _env(self._http.server_port, "http/protobuf")
        self.grpc_env = _env(self._grpc.add_insecure_port("127.0.0.1:0"), "grpc")

    def span(self, name):
        """Waits for a span of this name."""
        return self._wait_for(lambda span: span.name == name, f"the span {name}")

    def ancestry(self, span):
        """The span, its parent and so on up to the root, waiting for each."""
        if not span.parent_id:
            return [span]
        parent = self._wait_for(
            lambda other: (other.trace_id, other.span_id) == (span.trace_id, span.parent_id),
            f"the parent of {span.name}",
        )
        return [span, *self.ancestry(parent)]

    def _wait_for(self, matches, what):
        return wait_until(lambda: next(filter(matches, self.spans), None), what)

    def Export(self, request, _context=None):
        self.spans += [
            Span(
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                _values(span.attributes),
                _values(group.resource.attributes),
                span,
            )
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return trace_service_pb2.ExportTraceServiceResponse()

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._grpc.stop(None).wait()
        self._http.shutdown()
        self._http.server_close()


def _env(port, protocol):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }


def _values(attributes):
    return {pair.key: value for pair in attributes for _, value in pair.value.ListFields()}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = self.headers["content-length"]
        body = self.rfile.read(int(length)) if length else self._read_chunks()
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path == "/v1/traces":
            self.server.receiver.Export(
                trace_service_pb2.ExportTraceServiceRequest.FromString(body)
            )
        self.send_response(200)
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", "0")
        self.end_headers()

    def _read_chunks(self):
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass
