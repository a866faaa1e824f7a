"""hf:// against a hub on loopback, which Python's client accepts too and with which it shares a cache."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import numpy as np
import pytest
from harness import error_of, output_of, tshell
from pretrained_tools import Llama, result_of

TOKEN = "hf_secretsecret"
WEIGHTS = "model.safetensors"
OPEN = "local m = ts.open('hf://lab/tiny'); "
CHAT = OPEN + "return ts.chat(m)('Hi', {max_new_tokens = 4})"


def hash_of(name, data):
    if name.endswith((".safetensors", "_data")):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def send_file(self, hub, data, headers):
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and hub.knows_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        is_large = len(data) > 50_000
        cut = max(hub.reach - start, 0) if hub.reach and is_large else None
        body = data[::-1] if hub.damages and is_large else data
        self.answer(206 if start else 200, body[start:], headers, cut)

    def do_GET(self):
        hub, is_cdn = self.server.hub, self.server is self.server.hub.cdn
        hub.log.append((is_cdn, self.command, self.path, dict(self.headers)))
        if is_cdn:
            return self.send_file(hub, hub.large[self.path.split("?")[0][1:]], {})
        if hub.status:
            return self.answer(hub.status)
        listing = re.fullmatch(r"/api/\w+/(\w+/\w+)/revision/([^/?]*).*", self.path)
        found = listing or re.fullmatch(r"(?:/datasets)?/(\w+/\w+)/resolve/([^/]*)/(.*)", self.path)
        if found[1] != "lab/tiny":
            return self.answer(401, b"", {"X-Error-Code": "RepoNotFound"})
        commit = hub.refs.get(unquote(found[2]), found[2])
        if commit not in hub.commits:
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if listing:
            facts = {"id": found[1], "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            return self.answer(200, json.dumps(facts).encode())
        given = self.headers.get("Authorization")
        if hub.is_gated and given != f"Bearer {TOKEN}":
            headers = {"X-Error-Code": "GatedRepo", "X-Error-Message": f"not {given}"}
            return self.answer(403 if given else 401, f"not {given}".encode(), headers)
        name, headers = unquote(found[3]), {"X-Repo-Commit": commit}
        if name not in files:
            return self.answer(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        tag = hash_of(name, files[name])
        if len(tag) == 40:
            return self.send_file(hub, files[name], headers | {"ETag": f'"{tag}"'})
        hub.large[tag] = files[name]
        headers["Location"] = f"http://127.0.0.1:{hub.cdn.server_port}/{tag}?signature=1"
        self.answer(
            302, b"", headers | {"X-Linked-Etag": f'"{tag}"', "X-Linked-Size": len(files[name])}
        )

    do_HEAD = do_GET


class Hub:
    """As the real one, it sends large files on to another server."""

    def __init__(self):
        self.log, self.commits, self.refs, self.large = [], {}, {}, {}
        self.is_gated = self.damages = False
        self.knows_ranges = True
        self.status = self.reach = None
        self.front, self.cdn = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        for server in self.front, self.cdn:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{self.front.server_port}"

    def publish(self, folder, ref="main", more=None):
        files = {
            str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()
        }
        commit = hashlib.sha1(bytes([len(self.commits)])).hexdigest()
        self.commits[commit], self.refs[ref] = files | (more or {}), commit
        return commit

    def fetched(self):
        return [
            path.split("/")[-1]
            for _, how, path, _ in self.log
            if how == "GET" and "/resolve/" in path
        ]

    def stop(self):
        for server in self.front, self.cdn:
            server.shutdown()
            server.server_close()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = Hub()
    for name in [
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_HUB_OFFLINE",
        "HF_HUB_CACHE",
        "HF_TOKEN_PATH",
    ]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", hub.endpoint + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("TSHELL_RETRY_MS", "0")
    llama = Llama()
    hub.reply = llama.reply([("user", "Hi")], 4)
    hub.commit = hub.publish(llama.folder, more={"README.md": b"#", "pytorch_model.bin": b"unused"})
    yield hub
    hub.stop()


def python_fetch(hub, name, **options):
    return huggingface_hub.hf_hub_download(
        "lab/tiny", name, cache_dir="hf/hub", endpoint=hub.endpoint, token=False, **options
    )


NEEDED = [
    "config.json",
    "generation_config.json",
    WEIGHTS,
    "tokenizer.json",
    "tokenizer_config.json",
]


def test_only_what_is_needed_is_fetched_and_python_finds_it(hub):
    assert result_of(CHAT) == hub.reply
    assert sorted(hub.fetched()) == NEEDED
    hub.log.clear()
    assert result_of(CHAT) == hub.reply
    assert len(hub.log) == 1
    for name in NEEDED:
        path = python_fetch(hub, name, local_files_only=True)
        assert Path(path).read_bytes() == hub.commits[hub.commit][name]
    scan = huggingface_hub.scan_cache_dir("hf/hub")
    assert scan.warnings == [] and [repo.nb_files for repo in scan.repos] == [len(NEEDED)]
    assert len(list(Path("hf/hub/models--lab--tiny/blobs").iterdir())) == len(NEEDED)


def test_no_file_that_exists_is_noted_as_absent(hub):
    """Python's client would believe that."""
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in [("", "Transformer"), ("1_P", "Pooling")]
    ]
    pooling = b'{"pooling_mode": "cls"}'
    commit = hub.publish(
        Path("llama"),
        more={"modules.json": json.dumps(modules).encode(), "1_P/config.json": pooling},
    )
    output_of(OPEN)
    absent = Path(f"hf/hub/models--lab--tiny/.no_exist/{commit}")
    noted = {str(path.relative_to(absent)) for path in absent.rglob("*")}
    assert noted and not noted & set(hub.commits[commit])
    assert output_of(OPEN + "return m:embed('a').shape", env={"HF_HUB_OFFLINE": "1"}) == "(32)"


def test_what_python_fetched_serves(hub):
    for name in NEEDED:
        python_fetch(hub, name)
    hub.log.clear()
    assert result_of(CHAT, env={"HF_HUB_OFFLINE": "1"}) == hub.reply
    assert hub.log == []
    assert result_of(CHAT) == hub.reply
    assert hub.fetched() == []


def test_a_cached_model_needs_no_hub(hub):
    output_of(OPEN)
    hub.status = 503
    assert result_of(CHAT) == hub.reply
    hub.stop()
    done = tshell("-e", CHAT)
    assert done.stdout == hub.reply + "\n" and "is taken from the cache" in done.stderr
    assert (
        "not in the cache, and the hub cannot be reached"
        in tshell("-e", "ts.open('hf://lab/other')").stderr
    )
    assert "HF_HUB_OFFLINE is set" in error_of(
        "ts.open('hf://lab/other')", env={"HF_HUB_OFFLINE": "true"}
    )


def test_revisions(hub):
    output_of(OPEN)
    newer = Llama("newer", seed=1)
    hub.refs["refs/pr/1"] = hub.refs["a/b"] = hub.commit
    hub.publish(newer.folder)
    hub.reach = 1000
    assert "partly downloaded" in tshell("-e", OPEN).stderr
    assert result_of(CHAT, env={"HF_HUB_OFFLINE": "1"}) == hub.reply
    hub.reach = None
    assert result_of(CHAT) == newer.reply([("user", "Hi")], 4) != hub.reply
    for revision in [hub.commit, "refs/pr/1", "a%2Fb"]:
        assert result_of(CHAT.replace("tiny", f"tiny@{revision}")) == hub.reply


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_download_goes_on(hub, knows_ranges):
    hub.reach, hub.knows_ranges = 30_000, knows_ranges
    assert f"{WEIGHTS}: it is only partly downloaded" in tshell("-e", OPEN).stderr
    assert "partly downloaded: the cache lacks its weights" in error_of(
        OPEN, env={"HF_HUB_OFFLINE": "1"}
    )
    hub.reach = None
    hub.log.clear()
    assert result_of(CHAT) == hub.reply
    assert [headers.get("Range") for is_cdn, _, _, headers in hub.log if is_cdn] == ["bytes=30000-"]


def test_hashes_are_checked(hub):
    hub.damages = True
    assert "its hash is not the one" in error_of(OPEN)
    hub.damages = False
    tag = hash_of(WEIGHTS, hub.commits[hub.commit][WEIGHTS])
    Path(f"hf/hub/models--lab--tiny/blobs/{tag}.incomplete").write_bytes(b"wrong")
    assert result_of(CHAT) == hub.reply


def test_the_token_goes_to_the_hub_alone(hub):
    hub.is_gated = True
    assert "it is gated: ask for access" in error_of(OPEN)
    message = error_of(OPEN, env={"HF_TOKEN": "hf_otherother"})
    assert "your token has no access" in message and "otherother" not in message
    assert "otherother" not in error_of(OPEN, env={"HF_TOKEN": "hf_otherother\nHost: a"})
    Path("hf").mkdir(exist_ok=True)
    Path("hf/token").write_text(TOKEN + "\r\n")
    hub.log.clear()
    assert result_of(CHAT) == hub.reply
    sent = {(is_cdn, headers.get("Authorization")) for is_cdn, _, _, headers in hub.log}
    assert sent == {(False, f"Bearer {TOKEN}"), (True, None)}


def test_what_is_missing_is_named(hub):
    for address, message in {
        "lab/none": "no such repository, or it is private",
        "lab/tiny@v9": "has no revision 'v9'",
        "lab/tiny/none.json": "has no such file",
        "lab/tiny/../../a.json": "not inside the repository",
        "lab/tiny@../a": "is no revision",
        "tiny": "hf://OWNER/NAME",
    }.items():
        assert message in error_of(f"ts.open('hf://{address}')")
    assert "hub is hf://lab/tiny" in error_of("ts.open('lab/tiny')")


def test_single_files(hub):
    Path("data/in here").mkdir(parents=True)
    np.save("data/in here/å.npy", np.arange(3))
    Path("data/t.csv").write_text("a\n1\n2\n")
    hub.publish(Path("data"), "v2")
    assert output_of("ts.open('hf://lab/tiny@v2/in here/å.npy'):sum()") == "3"
    assert output_of("ts.open('hf://datasets/lab/tiny@v2/t.csv').a:sum()") == "3"
    assert Path("hf/hub/datasets--lab--tiny/refs/v2").read_text() == hub.refs["v2"]
    assert "lm_head.weight" in tshell("info", f"hf://lab/tiny/{WEIGHTS}").stdout


def test_an_export_brings_its_external_weights(hub):
    import onnx

    Path("llama/onnx").mkdir()
    output_of("ts.save('a.onnx', ts.open('llama'))")
    onnx.save(
        onnx.load("a.onnx"),
        "llama/onnx/model.onnx",
        save_as_external_data=True,
        location="model.onnx_data",
    )
    hub.publish(Path("llama"), more={"onnx/model_q4.onnx": b"unused"})
    assert result_of(CHAT) == hub.reply
    assert {"model.onnx", "model.onnx_data"} == {
        name for name in hub.fetched() if name.startswith("model")
    }
