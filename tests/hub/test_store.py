"""Names, the choice of files, listing, removal, and sharing the cache with huggingface_hub."""

import json
import os
import random
from pathlib import Path

import pytest
from hub.mock_hub import blob_id

REPO = "acme/tiny"
SETTINGS = {
    "config.json": b'{"architectures": ["LlamaForCausalLM"]}',
    "generation_config.json": b"{ }",
    "tokenizer.json": b'{"model": 1}',
    "tokenizer_config.json": b'{"a": 1}',
    "chat_template.jinja": b"{{ messages }}",
}
SPLIT = [f"Q8_0/a b#é%-Q8_0-0000{i}-of-00003.gguf" for i in (1, 2, 3)]


def named(*paths):
    """Files that hold their own names."""
    return {path: path.encode() for path in paths}


def sharded(*shards):
    index = json.dumps({"weight_map": {f"t{i}": shard for i, shard in enumerate(shards * 2)}})
    return SETTINGS | {"model.safetensors.index.json": index.encode()} | {s: s.encode() * 99 for s in shards}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def picked(result):
    return Path(result.path).read_text()


def test_names(client):
    good = ["a/b", "A-1/b_c.d:UD-Q4_K_XL", "hf.co/a/b:f16", "https://huggingface.co/a/b/", "hf.co/a/b.gguf"]
    bad = ["", "a", "a/", "/a/b", "a/b/c", "./a", "../a", "a/..", "a/b:", "a/b:c/d", "a--b/c", "a/b c"]
    bad += ["https://a/b", "models/a.gguf", "a/" + "b" * 97, "~/a", "a/b:c:d"]
    assert [name for name in good + bad if client.finish(client.start("is_name", name)).ok] == good
    client("resolve", "a/../b", fails="invalid")
    client("remove", "../..", fails="invalid")
    client("resolve", "a/b:Q8_0", file="c.gguf", fails="invalid")
    client("list", cache="", fails="invalid")


@pytest.mark.parametrize(
    ("quant", "wanted", "others"),
    [
        ("", "m-Q4_K_M.gguf", ["m-Q4_0.gguf", "m-UD-Q4_K_M.gguf", "m-Q8_0.gguf", "m-IQ4_XS.gguf"]),
        ("", "m-UD-Q4_K_M.gguf", ["m-Q8_0.gguf"]),
        ("", "m.q8_0.gguf", ["m.q2_k.gguf", "m.f16.gguf", "m-Q4_0_4_4.gguf", "mmproj-Q4_K_M.gguf"]),
        ("", "model.gguf", ["imatrix.gguf", "m.imatrix.gguf", "a-mmproj.gguf"]),
        (":q4_k_m", "long-name-Q4_K_M.gguf", ["m-UD-Q4_K_M.gguf"]),
        (":Q4_K_M", "m-UD-Q4_K_M.gguf", ["m-Q4_K_S.gguf"]),
        (":ud-q4_k_m", "m-UD-Q4_K_M.gguf", ["m-Q4_K_M.gguf"]),
        (":F16", "long-name-f16.gguf", ["m-BF16.gguf", "mmproj-F16.gguf", "m-F16-Q4_0.gguf"]),
        (":Q6_K", "long_name_q6_k.gguf", ["m-Q6_K_L.gguf"]),
        (":Q8_0", "long-name-Q8_0.gguf", ["mtp-m-Q8_0.gguf", "MTP/m-Q8_0.gguf", "m-Q8_0-MTP.gguf"]),
        (":Q4_0", "Q4_0/model.gguf", ["Q8_0/model.gguf", "m-IQ4_0.gguf"]),
        ("", "m-Q8_0.gguf", ["m-Q3_K_M.gguf", "m-IQ2_XS.gguf"]),
        ("", "m-IQ2_XS.gguf", ["m-IQ1_S.gguf", "m-IQ2_XXS.gguf"]),
        (":IQ2_XS", "m-IQ2_XS.gguf", ["m-IQ2_XXS.gguf"]),
        (":3b-q4_0", "m-3B-Q4_0.gguf", ["m-13B-Q4_0.gguf", "m-1B-Q4_0.gguf"]),
    ],
)
def test_picking(client, hub, quant, wanted, others):
    hub.push(REPO, named(*others, wanted))
    assert picked(client("resolve", REPO + quant)) == wanted and len(hub.seen("/resolve/")) == 1
    assert picked(client("resolve", REPO + quant, offline=1)) == wanted


def test_repository_of_models_with_drafting_heads(client, hub):
    hub.push("acme/m-MTP-GGUF", named("mtp-m-Q8_0.gguf", "m-27B-MTP-Q8_0.gguf"))
    assert picked(client("resolve", "acme/m-MTP-GGUF")) == "m-27B-MTP-Q8_0.gguf"


def test_fetches_one_file_that_is_no_model(client, hub):
    hub.push(REPO, {"sub/chat_template.jinja": b"hello"})
    client("fetch", REPO, file="sub/chat_template.jinja", offline=1, fails="not_found")
    path = client("fetch", REPO, file="sub/chat_template.jinja").path
    assert Path(path).read_bytes() == b"hello"
    asked = len(hub.requests)
    assert client("fetch", REPO, file="sub/chat_template.jinja").path == path and len(hub.requests) == asked
    client("fetch", REPO, file="other", fails="not_found")
    client("fetch", REPO, file="../other", fails="invalid")


def test_absent_choices_say_what_there_is(client, hub):
    hub.push(REPO, named("m-BF16.gguf", "m-UD-Q4_K_M.gguf", "mmproj-F16.gguf", *SPLIT))
    for quant in "F16", "Q4_K", "K_M":
        assert client("resolve", f"{REPO}:{quant}", fails="not_found").message.endswith(
            "Q8_0, BF16, UD-Q4_K_M"
        )
    assert "m-BF16.gguf" in client("resolve", REPO, file="x.gguf", fails="not_found").message
    hub.push(REPO, SETTINGS | named("model.safetensors"))
    assert "weir convert" in client("resolve", f"{REPO}:Q8_0", fails="not_found").remedy
    hub.push(REPO, SETTINGS | named("pytorch_model.bin"))
    assert "neither" in client("resolve", REPO, fails="not_found").message
    assert not hub.seen("/resolve/")


def test_near_match_in_the_cache_is_not_the_exact_one(client, hub):
    hub.push(REPO, named("m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf"))
    client("resolve", f"{REPO}:UD-Q4_K_M")
    client("remove", f"{REPO}:Q4_K_M", fails="not_found")
    assert picked(client("resolve", REPO, offline=1)) == "m-UD-Q4_K_M.gguf"
    assert picked(client("resolve", f"{REPO}:Q4_K_M")) == "m-Q4_K_M.gguf"


def test_split_model(client, hub):
    hub.push(REPO, named(*SPLIT[:2]))
    assert SPLIT[2] in client("resolve", REPO, fails="bad_model").message
    hub.push(REPO, named(*SPLIT, "m-Q4_0.gguf", "mmproj-Q8_0.gguf"))
    hub.fault("00003-of", lambda h: h.reply(403))
    client("resolve", f"{REPO}:Q8_0", fails="denied")
    client("resolve", f"{REPO}:Q8_0", offline=1, fails="not_found")
    result = client("resolve", REPO, file=SPLIT[1])
    assert picked(result) == SPLIT[0] and contents(Path(result.path).parents[1]) == named(*SPLIT)
    size = sum(map(len, named(*SPLIT).values()))
    assert client("list").entries == [
        {"name": f"{REPO}:Q8_0", "file": "", "path": result.path, "bytes": size}
    ]


def test_safetensors_takes_only_what_it_needs(client, hub):
    wanted = sharded("w-1.safetensors", "w-2.safetensors")
    hub.push(REPO, wanted | named("vocab.json", "consolidated.safetensors", "onnx/config.json", "a.bin"))
    hub.fault("w-2", lambda h: h.reply(403))
    client("resolve", REPO, fails="denied")
    assert client.names() == []
    assert contents(client("resolve", REPO).path) == wanted and client.names() == [REPO]
    order = [request.path.endswith(".safetensors") for request in hub.seen("/resolve/")]
    assert order == sorted(order)


def test_one_onnx_export_with_its_data(client, hub):
    graphs = ["onnx/decoder_model_merged_q4.onnx", "onnx/embed_tokens_q4.onnx"]
    wanted = SETTINGS | named(*graphs, *(f"{graph}_data" for graph in graphs), f"{graphs[0]}_data_1")
    hub.push(REPO, wanted | named("onnx/decoder_model_merged.onnx", "onnx/vision_encoder_q4.onnx"))
    assert contents(client("resolve", REPO).path) == wanted


@pytest.mark.parametrize(
    "kind, sees", [("qwen3_5", True), ("gemma4", True), ("minicpmv4_7", True), ("mistral3", False)]
)
def test_an_exports_vision_encoder_comes_if_it_can_be_used(client, hub, kind, sees):
    text = SETTINGS | named("onnx/model_q4.onnx") | {"config.json": b'{"model_type": "%s"}' % kind.encode()}
    tower = named("onnx/vision_encoder_fp16.onnx", "onnx/vision_encoder_fp16.onnx_data")
    hub.push(REPO, text | tower | named("onnx/vision_encoder.onnx"))
    assert contents(client("resolve", REPO).path) == (text | tower if sees else text)


def test_older_tokenizer_and_single_file(client, hub):
    wanted = {"config.json": b"{}"} | named("model.safetensors", "vocab.json", "merges.txt")
    hub.push(REPO, wanted | named("model.safetensors.index.json"))
    assert contents(client("resolve", REPO).path) == wanted


@pytest.mark.parametrize(
    "index", [b"{", b"{}", b'{"weight_map": {"t": 1}}', b'{"weight_map": {"t": "../x"}}']
)
def test_bad_index(client, hub, index):
    hub.push(REPO, SETTINGS | {"model.safetensors.index.json": index})
    assert "index" in client("resolve", REPO, fails="bad_model").message


def test_every_listed_entry_resolves_to_itself(client, hub):
    assert client.names() == []
    ggufs = named("a-1b-Q4_0.gguf", "a-3b-Q4_0.gguf", "a-UD-Q8_K_XL.gguf", "a.gguf", "mmproj-F16.gguf")
    hub.push(REPO, ggufs | SETTINGS | named("model.safetensors"))
    for file in [*ggufs, "model.safetensors"]:
        client("resolve", REPO, file=file)
    hub.push("acme/bert", {"config.json": b'{"architectures": ["BertModel"]}'} | named("model.safetensors"))
    client("resolve", "acme/bert")
    entries = client("list").entries
    assert [(e["name"].removeprefix(REPO), e["file"]) for e in entries] == [
        ("", "config.json"),
        ("", "a-3b-Q4_0.gguf"),
        ("", "a.gguf"),
        (":Q4_0", ""),
        (":UD-Q8_K_XL", ""),
    ]
    for entry in entries:
        assert client("resolve", entry["name"], file=entry["file"], offline=1).path == entry["path"]


def test_remove_spares_shared_blobs(client, hub, cache):
    hub.push(REPO, {"m-Q4_0.gguf": b"same", "m-Q8_0.gguf": b"same"})
    client("resolve", f"{REPO}:Q4_0")
    client("resolve", f"{REPO}:Q8_0")
    assert client("remove", f"{REPO}:q4_0").freed == 0
    assert picked(client("resolve", REPO, offline=1)) == "same"
    assert client("remove", f"{REPO}:Q8_0").freed == 4
    assert [path.name for path in cache.iterdir()] == [".locks"]
    client("remove", REPO, fails="not_found")


@pytest.mark.parametrize("quant", ["", ":Q8_0"])
def test_remove_takes_partial_downloads(client, hub, cache, quant):
    hub.push(REPO, {"m-Q8_0.gguf": bytes(100)})
    hub.fault("/blobs/", lambda h: h.send_range(bytes(100), cut=60), lambda h: h.reply(403))
    client("resolve", REPO, fails="denied")
    assert client("remove", REPO + quant).freed == 60 and not list(cache.glob("models--*"))


def test_remove_follows_no_link(client, hub, tmp_path):
    hub.push(REPO, named("m-Q8_0.gguf"))
    snapshot = Path(client("resolve", REPO).path).parent
    outside = tmp_path / "mine" / blob_id("a.gguf", b"mine")
    outside.parent.mkdir()
    outside.write_bytes(b"mine")
    (snapshot / "folder").symlink_to(outside.parent)
    (snapshot / "m-Q4_0.gguf").symlink_to(outside)
    assert client("remove", f"{REPO}:Q4_0").freed == 0
    assert client("remove", REPO).freed == len("m-Q8_0.gguf") and outside.read_bytes() == b"mine"


@pytest.mark.parametrize("seed", range(3))
def test_random_histories(client, hub, cache, seed):
    """The store holds what was pulled and not removed, whatever was pushed in between."""
    rng, quants, have, remote = random.Random(seed), ["Q4_0", "Q8_0", "F16"], {}, {}
    for step in range(25):
        quant, action = rng.choice(quants), rng.choice(["push", "pull", "pull", "remove"]) if step else "push"
        if action == "push":
            remote = {q: rng.choice(["x", "yy", "zzz"]) for q in quants}
            hub.push(REPO, {f"m-{q}.gguf": text.encode() for q, text in remote.items()})
        elif action == "pull":
            client("pull", f"{REPO}:{quant}")
            have[quant] = remote[quant]
        else:
            client("remove", f"{REPO}:{quant}", fails="" if have.pop(quant, None) else "not_found")
        listed = {e["name"].split(":")[1]: Path(e["path"]).read_text() for e in client("list").entries}
        assert listed == have
        assert set(cache.glob("*/blobs/*")) == {link.resolve() for link in cache.glob("*/snapshots/*/*")}


def test_build_without_a_downloader(client, hub):
    hub.push(REPO, named("m-Q8_0.gguf", "m-Q4_0.gguf"))
    path = client("resolve", REPO).path
    client.program = client.program.with_name("hub_tool_absent")
    assert client("resolve", REPO).path == path and client.names() == [f"{REPO}:Q4_0"]
    client("resolve", f"{REPO}:Q8_0", fails="unsupported")
    client("pull", REPO, fails="unsupported")


@pytest.fixture
def hf(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return pytest.importorskip("huggingface_hub")


def test_huggingface_hub_uses_our_download(client, hub, cache, hf):
    hub.push(REPO, named(*SPLIT, "m-Q4_0.gguf", "README.md") | sharded("w.safetensors"))
    folder = client("resolve", REPO, file="config.json").path
    first = client("resolve", f"{REPO}:Q8_0").path
    client("resolve", f"{REPO}:Q4_0")
    client("remove", f"{REPO}:Q4_0")
    hub.requests.clear()
    assert hf.snapshot_download(REPO, cache_dir=cache, local_files_only=True) == folder
    assert hf.hf_hub_download(REPO, SPLIT[0], cache_dir=cache, endpoint=hub.url, token=False) == first
    assert not hub.seen("/")
    report = hf.scan_cache_dir(cache)
    assert not report.warnings and report.size_on_disk == sum(map(len, contents(folder).values()))


def test_we_use_huggingface_hubs_download(client, hub, cache, hf):
    def download(repo, file):
        return hf.hf_hub_download(repo, file, cache_dir=cache, endpoint=hub.url, token=False)

    hub.push(REPO, named(*SPLIT))
    first = download(REPO, SPLIT[0])
    assert client.names() == []
    download(REPO, SPLIT[1])
    assert client("resolve", REPO).path == first and len(hub.seen("/blobs/")) == 3

    hub.push("acme/plain", SETTINGS | named("model.safetensors"))
    download("acme/plain", "config.json")
    download("acme/plain", "model.safetensors")
    client("resolve", "acme/plain", offline=1, fails="not_found")
    options = {"cache_dir": cache, "endpoint": hub.url, "token": False}
    hf.snapshot_download("acme/plain", ignore_patterns="*.jinja", **options)
    if list(cache.glob("*/trees")):  # Only newer clients note what they left out.
        client("resolve", "acme/plain", offline=1, fails="not_found")
    folder = hf.snapshot_download("acme/plain", **options)
    assert client("resolve", "acme/plain", offline=1).path == folder


def test_other_branches_are_not_main(client, hub, cache):
    commit = hub.push(REPO, named("m-Q8_0.gguf"))
    client("resolve", REPO)
    refs = cache / "models--acme--tiny/refs"
    (refs / "main").unlink()
    assert commit in client("resolve", REPO, offline=1).path
    (refs / "experiment").write_text(commit)
    client("resolve", REPO, offline=1, fails="not_found")


def test_real_hub(client, cache, real_model):
    """The weights are seeded with all but their last megabyte, which also tries a real resume."""
    name, weights = "HuggingFaceTB/SmolLM2-135M-Instruct", (real_model / "model.safetensors").resolve()
    partial = cache / real_model.parents[1].name / "blobs"
    partial.mkdir(parents=True)
    data = weights.read_bytes()
    (partial / f"{blob_id('.safetensors', data)}.incomplete").write_bytes(data[: -1 << 20])
    client.env = os.environ
    real = {"endpoint": os.getenv("HF_ENDPOINT"), "ca_file": os.getenv("SSL_CERT_FILE"), "retry_ms": None}
    result = client.finish(client.start("resolve", name, **real))
    if result.code in ("network", "rate_limited"):
        pytest.skip(result.message)
    assert result.ok and "starting again" not in result.log, result
    files = contents(result.path)
    assert {"config.json", "tokenizer.json", "model.safetensors"} <= files.keys()
    assert all(data == (real_model / file).read_bytes() for file, data in files.items())
    assert client("remove", name).freed == sum(map(len, files.values()))
