"""A site that serves the package, an empty page, and repositories as the Hub lays them out."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TYPES = {".js": "text/javascript", ".wasm": "application/wasm", ".css": "text/css", ".svg": "image/svg+xml"}


class Site(ThreadingHTTPServer):
    """The page is cross-origin isolated unless its path ends in ?plain."""

    def __init__(self, package):
        super().__init__(("127.0.0.1", 0), Handler)
        self.package, self.url = package, f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.hub_up, self.cut_after, self.sent = {}, True, None, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        pass  # A worker that is ended drops its connections.


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def head(self, status, size, kind="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        if not self.path.endswith("?plain"):
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        self.end_headers()

    def answer(self, data, kind, status=200):
        self.head(status, len(data), kind)
        self.wfile.write(data)

    def weights(self, path):
        site, size = self.server, path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        at, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        self.head(206 if asked else 200, end - at)
        end = min(end, site.cut_after or end) if self.command == "GET" else at
        with path.open("rb") as file:
            file.seek(at)
            while data := file.read(min(1 << 20, end - file.tell())):
                site.sent += len(data)
                self.wfile.write(data)
        time.sleep(0.5 if site.cut_after else 0)  # A stream that fails drops what has not been read.

    def do_GET(self):
        site, path = self.server, self.path.partition("?")[0]
        listing = re.fullmatch("/api/models/(.+)/revision/main", path)
        download = re.fullmatch(r"/(.+)/resolve/\w+/(.+)", path)
        files = site.repositories.get((listing or download or [0, None])[1])
        if (listing or download) and not site.hub_up:
            self.close_connection = True
        elif listing and files:
            siblings = [{"rfilename": name, "size": file.stat().st_size} for name, file in files.items()]
            self.answer(json.dumps({"sha": "c0ffee", "siblings": siblings}).encode(), "application/json")
        elif download and files:
            self.weights(files[download[2]])
        elif path == "/":
            self.answer(b"<!doctype html><title>Test</title>", "text/html")
        elif path == "/demo/":
            markup = (site.package / "demo/index.html").read_text()
            self.answer(
                markup.replace("<title>", f'<meta name="hub" content="{site.url}"><title>').encode(),
                "text/html",
            )
        elif (file := site.package / path[1:]).is_file():
            self.answer(file.read_bytes(), TYPES[file.suffix])
        else:
            self.answer(b"", "text/plain", 404)

    do_HEAD = do_GET
