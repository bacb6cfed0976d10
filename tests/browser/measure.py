"""measure.py MODEL.gguf THREADS: decode in Chromium beside the native build, in alternating rounds."""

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

DECODE = """async (threads) => {
    const session = await (await import("/weir.js")).load("org/m", {endpoint: location.origin, threads});
    await session.complete("a", {maxNewTokens: 32});
    const {tokens, decodeSeconds} = await session.complete("b", {maxNewTokens: 65});
    await session.dispose();
    return (tokens - 1) / decodeSeconds; }"""


def main(model, threads):
    native = [
        ROOT / "build/weir",
        "bench",
        model,
        "--threads",
        threads,
        "--device",
        "cpu",
        "--json",
        "--quiet",
    ]
    native += ["--prompt-tokens", "0", "--gen-tokens", "64", "--repeat", "1"]
    rates = {"native": [], "isolated": [], "plain": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(ROOT / "build/browser") as site,
        closing(Browser(shutil.which("chromium-headless-shell"), folder)) as browser,
    ):
        site.repositories["org/m"] = {"m.gguf": Path(model)}
        page = Page(browser, private=False)
        for _ in range(3):
            rates["native"].append(json.loads(subprocess.check_output(native))["decode_tok_s"])
            for name, query in (("isolated", "/"), ("plain", "/?plain")):
                rates[name].append(page.open(site.url + query).run(DECODE, int(threads)))
    print({name: round(statistics.median(own), 1) for name, own in rates.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
