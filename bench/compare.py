#!/usr/bin/env python3
"""Time Weir side by side with one or more llama-bench commands on the same GGUF.

A machine's speed drifts, so the engines take turns, each round starts with a different one, and
a ratio is the median of the rounds' own ratios. Decode is also shown as a share of the memory
bandwidth, counting for every engine the weight bytes that Weir says a token needs.

example:
  bench/compare.py model.gguf --threads 2 \\
      --peer llama.cpp=llama-bench --peer 'ik=../ik/build/bin/llama-bench -rtr 1'
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

PHASES = ("prefill", "decode")
WARM_CHUNK_BYTES = 16 << 20


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    model: Path
    device: str
    threads: int
    prompt_tokens: int
    gen_tokens: int
    depth: int


@dataclass
class Engine:
    name: str
    command: list[str]
    speeds: dict[str, list[float]] = field(default_factory=dict)  # Tokens/s by phase, one for each round.
    peak_rss_bytes: int = 0

    def record(self, phase: str, speed: float) -> None:
        if not speed > 0:
            raise BenchError(f"{self.name} reported a {phase} speed of {speed}")
        self.speeds.setdefault(phase, []).append(speed)


@dataclass
class Results:
    job: Job
    engines: list[Engine]  # Weir first.
    bandwidths: list[float] = field(default_factory=list)  # Bytes/s.
    weight_bytes_per_token: int = 0


def run_json(command: Sequence[object]) -> tuple[Any, int]:
    """Return what a command prints as JSON, and its peak resident bytes."""
    argv = [str(word) for word in command]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        log.seek(0)
        text, tail = out.read().decode(errors="replace"), log.read()[-2000:].decode(errors="replace")
    if process.returncode:
        raise BenchError(f"{shlex.join(argv)} ended with status {process.returncode}\n{tail}")
    # Some builds of llama-bench print notes in the middle of their JSON.
    lines = [line for line in text.splitlines() if re.match(r'\s*[\[\]{}",\d]', line)]
    try:
        return json.loads("\n".join(lines)), usage.ru_maxrss * 1024
    except ValueError:
        raise BenchError(f"{shlex.join(argv)} printed no valid JSON\n{text[-2000:]}") from None


def run_weir(engine: Engine, job: Job) -> int:
    """Time one round, and return the weight bytes that a token reads."""
    sizes = ["--prompt-tokens", job.prompt_tokens, "--gen-tokens", job.gen_tokens, "--depth", job.depth]
    where = ["--device", job.device, "--threads", job.threads]
    report, _ = run_json([*engine.command, "bench", job.model, *where, *sizes, "--repeat", 1, "--json"])
    for phase, tokens in zip(PHASES, (job.prompt_tokens, job.gen_tokens), strict=True):
        if tokens:
            engine.record(phase, report[f"{phase}_tok_s"])
    engine.peak_rss_bytes = max(engine.peak_rss_bytes, report["peak_rss_bytes"])
    return int(report["weight_bytes_per_token"])


def peer_arguments(engine: Engine, job: Job) -> list[object]:
    """Say `job` in the peer's words. Its own command's settings stand."""
    arguments: list[object] = ["-m", job.model, "-o", "json"]
    defaults = {
        ("-t", "--threads"): job.threads,
        ("-r", "--repetitions"): 2,  # The first sample runs low, so it is dropped.
        ("-ngl", "--n-gpu-layers"): 0 if job.device == "cpu" else 999,
    }
    for names, value in defaults.items():
        if not set(names) & set(engine.command):
            arguments += [names[0], value]
    sizes: list[object] = ["-p", job.prompt_tokens, "-n", job.gen_tokens]
    if not job.depth:
        return arguments + sizes
    usage = subprocess.run([*engine.command, "--help"], capture_output=True, text=True)
    if "--n-depth" in usage.stdout + usage.stderr:
        return [*arguments, *sizes, "-d", job.depth]
    # ik_llama.cpp can time decode after a prompt, but not prefill.
    if not job.gen_tokens:
        raise BenchError(f"{engine.name} cannot time prefill at a depth")
    return [*arguments, "-p", 0, "-n", 0, "-gp", f"{job.depth},{job.gen_tokens}"]


def run_peer(engine: Engine, job: Job) -> None:
    tests, peak = run_json([*engine.command, *peer_arguments(engine, job)])
    phases = ["decode" if test["n_gen"] else "prefill" for test in tests]
    if not phases or len(set(phases)) < len(phases):
        raise BenchError(f"{engine.name} ran {len(tests)} tests: give each of its options one value")
    for phase, test in zip(phases, tests, strict=True):
        samples = test["samples_ts"]
        engine.record(phase, median(samples[1:] or samples))
    engine.peak_rss_bytes = max(engine.peak_rss_bytes, peak)


def warm(model: Path) -> None:
    """Read every part of the model, since idle files leave the page cache."""
    pattern = re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-?????\1", model.name)
    chunk = bytearray(WARM_CHUNK_BYTES)
    for part in model.parent.glob(pattern) if pattern != model.name else [model]:
        with part.open("rb", buffering=0) as file:
            while file.readinto(chunk):
                pass


def run_round(results: Results, number: int, bandwidth_tool: Path | None) -> None:
    job, engines = results.job, results.engines
    if bandwidth_tool:
        results.bandwidths.append(run_json([bandwidth_tool, job.threads])[0]["bytes_per_s"])
    first = number % len(engines)
    for engine in engines[first:] + engines[:first]:
        warm(job.model)
        if engine is engines[0]:
            results.weight_bytes_per_token = run_weir(engine, job)
        else:
            run_peer(engine, job)
        speeds = ", ".join(f"{phase} {values[-1]:.2f}" for phase, values in engine.speeds.items())
        print(f"round {number + 1}: {engine.name}: {speeds}", file=sys.stderr)


def summarise(results: Results) -> dict[str, Any]:
    weir = results.engines[0]
    bandwidth = median(results.bandwidths) if results.bandwidths else None
    rows = []
    for engine in results.engines:
        row: dict[str, Any] = {"name": engine.name, "peak_rss_bytes": engine.peak_rss_bytes}
        for phase, speeds in engine.speeds.items():
            row |= {f"{phase}_tok_s": median(speeds), f"{phase}_samples": speeds}
            if engine is not weir and phase in weir.speeds:
                row[f"{phase}_ratio"] = median(a / b for a, b in zip(weir.speeds[phase], speeds, strict=True))
        if bandwidth and "decode_tok_s" in row:
            row["bandwidth_share"] = row["decode_tok_s"] * results.weight_bytes_per_token / bandwidth
        rows.append(row)
    return asdict(results.job) | {
        "model": str(results.job.model),
        "weight_bytes_per_token": results.weight_bytes_per_token,
        "bandwidth_bytes_per_s": bandwidth,
        "engines": rows,
    }


def table(summary: dict[str, Any]) -> str:
    columns = [
        ("Prefill tok/s", "prefill_tok_s", 1, "{:.1f}"),
        ("Weir's ratio", "prefill_ratio", 1, "{:.2f}x"),
        ("Decode tok/s", "decode_tok_s", 1, "{:.2f}"),
        ("Weir's ratio", "decode_ratio", 1, "{:.2f}x"),
        ("Of bandwidth", "bandwidth_share", 1, "{:.0%}"),
        ("Peak RSS, MB", "peak_rss_bytes", 1e6, "{:.0f}"),
    ]
    rows = [["Engine", *(column[0] for column in columns)]]
    for engine in summary["engines"]:
        cells = (form.format(engine[key] / unit) if key in engine else "-" for _, key, unit, form in columns)
        rows.append([engine["name"], *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [" | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    title = (
        "{model}: {device}, {threads} threads, prefill {prompt_tokens}, decode {gen_tokens}, depth {depth}"
    )
    note = f"{summary['weight_bytes_per_token'] / 1e6:.0f} MB of weights a token"
    if summary["bandwidth_bytes_per_s"]:
        note += f"; memory reads at {summary['bandwidth_bytes_per_s'] / 1e9:.1f} GB/s"
    return "\n".join([title.format(**summary), note, "", *(f"| {line} |" for line in lines)])


def parse_peer(text: str) -> Engine:
    named = re.fullmatch(r"([\w.+-]+)=(.*)", text, re.DOTALL)
    name, command = named.groups() if named else (text, text)
    if not (words := shlex.split(command)):
        raise argparse.ArgumentTypeError("the command is empty")
    return Engine(name, [os.path.expanduser(words[0]), *words[1:]])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path)
    add("--peer", type=parse_peer, action="append", default=[], metavar="[NAME=]COMMAND", help="repeatable")
    add("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build", help="Weir's build")
    add("--device", default="cpu")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--prompt-tokens", type=int, default=512, help="0 skips prefill")
    add("--gen-tokens", type=int, default=64, help="0 skips decode")
    add("--depth", type=int, default=0, help="tokens already in the context")
    add("--rounds", type=int, default=3)
    add("--bandwidth", type=float, metavar="GB/S", help="of the device; the CPU's is otherwise measured")
    add("--json", action="store_true", help="print JSON, with every sample")
    args = parser.parse_args()
    if min(args.rounds, args.threads) < 1 or min(args.prompt_tokens, args.gen_tokens, args.depth) < 0:
        parser.error("--rounds and --threads start at 1, and token counts at 0")
    if not args.prompt_tokens and not args.gen_tokens:
        parser.error("there is nothing to time")
    if args.bandwidth is not None and not args.bandwidth > 0:
        parser.error("--bandwidth must be positive")
    return args


def main() -> None:
    args = parse_arguments()
    job = Job(args.model, args.device, args.threads, args.prompt_tokens, args.gen_tokens, args.depth)
    build = args.build.resolve()
    results = Results(job, [Engine("weir", [str(build / "weir")]), *args.peer])
    if args.bandwidth:
        results.bandwidths.append(args.bandwidth * 1e9)
    measure = job.device == "cpu" and job.gen_tokens and not args.bandwidth
    try:
        for number in range(args.rounds):
            run_round(results, number, build / "weir-bandwidth" if measure else None)
    except (BenchError, OSError) as error:
        sys.exit(f"compare.py: {error}")
    summary = summarise(results)
    print(json.dumps(summary, indent=2) if args.json else table(summary))


if __name__ == "__main__":
    main()
