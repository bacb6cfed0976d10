#!/usr/bin/env python3
"""Time `weir run` by its output alone, with sampling on.

example:
  bench/outside.py build/weir model.gguf --device cuda
"""

import subprocess
import sys
import time

TOKENS = 256
REPLY = ["--raw", "--prompt", "Hello", "--temperature", "0.8", "--top-p", "0.95", "--ignore-eos", "--quiet"]


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    command = [sys.argv[1], "run", *sys.argv[2:], *REPLY, "--spec", "none", "--max-tokens", str(TOKENS)]
    start, arrivals = time.perf_counter(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        while process.stdout and process.stdout.read(1 << 16):
            arrivals.append(time.perf_counter())
    if process.returncode or len(arrivals) < 2:
        sys.exit("The reply failed, or was not streamed.")
    speed = (TOKENS - 1) / (arrivals[-1] - arrivals[0])
    print(f"First token after {arrivals[0] - start:.2f} s, then {speed:.1f} tokens/s")


if __name__ == "__main__":
    main()
