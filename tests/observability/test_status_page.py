"""The status page in headless Chromium, and who may see it."""

import base64
import http.client
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider
from playwright.sync_api import sync_playwright

import toolfan
from support.scene import narrow, program, serving, shop, time_out_a_write, turn
from support.server import BINARY, Server

MARKUP = "\"'></code><img src=x><script>document.title='x'</script>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
TOKENS = {name: f"token-of-{name}-0123456789" for name in ("all", "few", "other", "worker")}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on anything that the page's own policy blocks."""
    with browser.new_page() as opened:
        complaints = []
        opened.on("console", lambda message: complaints.append(message.text))
        yield opened
    assert [text for text in complaints if "Content Security Policy" in text] == []


def cells(page, tool):
    row = page.locator("#tools tr", has=page.get_by_text(tool, exact=True))
    return [" ".join(text.split()) for text in row.locator("td").all_inner_texts()]


def get(server, path="/", **headers):
    connection = http.client.HTTPConnection(server.admin_url.removeprefix("http://"))
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_it_shows_tools_and_workers_and_loads_only_from_itself(server, page):
    loaded = []
    page.on("response", lambda response: loaded.append((response.url, response.status)))
    with serving(server, shop(server, slots=7)), toolfan.Client(server.url) as client:
        ended = client.execute(turn(*[("find", {"seconds": 0.11})] * 3, ("find", {"times": "x"})))
        response = page.goto(server.admin_url)

    name, calls, errors, median, *_, running, queued, workers = cells(page, "find")
    assert (name, calls, errors) == ("find Look something up.", "4", "25% invalid input")
    assert (running, queued, workers) == ("0", "0", "1")
    _, amount, unit = median.split()
    bound = float(amount) / (1000 if unit == "ms" else 1)
    assert bound / 2.5 < sorted(result.ran for result in ended.results)[2] <= bound
    assert page.locator("#workers li p").inner_text().split("\n") == ["shop", "0 / 7 slots"]
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert (f"{server.admin_url}/status.css", 200) in loaded
    assert all(url.startswith(server.admin_url) and status == 200 for url, status in loaded)


def test_a_turn_opens_as_a_timeline_with_the_cause_of_each_wait(page, tmp_path):
    config = tmp_path / "toolfan.toml"
    config.write_text('[tools.absent]\neffect = "read"\nwait = "100ms"')
    with (
        Server("--config", config, "--trace-url", "https://example.com/{trace_id}") as server,
        serving(server, shop(server)),
        serving(server, narrow(server)),
        toolfan.Client(server.url) as client,
    ):
        with TracerProvider().get_tracer("test").start_as_current_span("agent"):
            ended = client.execute(turn(("save", {"seconds": 0.1}), "crawl", "crawl", "absent"))
        client.execute(turn("find", "find"), policy="sequential")
        page.goto(server.admin_url)

    newer, older = page.locator("details").all()
    assert "2 calls, one at a time" in newer.inner_text()
    assert "for #0 find, as the policy is sequential" in newer.inner_text()
    assert not older.locator("ol").is_visible()
    older.locator("summary").click()
    write, first, second, absent = older.locator("li").all()
    assert "for #0 save, as it may write what this reads" in first.inner_text()
    assert "for a slot" in second.inner_text() and "on narrow" in second.inner_text()
    assert "for a worker · did not run" in absent.inner_text()
    assert older.locator("a").get_attribute("href") == f"https://example.com/{ended.trace_id}"

    track = second.locator("svg").bounding_box()
    waiting, running = (second.locator(name).bounding_box() for name in (".slot", ".running"))
    start = (running["x"] - track["x"]) / track["width"]
    assert start == pytest.approx(ended.results[2].waited / ended.elapsed, abs=0.01)
    assert waiting["x"] + waiting["width"] == pytest.approx(running["x"], abs=1)
    parts = [second.locator(".earlier_call"), second.locator(".slot"), write.locator(".running")]
    assert len({part.evaluate("part => getComputedStyle(part).fill") for part in parts}) == 3


def test_history_is_bounded_and_keeps_slow_and_failed_turns(server, page):
    with serving(server, shop(server)), toolfan.Client(server.url) as client:
        turns = time_out_a_write(client)
        turns += [client.execute(turn("find")) for _ in range(60)]
        turns += [client.execute(turn(*["find"] * 999, "broken"))]
        page.goto(server.admin_url)
        assert page.locator("details").count() == 50
        assert "stuck" not in page.locator("#turns").inner_text()
        large = page.locator("details").first
        assert large.locator("li").count() == 64
        assert "broken" in large.locator("li").last.inner_text()

        page.get_by_role("link", name="failed").click()
        page.wait_for_url("**turns=failed*")
        assert "may have taken effect" in page.locator("details").nth(1).text_content()
        assert page.locator("details").count() == len(turns) - 60
        page.get_by_role("link", name="slow").click()
        page.wait_for_url("**turns=slow*")
        slowest = max(turns, key=lambda ended: ended.elapsed)
        assert slowest.id in page.locator("details").first.inner_text()


def test_markup_stays_text(server, page):
    worker = toolfan.Worker(server.url, name=MARKUP)
    worker.read(lambda: "", name="plain", description=MARKUP)
    calls = turn("plain", MARKUP)
    calls[0]["id"] = MARKUP
    with serving(server, worker), toolfan.Client(server.url) as client:
        client.execute(calls)
        page.goto(server.admin_url)

    for place in ("#tools small", "#workers code", "#turns .name small", "#turns .story"):
        assert any(MARKUP in text for text in page.locator(place).all_inner_texts()), place
    assert "(unknown tool)" in page.locator("#turns li").last.inner_text()
    assert page.locator("script, main img").count() == 0


def test_a_tool_with_markup_in_its_name_is_never_listed(server):
    worker = toolfan.Worker(server.url)
    worker.read(lambda: "", name=MARKUP, description="Marked up.")
    # Playwright holds this thread's event loop.
    with ThreadPoolExecutor() as pool, pytest.raises(toolfan.Refused):
        pool.submit(worker.run).result()
    assert "No tool is listed" in server.admin("/")


@pytest.fixture
def guarded(tmp_path):
    """A server with tokens, where two callers of one namespace have each run a turn."""
    grants = {
        "all": 'role = "caller"',
        "few": 'role = "caller"\ntools = ["f*"]',
        "other": 'role = "caller"\nnamespace = "other"',
        "worker": 'role = "worker"',
    }
    for name, token in TOKENS.items():
        (tmp_path / name).write_text(token)
    tables = [f'[[credentials]]\ntoken_file = "{name}"\n{rest}\n' for name, rest in grants.items()]
    (tmp_path / "toolfan.toml").write_text("".join(tables))
    with (
        Server("--config", tmp_path / "toolfan.toml") as server,
        serving(server, shop(server, token=TOKENS["worker"])),
    ):
        server.turns = {}
        for name, calls in (("all", turn("find", "save")), ("few", turn("find"))):
            with toolfan.Client(server.url, token=TOKENS[name]) as client:
                server.turns[name] = client.execute(calls).id
        yield server


def test_it_needs_a_callers_token(guarded, browser):
    wrong = base64.b64encode(b"anyone:not-one-of-the-tokens").decode()
    for header in ("", f"Basic {wrong}", "Basic ?", f"Bearer {TOKENS['worker']}"):
        status, text = get(guarded, Authorization=header)
        assert status == 401 and "find" not in text
    assert [get(guarded, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3

    with browser.new_page(http_credentials={"username": "me", "password": TOKENS["all"]}) as page:
        page.goto(guarded.admin_url)
        assert cells(page, "find")[1] == "2"


def test_a_token_sees_its_own_namespace_and_tools(guarded):
    words = {"find", "save", "shop", *guarded.turns.values()}

    def seen_by(name):
        status, text = get(guarded, Authorization=f"Bearer {TOKENS[name]}")
        assert status == 200
        return {word for word in words if word in text.replace("Time saved", "")}

    assert seen_by("all") == words
    assert seen_by("few") == {"find", "shop", guarded.turns["few"]}
    assert seen_by("other") == set()


def test_it_answers_only_to_its_own_host_names():
    own = ["localhost", "LOCALHOST:80", "127.0.0.1:9464", "[::1]:9464", "Status.example.com:443"]
    others = ["example.com", "localhost.example.com", "127.0.0.1.example.com", "a b", ""]
    with Server("--admin-hosts", "status.example.com") as server:
        assert [get(server, Host=host)[0] for host in own] == [200] * len(own)
        assert [get(server, Host=host)[0] for host in others] == [403] * len(others)
        assert "admin_hosts" in get(server, Host="example.com")[1]
        assert get(server, "/metrics", Host="toolfan:9464")[0] == 200


@pytest.mark.parametrize("url", ["javascript:{trace_id}", "https://example.com/"])
def test_a_trace_link_that_cannot_work_is_refused(url):
    ended = subprocess.run(
        [BINARY, "serve", "--trace-url", url, "--help"], capture_output=True, timeout=30
    )
    assert ended.returncode != 0 and b"URL with {trace_id}" in ended.stderr
