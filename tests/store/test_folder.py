"""Where a lone server keeps its store, and what it does when that cannot be used."""

import os
import resource
import shutil
import sqlite3
import stat
import tempfile
import time
from contextlib import closing
from pathlib import Path

import grpc
import pytest

import toolfan
from store import raw
from store.kit import Bank, await_row, contents, look, pay_many, receipt, run, send
from support.process import wait_until
from support.scene import program, turn
from support.server import BINARY

FILE = "toolfan.sqlite"
PAGE = 4096
NOBODY = 65534


def refusal(folder, **options):
    """Why a server does not start on this folder."""
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    done = run("serve", "--exit-with-stdin", *ports, "--data-dir", folder, **options)
    assert done.returncode > 0 and not done.stdout, done
    assert "data_dir" in done.stderr and str(folder) in done.stderr
    return done.stderr.replace(str(folder), "")


def fill(site, stop="terminate"):
    """Leaves a store of some pages, and returns its file and the worker."""
    fan, bank = site.start()
    send(fan, "pay", "ann")
    pay_many(fan, map(str, range(100)), memo="m" * 1000)
    getattr(site.server, stop)()
    site.server.wait()
    return site.folder / FILE, bank


def limit_files(server, size):
    _, hard = resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(
        server.popen.pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard)
    )


def try_to_pay(fan, to):
    try:
        return send(fan, "pay", to)
    except toolfan.ToolfanError as refused:
        return refused


def test_the_default_folder_is_private_and_holds_keys_through_a_kill(lone, state_home):
    lone.flags = []
    fan, bank = lone.start()
    folder = state_home / "toolfan" / lone.address.split(":")[1]
    assert lone.server.expect("data in ") == str(folder)
    send(fan, "pay", "ann")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
    assert raw.is_durable(lone.address)

    lone.restart()
    assert send(fan, "pay", "ann").text == receipt("ann")
    assert bank.runs == ["ann"]


@pytest.mark.parametrize("how", ["port 0", ":memory:"])
def test_a_server_in_memory_keeps_nothing(lone, state_home, tmp_path, monkeypatch, how):
    monkeypatch.chdir(tmp_path)
    lone.flags = []
    ids = set()
    for _ in range(2):
        server = lone.replica() if how == "port 0" else lone.serve("--data-dir", how)
        with (bank := Bank(server.url)).serving():
            fan = lone.client(server)
            fan.tools(wait_for=["pay"])
            assert fan.writes() == []
            assert [send(fan, "pay", "ann").text for _ in range(2)] == [receipt("ann")] * 2
            assert bank.runs == ["ann"]
        assert "memory" in server.expect("data in ")
        assert not raw.is_durable(server.address)
        ids.add(raw.record_id(server.address))
        server.kill()
    assert len(ids) == 2
    assert [*state_home.iterdir(), *tmp_path.iterdir()] == []


def test_data_dir_in_a_config_file_counts_from_that_file(lone, tmp_path, monkeypatch):
    config = tmp_path / "etc/toolfan.toml"
    config.parent.mkdir()
    config.write_text('data_dir = "kept/here"')
    monkeypatch.chdir(tmp_path)
    lone.flags = []
    lone.serve("--config", config)
    assert (config.parent / "kept/here" / FILE).exists()
    assert not (tmp_path / "kept").exists()


def test_turns_of_reads_leave_the_files_unchanged(lone):
    fan, _ = lone.start()
    before = contents(lone.folder)
    assert look(fan) == "seen"
    fan.execute(turn("look", "look"), idempotency_key="mine")
    assert raw.execute(lone.address, turn("look")) == (raw.SUCCEEDED, "seen")
    # Long enough for whatever is stored in the background.
    time.sleep(1.2)
    assert contents(lone.folder) == before
    send(fan, "pay", "ann")
    assert contents(lone.folder) != before


def test_a_second_server_on_the_folder_stops_and_the_first_goes_on(lone):
    fan, _ = lone.start()
    before = contents(lone.folder)
    assert "another server" in refusal(lone.folder)
    assert contents(lone.folder) == before
    assert send(fan, "pay", "ann").text == receipt("ann")


def test_a_path_that_is_a_file_is_refused(tmp_path):
    (file := tmp_path / "notes").write_text("mine")
    assert "folder" in refusal(file)
    assert file.read_text() == "mine"


@pytest.mark.parametrize("has_store", [False, True])
def test_a_read_only_folder_is_refused(lone, has_store):
    # pytest's own temporary folders are closed to other users, and the binary's may be.
    top = Path(lone.enter_context(tempfile.TemporaryDirectory()))
    top.chmod(0o755)
    folder, options = top / "data", {}
    if has_store:
        shutil.copytree(fill(lone)[0].parent, folder)
    folder.mkdir(exist_ok=True)
    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    if os.geteuid() == 0:
        options = {"command": [shutil.copy(BINARY, top)], "user": NOBODY, "group": NOBODY}
    before = contents(folder)
    message = refusal(folder, **options)
    assert "read-only" in message or "cannot write" in message
    assert contents(folder) == before


def overwrite(file, start, size):
    with file.open("r+b") as opened:
        opened.seek(start)
        opened.write(b"\xa5" * size)


DAMAGE = {
    "header": lambda file: overwrite(file, 0, 100),
    "cut in half": lambda file: os.truncate(file, file.stat().st_size // 2),
    "cut inside the header": lambda file: os.truncate(file, 50),
    "pages": lambda file: overwrite(file, file.stat().st_size // 2 // PAGE * PAGE, 3 * PAGE),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_and_left_as_it_is(lone, damage):
    DAMAGE[damage](fill(lone)[0])
    before = contents(lone.folder)
    assert "damaged" in refusal(lone.folder)
    assert contents(lone.folder) == before


def test_an_emptied_file_is_refused_and_its_log_is_kept(lone):
    os.truncate(fill(lone, stop="kill")[0], 0)
    before = contents(lone.folder)
    assert b"paid ann" in before[f"{FILE}-wal"]
    assert "damaged" in refusal(lone.folder)
    assert contents(lone.folder) == before


def test_damage_under_a_running_server_stops_writes_but_not_reads(lone):
    file, bank = fill(lone)
    # A server reads a small file whole at its start, and would answer from memory.
    with closing(sqlite3.connect(file)) as database:
        database.executescript("CREATE TABLE ballast AS SELECT zeroblob(40000000)")
    lone.serve()
    overwrite(file, PAGE, 200 * PAGE)
    before, fan = contents(lone.folder), lone.client(retry_for=0)
    with pytest.raises(toolfan.ToolfanError, match=r"data_dir.*damaged"):
        send(fan, "pay", "ann")
    with pytest.raises(toolfan.ToolfanError, match=r"data_dir.*damaged"):
        send(fan, "pay", "bob")
    listing = lone.cli("writes")
    assert listing.returncode > 0 and "damaged" in listing.stderr
    assert look(fan) == "seen"
    assert (bank.runs.count("ann"), bank.runs.count("bob")) == (1, 0)
    lone.server.terminate()
    lone.server.wait()
    assert "damaged" in lone.server.stderr
    assert contents(lone.folder)[FILE] == before[FILE]


def test_a_file_of_a_later_format_is_refused_and_left_as_it_is(lone):
    with closing(sqlite3.connect(fill(lone)[0])) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        database.execute(f"PRAGMA user_version = {version + 1}")
    before = contents(lone.folder)
    message = refusal(lone.folder)
    assert "later" in message and f"version {version + 1}" in message
    assert contents(lone.folder) == before


def test_a_server_without_room_for_its_store_stops_and_starts_once_there_is(lone):
    message = refusal(lone.folder, command=[program("prlimit"), "--fsize=1000:", BINARY])
    assert "disk" in message
    fan, _ = lone.start()
    assert send(fan, "pay", "ann").text == receipt("ann")


def test_without_room_no_write_runs_and_the_rest_goes_on_until_there_is(lone):
    lone.serve()
    fan, bank = lone.client(retry_for=0), lone.bank()
    send(fan, "pay", "ann")
    limit_files(lone.server, 0)
    before = contents(lone.folder)
    with pytest.raises(toolfan.ToolfanError, match="data_dir"):
        send(fan, "pay", "bob")
    with pytest.raises(grpc.RpcError, match="data_dir"):
        raw.execute(lone.address, turn(("pay", {"to": "unkeyed"})))
    assert look(fan) == "seen"
    assert send(fan, "pay", "ann").text == receipt("ann")
    assert lone.payees() == ["ann"]
    assert contents(lone.folder) == before
    assert "data_dir" in lone.server.stderr

    limit_files(lone.server, None)
    wait_until(lambda: isinstance(try_to_pay(fan, "bob"), toolfan.Result), "a write")
    lone.restart()
    assert [send(lone.client(), "pay", to).text for to in bank.runs] == ["paid ann", "paid bob"]
    assert bank.runs == lone.payees()[::-1] == ["ann", "bob"]


def test_a_result_that_found_no_room_is_stored_once_there_is(lone, meanwhile):
    fan, bank = lone.start()
    first = meanwhile(send, fan, "hold", "ann")
    bank.await_run("ann")
    limit_files(lone.server, 0)
    bank.gate.set()
    wait_until(lambda: "data_dir" in lone.server.stderr, "the failure")
    limit_files(lone.server, None)
    assert first.result().text == receipt("ann")
    await_row(fan, outcome="succeeded")
    lone.restart()
    assert send(fan, "hold", "ann").text == receipt("ann")
    assert bank.runs == ["ann"]
