"""A Hugging Face hub on loopback, with faults to order. Large files are redirected to a second server."""

import hashlib
import json
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def blob_id(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_id(data)


@dataclass
class Request:
    server: str
    method: str
    path: str
    range: str | None
    token: str | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        with suppress(ConnectionError):
            self.server.hub.serve(self)

    do_HEAD = do_CONNECT = do_GET

    def reply(self, status, body=b"", headers=None, cut=None):
        """Send a reply; with `cut`, only so many bytes of its body, and then hang up."""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        self.close_connection |= cut is not None

    def send_range(self, data, headers=None, cut=None):
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.reply(206 if start else 200, data[start:], span | (headers or {}), cut)


class MockHub:
    def __init__(self, certificate=None):
        self.commits, self.main, self.blobs = {}, {}, {}
        self.requests, self.faults = [], []
        self.page_size = 1000
        self.edit_entry = lambda entry: entry
        self.closing = threading.Event()
        self.servers = []
        self.url, self.cdn = self.listen("hub", certificate), self.listen("cdn", None)

    def listen(self, role, certificate):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self.servers.append(server)
        host = "127.0.0.1" if role == "hub" else "localhost"
        return f"{'https' if certificate else 'http'}://{host}:{server.server_port}"

    def close(self):
        self.closing.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def push(self, repo, files):
        """Make `files`, a map from path to bytes, the repository's newest commit."""
        commit = hashlib.sha1(f"{repo} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit], self.main[repo] = files, commit
        self.blobs |= {blob_id(path, data): data for path, data in files.items()}
        return commit

    def fault(self, marker, *actions):
        """Answer the next requests whose path holds `marker` with these functions of the handler."""
        self.faults += [(marker, action) for action in actions]

    def seen(self, marker):
        return [r for r in self.requests if marker in r.path and r.method == "GET"]

    def serve(self, h):
        role, url = h.server.role, urlsplit(h.path)
        self.requests.append(Request(role, h.command, h.path, h.headers["Range"], h.headers["Authorization"]))
        for fault in self.faults:
            if fault[0] in h.path:
                self.faults.remove(fault)
                return fault[1](h)
        parts = unquote(url.path).split("/")[1:]
        if parts[0] == "blobs":
            return h.send_range(self.blobs[parts[1]])
        api = parts[0] == "api"
        owner, name, verb, revision, *rest = parts[2:] if api else parts
        repo = f"{owner}/{name}"
        if repo not in self.main:
            return h.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        commit = self.main[repo] if revision == "main" else revision
        if verb == "revision":
            siblings = [{"rfilename": path} for path in self.commits[commit]]
            return h.reply(200, json.dumps({"id": repo, "sha": commit, "siblings": siblings}).encode())
        if verb == "tree":
            return self.serve_tree(h, url, self.commits[commit])
        return self.serve_file(h, commit, "/".join(rest))

    def serve_tree(self, h, url, files):
        entries = [{"type": "directory", "path": p.split("/")[0], "oid": "0" * 40} for p in files if "/" in p]
        for path, data in files.items():
            entry = {"type": "file", "path": path, "size": len(data), "oid": git_id(data)}
            if is_large(path):
                entry["lfs"] = {"oid": blob_id(path, data), "size": len(data), "pointerSize": 130}
            entries.append(self.edit_entry(entry))
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.url}/first>; rel="first", <{self.url}{url.path}?cursor={end}>; rel="next"'
        h.reply(200, json.dumps(entries[start:end]).encode(), {"Link": link if end < len(entries) else None})

    def serve_file(self, h, commit, path):
        if (data := self.commits[commit].get(path)) is None:
            return h.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        blob = blob_id(path, data)
        if not is_large(path):
            return h.send_range(data, {"X-Repo-Commit": commit, "ETag": f'"{blob}"'})
        location = f"{self.cdn}/blobs/{blob}?name={quote(path)}"
        linked = {"X-Linked-Etag": f'"{blob}"', "X-Linked-Size": len(data)}
        h.reply(302, b"Found", {"Location": location, "X-Repo-Commit": commit} | linked)
