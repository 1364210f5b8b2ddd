"""The ledger's rows and how they are listed, on both stores."""

import json
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import toolfan
from store import raw
from store.kit import pay_many, send
from support.process import wait_until
from support.scene import turn


def test_a_row_says_what_the_tool_and_the_caller_saw(site):
    fan, bank = site.start()
    began = datetime.now(UTC) - timedelta(seconds=1)
    done = fan.execute(turn("look", ("pay", {"to": "ann"})), conversation="talk")
    site.restart()
    (row,), (line,), (call,) = fan.writes(), site.rows(), bank.calls
    assert row.turn_id == call.turn_id == done.id
    assert row.idempotency_key == call.idempotency_key != ""
    assert began <= row.started_at <= row.ended_at <= datetime.now(UTC)
    expected = {
        "id": row.id,
        "tool": "pay",
        "tool_use_id": "toolu_1",
        "turn_id": done.id,
        "outcome": "succeeded",
        "in_doubt": False,
        "input": {"to": "ann"},
        "conversation": "talk",
        "worker": "bank",
    }
    assert {name: getattr(row, name) for name in expected} == expected
    assert {name: line[name] for name in expected} == expected
    assert "paid" not in str(line)


def test_every_write_that_ran_has_one_row_and_nothing_else_has(site):
    fan, bank = site.start()
    for _ in range(2):
        send(fan, "pay", "keyed")
    raw.execute(site.address, turn(("pay", {"to": "unkeyed"})))
    calls = [("pay", '{"to":"first"}'), ("look", "{}"), ("pay", '{"to":"second"}')]
    invocations = [{"name": name, "arguments": given} for name, given in calls]
    fan.execute(turn(("batch_tool", {"invocations": invocations})))
    fan.execute(turn("look", ("decline", {"to": "failed"}), ("pay", {"to": "skipped"})))
    fan.execute(turn(("pay", {"to": 5})))
    fan.execute(turn(("pay", {"to": "answered"})), answers={"toolu_0": "done by hand"})
    fan.execute(turn(("pay", {"to": "not allowed"})), allowed_tools=["look"])

    assert bank.runs == ["keyed", "unkeyed", "first", "second", "failed"]
    rows = site.rows()
    assert [row["input"]["to"] for row in rows] == bank.runs[::-1]
    assert [row["outcome"] for row in rows] == ["failed"] + ["succeeded"] * 4
    assert len({row["id"] for row in rows}) == 5
    assert [row["turn_id"] for row in rows] == [call.turn_id for call in bank.calls[::-1]]


def test_filters(site):
    fan, _ = site.start("--ledger-context", "user", "--ledger-context", "team")
    send(fan, "pay", "a", conversation="one", context={"user": "ann", "team": "x=y"})
    time.sleep(0.01)
    between = time.monotonic()
    time.sleep(1)
    send(fan, "lose", "b", conversation="one more", context={"user": "ann", "token": "hidden"})
    send(fan, "decline", "c", conversation="one", context={"user": "anna", "team": "x=y"})
    send(fan, "pay", "d", {"memo": "lose one ann"})

    assert [row.input["to"] for row in fan.writes(since=time.monotonic() - between)] == [*"dcb"]
    for flags, payees in {
        "": "dcba",
        "--since 1d": "dcba",
        "--since 1ms": "",
        "--tool pay": "da",
        "--tool lose": "b",
        "--tool pa": "",
        "--conversation one": "ca",
        "--context user=ann": "ba",
        "--context team=x=y": "ca",
        "--context user=ann --context team=x=y": "a",
        "--in-doubt": "b",
        "--in-doubt --tool pay": "",
        "--limit 2": "dc",
        "--limit 0": "dcba",
        "--limit 1 --conversation one": "c",
    }.items():
        assert site.payees(*flags.split()) == list(payees), flags
    wanted = {"tool": "lose", "conversation": "one more", "context": {"user": "ann"}}
    (row,) = fan.writes(in_doubt=True, limit=5, **wanted)
    assert row.context == {"user": "ann"}
    assert "hidden" not in str(site.rows())
    unkept = site.cli("writes", "--context", "token=hidden")
    assert unkept.returncode > 0 and "ledger_context" in unkept.stderr


def test_a_context_name_given_twice_does_not_drop_a_condition(lone):
    fan, _ = lone.start("--ledger-context", "user")
    for user in ("ann", "bob"):
        send(fan, "pay", user, context={"user": user})
    both = lone.cli("writes", "--json", "--context", "user=ann", "--context", "user=bob")
    # Listing one user's writes alone would read as "the other has none".
    assert ("ann" in both.stdout) == ("bob" in both.stdout)


def test_the_table_shows_doubt_and_says_when_it_is_cut(site):
    fan, _ = site.start()
    assert site.cli("writes").stdout.split() == ["ID", "STARTED", "TOOL", "OUTCOME", "INPUT"]
    pay_many(fan, map(str, range(110)))
    send(fan, "lose", "ann")
    table = site.cli("writes")
    _, newest, *rest = table.stdout.splitlines()
    assert newest.split()[0] == fan.writes(limit=1)[0].id
    assert "lose" in newest and "IN DOUBT" in newest and '"ann"' in newest
    assert len(rest) == 99 and "--limit" in table.stderr
    whole = site.cli("writes", "--limit", "0")
    assert (len(whole.stdout.splitlines()), whole.stderr) == (112, "")
    assert len(site.rows()) == 111


def test_numbers_keep_their_digits(site):
    fan, _ = site.start()
    numbers = "[123456789012345678901234567890,\n 0.10000000000000000000000001]"
    fan.execute(json.dumps(turn(("pay", {"memo": "HERE"}))).replace('"HERE"', numbers))
    expected = {"memo": json.loads(numbers, parse_float=Decimal)}
    assert site.rows()[0]["input"] == fan.writes()[0].input == expected


def test_control_characters_stay_text(site):
    fan, _ = site.start("--ledger-context", "user")
    text = "a\nb\r\x1b[2J\x00\x7f\x9b\x85"
    calls = turn(("lose", {"to": text}))
    fan.execute(json.dumps(calls, ensure_ascii=False), conversation=text, context={"user": text})
    resolved = site.cli("resolve", fan.writes()[0].id, "--as", "done", "--note", "a\n\x1b[2J")
    (row,) = site.rows()
    assert (row["input"]["to"], row["conversation"], row["context"]["user"]) == (text,) * 3
    for done, lines in ((site.cli("writes"), 2), (site.cli("writes", "--json"), 1), (resolved, 1)):
        assert done.stdout.count("\n") == lines
        assert done.stdout.replace("\n", "").isprintable(), ascii(done.stdout)


def test_an_input_cannot_break_or_reorder_its_line(lone):
    fan, _ = lone.start()
    text = "a\u2028b\u2029c\u202e001"
    fan.execute(json.dumps(turn(("pay", {"to": text})), ensure_ascii=False))
    assert lone.payees() == [text]
    for flags in ([], ["--json"]):
        assert lone.cli("writes", *flags).stdout.replace("\n", "").isprintable()


def test_a_long_input_is_clipped_between_characters(site):
    fan, _ = site.start()
    for padding in ("", "x", "xx"):
        fan.execute(json.dumps(turn(("pay", {"to": padding + "€" * 100_000})), ensure_ascii=False))
    for row, line in zip(fan.writes(), site.rows(), strict=True):
        assert row.input_clipped and row.input is None
        assert "€" * 100 in row.input_json and len(row.input_json.encode()) < 10_000
        assert "\ufffd" not in row.input_json
        assert (line["input_clipped"], line["input"]) == (True, row.input_json)


def test_what_the_ledger_is_not_to_keep_never_reaches_the_disk(site):
    fan, _ = site.start("--ledger-inputs", "false")
    fan.execute(turn(("pay", {"to": "ann", "memo": "my-memo"})), context={"token": "my-token"})
    (row,) = site.rows()
    assert (row["tool"], row["input"], row["context"]) == ("pay", None, {})

    def stored():
        return b"".join(path.read_bytes() for path in site.folder.rglob("*") if path.is_file())

    wait_until(lambda: b"paid ann" in stored() and b"toolu_0" in stored(), "the files")
    assert b"my-memo" not in stored() and b"my-token" not in stored()


def test_old_rows_expire_but_none_in_doubt_or_running(site, meanwhile):
    fan, bank = site.start("--ledger-retention", "1s")
    meanwhile(send, fan, "hold", "running")
    bank.await_run("running")
    send(fan, "lose", "doubt")
    send(fan, "lose", "resolved")
    fan.resolve(fan.writes()[0].id, "done")
    fan.execute(turn(("pay", {"to": "paid"}), ("lose", {"to": "second of its turn"})))
    staying = ["second of its turn", "doubt", "running"]
    wait_until(lambda: len(fan.writes()) <= len(staying), "the expiry")
    assert site.payees() == staying
    assert fan.resolve(fan.writes()[1].id, "not_done").input == {"to": "doubt"}


def test_a_full_ledger_drops_its_oldest_rows_but_none_in_doubt(site):
    fan, _ = site.start("--max-ledger-bytes", "100KiB")
    send(fan, "lose", "doubt")
    names = [str(number) for number in range(200)]
    for start in range(0, 200, 10):
        pay_many(fan, names[start : start + 10], memo="m" * 1500)
    wait_until(lambda: len(fan.writes()) < 80, "the trimming")
    payees = site.payees()
    assert set(names[-20:]) <= set(payees) <= {"doubt", *names[100:]}
    assert site.payees("--in-doubt") == ["doubt"]
    # Newest first.
    assert payees[-1] == "doubt"


@pytest.fixture
def guarded(site, tmp_path):
    """A server whose tokens are the names of its credentials, with one write in doubt a tool."""
    credentials = {
        "caller": 'role = "caller"',
        "worker": 'role = "worker"',
        "narrow": 'role = "operator"\ntools = ["*", "!lo*"]',
        "other-caller": 'role = "caller"\nnamespace = "other"',
        "other-worker": 'role = "worker"\nnamespace = "other"',
        "other-operator": 'role = "operator"\nnamespace = "other"',
    }
    for name in (*credentials, "operator"):
        (tmp_path / name).write_text(f"token-of-the-{name}")
    tables = [f'[[credentials]]\n{it}\ntoken_file = "{name}"' for name, it in credentials.items()]
    (config := tmp_path / "toolfan.toml").write_text("\n".join(tables))
    site.serve("--config", config, "--operator-token-file", tmp_path / "operator")
    for prefix in ("", "other-"):
        site.bank(token_file=tmp_path / f"{prefix}worker")
        fan = site.client(token_file=tmp_path / f"{prefix}caller")
        send(fan, "pay", f"{prefix}paid")
        send(fan, "lose", f"{prefix}lost")
    return lambda name: site.client(token_file=tmp_path / name)


def test_only_an_operator_reads_and_resolves_and_it_sends_no_turn(site, guarded, tmp_path):
    (doubt,) = guarded("operator").writes(in_doubt=True)
    for fan in (guarded("caller"), guarded("worker"), site.client(), site.client(token="wrong")):
        with pytest.raises(toolfan.Refused, match=r"PERMISSION_DENIED|UNAUTHENTICATED"):
            fan.writes()
        with pytest.raises(toolfan.Refused, match=r"PERMISSION_DENIED|UNAUTHENTICATED"):
            fan.resolve(doubt.id, "done")
    with pytest.raises(toolfan.Refused, match="PERMISSION_DENIED"):
        send(guarded("operator"), "pay", "by the operator")
    denied = site.cli("writes", "--token-file", tmp_path / "caller")
    assert denied.returncode > 0 and "operator" in denied.stderr and not denied.stdout
    assert site.payees("--token-file", tmp_path / "operator") == ["lost", "paid"]
    assert guarded("operator").writes(in_doubt=True) == [doubt]


def test_an_operator_keeps_to_its_namespace_and_tools(guarded):
    def payees(name, **wanted):
        return [row.input["to"] for row in guarded(name).writes(**wanted)]

    assert payees("operator") == ["lost", "paid"]
    assert payees("other-operator") == ["other-lost", "other-paid"]
    assert payees("narrow") == payees("narrow", limit=1) == ["paid"]
    assert payees("narrow", tool="lose") == []
    (doubt,) = guarded("operator").writes(in_doubt=True)
    for name in ("narrow", "other-operator"):
        with pytest.raises(toolfan.Refused, match="NOT_FOUND"):
            guarded(name).resolve(doubt.id, "done")
    assert guarded("operator").resolve(doubt.id, "not_done").resolution == "not_done"
