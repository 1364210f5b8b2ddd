"""The dashboard and the alerts, on a real Prometheus that has watched replicas under load."""

import json
import math
import re
import secrets
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from pytest import approx

import toolfan
from support.nats import Nats
from support.process import ROOT, wait_until
from support.prometheus import Prometheus
from support.scene import (
    CHART_FILES,
    narrow,
    program,
    sample,
    serving,
    shop,
    time_out_a_write,
    turn,
)
from support.server import Server

from .collectors import dead_collector

DASHBOARD = json.loads((CHART_FILES / "dashboard.json").read_text())
QUERIES = {
    (panel["title"], target["legendFormat"]): target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
RULES = yaml.safe_load((CHART_FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
MANUAL = ROOT / "docs/observability.md"

WINDOW = 600
VARIABLES = {
    "$__rate_interval": f"{WINDOW}s",
    "$__range": f"{WINDOW}s",
    "$job": "toolfan",
    "$namespace": ".+",
    "$tool": ".+",
}
# rate() guesses up to a scrape beyond each end of the samples.
SCRAPES, GUESS = 24, 0.1


def mixed_load(client):
    slow = ("find", {"seconds": 0.1})
    turns = [turn(slow, slow, slow)] * 4 + [turn(("save", {"seconds": 0.05}), "find")] * 2
    turns += [turn("broken"), turn("made_up"), turn("absent"), turn("crawl", "crawl", "crawl")]
    turns += [turn(("find", {"times": 200_000}))]
    with pytest.raises(toolfan.Refused):
        client.execute(turn("find") * 2)
    ended = [client.execute(calls, idempotency_key=secrets.token_hex()) for calls in turns]
    return ended + time_out_a_write(client)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Two replicas, each with a worker. After the load, three calls stay at one slot."""
    folder = tmp_path_factory.mktemp("watched")
    config = folder / "toolfan.toml"
    config.write_text('[tools.absent]\neffect = "read"\nwait = "100ms"')
    opened = threading.Event()
    with ExitStack() as stack:
        enter = stack.enter_context
        env = enter(dead_collector("http/protobuf", hangs=False))
        flags = ["--config", config, "--nats", enter(Nats(folder / "nats")).address]
        servers = [enter(Server(*flags, env=env)) for _ in range(2)]
        enter(serving(servers[0], shop(servers[0], slots=8)))
        enter(serving(servers[-1], narrow(servers[-1], opened)))
        clients = [enter(toolfan.Client(server.url)) for server in servers]
        for client in clients:
            client.tools(wait_for=["find", "crawl"])
        # rate() misses what a series held when it was first seen, so make them all first.
        before = [ended for client in clients for ended in mixed_load(client)]
        prometheus = enter(Prometheus(folder, servers))
        turns = [ended for client in clients for ended in mixed_load(client)]
        pool = enter(ThreadPoolExecutor())
        stack.callback(opened.set)
        pool.submit(clients[0].execute, turn("gate", "gate", "gate"))
        wait_until(lambda: sample(servers[0], "toolfan_calls_queued") == 2, "the queue")
        prometheus.await_scrapes(SCRAPES)
        yield SimpleNamespace(
            prometheus=prometheus,
            servers=servers,
            turns=turns,
            results=[result for ended in turns for result in ended.results],
            all_results=[result for ended in before + turns for result in ended.results],
        )


def evaluate(watched, expression):
    """Asks again if a scrape has just failed, which blanks every gauge."""
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    return wait_until(lambda: watched.prometheus.query(expression), expression, timeout=10)


def panel(watched, title):
    """A panel's values, by the legend that Grafana would show."""
    return {
        re.sub(r"{{(\w+)}}", lambda name, labels=labels: labels[name[1]], legend): value
        for (found, legend), expression in QUERIES.items()
        if found == title
        for labels, value in evaluate(watched, expression)
    }


def test_every_query_finds_data(watched):
    assert len(QUERIES) > 20
    for name, expression in QUERIES.items():
        values = [value for _, value in evaluate(watched, expression)]
        assert any(math.isfinite(value) and value > 0 for value in values), name


def test_every_variable_has_values(watched):
    variables = [found for found in DASHBOARD["templating"]["list"] if found["type"] == "query"]
    offered = {}
    for variable in variables:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = {labels[label] for labels, _ in evaluate(watched, series)}
    tools = {"find", "save", "broken", "stuck", "crawl", "gate", "absent", "_OTHER"}
    assert offered == {"job": {"toolfan"}, "namespace": {"default"}, "tool": tools}


def test_counters_sum_to_what_callers_saw(watched):
    seen = Counter(
        (result.tool_name.replace("made_up", "_OTHER"), result.outcome)
        for result in watched.all_results
    )
    counted = evaluate(watched, "sum by (gen_ai_tool_name, outcome) (toolfan_calls_total) > 0")
    assert {(of["gen_ai_tool_name"], of["outcome"]): count for of, count in counted} == seen
    [(_, ran)] = evaluate(watched, "sum(toolfan_call_run_duration_seconds_sum)")
    assert ran == approx(sum(result.ran for result in watched.all_results))


def test_the_headline_figures_match_the_load(watched):
    turns, results = watched.turns, watched.results
    saved = [sum(result.ran for result in ended.results) - ended.elapsed for ended in turns]
    expected = {
        "Turns a second": len(turns) / WINDOW,
        "Calls a turn": len(results) / len(turns),
        "Time saved": sum(max(0, seconds) for seconds in saved),
        "Errors": sum(result.is_error for result in results) / len(results),
        "Writes in doubt": len(watched.servers),
        "Workers": 2,
    }
    assert {title: panel(watched, title)[title] for title in expected} == approx(expected, GUESS)


def test_it_says_which_tool_is_slow_or_fails(watched):
    ran = sorted(result.ran for result in watched.results if result.tool_name == "find")
    # A bucket is at most 2.5 times the one before.
    assert 0.1 <= panel(watched, "Running time, p95")["find"] <= 2.5 * ran[-1]
    errors = panel(watched, "Errors by tool")
    assert (errors["broken"], errors["find"]) == approx((1, 0), GUESS)
    refused = panel(watched, "Refused turns")
    assert refused["malformed"] == approx(len(watched.servers) / WINDOW, GUESS)


def test_it_tells_waiting_from_running(watched):
    def mean(pick):
        return sum(map(pick, watched.results)) / len(watched.results)

    times = panel(watched, "Mean time of a call")
    assert times.pop("running") == approx(mean(lambda result: result.ran), GUESS)
    # Reading the request is part of `waited`, and has no cause.
    assert 0.75 < sum(times.values()) / mean(lambda result: result.waited) < 1 + GUESS
    causes = ("earlier_call", "record", "slot", "worker")
    assert times.keys() == {f"waiting: {cause}" for cause in causes}
    waits = panel(watched, "Mean wait for a slot or a worker")
    assert waits["crawl"] >= 0.05 * (1 - GUESS) and waits["absent"] >= 0.1 * (1 - GUESS)


def test_it_says_why_calls_ran_one_at_a_time(watched):
    single = sum(len(ended.results) == 1 for ended in watched.turns) / len(watched.turns)
    assert panel(watched, "Turns with a single call") == approx({"single call": single}, GUESS)
    held = panel(watched, "Calls held by an earlier call")
    assert {tool: share for tool, share in held.items() if share} == approx({"find": 2 / 15}, GUESS)


def test_it_says_whether_there_are_enough_workers(watched):
    def figures():
        queued, demand = panel(watched, "Queued calls"), panel(watched, "Demand against slots")
        return queued.get("gate"), demand.get("gate"), demand.get("find"), panel(watched, "Slots")

    wait_until(lambda: figures() == (2, 3, 0, {"taken": 1, "all": 9}), f"more than {figures()}")


def test_the_load_trips_the_alerts_that_it_should(watched):
    def tripped():
        return {
            rule["alert"]: [labels.get("gen_ai_tool_name") for labels, _ in series]
            for rule in RULES
            if (series := watched.prometheus.query(rule["expr"]))
        }

    expected = {
        "ToolfanNoWorker": ["absent"],
        "ToolfanWriteInDoubt": ["stuck"],
        "ToolfanCallsQueued": ["gate"],
        "ToolfanSpansDropped": [None],
    }
    wait_until(lambda: tripped() == expected, f"other alerts than {tripped()}")


def test_promtool_accepts_the_metrics_and_the_manual_lists_them(watched):
    text = watched.servers[0].admin("/metrics")
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    names = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert {name for name in names if f"`{name}`" not in MANUAL.read_text()} == set()
    alerted = set(re.findall(r"toolfan_\w+", " ".join(rule["expr"] for rule in RULES)))
    assert alerted - names == {"toolfan_namespace"}


def test_every_alert_fires_clears_and_says_what_to_do():
    cases = Path(__file__).with_name("alerts.test.yaml")
    subprocess.run([program("promtool"), "test", "rules", cases], check=True)
    tested = {case["name"] for case in yaml.safe_load(cases.read_text())["tests"]}
    for rule in RULES:
        assert rule["alert"] in tested and rule["annotations"]["action"]
        assert f"`{rule['alert']}`" in MANUAL.read_text()
