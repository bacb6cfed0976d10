"""Transfers: resuming, verifying, retrying, refusals, and servers that cannot be trusted."""

import fcntl
import json
import random
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hub.mock_hub import MockHub, blob_id

REPO, FILE = "acme/tiny-GGUF", "tiny-Q4_K_M.gguf"
DATA = random.Random(1).randbytes(300_000)
BLOB = blob_id(FILE, DATA)


@pytest.fixture(autouse=True)
def commit(hub):
    return hub.push(REPO, {FILE: DATA, "README.md": b"hello"})


@pytest.fixture
def blobs(cache):
    return cache / "models--acme--tiny-GGUF/blobs"


@pytest.fixture
def partial(blobs):
    return blobs / f"{BLOB}.incomplete"


def leave(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def fetched(result):
    return Path(result.path).read_bytes()


def ranges(hub):
    return [request.range for request in hub.seen("/blobs/")]


def test_download_then_start_without_the_network(client, hub, blobs, commit):
    result = client("resolve", REPO)
    assert fetched(result) == DATA and result.progress == [len(DATA), len(DATA)]
    assert Path(result.path).readlink() == Path("../../blobs", BLOB)
    assert [path.name for path in blobs.iterdir()] == [BLOB]
    assert (blobs.parent / "refs/main").read_text() == commit
    hub.requests.clear()
    assert client("resolve", REPO).path == client("resolve", f"hf.co/{REPO}:q4_k_m").path == result.path
    assert client("pull", REPO, offline=1).path == result.path
    assert not hub.requests


def test_offline_without_a_copy(client, hub):
    assert "HF_HUB_OFFLINE" in client("resolve", REPO, offline=1, fails="not_found").remedy
    assert not hub.requests


def test_pull_takes_the_newest_revision_and_reuses_blobs(client, hub):
    old = client("resolve", REPO)
    second = hub.push(REPO, {FILE: DATA})
    assert second in client("pull", REPO).path and len(ranges(hub)) == 1
    hub.push(REPO, {FILE: b"new"})
    assert fetched(client("resolve", REPO)) == DATA
    assert fetched(client("pull", REPO)) == fetched(client("resolve", REPO)) == b"new"
    assert fetched(old) == DATA


def test_failed_update_leaves_the_old_model(client, hub):
    client("resolve", REPO)
    hub.push(REPO, {FILE: b"new"})
    hub.fault("/blobs/", lambda h: h.reply(403))
    client("pull", REPO, fails="denied")
    assert fetched(client("resolve", REPO, offline=1)) == DATA


def test_one_revision_is_pinned(client, hub, commit):
    def push_meanwhile(h):
        hub.push(REPO, {FILE: b"new"})
        h.reply(200, json.dumps({"sha": commit}).encode())

    hub.fault("/revision/", push_meanwhile)
    assert fetched(client("resolve", REPO)) == DATA


def test_cancel_keeps_the_start_and_resumes(client, hub, partial):
    hub.fault("/blobs/", lambda h: (h.send_range(DATA, cut=1000), hub.closing.wait(30)))
    client("resolve", REPO, cancel_after=1000, fails="cancelled")
    assert partial.read_bytes() == DATA[:1000] and client.names() == []
    assert fetched(client("resolve", REPO)) == DATA
    assert ranges(hub) == [None, "bytes=1000-"] and not partial.exists()


def test_killed_downloader_leaves_no_model_and_no_lock(client, hub, blobs, partial):
    hub.fault("/blobs/", lambda h: (h.send_range(DATA, cut=5000), hub.closing.wait(30)))
    with client.start("resolve", REPO) as process:
        while process.poll() is None and not (partial.exists() and partial.stat().st_size == 5000):
            time.sleep(0.01)
        process.kill()
    assert list(blobs.iterdir()) == [partial]
    client("resolve", REPO, offline=1, fails="not_found")
    assert fetched(client("resolve", REPO)) == DATA and ranges(hub)[-1] == "bytes=5000-"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda h: h.reply(200, DATA), ["bytes=777-"]),
        (lambda h: h.reply(206, DATA, {"Content-Range": "bytes 0-299999/300000"}), ["bytes=777-"]),
        (lambda h: h.reply(206, DATA[5:], {"Content-Range": "bytes 5-299999/300000"}), ["bytes=777-", None]),
        (lambda h: h.reply(206, DATA[777:]), ["bytes=777-", None]),
        (lambda h: h.reply(416), ["bytes=777-", None]),
        (lambda h: h.send_range(DATA[:900]), ["bytes=777-", "bytes=900-"]),
    ],
    ids=["ignored", "from-zero", "elsewhere", "unlabelled", "refused", "short"],
)
def test_servers_that_mishandle_a_range(client, hub, partial, answer, expected):
    leave(partial, DATA[:777])
    hub.fault("/blobs/", answer)
    assert fetched(client("resolve", REPO)) == DATA and ranges(hub) == expected


@pytest.mark.parametrize(
    ("left", "expected"),
    [(DATA, []), (b"junk", ["bytes=4-", None]), (DATA + b"x", [None]), (DATA[::-1], [None])],
    ids=["whole", "damaged", "too-long", "whole-but-damaged"],
)
def test_odd_partial_files(client, hub, partial, left, expected):
    leave(partial, left)
    assert fetched(client("resolve", REPO)) == DATA and ranges(hub) == expected


def test_file_that_changed_between_runs(client, hub, partial):
    hub.fault("/blobs/", lambda h: h.send_range(DATA, cut=1000), lambda h: h.reply(403))
    client("resolve", REPO, fails="denied")
    assert partial.exists()
    hub.push(REPO, {FILE: DATA[::-1]})
    assert fetched(client("resolve", REPO)) == DATA[::-1]
    assert ranges(hub)[-1] is None and not partial.exists()


def test_cut_blob_is_fetched_again(client, blobs):
    client("resolve", REPO)
    (blobs / BLOB).write_bytes(DATA[:10])
    assert client.names() == [] and fetched(client("resolve", REPO)) == DATA


@pytest.mark.parametrize("sent", [DATA[:-1] + b"?", DATA + b"?"], ids=["altered", "longer"])
def test_wrong_bytes_are_never_kept(client, hub, blobs, sent):
    hub.fault("/blobs/", lambda h: h.reply(200, sent))
    assert FILE in client("resolve", REPO, fails="checksum").message
    assert not list(blobs.iterdir())


def test_small_files_are_verified_too(client, hub):
    hub.push("acme/plain", {"config.json": b"{}", "generation_config.json": b"", "model.safetensors": DATA})
    hub.fault("/config.json", lambda h: h.reply(200, b"[]"))
    assert "config.json" in client("resolve", "acme/plain", fails="checksum").message
    assert Path(client("resolve", "acme/plain").path, "generation_config.json").read_bytes() == b""


@pytest.mark.parametrize("seed", range(8))
def test_any_run_of_passing_faults(client, hub, seed):
    rng = random.Random(seed)
    setbacks = [
        lambda h: h.reply(503),
        lambda h: h.reply(429, headers={"Retry-After": 0}),
        lambda h: setattr(h, "close_connection", True),
    ]
    for marker in "/revision/", "/tree/":
        hub.fault(marker, rng.choice(setbacks), lambda h: h.reply(200, b"[1, 2]", cut=3))
    for _ in range(10):
        headers, cut = rng.choice([{}, {"Content-Length": None}]), rng.randrange(1, 25_000)
        hub.fault("/blobs/", *rng.choices(setbacks, k=rng.randrange(4)))
        hub.fault("/blobs/", lambda h, headers=headers, cut=cut: h.send_range(DATA, headers, cut))
    assert fetched(client("resolve", REPO)) == DATA and not hub.faults


def test_stall_is_retried(client, hub):
    hub.fault("/blobs/", lambda h: (h.send_range(DATA, cut=1234), hub.closing.wait(60)))
    result = client("resolve", REPO, stall_seconds=1)
    assert fetched(result) == DATA and ranges(hub) == [None, "bytes=1234-"] and "silent" in result.log


@pytest.mark.parametrize("answer", [lambda h: h.reply(502), lambda h: h.reply(200, DATA, cut=100)])
def test_retries_end_without_progress(client, hub, answer):
    hub.fault("/blobs/", *[answer] * 50)
    client("resolve", REPO, fails="network")
    assert 2 < len(ranges(hub)) < 8


def test_unreachable_hub(client):
    gone = MockHub()
    gone.close()
    assert "HF_ENDPOINT" in client("resolve", REPO, endpoint=gone.url, fails="network").remedy
    client("resolve", REPO, endpoint="hub.invalid", fails="invalid")


def test_too_little_free_space(client, hub, cache):
    hub.edit_entry = lambda e: e | {"lfs": {"oid": BLOB, "size": 1 << 60}}
    assert "GB free" in client("resolve", REPO, fails="disk_full").message
    assert not ranges(hub) and not cache.exists()


def test_disk_that_fills_up(client, hub):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "resume" in client("resolve", REPO, preexec_fn=limit, fails="disk_full").remedy
    assert fetched(client("resolve", REPO)) == DATA and ranges(hub) == [None, "bytes=50000-"]


def test_second_downloader_waits_and_shares(client, hub):
    def answer_once_one_waits(h):
        while len(hub.seen("/tree/")) < 2:
            time.sleep(0.01)
        time.sleep(0.3)
        h.send_range(DATA)

    hub.fault("/blobs/", answer_once_one_waits)
    results = [client.finish(p) for p in [client.start("resolve", REPO) for _ in range(2)]]
    assert [fetched(r) for r in results] == [DATA, DATA] and len(ranges(hub)) == 1


def test_lock_of_another_program_is_honoured(client, hub, cache):
    lock = cache / f".locks/models--acme--tiny-GGUF/{BLOB}.lock"
    leave(lock, b"")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = client.start("resolve", REPO)
        assert any("waiting" in line for line in process.stderr)
        client("remove", REPO, fails="busy")
        assert not ranges(hub)
    assert fetched(client.finish(process)) == DATA


@pytest.mark.parametrize(
    ("marker", "status", "headers", "token", "code", "says"),
    [
        ("/resolve/", 401, {"X-Error-Code": "GatedRepo"}, None, "denied", "accept its terms"),
        ("/resolve/", 403, {"X-Error-Code": "GatedRepo"}, "hf_x", "denied", "token has no access"),
        ("/revision/", 404, {"X-Error-Code": "RepoNotFound"}, "hf_x", "not_found", "private"),
        ("/revision/", 401, {}, None, "not_found", "private"),
        ("/revision/", 401, {}, "hf_x", "denied", "rejected your token"),
        ("/revision/", 403, {}, None, "denied", "by policy"),
        ("/resolve/", 404, {}, None, "not_found", FILE),
        ("/tree/", 429, {"Retry-After": 300}, None, "rate_limited", "300 seconds"),
        ("/tree/", 429, {"RateLimit": '"api";r=0;t=55'}, "hf_x", "rate_limited", "55 seconds"),
    ],
)
def test_refusals_are_told_apart(client, hub, marker, status, headers, token, code, says):
    hub.fault(marker, lambda h: h.reply(status, b"\x1b[2Jrefused by policy", headers))
    result = client("resolve", REPO, token=token, fails=code)
    said = result.message + result.remedy + result.log
    assert result.remedy and says in said and "\x1b" not in said and "hf_x" not in said
    assert len(hub.seen(marker)) == 1


def test_hidden_hashes_mean_gated(client, hub):
    hub.edit_entry = lambda e: e | {"lfs": {"oid": "*" * 64, "size": e["size"]}}
    assert "gated" in client("resolve", REPO, fails="denied").message


def test_token_stays_with_the_hub(client, hub, commit):
    hub.fault("/revision/", lambda h: h.reply(307, headers={"Location": h.path + "?renamed"}))
    other_port = hub.cdn.replace("localhost", "127.0.0.1")
    elsewhere = f'<{other_port}/api/models/{REPO}/tree/{commit}>; rel="next"'
    hub.fault("/tree/", lambda h: h.reply(200, b"[]", {"Link": elsewhere}))
    other_name = hub.url.replace("127.0.0.1", "localhost")
    hub.fault("/resolve/", lambda h: h.reply(302, headers={"Location": other_name + h.path + "?other"}))
    assert fetched(client("resolve", REPO, token="hf_secret\n")) == DATA
    assert [r.server for r in hub.requests] == ["hub", "hub", "hub", "cdn", "hub", "hub", "cdn"]
    for r in hub.requests:
        assert r.token == ("Bearer hf_secret" if r.server == "hub" and "?other" not in r.path else None)
    client("pull", REPO, token="a\r\nX-Evil: 1", fails="invalid")


def test_proxy_variables_apply(client, hub):
    client.env |= {"no_proxy": "", "NO_PROXY": "", "http_proxy": hub.cdn}
    assert fetched(client("resolve", REPO)) == DATA
    assert all(r.server == "cdn" and r.path.startswith("http://") for r in hub.requests)


def test_proxy_that_refuses(client, hub):
    client.env |= {"no_proxy": "", "NO_PROXY": "", "https_proxy": hub.cdn}
    hub.fault(":", *[lambda h: h.reply(407)] * 9)
    result = client("resolve", REPO, endpoint=hub.url.replace("http", "https"), fails="network")
    assert "proxy refused" in result.remedy and len(hub.requests) == 1


def test_tls_is_verified_and_never_dropped(client, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    pem = tmp_path / "self.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock -addext"
    argv = [*make.split(), "subjectAltName=IP:127.0.0.1", "-keyout", "-"]
    pem.write_bytes(subprocess.run(argv, check=True, capture_output=True).stdout)
    secure = MockHub(pem)
    try:
        secure.push(REPO, {FILE: DATA})
        assert "SSL_CERT_FILE" in client("resolve", REPO, endpoint=secure.url, fails="network").remedy
        assert "unsafe" in client("resolve", REPO, endpoint=secure.url, ca_file=pem, fails="network").message
        secure.cdn = secure.url
        assert fetched(client("resolve", REPO, endpoint=secure.url, ca_file=pem)) == DATA
        assert {r.server for r in secure.requests} == {"hub"}
    finally:
        secure.close()


def test_bad_redirects(client, hub, tmp_path):
    (tmp_path / "local").write_bytes(DATA)
    for location in [(tmp_path / "local").as_uri(), None]:
        hub.fault("/resolve/", lambda h, to=location: h.reply(302, headers={"Location": to}))
        client("resolve", REPO, fails="network")
    hub.fault("/resolve/", *[lambda h: h.reply(302, headers={"Location": h.path})] * 50)
    assert "redirects" in client("resolve", REPO, fails="network").message


def test_remote_names_cannot_leave_the_cache(client, hub, tmp_path):
    names = ["../../../../x", "a/../../../../../x", f"{tmp_path}/x", "..\\x", "a//x", "./x", "x\0", "x\x1b"]
    hub.push(REPO, {f"{name}-Q8_0.gguf": b"evil" for name in [*names, "x" * 2000]})
    assert client("resolve", f"{REPO}:Q8_0", fails="not_found").log.count("unsafe name") == len(names) + 1
    hub.push(REPO, {FILE: DATA})
    hub.edit_entry = lambda e: e | {"lfs": {"oid": "../../../x".ljust(64, "x"), "size": 1}}
    client("resolve", REPO, fails="network")
    hub.fault("/revision/", lambda h: h.reply(200, json.dumps({"sha": "../../../x".ljust(40, "x")}).encode()))
    client("resolve", REPO, fails="network")
    client("resolve", REPO, file="../x.gguf", fails="invalid")
    assert not list(tmp_path.iterdir())


def test_listing_in_pages(client, hub):
    hub.page_size = 3
    hub.push(REPO, {f"note{i}.txt": b"" for i in range(10)} | {FILE: DATA})
    assert fetched(client("resolve", REPO)) == DATA and len(hub.seen("/tree/")) == 4


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (lambda h: h.reply(200, b" " * (17 << 20)), "more than"),
        (lambda h: h.reply(200, b"[]", {f"X-{i}": "x" * 9000 for i in range(30)}), "too long"),
        (lambda h: h.reply(200, b"[]", {"Link": f'<{h.path}>; rel="next"'}), "too many pages"),
        (lambda h: h.reply(200, b"<html>Sign in</html>"), "not JSON"),
        (lambda h: h.reply(200, b"[" * 100_000), "not JSON"),
        (lambda h: h.reply(200, b"{}"), "not a list"),
        (lambda h: h.reply(400, b"x" * (1 << 20)), "HTTP 400"),
    ],
)
def test_replies_are_bounded(client, hub, answer, says):
    hub.fault("/tree/", *[answer] * 300)
    assert says in client("resolve", REPO, fails="network").message


def test_random_listings_never_crash(client, hub):
    rng = random.Random(2)
    oddities = [
        None,
        -1,
        1e300,
        2**63 - 1,
        "",
        "f" * 40,
        "a-00002-of-00001.gguf",
        ".gguf",
        [],
        {},
        {"oid": 1},
    ]
    hub.edit_entry = lambda e: e | {rng.choice(["type", "path", "size", "oid", "lfs"]): rng.choice(oddities)}
    hub.push(REPO, {FILE: DATA})
    for _ in range(40):
        result = client.finish(client.start("pull", REPO))
        assert fetched(result) == DATA if result.ok else result.code and result.message
