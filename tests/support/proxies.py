"""Real nginx and HAProxy on loopback, each on the config that the manual gives for it."""

import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .ports import closed_port, is_listening
from .process import ROOT, Process, wait_until
from .scene import program

PROXIES = ["nginx", "haproxy"]

# What Debian's nginx.conf would give, with every path in the test's own folder.
_NGINX_MAIN = """
daemon off;
master_process off;
pid nginx.pid;
events {
    worker_connections 768;
}
http {
    access_log off;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include site.conf;
    %s
}
"""


def _manual_config(kind, address, target):
    [config] = re.findall(rf"```{kind}\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    places = {"127.0.0.1:8080": address, "127.0.0.1:50051": target}
    assert all(place in config for place in places)
    return re.sub("|".join(places), lambda found: places[found[0]], config)


@contextmanager
def real_proxy(kind, target, nginx_settings=""):
    """Runs one in front of `target`, and gives the variables that lead an SDK to it."""
    with closed_port() as address, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "site.conf").write_text(_manual_config(kind, address, target))
        if kind == "nginx":
            (folder / "nginx.conf").write_text(_NGINX_MAIN % nginx_settings)
            flags = ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        else:
            flags = ["-db", "-f", folder / "site.conf"]
        with Process(program(kind), *flags) as proxy:
            wait_until(lambda: is_listening(address) or proxy.popen.poll(), kind)
            assert proxy.popen.poll() is None, proxy.stderr
            yield {"TOOLFAN_SERVER": f"http://{address}"}
