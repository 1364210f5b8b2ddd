"""The four reference servers, as package.json and requirements.txt pin them."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

import toolfan
from backends.kit import CURRENT, HERE, call, names, turn
from support.anthropic_rules import check_request
from support.process import ROOT, Process, wait_until
from support.server import BINARY, Server

EVERYTHING = HERE / "node_modules/.bin/mcp-server-everything"
FILESYSTEM = HERE / "node_modules/.bin/mcp-server-filesystem"


@pytest.fixture(scope="module", autouse=True)
def installed():
    assert EVERYTHING.exists(), f"run `npm ci` in {HERE}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reference")


@pytest.fixture(scope="module")
def fan(folder):
    servers = {
        "everything": {"command": str(EVERYTHING), "env": {"GIVEN": "${SECRET_FOR_IT}"}},
        "files": {"command": str(FILESYSTEM), "args": [str(folder)]},
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git"]},
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time"]},
    }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    # A busy machine starts four interpreters slowly.
    slow = "".join(f'mcp.{name}.start_timeout = "90s"\n' for name in servers)
    (folder / "toolfan.toml").write_text(f'mcp_config_file = "mcp.json"\n{slow}')
    env = {"SECRET_FOR_IT": "given", "TOOLFAN_TOKEN": "withheld", "OTHER_SECRET": "withheld"}
    with (
        Server("--config", folder / "toolfan.toml", env=env) as server,
        toolfan.Client(server.url) as client,
    ):
        client.tools(wait_for=["echo", "edit_file", "git_log", "convert_time"], timeout=90)
        yield client


def check_reply(assistant, executed, tools):
    messages = [{"role": "user", "content": "Go."}]
    messages += [{"role": "assistant", "content": assistant["content"]}, *executed.messages]
    check_request({"model": "m", "max_tokens": 100, "tools": tools, "messages": messages})


def test_the_manuals_example_loses_no_edit(tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.S)[1]
    # In place of a download, the launchers run the pinned servers.
    launchers = {"npx": f'shift 2; exec "{FILESYSTEM}" "$@"', "toolfan": f'exec "{BINARY}" "$@"'}
    launchers["uvx"] = f'exec "{sys.executable}" -m mcp_server_git'
    for name, body in launchers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    ran = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    reply, end = json.JSONDecoder().raw_decode(ran.stdout)
    results = reply[0]["content"]
    assert [bool(result.get("is_error")) for result in results] == [False] * 5
    assert "Finish the plan" in json.dumps(results[-1])
    assert ran.stdout[end:].strip() == "status: final\nversion: 2"


def test_their_tools_are_valid_for_anthropic(fan):
    tools = fan.tools()
    assert len(tools) >= 39
    assert "simulate-research-query" not in {tool["name"] for tool in tools}, "it needs tasks"
    messages = [{"role": "user", "content": "Hello."}]
    check_request({"model": "m", "max_tokens": 100, "tools": tools, "messages": messages})


def test_every_kind_of_content_makes_a_valid_reply(fan, folder):
    (folder / "sound.wav").write_bytes(b"RIFF\0\0\0\0WAVE")
    (folder / "logo.svg").write_text("<svg/>")
    assistant = turn(
        ("get-tiny-image", {}),
        ("get-resource-links", {"count": 2}),
        ("get-resource-reference", {"resourceType": "Blob"}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("read_media_file", {"path": str(folder / "sound.wav")}),
        ("read_media_file", {"path": str(folder / "logo.svg")}),
        ("get_current_time", {"timezone": "Asia/Tokyo"}),
        ("read_text_file", {"path": str(folder / "missing")}),
    )
    executed = fan.execute(assistant)
    image, links, blob, structured, _, sound, svg, time, missing = executed.results
    assert [result.is_error for result in executed.results] == [False] * 8 + [True]
    assert any(isinstance(part, toolfan.Image) for part in image.content)
    assert links.text.count("[Resource link: demo://") == 2
    assert "This is a base64 blob" in blob.text
    assert structured.text.count("temperature") == 1
    assert "audio/wav of 12 bytes" in sound.text
    assert svg.text == "<svg/>"
    assert "+09:00" in time.text
    assert "ENOENT" in missing.text
    check_reply(assistant, executed, fan.tools())


def test_twenty_edits_of_one_file_all_land(fan, folder):
    path = folder / "list.txt"
    path.write_text("".join(f"<{number}>\n" for number in range(20)))
    edits = ([{"oldText": f"<{number}>", "newText": "done"}] for number in range(20))
    calls = [("edit_file", {"path": str(path), "edits": edit}) for edit in edits]
    executed = fan.execute(turn(*calls, ("read_text_file", {"path": str(path)})))
    assert executed.results[-1].text == "done\n" * 20


def test_progress_is_a_fraction(fan):
    seen = []
    arguments = {"duration": 1, "steps": 2}
    call(fan, "trigger-long-running-operation", arguments, on_progress=seen.append)
    assert seen
    assert {progress.fraction for progress in seen} <= {0.5, 1.0}


def test_calls_that_run_on_after_a_cancel_free_their_slots(fan):
    slow = [("trigger-long-running-operation", {"duration": 600, "steps": 1})] * 64
    executed = fan.execute(turn(*slow), call_timeout=0.5)
    assert {result.outcome for result in executed.results} == {"timed_out"}
    assert call(fan, "echo", {"message": "free"}).text == "Echo: free"


def test_a_server_sees_only_the_variables_meant_for_it(fan):
    text = call(fan, "get-env").text
    assert json.loads(text)["GIVEN"] == "given"
    assert "withheld" not in text


def test_over_http_and_across_a_restart(serve, stack, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The server has no setting for its address, and would listen on all.
    (tmp_path / "loopback.cjs").write_text(
        "const { prototype } = require('net').Server, { listen } = prototype;"
        "prototype.listen = function (port, then) {"
        "  return listen.call(this, port, '127.0.0.1', then); };"
    )

    def start():
        command = ["node", "-r", tmp_path / "loopback.cjs", EVERYTHING, "streamableHttp"]
        process = stack.enter_context(Process(*command, env={"PORT": port}))
        wait_until(lambda: "listening" in process.stderr)
        return process

    first = start()
    fan = serve(["echo"], mcp={"web": {"url": f"http://127.0.0.1:{port}/mcp"}})
    assert call(fan, "get-sum", {"a": 2, "b": 3}).text == "The sum of 2 and 3 is 5."
    assert "simulate-research-query" not in {tool["name"] for tool in fan.tools()}
    first.kill()
    start()
    assert call(fan, "echo", {"message": "again"}).text == "Echo: again"


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_current_revision_on_the_official_sdk(serve, stack, transport):
    table = {"command": sys.executable, "args": [HERE / "sdk_server.py", transport]}
    if transport == "http":
        process = stack.enter_context(Process(table["command"], *table["args"]))
        running = wait_until(lambda: re.search(r"running on (\S+)", process.stderr))
        table = {"url": f"{running[1]}/mcp"}
    fan, seen = serve(["wait"], mcp={"sdk": table}), []

    def cancel(progress):
        seen.append((progress.message, progress.fraction))
        fan.cancel(idempotency_key="k")

    assert call(fan, "wait", idempotency_key="k", on_progress=cancel).outcome == "cancelled"
    assert seen == [(CURRENT, 0.25)]
    assert call(fan, "announce", {"number": 10**30 + 1}).text == str(10**30 + 1)
    wait_until(lambda: call(fan, "announce", {"number": 0}) and "was_cancelled" in names(fan))
