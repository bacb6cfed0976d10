"""Alternates `weir embed` with sentence-transformers on the lines of a file, and compares their vectors.

Weir's time is the whole command's, less that of a run on no lines; it includes writing the JSON."""

import argparse
import importlib
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np


def time_weir(command: list[str], lines: list[str]) -> tuple[float, list[list[float]]]:
    text = "".join(f"{line}\n" for line in lines)
    start = time.perf_counter()
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, [json.loads(line) for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("input", type=Path)
    parser.add_argument("--weir", default="build/weir")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    importlib.import_module("torch").set_num_threads(args.threads)
    peer = importlib.import_module("sentence_transformers").SentenceTransformer(args.model, device="cpu")
    lines = args.input.read_text().splitlines()
    command = [
        args.weir,
        "embed",
        args.model,
        "--truncate",
        "--device",
        "cpu",
        "--threads",
        str(args.threads),
    ]
    want = peer.encode(lines, normalize_embeddings=True)
    ours, theirs = [], []
    for _ in range(args.rounds):
        seconds, vectors = time_weir(command, lines)
        ours.append(len(lines) / (seconds - time_weir(command, [])[0]))
        start = time.perf_counter()
        peer.encode(lines)
        theirs.append(len(lines) / (time.perf_counter() - start))

    cosines = (np.array(vectors) * want).sum(1) / np.linalg.norm(vectors, axis=1)
    weir, other = statistics.median(ours), statistics.median(theirs)
    print(f"Lines a second: Weir {weir:.1f}, sentence-transformers {other:.1f}, ratio {weir / other:.2f}")
    print(f"Lowest cosine: {cosines.min():.7f}")


if __name__ == "__main__":
    main()
