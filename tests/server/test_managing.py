"""The routes behind the page: its files, the option table, looking at models and deleting them."""

import json
from contextlib import closing
from pathlib import Path

import ollama
from protocol.wire import CHAT

from protocol import wire

WEB = Path(__file__).resolve().parents[2] / "web"


def test_the_page_is_the_files_of_web(agent):
    files = [path for path in WEB.rglob("*.*") if path.suffix != ".json"]
    assert len(files) > 20
    for path in files:
        response = agent.call("/" if path.name == "index.html" else f"/page/{path.relative_to(WEB)}")
        assert response.text == path.read_text()
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    for name in ["tsconfig.json", "../README.md", "%2e%2e/web/main.js", "chat"]:
        assert "no file" in agent.refusal(f"/page/{name}", None, 404)


def test_the_option_table_has_the_values_but_not_the_key(serve, weir, agent_model):
    with serve(agent_model, "--api-key", "s3cret", "--no-think", "--top-k", 7) as server:
        response = server.call("/weir/options", headers={"x-api-key": "s3cret"})
    table = json.loads(response.text)
    values = {option["name"]: option.pop("value", None) for option in table}
    assert table == json.loads(weir("options", "--json").stdout) and "s3cret" not in response.text
    assert (values["--think"], values["--top-k"], values["--top-p"]) == ("off", "7", None)


def test_a_name_to_look_at_is_never_a_path(serve, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    with serve(tmp_path / "ada", env=store.env) as server:
        assert server.json("/weir/describe", {"model": "ada"})["architecture"] == "llama"
        assert server.json("/weir/describe", {"model": "org/bob"})["models"][0]["quant"] == "F16"
        local = f"{tmp_path.name}/bob"
        for name in [
            str(tmp_path / "bob"),
            local,
            f"./{local}",
            f"{tmp_path.name}/m.gguf",
            "hf.co/../x",
            ".",
        ]:
            server.refusal("/weir/describe", {"model": name}, 404)


def test_a_plan_that_finds_no_route_says_why(serve, store):
    with serve("--ram", "1M", env=store.env) as server:
        plan = server.json("/weir/plan", {"model": "org/ada"})
        assert plan["route"] is None and plan["error"]["code"] == "BUDGET_TOO_SMALL" and not plan["stored"]


def test_deleting(serve, weir, store, endless_model):
    def refusal(name, status):
        return server.refusal("/api/delete", {"model": name}, status, method="DELETE")

    def stored():
        return [entry["name"] for entry in json.loads(weir("list", "--json", env=store.env).stdout)]

    store.hub.push("org/both", {"m.gguf": store.files["ada"], "m-F16.gguf": store.files["bob"]})
    weir("pull", "org/both", "--file", "m.gguf", env=store.env)
    store.hub.push("org/endless", {path.name: path.read_bytes() for path in endless_model.iterdir()})
    weir("pull", "org/ada", env=store.env)
    with serve("org/ada:F16", "--temperature", 0, env=store.env) as server:
        client = ollama.Client(server.url)
        for name in ["org/both:F16", "org/endless"]:
            client.pull(name)
        before = stored()
        assert "started with" in refusal("org/ada:F16", 400)
        for name in ["org/ada", "gpt-5", "claude-opus-5"]:
            assert "not found" in refusal(name, 404)
        with closing(server.send(CHAT, wire.body_for(CHAT, model="org/endless"))):
            server.await_load(1)
            assert "busy" in refusal("org/endless", 503)
        server.await_load(0)
        assert stored() == before and client.delete("org/endless").status == "success"
        assert stored() == before[:-1] and server.loaded() == ["org/ada:F16"]
    with serve(env=store.env) as server:
        assert "whole repository" in refusal("org/both:m.gguf", 400) and stored() == before[:-1]
        for name in ["org/both:F16", "org/both"]:
            assert name in stored()
            server.json("/api/delete", {"model": name}, method="DELETE")
        assert stored() == ["org/ada:F16"]
