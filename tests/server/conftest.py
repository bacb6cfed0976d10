import functools

import pytest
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
