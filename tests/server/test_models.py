"""Several models: names, loading on demand, the shared budget, and the store."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import ollama
import pytest
from hub.mock_hub import MockHub
from protocol.wire import CHAT, GENERATE, MESSAGES, OLLAMA
from server.harness import eventually
from support import scripted

from protocol import wire

SMALL = ["--temperature", 0, "--max-context", 512, "--kv-capacity", 1024, "--host-context-mib", 0]
NAMES = ["ada", "bob", "eve"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Models that say their own names."""
    root = tmp_path_factory.mktemp("models")
    return [scripted.say(root / name, f"I am {name}.") for name in NAMES]


def who(server, name, path=CHAT):
    return server.ask(path, model=name).text.removeprefix("I am ").rstrip(".")


def test_names_and_loading_on_demand(serve, folders):
    with serve(*folders[:2], *SMALL) as server:
        assert [model["id"] for model in server.json("/v1/models")["data"]] == NAMES[:2]
        shown = server.json("/api/show", {"name": "bob"})
        assert shown["model_info"]["llama.context_length"] == 512 and "tools" in shown["capabilities"]
        assert server.loaded() == ["ada"]
        assert [who(server, name) for name in ["bob", "BOB:latest", str(folders[1]), "ada", ""]] == [
            "bob"
        ] * 3 + ["ada"] * 2
        assert who(server, "claude-haiku-5", MESSAGES) == "ada" and server.loaded() == NAMES[:2]
        for path in (CHAT, MESSAGES, OLLAMA):
            for name in ["eve", str(folders[2]), f"{folders[1]}/../eve"]:
                assert "not found" in server.refusal(path, wire.body_for(path, model=name, stream=True), 404)


def test_a_lone_model_answers_to_any_name_and_opens_no_path(serve, folders):
    with serve(folders[0], *SMALL) as server:
        assert {who(server, name) for name in ["gpt-5", "claude-opus-5-6", str(folders[1])]} == {"ada"}


def test_ollama_loads_and_unloads(serve, folders):
    with serve(*folders[:2], *SMALL) as server:
        assert (
            server.json(GENERATE, {"model": "bob"})["done_reason"] == "load" and server.loaded() == NAMES[:2]
        )
        for size in (256, 8192):
            server.ask(OLLAMA, model="bob", options={"num_ctx": size})
        assert "unloaded" not in server.log
        for _ in range(2):
            assert (
                server.json(OLLAMA, {"model": "ada", "messages": [], "keep_alive": 0})["done_reason"]
                == "unload"
            )
        assert server.loaded() == ["bob"] and server.log.count("unloaded") == 1
        server.ask(OLLAMA, model="bob", keep_alive="50ms")
        eventually(lambda: server.loaded() == [])
        assert who(server, "ada") == "ada"


@pytest.fixture(scope="module")
def one_model(serve, folders):
    """The bytes that one takes."""
    with serve(folders[0], *SMALL) as server:
        return server.metrics()["ram_bytes"]


def test_the_model_that_was_used_longest_ago_is_evicted(serve, folders, one_model):
    with serve(*folders, *SMALL, "--ram", int(one_model * 2.4)) as server:
        assert [who(server, name) for name in ["bob", "ada", "eve"]] == ["bob", "ada", "eve"]
        assert server.loaded() == ["ada", "eve"] and server.metrics()["ram_bytes"] <= one_model * 2.4


def test_models_take_turns_in_a_budget_for_one(serve, folders, one_model):
    with serve(*folders, *SMALL, "--ram", int(one_model * 1.4)) as server, ThreadPoolExecutor(8) as clients:
        assert list(clients.map(lambda name: who(server, name), NAMES * 12)) == NAMES * 12
        assert len(server.loaded()) == 1


def test_a_busy_model_finishes_before_it_is_evicted(serve, endless_model, folders):
    flags = ["--temperature", 0, "--max-context", 1 << 19, "--kv-capacity", 1 << 19, "--host-context-mib", 0]
    with serve(endless_model, *flags) as server:
        budget = server.metrics()["ram_bytes"] + 1000
    with serve(endless_model, folders[0], *flags, "--ram", budget) as server:
        with closing(server.send(CHAT, wire.body_for(CHAT, model="endless"))):
            server.await_load(1)
            waiting = server.send(CHAT, wire.body_for(CHAT, model="ada"))
            server.await_load(1, 1)
            time.sleep(0.2)
            assert server.loaded() == ["endless"]
        with closing(waiting):
            assert wire.read(CHAT, waiting.getresponse().read(), False).text == "I am ada."


def test_a_model_that_fails_to_load_harms_no_other(serve, folders, tmp_path):
    broken = scripted.say(tmp_path / "broken", "Never.")
    with serve(folders[0], broken, *SMALL) as server:
        (broken / "model.safetensors").write_bytes(b"cut")
        assert "model.safetensors" in server.refusal(CHAT, wire.body_for(CHAT, model="broken"), 500)
        assert who(server, "ada") == "ada"


def test_each_model_saves_its_own_cache_when_idle(serve, folders, tmp_path):
    flags = ["--temperature", 0, "--max-context", 512, "--prefix-cache-file", tmp_path / "cache"]
    with serve(*folders[:2], *flags) as server:
        assert [server.ask(CHAT, "x" * 300, model=name).cached for name in NAMES[:2]] == [0, 0]
        sizes = lambda: [(tmp_path / f"cache.{name}").stat().st_size for name in NAMES[:2]]  # noqa: E731
        eventually(lambda: len(list(tmp_path.glob("cache.???"))) == 2 and min(sizes()) > 10000)
    with serve(*folders[:2], *flags) as server:
        assert min(server.ask(CHAT, "x" * 300, model=name).cached for name in NAMES[:2]) > 250


def test_the_store_and_pulls(serve, build, weir, folders, tmp_path):
    if "WEIR_HUB:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no downloader")
    with closing(MockHub()) as hub:
        for folder in folders:
            weir("convert", folder, "--quant", "F16", "--out", tmp_path / "m.gguf")
            hub.push(f"org/{folder.name}", {"m-F16.gguf": (tmp_path / "m.gguf").read_bytes()})
        env = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": "", "HF_HUB_OFFLINE": "", "HF_ENDPOINT": hub.url}
        env |= {"HF_TOKEN": "", "no_proxy": "127.0.0.1,localhost"}
        with serve(*SMALL, env=env) as server:
            client = ollama.Client(server.url)
            assert client.list().models == []
            assert "not found" in server.refusal(CHAT, wire.body_for(CHAT, model="org/ada"), 404)
            assert not hub.requests

            *progress, last = client.pull("hf.co/org/ada:latest", stream=True)
            assert last.status == "success" and progress[-1].completed == progress[-1].total > 0
            assert client.pull("org/bob:F16").status == "success"
            weir("pull", "org/eve", env=env)
            assert [model.model for model in client.list().models] == [f"org/{name}:F16" for name in NAMES]
            assert [who(server, name) for name in ["hf.co/org/ada:latest", "org/bob:f16"]] == NAMES[:2]
            weir("rm", "org/eve", env=env)
            assert "not found" in server.refusal(CHAT, wire.body_for(CHAT, model="org/eve"), 404)

            assert "org/nobody" in server.refusal("/api/pull", {"model": "org/nobody"}, 404)
            asked = len(hub.requests)
            for name in ["llama3", "../../x", "org/../x", str(folders[0])]:
                assert server.refusal("/api/pull", {"model": name}).startswith("model")
            assert len(hub.requests) == asked
            assert json.loads(server.call("/v1/models/org/bob:F16").text)["context_length"] == 512
