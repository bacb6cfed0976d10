import json

import numpy as np
import pytest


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
