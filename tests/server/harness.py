"""Runs weir serve on a free loopback port, and talks to it without a client library."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from protocol import wire

THOUGHT, PREAMBLE, ANSWER = "Let me see\u2028about Köln.", "One moment.", "It is sunny there."
CODE = '  if (a < b && c) {\n    say("</div>");\n  }\n'
PARAMETERS = {
    "type": "object",
    "properties": {
        "zip": {"type": "string"},
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "hot": {"$ref": "#/$defs/flag"},
        "skip": {"type": ["number", "null"]},
        "wrong": {"type": "integer"},
        "code": {"type": "string"},
    },
    "$defs": {"flag": {"type": "boolean"}},
}
TOOLS = [{"name": "weather", "parameters": PARAMETERS}, {"name": "ping", "parameters": {"type": "object"}}]
VALUES = {"code": CODE, "hot": "True", "zip": "00710", "skip": "", "wrong": "soon", "days": "3"}
CALL_TEXT = (
    "<tool_call>\n<function=weather>\n"
    + "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in VALUES.items())
    + "</function>\n</tool_call>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>"
)
CALLS = [("weather", {"code": CODE, "hot": True, "zip": "00710", "wrong": "soon", "days": 3}), ("ping", {})]
# What the scripted agent says with thinking off, and once its thinking is closed for it.
QUICK, CONCLUDED = "Quick answer, no thought.", "Enough pondering."


def eventually(condition, seconds=30):
    until = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < until
        time.sleep(0.005)
    return value


class Server:
    def __init__(self, build, *args, env=None, launcher=()):
        self.output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        argv = [build / "weir", "serve", *map(str, args), "--port", "0", "--threads", "1", "--device", "cpu"]
        self.process = subprocess.Popen([*launcher, *argv], stderr=self.output, env=os.environ | (env or {}))
        found = eventually(lambda: re.search(r"listening on (\S+:(\d+))\n", self.log) or self.process.poll())
        assert isinstance(found, re.Match), self.log
        self.url, self.port = found[1], int(found[2])

    @property
    def log(self):
        return Path(self.output.name).read_text(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        try:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(60) == 0 and "Sanitizer" not in self.log, self.log[-6000:]
        finally:
            self.process.kill()
            self.output.close()

    def send(self, path, body=None, method=None, headers=None):
        """Returns the connection, whose answer is yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def call(self, path, body=None, **how):
        connection = self.send(path, body, **how)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def json(self, path, body=None, status=200, **how):
        response = self.call(path, body, **how)
        assert response.status == status, response.text
        return json.loads(response.text)

    def refusal(self, path, body=None, status=400, **how):
        return wire.refusal(path, self.json(path, body, status, **how))

    def ask(self, path, *args, **more):
        body = wire.body_for(path, *args, **more)
        response = self.call(path, body)
        assert response.status == 200, response.text
        return wire.read(path, response.text, body["stream"])

    def metrics(self):
        """Each series, summed over its labels."""
        sums = {}
        for name, value in re.findall(r"^weir_(\w+)\{.*\} (\d+)$", self.call("/metrics").text, re.MULTILINE):
            sums[name] = sums.get(name, 0) + int(value)
        return sums

    def await_load(self, running, queued=0):
        def reached():
            now = self.metrics()
            return (now["requests_running"], now["requests_queued"]) == (running, queued)

        eventually(reached)

    def loaded(self):
        return [model["name"] for model in self.json("/api/ps")["models"]]

    def status(self, key):
        """A figure from the process's /proc status."""
        return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])
