"""A model hub on 127.0.0.1 that serves the files in this machine's cache."""

import hashlib
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from browser import TIMEOUT_S
from huggingface_hub import try_to_load_from_cache


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, file_name = self.path.lstrip("/").partition("/resolve/")
        cached = file_name and try_to_load_from_cache(repository, file_name.partition("/")[2])
        if not (self.server.is_available and isinstance(cached, str)):
            return self.send_error(404)
        path = Path(cached)
        self.send_response(200)
        self.send_header("X-Repo-Commit", path.parent.name)
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        self.send_header("Content-Length", str(path.stat().st_size))
        self.end_headers()
        return path

    def do_GET(self):
        if path := self.do_HEAD():
            self.server.may_send.wait(TIMEOUT_S)
            with path.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def log_message(self, *_):
        pass


@contextmanager
def serve_mock_hub():
    """It responds with 404 until `is_available` is set, and sends no body until `may_send` is."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.is_available = False
        server.may_send = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.may_send.set()
            server.shutdown()
