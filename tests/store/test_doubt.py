"""How a write comes to be in doubt, and how that ends, on both stores."""

import sys
import time

import grpc
import pytest

import toolfan
from store import raw
from store.kit import abandon, await_row, png, receipt, send
from support.process import Process, wait_until
from support.scene import turn
from support.wire import field

DOOMED_WORKER = """
import time, toolfan

def hang(to: str) -> None:
    "Never end."
    print("began", flush=True)
    time.sleep(600)

worker = toolfan.Worker()
worker.write(hang)
worker.run()
"""


def time_out(fan, tool):
    result = send(fan, tool, "ann", call_timeout=1)
    assert (result.outcome, result.may_have_taken_effect) == ("timed_out", True)
    assert await_row(fan, outcome="timed_out").in_doubt


def test_a_write_runs_until_its_worker_dies_and_the_log_then_names_its_row(site, meanwhile):
    server, fan = site.serve(), site.client()
    worker = site.enter_context(Process(sys.executable, "-c", DOOMED_WORKER, env=server.env))
    fan.tools(wait_for=["hang"])
    sent = meanwhile(send, fan, "hang", "ann")
    worker.expect("began")
    (row,) = fan.writes()
    assert (row.outcome, row.in_doubt, row.ended_at) == ("running", False, None)
    assert site.rows("--in-doubt") == []
    with pytest.raises(toolfan.Refused, match=r"running.*FAILED_PRECONDITION"):
        fan.resolve(row.id, "not_done")

    worker.kill()
    assert sent.result().may_have_taken_effect
    (line,) = site.rows("--in-doubt")
    assert (line["id"], line["outcome"], line["in_doubt"]) == (row.id, "worker_lost", True)
    logged = wait_until(lambda: [it for it in server.error_lines if "ledger_id" in it], "the log")
    assert len(logged) == 1 and row.id in logged[0]


def test_a_kill_leaves_an_unkeyed_write_in_doubt(site, meanwhile):
    site.serve()
    with raw.RawWorker(site.address) as worker:
        meanwhile(raw.execute, site.address, turn("wire"))
        ledger_id = field(worker.next_call(), 14).decode()
        site.restart()
    row = await_row(site.client(), in_doubt=True)
    assert (row.id, row.outcome) == (ledger_id, "worker_lost")
    assert site.client().resolve(row.id, "done").resolution == "done"


def test_a_worker_settles_an_unkeyed_write_whose_server_was_killed(site, meanwhile):
    fan, bank = site.start()
    meanwhile(raw.execute, site.address, turn(("hold", {"to": "ann"})))
    bank.await_run("ann")
    site.restart()
    bank.gate.set()
    await_row(fan, outcome="succeeded", in_doubt=False)
    assert bank.runs == ["ann"]


@pytest.mark.parametrize(
    ("finding", "is_error", "told"),
    [("done", False, "took effect"), ("not-done", True, "had no effect")],
)
def test_a_repeat_is_told_the_resolution_and_runs_nothing(site, finding, is_error, told):
    fan, bank = site.start()
    assert send(fan, "lose", "ann").may_have_taken_effect
    assert send(fan, "lose", "ann").may_have_taken_effect
    (row,) = site.rows("--in-doubt")
    for _ in range(2):
        done = site.cli("resolve", row["id"], "--as", finding, "--note", "by phone")
        assert done.returncode == 0 and row["id"] in done.stdout, done.stderr
    for restarts in (False, True):
        if restarts:
            site.restart()
        again = send(fan, "lose", "ann")
        assert (again.is_error, again.may_have_taken_effect) == (is_error, False)
        assert told in again.text and "phone" not in again.text
    (row,) = site.rows()
    assert (row["in_doubt"], row["resolution"], row["note"]) == (False, finding, "by phone")
    assert site.rows("--in-doubt") == []
    assert bank.runs == ["ann"]


def test_what_resolve_refuses(site):
    fan, _ = site.start()
    for tool in ("pay", "decline", "lose"):
        send(fan, tool, tool)
    lost, declined, paid = (row.id for row in fan.writes())
    for ledger_id, note, complaint in [
        (paid, "", "succeeded.*FAILED_PRECONDITION"),
        (declined, "", "failed.*FAILED_PRECONDITION"),
        ("", "", "NOT_FOUND"),
        ("no.such.>", "", "NOT_FOUND"),
        (lost + "7", "", "NOT_FOUND"),
        (lost, "n" * 1025, "note.*INVALID_ARGUMENT"),
    ]:
        with pytest.raises(toolfan.Refused, match=complaint):
            fan.resolve(ledger_id, "done", note=note)
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        raw.ask(site.address, "OperatorService/ResolveWrite", {1: lost})
    with pytest.raises(ValueError, match="not_done"):
        fan.resolve(lost, "maybe")

    resolved = fan.resolve(lost, "done", note="n" * 1024)
    contrary = site.cli("resolve", lost, "--as", "not-done")
    assert contrary.returncode > 0 and "resolved as done" in contrary.stderr
    assert fan.writes(limit=1) == [resolved]


def test_a_success_after_the_timeout_settles_the_row_and_a_repeat_gets_it(site):
    fan, bank = site.start()
    time_out(fan, "hold")
    bank.gate.set()
    await_row(fan, outcome="succeeded", in_doubt=False, settled_late=True)
    site.restart()
    again = send(fan, "hold", "ann")
    assert (again.outcome, again.may_have_taken_effect) == ("succeeded", False)
    assert again.text == receipt("ann")
    assert bank.runs == ["ann"]


def test_so_does_one_from_a_worker_that_knows_nothing_of_recalls(site):
    site.serve()
    fan, worker = site.client(), site.enter_context(raw.RawWorker(site.address))
    time_out(fan, "wire")
    worker.answer(worker.next_call(), "wired")
    await_row(fan, outcome="succeeded", in_doubt=False, settled_late=True)
    again = send(fan, "wire", "ann")
    assert (again.outcome, again.text) == ("succeeded", "wired")


def test_a_repeat_gets_a_late_image(site):
    fan, bank = site.start()
    abandon(fan, bank, "ann", {"then": "show"})
    bank.gate.set()
    await_row(fan, outcome="succeeded", settled_late=True)
    assert send(fan, "hold", "ann", {"then": "show"}).content == [toolfan.Image(png(), "image/png")]


def test_a_late_success_overrules_an_operator(site):
    fan, bank = site.start()
    abandon(fan, bank, "ann")
    fan.resolve(await_row(fan, in_doubt=True).id, "not_done")
    bank.gate.set()
    await_row(fan, outcome="succeeded", resolution="not_done")
    assert send(fan, "hold", "ann").text == receipt("ann")


def test_an_error_after_the_stop_signal_leaves_the_write_in_doubt(site):
    fan, bank = site.start()
    abandon(fan, bank, "ann", {"then": "decline"})
    abandon(fan, bank, "bob")
    bank.gate.set()
    # The two results leave within moments, so one shows when the other has arrived.
    wait_until(lambda: fan.writes()[0].settled_late, "the late success")
    time.sleep(0.2)
    assert site.payees("--in-doubt") == ["ann"]
    assert send(fan, "hold", "ann", {"then": "decline"}).may_have_taken_effect
