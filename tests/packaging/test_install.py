"""What cmake --install gives, moved elsewhere afterwards. scripts/check-package has the slow checks."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import scripted

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/chat.c"
SAID = "Installed and well."


def run(*command, **env):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def prefix(build, unsanitized, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", build, "--prefix", root / "first")
    return (root / "first").rename(root / "moved")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.say(tmp_path_factory.mktemp("model"), SAID, scripted.TEMPLATE, do_sample=False)


@pytest.fixture(scope="module")
def table(weir):
    return json.loads(weir("options", "--json").stdout)


def test_the_program_finds_its_library_and_plug_in(prefix, build, model):
    assert run(prefix / "bin/weir", "run", model, "--prompt", "Hi", "--device", "cpu").stdout.strip() == SAID
    assert f"{prefix}/bin/../lib" in run("ldd", prefix / "bin/weir").stdout
    plan = run(prefix / "bin/weir", "plan", model, "--json").stdout
    assert ("no cuda plug-in" in plan) == ("WEIR_CUDA:BOOL=OFF" in (build / "CMakeCache.txt").read_text())


def test_pkg_config(prefix, model, tmp_path):
    folder = next(prefix.rglob("weir.pc")).parent
    flags = run("pkg-config", "--cflags", "--libs", "weir", PKG_CONFIG_PATH=str(folder)).stdout.split()
    run("cc", EXAMPLE, *flags, "-o", tmp_path / "chat")
    assert run(tmp_path / "chat", model, "Hi", LD_LIBRARY_PATH=str(folder.parent)).stdout.strip() == SAID


def test_find_package(prefix, model, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(chat C)\nfind_package(weir 0.1 REQUIRED)\n"
        f'add_executable(chat "{EXAMPLE}")\ntarget_link_libraries(chat weir::weir)\n'
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/chat", model, "Hi").stdout.strip() == SAID


def test_the_manual_page_has_every_option(prefix, table):
    if not shutil.which("groff"):
        pytest.skip("groff is not installed")
    page = f"zcat {prefix}/share/man/man1/weir.1.gz | groff -man -ww -Tascii -P-cbou -rLL=300n"
    done = run("bash", "-o", "pipefail", "-c", page)
    assert not done.stderr
    for option in table:
        assert option["name"] in done.stdout and option["help"] in " ".join(done.stdout.split())


# Each prints the words that Tab offers at the end of $LINE.
COMPLETE = {
    "bash": """source $SHARE/bash-completion/completions/weir
        COMP_LINE=$LINE COMP_POINT=${#LINE}; read -ra COMP_WORDS <<<"$LINE"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _weir; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": "source $SHARE/fish/vendor_completions.d/weir.fish; complete -C $LINE | cut -f1",
    "zsh": """zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'fpath=($SHARE/zsh/* $fpath); autoload compinit; compinit -uD; comppostfuncs=(exit)'
        zpty -w shell 'compadd() { local -a all; builtin compadd -O all "$@"; print -l "" "word: "$^all }'
        zpty -wn shell "$LINE"$'\\t'
        while zpty -r shell line; do [[ $line != word:* ]] || print -r -- ${line#word:}; done""",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_completions(prefix, table, shell, tmp_path):
    def offers(line):
        env = {
            "SHARE": f"{prefix}/share",
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "HOME": str(tmp_path),
        }
        return set(
            run(
                "timeout", 30, shell, "-c", COMPLETE[shell], LINE=line, HF_HUB_CACHE=str(tmp_path), **env
            ).stdout.split()
        )

    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (snapshot := tmp_path / "models--org--ada/snapshots" / ("0" * 40)).mkdir(parents=True)
    (snapshot / "m-F16.gguf").write_bytes(b"GGUF")
    assert offers("weir se") == {"serve"}
    assert offers("weir run --device c") == {"cpu", "cuda"}
    assert offers("weir rm org/") == {"org/ada:F16"}
    assert offers("weir serve --") == {o["name"] for o in table if "serve" in o["commands"]} | {
        o["name"].replace("--", "--no-") for o in table if "serve" in o["commands"] and o["type"] == "switch"
    }
