"""Spans, metrics and logs leave the server whole, bounded and without holding up a turn."""

import json
import os
import pty
import re
import secrets
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

import toolfan
from support.nats import Nats
from support.process import PATIENCE, wait_until
from support.scene import narrow, sample, serving, shop, time_out_a_write, turn
from support.server import BINARY, Server

from .collectors import PROTOCOLS, dead_collector, metrics_collector

AN_HOUR = "3600000"
tracer = TracerProvider().get_tracer("test")


@pytest.mark.parametrize("protocol", ["grpc", "default"])
def test_one_thread_flushes_its_last_spans_at_shutdown(collector, protocol):
    endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT"
    env = collector.grpc_env if protocol == "grpc" else {endpoint: collector.http_env[endpoint]}
    env |= {"OTEL_BSP_SCHEDULE_DELAY": AN_HOUR}
    with Server("--threads", "1", env=env) as server, toolfan.Client(server.url) as client:
        client.execute(turn(("batch_tool", {})))
        assert collector.spans == []
        server.terminate()
        assert server.wait() == 0
    assert "execute_tool batch_tool" in [span.name for span in collector.spans]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_collector_that_hangs_holds_up_no_turn_and_no_shutdown(protocol):
    # An export takes an hour and the queue is soon full, so a turn that waited for either hangs.
    limits = {
        "OTEL_EXPORTER_OTLP_TIMEOUT": AN_HOUR,
        "OTEL_BSP_MAX_QUEUE_SIZE": "8",
        "OTEL_METRIC_EXPORT_INTERVAL": "50",
    }
    with (
        dead_collector(protocol, hangs=True) as env,
        Server("--threads", "1", env=env | limits) as server,
    ):
        with serving(server, shop(server)), toolfan.Client(server.url) as client:
            turns = [client.execute(turn("find", "find", "find")) for _ in range(50)]
        assert {result.outcome for ended in turns for result in ended.results} == {"succeeded"}
        full = sample(server, "otel_sdk_processor_span_processed_total", error_type="queue_full")
        # One batch is on its way and one is queued.
        assert full >= 50 * 4 - 2 * 8
        server.terminate()
        assert server.wait() == 0


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_spans_that_a_collector_refuses_are_counted(protocol):
    with dead_collector(protocol, hangs=False) as env, Server(env=env) as server:
        assert sample(server, "toolfan_spans_dropped_total") == 0
        with serving(server, shop(server)), toolfan.Client(server.url) as client:
            client.execute(turn("find", "find", "find"))
        wait_until(lambda: sample(server, "toolfan_spans_dropped_total") >= 4, "dropped spans")
        server.terminate()
        assert server.wait() == 0


def test_turns_that_share_a_worker_keep_their_traces_with_logging_turned_down(collector):
    def traced_turn(_):
        with tracer.start_as_current_span("agent") as span:
            client.execute(turn(("save", {"seconds": 0.05}), "crawl", "crawl", "made_up"))
            return f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"

    with (
        Server(env=collector.grpc_env | {"RUST_LOG": "warn"}) as server,
        serving(server, shop(server)),
        serving(server, narrow(server)),
        toolfan.Client(server.url) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        for trace_id, caller in pool.map(traced_turn, range(2)):

            def spans(trace_id=trace_id):
                found = [span for span in collector.spans if span.trace_id == trace_id]
                calls = {span.attributes.get("gen_ai.tool.call.id"): span for span in found}
                return {None, "toolu_0", "toolu_1", "toolu_2", "toolu_3"} <= calls.keys() and calls

            calls = wait_until(spans, "the spans of the turn")
            [rpc] = {span.parent_id for call, span in calls.items() if call}
            [rpc] = wait_until(lambda rpc=rpc: [s for s in collector.spans if s.span_id == rpc])
            assert rpc.parent_id == caller
            second = calls["toolu_2"].attributes
            assert second["toolfan.wait.call_id"] == "toolu_0"
            assert min(second["toolfan.wait.earlier_call"], second["toolfan.wait.slot"]) >= 0.04
            assert calls["toolu_3"].attributes["error.type"] == "unknown_tool"


def test_a_slow_record_is_not_taken_for_a_lack_of_slots(tmp_path):
    def waited(cause):
        return sample(server, "toolfan_call_wait_duration_seconds_sum", cause=cause)

    with (
        Nats(tmp_path) as nats,
        Server("--nats", nats.address) as server,
        toolfan.Client(server.url) as client,
    ):
        worker = shop(server)

        @worker.read
        def pause_nats() -> None:
            """Hold up the claim of the write that follows."""
            nats.popen.send_signal(signal.SIGSTOP)
            threading.Timer(1, nats.popen.send_signal, [signal.SIGCONT]).start()

        with serving(server, worker):
            ended = client.execute(turn("pause_nats", "save"), idempotency_key="key")
            assert ended.results[1].outcome == "succeeded"
            assert waited("record") > waited("slot")


def test_names_that_the_model_makes_up_share_one_label(server):
    def series():
        return {line.rsplit(" ", 1)[0] for line in server.admin("/metrics").splitlines()}

    def call_made_up_tools():
        client.execute(turn(*(secrets.token_hex(8) for _ in range(1000))))

    with serving(server, shop(server)), toolfan.Client(server.url) as client:
        call_made_up_tools()
        before = series()
        for _ in range(7):
            call_made_up_tools()
        assert {line for line in series() - before if "rpc_server" not in line} == set()
    assert sample(server, "toolfan_calls_total", gen_ai_tool_name="_OTHER") == 8000


def test_huge_names_inputs_and_results_make_small_spans(collector):
    env = collector.grpc_env | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT": "SPAN_ONLY"}
    calls = turn(("broken", {"times": 3 << 20}), ("find", {"text": "é" * 500_000}), "n" * 100_000)
    calls[0]["id"] = "i" * 100_000
    with (
        Server(env=env) as server,
        serving(server, shop(server)),
        toolfan.Client(server.url) as client,
    ):
        client.execute(calls, conversation="c" * 200)
        wait_until(lambda: sum("execute_tool" in span.name for span in collector.spans) == 3)
    assert max(span.proto.ByteSize() for span in collector.spans) < 10_000


def test_the_gauges_of_a_tool_end_with_its_listing():
    with Server("--tool-linger", "0s") as server:
        with serving(server, shop(server, slots=5)):
            assert sample(server, "toolfan_slots", gen_ai_tool_name="find") == 5
        wait_until(lambda: "toolfan_slots{" not in server.admin("/metrics"), "the gauge to go")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_metrics_are_pushed_under_the_conventions_names(protocol):
    with metrics_collector(protocol) as (env, received), Server(env=env) as server:
        with serving(server, shop(server)), toolfan.Client(server.url) as client:
            client.execute(turn("find", "find", "broken"))
        server.terminate()
        assert server.wait() == 0

    def labels(holder):
        return {pair.key: pair.value.string_value for pair in holder.attributes}

    metrics = {m.name: m for scope in received[-1].scope_metrics for m in scope.metrics}
    calls = metrics["gen_ai.execute_tool.duration"]
    points = calls.histogram.data_points
    counts = {(labels(p)["gen_ai.tool.name"], labels(p).get("error.type")): p.count for p in points}
    assert counts == {("find", None): 2, ("broken", "tool_error"): 1}
    bounds = points[0].explicit_bounds
    assert (calls.unit, bounds[0], bounds[-1]) == ("s", 0.001, 600)
    assert {"rpc.server.call.duration", "toolfan.calls", "toolfan.workers"} <= metrics.keys()
    resource = labels(received[-1].resource)
    assert resource["service.name"] == "toolfan" and resource["service.instance.id"]


def test_logs_are_json_with_trace_ids(server):
    with (
        serving(server, shop(server, name="two\nlines")),
        toolfan.Client(server.url) as client,
        tracer.start_as_current_span("agent") as span,
    ):
        time_out_a_write(client)
    wait_until(lambda: "may have taken effect" in server.stderr, "the warning")
    [line] = [line for line in map(json.loads, server.error_lines) if line["level"] == "WARN"]
    assert (line["trace_id"], line["tool"]) == (f"{span.context.trace_id:032x}", "stuck")


def test_logs_are_plain_on_a_terminal():
    reader, terminal = pty.openpty()
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    command = [BINARY, "serve", "--demo", "--exit-with-stdin", *ports]
    subprocess.run(command, input=b"", stderr=terminal, timeout=PATIENCE, check=True)
    text = re.sub(r"\x1b\[[0-9;]*m", "", os.read(reader, 4096).decode())
    os.close(reader)
    os.close(terminal)
    assert 'INFO worker joined worker="demo"' in text
