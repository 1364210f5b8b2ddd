import gzip
import json
import ssl
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from backends.kit import call, turn
from support.certificates import write_certificates


class Handler(BaseHTTPRequestHandler):
    """Answers as the request's body says, and by default with that body."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.command, self.path, self.headers))
        asked = json.loads(body)
        if "hang" in asked:
            self.rfile.read()
        if "hang" in asked or "drop" in asked:
            self.close_connection = True
            return
        body = bytes.fromhex(asked["hex"]) if "hex" in asked else body
        body *= asked.get("times", 1)
        self.send_response(asked.get("status", 200))
        self.send_header("content-type", asked.get("type", "application/json"))
        self.send_header("content-length", str(len(body)))
        self.send_header("location", "/elsewhere")
        self.send_header("retry-after", "30")
        self.send_header("set-cookie", "user=first")
        if "encoding" in asked:
            self.send_header("content-encoding", asked["encoding"])
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/tool?key=hidden"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fan(serve, endpoint):
    tools = {"act": {"url": endpoint.url}, "look": {"url": endpoint.url, "effect": "read"}}
    return serve(["act", "look"], http=tools)


def test_a_request_has_the_input_the_secrets_and_the_trace(serve, endpoint, collector, tmp_path):
    (tmp_path / "token").write_text("first\n")
    headers = {"Authorization": "Bearer ${file:token}", "X-Team": "${TEAM}-${UNSET:-one}"}
    table = {"url": endpoint.url, "headers": headers, "method": "PUT"}
    fan = serve(["act"], http={"act": table}, env={"TEAM": "red", **collector.http_env})
    text = '{"url": "http://elsewhere.invalid", "Host": "x", "order": 9223372036854775001.10}'
    (result,) = fan.execute(json.dumps(turn(("act", "INPUT"))).replace('"INPUT"', text)).results
    assert result.text == text
    (tmp_path / "token").write_text("second\n")
    call(fan, "act")
    (method, path, first), (_, _, second) = endpoint.requests
    assert (method, path, first["x-team"]) == ("PUT", "/tool?key=hidden", "red-one")
    assert (first["authorization"], second["authorization"]) == ("Bearer first", "Bearer second")
    assert first["idempotency-key"] != second["idempotency-key"]
    assert len(first["toolfan-turn-id"]) == 32
    fan.service.finish()
    assert first["traceparent"].split("-")[2] in {span.span_id for span in collector.spans}


def test_bodies_become_content(fan):
    def body(data, media_type, **more):
        return call(fan, "look", {"hex": data.hex(), "type": media_type, **more})

    assert body("café".encode("latin-1"), "text/plain; charset=iso-8859-1").text == "café"
    assert "application/zip of 4 bytes" in body(b"PK\0\xff", "application/zip").text
    assert body(b"", "text/plain").outcome == "succeeded"
    huge = body(b"x" * 1024, "text/plain", times=20_000)
    assert huge.outcome == "succeeded"
    assert huge.text.endswith("bytes.]")


@pytest.mark.parametrize("status", [302, 307, 404, 429, 500, 503])
def test_another_status_is_an_error_and_final(fan, endpoint, status):
    result = call(fan, "act", {"status": status})
    assert result.outcome == "failed"
    assert f"HTTP {status}" in result.text
    assert "Retry-After: 30" in result.text
    assert f'{{"status":{status}}}' in result.text
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize("asked", [{"drop": True}, {"status": 504}], ids=str)
def test_a_lost_write_is_never_sent_again(fan, endpoint, asked):
    call(fan, "act")
    lost = call(fan, "act", asked)
    assert (lost.outcome, lost.may_have_taken_effect) == ("worker_lost", True)
    assert len(endpoint.requests) == 2


def test_a_lost_read_is_sent_again_under_one_key(fan, endpoint):
    assert call(fan, "look", {"drop": True}).outcome == "worker_lost"
    keys = [headers["idempotency-key"] for _, _, headers in endpoint.requests]
    assert keys == keys[:1] * 3


def test_a_request_ends_at_its_deadline(serve, endpoint):
    fan = serve(["act"], http={"act": {"url": endpoint.url, "slots": 1}})
    assert call(fan, "act", {"hang": True}, call_timeout=0.5).outcome == "timed_out"
    assert call(fan, "act").outcome == "succeeded"


def test_an_endpoint_that_is_down_has_run_nothing(fan, endpoint):
    endpoint.shutdown()
    endpoint.server_close()
    result = call(fan, "act")
    assert result.text.startswith("Not executed:")
    fan.service.finish()
    assert "refused" in fan.service.stderr
    assert "hidden" not in result.text + fan.service.stderr


def test_tls_is_verified(serve, endpoint, tmp_path):
    (tmp_path / "other").mkdir()
    write_certificates(tmp_path)
    write_certificates(tmp_path / "other")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    endpoint.socket = context.wrap_socket(endpoint.socket, server_side=True)
    url = endpoint.url.replace("http:", "https:")
    tools = {
        "trusted": {"url": url, "ca_file": "ca.pem"},
        "stranger": {"url": url, "ca_file": "other/ca.pem"},
    }
    fan = serve(list(tools), http=tools)
    assert call(fan, "trusted").text == "{}"
    assert call(fan, "stranger").text.startswith("Not executed:")


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("gzip", gzip.compress(b"Shipped")),
        ("deflate", zlib.compress(b"Shipped")),
        ("br", b"\x0b\x03\x80Shipped\x03"),
        ("gzip", gzip.compress(b"Ship") + gzip.compress(b"ped")),
        ("GZIP", gzip.compress(b"Shipped")),
        ("x-gzip", gzip.compress(b"Shipped")),
        ("deflate", zlib.compress(b"Shipped")[2:-4]),
        ("deflate, gzip", gzip.compress(zlib.compress(b"Shipped"))),
        ("UTF-8", b"Shipped"),
    ],
    ids=["gzip", "deflate", "br", "members", "capitals", "alias", "raw", "two", "charset"],
)
def test_a_compressed_body_is_read(fan, encoding, data):
    assert call(fan, "look", {"hex": data.hex(), "encoding": encoding}).text == "Shipped"


def test_a_body_that_cannot_be_decoded_is_named_and_keeps_its_status(fan, endpoint):
    bodies = [
        ("zstd", bytes.fromhex("28b52ffd2007390000") + b"Shipped"),
        ("gzip", b"Shipped, and not compressed"),
        ("gzip", gzip.compress(b"Shipped")[:-10]),
        ("deflate", zlib.compress(b"Shipped")[:-7]),
        ("br", b"\x0b\x03\x80Ship"),
    ]
    for encoding, data in bodies:
        for status, beginning in [(200, "The tool ran, but"), (409, "The service answered")]:
            failed = call(fan, "act", {"hex": data.hex(), "encoding": encoding, "status": status})
            assert (failed.outcome, failed.text[: len(beginning)]) == ("failed", beginning)
            assert f"Content-Encoding {encoding}" in failed.text
    assert len(endpoint.requests) == 2 * len(bodies)
    assert call(fan, "act", {"hex": "", "encoding": "gzip"}).outcome == "succeeded"


def test_one_calls_cookie_does_not_go_out_with_the_next(fan, endpoint):
    call(fan, "act")
    call(fan, "act")
    assert [headers["cookie"] for _, _, headers in endpoint.requests] == [None, None]


def test_a_gateways_reason_reaches_the_model(fan):
    lost = call(fan, "act", {"status": 504, "hex": b"upstream timed out".hex()})
    assert lost.may_have_taken_effect
    assert "HTTP 504" in lost.text
    assert "upstream timed out" in lost.text
