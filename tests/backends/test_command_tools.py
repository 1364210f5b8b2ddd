import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from backends.kit import await_gone, call, turn
from support.process import wait_until

STUBBORN = "trap '' TERM; sleep 300 & echo $$ $! > pids.new; mv pids.new pids; wait"


@pytest.fixture
def shell(serve):
    def start(script, env=None, **table):
        table = {"command": "sh", "args": ["-c", script], **table}
        return serve(["act"], command={"act": table}, env=env)

    return start


def pids(folder):
    wait_until((folder / "pids").exists)
    return (folder / "pids").read_text().split()


def test_the_input_is_on_stdin_and_never_in_a_shell(serve):
    tools = {"cat": {"command": "cat"}, "echo": {"command": "echo", "args": ["${HOME}; *", "a"]}}
    fan = serve(list(tools), command=tools)
    text = '{"text": "$(exit 1)", "order": 9223372036854775001.10, "more": "%s"}' % ("x" * 300_000)
    for name, output in [("cat", text), ("echo", "${HOME}; * a")]:
        sent = json.dumps(turn((name, "INPUT"))).replace('"INPUT"', text)
        assert fan.execute(sent).results[0].text == output + "\n"


def test_the_input_is_one_line(shell):
    fan = shell('read -r line; printf %s "$line"')
    (result,) = fan.execute(json.dumps(turn(("act", {"a": "b\nc"})), indent=2)).results
    assert json.loads(result.text) == {"a": "b\nc"}


def test_stderr_is_progress(shell, tmp_path):
    fan = shell("echo half way >&2; until [ -e finish ]; do sleep 0.01; done; printf done")
    seen = []

    def watch(progress):
        seen.append(progress.message)
        (tmp_path / "finish").touch()

    assert call(fan, "act", on_progress=watch).text == "done"
    assert seen == ["half way"]


def test_a_failure_has_the_status_and_both_outputs(shell):
    result = call(shell("printf partly; echo disk full >&2; exit 3"), "act")
    assert result.outcome == "failed"
    assert result.text == "The command failed (exit status: 3).\ndisk full\npartly"


def test_a_write_that_is_killed_may_have_taken_effect(shell):
    assert call(shell("kill -9 $$"), "act").may_have_taken_effect


def test_a_missing_command_has_run_nothing(serve):
    fan = serve(["act"], command={"act": {"command": "./missing"}})
    assert call(fan, "act").text.startswith("Not executed:")


def test_floods_of_output_are_cut(shell):
    fan = shell("head -c 3000000 /dev/zero >&2; yes | head -c 40000000; printf end")
    result = call(fan, "act")
    assert result.outcome == "succeeded"
    assert result.text.endswith("y\nend")


def test_the_environment_is_minimal(shell):
    own = {"TOOLFAN_TOKEN": "withheld", "HTTPS_PROXY": "http://u:withheld@proxy.invalid"}
    text = call(shell("env", env=own), "act", context={"user": "u7"}).text
    assert "withheld" not in text
    assert 'TOOLFAN_CONTEXT={"user":"u7"}' in text
    assert "TOOLFAN_IDEMPOTENCY_KEY=" in text
    assert re.search(r"TOOLFAN_TURN_ID=[0-9a-f]{32}\b", text)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_the_whole_group_ends_at_the_deadline(shell, tmp_path, effect):
    fan = shell(STUBBORN, effect=effect, timeout="2s")
    assert call(fan, "act").outcome == "timed_out"
    await_gone(*pids(tmp_path))


def test_what_a_command_leaves_running_ends_with_it(shell):
    await_gone(int(call(shell("sleep 300 & echo $!"), "act").text))


def test_a_cancelled_write_may_clean_up(shell, tmp_path):
    fan = shell("trap 'sleep 1; touch clean; exit' TERM; echo $$ > pids; sleep 300 & wait")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call, fan, "act", idempotency_key="k")
        pids(tmp_path)
        assert fan.cancel(idempotency_key="k")
        assert running.result().outcome == "cancelled"
    wait_until((tmp_path / "clean").exists)


@pytest.mark.parametrize("end", ["kill", "finish"])
def test_a_running_command_ends_with_toolfan(shell, tmp_path, end):
    fan = shell(STUBBORN)
    with ThreadPoolExecutor() as pool:
        pool.submit(call, fan, "act")
        running = pids(tmp_path)
        getattr(fan.service, end)()
        await_gone(*running)


@pytest.mark.parametrize("attempt", range(8))
def test_a_command_ends_even_if_toolfan_dies_as_it_starts(shell, tmp_path, attempt):
    fan = shell("echo $$ > pids; kill -9 $PPID; exec sleep 300")
    with ThreadPoolExecutor() as pool:
        pool.submit(call, fan, "act")
        fan.service.wait()
        await_gone(*pids(tmp_path))
