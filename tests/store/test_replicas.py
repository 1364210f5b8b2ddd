"""Several replicas on one store, and stores that are large."""

import threading
from contextlib import suppress

import pytest

import toolfan
from store.kit import abandon, await_row, pay_many, receipt, send
from store.raw import RawWorker
from support.ports import closed_port
from support.process import PATIENCE, wait_until
from support.relay import Relay
from support.scene import turn
from support.server import Server


class LedgerCutter(Relay):
    """Takes NATS out of reach just before the message of this number for the ledger."""

    def __init__(self, target, number, nowhere):
        super().__init__(target)
        self._left, self._nowhere = number, nowhere
        self.has_cut = threading.Event()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                self._left -= data.count(b"PUB toolfan.ledger.")
                if self._left == 0 and not self.has_cut.is_set():
                    self.target = self._nowhere
                    self.cut()
                    return self.has_cut.set()
                sink.sendall(data)


def replica_that_loses_nats(site, number):
    nowhere = site.enter_context(closed_port())
    cutter = site.enter_context(LedgerCutter(site.nats.address, number, nowhere))
    return site.enter_context(Server("--nats", cutter.url.replace("http", "nats"))), cutter


def test_a_claim_that_reaches_the_ledger_after_its_takeover_hides_nothing(cluster, meanwhile):
    fan, bank = cluster.start()
    late, cutter = replica_that_loses_nats(cluster, 1)
    other = cluster.client(late)
    other.tools(wait_for=["pay"])
    first = meanwhile(send, other, "pay", "ann")
    assert cutter.has_cut.wait(PATIENCE)
    assert send(fan, "pay", "ann").text == receipt("ann")
    cutter.target = cluster.nats.address
    assert first.result().text == receipt("ann")
    assert [(row.outcome, row.in_doubt) for row in fan.writes()] == [("succeeded", False)]
    assert bank.runs == ["ann"]


def test_a_repeat_gives_the_ledger_the_end_that_a_killed_replica_had_only_logged(
    cluster, meanwhile
):
    cluster.serve()
    worker = cluster.enter_context(RawWorker(cluster.address))
    doomed, cutter = replica_that_loses_nats(cluster, 2)
    fan, impatient = cluster.client(), cluster.client(doomed, retry_for=0)
    impatient.tools(wait_for=["wire"])
    first = meanwhile(send, impatient, "wire", "ann")
    worker.answer(worker.next_call(), "wired")
    assert cutter.has_cut.wait(PATIENCE)
    doomed.kill()
    with suppress(toolfan.ConnectionLost):
        first.result()
    assert [row.ended_at for row in fan.writes()] == [None]
    assert send(fan, "wire", "ann").text == "wired"
    await_row(fan, outcome="succeeded", in_doubt=False)


def test_a_replica_lists_and_resolves_the_rows_of_another(cluster, meanwhile):
    fan, bank = cluster.start()
    other = cluster.client(cluster.replica())
    other.tools(wait_for=["pay"])
    send(fan, "lose", "ann")
    running = meanwhile(send, fan, "hold", "bob")
    bank.await_run("bob")
    held, lost = other.writes()
    assert [held, lost] == fan.writes()
    assert (held.outcome, held.in_doubt, lost.in_doubt) == ("running", False, True)
    other.resolve(lost.id, "done")
    assert fan.writes(in_doubt=True) == []
    assert send(fan, "lose", "ann").outcome == "succeeded"
    bank.gate.set()
    assert running.result().text == send(other, "hold", "bob").text == receipt("bob")
    assert bank.runs == ["ann", "bob"]


def test_a_late_result_reaches_the_ledger_from_a_worker_on_another_replica(cluster):
    _, bank = cluster.start()
    other = cluster.client(cluster.replica())
    other.tools(wait_for=["hold"])
    abandon(other, bank, "ann")
    bank.gate.set()
    await_row(other, outcome="succeeded", in_doubt=False)
    assert send(other, "hold", "ann").text == receipt("ann")


def test_a_listing_of_megabytes_is_complete_while_writes_go_on(site, meanwhile):
    fan, bank = site.start()
    for batch in range(20):
        pay_many(fan, (f"{batch}.{number}" for number in range(100)), memo="m" * 1900)
    enough = threading.Event()

    def keep_paying():
        while not enough.is_set():
            pay_many(fan, [f"more.{len(bank.runs)}"])

    paying = meanwhile(keep_paying)
    try:
        for list_payees in (site.payees, lambda: [row.input["to"] for row in fan.writes()]):
            before = list(bank.runs)
            payees = list_payees()
            assert len(payees) == len(set(payees))
            assert set(before) <= set(payees)
    finally:
        enough.set()
    paying.result()
    assert len(bank.runs) > 2001
    assert site.rows("--in-doubt") == []


def info(site, kind):
    return site.nats.jetstream(f"STREAM.INFO.toolfan_{kind}_default")


def room(site, kind):
    return info(site, kind)["config"]["max_bytes"]


def stuff(site, kind, size):
    """Fills a stream as turns would, but in a fraction of the time."""
    (subjects,) = info(site, kind)["config"]["subjects"]
    first = info(site, kind)["state"]["last_seq"]
    for number in range(first, first + size // 1_000_000):
        site.nats.request(subjects.replace(">", f"stuffing.{number}"), bytes(1_000_000))


@pytest.mark.parametrize("kind", ["outputs", "record"])
def test_a_stream_grows_past_its_first_room(cluster, kind):
    fan, bank = cluster.start()
    send(fan, "pay", "oldest")
    first = room(cluster, kind)
    stuff(cluster, kind, first * 3 // 5)
    wait_until(lambda: room(cluster, kind) > first, "more room")
    stuff(cluster, kind, first // 2)
    assert info(cluster, kind)["state"]["bytes"] > first
    cluster.restart()
    assert [send(fan, "pay", to).text for to in ("oldest", "new")] == ["paid oldest", "paid new"]
    assert bank.runs == ["oldest", "new"]


def test_the_stream_of_the_ledger_grows_and_keeps_its_oldest_row(cluster):
    names = [f"name{number}" for number in range(40)]
    fan, _ = cluster.start("--ledger-context", ",".join(names))
    first, context = room(cluster, "ledger"), dict.fromkeys(names, "v" * 250)
    send(fan, "pay", "oldest", conversation="oldest")
    for _ in range(35):
        done = fan.execute(turn(*["pay"] * 100), policy="parallel", context=context)
        assert not any(result.is_error for result in done.results)
    wait_until(lambda: room(cluster, "ledger") > first, "more room")
    assert info(cluster, "ledger")["state"]["bytes"] > 32 << 20
    assert cluster.payees("--conversation", "oldest") == ["oldest"]
