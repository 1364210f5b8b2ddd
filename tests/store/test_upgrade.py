"""What toolfan 0.1.0 stored in JetStream still answers its keys."""

import json
from base64 import b64decode

import pytest

import toolfan
from store import raw
from store.kit import receipt, send
from store.release_0_1_0 import DUMP, LARGE, TURNS, execute

STORED = json.loads(DUMP.read_text())


@pytest.fixture
def upgraded(cluster):
    cluster.nats.request(
        f"$JS.API.STREAM.CREATE.{STORED['config']['name']}", json.dumps(STORED["config"]).encode()
    )
    for message in STORED["messages"]:
        payload, headers = b64decode(message["data"]), b64decode(message["hdrs"])
        cluster.nats.request(message["subject"], payload, headers)
    fan, bank = cluster.start()
    bank.gate.set()
    return fan, bank


def test_turns_that_ended_get_the_same_answers(cluster, upgraded):
    fan, bank = upgraded
    assert raw.record_id(cluster.address) == STORED["record_id"]
    assert any(b"Toolfan-Parts" in b64decode(it["hdrs"]) for it in STORED["messages"])
    for key in ("finished", "failed", "large"):
        again = execute(fan, key)
        assert {"id": again.id, "messages": again.messages} == STORED["answers"][key]
    assert again.results[0].text == receipt("cat", LARGE)
    with pytest.raises(toolfan.Refused, match="INVALID_ARGUMENT"):
        fan.execute(TURNS["large"], idempotency_key="finished")
    assert send(fan, "pay", "new").text == receipt("new")
    assert bank.runs == cluster.payees() == ["new"]


def test_a_turn_that_was_killed_between_writes_runs_only_the_second(cluster, upgraded):
    fan, bank = upgraded
    for _ in range(2):
        results = execute(fan, "killed between writes").results
        assert [it.text for it in results] == [receipt("before"), "seen", receipt("after")]
    assert bank.runs == cluster.payees() == ["after"]


def test_a_write_that_was_claimed_is_in_doubt_and_does_not_run_again(cluster, upgraded):
    fan, bank = upgraded
    for _ in range(2):
        claimed, following = execute(fan, "killed during a write").results
        assert (claimed.may_have_taken_effect, following.outcome) == (True, "skipped")
    assert bank.runs == []
    # The log names a row for the operator to resolve.
    (row,) = fan.writes(in_doubt=True)
    assert row.id in cluster.server.stderr
