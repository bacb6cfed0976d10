"""measure.py MODEL.gguf THREADS [webgpu]: Chromium beside the native build, in alternating rounds."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path[0] = str(ROOT / "tests")
from browser.hosting import Site  # noqa: E402
from server.page.browser import Browser, Page  # noqa: E402

RATES = """async (how) => {
    const session = await (await import("/weir.js")).load("org/m", {endpoint: location.origin, ...how});
    await session.complete("a", {maxNewTokens: 32});
    const {tokens, decodeSeconds} = await session.complete("b", {maxNewTokens: 65});
    const rates = {decode_tok_s: (tokens - 1) / decodeSeconds};
    for (const first of how.device === "cpu" ? [] : [1000, 2000]) {
        const start = performance.now();
        await session.logits(Array.from({length: 512}, (_, i) => first + i));
        rates.prefill_tok_s = 512e3 / (performance.now() - start);
    }
    await session.dispose();
    return rates; }"""


def main(model, threads, device="cpu"):
    on_cpu = device == "cpu"
    native = [
        ROOT / "build/weir",
        "bench",
        model,
        "--threads",
        threads,
        "--device",
        device,
        "--json",
        "--quiet",
    ]
    native += ["--prompt-tokens", "0" if on_cpu else "512", "--gen-tokens", "64", "--repeat", "1"]
    native += ["--max-context", "4096"]
    how = dict(threads=int(threads), device=device) | (
        {} if on_cpu else dict(budget=Path(model).stat().st_size * 2 + 1e9)
    )
    pages = dict(isolated="/", plain="/?plain") if on_cpu else dict(isolated="/")
    rounds = {name: [] for name in ("native", *pages)}
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(ROOT / "build/browser") as site,
        closing(Browser(shutil.which("chromium-headless-shell"), folder)) as browser,
    ):
        site.repositories["org/m"] = {"m.gguf": Path(model)}
        browser.patience = 600
        page = Page(browser, private=False)
        for _ in range(3):
            rounds["native"].append(json.loads(subprocess.check_output(native)))
            for name, query in pages.items():
                rounds[name].append(page.open(site.url + query).run(RATES, how))
    for name, own in rounds.items():
        print(
            name, {key: round(statistics.median(one[key] for one in own), 1) for key in rounds["isolated"][0]}
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
