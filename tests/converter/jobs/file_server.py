"""A web server on loopback that serves the Caffe fixtures, and misbehaves on request."""

import contextlib
import gzip
import hashlib
import http.server
import os
import threading
from urllib.parse import urlsplit

from tests.support import ROOT

CAFFE = ROOT / "tests" / "frontends" / "caffe" / "fixtures"


def checksum(name):
    return hashlib.sha256((CAFFE / name).read_bytes()).hexdigest()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        fault = self.server.faults.pop(0) if self.server.faults else None
        file = CAFFE / urlsplit(self.path).path[1:]
        if fault == "silent":
            self.rfile.read(1)  # returns when the client gives up
        elif isinstance(fault, tuple) or not file.exists():
            self._start(*(fault or (404, {})))
        else:
            body = gzip.compress(file.read_bytes()) if fault == "gzip" else file.read_bytes()
            self._start(200, {"Content-Length": len(body)} | ({"Content-Encoding": "gzip"} if fault == "gzip" else {}))
            self.wfile.write(body[:10] if fault in ("short", "bad record") else body)
            if fault == "bad record":  # bytes that bypass the encryption
                os.write(self.connection.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


@contextlib.contextmanager
def serving(tls=None):
    """Each request first uses up one of `server.faults`: a name that `_Handler` knows, or a status with headers."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.faults, server.requests = [], []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
