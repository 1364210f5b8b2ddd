"""The config file, the mcpServers file, and backends in a process of their own."""

import json

import pytest

from backends.kit import answer, call, names, tool, toolfan, write_config
from support.server import Server

CALLER, WORKER = "caller-token-0123456789", "worker-token-0123456789"


def listed(*flags, **options):
    ran = toolfan("tools", "--json", *flags, **options)
    assert ran.returncode == 0, ran.stderr
    return [each["name"] for each in json.loads(ran.stdout)], ran.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_mcp_servers_file_is_read_as_others_write_it(mock, tmp_path, encoding):
    local = mock().table | {"type": "stdio", "env": {"PORT": 80}, "autoApprove": [], "timeout": 60}
    servers = {
        "local": local | {"disabledTools": ["act"]},
        "web": {"serverUrl": mock(http="json", tools=[tool("fetch")]).table["url"]},
        "off": mock(tools=[tool("hidden")]).table | {"disabled": True},
        "old": {"type": "sse", "url": "http://old.invalid/sse"},
    }
    text = f'// mine\r\n{{"theme": "dark", "mcpServers": {json.dumps(servers)},\r\n}}'
    (tmp_path / "mcp.json").write_text(text, encoding=encoding)
    tools, stderr = listed("--mcp-config", tmp_path / "mcp.json")
    assert tools == ["fetch", "look"]
    assert "mcp.old did not start: the older HTTP+SSE transport" in stderr


def test_a_table_adds_settings_to_an_entry(mock, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": {"one": mock().table}}))
    config = write_config(tmp_path, mcp_config_file="mcp.json", mcp={"one": {"prefix": "my_"}})
    assert listed("--config", config) == (["my_act", "my_look"], "")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{}", "missing field `mcpServers`"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "`mcpServers.a.args`"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "duplicate key"),
        ('{"mcpServers": {\n"a": ', "line 2"),
    ],
)
def test_a_bad_mcp_servers_file_is_explained(tmp_path, text, complaint):
    (tmp_path / "mcp.json").write_text(text)
    ran = toolfan("tools", "--mcp-config", tmp_path / "mcp.json")
    assert ran.returncode == 1
    assert "mcp.json" in ran.stderr
    assert complaint in ran.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[mcp.a]\ncomand = "x"', "`mcp.a.comand`: unknown field"),
        ('[mcp.a]\nprefix = "x"', "`mcp.a`: it needs a command or a url"),
        ('[mcp.a]\ncommand = "x"\nurl = "y"', "both a command and a url"),
        ('[mcp.a]\ncommand = "x"\nprefix = "a."', "prefix: the name must be"),
        ('[mcp.a]\ncommand = "x"\ntools.t.timeout = "0s"', "`mcp.a.tools.t.timeout`: must be"),
        ('[mcp.a]\ncommand = "x"\nresources = {files = "path"}', "JSON Pointer"),
        ('[http.a]\nurl = "x"\nheaders = {"a b" = "c"}', "name of a header"),
        ('[http.a]\nurl = "x"\n[command.a]\ncommand = "x"', "would be one tool"),
        ('[command.a]\ncommand = "x"\ninput_schema = {type = "text"}', "`command.a`: the schema"),
        ('[command."a.b"]\ncommand = "x"', "the name must be"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, complaint):
    (tmp_path / "toolfan.toml").write_text(text)
    ran = toolfan("tools", "--config", tmp_path / "toolfan.toml")
    assert ran.returncode == 1
    assert complaint in ran.stderr


def test_a_backend_stays_in_its_namespace(serve, tmp_path):
    tools = {"mine": {"command": "cat"}, "theirs": {"command": "cat", "namespace": "red"}}
    assert names(serve(["mine"], command=tools)) == {"mine"}


def test_a_config_files_backends_run_beside_the_server(serve, mock, beside, tmp_path):
    fan = serve([])
    tools = {"cat": {"command": "cat"}, "theirs": {"command": "cat", "namespace": "red"}}
    config = write_config(tmp_path, mcp={"one": mock().table}, command=tools)
    assert beside(fan, "backends", "--config", config).lines == ["serving 2 of 2 backends"]
    assert names(fan) == {"act", "cat", "look"}
    assert call(fan, "cat").text == "{}\n"


def test_mcp_takes_a_url_or_a_file(serve, mock, beside, tmp_path):
    fan, web = serve([]), mock(http="sse")
    flags = ["--prefix", "web_", "--include", "look", "--header", "X-Key: ${KEY}"]
    bridge = beside(fan, "mcp", *flags, web.table["url"], env={"KEY": "k"})
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"one": mock().table}}))
    beside(fan, "mcp", "--mcp-config", tmp_path / "mcp.json")
    assert names(fan) == {"act", "look", "web_look"}
    answer(call(fan, "web_look"))
    assert web.heard("tools/call")[0]["headers"]["x-key"] == "k"
    bridge.terminate()
    assert bridge.wait() == 0
    assert web.heard("DELETE")


def test_mcp_fails_if_it_cannot_serve(mock, stack, tmp_path):
    (tmp_path / "callers").write_text(CALLER)
    (tmp_path / "workers").write_text(WORKER)
    tokens = ["--caller-token-file", tmp_path / "callers", "--worker-token-file"]
    server = stack.enter_context(Server(*tokens, tmp_path / "workers"))
    refused = toolfan("mcp", "--server", server.url, "--", *mock().command)
    assert refused.returncode == 1
    assert "token" in refused.stderr
    missing = toolfan("mcp", "--server", server.url, "--", "./missing")
    assert missing.returncode == 1
    assert "No such file" in missing.stderr
