"""python tests/server/measure.py MODEL THREADS: what serving costs, and how a long prompt delays a stream."""

import http.client
import json
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

ROUNDS, TOKENS, CHUNK, CHUNKS = 9, 96, 256, 6


def stream(port, prompt, tokens, stop=lambda: False):
    """When each chunk with text arrived."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "stream": True}
    connection.request("POST", "/v1/completions", json.dumps(body))
    times = []
    for line in connection.getresponse():
        if line.startswith(b"data: {"):
            times.append(time.perf_counter())
        if stop():
            break
    connection.close()
    return times


def cost(port, run):
    """Tokens a second at a streaming client, against those of `weir run`, in alternating rounds."""
    rates = []
    for _ in range(ROUNDS):
        alone = json.loads(subprocess.run(run, capture_output=True, check=True).stdout)["decode_tok_s"]
        times = stream(port, "Once", TOKENS)
        rates.append((alone, (TOKENS - 1) / (times[-1] - times[0])))
    alone, served = (statistics.median(column) for column in zip(*rates, strict=True))
    ratios = sorted(served / alone for alone, served in rates)
    print(f"run {alone:.1f} tok/s, served {served:.1f}; served/run by round:", *(f"{r:.3f}" for r in ratios))


def delay(port):
    start = time.perf_counter()
    chunk = (stream(port, list(range(1000, 1000 + CHUNK * CHUNKS)), 1)[0] - start) / CHUNKS
    with ThreadPoolExecutor() as pool:
        long = pool.submit(
            lambda: (time.sleep(0.3), stream(port, list(range(2000, 2000 + CHUNK * CHUNKS)), 1))
        )
        gaps = sorted(b - a for a, b in pairwise(stream(port, "Once", 2000, long.done)))
    print(f"a chunk alone takes {chunk:.3f} s on average; longest gaps:", *(f"{g:.3f}" for g in gaps[-8:]))


def main(model, threads):
    weir = Path(__file__).resolve().parents[2] / "build/weir"
    flags = [
        model,
        "--threads",
        threads,
        "--spec",
        "none",
        "--temperature",
        "0",
        "--max-context",
        "4096",
        "--prefill-chunk",
        str(CHUNK),
    ]
    run = [
        weir,
        "run",
        *flags,
        "--raw",
        "--prompt",
        "Once",
        "--max-tokens",
        str(TOKENS),
        "--ignore-eos",
        "--json",
    ]
    with subprocess.Popen(
        [weir, "serve", *flags, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            port = next(
                int(m[1]) for line in server.stderr if (m := re.search(r"listening on .*:(\d+)", line))
            )
            cost(port, run)
            delay(port)
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
