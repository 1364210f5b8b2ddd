"""The SDK's side thread, when the process is interrupted, exits, forks or is busy."""

import json
import signal
import socket
import sys
import textwrap
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import toolfan
from support.process import PATIENCE, Process, wait_until
from support.programs import WorkerProgram

# A test runner that was started in the background hands down an ignored SIGINT.
PRELUDE = """
import asyncio, os, signal, sys, threading, time, toolfan
signal.signal(signal.SIGINT, signal.default_int_handler)
def turn(name, **input):
    return [{"type": "tool_use", "id": "a", "name": name, "input": input}]
"""


def script(code, *arguments, env=None):
    program = PRELUDE + textwrap.dedent(code)
    return Process(sys.executable, "-W", "ignore:This process", "-c", program, *arguments, env=env)


@pytest.fixture
def worker(server):
    with WorkerProgram("python", server.env) as program, toolfan.Client(server.url) as fan:
        yield program.ready(fan)


@pytest.mark.parametrize("key", ["", "k"])
@pytest.mark.parametrize(
    "call",
    [
        "toolfan.Client().execute(held, idempotency_key=key)",
        "toolfan.Client().execute(held, idempotency_key=key, on_event=print)",
        "asyncio.run(toolfan.AsyncClient(multiplex=True).execute(held, idempotency_key=key))",
    ],
    ids=["sync", "hooks", "async"],
)
def test_ctrl_c_cancels_the_turn_before_the_process_ends(server, worker, tmp_path, call, key):
    gate = tmp_path / "gate"
    code = f"held, key = turn('hold_read', gate=sys.argv[1]), sys.argv[2]\n{call}"
    with script(code, gate, key, env=server.env) as caller:
        worker.saw("started", gate)
        caller.popen.send_signal(signal.SIGINT)
        assert caller.wait() == -signal.SIGINT
    assert caller.stderr.endswith("KeyboardInterrupt\n")
    worker.saw("stopped", gate)


def test_the_interpreter_exits_cleanly_in_the_midst_of_traffic(server):
    code = """
        worker = toolfan.Worker()
        worker.read(lambda: "pong", name="ping")
        threading.Thread(target=worker.run, daemon=True).start()
        fan, answered = toolfan.Client(), threading.Semaphore(0)
        fan.tools(wait_for="ping")

        def call_for_ever(**hooks):
            while fan.execute(turn("ping"), **hooks):
                answered.release()

        for hooks in [{}, {"on_event": repr}] * 2:
            threading.Thread(target=call_for_ever, kwargs=hooks, daemon=True).start()
        for _ in range(50):
            answered.acquire()
    """
    for _ in range(3):
        with script(code, env=server.env) as program:
            assert program.wait() == 0
        assert program.stderr == ""


def test_a_client_that_was_in_use_serves_on_both_sides_of_a_fork(server, worker):
    code = """
        fan, waiting = toolfan.Client(), toolfan.AsyncClient(multiplex=True)

        def echo(text):
            one = fan.execute(turn("echo", text=text))
            other = asyncio.run(waiting.execute(turn("echo", text=text)))
            assert one.results[0].text == other.results[0].text == text and fan.tools()

        def keep_busy():
            while True:
                echo("busy")

        echo("before")
        threading.Thread(target=keep_busy, daemon=True).start()
        for number in range(20):
            if not (child := os.fork()):
                echo(f"child {number}")
                sys.exit()
            echo("parent")
            assert os.waitpid(child, 0)[1] == 0
    """
    with script(code, env=server.env) as program:
        assert program.wait() == 0
    assert program.stderr == ""


def test_gunicorn_with_preload(server, worker, tmp_path):
    (tmp_path / "site_app.py").write_text(
        PRELUDE
        + textwrap.dedent("""
            fan = toolfan.Client()
            fan.tools(wait_for="echo")
            fan.execute(turn("echo", text="warm"))

            def app(request, respond):
                respond("200 OK", [])
                text = fan.execute(turn("echo", text=request["PATH_INFO"])).results[0].text
                return [f'["{text}", {os.getpid()}]'.encode()]
        """)
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with direct.open(f"http://{bind}{path}", timeout=PATIENCE) as response:
            return json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as port:
        bind = f"127.0.0.1:{port.getsockname()[1]}"
    command = [sys.executable, "-m", "gunicorn", "--preload", "-w2", "-b", bind, "site_app:app"]
    with Process(*command, env=server.env, cwd=tmp_path) as gunicorn:
        wait_until(lambda: gunicorn.stderr.count("Booting worker") == 2, "gunicorn's workers")
        paths = [f"/{number}" for number in range(200)]
        with ThreadPoolExecutor(8) as pool:
            texts, processes = zip(*pool.map(get, paths), strict=True)
        gunicorn.terminate()
        assert gunicorn.wait() == 0
    assert (list(texts), len(set(processes))) == (paths, 2)


def test_a_caller_and_a_worker_outlast_a_blocked_loop():
    """The server gives up on a silent peer after 2 s here, as it does after 20 s by default."""
    code = """
        worker, runs = toolfan.Worker(heartbeat=0.5), []

        @worker.read(resources={"a": None})
        async def compute():
            while not runs:
                await asyncio.sleep(0.001)
            runs.append("compute")
            time.sleep(float(sys.argv[1]))
            return "computed"

        @worker.write(resources={"b": None})
        async def save():
            runs.append("save")
            await asyncio.sleep(0.1)
            return "saved"

        async def main():
            async with toolfan.local(worker, args=["--keepalive", "1s"]) as fan:
                calls = [*turn("save"), {**turn("compute")[0], "id": "b"}]
                print(*(result.text for result in (await fan.execute(calls)).results), *runs)

        asyncio.run(main())
    """
    with script(code, 5) as program:
        assert program.wait() == 0
    assert (program.lines, program.stderr) == (["saved computed save compute"], "")
