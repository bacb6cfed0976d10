#!/usr/bin/env python3
"""Time two replies with and without drafting, in alternating runs: a rewritten source file, and free prose.

example:
  bench/drafting.py build/weir model.gguf --threads 2
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

ROUNDS = 9
SOURCE = (Path(__file__).parent / "outside.py").read_text()
TASKS = {
    "Rewrite": f"```python\n{SOURCE}```\n\nWrite the same code again, with `arrivals` renamed to `times`.",
    "Prose": "Write a long story about a lighthouse keeper.",
}


def reply(prompt: str, spec: str) -> Any:
    options = ["--prompt", prompt, "--spec", spec, "--seed", "1", "--max-tokens", "300", "--json", "--quiet"]
    return json.loads(subprocess.check_output([sys.argv[1], "run", *sys.argv[2:], *options]))


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for name, prompt in TASKS.items():
        pairs = [(reply(prompt, "none"), reply(prompt, "auto")) for _ in range(ROUNDS)]
        if any(plain["tokens"] != drafted["tokens"] for plain, drafted in pairs):
            sys.exit("Drafting changed the reply.")
        speeds = [[r["decode_tok_s"] for r in pair] for pair in pairs]
        plain, drafted = map(median, zip(*speeds, strict=True))
        ratio, last = median(b / a for a, b in speeds), pairs[-1][1]
        print(
            f"{name}: {plain:.0f} and {drafted:.0f} tokens/s, {ratio:.2f}x. Of {len(last['tokens'])} tokens, "
            f"{last['accepted_tokens']} came from {last['drafted_tokens']} guesses"
        )


if __name__ == "__main__":
    main()
