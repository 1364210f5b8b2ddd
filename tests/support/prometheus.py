"""A real Prometheus that scrapes servers four times a second."""

import json
import re
import urllib.parse
import urllib.request

from .process import Process, wait_until
from .scene import program


class Prometheus(Process):
    """Has scraped every server when it returns. `labels` go on all their series."""

    def __init__(self, folder, servers, **labels):
        targets = [server.admin_url.removeprefix("http://") for server in servers]
        job = {"job_name": "toolfan", "static_configs": [{"targets": targets, "labels": labels}]}
        config = folder / "prometheus.yaml"
        config.write_text(
            json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]})
        )
        super().__init__(
            program("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'series'}",
            "--web.listen-address=127.0.0.1:0",
        )
        self._servers = len(servers)
        try:
            wait_until(lambda: "ready to receive web requests" in self.stderr, "Prometheus")
            self._address = re.search(r'"Listening on" address=(\S+)', self.stderr)[1]
            self.await_scrapes(1)
        except BaseException:
            self.kill()
            raise

    def query(self, expression):
        """The series, each as its labels and its value."""
        form = urllib.parse.urlencode({"query": expression}).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._address}/api/v1/query", form) as response:
            found = json.load(response)["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def await_scrapes(self, more):
        def fewest():
            counts = [count for _, count in self.query("count_over_time(toolfan_turns_limit[1h])")]
            return min(counts) if len(counts) == self._servers else 0

        goal = fewest() + more
        wait_until(lambda: fewest() >= goal, "scrapes", timeout=60)
