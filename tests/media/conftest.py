import json
import subprocess

import numpy as np
import pytest
from server.conftest import serve  # noqa: F401


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    from support import sighted

    return sighted.Sighted(tmp_path_factory.mktemp("qwen"))


@pytest.fixture(scope="session")
def minicpm(tmp_path_factory):
    from support import sighted

    return sighted.Sighted(tmp_path_factory.mktemp("minicpm"), sighted.minicpm)


@pytest.fixture
def read(weir, tmp_path):
    """Weir's tokens and logits for some messages, or with a status its error."""

    def run(model, messages, *flags, status=0, env=None):
        (request := tmp_path / "request.json").write_text(json.dumps({"messages": messages}))
        out = tmp_path / "logits.bin"
        done = weir(
            "logits", model, "--request", request, "--out", out, "--json", *flags, status=status, env=env
        )
        report = json.loads(done.stdout)
        if status:
            return report["error"]
        return report["tokens"], np.fromfile(out, "<f4").reshape(report["rows"], -1)

    return run


@pytest.fixture(scope="session")
def ask(build):
    """Gives pixels or samples, or the tool's line."""
    with subprocess.Popen(build / "tests/media_tool", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:

        def run(verb, data, sizes=(0, 0, 0, 0)):
            tool.stdin.write(f"{verb} {' '.join(map(str, sizes))} {len(data)}\n".encode() + data)
            tool.stdin.flush()
            line = tool.stdout.readline().decode(errors="replace")
            if line.startswith("!"):
                return line[2:-1]
            if verb == "sound":
                return np.frombuffer(tool.stdout.read(4 * int(line)), "<f4")
            width, height = map(int, line.split())
            return np.frombuffer(tool.stdout.read(width * height * 3), np.uint8).reshape(height, width, 3)

        yield run
    assert tool.returncode == 0
