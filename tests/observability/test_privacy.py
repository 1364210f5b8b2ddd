"""Inputs, outputs and context stay out of telemetry."""

import pytest

import toolfan
from support.scene import serving, shop, time_out_a_write, turn
from support.server import Server

INPUT, OUTPUT, CONTEXT = "marked-input", "marked-output", "marked-context"


def telemetry_of_marked_turns(collector, env):
    """The spans, and everything else as one text."""
    with Server(env=collector.http_env | {"RUST_LOG": "trace"} | env) as server:
        worker = shop(server)

        @worker.read
        def reveal(text: str) -> str:
            """Answer with the marker, and report it as progress."""
            toolfan.current_call().progress(OUTPUT)
            return OUTPUT

        marked = {"text": INPUT}
        options = {"context": {CONTEXT: CONTEXT}, "on_progress": lambda _: None}
        with serving(server, worker), toolfan.Client(server.url) as client:
            batch = {"invocations": [{"name": "reveal", "arguments": marked}]}
            calls = [("reveal", marked), ("broken", marked), ("batch_tool", batch)]
            calls += [("find", {"seconds": INPUT}), ("made_up", marked)]
            results = client.execute(turn(*calls), **options).results
            assert (results[0].text, results[1].text) == (OUTPUT, INPUT)
            time_out_a_write(client, marked, **options)
            with pytest.raises(toolfan.Refused):
                client.execute(f'{{"content": "{INPUT}', **options)
            paths = ["/metrics", "/", "/?turns=slow", "/?turns=failed"]
            pages = [server.admin(path) for path in paths]
        server.terminate()
        assert server.wait() == 0
    assert all("reveal" in page for page in pages) and "turn ended" in server.stderr
    assert collector.span("execute_tool reveal")
    spans = "".join(f"{span.proto}{span.resource}" for span in collector.spans)
    return spans, "".join(pages) + server.stderr


@pytest.mark.parametrize("switch", ["", "NO_CONTENT", "false"])
def test_content_appears_nowhere(collector, switch):
    env = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT": switch}
    assert "marked" not in "".join(telemetry_of_marked_turns(collector, env))


@pytest.mark.parametrize(
    "env",
    [
        {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT": "SPAN_ONLY"},
        {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"},
    ],
)
def test_capture_puts_inputs_and_outputs_in_spans_only(collector, env):
    spans, rest = telemetry_of_marked_turns(collector, env)
    assert INPUT in spans and OUTPUT in spans
    assert CONTEXT not in spans and "marked" not in rest
