"""What a repeat of a key gets, on both stores."""

import os
import time

import grpc
import pytest

import toolfan
from store import raw
from store.kit import Bank, Site, abandon, await_row, look, receipt, send
from support.process import PATIENCE, wait_until
from support.scene import turn

MINE = {"context": {"user": "ann"}, "conversation": "talk", "allowed_tools": ["hold", "pay"]}
OTHERS = [
    MINE | {"context": {"user": "eve"}},
    MINE | {"context": None},
    MINE | {"conversation": "other"},
    MINE | {"allowed_tools": ["*"]},
]


def test_a_key_answers_after_a_kill_under_the_same_record_id(site):
    fan, bank = site.start()
    calls = turn(("pay", {"to": "ann"}), ("decline", {"to": "bob"}), ("pay", {"to": "cat"}))
    first, record_id = fan.execute(calls, idempotency_key="k"), raw.record_id(site.address)
    assert [it.outcome for it in first.results] == ["succeeded", "failed", "skipped"]

    site.restart()
    assert record_id and raw.record_id(site.address) == record_id
    again = fan.execute(calls, idempotency_key="k")
    assert (again.id, again.messages) == (first.id, first.messages)
    assert raw.execute(site.address, calls, "k", record_id)[1] == first.results[2].text
    with pytest.raises(toolfan.Refused, match="INVALID_ARGUMENT"):
        fan.execute(calls[:1], idempotency_key="k")
    with pytest.raises(grpc.RpcError, match="FAILED_PRECONDITION"):
        raw.execute(site.address, calls, "new", "another record")
    assert bank.runs == ["ann", "bob"]


def test_a_key_answers_at_once_without_its_worker(site):
    site.serve()
    with Bank(site.url).serving():
        site.client().tools(wait_for=["pay"])
        send(site.client(), "pay", "ann")
    site.restart("--worker-wait", "4s")
    began = time.monotonic()
    assert send(site.client(), "pay", "ann").text == receipt("ann")
    assert time.monotonic() - began < 2


def test_a_write_that_lasts_through_kills_returns_its_result(site, meanwhile):
    fan, bank = site.start()
    calls = turn(("hold", {"to": "ann"}), ("pay", {"to": "bob"}))
    running = meanwhile(fan.execute, calls)
    bank.await_run("ann")
    for _ in range(2):
        site.restart()
        assert look(fan) == "seen"
    bank.gate.set()
    assert [it.text for it in running.result().results] == [receipt("ann"), receipt("bob")]
    assert bank.runs == ["ann", "bob"]
    assert [(row.outcome, row.in_doubt) for row in fan.writes()] == [("succeeded", False)] * 2


def test_the_oldest_outputs_give_way_and_no_write_is_refused(site):
    site.serve("--max-output-bytes", "1MiB", "--max-record-bytes", "1MiB")
    fan, bank, large = site.client(retry_for=0), site.bank(), {"size": 200_000}
    send(fan, "decline", "x" * 200)
    names = [f"n{number}" for number in range(20)]
    for to in names:
        assert send(fan, "pay", to, large).text == receipt(to, 200_000)

    site.restart("--max-output-bytes", "1MiB")
    fan = site.client()
    repeats = [send(fan, "pay", to, large) for to in names]
    assert {(it.outcome, it.may_have_taken_effect) for it in repeats} == {("succeeded", False)}
    kept = [it.text == receipt(to, 200_000) for it, to in zip(repeats, names, strict=True)]
    assert kept == sorted(kept) and 2 <= sum(kept) <= 5
    assert "succeeded" in repeats[0].text and "no longer stored" in repeats[0].text
    assert send(fan, "decline", "x" * 200).outcome == "failed"
    assert bank.runs == ["x" * 200, *names]


def test_an_output_over_the_whole_limit_is_returned_once_and_evicts_nothing(site):
    fan, bank = site.start("--max-output-bytes", "100KiB")
    send(fan, "pay", "ann", {"size": 20_000})
    assert send(fan, "pay", "bob", {"size": 300_000}).text == receipt("bob", 300_000)
    site.restart("--max-output-bytes", "100KiB")
    again = send(fan, "pay", "bob", {"size": 300_000})
    assert again.outcome == "succeeded" and "no longer stored" in again.text
    assert send(fan, "pay", "ann", {"size": 20_000}).text == receipt("ann", 20_000)
    assert bank.runs == ["ann", "bob"]


def test_an_output_larger_than_a_nats_message_is_kept_whole(site):
    fan, bank = site.start("--max-text-bytes", "3MiB")
    send(fan, "pay", "ann", {"size": 2_500_000})
    site.restart("--max-text-bytes", "3MiB")
    assert send(fan, "pay", "ann", {"size": 2_500_000}).text == receipt("ann", 2_500_000)
    assert bank.runs == ["ann"]


def test_a_full_record_refuses_new_keyed_writes_and_answers_the_rest(site):
    site.serve("--max-record-bytes", "8KiB")
    fan, bank, paid = site.client(retry_for=0), site.bank(), []
    with pytest.raises(toolfan.Refused, match=r"max_record_bytes.*RESOURCE_EXHAUSTED"):
        for to in map(str, range(200)):
            assert send(fan, "pay", to).text == receipt(to)
            paid.append(to)
    assert len(paid) > 3
    assert [send(fan, "pay", to).text for to in paid] == list(map(receipt, paid))
    assert look(fan) == "seen"
    assert raw.execute(site.address, turn(("pay", {"to": "unkeyed"})))[0] == raw.SUCCEEDED
    assert bank.runs == [*paid, "unkeyed"]


def test_a_key_expires_and_its_row_stays(site):
    fan, bank = site.start("--key-retention", "1s")
    began = time.monotonic()
    wait_until(lambda: send(fan, "pay", "ann") and len(bank.runs) > 1, "the key's end")
    assert time.monotonic() - began >= 1
    assert site.payees() == ["ann", "ann"]


def test_a_repeat_that_meets_its_keys_expiry_gets_a_row_of_its_own(tmp_path, meanwhile):
    # This NATS drops a turn's entries all at once, which may be between two reads of a repeat.
    with Site("nats", tmp_path, binary=os.environ["CURRENT_NATS_BIN"]) as site:
        fan, bank = site.start("--key-retention", "1s")

        def repeat(to):
            deadline = time.monotonic() + PATIENCE
            while bank.runs.count(to) < 3:
                result = send(fan, "pay", to)
                assert result.text == receipt(to) or result.may_have_taken_effect
                assert time.monotonic() < deadline

        for repeating in [meanwhile(repeat, to) for to in "abcdefgh"]:
            repeating.result()
        assert sorted(site.payees()) == sorted(bank.runs)


def test_a_repeat_for_another_viewer_gets_outcomes_without_outputs(site):
    fan, bank = site.start()
    calls = turn(("pay", {"to": "secret"}), ("decline", {"to": "secret"}), "pay")
    mine = MINE | {"allowed_tools": ["pay", "decline"]}
    first = fan.execute(calls, idempotency_key="k", **mine)
    for restarts in (False, True):
        if restarts:
            site.restart()
        for other in [*OTHERS, mine | {"context": {"user": "eve"}}, mine | {"conversation": "b"}]:
            events = []
            again = fan.execute(calls, idempotency_key="k", on_event=events.append, **other)
            assert [it.outcome for it in again.results] == ["succeeded", "failed", "skipped"]
            assert "secret" not in again.messages_json + repr(events)
        assert fan.execute(calls, idempotency_key="k", **mine).messages == first.messages
    assert bank.runs == ["secret"] * 2


def test_other_viewers_of_a_running_turn_see_no_output_and_spoil_nothing(site, meanwhile):
    fan, bank = site.start()
    calls = turn(("hold", {"to": "secret"}), ("pay", {"to": "secret 2"}))

    def attempt(options):
        events = []
        future = meanwhile(
            fan.execute, calls, idempotency_key="k", on_event=events.append, **options
        )
        wait_until(lambda: events or future.done(), "the turn's acceptance")
        return future, events

    first, _ = attempt(MINE)
    bank.await_run("secret")
    others, (second, _) = list(map(attempt, OTHERS)), attempt(MINE)
    bank.gate.set()
    for future, events in others:
        assert [it.outcome for it in future.result().results] == ["succeeded"] * 2
        assert "secret" not in future.result().messages_json + repr(events)
    for mine in (first.result(), second.result(), attempt(MINE)[0].result()):
        assert [it.text for it in mine.results] == [receipt("secret"), receipt("secret 2")]
    assert bank.runs == ["secret", "secret 2"]


def test_another_viewer_does_not_take_over_the_turn_of_a_killed_server(site, meanwhile):
    site.serve()
    fan, bank = site.client(), site.bank()
    calls = turn(("hold", {"to": "secret"}), ("pay", {"to": "secret 2"}))
    lost = meanwhile(site.client(retry_for=0).execute, calls, idempotency_key="k", **MINE)
    bank.await_run("secret")
    site.server.kill()
    assert isinstance(lost.exception(), toolfan.ConnectionLost)
    site.serve()
    assert look(fan) == "seen"
    bank.gate.set()
    other = fan.execute(calls, idempotency_key="k", timeout=2, **OTHERS[0])
    assert "secret" not in other.messages_json
    assert bank.runs == ["secret"]
    mine = fan.execute(calls, idempotency_key="k", **MINE)
    assert [it.text for it in mine.results] == [receipt("secret"), receipt("secret 2")]
    assert [call.context for call in bank.calls] == [MINE["context"]] * 2


def test_another_viewer_does_not_get_a_late_result(site):
    fan, bank = site.start()
    abandon(fan, bank, "secret", **MINE)
    bank.gate.set()
    await_row(fan, outcome="succeeded")
    other = send(fan, "hold", "secret", **OTHERS[0])
    assert other.outcome == "succeeded" and "secret" not in other.text
    assert send(fan, "hold", "secret", **MINE).text == receipt("secret")
