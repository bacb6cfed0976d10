"""Replay routing through Weir's policy and through LRU. As a program, it compares them on route traces:

    python tests/tier/replay.py build/tests/replay_tool TRACE.csv...

A trace has the columns phase (0 for the prompt), step, layer and expert.
"""

import csv
import subprocess
import sys
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Call:
    bank: int
    rows: int
    picks: list[int]


def policy_misses(tool, calls, banks, experts, frames):
    text = "".join(f"{c.bank} {c.rows} {len(c.picks)} {' '.join(map(str, c.picks))}\n" for c in calls)
    command = [tool, str(banks), str(experts), str(frames)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return [int(line) for line in done.stdout.split()]


def lru_misses(calls, frames):
    cache: OrderedDict[tuple[int, int], None] = OrderedDict()
    misses = []
    for call in calls:
        wanted = [(call.bank, expert) for expert in dict.fromkeys(call.picks)]
        missing = [key for key in wanted if key not in cache]
        for key in wanted:
            cache[key] = None
            cache.move_to_end(key)
        while len(cache) > frames:
            cache.popitem(last=False)
        misses.append(len(missing))
    return misses


def read_trace(path):
    """The prompt is one chunk, and each later token a step."""
    groups: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for row in csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")):
        key = (int(row["step"]) if row["phase"] == "1" else -1, int(row["layer"]))
        groups.setdefault(key, []).append((int(row["step"]), int(row["expert"])))
    return [
        Call(layer, len({step for step, _ in picks}), [expert for _, expert in picks])
        for (_, layer), picks in sorted(groups.items())
    ]


def main():
    for path in map(Path, sys.argv[2:]):
        calls = read_trace(path)
        banks, experts = max(c.bank for c in calls) + 1, max(max(c.picks) for c in calls) + 1
        reads = sum(len(c.picks) for c in calls[banks:])
        cells = []
        for share in (1, 2, 4, 6, 11, 17, 22, 28, 33, 39, 45, 52, 60, 75, 90):
            frames = banks * experts * share // 100
            ours = sum(policy_misses(sys.argv[1], calls, banks, experts, frames)[banks:])
            theirs = sum(lru_misses(calls, frames)[banks:])
            cells.append(f"{share}%: {100 - 100 * ours / reads:.1f} ({ours / theirs:.3f})")
        print(f"{path.name}, pool: decode hits (misses over LRU's)", *cells, sep="\n  ")


if __name__ == "__main__":
    main()
