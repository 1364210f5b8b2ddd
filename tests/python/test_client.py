"""What the Python callers do beyond the conformance suite."""

import asyncio
import base64
import copy
import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import anyio
import pytest

import toolfan
from support.anthropic_rules import check_request
from support.mock_anthropic import message, result_text, stream_events, tool_use
from support.process import PATIENCE, wait_until
from support.programs import PNG_BASE64
from support.relay import Relay

REQUEST = {"model": "mock", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}


@pytest.fixture
def worker():
    worker = toolfan.Worker()
    worker.saved, worker.holding, worker.stopped = [], threading.Event(), threading.Event()

    @worker.read
    async def echo(text: str):
        return text

    @worker.read
    def hold():
        call = toolfan.current_call()
        worker.holding.set()
        call.progress("holding")
        if call.wait_cancelled(PATIENCE):
            worker.stopped.set()

    @worker.write
    def save(text: str):
        worker.saved.append(text)

    return worker


@pytest.fixture(params=[False, True], ids=["plain", "multiplex"])
def fan(request, worker):
    with toolfan.local(worker, multiplex=request.param) as client:
        yield client


def test_threads_share_a_client(fan):
    def echo(text):
        return fan.execute(message(tool_use("echo", text=text))).results[0].text

    texts = [str(number) for number in range(200)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(echo, texts)) == texts


def test_hooks_run_on_the_calling_thread(fan, worker):
    threads = []

    def note(*_):
        threads.append(threading.current_thread())

    def mine():
        note()
        return toolfan.current_call().context["user"]

    turn = fan.execute(
        message(tool_use("mine"), tool_use("save", text="x")),
        local=[mine],
        approve=lambda _: note() or "not on Sundays.",
        on_event=note,
        context={"user": "u7"},
    )
    assert [result.text for result in turn.results] == ["u7", "Not executed: not on Sundays."]
    assert len(threads) > 2
    assert set(threads) == {threading.current_thread()}
    assert worker.saved == []


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), toolfan.Refused("UNAVAILABLE", "a hook's")])
def test_an_error_in_a_hook_cancels_the_turn(fan, worker, key, error):
    def interrupt(_):
        raise error

    with pytest.raises(type(error)) as raised:
        fan.execute(message(tool_use("hold")), on_progress=interrupt, idempotency_key=key)
    assert raised.value is error
    assert worker.stopped.wait(PATIENCE)


def test_cancel_by_id_gives_a_full_result(fan):
    events = []

    def cancel_once_holding(event):
        events.append(event)
        if isinstance(event, toolfan.Progress):
            assert fan.cancel(events[0].turn_id)

    turn = fan.execute(message(tool_use("hold")), on_event=cancel_once_holding)
    assert turn.results[0].outcome == "cancelled"
    assert not fan.cancel(turn.id)


def test_options_shape_the_turn(fan):
    turn = message(tool_use("hold", "a"), tool_use("echo", text="b"))

    def outcomes(**options):
        return [result.outcome for result in fan.execute(turn, **options).results]

    assert outcomes(timeout_by_id={"a": 0.05}, policy="sequential") == ["timed_out", "skipped"]
    assert outcomes(timeout_by_tool={"hold": 0.05}) == ["timed_out", "succeeded"]
    assert outcomes(allowed_tools="hol*", call_timeout=0.05) == ["timed_out", "unknown_tool"]
    listed = fan.tools(allowed_tools=["e*", "batch_tool"], batch_tool=True)
    assert {tool["name"] for tool in listed} == {"batch_tool", "echo"}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"timeout": -1}, "positive"),
        ({"policy": "fast"}, "policy must be one of auto, parallel, sequential"),
        ({"allowed_tools": []}, "allowed_tools is empty"),
        ({"aprove": None}, "unknown option: aprove"),
    ],
)
def test_bad_options_are_named(server, options, complaint):
    with toolfan.Client(server.url) as fan, pytest.raises((TypeError, ValueError), match=complaint):
        fan.execute(message(), **options)


def test_waiting_for_tools_names_those_that_never_came(fan):
    with pytest.raises(TimeoutError, match="offered missing in"):
        fan.tools(wait_for=["echo", "missing"], timeout=0.2)


def test_a_turn_that_never_left_says_so(server):
    with Relay(server.address) as relay, toolfan.Client(relay.url, retry_for=0.2) as fan:
        server.kill()
        with pytest.raises(toolfan.ConnectionLost, match=relay.url) as raised:
            fan.execute(message(tool_use("save", text="x")))
    assert result_text(raised.value.messages[0]["content"][0]).startswith("Not executed:")


def test_an_async_client_outlives_its_loop_and_shares_a_process_with_a_sync_one(worker, caplog):
    private = toolfan.local(worker)
    turn = message(tool_use("echo", text="hi"))
    with private as blocking:
        fan = toolfan.AsyncClient(private.address, token=private.caller_token)

        async def both():
            turns = [fan.execute(turn) for _ in range(100)]
            turns += [asyncio.to_thread(blocking.execute, turn) for _ in range(100)]
            return {answer.results[0].text for answer in await asyncio.gather(*turns)}

        assert asyncio.run(both()) == asyncio.run(both()) == {"hi"}
    assert caplog.records == []


def test_a_feed_starts_reads_early_and_passes_every_event_on(fan, worker, model):
    def stream_slowly(_):
        for event in stream_events(message(tool_use("hold"), tool_use("save", text="y" * 40))):
            if event["type"] == "message_delta":
                saved_early.extend(worker.saved)
                started_early.append(worker.holding.wait(PATIENCE))
            yield event

    saved_early, started_early = [], []
    model.model = stream_slowly
    claude = anthropic.Anthropic(base_url=model.url, api_key="mock")
    with claude.messages.stream(**REQUEST) as stream:
        feed = fan.feed(stream, timeout_by_tool={"hold": 1.5})
        kinds = {event.type for event in feed}
    assert [result.outcome for result in feed.result().results] == ["timed_out", "succeeded"]
    assert (started_early, saved_early, worker.saved) == ([True], [], ["y" * 40])
    assert {"input_json", "message_stop"} <= kinds


def test_a_feed_whose_model_fails_skips_every_call(fan, worker, model):
    *events, _stop = stream_events(message(tool_use("echo", text="a"), tool_use("save", text="b")))
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    model.model = lambda _: [*events, overloaded]
    claude = anthropic.Anthropic(base_url=model.url, api_key="mock")
    feed = fan.feed(claude.messages.create(**REQUEST, stream=True))
    with pytest.raises(anthropic.APIError, match="Overloaded"):
        list(feed)
    assert [result.outcome for result in feed.result().results] == ["skipped", "skipped"]
    assert worker.saved == []


def test_a_feed_that_ended_early_answers_calls_that_were_written_later(fan, worker):
    turn = message(tool_use("hold", "a"), tool_use("echo", "b", text=""), tool_use("save", "c"))
    reports = []

    def cancel_half_way():
        for event in stream_events(turn):
            if event["type"] == "content_block_start" and event["index"] == 2:
                while not reports:
                    yield {"type": "ping"}
                assert worker.holding.wait(PATIENCE)
                assert fan.cancel(reports[0].turn_id)
                assert worker.stopped.wait(PATIENCE)
            yield event

    answer = fan.feed(cancel_half_way(), on_event=reports.append).result()
    assert [(r.tool_use_id, r.is_error) for r in answer.results] == [(id, True) for id in "abc"]
    check_request({"messages": [*REQUEST["messages"], turn, *answer.messages]})


def test_a_forgotten_feed_does_not_hold_up_closing(worker):
    with toolfan.local(worker) as fan:
        feed = fan.feed(stream_events(message(tool_use("hold"), tool_use("save", text="x"))))
        next(event for event in feed if event.get("index") == 1)
        assert worker.holding.wait(PATIENCE)
    assert worker.stopped.wait(PATIENCE)
    assert worker.saved == []


def test_a_broken_feed_answers_calls_that_were_written_later(server):
    turn = message(tool_use("echo", "a"), tool_use("save", "b"))
    accepted = threading.Event()
    with Relay(server.address) as relay:

        async def events():
            for event in stream_events(turn):
                if event.get("index") == 1 and await asyncio.to_thread(accepted.wait, PATIENCE):
                    relay.cut()
                yield event

        async def feed():
            async with toolfan.AsyncClient(relay.url, retry_for=0) as fan:
                await fan.feed(events(), on_event=lambda _: accepted.set()).result()

        with pytest.raises(toolfan.ConnectionLost) as raised:
            asyncio.run(feed())
    assert [block["tool_use_id"] for block in raised.value.messages[0]["content"]] == ["a", "b"]


def test_a_feed_that_is_refused_while_it_writes_says_why(fan):
    for _ in range(20):
        with pytest.raises(toolfan.Refused, match="second message"):
            fan.feed([next(stream_events(message()))] * 200).result()


def test_a_feed_takes_no_approval_hook_that_it_would_not_ask(fan):
    with pytest.raises(TypeError, match="approve"):
        fan.feed([], approve=lambda _: False)


def test_answers_take_media_and_errors_and_spare_the_approver(fan, worker):
    turn = message(*(tool_use("save", id, text=id) for id in "abc"))
    answers = {"a": ["Done.", toolfan.Image(base64.b64decode(PNG_BASE64))]}
    answers["c"] = toolfan.ToolError("No room.")
    asked = []
    results = fan.execute(turn, answers=answers, approve=lambda it: not asked.append(it)).results
    assert [type(part) for part in results[0].content] == [str, toolfan.Image]
    assert (results[2].is_error, results[2].text) == (True, "No room.")
    assert [call.tool_use_id for call in asked] == worker.saved == ["b"]
    with pytest.raises(TypeError, match="an answer is a str"):
        fan.execute(turn, answers={"a": {"rows": 1}})


def test_a_local_tool_that_ran_is_never_reported_as_not_executed(server):
    def charge():
        server.kill()
        return "charged"

    batch = tool_use("batch_tool", invocations=[{"name": "charge", "arguments": "{}"}])
    turn = message(tool_use("charge"), batch, tool_use("save"))
    with (
        toolfan.Client(server.url, retry_for=0.2) as fan,
        pytest.raises(toolfan.ConnectionLost) as raised,
    ):
        fan.execute(turn, local=[charge])
    texts = [result_text(block) for block in raised.value.messages[0]["content"]]
    assert [text.split(":")[0] for text in texts] == ["charged", "Outcome unknown", "Not executed"]


class BlindLoop(asyncio.SelectorEventLoop):
    """As on Windows, it cannot watch a pipe."""

    def add_reader(self, *_):
        raise NotImplementedError


@pytest.mark.parametrize("make_loop", [asyncio.SelectorEventLoop, BlindLoop])
def test_loops_that_have_ended_leave_no_file_or_thread(worker, make_loop):
    async def echo():
        async with toolfan.local(worker) as fan:
            return await fan.execute(message(tool_use("echo", text="hi")))

    def held_after(loops):
        for _ in range(loops):
            with asyncio.Runner(loop_factory=make_loop) as runner:
                assert runner.run(echo()).results[0].text == "hi"
        gc.collect()
        return len(os.listdir("/proc/self/fd")) + threading.active_count()

    before = held_after(1)
    held_after(8)
    wait_until(lambda: held_after(0) <= before, "files and threads to be let go")


def test_a_loop_that_looks_for_answers_twice_is_not_stuck(server):
    """That is what `nest_asyncio` makes a notebook's loop do."""

    class Loop(asyncio.SelectorEventLoop):
        def add_reader(self, file, read):
            super().add_reader(file, lambda: (read(), read()))

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(toolfan.AsyncClient(server.url).tools()) == []


@pytest.mark.anyio
@pytest.mark.parametrize("key", [None, "k"])
async def test_a_cancel_scope_of_anyio_cancels_the_turn(worker, key):
    async with toolfan.local(worker) as fan:
        with anyio.CancelScope() as scope:
            turn = message(tool_use("hold"))
            await fan.execute(turn, on_progress=lambda _: scope.cancel(), idempotency_key=key)
        assert scope.cancelled_caught
        assert await asyncio.to_thread(worker.stopped.wait, PATIENCE)


def test_a_turn_can_be_pickled_and_copied(fan):
    turn = fan.execute(message(tool_use("echo", text="hi")))
    for twin in (pickle.loads(pickle.dumps(turn)), copy.deepcopy(turn)):
        assert (repr(twin), twin.messages) == (repr(turn), turn.messages)


@pytest.mark.anyio
async def test_a_low_limit_holds_for_each_multiplexed_turn_and_not_for_their_batch(worker):
    def save(size):
        return fan.execute(message(tool_use("save", text="x" * size)))

    async with toolfan.local(worker, args=["--max-request-bytes", "20000"]) as fan:
        *small, large = await asyncio.gather(
            *map(save, [3000] * 20 + [30_000]), return_exceptions=True
        )
    assert {turn.results[0].outcome for turn in small} == {"succeeded"}
    assert isinstance(large, toolfan.Refused)
    assert "max_request_bytes" in large.reason


@pytest.mark.parametrize(("key", "rest"), [(None, "Not executed"), ("k", "Outcome unknown")])
def test_a_server_that_is_down_before_approval_leaves_the_given_answers(server, key, rest):
    server.kill()
    turn = message(tool_use("save", "a"), tool_use("save", "b"))
    with pytest.raises(toolfan.ConnectionLost) as raised:
        toolfan.Client(server.url, retry_for=0).execute(
            turn, answers={"a": "Saved."}, approve=bool, idempotency_key=key
        )
    texts = [result_text(block) for block in raised.value.messages[0]["content"]]
    assert [text.split(":")[0] for text in texts] == ["Saved.", rest]
