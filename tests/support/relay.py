"""A loopback TCP relay that a test can break."""

import socket
import socketserver
import threading
from contextlib import suppress


class Relay:
    """Forwards to `target`, a `host:port` that may be changed, while it is entered."""

    def __init__(self, target):
        self.target = target
        self.connections = 0
        self._sockets = []
        self._frozen = set()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self._server.daemon_threads = True
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.env = {"TOOLFAN_SERVER": self.url}

    def cut(self):
        """Closes the open connections. New ones still work."""
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """Silently drops whatever the open connections carry from now on."""
        self._frozen.update(self._sockets)

    def _serve(self, near, *_):
        self.connections += 1
        host, port = self.target.rsplit(":", 1)
        with suppress(OSError), socket.create_connection((host, int(port))) as far:
            self._sockets += [near, far]
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far)
            back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if source not in self._frozen:
                    sink.sendall(data)
        if source not in self._frozen:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.cut()
        self._server.server_close()
