"""The turns in release_0_1_0.json, and the script that has toolfan 0.1.0 store them.

    cd tests && python -m store.release_0_1_0 PATH_TO_TOOLFAN_0_1_0

Messages in JetStream expire by age, so the file holds them as text and not as NATS stored them.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from store import raw
from store.kit import Site
from support.process import wait_until
from support.scene import turn

DUMP = Path(__file__).with_suffix(".json")
STREAM = "toolfan_record_default"

# So small that a result of a few kilobytes is stored in parts.
NATS_CONFIG = "max_payload: 4096"
LARGE = 6000

OPTIONS = {"policy": "sequential", "context": {"user": "ann"}}
TURNS = {
    "finished": turn("look", ("pay", {"to": "ann"})),
    "failed": turn(("decline", {"to": "bob"}), ("pay", {"to": "skipped"})),
    "large": turn(("pay", {"to": "cat", "size": LARGE})),
    "killed between writes": turn(("pay", {"to": "before"}), "watch", ("pay", {"to": "after"})),
    "killed during a write": turn(("hold", {"to": "during"}), ("pay", {"to": "never"})),
}


def execute(fan, key):
    return fan.execute(TURNS[key], idempotency_key=key, **OPTIONS)


def dump(site, binary):
    site.serve(binary=binary)
    fan, bank, pool = site.client(retry_for=0), site.bank(), ThreadPoolExecutor()
    record_id = raw.record_id(site.address)
    answers = {key: execute(fan, key) for key in TURNS if not key.startswith("killed")}
    for key in TURNS.keys() - answers.keys():
        pool.submit(execute, fan, key)
    wait_until(lambda: "during" in bank.runs and len(bank.calls) > len(bank.runs), "both turns")
    site.server.kill()

    info, messages = site.nats.jetstream(f"STREAM.INFO.{STREAM}"), []
    for sequence in range(1, info["state"]["last_seq"] + 1):
        found = site.nats.jetstream(f"STREAM.MSG.GET.{STREAM}", seq=sequence)["message"]
        messages.append({name: found.get(name, "") for name in ("subject", "hdrs", "data")})
    return {
        "record_id": record_id,
        "answers": {key: {"id": it.id, "messages": it.messages} for key, it in answers.items()},
        "config": info["config"],
        "messages": messages,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "nats.conf")).write_text(NATS_CONFIG)
        with Site("nats", Path(folder), "-c", config) as site:
            DUMP.write_text(json.dumps(dump(site, Path(sys.argv[1])), indent=1) + "\n")
