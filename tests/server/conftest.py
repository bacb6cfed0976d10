import functools
from contextlib import closing
from types import SimpleNamespace

import pytest
from hub.mock_hub import MockHub
from server import harness
from support import scripted


@pytest.fixture(scope="session")
def serve(build):
    if "WEIR_SERVER:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no server")
    return functools.partial(harness.Server, build)


@pytest.fixture(scope="session")
def agent_model(tmp_path_factory):
    """Thinks and calls two tools, and after their results answers."""
    text = f"{harness.THOUGHT}\n</think>\n\n{harness.PREAMBLE}\n\n{harness.CALL_TEXT}"
    after = {"\t": f"</think>{harness.ANSWER}", "\r": harness.QUICK, "</think>": f"\n\n{harness.CONCLUDED}"}
    return scripted.say(tmp_path_factory.mktemp("models") / "agent", text, after=after, context=4096)


@pytest.fixture(scope="session")
def agent(serve, agent_model):
    with serve(agent_model, "--think", "--temperature", 0) as server:
        yield server


@pytest.fixture(scope="session")
def endless_model(tmp_path_factory):
    """Never ends its turn, and attention over its whole context takes minutes."""
    return scripted.say(tmp_path_factory.mktemp("models") / "endless", "On and onwards. ...", context=1 << 19)


@pytest.fixture
def store(build, weir, tmp_path):
    """An empty store, and a hub whose org/ada and org/bob say their own names."""
    if "WEIR_HUB:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no downloader")
    with closing(MockHub()) as hub:
        files, folder = {}, tmp_path / "store"
        for name in ("ada", "bob"):
            model = scripted.say(tmp_path / name, f"I am {name}.")
            weir("convert", model, "--quant", "F16", "--out", tmp_path / "m.gguf")
            files[name] = (tmp_path / "m.gguf").read_bytes()
            hub.push(f"org/{name}", {"m-F16.gguf": files[name]})
        env = {"HF_HOME": str(folder), "HF_HUB_CACHE": "", "HF_HUB_OFFLINE": "", "HF_ENDPOINT": hub.url}
        env |= {"HF_TOKEN": "", "no_proxy": "127.0.0.1,localhost"}
        yield SimpleNamespace(hub=hub, files=files, folder=folder, env=env)
