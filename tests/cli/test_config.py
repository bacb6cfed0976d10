"""The config file."""

import json
import random
import re

import pytest
from server.harness import Server
from support import scripted

SAID = "One. Two # é. Three."
CLEAN = '# Mine\ntemperature = 0\nport = 1  # for serve\n\n[run]\nmax-tokens = 50\nstop = " # é"\n'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted.say(tmp_path_factory.mktemp("models") / "a modèl", SAID, scripted.TEMPLATE, size=2)


@pytest.fixture
def answer(weir, model, tmp_path):
    def run(config, *args, status=0):
        (tmp_path / "weir.conf").write_bytes(config.encode() if isinstance(config, str) else config)
        arguments = ["--config", tmp_path / "weir.conf", "--prompt", "Hi", "--json", *args]
        return json.loads(weir("run", model, *arguments, status=status).stdout)

    return run


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        f"\ufeff{CLEAN}",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        CLEAN.replace(" = ", "\t="),
    ],
)
def test_as_editors_save_it(answer, saved):
    assert answer(saved)["text"] == "One. Two"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_read_or_named(answer, encoding):
    result = answer(CLEAN.replace("é", "").encode(encoding), status=(0, 2))
    assert result.get("text") == "One. Two" or "UTF-16" in result["error"]["message"]


def test_a_section_overrides_the_top_and_arguments_override_both(answer):
    config = "stop = Two\ntemperature = 0\n[serve]\nseed = 1\n[run]\nstop = Three\nstop = #\n".replace(
        "= #", '= "#"'
    )
    assert answer(config)["text"] == "One. Two "
    assert answer(config, "--stop", "never")["text"] == SAID
    assert answer("temperature = 0\nstop = Two\n[tokenize]\nquiet = on")["text"] == "One. "


def test_what_the_arguments_exclude_gives_way(answer):
    assert answer("temperature = 0\nsystem = Be brief\nquiet = on", "--raw", "--verbose")["text"] == SAID
    assert answer("temperature = 0\nraw = on\n[run]\nraw = off\nsystem = x")["text"] == SAID
    assert "together" in answer("quiet = on\nverbose = on", status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("top_k = 3", "--top-k"),
        ("threads = many", "whole number"),
        ("threads: 4", "no ="),
        ("api-key =\u00a0x", "no-break space"),
        ("quiet = maybe", "on or off"),
        ('system = "open', "quotes"),
        ("system = 'single'", "quotes"),
        ("[server]", "[serve]"),
        ("[run", "]"),
        ("model = x", "[run]"),
        ("config = other", "command line"),
    ],
)
def test_a_mistake_names_its_line(answer, line, words):
    error = answer(f"# First\r\n\r\n{line}\r\n", status=2)["error"]
    assert "weir.conf, line 3: " in error["message"] and words in error["message"] + error["remedy"]


def test_random_damage_gives_a_result_or_an_error(weir, tmp_path):
    rng = random.Random(11)
    for _ in range(25):
        text = bytearray(CLEAN.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 3)] = rng.choice(
                [b"", b"model=x\n", *(bytes([c]) for c in b'"\\#=[]\r\n\0\xff~')]
            )
        (tmp_path / "weir.conf").write_bytes(text)
        done = weir("options", "--config", tmp_path / "weir.conf", status=(0, 2))
        assert ("--threads" in done.stdout) != ("weir.conf" in done.stderr), text


def test_where_it_is_looked_for(weir, model, tmp_path):
    def text(**env):
        env = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": f"/nonexistent:{tmp_path}/shared"} | env
        return weir("run", "--prompt", "Hi", "--temperature", 0, env=env).stdout.strip()

    (tmp_path / "mine").symlink_to(model)
    for folder, stop in [(".config", "Two"), ("own", "#"), ("shared", "Three")]:
        (tmp_path / folder / "weir").mkdir(parents=True)
        (tmp_path / folder / "weir/weir.conf").write_text(f'[run]\nmodel = ~/mine\nstop = "{stop}"\n')
    assert text(XDG_CONFIG_HOME="") == text(XDG_CONFIG_HOME="relative") == "One."
    assert text(XDG_CONFIG_HOME=f"{tmp_path}/own") == "One. Two"
    assert text(XDG_CONFIG_HOME="/nonexistent") == "One. Two # é."
    assert "missing" in weir("options", "--config", tmp_path / "missing", status=1).stderr


def test_the_server_takes_its_models_from_it_and_prefers_the_environment_for_the_key(build, model, tmp_path):
    if "WEIR_SERVER:BOOL=OFF" in (build / "CMakeCache.txt").read_text():
        pytest.skip("this build has no server")
    (tmp_path / "weir.conf").write_text(f"[serve]\nmodel = {model}\napi-key = filed\n")
    for variable, key, other in [("", "filed", "x"), ("set", "set", "filed")]:
        with Server(build, "--config", tmp_path / "weir.conf", env={"WEIR_API_KEY": variable}) as server:
            assert server.json("/v1/models", headers={"x-api-key": key})["data"][0]["id"] == model.name
            server.refusal("/v1/models", None, 401, headers={"x-api-key": other})


def test_the_sample_sets_nothing_and_its_values_are_sound(build, weir, tmp_path):
    sample = (build / "packaging/weir.conf").read_text()
    assert not re.search(r"^[^#\[\n]", sample, re.MULTILINE)
    lines = [
        line for line in re.findall(r"^#([a-z].* = [^A-Z]*?)$", sample, re.MULTILINE) if "verbose" not in line
    ]
    (tmp_path / "weir.conf").write_text("\n".join(lines))
    assert len(lines) > 10 and weir("options", "--config", tmp_path / "weir.conf")
