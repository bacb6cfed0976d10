"""The ABI, the flags and the routes have all that the record has. Additions need no change to it."""

import copy
import json
import re
import subprocess

import pytest
from interface import surface
from server.harness import Server

ABI = (surface.HERE / "abi.txt").read_text()
FLAGS = json.loads((surface.HERE / "flags.json").read_text())
ROUTES = json.loads((surface.HERE / "routes.json").read_text())


def test_the_abi(build):
    assert not surface.abi_faults(ABI, surface.INCLUDE)
    library = subprocess.check_output(["objdump", "-pT", build / "libweir.so"], text=True)
    assert re.search(r"SONAME +libweir\.so\.0\n", library)
    functions = {name for name in re.findall(r"FUNCTION\((\w+)", ABI) if not name.endswith("_fn")}
    assert functions <= set(re.findall(r"\.text\s.* (\w+)\n", library))


def test_the_flags(build):
    assert not surface.losses(FLAGS, surface.describe_flags(build))


def test_the_routes(build, tmp_path):
    if "WEIR_SERVER:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no server")
    with Server(build, env={"HF_HUB_CACHE": str(tmp_path)}) as server:
        assert not surface.losses(ROUTES, surface.describe_routes(server))


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("} weir_message;", "int more; } weir_message;", False),
        ("} weir_status;", ", WEIR_MORE } weir_status;", False),
        ("weir_free(void *memory);", "weir_free(void *renamed); void weir_more(void);", False),
        ("weir_role role;", "weir_role role; long more;", True),
        ("float top_p;", "int32_t top_p;", True),
        ("} weir_text;", "int more; } weir_text;", True),
        ("WEIR_IO_ERROR,", "WEIR_MORE, WEIR_IO_ERROR,", True),
        ("weir_free(void *memory)", "weir_free(void *memory, int more)", True),
        ("weir_log_fn(void *user, int level", "weir_log_fn(void *user, long level", True),
        ("weir_session_reset", "weir_session_clear", True),
    ],
)
def test_which_changes_to_the_header_count(tmp_path, old, new, breaks):
    header = (surface.INCLUDE / "weir.h").read_text()
    assert old in header
    (tmp_path / "weir.h").write_text(header.replace(old, new))
    assert bool(surface.abi_faults(ABI, tmp_path)) == breaks


@pytest.mark.parametrize(
    ("change", "breaks"),
    [
        (lambda flags: flags["--device"]["offers"].append("=more"), False),
        (lambda flags: flags["--top-k"]["demands"].append("--more"), False),
        (lambda flags: flags.update({"--more": {"offers": ["run"], "demands": ["required by more"]}}), False),
        (lambda flags: flags.update({"--more": {"offers": ["run"], "demands": ["required by run"]}}), True),
        (lambda flags: flags.pop("--seed"), True),
        (lambda flags: flags["--device"]["offers"].remove("=cpu"), True),
        (lambda flags: flags["--top-k"]["demands"].append("--top-p"), True),
        (lambda flags: flags["--top-p"].update(range=[0.1, 1]), True),
    ],
)
def test_which_changes_to_the_flags_count(change, breaks):
    change(changed := copy.deepcopy(FLAGS))
    assert bool(surface.losses(FLAGS, changed)) == breaks
