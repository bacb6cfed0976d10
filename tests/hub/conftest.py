import json
import os
import subprocess
from types import SimpleNamespace

import pytest
from hub.mock_hub import MockHub


@pytest.fixture
def hub():
    server = MockHub()
    yield server
    server.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "cache"


class Client:
    """Runs hub_tool. A call insists on the error code `fails`, or on success without it."""

    def __init__(self, program, **defaults):
        self.program, self.defaults = program, defaults
        self.env = os.environ | {"no_proxy": "127.0.0.1,localhost"}

    def start(self, command, name=None, preexec_fn=None, **options):
        options = self.defaults | {"name": name} | options
        argv = [self.program, command, *(f"{k}={v}" for k, v in options.items() if v is not None)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, text=True, env=self.env, preexec_fn=preexec_fn, **pipes)

    def finish(self, process):
        try:
            out, log = process.communicate(timeout=600)
        finally:
            process.kill()
        assert process.returncode == 0, log
        return SimpleNamespace(log=log, **json.loads(out))

    def __call__(self, command, name=None, fails="", **options):
        result = self.finish(self.start(command, name, **options))
        assert (result.ok, result.code) == (not fails, fails), result
        return result

    def names(self):
        return [entry["name"] for entry in self("list").entries]


@pytest.fixture
def client(build, hub, cache):
    if "WEIR_HUB:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no downloader")
    return Client(build / "tests/hub_tool", cache=cache, endpoint=hub.url, retry_ms=1)
