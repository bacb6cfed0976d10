"""What programs may depend on: the library's ABI, the flags and the routes.

Run this file at a release, with WEIR_BUILD naming its build tree, to make that release the record.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"

# Each line of the ABI's record is one of these, so the compiler judges it against the header.
CLAIMS = """#include <weir.h>
#define SAME(a, b) __builtin_types_compatible_p(__typeof__(a), b)
#define FUNCTION(name, type) _Static_assert(SAME(name, type), #name " has another type");
#define CONSTANT(name, value) _Static_assert(name == value, #name " has another value");
#define SIZE(name, size) _Static_assert(sizeof(name) == size, #name " has another size");
#define MEMBER(name, member, offset, type) \\
    _Static_assert(offsetof(name, member) == offset && SAME(((name *)0)->member, type), #name "." #member);
"""
# These are passed by value or in arrays, so they cannot grow.
FIXED = ["weir_text", "weir_scored_token"]


def abi_faults(record, include):
    command = ["cc", "-x", "c", "-fsyntax-only", f"-I{include}", "-"]
    done = subprocess.run(command, input=CLAIMS + record, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def describe_abi(include):
    header = (include / "weir.h").read_text()
    text = " ".join(re.sub(r"/\*.*?\*/|^#.*?$", "", header, flags=re.DOTALL | re.MULTILINE).split())
    # With the expression whose value each claim needs.
    claims = [(f"SIZE({name}, %llu)", f"sizeof({name})") for name in FIXED]
    for result, name, parameters in re.findall(r"(?:WEIR_API|typedef) ([\w *]+?)(weir_\w+)(\(.*?\));", text):
        claims.append((f"FUNCTION({name}, {result}{parameters})", "0"))
    constants = re.findall(r"WEIR_\w+", " ".join(re.findall(r"enum[\w ]*\{(.*?)\}", text)))
    for name in constants + re.findall(r"#define (WEIR_(?!API)\w+) \S", header):
        claims.append((f"CONSTANT({name}, %lluULL)", name))
    for name, body in re.findall(r"struct (\w+) \{(.*?); \}", text):
        for declaration in body.split(";"):
            base, members = re.fullmatch(r" ((?:const )?\w+) (.*)", declaration).groups()
            for stars, member in re.findall(r"(\**)(\w+)", members):
                kind = f"{base} {stars}".strip()
                claims.append((f"MEMBER({name}, {member}, %llu, {kind})", f"offsetof({name}, {member})"))
    lines = "".join(f'printf("{claim}\\n", (unsigned long long){value});\n' for claim, value in claims)
    with tempfile.TemporaryDirectory() as folder:
        source = f"#include <stdio.h>\n#include <weir.h>\nint main(void) {{\n{lines}}}"
        command = ["cc", "-x", "c", "-w", f"-I{include}", "-", "-o", f"{folder}/describe"]
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.check_output([f"{folder}/describe"], text=True)


def describe_flags(build):
    table = json.loads(subprocess.check_output([build / "weir", "options", "--json"]))
    flags = {}
    for option in table:
        flags[option["name"]] = {
            "offers": [option["type"], *option["commands"], *(f"={c}" for c in option.get("choices", []))],
            "demands": [f"required by {c}" for c in option["required_by"]] + option["excludes"],
        } | ({"range": option["range"]} if "range" in option else {})
        flags[option["name"]]["offers"] += [option["alias"]] if "alias" in option else []
    return flags


def describe_routes(server):
    routes = {}
    for path, methods in server.json("/openapi.json")["paths"].items():
        for method, details in methods.items():
            body = (
                details.get("requestBody", {})
                .get("content", {})
                .get("application/json", {})
                .get("schema", {})
            )
            members = body.get("properties", {})
            routes[f"{method.upper()} {path}"] = {
                "offers": [f"{name}:{kind}" for name in members for kind in members[name]["type"]],
                "demands": body.get("required", []) + ["the key"] * (details.get("security") != []),
            }
    routes["GET /metrics"]["offers"] = re.findall(
        r"^# TYPE (\w+)", server.call("/metrics").text, re.MULTILINE
    )
    return routes


def losses(record, now):
    """What worked with `record` and would not with `now`."""
    found = [f"{name} is gone" for name in record if name not in now]
    for name in record.keys() & now.keys():
        old, new = record[name], now[name]
        found += [f"{name} lost {offer}" for offer in old["offers"] if offer not in new["offers"]]
        # No old call can hold a new flag, so excluding one breaks nothing.
        demands = [d for d in new["demands"] if d in record or not d.startswith("--")]
        found += [f"{name} now demands: {demand}" for demand in demands if demand not in old["demands"]]
        if "range" in old and "range" in new:
            (low, high), (new_low, new_high) = old["range"], new["range"]
            found += [f"{name} has a narrower range"] * (new_low > low or new_high < high)
    for name in now.keys() - record.keys():
        known = {offer for old in record.values() for offer in old["offers"]}
        required = [
            d.removeprefix("required by ") for d in now[name]["demands"] if d.startswith("required by ")
        ]
        found += [f"{command} now needs {name}" for command in required if command in known]
    return found


def save(name, entries):
    rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (HERE / name).write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    from server.harness import Server

    tree = Path(os.environ["WEIR_BUILD"]).resolve()
    (HERE / "abi.txt").write_text(describe_abi(INCLUDE))
    save("flags.json", describe_flags(tree))
    with tempfile.TemporaryDirectory() as store, Server(tree, env={"HF_HUB_CACHE": store}) as running:
        save("routes.json", describe_routes(running))
