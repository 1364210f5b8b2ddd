"""The manual's Python and TypeScript snippets, run on packages installed outside the checkout.

Each is a whole program that must exit 0. It finds the mock model, and a server whose worker has
`get_weather` and `save_report`. One that calls `worker.run()` gets SIGTERM once it has registered.
"""

import json
import os
import re
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager

import pytest

import toolfan
from support.process import ROOT, Process, wait_until

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]

pytestmark = pytest.mark.timeout(600)


def snippets(fences):
    found = []
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(rf"^```(?:{fences})\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start()) + 1
            found.append(pytest.param(block[1], id=f"{page.name}:{line}"))
    assert found, f"no snippet is fenced as {fences}"
    return found


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A new environment with the wheel, on the oldest releases of what it depends on."""
    folder = tmp_path_factory.mktemp("python")
    package = ROOT / "client/python"
    run(ROOT / "client/package", folder, "python", cwd=folder)
    [wheel] = folder.glob("*.whl")
    needs = tomllib.loads((package / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [re.sub(r">=([\d.]+).*", r"==\1.*", need) for need in needs]
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    interpreter = folder / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", interpreter]
    run(*pip, "install", "--quiet", "--no-compile", wheel, "anthropic", *oldest, cwd=folder)
    return interpreter


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    package = ROOT / "client/typescript"
    run("npm", "pack", "--silent", "--pack-destination", folder, cwd=package)
    [tarball] = folder.glob("*.tgz")
    versions = json.loads((package / "package.json").read_text())["devDependencies"]
    others = [f"{name}@{versions[name]}" for name in ("@anthropic-ai/sdk", "tsx", "zod")]
    (folder / "package.json").write_text("{}")
    run(
        "npm",
        "install",
        "--no-audit",
        "--no-fund",
        "--prefer-offline",
        tarball,
        *others,
        cwd=folder,
    )
    return folder


def get_weather(city: str):
    """Get the weather in a city."""
    return f"Sunny in {city}"


def save_report(path: str, text: str):
    """Save a report."""
    return f"Saved {path}"


@contextmanager
def standard_worker(server):
    worker = toolfan.Worker(server.url)
    worker.read(get_weather)
    worker.write(save_report)
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        with toolfan.Client(server.url) as fan:
            fan.tools(wait_for=["get_weather"])
        yield
    finally:
        worker.drain()
        thread.join()


def check_snippet(code, command, folder, server, model):
    env = server.env | model.env
    if re.search(r"^(await )?worker\.run\(", code, re.MULTILINE):
        with Process(*command, env=env, cwd=folder) as program, toolfan.Client(server.url) as fan:
            wait_until(lambda: fan.tools() or program.popen.poll() is not None, "its tools")
            assert fan.tools()
            program.terminate()
            assert program.wait() == 0
        return
    with standard_worker(server), Process(*command, env=env, cwd=folder) as program:
        assert program.wait() == 0
    assert program.lines, "the snippet shows nothing"
    assert model.rejections == []
    for request in model.requests:
        assert '"is_error": true' not in json.dumps(request)


@pytest.mark.parametrize("code", snippets("python|py"))
def test_python(code, python, tmp_path, server, model, monkeypatch):
    # Only the wheel's own binary is left to find.
    monkeypatch.delenv("TOOLFAN_BIN")
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    (tmp_path / "snippet.py").write_text(code)
    check_snippet(code, [python, "snippet.py"], tmp_path, server, model)


@pytest.mark.parametrize("code", snippets("ts|typescript|js|javascript"))
def test_typescript(code, node_project, server, model):
    (node_project / "snippet.mts").write_text(code)
    check_snippet(code, ["node", "--import", "tsx", "snippet.mts"], node_project, server, model)


def test_the_wheel_installs_the_command(python):
    version = subprocess.check_output([python.with_name("toolfan"), "--version"], text=True)
    script = "import importlib.metadata as m; print(m.version('toolfan'))"
    assert version == "toolfan " + subprocess.check_output([python, "-c", script], text=True)


def test_the_wheel_needs_neither_grpcio_nor_protobuf(python):
    script = "import importlib.metadata as m; print(*(it.name for it in m.distributions()))"
    installed = subprocess.check_output([python, "-I", "-c", script], text=True).split()
    assert "toolfan" in installed
    assert not {"grpcio", "protobuf"} & set(installed)


def test_a_git_url_installs_the_python_package(tmp_path, monkeypatch):
    """Its Rust parts are those that are built already, since a release build takes minutes."""
    url = f"git+file://{ROOT}#subdirectory=client/python"
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", ".", url, cwd=tmp_path)
    monkeypatch.setenv("TOOLFAN_BIN", os.fspath(tmp_path / "bin/toolfan"))
    script = "import toolfan\nwith toolfan.local() as fan: print(toolfan.__file__, fan.tools())"
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert shown == f"{tmp_path}/toolfan/__init__.py []\n"
