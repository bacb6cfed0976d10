"""Who may call, what is refused, and the routes that describe the server."""

import json
import re
import socket
import subprocess
import time

import pytest
from protocol.wire import CHAT, MESSAGES, OLLAMA
from server.harness import QUICK

from protocol import wire

KEY = "s3cret"
SAMPLES = {"string": "x", "integer": 1, "number": 0.5, "boolean": True, "array": [{}], "object": {"a": 1}}


@pytest.fixture(scope="module")
def guarded(serve, agent_model):
    flags = ["--allow-host", "weir.example", "--allow-origin", "https://app.example/", "--temperature", 0]
    with serve(agent_model, *flags, env={"WEIR_API_KEY": KEY}) as server:
        yield server


@pytest.fixture(scope="module")
def operations(agent):
    paths = agent.json("/openapi.json")["paths"]
    return [(method.upper(), path, details) for path in paths for method, details in paths[path].items()]


def test_every_route_but_the_open_ones_needs_the_key(guarded, operations):
    assert {path for _, path, details in operations if details.get("security") == []} == {
        "/",
        "/page/{file}",
        "/health",
        "/openapi.json",
    }
    for method, path, details in operations:
        body, path = None if method == "GET" else {}, path.replace("{file}", "main.js")
        for header in ("Host", "Origin"):
            foreign = {header: "other.example", "x-api-key": KEY}
            assert header in guarded.refusal(path, body, 403, method=method, headers=foreign)
        if details.get("security") == []:
            assert guarded.call(path, body).status == 200
            continue
        for wrong in [{}, {"Authorization": "Bearer "}, {"x-api-key": KEY[:-1]}, {"x-api-key": KEY * 2}]:
            assert "API key" in guarded.refusal(path, body, 401, method=method, headers=wrong)
    assert KEY not in guarded.log


@pytest.mark.parametrize(
    "headers",
    [{"Authorization": f"bearer {KEY}"}, {"x-api-key": KEY}, {"Authorization": "Bearer x", "x-api-key": KEY}],
)
def test_either_key_header(guarded, headers):
    assert guarded.json(MESSAGES, wire.body_for(MESSAGES), headers=headers)["content"][0]["text"] == QUICK


def test_host(guarded):
    for host in [
        "localhost:1",
        "LOCALHOST",
        "[::1]:8080",
        "192.0.2.7",
        "host.docker.internal:80",
        "weir.example:9",
    ]:
        assert guarded.call("/health", headers={"Host": host}).status == 200
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:80", "weir.exampl", ""]:
        assert "--allow-host" in guarded.refusal("/health", None, 403, headers={"Host": host})


def test_origin(guarded):
    for origin in ["https://app.example", guarded.url]:
        response = guarded.call("/health", headers={"Origin": origin})
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, origin)
    for origin in ["https://app.example.other.example", "http://app.example", "null", "http://127.0.0.1:1"]:
        response = guarded.call(OLLAMA, wire.body_for(OLLAMA), headers={"Origin": origin, "x-api-key": KEY})
        assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers
        assert guarded.call(OLLAMA, method="OPTIONS", headers={"Origin": origin}).status == 403
    asked = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization, content-type"}
    response = guarded.call(CHAT, method="OPTIONS", headers=asked)
    assert (response.status, response.headers["Access-Control-Allow-Headers"]) == (
        204,
        "authorization, content-type",
    )


def test_probes_and_what_is_unknown(agent):
    for path in ["/", "/health", MESSAGES, "/api/tags"]:
        response = agent.call(path, method="HEAD")
        assert (response.status, response.text) == (200, "")
    body = wire.body_for(MESSAGES, novel={"a": [1]})
    assert agent.json(f"{MESSAGES}?beta=true", body, headers={"anthropic-beta": "x"})["model"] == "m"
    assert re.fullmatch(r"\d+\.\d+\.\d+", agent.json("/api/version")["version"])
    assert agent.json("/api/tags")["models"][0].keys() >= {"name", "model"}
    assert "audio" in agent.refusal("/v1/audio/speech", {}, 404).split(":")[1]
    assert "/v1/messages/batches" in agent.refusal("/v1/messages/batches", {}, 404)
    assert "POST" in agent.refusal(CHAT, None, 405)
    assert "gzip" in agent.refusal(CHAT, b"x", 415, headers={"Content-Encoding": "gzip"})


def test_each_described_member_is_checked_by_name(agent, operations):
    checked = 0
    for _, path, details in (o for o in operations if o[0] == "POST"):
        schema = details["requestBody"]["content"]["application/json"]["schema"]
        sound = wire.body_for(path)
        for name, member in schema["properties"].items():
            taken = member["type"] + ["integer"] * ("number" in member["type"])
            for kind in SAMPLES.keys() - taken:
                assert agent.refusal(path, sound | {name: SAMPLES[kind]}).startswith(name), (path, name, kind)
                checked += 1
        for name in schema["required"]:
            assert agent.refusal(path, sound | {name: None}).startswith(name)
    assert checked > 400


@pytest.mark.parametrize("path", [CHAT, MESSAGES, OLLAMA])
def test_bodies_that_are_not_a_request(agent, path):
    for body, words in [
        (b"", "ends too early"),
        (b'{"messages": [', "ends too early"),
        (b'{"model": "\xff"}', "UTF-8"),
        (b"[]", "must be an object"),
        (b"null", "must be an object"),
        (b"[" * 10**6, "nested too deeply"),
    ]:
        assert words in agent.refusal(path, body)


def test_the_limit_on_bodies(agent):
    too_much = b" " * ((32 << 20) + 1)
    assert "32 MiB" in agent.refusal(MESSAGES, too_much, 413)
    assert "32 MiB" in agent.refusal(OLLAMA, iter([too_much]), 413)  # in chunks, with no length
    assert "32 MiB" in agent.refusal(CHAT, b"", 413, headers={"Content-Length": str(1 << 40)})
    body = json.dumps(wire.body_for(CHAT)).encode()
    assert agent.call(CHAT, body + too_much[len(body) + 1 :]).status == 200


def test_large_schemas_and_prompts_are_refused_quickly(agent):
    doubling = {f"d{i}": {"allOf": [{"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2}] * 2} for i in range(60)}
    schemas = [
        {"$ref": "#/$defs/d0", "$defs": doubling | {"d60": {"type": "null"}}},
        {"enum": [f"{i:0200}" for i in range(6000)]},
    ]
    start = time.monotonic()
    for schema in schemas:
        assert agent.refusal(OLLAMA, wire.body_for(OLLAMA, format=schema, stream=True)).startswith("format")
    assert "too long" in agent.refusal(CHAT, wire.body_for(CHAT, "x" * 10**6))
    assert time.monotonic() - start < 30


def test_a_template_that_refuses_or_never_ends(serve, agent_model, tmp_path):
    (template := tmp_path / "t.jinja").write_text(
        "{% if refuse %}{{ raise_exception('no thanks') }}{% endif %}{% for a in range(n or 1) %}"
        "{% for b in range(n or 1) %}{% endfor %}{% endfor %}{{ messages[0].content }}"
    )
    with serve(agent_model, "--chat-template", template, "--temperature", 0) as server:
        assert server.ask(CHAT, "Go\r").text == QUICK
        for arguments, word in [({"refuse": True}, "no thanks"), ({"n": 100000}, "steps")]:
            assert word in server.refusal(
                CHAT, wire.body_for(CHAT, stream=True, chat_template_kwargs=arguments)
            )


def test_an_image_is_refused_and_its_url_left_alone(agent):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        part = {
            "type": "image_url",
            "image_url": {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"},
        }
        assert "images" in agent.refusal(CHAT, wire.body_for(CHAT, [part]))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_connection_serves_many_requests(agent):
    connection = agent.send("/health")
    first = connection.sock
    for body in [wire.body_for(CHAT, stream=True), {}, wire.body_for(CHAT)]:
        connection.getresponse().read()
        connection.request("POST", CHAT, json.dumps(body))
    assert connection.getresponse().status == 200 and connection.sock is first
    connection.close()


def test_metrics(agent):
    before = agent.metrics()
    said = agent.ask(CHAT, "Something new to read")
    after = agent.metrics()
    grew = {name: after[name] - before[name] for name in after}
    assert grew["generated_tokens_total"] == said.generated and grew["cached_tokens_total"] == said.cached
    assert grew["prefilled_tokens_total"] == said.prompt - said.cached and after["kv_capacity_tokens"] >= 4096
    text = agent.call("/metrics").text
    assert f'weir_http_requests_total{{route="{CHAT}",status="200"}}' in text
    assert re.fullmatch(r"(# HELP (\w+) .+\n# TYPE \2 (gauge|counter)\n(\2\{.+\} \d+(\.\d+)?\n)+)+", text)


def test_wrong_calls(build, agent, agent_model):
    def weir(*args, status):
        done = subprocess.run([build / "weir", *map(str, args)], capture_output=True, text=True, timeout=30)
        assert done.returncode == status and "Sanitizer" not in done.stderr, done.stderr
        return done

    assert agent.url.startswith("http://127.0.0.1:")
    assert "--port" in weir("serve", agent_model, "--port", agent.port, status=1).stderr
    assert "twice" in weir("serve", agent_model, agent_model, "--port", 0, status=2).stderr
    assert "empty" in weir("serve", agent_model, "--api-key", "", status=2).stderr
    assert "missing.gguf" in weir("serve", agent_model, "missing.gguf", "--port", 0, status=1).stderr
    error = json.loads(weir("serve", agent_model, "--ram", "1K", "--port", 0, "--json", status=1).stdout)[
        "error"
    ]
    assert error["code"] == "BUDGET_TOO_SMALL" and error["need_bytes"] > 1024
