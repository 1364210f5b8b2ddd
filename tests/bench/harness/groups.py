"""What is measured. A group's setups take turns, so that drift hits them alike."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

Command = list[str]
# Restate looks for updates whatever its settings say, so the third-party services run where there
# is only a loopback interface.
OFFLINE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@dataclass(frozen=True)
class Column:
    title: str
    load: str
    figure: str


@dataclass(frozen=True)
class Group:
    title: str
    setups: dict[str, Command]
    columns: list[Column]
    # Its setups read the loads to measure from standard input. Otherwise each runs to its end.
    paced: bool = True


MEDIAN = Column("Median µs", "3x1", "p50_us")
RATE = Column("Turns/s", "3x64", "turns_per_second")
CPU = Column("Middle CPU µs a call", "3x64", "cpu_us_per_call")
WIDE_RATE = Column("Turns/s, 64 calls", "64x64", "turns_per_second")
ONE_CALL = Column("Median µs, 1 call", "1x1", "p50_us")
KEYS_64 = Column("CPU µs a call, 64 calls", "64x16", "cpu_us_per_call")
KEYS_1024 = Column("CPU µs a call, 1,024 calls", "1024x1", "cpu_us_per_call")
MEMORY = Column("KiB a turn", "waiting", "kib_per_turn")
EXPORTED = Column("Share of spans exported", "3x1", "spans_exported")
SLOWEST_FIRST = Column("Wait ms, slowest first", "slowest first", "wait_ms")
SLOWEST_LAST = Column("Wait ms, slowest last", "slowest last", "wait_ms")
TAIL = Column("99th percentile ms", "hedged", "p99_ms")
EXTRA_CALLS = Column("Extra calls, %", "hedged", "extra_calls_percent")

TOOLFAN = "toolfan"
MULTIPLEXED = "toolfan, multiplexed"
TRACED = "toolfan, every span exported"
SAME_REPLICA = "toolfan, worker on the same replica"
OTHER_REPLICA = "toolfan, worker on another replica"
PER_CALL = "tonic relay, one RPC a call"
DIAL_IN = "tonic relay, worker dials in"
NATS = "NATS request and reply"
BLOCKING = "toolfan, sync client"
NGINX = "nginx grpc_pass"
GATHER = "asyncio.gather in process"
TOOL_NODE = "LangGraph ToolNode in process"
MCP = "MCP client with asyncio.gather"
RESTATE = "Restate"
WRITES = "toolfan, writes"
MULTIPLEXED_WRITES = "toolfan, writes, multiplexed"
READS = "toolfan, reads"
SYNC = "One page written and synced"
DIRECT = "Direct over stdio"


def groups(seconds: float, certificates: Path) -> dict[str, Group]:
    binary = os.environ["TOOLFAN_BENCH_BIN"]

    def module(name: str, *arguments: str) -> Command:
        return [sys.executable, "-m", name, *arguments]

    def rust(title: str, columns: list[Column], setups: dict[str, Command]) -> Group:
        common = [binary, "measure", f"--seconds={seconds}"]
        return Group(title, {name: common + flags for name, flags in setups.items()}, columns)

    def python(setup: str) -> Command:
        return module("bench.peers", setup, f"--seconds={seconds * 1.5}")

    def against_gather(name: str) -> dict[str, Command]:
        return {TOOLFAN: module(name, "toolfan"), GATHER: module(name, "gather")}

    node = ["node", str(Path(__file__).parents[1] / "peers/typescript.mjs"), f"--seconds={seconds}"]
    # The bridge passes few variables on to a server.
    path = f"PYTHONPATH={os.environ['PYTHONPATH']}"
    mcp_server = ["--mcp-server", "env", path, *module("bench.peers.mcp_http")]
    sizes = [
        ONE_CALL,
        Column("Turns/s, 1 call", "1x64", "turns_per_second"),
        Column("Median µs, 1,024 calls", "1024x1", "p50_us"),
        Column("Median µs, 3 of 10 kB", "3x1x10000", "p50_us"),
        Column("Median µs, 3 of 1 MB", "3x1x1000000", "p50_us"),
    ]
    return {
        "relays": rust(
            "Rust caller and worker",
            [MEDIAN, RATE, WIDE_RATE, CPU],
            {
                TOOLFAN: ["toolfan"],
                MULTIPLEXED: ["toolfan", "--rpc=multiplex"],
                PER_CALL: ["floor-per-call"],
                DIAL_IN: ["floor-dial-in"],
                "tonic relay, multiplexed": ["floor-multiplexed"],
                NATS: ["nats"],
                NGINX: ["nginx"],
            },
        ),
        "python": Group(
            "Python caller and worker",
            {
                TOOLFAN: python("toolfan_sdk:unary"),
                MULTIPLEXED: python("toolfan_sdk:multiplexed"),
                BLOCKING: python("toolfan_sdk:blocking"),
                GATHER: python("in_process:gather"),
                "Thread pool in process": python("in_process:thread_pool"),
                TOOL_NODE: python("tool_node:in_process"),
                MCP: python("mcp_http:gather"),
                "LangGraph ToolNode over MCP": python("tool_node:over_mcp"),
                RESTATE: OFFLINE + python("restate_service:ingress"),
                "Temporal": OFFLINE + python("temporal_workflow:workflows"),
            },
            [MEDIAN, RATE, CPU],
        ),
        "durable": Group(
            "Durable writes from Python",
            {
                WRITES: python("toolfan_sdk:writes"),
                MULTIPLEXED_WRITES: python("toolfan_sdk:multiplexed_writes"),
                READS: python("toolfan_sdk:unary"),
                RESTATE: OFFLINE + python("restate_service:ingress"),
                SYNC: python("disk:sync"),
            },
            [MEDIAN, RATE, CPU],
        ),
        "typescript": Group(
            "TypeScript caller and worker",
            {TOOLFAN: node, MULTIPLEXED: [*node, "--multiplex"]},
            [MEDIAN, RATE],
        ),
        "feed": Group(
            "Five reads that start while the model writes",
            against_gather("bench.peers.early_start"),
            [SLOWEST_FIRST, SLOWEST_LAST],
            paced=False,
        ),
        "hedge": Group(
            "Eight hedged reads",
            against_gather("bench.peers.hedging"),
            [TAIL, EXTRA_CALLS],
            paced=False,
        ),
        "sizes": rust(
            "Turn and input sizes",
            sizes,
            {TOOLFAN: ["toolfan"], MULTIPLEXED: ["toolfan", "--rpc=multiplex"], NATS: ["nats"]},
        ),
        "variants": rust(
            "RPCs, schemas, formats and TLS",
            [MEDIAN, RATE, CPU],
            {
                "StreamTurn, result only": ["toolfan"],
                "StreamTurn, every event": ["toolfan", "--rpc=stream"],
                "FeedTurn": ["toolfan", "--rpc=feed"],
                "A realistic schema": ["toolfan", "--shape=realistic"],
                "batch_tool": ["toolfan", "--shape=batch"],
                "OpenAI Chat": ["toolfan", "--shape=openai-chat"],
                "TLS": ["toolfan", f"--tls={certificates}"],
            },
        ),
        "keys": rust(
            "Writes with resource keys",
            [KEYS_64, KEYS_1024],
            {TOOLFAN: ["toolfan", "--shape=keyed"]},
        ),
        "memory": Group(
            "20,000 waiting turns",
            {TOOLFAN: [binary, "waiting"], MULTIPLEXED: [binary, "waiting", "--multiplexed"]},
            [MEMORY],
            paced=False,
        ),
        "tracing": rust(
            "Tracing", [MEDIAN, EXPORTED], {TOOLFAN: ["toolfan"], TRACED: ["toolfan", "--traced"]}
        ),
        "bridge": rust(
            "A stdio MCP server",
            [ONE_CALL],
            {TOOLFAN: ["toolfan", *mcp_server], DIRECT: ["mcp-direct", *mcp_server]},
        ),
        "replicas": rust(
            "Two replicas",
            [ONE_CALL],
            {
                SAME_REPLICA: ["toolfan", "--worker-replica=same"],
                OTHER_REPLICA: ["toolfan", "--worker-replica=other"],
                NATS: ["nats"],
            },
        ),
    }
