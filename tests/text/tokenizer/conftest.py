"""Drives tokenizer_tool."""

import json
import subprocess
from types import SimpleNamespace

import pytest

ERROR_NAMES = {1: "invalid argument", 2: "not found", 7: "bad model", 8: "unsupported"}


class Tool:
    def __init__(self, path):
        self.path = path

    def run(self, *args, stdin=None, statuses=(0,)):
        command = [self.path, *map(str, args)]
        done = subprocess.run(command, input=json.dumps(stdin).encode(), capture_output=True, timeout=120)
        assert done.returncode in statuses, done.stderr.decode(errors="replace")
        return done

    def encode(self, model, cases):
        """A case is a text, or a list of a text and the byte offsets of its plain spans."""
        done = self.run("encode", model, stdin=[[case] if isinstance(case, str) else case for case in cases])
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]

    def describe(self, model):
        info = json.loads(self.run("describe", model).stdout)
        tokens = info.pop("tokens")
        sets = {
            name: {id for id, token in enumerate(tokens) if token[column]}
            for column, name in enumerate(["controls", "ends", "found"], 1)
        }
        return SimpleNamespace(pieces=[bytes.fromhex(token[0]) for token in tokens], **sets, **info)

    def export(self, folder, padding=5):
        path = folder / "exported.gguf"
        self.run("export", folder, len(self.describe(folder).pieces) + padding, path)
        return path

    def failure(self, *args):
        """The error, as "name: message"."""
        code, message = self.run(*args, statuses=(2,)).stderr.decode(errors="replace").split(" ", 1)
        return f"{ERROR_NAMES[int(code)]}: {message}"


@pytest.fixture(scope="session")
def tool(build):
    return Tool(build / "tests" / "tokenizer_tool")
