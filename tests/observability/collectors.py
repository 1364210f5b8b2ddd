"""Collectors on loopback: one of metrics, and ones that are down."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as messages
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as service

PROTOCOLS = ["grpc", "http/protobuf"]


def exporting_to(port, protocol):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }


@contextmanager
def dead_collector(protocol, *, hangs):
    """Gives the variables for a port that never answers, or that refuses connections."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hangs:
            port.listen()
        yield exporting_to(port.getsockname()[1], protocol)


@contextmanager
def metrics_collector(protocol):
    """Gives the variables that export metrics here, and the list of what has arrived."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        @staticmethod
        def Export(request, _context=None):
            received.extend(request.resource_metrics)
            return messages.ExportMetricsServiceResponse()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            self.Export(messages.ExportMetricsServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    over_grpc = grpc.server(ThreadPoolExecutor(1))
    service.add_MetricsServiceServicer_to_server(Receiver, over_grpc)
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as over_http:
        ports = {
            "grpc": over_grpc.add_insecure_port("127.0.0.1:0"),
            "http/protobuf": over_http.server_port,
        }
        over_grpc.start()
        threading.Thread(target=over_http.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield (
                exporting_to(ports[protocol], protocol) | {"OTEL_TRACES_EXPORTER": "none"},
                received,
            )
        finally:
            over_grpc.stop(None)
            over_http.shutdown()
