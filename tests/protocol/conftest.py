import json
import subprocess
from types import SimpleNamespace

import pytest
from support import scripted


@pytest.fixture(scope="session")
def templated(tmp_path_factory):
    return scripted.say(tmp_path_factory.mktemp("templated"), "Fine.")


@pytest.fixture(scope="session")
def run_all(build, templated):
    """Gives protocol_tool's result for each (path, body) or (path, body, events)."""

    def run(orders):
        lines = [
            json.dumps({"path": path, "body": json.dumps(body), "events": events[0] if events else None})
            for path, body, *events in orders
        ]
        done = subprocess.run(
            [build / "tests/protocol_tool", templated], input="\n".join(lines).encode(), capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
        return [SimpleNamespace(**{"refusal": None} | json.loads(line)) for line in done.stdout.splitlines()]

    return run


@pytest.fixture(scope="session")
def read(run_all):
    """Reads one body, which must be accepted."""

    def run(path, body):
        (result,) = run_all([(path, body)])
        assert not result.refusal
        return result

    return run
