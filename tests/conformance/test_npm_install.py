"""The npm packages, installed as a user would: in an empty folder, with nothing but Node."""

import json
import os
import shutil
import subprocess
import tarfile

import pytest

from support.process import ROOT

PACKAGE = ROOT / "client/typescript"
TOOLS = PACKAGE / "node_modules/.bin"
INSTALL = ["npm", "install", "--no-audit", "--no-fund", "--prefer-offline"]

pytestmark = pytest.mark.timeout(600)

# Both modules and CommonJS can run this, after their own way of importing.
ONE_TURN = """
async function main() {
  const worker = new Worker().read({ name: "greet", run: () => "hello" });
  const fan = await local(worker);
  const turn = await fan.execute([{ type: "tool_use", id: "a", name: "greet", input: {} }]);
  console.log(turn.results[0].text);
  await fan.close();
}
main();
"""
IMPORT = 'import { local, Worker } from "toolfan";'

AGENT = """
import { local, Worker } from "toolfan";

const worker = new Worker().read({
  name: "get_weather",
  inputSchema: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  run: ({ city }) => `Sunny in ${city}`,
});
const fan = await local(worker);
const request = { model: "claude-opus-5-6", max_tokens: 4096, tools: await fan.tools() };
const messages = [{ role: "user", content: "Is Oslo or Lima warmer?" }];
for (;;) {
  const response = await fetch(`${process.env.ANTHROPIC_BASE_URL}/v1/messages`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ ...request, messages }),
  });
  const reply = await response.json();
  const turn = await fan.execute(reply);
  messages.push({ role: "assistant", content: reply.content }, ...turn.messages);
  if (turn.results.length === 0) break;
}
await fan.close();
"""


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_project(folder, *packages):
    folder.mkdir(exist_ok=True)
    (folder / "package.json").write_text("{}")
    run(*INSTALL, *packages, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment that has Node alone: no Rust, no server and no setting of toolfan's."""
    folder = tmp_path_factory.mktemp("path")
    (folder / "node").symlink_to(shutil.which("node"))
    return {"PATH": str(folder)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    # A debug build's symbols take long to compress.
    run("strip", "-o", "server", os.environ["TOOLFAN_BIN"], cwd=folder)
    env = os.environ | {"TOOLFAN_BIN": "server"}
    run(ROOT / "client/package", "the packages", "node", cwd=folder, env=env)
    return folder / "the packages"


@pytest.fixture(scope="module")
def main_tarball(built):
    [tarball] = built.glob("toolfan-[0-9]*.tgz")
    return tarball


@pytest.fixture(scope="module")
def project(tmp_path_factory, main_tarball):
    return new_project(tmp_path_factory.mktemp("project"), main_tarball)


def test_an_agent_runs_on_the_server_that_came_with_the_package(project, bare, model):
    (project / "agent.mjs").write_text(AGENT)
    run("node", "agent.mjs", cwd=project, env=bare | model.env)
    assert model.rejections == []
    assert "Sunny in" in json.dumps(model.requests[-1])


def test_both_tarballs_give_the_command_and_a_lock_file_that_holds(built, main_tarball, tmp_path):
    new_project(tmp_path, *built.glob("*.tgz"))
    run("npm", "ci", "--prefer-offline", cwd=tmp_path)
    version = run(tmp_path / "node_modules/.bin/toolfan", "--version", cwd=tmp_path).split()[1]
    assert main_tarball.name == f"toolfan-{version}.tgz"
    assert len(list(tmp_path.glob("node_modules/**/toolfan-*/package.json"))) == 1


def test_no_registry_is_asked_for_the_servers_package(main_tarball):
    with tarfile.open(main_tarball) as archive:
        manifest = json.load(archive.extractfile("package/package.json"))
    [(name, source)] = manifest["optionalDependencies"].items()
    assert source.startswith("file:")
    assert main_tarball.with_name(source.removeprefix("file:")).exists()
    assert name not in (PACKAGE / "package-lock.json").read_text()


def test_the_main_tarball_alone_says_how_to_get_the_server(main_tarball, bare, tmp_path):
    new_project(tmp_path, shutil.copy(main_tarball, tmp_path))
    (tmp_path / "turn.mjs").write_text(IMPORT + ONE_TURN)
    with pytest.raises(AssertionError, match=r"TOOLFAN_BIN, or install the toolfan-\w+-\w+ "):
        run("node", "turn.mjs", cwd=tmp_path, env=bare)
    env = bare | {"TOOLFAN_BIN": os.environ["TOOLFAN_BIN"]}
    assert run("node", "turn.mjs", cwd=tmp_path, env=env) == "hello\n"


@pytest.mark.parametrize(
    ("module", "resolution", "source", "output"),
    [
        ("node16", "node16", "typed.cts", "typed.cjs"),
        ("commonjs", "node10", "typed.cts", "typed.cjs"),
        ("node16", "node16", "typed.mts", "typed.mjs"),
    ],
)
def test_the_types_work(project, bare, module, resolution, source, output):
    # The marked line fails the build if the types have decayed to `any`.
    wrong = '// @ts-expect-error\nconst wrong = () => new Worker({ slots: "many" });\n'
    (project / source).write_text(f"{IMPORT}\n{wrong}{ONE_TURN}")
    flags = [
        "--strict",
        "--skipDefaultLibCheck",
        "--target",
        "es2022",
        "--ignoreDeprecations",
        "6.0",
    ]
    flags += ["--module", module, "--moduleResolution", resolution]
    flags += ["--types", "node", "--typeRoots", PACKAGE / "node_modules/@types"]
    run(TOOLS / "tsc", *flags, source, cwd=project)
    assert ("require(" in (project / output).read_text()) == source.endswith(".cts")
    assert run("node", output, cwd=project, env=bare) == "hello\n"


@pytest.mark.parametrize(("form", "bundle"), [("esm", "bundle.mjs"), ("cjs", "bundle.cjs")])
def test_a_bundle_needs_no_other_file(project, bare, tmp_path, form, bundle):
    (project / "turn.mjs").write_text(IMPORT + ONE_TURN)
    flags = ["--bundle", "--platform=node", "--minify", "--keep-names", f"--format={form}"]
    run(TOOLS / "esbuild", "turn.mjs", *flags, f"--outfile={bundle}", cwd=project)
    assert run("node", bundle, cwd=project, env=bare) == "hello\n"

    shutil.copy(project / bundle, tmp_path)
    env = bare | {"TOOLFAN_BIN": os.environ["TOOLFAN_BIN"]}
    assert run("node", bundle, cwd=tmp_path, env=env) == "hello\n"


def test_the_top_manifest_says_what_the_packages_own_does():
    top = json.loads((ROOT / "package.json").read_text().replace("./client/typescript/", "./"))
    own = json.loads((PACKAGE / "package.json").read_text())
    different = {"description", "private", "files", "scripts", "devDependencies"}
    only_own = {"type", "sideEffects"}
    assert top["devDependencies"].items() <= own["devDependencies"].items()
    assert {field: top[field] for field in top.keys() - different} == {
        field: own[field] for field in own.keys() - different - only_own
    }


def test_a_git_url_installs_the_sdk(bare, tmp_path):
    # A repository of the files as they are now, which need not have been committed.
    repository = tmp_path / "repository"
    ignored = shutil.ignore_patterns("node_modules", "dist", "thread-source.ts")
    shutil.copytree(PACKAGE, repository / "client/typescript", ignore=ignored)
    for name in (".gitignore", "package.json"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        run(*git, *command, cwd=repository)

    project = new_project(tmp_path / "project", f"git+{repository.as_uri()}")
    (project / "turn.mjs").write_text(IMPORT + ONE_TURN)
    env = bare | {"TOOLFAN_BIN": os.environ["TOOLFAN_BIN"]}
    assert run("node", "turn.mjs", cwd=project, env=env) == "hello\n"
