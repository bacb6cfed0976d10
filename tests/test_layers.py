"""The rules of docs/architecture.md that a search can check."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# From the bottom up.
LAYERS = "base quant checkpoint program tier device state models media text decode hub engine".split()  # noqa: SIM905


def sources(folder):
    found = [p for p in (ROOT / folder).rglob("*") if p.suffix in (".c", ".h", ".cu", ".cuh")]
    assert found, folder
    return [(p.relative_to(ROOT), p.read_text()) for p in found]


def included(text):
    return {name.split("/")[0] for name in re.findall(r'^\s*#\s*include "([^"]+)"', text, re.MULTILINE)}


def test_includes_point_down():
    assert {p.name for p in (ROOT / "src").iterdir()} == {*LAYERS, "protocol"}
    for height, layer in enumerate(LAYERS):
        allowed = set(LAYERS[: height + 1]) | ({"weir.h"} if layer == "engine" else set())
        for path, text in sources(f"src/{layer}"):
            assert included(text) <= allowed, path


def test_programs_use_the_public_header():
    for path, text in sources("apps") + sources("src/protocol"):
        assert included(text) <= {"weir.h", "base", "protocol", path.parts[1]} | (
            {"server", "mpi"} if path.parts[1] == "cli" else set()
        ), path


def test_families_name_no_device_or_format():
    for path, text in sources("src/models"):
        assert "device" not in included(text) and "FORMAT_" not in text, path


def test_library_never_prints_exits_or_reads_the_environment():
    for path, text in sources("src"):
        assert not re.search(r"\b(printf|fprintf|puts|fputs|perror|exit|getenv)\(", text), path
