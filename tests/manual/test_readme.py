"""The README's commands and the Rust page's programs, run on toolfan as a user installs it.

Builds are unoptimised and share the checkout's target folder, so that dependencies compile once.
"""

import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from support.process import ROOT, Process, wait_until

pytestmark = pytest.mark.timeout(1200)

BUILDS = ROOT / "target/installs"
EXAMPLES = ROOT / "target/debug/examples"


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def readme_block(marker):
    [block] = [block for block in blocks("README.md", "sh") if marker in block]
    return block


def shell(script, cwd, binaries):
    path = f"{binaries}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "CARGO_TARGET_DIR": str(BUILDS)}
    # As in the workspace, whose profile a packaged crate lacks.
    env["CARGO_PROFILE_DEV_DEBUG"] = "false"
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def install(folder, source):
    # cargo would take what an earlier commit generated from the protos for current.
    for fingerprint in BUILDS.glob("debug/.fingerprint/toolfan*"):
        shutil.rmtree(fingerprint)
    shell(f"cargo install --debug --root {folder} {source}", folder, "")
    return folder / "bin"


def results_of(done):
    [message] = json.loads(done.stdout)
    assert not any(result.get("is_error") for result in message["content"]), message
    return message["content"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return install(folder, f"--locked --git file://{ROOT} toolfan")


def test_every_command_of_the_readme_is_covered_here():
    markers = ["-- demo", "cargo install", "tests/run", "mcpServers", "grpcurl"]
    assert [readme_block(marker) for marker in markers] == blocks("README.md", "sh")


def test_the_demo(installed, tmp_path):
    script = readme_block("-- demo").replace("cargo run --release --", "toolfan")
    done = shell(script, tmp_path, installed)
    assert len(results_of(done)) == 3
    assert "one by one" in done.stderr


def test_grpcurl_shows_progress_before_the_result(installed, tmp_path):
    shown = shell(readme_block("grpcurl"), tmp_path, installed).stdout
    assert shown.index('"progress"') < shown.index('"result"') < shown.index("messagesJson")


def test_the_mcp_example_is_the_one_that_the_backend_tests_run():
    assert readme_block("mcpServers") == blocks("docs/backends.md", "sh")[0]


def test_the_packaged_crates_install(tmp_path):
    crates = ["toolfan-proto", "toolfan-client", "toolfan"]
    chosen = " ".join(f"-p {crate}" for crate in crates)
    shutil.rmtree(BUILDS / "package", ignore_errors=True)
    shell(f"cargo package --allow-dirty --no-verify {chosen}", ROOT, "")
    for crate in crates:
        [archive] = (BUILDS / "package").glob(f"{crate}-[0-9]*.crate")
        with tarfile.open(archive) as files:
            files.extractall(tmp_path, filter="data")
        (tmp_path / archive.stem).rename(tmp_path / crate)
    # The two libraries are in no registry yet. Patching them in takes the checkout's lock file.
    shutil.copy(ROOT / "Cargo.lock", tmp_path / "toolfan")
    patches = [f"""--config 'patch.crates-io.{crate}.path="{crate}"'""" for crate in crates[:2]]
    shell(
        f"cd toolfan && cargo metadata {' '.join(patches)}".replace('path="', 'path="../'),
        tmp_path,
        "",
    )
    binaries = install(tmp_path, f"--locked --path toolfan {' '.join(patches)}")
    assert len(results_of(shell("toolfan demo", tmp_path, binaries))) == 3


def test_the_rust_page_shows_programs_that_work_together(server):
    sources = [ROOT / f"client/rust/examples/{name}.rs" for name in ("worker", "caller")]
    assert blocks("docs/rust.md", "rust") == [
        path.read_text().split("\n\n", 1)[1] for path in sources
    ]
    with Process(EXAMPLES / "worker", env=server.env) as worker:
        wait_until(lambda: "save_note" in server.admin("/metrics"))
        with Process(EXAMPLES / "caller", env=server.env) as caller:
            assert caller.wait() == 0
        assert "Saved 15 bytes as plan.md." in caller.lines[0]
        worker.terminate()
        assert worker.wait() == 0


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                names = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in names, f"{page.name} links to {path}#{anchor}"
