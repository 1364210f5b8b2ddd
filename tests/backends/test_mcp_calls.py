"""What a call carries there and back, on each transport and revision."""

import base64
import json

import pytest

from backends.kit import CURRENT, answer, call, names, tool, turn
from support.process import wait_until

NUMBERS = '{"order":9223372036854775001,\n"price":1.10,"big":123456789012345678901234567890}'
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQ"
    "DwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def returned(fan, result):
    return call(fan, "act", {"raw": result if isinstance(result, str) else json.dumps(result)})


def test_inputs_arrive_unchanged(serve, mock, kind):
    fan = serve(mcp={"one": mock(**kind).table})
    text = json.dumps(turn(("act", "INPUT"))).replace('"INPUT"', NUMBERS)
    (result,) = fan.execute(text).results
    assert NUMBERS.replace("\n", " ") in answer(result)["line"]
    assert json.loads(answer(call(fan, "act"))["line"])["params"]["arguments"] == {}


def test_no_content_is_lost(serve, mock, kind):
    fan = serve(mcp={"one": mock(**kind).table})
    link = {"type": "resource_link", "uri": "file:///a.txt", "name": "a"}
    audio = {"type": "audio", "data": base64.b64encode(b"abc").decode(), "mimeType": "audio/wav"}
    embedded = {"type": "resource", "resource": {"uri": "file:///b.txt", "text": "inside"}}
    annotated = {"type": "text", "text": "plain", "annotations": {"priority": 0.5}, "id": 7}
    cases = [
        (f'{{"structuredContent":{NUMBERS.replace(chr(10), "")}}}', NUMBERS.replace("\n", "")),
        ({"content": [annotated], "structuredContent": {"text": "plain"}}, "plain"),
        ({"content": [link]}, "[Resource link: file:///a.txt, a]"),
        ({"content": [audio]}, "[audio/wav of 3 bytes left out: a result cannot carry it]"),
        ({"content": [embedded]}, "[Resource: file:///b.txt]\ninside"),
        ({"content": [{"type": "hologram", "depth": 3}]}, '{"type":"hologram","depth":3}'),
        ({"content": [{"type": "text", "text": "done \ud83e"}]}, "done \ufffd"),
        ({"content": []}, ""),
    ]
    for sent, text in cases:
        result = returned(fan, sent)
        assert (result.outcome, result.text) == ("succeeded", text)
    (image,) = returned(fan, {"content": [IMAGE]}).content
    assert image.data == base64.b64decode(PNG)
    linked = returned(fan, {"content": [link], "structuredContent": {"rows": 3}})
    assert linked.text.endswith('{"rows": 3}')


def test_errors_reach_the_model(serve, mock, kind):
    server = mock(**kind)
    fan = serve(mcp={"one": server.table})
    failed = call(fan, "act", {"error": "database not initialized"})
    assert (failed.outcome, failed.text) == ("failed", "database not initialized")
    assert len(server.heard("tools/call")) == 1
    screenshot = returned(fan, {"isError": True, "content": [IMAGE]})
    assert screenshot.outcome == "failed"
    assert all(isinstance(part, str) for part in screenshot.content)


def test_an_unreadable_answer_fails_only_its_call(serve, mock, kind):
    server = mock(**kind)
    fan = serve(mcp={"one": server.table})
    assert "not valid JSON" in returned(fan, '{"structuredContent": NaN}').text
    assert "not an MCP result" in returned(fan, "7").text
    assert "32 MiB" in call(fan, "act", {"size": 34 << 20}).text
    assert answer(call(fan, "act"))["pid"] == server.heard("started")[0]["pid"]


@pytest.mark.parametrize("quirks", [{}, {"http": "sse"}], ids=str)
def test_progress_arrives_while_the_call_runs(serve, mock, quirks, tmp_path):
    fan = serve(mcp={"one": mock(**quirks).table})
    seen, finish = [], tmp_path / "finish"

    def watch(progress):
        seen.append(progress.fraction)
        if progress.message == "4 of 4":
            finish.touch()

    answer(call(fan, "act", {"steps": 4, "until": str(finish)}, on_progress=watch))
    assert seen == sorted(seen)
    assert seen[-1] == 1


def test_the_trace_goes_on_in_the_server(serve, mock, collector):
    fan = serve(mcp={"one": mock().table}, env=collector.http_env)
    meta = json.loads(answer(call(fan, "act"))["line"])["params"]["_meta"]
    _, trace_id, parent_id, _ = meta["traceparent"].split("-")
    fan.service.finish()
    spans = {span.span_id: span for span in collector.spans if span.trace_id == trace_id}
    assert spans[spans[parent_id].parent_id].name == "execute_tool act"
    assert meta["toolfan/idempotencyKey"]
    assert len(meta["toolfan/turnId"]) == 32


def test_a_paused_call_is_resumed(serve, mock):
    fan = serve(mcp={"one": mock(version=CURRENT).table})
    request = json.loads(answer(call(fan, "act", {"pause": True}))["line"])
    assert request["params"]["requestState"] == "s1"
    asking = {"resultType": "input_required", "inputRequests": {"who": {}}}
    assert "further input" in returned(fan, asking).text


def test_headers_carry_rotated_secrets_and_marked_arguments(serve, mock, tmp_path):
    region = {"region": {"type": "string", "x-mcp-header": "Region"}}
    look = tool("look", inputSchema={"type": "object", "properties": region})
    server = mock(version=CURRENT, http="json", tools=[look])
    (tmp_path / "token").write_text("first\n")
    headers = {"Authorization": "Bearer ${file:token}"}
    fan = serve(mcp={"one": {**server.table, "headers": headers}})
    (tmp_path / "token").write_text("second\n")
    answer(call(fan, "look", {"region": "north"}))
    assert server.heard("server/discover")[0]["headers"]["authorization"] == "Bearer first"
    sent = server.heard("tools/call")[0]["headers"]
    assert sent["authorization"] == "Bearer second"
    assert (sent["mcp-name"], sent["mcp-param-region"]) == ("look", "north")


@pytest.mark.parametrize("quirks", [{}, {"version": CURRENT}, {"version": CURRENT, "http": "sse"}])
def test_the_list_follows_changes(serve, mock, quirks):
    server = mock(**quirks)
    fan = serve(mcp={"one": server.table})
    if quirks:
        server.await_heard("subscribed")
    either = {"type": "object", "anyOf": [{"required": ["serial"]}, {"required": ["label"]}]}
    call(fan, "act", {"tools": [tool("act"), tool("find_asset", inputSchema=either)]})
    wait_until(lambda: names(fan) == {"act", "find_asset"})
    assert not any("anyOf" in listed["input_schema"] for listed in fan.tools())
    assert call(fan, "find_asset").outcome == "invalid_input"
    answer(call(fan, "find_asset", {"serial": 1}))


def test_the_data_of_an_error_reaches_the_model(serve, mock, kind):
    fan = serve(mcp={"one": mock(**kind).table})
    for data, shown in [
        ("no such parcel", "no such parcel"),
        ({"id": 10**20}, f'{{"id":{10**20}}}'),
    ]:
        failed = call(fan, "act", {"error": "Internal error", "more": {"data": data}})
        assert failed.text == f"Internal error\n{shown}"


def test_structured_content_is_left_out_only_where_the_text_repeats_it(serve, mock):
    fan = serve(mcp={"one": mock().table})

    def shown(structured, *texts, more=()):
        blocks = [*({"type": "text", "text": text} for text in texts), *more]
        return returned(fan, {"content": blocks, "structuredContent": structured}).text

    assert shown({"ids": [7, 9]}, "2 parcels found.") == '2 parcels found.\n{"ids": [7, 9]}'
    assert shown({"id": 10**20 + 1}, f'{{"id": {10**20}}}').count("id") == 2
    assert shown({"a": 1, "b": 2}, '{\n "b": 2,\n "a": 1\n}').count("a") == 1
    assert shown({"failed_payments": 2}, "2") == '2\n{"failed_payments": 2}'
    assert shown({"result": {"late": ["x"]}}, "x") == 'x\n{"result": {"late": ["x"]}}'
    assert shown({"result": ["x", "y"]}, "x", "y") == "x\ny"
    assert shown({"content": [IMAGE]}, more=[IMAGE]) == ""
    assert shown({"id": 7, "png": PNG}, more=[IMAGE]) == '{"id": 7, "png": "[attached]"}'


@pytest.mark.parametrize(
    "quirks",
    [
        {"http": "json", "gzip": True},
        {"http": "sse", "gzip": True},
        {"http": "json", "sticky": True},
        {"http": "sse", "sticky": True},
        {"http": "json", "batch": True, "version": "2025-03-26"},
        {"http": "sse", "batch": True, "version": "2025-03-26"},
        {"batch": True, "version": "2025-03-26"},
    ],
    ids=str,
)
def test_compression_cookies_and_batches_work(serve, mock, quirks):
    server = mock(**quirks)
    fan = serve(mcp={"one": server.table})
    answer(call(fan, "act"))
    assert [len(server.heard(method)) for method in ("initialize", "tools/call")] == [1, 1]
