"""The package of scripts/build --browser, in headless Chromium. WEIR_FULL_SIZE=1 adds a file of over 4 GB."""

import gzip
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from browser.hosting import Site
from server.page.browser import Page, say
from server.page.conftest import browser  # noqa: F401
from support import exports, scripted, sighted, tiny, traces
from support.pictures import noise

ROOT = Path(__file__).parents[2]
TOKENS = tiny.TOKENS.tolist()
SLOW = pytest.mark.skipif(not os.environ.get("WEIR_FULL_SIZE"), reason="WEIR_FULL_SIZE is not set")
CHOSEN = "gpu" if os.environ.get("WEIR_BROWSER_GPU") else "cpu"  # A GPU in software is passed over.
WITH_PATIENCE = ["cpu", pytest.param("webgpu", marks=SLOW)]
# A body gets `weir`, `how` (options that name the site), `args`, and `refusal` (a promise's error).
FRAME = """async (...args) => {
    const weir = await import("/weir.js"), how = {endpoint: location.origin, threads: 2};
    const refusal = (promise) => promise.then(() => null, (e) => ({...e, message: e.message}));
    %s }"""
LOGITS = """const session = await weir.load(args[0], {...how, ...args[2]}), rows = [];
    for (const ids of args[1]) rows.push([...await session.logits(ids)]);
    await session.dispose();
    return {rows, info: session.info};"""


@pytest.fixture
def site(build):
    if not (build / "browser/weir.js").exists():
        pytest.skip("scripts/build --browser has not been run")
    with Site(build / "browser") as serving:
        yield serving
        serving.shutdown()


@pytest.fixture
def page(browser, site):  # noqa: F811
    browser.patience = 900  # A GPU in software takes minutes over its shaders.
    with closing(Page(browser, private=False)) as tab:
        yield tab.open(site.url)
        tab.call("Storage.clearDataForOrigin", origin=site.url, storageTypes="all")


def run(page, body, *args):
    return page.run(FRAME % body, *args)


def folder_files(folder):
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def synthetic(folder, shape, quant):
    subprocess.run(
        [sys.executable, ROOT / "bench/synth_gguf.py", shape, quant, path := folder / "m.gguf"], check=True
    )
    return path


def test_the_download_is_small(site):
    for kind in ("single", "threads"):
        files = [*site.package.glob("*.js"), *(site.package / kind).iterdir()]
        assert sum(len(gzip.compress(file.read_bytes())) for file in files) < 2_000_000


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize("name", ["qwen35", "gemma4-small", "lfm2", "llama", "granite-h-moe", "qwen4exp-moe"])
def test_logits_match_transformers(page, site, tiny_model, name, isolated):
    folder, expected = tiny_model(name)
    site.repositories["org/m"] = folder_files(folder)
    page.open(site.url + ("/" if isolated else "/?plain"))
    ends = [1, 2, 17, 64, 65, 149, 150]
    got = run(page, LOGITS, "org/m", [TOKENS[:end] for end in ends], {})
    assert got["info"]["threads"] == 1 + isolated
    assert tiny.row_errors(np.array(got["rows"]), expected[np.array(ends) - 1]).max() < 2e-2


@pytest.mark.parametrize("name, isolated", [("qwen35moe", True), ("lfm2", False)])
def test_logits_on_webgpu(page, site, tiny_model, name, isolated):
    folder, expected = tiny_model(name)
    site.repositories["org/m"] = folder_files(folder)
    page.open(site.url + ("/" if isolated else "/?plain"))
    got = run(page, LOGITS, "org/m", [TOKENS[:1], TOKENS[:70]], {"device": "webgpu"})
    assert got["info"]["device"] == "webgpu"
    assert tiny.row_errors(np.array(got["rows"]), expected[[0, 69]]).max() < 2e-2


def test_an_onnx_export(page, site, tmp_path):
    path = exports.publish(
        exports.rotated(exports.build("qwen3-blocked", tmp_path)),
        tmp_path / "m",
        bits=2,
        group=128,
        zeros=(1, 1),
    )
    site.repositories["org/m"] = folder_files(tmp_path / "m")
    got = run(page, LOGITS, "org/m", [TOKENS[:20]], {})
    assert tiny.row_errors(np.array(got["rows"]), exports.logits(path, TOKENS[:20])[-1:]).max() < 5e-2


def test_what_webgpu_lacks_is_offered_the_cpu(page, site, tiny_model):
    site.repositories["org/m"] = folder_files(tiny_model("qwen4exp-moe")[0])
    plan = run(page, 'return weir.plan("org/m", {...how, device: "webgpu"})')
    assert plan["error"]["code"] == "UNSUPPORTED" and "CPU" in plan["error"]["remedy"]
    assert run(page, "return weir.probe()")["gpu"]["software"] == (CHOSEN == "cpu")
    assert run(page, LOGITS, "org/m", [], {})["info"]["device"] == "cpu"


def test_a_lost_gpu(page, browser, talker):  # noqa: F811
    ask = 'session.run("Well?", {thinking: true, temperature: 0})'
    load = 'globalThis.session = await weir.load("org/m", {...how, device: "webgpu"});'
    assert run(page, f"{load} return {ask}")["text"] == "It is so."
    browser.call("Browser.crashGpuProcess")
    error = page.until(FRAME % f"return refusal({ask})")
    assert error["code"] == "DEVICE_ERROR" and error["remedy"]
    load = load.replace("webgpu", "cpu")
    assert run(page, f"await session.dispose(); {load} return {ask}")["text"] == "It is so."


def test_the_demo(page, site, talker):
    page.open(site.url + "/demo/#/models")
    page.type("[aria-label=Repository]", "org/m")
    page.press("Enter")
    page.find(".plan", f"the {CHOSEN.upper()}")
    page.click("button", "Download")
    page.click(".model button", "Chat")
    say(page, "Well?")
    page.find(".thread", "It is so.")
    site.hub_up = False
    say(page.open(site.url + "/demo/"), "Again?")
    page.find(".thread", "It is so.")
    page.click("a", "Settings")
    page.find(".field", "Temperature")
    assert not page.faults()


@pytest.mark.parametrize("quant", ["q4_k_m", "q8_0", "iq4_xs", "q2_k", "pq2_0"])
def test_formats_match_the_reference(page, site, weir_logits, tmp_path, quant):
    site.repositories["org/m"] = {"m.gguf": (path := synthetic(tmp_path, "tiny", quant))}
    expected = weir_logits(path, "--lossless", tokens=TOKENS[:20])[[0, 19]]
    for query in ("/", "/?plain"):
        got = run(page.open(site.url + query), LOGITS, "org/m", [TOKENS[:1], TOKENS[:20]], {})
        assert tiny.row_errors(np.array(got["rows"]), expected).max() < 5e-2


@pytest.mark.parametrize(
    "shape, budgets",
    [("tiny-moe", [{}, {"poolBytes": 2 << 20}]), ("35b-a3b-quarter", [{"budget": 1.5e9}, {"budget": 1.1e9}])],
)
@pytest.mark.parametrize("processor", ["cpu", "webgpu"])
def test_no_budget_changes_a_bit(page, site, weir_logits, tmp_path, shape, budgets, processor):
    if shape != "tiny-moe" and not os.environ.get("WEIR_FULL_SIZE"):
        pytest.skip("WEIR_FULL_SIZE is not set")
    site.repositories["org/m"] = {"m.gguf": (path := synthetic(tmp_path, shape, "q4_k_m"))}
    budgets = [budget | {"device": processor} for budget in budgets]
    roomy, tight = (run(page, LOGITS, "org/m", [TOKENS[:1], TOKENS[:9]], budget) for budget in budgets)
    assert roomy["rows"] == tight["rows"] and tight["info"]["diskBytes"] > roomy["info"]["diskBytes"]
    assert tiny.row_errors(np.array(tight["rows"][:1]), weir_logits(path, tokens=TOKENS[:1])).max() < 5e-2
    path.unlink()


@pytest.mark.parametrize("processor", WITH_PATIENCE)
def test_a_real_model_downloads_and_then_works_offline(page, site, real_model, processor):
    site.repositories["org/smol"] = folder_files(real_model)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    texts = [
        "Hello, wörld!  It's 12345 🙂\n\n\tx",
        "\ufeff日本語 e\u0301 ΟΔΟΣ ٣٤ \u180e\u0085 x  ",
        "<|im_start|>a'LL",
    ]
    body = """const seen = [];
        const onProgress = (p) => seen.push(p);
        const session = await weir.load("org/smol", {...how, device: args[2], onProgress});
        let text = "";
        for await (const chunk of session.generate(args[0], {temperature: 0, maxNewTokens: 7}))
            text += chunk.text;
        const ids = await Promise.all(args[1].map((one) => session.tokenize(one)));
        const raw = (await session.complete("One, two, three,", {maxNewTokens: 2})).text;
        return {text, ids, raw, seen: seen.length};"""
    first = run(page, body, messages, texts, processor)
    site.hub_up = False
    assert first["seen"] and run(page.reload(), body, messages, texts, processor) == first | {"seen": 0}

    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)

    def greedy(prompt, count):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        return tokenizer.decode(model.generate(ids, max_new_tokens=count, do_sample=False)[0, ids.shape[1] :])

    assert first["text"] == greedy(
        tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True), 7
    )
    assert first["raw"] == greedy("One, two, three,", 2)
    theirs = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))
    assert first["ids"] == [theirs.encode(text).ids for text in texts]


@pytest.fixture
def talker(site, weir, tmp_path):
    folder = scripted.say(tmp_path / "model", "Let me see.\n</think>\n\nIt is so.")
    weir("convert", folder, "--quant", "F16", "--out", path := tmp_path / "m-F16.gguf")
    site.repositories["org/m"] = {path.name: path}
    return path


def test_sessions(page, talker):
    body = """const ask = await weir.pipeline("text-generation", "org/m", how), {session} = ask, order = [];
        const system = "Be brief. ".repeat(9), greedy = {thinking: true, temperature: 0};
        const talk = [{role: "system", content: system}, {role: "user", content: "Well?"}];
        const calls = [session.prime(system), ask(talk, greedy), session.logits([1])];
        const [, reply] = await Promise.all(calls.map((call, i) => call.finally(() => order.push(i))));
        for await (const chunk of session.generate(talk, greedy)) { order.push(chunk); break; }
        const bad = [ask([{role: "boss", content: ""}]), session.logits([]), session.logits([1e6]),
                     ask("x".repeat(9000)), session.ensureVision(), weir.remove("org/m")];
        const codes = (await Promise.all(bad.map(refusal))).map((error) => error.code);
        await ask.dispose();
        return {reply, order, think: session.think, codes: [...codes, (await refusal(ask("More?"))).code]};"""
    got = run(page, body)
    assert (got["reply"]["reasoning"].strip(), got["reply"]["text"]) == ("Let me see.", "It is so.")
    assert got["reply"]["cachedTokens"] >= 90 and got["think"]["openId"] > 255
    assert got["order"][:3] == [0, 1, 2] and got["order"][3]["thinking"]
    assert got["codes"] == ["INVALID_ARGUMENT"] * 3 + ["CONTEXT_EXCEEDED", "UNSUPPORTED", "BUSY", "CANCELLED"]


def test_looking_downloads_no_weights(page, site, tmp_path):
    site.repositories["org/m"] = {"m.gguf": (path := synthetic(tmp_path, "tiny-moe", "q8_0"))}
    body = 'return [await weir.describe("org/m", how), await weir.plan("org/m", how), await weir.stored()]'
    facts, plan, stored = run(page, body)
    assert (facts["architecture"], plan["route"], plan["stored"], stored) == (
        "qwen35moe",
        f"{CHOSEN}_resident",
        False,
        [],
    )
    assert site.sent < path.stat().st_size / 2


def test_other_sources(page, site, talker):
    body = """const url = `${location.origin}/org/m/resolve/main/m-F16.gguf`;
        const localFile = await (await fetch(url)).blob(), greedy = {thinking: true, temperature: 0};
        const sessions = [await weir.load("", {localFile}), await weir.load(url), await weir.load(url)];
        return Promise.all(sessions.map(async (one) => (await one.run("Well?", greedy)).text));"""
    assert run(page, body) == ["It is so."] * 3


def test_failures_lose_nothing(page, site, talker):
    def attempt(name, options="{}"):
        body = f"""const stop = new AbortController();
            const loading = weir.load(args[0], {{...how, ...{options}}});
            return refusal(loading.then((session) => session.dispose()));"""
        error = run(page, body, name)
        assert not error or (error["message"] and error["remedy"]), error
        return error and error["code"]

    def stored():
        return run(page, "return weir.stored()")

    size = talker.stat().st_size
    site.cut_after = size // 2
    assert attempt("org/m") == "NETWORK_ERROR"
    (part,) = stored()
    site.cut_after, site.sent = None, 0
    assert not part["complete"] and attempt("org/m") is None and site.sent == size - part["bytes"] < size

    site.repositories["org/other"] = site.repositories["org/m"]
    assert attempt("org/absent") == attempt("org/m:Q2_K") == "NOT_FOUND"
    assert attempt("org/m", "{budget: 1000}") == "BUDGET_TOO_SMALL"
    assert attempt("org/m", '{device: "abacus"}') == "UNSUPPORTED"
    assert attempt("", '{localFile: new Blob(["not a model, though long enough to be one"])}') == "BAD_MODEL"
    page.call("Storage.overrideQuotaForOrigin", origin=site.url, quotaSize=size * 3 // 2)
    assert attempt("org/other") == "DISK_FULL"
    page.call("Storage.overrideQuotaForOrigin", origin=site.url)
    assert attempt("org/other", "{signal: stop.signal, onProgress: () => stop.abort()}") == "CANCELLED"

    site.hub_up = False
    assert attempt("org/m") is None
    page.until(FRAME % 'return !await refusal(weir.remove("org/other"))')
    assert stored() == [{"id": "org/m", "bytes": size, "complete": True}]
    assert run(page, "return weir.probe()")["opfs"]
    body = "delete StorageManager.prototype.getDirectory; return refusal(weir.stored())"
    assert run(page, body)["code"] == "UNSUPPORTED"


@pytest.mark.parametrize(
    "processor, kind",
    [
        ("cpu", "folder"),
        ("cpu", "gguf"),
        ("cpu", "onnx"),
        *(pytest.param("webgpu", kind, marks=SLOW) for kind in ("folder", "onnx")),
    ],
)
def test_an_image(page, site, weir, tmp_path, processor, kind):
    """The native reference is itself checked against transformers' processor and tower."""
    sighted.Sighted(folder := tmp_path / "model", sighted.qwen)
    site.repositories["org/m"], model = folder_files(folder), [folder]
    if kind == "onnx":
        seer = sighted.Sighted(folder := tmp_path / "export", sighted.minicpm).model
        (folder / "model.safetensors").unlink()
        traces.put(
            traces.trace(traces.Crops(seer), (torch.randn(2, 3, 24, 40),), [0, 2, 3]),
            folder,
            "vision_encoder",
        )
        site.repositories["org/m"], model = folder_files(traces.put(traces.text(seer), folder)), [folder]
    if kind == "gguf":
        if not (source := os.environ.get("LLAMA_CPP_SOURCE")):
            pytest.skip("LLAMA_CPP_SOURCE is not set")
        weir("convert", folder, "--quant", "F32", "--out", text := tmp_path / "m-F32.gguf")
        sighted.convert_towers(source, folder, tower := tmp_path / "mmproj-F16.gguf")
        site.repositories["org/m"], model = {text.name: text, tower.name: tower}, [text, "--mmproj", tower]
    pictures = [
        noise(40, 24),
        noise(40, 24).point(lambda x: x // 8),
        noise(40, 24).point(lambda x: 255 - x // 8),
    ]
    body = """const session = await weir.load("org/m", {...how, device: args[1]}), texts = [];
        await session.ensureVision();
        for (const rgb of args[0]) {
            const image = {type: "image", rgb: Uint8Array.from(rgb), width: 40, height: 24};
            const talk = [{role: "user", content: [image, {type: "text", text: "What?"}]}];
            texts.push((await session.run(talk, {temperature: 0, maxNewTokens: 6})).text);
        }
        return texts;"""
    expected = []
    for picture in pictures:
        picture.save(path := tmp_path / "picture.png")
        flags = ["--temperature", 0, "--max-tokens", 6, "--lossless", "--json"]
        expected.append(
            json.loads(weir("run", *model, "--image", path, "--prompt", "What?", *flags).stdout)["text"]
        )
    assert run(page, body, [list(picture.tobytes()) for picture in pictures], processor) == expected
    assert len(set(expected)) > 1
