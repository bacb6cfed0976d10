"""weir plan, probe and describe."""

import json
import os
import struct

import gguf
import pytest
from hub.mock_hub import MockHub

CPU = ("--device", "cpu")
CODES = {"BUDGET_TOO_SMALL", "NO_DEVICE", "UNSUPPORTED", "EXCLUDED", "NO_EXPERTS", "NOT_NEEDED"}


def check_routes(answer):
    assert len(answer["routes"]) == 6
    for route in answer["routes"].values():
        if route["ok"]:
            assert route["decode_tok_s"] > 0 and route["ram_bytes"] <= answer["ram_budget_bytes"]
            assert all(sum(parts.values()) == route[f"{t}_bytes"] for t, parts in route["tiers"].items())
        else:
            assert route["code"] in CODES and route["message"] and route["remedy"]
            assert ("need_bytes" in route) == (route["code"] == "BUDGET_TOO_SMALL")


def test_each_refusal_names_the_budget_that_passes(plan, deep_model):
    model, _ = deep_model("mixture")
    refused = plan(model, *CPU, "--ram", "1M", status=1)
    check_routes(refused)
    assert refused["route"] is None
    assert refused["error"]["need_bytes"] == refused["routes"]["cpu_streamed"]["need_bytes"]
    for name in ("cpu_resident", "cpu_paged", "cpu_streamed"):
        need = refused["routes"][name]["need_bytes"]
        answer = plan(model, *CPU, "--ram", need)
        check_routes(answer)
        assert answer["route"] == name and answer["ram_bytes"] == need
        assert not plan(model, *CPU, "--ram", need - 1, status=(0, 1))["routes"][name]["ok"]


def test_one_choice_leaves_the_rest_to_fit(plan, deep_model):
    model, _ = deep_model("mixture")
    answer = plan(model, *CPU, "--expert-ram-mib", 5, "--host-context-mib", 7, "--kv-capacity", 640)
    assert answer["route"] == "cpu_paged" and answer["routes"]["cpu_resident"]["code"] == "EXCLUDED"
    assert (answer["tiers"]["ram"]["experts"], answer["tiers"]["ram"]["prefix_cache"]) == (5 << 20, 7 << 20)
    assert answer["kv_capacity"] == 640
    assert plan(deep_model("dense")[0], *CPU)["routes"]["cpu_paged"]["code"] == "NO_EXPERTS"


def test_never_plans_more_than_is_free(weir, plan, deep_model):
    model, _ = deep_model("dense")
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert plan(model, *CPU, "--ram", 4 * total)["ram_budget_bytes"] < total
    error = plan(model, *CPU, "--ram-headroom-mib", total >> 20, status=1)["error"]
    assert error["code"] == "BUDGET_TOO_SMALL" and "Free " in error["remedy"]


def test_context_shrinks_unless_it_is_asked_for(plan, deep_model, tmp_path):
    folder, _ = deep_model("dense")
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 100000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    assert plan(tmp_path, *CPU)["max_context"] == 32768
    answer = plan(tmp_path, *CPU, "--ram", "128M")
    assert answer["route"] == "cpu_resident" and 4096 <= answer["max_context"] < 32768
    plan(tmp_path, *CPU, "--ram", "128M", "--max-context", 32768, status=1)


def test_words(weir, deep_model):
    model, _ = deep_model("mixture")
    text = weir("plan", model, *CPU, "--expert-ram-mib", 5).stdout
    assert "* cpu_paged" in text and "RAM  |#" in text and "Disk |" in text
    assert "qwen3_5_moe_text" in weir("describe", model).stdout


def test_probe(weir, tmp_path):
    machine = json.loads(weir("probe", "--json", env={"HF_HUB_CACHE": str(tmp_path / "a/b")}).stdout)
    assert 1 <= machine["cpu"]["cores"] <= len(os.sched_getaffinity(0)) and machine["cpu"]["kernels"]
    assert 0 < machine["memory"]["free_bytes"] <= machine["memory"]["total_bytes"]
    assert machine["memory"]["bytes_per_s"] > 1e7 and bool(machine["gpus"]) != bool(machine["no_gpu_reason"])
    disk = os.statvfs(tmp_path)
    assert machine["disk"]["free_bytes"] == pytest.approx(disk.f_bavail * disk.f_frsize, rel=0.2)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def quants(weir, deep_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quants")
    for quant in ("Q4_0", "Q8_0", "F16"):
        weir("convert", deep_model("dense")[0], "--quant", quant, "--out", folder / quant)
    return {path.name: path for path in folder.iterdir()}


@pytest.fixture
def remote(build, tmp_path):
    """A hub, and the environment that leads to it."""
    if "WEIR_HUB:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no downloader")
    hub = MockHub()
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
    yield hub, env | {"no_proxy": "127.0.0.1,localhost", "HF_TOKEN": "test"}
    hub.close()


def describe(weir, name, env, *args, **how):
    return json.loads(weir("describe", name, "--json", *args, env=env, **how).stdout)


def test_describes_from_headers_and_again_offline(weir, plan, remote, quants, tmp_path):
    hub, env = remote
    hub.push("a/b", {f"m-{q}.gguf": path.read_bytes() for q, path in quants.items()} | {"README.md": b"hi"})
    answer = describe(weir, "a/b:Q8_0", env)
    tensors = gguf.GGUFReader(quants["Q8_0"]).tensors
    assert (answer["architecture"], answer["formats"], answer["supported"]) == ("llama", ["gguf"], True)
    assert answer["parameters"] == sum(t.n_elements for t in tensors)
    for entry in answer["types"]:
        assert entry["bytes"] == sum(t.n_bytes for t in tensors if t.tensor_type.name == entry["type"])
    assert {m["quant"] for m in answer["models"]} == set(quants) and len(answer["files"]) == 4
    assert all(r.range for r in hub.seen("/blobs/")) and not any(r.token for r in hub.seen("/blobs/"))
    assert sum(p.stat().st_size for p in (tmp_path / "cache").rglob("*") if p.is_file()) < 300_000
    assert json.loads(weir("list", "--json", env=env).stdout) == []

    offline, asked = env | {"HF_HUB_OFFLINE": "1"}, len(hub.requests)
    assert describe(weir, "a/b:Q8_0", offline) == answer | {"from_cache": True}
    assert plan("a/b:Q8_0", *CPU, env=offline)["ram_bytes"] > 0
    assert describe(weir, "a/b:F16", offline, status=1)["error"]["code"] == "NOT_FOUND"
    assert len(hub.requests) == asked
    hub.close()
    assert describe(weir, "a/b:Q8_0", env) == answer | {"from_cache": True}


def test_describes_folders_and_what_it_cannot_run(weir, remote, deep_model):
    hub, env = remote
    folder, _ = deep_model("mixture")
    hub.push("a/b", {p.name: p.read_bytes() for p in folder.iterdir()})
    here, there = describe(weir, folder, env), describe(weir, "a/b", env)
    for key in ("architecture", "parameters", "types", "experts", "bytes"):
        assert here[key] == there[key]
    assert (there["task"], there["experts"], there["stored"]) == ("text-generation", 24, False)
    hub.push("a/onnx", {"model.onnx": b"x"})
    answer = describe(weir, "a/onnx", env)
    assert answer["formats"] == ["onnx"] and not answer["supported"] and answer["reason"]
    hub.push("a/junk", {"m.gguf": b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0)})
    assert describe(weir, "a/junk", env, status=1)["error"]["code"] == "BAD_MODEL"


def test_picks_the_quant(weir, plan, remote, quants, tmp_path):
    hub, env = remote
    # Labels decide the order, and headers what a file would need: the first here cannot be read at all.
    unreadable = quants["Q4_0"].read_bytes().replace(b"llama", b"llamo")
    files = {"Q4_K_M": unreadable, "Q8_0": quants["F16"].read_bytes(), "Q2_K": quants["Q4_0"].read_bytes()}
    hub.push("a/b", {f"m-{label}.gguf": data for label, data in files.items()})
    assert plan("a/b", *CPU, env=env)["quant"] == "Q8_0"
    tight = plan("a/b:Q8_0", *CPU, "--ram", 1, env=env, status=1)["routes"]["cpu_resident"]["need_bytes"] - 1
    assert plan("a/b", *CPU, "--ram", tight, env=env)["quant"] == "Q2_K"

    command = ("bench", "a/b", *CPU, "--prompt-tokens", 2, "--gen-tokens", 2, "--max-context", 512)
    assert "does not fit" in weir(*command, "--ram", 1, env=env, status=1).stderr
    assert json.loads(weir("list", "--json", env=env).stdout) == []
    assert "taking m-Q2_K.gguf" in weir(*command, "--ram", tight, env=env).stderr
    assert [entry["name"] for entry in json.loads(weir("list", "--json", env=env).stdout)] == ["a/b:Q2_K"]


@pytest.mark.parametrize("kind, block_weights, block_bytes", [("Q2_0", 64, 18), ("PQ2_0", 128, 34)])
def test_type_42_is_told_by_its_size(weir, tmp_path, kind, block_weights, block_bytes):
    size = 256 * 32 // block_weights * block_bytes
    header = b"GGUF" + struct.pack("<IQQ", 3, 2, 0)
    for i in range(2):
        header += struct.pack("<Q1sIQQIQ", 1, b"ab"[i:], 2, 256, 32, 42, i * size)
    (tmp_path / "m.gguf").write_bytes(header + bytes(-len(header) % 32 + 2 * size))
    (entry,) = describe(weir, tmp_path / "m.gguf", {})["types"]
    assert (entry["type"], entry["bytes"]) == (kind, 2 * size)
