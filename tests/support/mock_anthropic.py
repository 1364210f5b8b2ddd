"""A loopback mock of the Anthropic Messages API, plain and streaming.

As a program (`python -m support.mock_anthropic` in tests/) it prints `listening on URL` and serves
until its stdin closes. Point an official SDK at it with ANTHROPIC_BASE_URL and any key.
"""

import itertools
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .anthropic_rules import Rejected, check_request

_ids = itertools.count(1)


def tool_use(name, call_id=None, /, **arguments):
    """A `tool_use` block."""
    call_id = call_id or f"toolu_{next(_ids):024}"
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def message(*content, stop_reason=None):
    """A whole response that holds these blocks."""
    has_calls = any(block["type"] == "tool_use" for block in content)
    return {
        "id": f"msg_{next(_ids):024}",
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": list(content),
        "stop_reason": stop_reason or ("tool_use" if has_calls else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def stream_events(response):
    """The events in which the API would stream a response."""
    yield {"type": "message_start", "message": {**response, "content": [], "stop_reason": None}}
    for index, block in enumerate(response["content"]):
        start, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}}
    yield {"type": "message_stop"}


def _split(block):
    def pieces(kind, field, text):
        return [{"type": kind, field: text[at : at + 8]} for at in range(0, len(text), 8)]

    if block["type"] == "text":
        return {**block, "text": ""}, pieces("text_delta", "text", block["text"])
    if block["type"] == "tool_use":
        text = json.dumps(block["input"])
        return {**block, "input": {}}, pieces("input_json_delta", "partial_json", text)
    return block, []


def result_text(result):
    """The text of a `tool_result` block."""
    content = result.get("content", "")
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content)


def call_every_tool(request):
    """The default model: calls each listed tool once, then repeats their results as its answer.

    The answer has a line `ok: TEXT` or `error: TEXT` for each result.
    """
    last = request["messages"][-1]["content"]
    results = [] if isinstance(last, str) else [b for b in last if b["type"] == "tool_result"]
    if results:
        lines = (f"{'error' if r.get('is_error') else 'ok'}: {result_text(r)}" for r in results)
        return message({"type": "text", "text": "\n".join(lines)})
    calls = [
        tool_use(tool["name"], **_example(tool["input_schema"], tool["input_schema"]))
        for tool in request.get("tools", [])
        if "input_schema" in tool and tool["name"] != "batch_tool"
    ]
    return message({"type": "text", "text": "Let me look."}, *calls)


def _example(schema, root):
    if "$ref" in schema:
        return _example(root["$defs"][schema["$ref"].rsplit("/", 1)[1]], root)
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], root)
    if schema.get("type") == "object":
        required = schema.get("required", [])
        return {name: _example(schema["properties"][name], root) for name in required}
    by_type = {"integer": 2, "number": 2, "boolean": True, "array": [], "null": None}
    return by_type.get(schema.get("type"), "Paris")


class MockAnthropic:
    """Serves while it is entered. `model` turns a request into a response, or into stream events.

    `requests` holds every request's body and `rejections` the text of every 400.
    """

    def __init__(self, model=call_every_tool):
        self.model = model
        self.requests = []
        self.rejections = []
        self.issued_blocks = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.env = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "mock"}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.partition("?")[0] != "/v1/messages":
            return self._send_error(404, "not_found_error", "Not found")
        request = json.loads(body)
        mock.requests.append(request)
        try:
            check_request(request, mock.issued_blocks)
        except Rejected as rejection:
            mock.rejections.append(str(rejection))
            return self._send_error(400, "invalid_request_error", str(rejection))
        response = mock.model(request)
        if isinstance(response, dict):
            mock.issued_blocks += response["content"]
            if not request.get("stream"):
                return self._send(200, "application/json", [json.dumps(response)])
            response = stream_events(response)
        events = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in response)
        return self._send(200, "text/event-stream", events)

    def _send_error(self, status, kind, text):
        error = {"type": "error", "error": {"type": kind, "message": text}}
        self._send(status, "application/json", [json.dumps(error)])

    def _send(self, status, content_type, pieces):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with MockAnthropic() as running:
        print(f"listening on {running.url}", flush=True)
        sys.stdin.read()
